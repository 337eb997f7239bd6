//! `finback worker`: its options, and how signals stop it.

use crate::arguments::{PACKAGED_JOIN_TOKEN, byte_size, data_folder, default_data_folder, key_value, unique};
use crate::signals::Signals;
use anyhow::{Context, ensure};
use finback_wire::Profile;
use finback_worker::agent::{self, MasterAddress, Mode, Reserves, TokenSource};
use finback_worker::cgroups;
use nix::sys::resource::{Resource, getrlimit};
use std::path::PathBuf;
use std::pin::pin;
use tokio::signal::unix::SignalKind;
use tokio::sync::mpsc;

pub const DEFAULT_MAX_LOG: u64 = 2 << 30;
pub const SIGNALS: &str = "SIGTERM or Ctrl-C lets the running tasks finish and then exits; a second one stops them. \
                           SIGQUIT exits at once and leaves them running, for a restart or an upgrade.";

#[derive(clap::Args)]
pub struct Worker {
    #[command(flatten)]
    joining: Joining,
    /// Where the worker keeps its identity, its spool and the runs' folders [default: `worker` in the default data folder]
    #[arg(long, env = "FINBACK_WORKER_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    offer: Offer,
}

#[derive(clap::Args)]
pub struct Joining {
    /// A copy of the master's `join-token` file
    #[arg(long, env = "FINBACK_JOIN_FILE", value_name = "FILE")]
    join_file: Option<PathBuf>,
    /// The master's address, in place of the token's; repeat it for each of several masters
    #[arg(long, env = "FINBACK_MASTER", value_name = "HOST:PORT", value_delimiter = ',', value_parser = address)]
    master: Vec<String>,
}

/// What a worker offers, under `worker` and under `up`.
#[derive(Default, clap::Args)]
pub struct Offer {
    /// The worker's name, which is also its label `worker` [default: the host name]
    #[arg(long, env = "FINBACK_NAME")]
    pub name: Option<String>,
    /// How many tasks run at once [default: the number of CPUs]
    #[arg(long, env = "FINBACK_SLOTS", value_name = "N")]
    pub slots: Option<u32>,
    /// A label that tasks can ask for with `on`; repeat it for more
    #[arg(long = "label", env = "FINBACK_LABELS", value_name = "K=V", value_delimiter = ',', value_parser = key_value)]
    pub labels: Vec<(String, String)>,
    /// The CPUs that tasks' `cpus` may add up to [default: all that the worker may use]
    #[arg(long, env = "FINBACK_CPUS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub cpus: Option<u32>,
    /// The memory that tasks' `memory` may add up to [default: all that the worker may use]
    #[arg(long, env = "FINBACK_MEMORY", value_name = "SIZE", value_parser = byte_size)]
    pub memory: Option<u64>,
    /// The ids of the GPUs to hand out through CUDA_VISIBLE_DEVICES, such as 0,1
    #[arg(long, env = "FINBACK_GPUS", value_name = "IDS", value_delimiter = ',')]
    pub gpus: Vec<String>,
    /// A user that tasks may ask to run as, if the worker is root; repeat it for more
    #[arg(long = "allow-user", env = "FINBACK_ALLOW_USERS", value_name = "NAME", value_delimiter = ',')]
    pub allowed_users: Vec<String>,
    /// Take the tasks of projects that are bound to containers, each under a user id of its own; the worker must be root
    #[arg(long, env = "FINBACK_ALLOW_CONTAINERS", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_containers: bool,
    /// A cgroup v2 folder in which tasks are held to their `cpus` and `memory` [default: the one that systemd delegates]
    #[arg(long, env = "FINBACK_CGROUP", value_name = "DIR")]
    pub cgroup: Option<PathBuf>,
    /// Past this, a log keeps its head and its last 1 MiB [default: 2GiB]
    #[arg(long, env = "FINBACK_MAX_LOG", value_name = "SIZE", value_parser = byte_size)]
    pub max_log: Option<u64>,
    /// Take no work while less memory than this is free [default: 128MiB, or 5% if that is less]
    #[arg(long, env = "FINBACK_MIN_FREE_MEMORY", value_name = "SIZE", value_parser = byte_size)]
    pub min_free_memory: Option<u64>,
    /// Take no work while less disk than this is free [default: 256MiB, or 5% if that is less]
    #[arg(long, env = "FINBACK_MIN_FREE_DISK", value_name = "SIZE", value_parser = byte_size)]
    pub min_free_disk: Option<u64>,
}

pub fn address(text: &str) -> Result<String, String> {
    let is_valid = text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains(['/', '@', ' ']) && port.parse::<u16>().is_ok()
    });
    if is_valid {
        Ok(text.to_owned())
    } else {
        Err("write it as HOST:PORT, such as master.example:7470".into())
    }
}

