//! `finback dolphin`: a worker for DolphinScheduler's masters, and a bridge to its workers.

use super::master::bind;
use super::worker::{DEFAULT_MAX_LOG, Joining, Offer, SIGNALS, address, obey_signals, run_with_signals};
use crate::arguments::{byte_size, data_folder, default_data_folder, key_value, positive_duration};
use anyhow::{Context, ensure};
use finback_dolphin::{LocalUsers, Peers, Port, ZooKeeper, bridge, worker};
use finback_wire::Profile;
use finback_worker::agent::{allowed_users, host_name, user_name};
use finback_worker::keeper::Setup;
use finback_workflow::DEDICATED;
use nix::sys::resource::{Resource, getrlimit};
use std::path::PathBuf;
use std::time::Duration;

const WORKER_SIGNALS: &str = "SIGTERM or Ctrl-C lets its tasks finish and then exits; a second one stops them. SIGQUIT exits at once, \
                              which they outlast only without --zookeeper.";
const DIGEST_VARIABLE: &str = "FINBACK_ZOOKEEPER_DIGEST";

#[derive(clap::Subcommand)]
pub enum Dolphin {
    /// Take a Java worker's place in a DolphinScheduler 3.1 cluster
    #[command(after_help = WORKER_SIGNALS)]
    Worker(Worker),
    /// Run `dolphin` tasks on DolphinScheduler 3.1's workers
    #[command(after_help = SIGNALS)]
    Bridge(Bridge),
}

#[derive(clap::Args)]
struct Network {
    /// Where DolphinScheduler's processes connect; 0.0.0.0:PORT lets in other machines
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    listen: String,
    /// The name or address by which they reach this machine [default: that of --listen, or the one toward them]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// An address, network or name that may connect, beside loopback and the known peers; repeat it for more
    #[arg(long, value_name = "PEER", value_delimiter = ',', value_parser = Peers::check)]
    allow: Vec<String>,
    /// A user of this machine whose processes may connect, beside root and its own; repeat it for more
    #[arg(long, value_name = "USER", value_delimiter = ',')]
    allow_local: Vec<String>,
    /// The cluster's ZooKeeper; FINBACK_ZOOKEEPER_DIGEST holds any USER:PASSWORD
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = address)]
    zookeeper: Vec<String>,
    /// The cluster's registry.zookeeper.namespace
    #[arg(long, value_name = "NAME", default_value = "dolphinscheduler")]
    namespace: String,
    /// How long ZooKeeper may be away; a worker then stops its tasks
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_duration)]
    session_timeout: Duration,
    /// Its own data folder [default: `dolphin-worker` or `dolphin-bridge` in the default data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// How many tasks run at once
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=i64::from(Profile::MAX_SLOTS)))]
    slots: u32,
}

#[derive(clap::Args)]
pub struct Worker {
    #[command(flatten)]
    network: Network,
    /// A tenant that tasks may run as, if the worker is root, and even `root` must be named; repeat it for more
    #[arg(long = "allow-user", value_name = "NAME", value_delimiter = ',')]
    allowed_users: Vec<String>,
    /// Run every task as the worker's own user, as sudo.enable=false does
    #[arg(long, conflicts_with = "allowed_users")]
    ignore_tenants: bool,
    /// What a task without an environment reads first, such as dolphinscheduler_env.sh
    #[arg(long, value_name = "FILE", default_value = "/etc/profile")]
    env_file: PathBuf,
    /// The zone that the cluster's Java processes run in
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true, value_parser = finback_workflow::schedule::time_zone)]
    timezone: jiff::tz::TimeZone,
    /// Its share of the tasks, as worker.host-weight
    #[arg(long, value_name = "N", default_value_t = 100)]
    weight: u32,
    /// Masters leave it out above this load average, as worker.max-cpu-load-avg [default: twice its CPUs]
    #[arg(long, value_name = "LOAD", value_parser = load_average)]
    max_load: Option<f64>,
    /// Masters leave it out with less free memory than this, as worker.reserved-memory
    #[arg(long, value_name = "SIZE", default_value = "0.3GiB", value_parser = memory_size)]
    reserved_memory: u64,
    /// A cgroup v2 folder in which tasks are held to their CPU quota and their memory
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Past this, a log keeps its head and its last 1 MiB [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = byte_size)]
    max_log: Option<u64>,
}

#[derive(clap::Args)]
pub struct Bridge {
    #[command(flatten)]
    joining: Joining,
    /// A DolphinScheduler worker; name several, or find them with --zookeeper
    #[arg(long = "worker", value_name = "HOST:PORT", num_args = 1.., value_delimiter = ',', value_parser = address, required_unless_present = "zookeeper")]
    workers: Vec<String>,
    #[command(flatten)]
    network: Network,
    /// The tenant of tasks that name none [default: this process's user]
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// What a task without an `environment` reads first, on its worker [default: the worker's dolphinscheduler_env.sh]
    #[arg(long, value_name = "FILE")]
    env_file: Option<String>,
    /// How long a worker may be away before its tasks fail
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_duration)]
    lost_after: Duration,
    /// Its name among Finback's workers [default: the host name, and `-bridge`]
    #[arg(long)]
    name: Option<String>,
    /// A label that tasks can ask for with `on`, such as group=spark; repeat it for more
    #[arg(long = "label", value_name = "K=V", value_delimiter = ',', value_parser = key_value)]
    labels: Vec<(String, String)>,
}

