//! The agent: the worker's process that talks to the master. It can die at any moment without harm to tasks.

mod dialling;
mod disk;
mod driver;
mod files;
mod host;
mod log_times;
mod master_link;

pub use crate::core::Mode;
pub use crate::folder::let_users_pass;
pub use dialling::{JoinError, MasterAddress, TokenSource, probe};
pub use host::{Reserves, allowed_users, host_name, machine_size, user_name};

use crate::core::Agent;
use crate::folder::Folder;
use crate::keeper::Setup;
use crate::keeper_link;
use anyhow::Context;
use driver::{Driver, EVENT_QUEUE};
use files::Files;
use finback_wire::Profile;
use std::path::PathBuf;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub struct Config {
    pub folder: PathBuf,
    pub profile: Profile,
    pub master: MasterAddress,
    pub max_log_bytes: u64,
    /// The soft limit on open files that tasks get.
    pub open_files_limit: u64,
    pub reserves: Reserves,
    /// The ids of the GPUs that the profile counts.
    pub gpus: Vec<String>,
    /// A [prepared](crate::cgroups::prepare) cgroup, in which tasks are limited to the CPUs and memory that they ask
    /// for.
    pub cgroup: Option<PathBuf>,
    /// The variables that tasks must not inherit, in addition to those with the join token.
    pub withheld: Vec<String>,
    /// The folder of Python environments, if the worker is not to keep its own.
    pub python: Option<PathBuf>,
}

/// Runs the worker until it has shut down as `shutdown_requests` told it to. Dropping the future leaves tasks running.
pub async fn run(config: Config, shutdown_requests: mpsc::Receiver<Mode>) -> anyhow::Result<()> {
    let Config {
        folder: path,
        profile,
        master,
        max_log_bytes,
        open_files_limit,
        reserves,
        gpus,
        cgroup,
        withheld,
        python,
    } = config;
    profile.check().map_err(anyhow::Error::msg)?;
    let folder =
        Folder::open(&path).with_context(|| format!("cannot use the data folder {}", path.display()))?;
    let _lock = folder.try_lock("agent.lock")?.with_context(|| {
        format!("another worker is using {}; give each worker its own --data", path.display())
    })?;
    if profile.users.len() > 1 {
        folder.let_users_pass().with_context(|| format!("cannot open {} to other users", path.display()))?;
    }
    let key = finback_files::read_or_create_secret(&folder.key())
        .with_context(|| format!("cannot use {}", folder.key().display()))?;
    tracing::info!(
        "worker {} ({}) has {} slots and keeps its data in {}",
        profile.name,
        key.digest().worker_id(),
        profile.slots,
        path.display()
    );

    let withheld = || withheld.iter().map(String::as_str).chain(["FINBACK_JOIN_TOKEN", "FINBACK_JOIN_FILE"]);
    let environment = std::env::vars_os().filter(|(name, _)| withheld().all(|withheld| name != withheld));
    let python = python.map_or(Ok(folder.python()), std::path::absolute)?;
    let setup = Setup {
        slots: profile.slots,
        max_log_bytes,
        open_files_limit,
        environment: environment.collect(),
        gpus,
        users: profile.users.clone(),
        cgroup,
        python: python.clone(),
    };
    let (sender, events) = mpsc::channel(EVENT_QUEUE);
    let mut links = JoinSet::new();
    links.spawn(keeper_link::maintain(folder.clone(), setup, sender.clone()));
    links.spawn(master_link::maintain(master, key, folder.known_masters(), sender));
    let (master, master_for_files) = watch::channel(None);
    let files = Files::new(folder.clone(), finback_python::Root::new(python), &profile, master_for_files);
    links.spawn(files.clone().tidy(profile.name.clone()));
    Driver::new(Agent::new(profile), folder, reserves, master, files).serve(events, shutdown_requests).await
}