impl Offer {
    pub fn profile(&self) -> anyhow::Result<Profile> {
        let (cpus, memory_bytes) = agent::machine_size()?;
        let cpus = self.cpus.unwrap_or(cpus);
        let memory_bytes = self.memory.unwrap_or(memory_bytes);
        let gpus: std::collections::BTreeSet<_> =
            self.gpus.iter().filter(|id| !id.trim().is_empty()).collect();
        ensure!(gpus.len() == self.gpus.len(), "--gpus names each GPU once, as in 0,1");
        let gpus = gpus.len() as u32;
        let users = agent::allowed_users(&self.allowed_users, self.allow_containers)?;
        let name = self.name.clone().map_or_else(agent::host_name, Ok)?;
        let mut labels = unique(self.labels.clone())?;
        ensure!(
            labels.insert("worker".into(), name.clone()).is_none(),
            "the label `worker` is the worker's name; set it with --name"
        );
        let profile = Profile {
            name: name.into(),
            cpus,
            memory_bytes,
            slots: self.slots.unwrap_or(cpus),
            labels,
            gpus,
            users,
            protocol: finback_wire::PROTOCOL,
        };
        profile.check().map_err(anyhow::Error::msg)?;
        Ok(profile)
    }

    pub fn config(&self, folder: PathBuf, master: MasterAddress) -> anyhow::Result<agent::Config> {
        let profile = self.profile()?;
        let reserves = Reserves { memory_bytes: self.min_free_memory, disk_bytes: self.min_free_disk };
        Ok(agent::Config {
            folder,
            profile,
            master,
            max_log_bytes: self.max_log.unwrap_or(DEFAULT_MAX_LOG),
            open_files_limit: getrlimit(Resource::RLIMIT_NOFILE)?.0,
            reserves,
            gpus: self.gpus.clone(),
            cgroup: None,
            withheld: Vec::new(),
            python: None,
        })
    }

    /// Builds the configuration of a worker that runs as a service, and so may have been given a cgroup.
    pub fn service_config(&self, folder: PathBuf, master: MasterAddress) -> anyhow::Result<agent::Config> {
        let mut cgroup = None;
        if let Some(root) = self.cgroup.clone().or_else(cgroups::find_delegated) {
            match cgroups::prepare(&root).with_context(|| format!("cannot use the cgroup {}", root.display()))
            {
                Ok(()) => cgroup = Some(root.canonicalize()?),
                Err(error) if self.cgroup.is_none() => tracing::warn!("{error:#}"),
                Err(error) => return Err(error),
            }
        }
        match &cgroup {
            Some(root) => {
                tracing::info!("tasks are held to their `cpus` and `memory`, in {}", root.display());
            }
            None => tracing::info!(
                "no cgroup is delegated, so `cpus` and `memory` place tasks but do not limit them"
            ),
        }
        // The worker is measured only now, since it may have moved to a cgroup with other limits.
        Ok(agent::Config { cgroup, ..self.config(folder, master)? })
    }
}

impl Joining {
    /// Falls back on the package's join token, if no other is given.
    pub fn or_packaged(self) -> Self {
        let is_given = std::env::var_os("FINBACK_JOIN_TOKEN").is_some();
        let packaged = Some(PathBuf::from(PACKAGED_JOIN_TOKEN)).filter(|file| !is_given && file.exists());
        Self { join_file: self.join_file.or(packaged), ..self }
    }

    pub fn required(self) -> anyhow::Result<MasterAddress> {
        self.address()?.context(
            "a worker needs the join token: copy `join-token` from the master's data folder and name it with \
             --join-file, or put its text in FINBACK_JOIN_TOKEN",
        )
    }

    /// Returns `None` if no join token is given.
    pub fn address(self) -> anyhow::Result<Option<MasterAddress>> {
        let token = match (self.join_file, std::env::var("FINBACK_JOIN_TOKEN")) {
            (Some(file), _) => TokenSource::File(file),
            (None, Ok(token)) => TokenSource::Given(
                token.parse().map_err(|fault| anyhow::anyhow!("FINBACK_JOIN_TOKEN is {fault}"))?,
            ),
            (None, Err(_)) => return Ok(None),
        };
        Ok(Some(MasterAddress::Remote { token, addresses: self.master }))
    }
}

impl Worker {
    pub async fn run(self) -> anyhow::Result<()> {
        let master = self.joining.required()?;
        let folder = match self.data {
            Some(folder) => folder,
            None => default_data_folder()?.join("worker"),
        };
        let folder = data_folder(Some(folder))?;
        obey_signals(self.offer.service_config(folder, master)?).await
    }
}

/// Runs a worker until signals end it.
pub async fn obey_signals(config: agent::Config) -> anyhow::Result<()> {
    run_with_signals(|modes| agent::run(config, modes)).await
}

/// Starts a worker of any kind. Each stop signal sends it the next mode: draining, stopping and then killing.
pub async fn run_with_signals<W: Future<Output = anyhow::Result<()>>>(
    start: impl FnOnce(mpsc::Receiver<Mode>) -> W,
) -> anyhow::Result<()> {
    let mut stop = Signals::to_stop()?;
    let mut quit = Signals::of(&[SignalKind::quit()])?;
    let mut modes = [Mode::Draining, Mode::Stopping, Mode::Killing].into_iter();
    let (sender, receiver) = mpsc::channel(modes.len());
    let mut worker = pin!(start(receiver));
    loop {
        tokio::select! {
            outcome = &mut worker => return outcome,
            () = stop.next() => {
                if let Some(mode) = modes.next() {
                    let _ = sender.try_send(mode);
                }
            }
            () = quit.next() => {
                tracing::info!("exiting; running tasks carry on, and report when a worker starts on this data folder");
                return Ok(());
            }
        }
    }
}