fn load_average(text: &str) -> Result<f64, String> {
    let load = text.parse().ok().filter(|load: &f64| load.is_finite() && *load > 0.0);
    load.ok_or_else(|| "write a number above 0, or leave it out for twice the CPUs".into())
}

/// Refuses a size without a unit. DolphinScheduler's setting is a bare number of GiB, which would be taken for bytes here.
fn memory_size(text: &str) -> Result<u64, String> {
    if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err(format!("it has no unit; write {text}GiB"));
    }
    byte_size(text)
}

impl Dolphin {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Worker(worker) => worker.run().await,
            Self::Bridge(bridge) => bridge.run().await,
        }
    }
}

/// What the [`Network`] options come to, with the port bound.
struct OpenNetwork {
    port: Port,
    zookeeper: Option<ZooKeeper>,
    folder: PathBuf,
}

impl Network {
    async fn open(self, peers: &[String], default_folder: &str) -> anyhow::Result<OpenNetwork> {
        let zookeeper = (!self.zookeeper.is_empty()).then(|| ZooKeeper {
            servers: self.zookeeper.join(","),
            namespace: self.namespace,
            session_timeout: self.session_timeout,
            digest: std::env::var(DIGEST_VARIABLE).ok().filter(|digest| !digest.is_empty()),
        });
        let neighbour = peers.first().or(self.zookeeper.first()).map(String::as_str);
        let listener = bind(&self.listen, "--listen").await?;
        let peers = Peers([&self.allow, peers].concat());
        let local_users = LocalUsers::new(&self.allow_local)?;
        let port = Port::new(listener, self.advertise, neighbour, peers, local_users).await?;
        let folder = match self.data {
            Some(folder) => folder,
            None => default_data_folder()?.join(default_folder),
        };
        Ok(OpenNetwork { port, zookeeper, folder: data_folder(Some(folder))? })
    }
}

impl Worker {
    async fn run(self) -> anyhow::Result<()> {
        let environment_file = std::path::absolute(&self.env_file)?;
        ensure!(
            environment_file.exists(),
            "there is no file {}; name another with --env-file",
            environment_file.display()
        );
        let prepare = |root: PathBuf| {
            finback_worker::cgroups::prepare(&root)
                .with_context(|| format!("cannot use the cgroup {}", root.display()))?;
            anyhow::Ok(root.canonicalize()?)
        };
        let setup = Setup {
            slots: self.network.slots,
            max_log_bytes: self.max_log.unwrap_or(DEFAULT_MAX_LOG),
            open_files_limit: getrlimit(Resource::RLIMIT_NOFILE)?.0,
            environment: std::env::vars_os()
                .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"FINBACK_"))
                .collect(),
            gpus: Vec::new(),
            users: allowed_users(&self.allowed_users, false)?,
            cgroup: self.cgroup.map(prepare).transpose()?,
            python: PathBuf::new(),
        };
        let rules = worker::Rules {
            zone: self.timezone,
            environment_file,
            ignores_tenants: self.ignore_tenants,
            allows_root: self.allowed_users.iter().any(|user| user == "root"),
        };
        let limits = worker::LoadLimits {
            max_load_average: self
                .max_load
                .unwrap_or(2.0 * std::thread::available_parallelism()?.get() as f64),
            reserved_memory_bytes: self.reserved_memory,
        };
        let OpenNetwork { port, zookeeper, folder } = self.network.open(&[], "dolphin-worker").await?;
        let config = worker::Config { folder, port, zookeeper, weight: self.weight, limits, rules, setup };
        run_with_signals(|modes| worker::run(config, modes)).await
    }
}

impl Bridge {
    async fn run(self) -> anyhow::Result<()> {
        ensure!(
            self.env_file.as_ref().is_none_or(|path| path.starts_with('/')),
            "--env-file names a file on the workers, so it takes a whole path"
        );
        let master = self.joining.required()?;
        let slots = Some(self.network.slots);
        let OpenNetwork { port, zookeeper, folder } =
            self.network.open(&self.workers, "dolphin-bridge").await?;
        let name = match self.name {
            Some(name) => name,
            None => format!("{}-bridge", host_name()?),
        };
        let mut labels = self.labels;
        labels.push((DEDICATED.into(), bridge::KIND.name.into()));
        let offer = Offer { name: Some(name), slots, labels, ..Offer::default() };
        let mut config = offer.config(folder.clone(), master)?;
        config.withheld = vec![DIGEST_VARIABLE.into()];
        let tenant = self.tenant.map_or_else(user_name, Ok)?;
        let hub = bridge::Hub {
            port,
            workers: self.workers,
            zookeeper,
            tenant,
            lost_after: self.lost_after,
            env_file: self.env_file,
        }
        .open(&folder)?;
        tokio::select! {
            outcome = obey_signals(config) => outcome,
            () = hub => Ok(()),
        }
    }
}
