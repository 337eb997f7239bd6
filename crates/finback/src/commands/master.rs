use super::database::Database;
use super::site;
use super::worker::{Offer, address, obey_signals};
use crate::arguments::{data_folder, default_config, positive_duration};
use crate::signals::Signals;
use crate::ui::{Channel, shell_word};
use anyhow::{Context, ensure};
use finback_api::{Caller, MasterStatus};
use finback_core::MasterState;
use finback_files::write_private;
use finback_master::{Backend, Config, DataFolder, LeaderConfig, LeaderState, Retention, Service};
use finback_protocol::ClientConfig;
use finback_wire::{Refusal, Timing};
use finback_worker::agent::{self, JoinError, MasterAddress, TokenSource, host_name};
use finback_worker::folder::KEY_FILE;
use finback_workflow::format_duration;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::path::PathBuf;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::SignalKind;
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Room for a whole fleet that reconnects at once. The kernel may allow less.
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
pub struct Options {
    /// Where the master keeps its database, logs and credentials [default: ~/.local/share/finback]
    #[arg(long, env = "FINBACK_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    database: Database,
    /// Where workers connect; 0.0.0.0:7470 lets in other machines
    #[arg(long, env = "FINBACK_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:7470", value_parser = address)]
    listen: String,
    #[command(flatten)]
    site: site::Port,
    /// The name or address by which other machines reach this one [default: that of --listen, or the host name]
    #[arg(long, env = "FINBACK_ADVERTISE", value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// How long a silent worker's tasks are kept before they count as lost
    #[arg(long, env = "FINBACK_LEASE", value_name = "TIME", default_value = "60s", value_parser = positive_duration)]
    lease: Duration,
    /// How often workers beat [default: 3s, or a third of the lease if that is less]
    #[arg(long, env = "FINBACK_HEARTBEAT", value_name = "TIME", value_parser = positive_duration)]
    heartbeat: Option<Duration>,
    /// The silence after which a worker gets no work [default: two heartbeats]
    #[arg(long, env = "FINBACK_UNREACHABLE_AFTER", value_name = "TIME", value_parser = positive_duration)]
    unreachable_after: Option<Duration>,
    /// How long finished runs and their logs are kept
    #[arg(long, env = "FINBACK_RETENTION", value_name = "TIME", default_value = "30d", value_parser = positive_duration)]
    retention: Duration,
    /// How many of each workflow's latest runs are kept, however old
    #[arg(long, env = "FINBACK_KEEP_RUNS", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    keep_runs: u32,
}

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    master: Options,
    #[command(flatten, next_help_heading = "The local worker")]
    offer: Offer,
}

struct Serving {
    service: Service,
    leader_state: watch::Receiver<LeaderState>,
    folder: DataFolder,
    console: String,
    _api: JoinSet<()>,
}

impl Up {
    pub async fn run(self) -> anyhow::Result<()> {
        let withheld = self.master.database.variables();
        let Serving { service, mut leader_state, folder, console, _api } = self.master.start().await?;
        let is_alone = folder.writes_seen()?.is_none();
        let settled = leader_state
            .wait_for(|leader_state| {
                matches!(leader_state, LeaderState::Here(_) | LeaderState::Elsewhere { .. })
            })
            .await
            .map(|it| it.clone());
        let mut master =
            MasterAddress::Remote { token: TokenSource::File(folder.join_token()), addresses: Vec::new() };
        if let Ok(LeaderState::Here(handle)) = settled {
            // On standard output, since others may read the log. A full disk must not keep the master down.
            if let Ok(link) = handle.credentials.make_link(&Caller::owner()).await {
                let link = finback_web::sign_in_link(&console, &link.token);
                Channel::Stdout
                    .say(format_args!("open the console with this link, once, within 15 minutes:\n{link}"));
            }
            if is_alone {
                master = MasterAddress::Local(Box::new(move || handle.workers.connect_local()));
            }
        }
        if !self.offer.allowed_users.is_empty() || self.offer.allow_containers {
            agent::let_users_pass(folder.path())?;
        }
        let config = self.offer.service_config(folder.path().join("local-worker"), master)?;
        // Only now, so that tasks keep the limit that this process was given.
        allow_many_connections()?;
        service.run(run_local_worker(agent::Config { withheld, ..config })).await?
    }
}

/// Returns when `up` is to exit. A worker that is refused, as after `finback revoke`, does not end the master.
async fn run_local_worker(config: agent::Config) -> anyhow::Result<()> {
    // It listens from the start, so that a signal which the worker had not finished obeying still counts.
    let mut stop = Signals::of(&[SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()])?;
    let key_file = config.folder.join(KEY_FILE);
    let Err(error) = obey_signals(config).await else { return Ok(()) };
    match error.downcast_ref() {
        Some(JoinError::Refused(Refusal::Revoked)) => tracing::warn!(
            "the local worker has been revoked, so the master goes on without it; for a new one, delete {} and restart",
            key_file.display()
        ),
        Some(JoinError::Refused(refusal)) => {
            tracing::warn!("the master goes on without the local worker, which was refused: {refusal}");
        }
        _ => return Err(error),
    }
    stop.next().await;
    Ok(())
}

impl Options {
    pub async fn run(self) -> anyhow::Result<()> {
        allow_many_connections()?;
        let mut stop = Signals::to_stop()?;
        let Serving { service, _api, .. } = tokio::select! {
            serving = self.start() => serving?,
            () = stop.next() => return Ok(()),
        };
        service
            .run(async {
                stop.next().await;
                tracing::info!("stopping; running tasks carry on, and report when a master is there");
            })
            .await
    }

    fn engine_config(&self) -> anyhow::Result<Config> {
        let heartbeat = self.heartbeat.unwrap_or(Timing::default().heartbeat.min(self.lease / 3));
        let unreachable_after = self.unreachable_after.unwrap_or(2 * heartbeat);
        let shown = format_duration;
        ensure!(
            heartbeat >= Duration::from_millis(20),
            "heartbeats must be 20ms or more apart, and --lease three times that"
        );
        ensure!(
            unreachable_after > heartbeat,
            "--unreachable-after must be longer than the heartbeat of {}",
            shown(heartbeat)
        );
        let timing = Timing { heartbeat, unreachable_after };
        let shortest_lease = timing.shortest_lease();
        ensure!(
            self.lease >= shortest_lease,
            "with these heartbeats, --lease must be {} or more",
            shown(shortest_lease)
        );
        Ok(Config { timing, lease: self.lease, kinds: crate::kinds::all() })
    }

    async fn start(self) -> anyhow::Result<Serving> {
        let config = self.engine_config()?;
        let folder = DataFolder::new(data_folder(self.data)?);
        let backend = Backend::open(folder.clone(), self.database.remote()?).await?;
        let rpc = bind(&self.listen, "--listen").await?;
        let http = bind(&self.site.http, "--http").await?;
        let rpc_address = rpc.local_addr()?;
        let http_address = http.local_addr()?;
        let advertised = match self.advertise.clone() {
            Some(given) => address(&given)
                .or_else(|_| address(&format!("{given}:{}", rpc_address.port())))
                .map_err(anyhow::Error::msg)
                .context("--advertise")?,
            None if rpc_address.ip().is_unspecified() => format!("{}:{}", host_name()?, rpc_address.port()),
            None => rpc_address.to_string(),
        };

        let host = self.advertise.and(advertised.rsplit_once(':')).map(|(host, _)| host);
        let site = self.site.prepare(&folder, http_address, host, &host_name()?)?;
        let client = site.client.clone();
        let console = client.console.clone().unwrap_or(client.url.clone());

        let leader_config = LeaderConfig {
            config,
            retention: Retention { keep_for: self.retention, keep_latest: self.keep_runs },
            // A link to loopback would be of no use where an alert is read.
            console: (client.console.is_some() || !http_address.ip().is_loopback()).then(|| console.clone()),
        };
        let me = MasterStatus {
            address: advertised.clone(),
            url: console.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
            state: MasterState::Standby,
            last_seen: jiff::Timestamp::now(),
        };
        let (service, reception) = backend.serve(rpc, me, leader_config)?;
        let leader_state = reception.leader_state.clone();
        let client_file = folder.client_config();
        let mut api = JoinSet::new();
        api.spawn(site.serve(http, reception));
        write_client_file(&client_file, &client)?;
        api.spawn(keep_client_file(client_file.clone(), client.clone(), service.masters()));

        let quoted = |path: PathBuf| shell_word(&path.to_string_lossy());
        tracing::info!(
            "master is up, with its data in {}; workers dial {advertised}, and the console is at {console}",
            folder.path().display(),
        );
        tracing::info!("get a link that signs you in with: finback console");
        if let Some(pin) = client.pin {
            tracing::info!("from another machine, use: finback login {console} --pin {pin}");
        }
        tracing::info!("add a worker with: finback worker --join-file {}", quoted(folder.join_token()));
        if default_config().is_ok_and(|default| default != client_file) {
            tracing::info!("point commands at it with: export FINBACK_CONFIG={}", quoted(client_file));
        }
        Ok(Serving { service, leader_state, folder, console, _api: api })
    }
}

fn write_client_file(path: &std::path::Path, client: &ClientConfig) -> anyhow::Result<()> {
    write_private(path, &toml::to_string(client)?).with_context(|| format!("cannot write {}", path.display()))
}

/// So that commands on this machine find another master while this one is down.
async fn keep_client_file(
    path: PathBuf,
    mut client: ClientConfig,
    mut masters: watch::Receiver<Vec<MasterStatus>>,
) {
    while masters.changed().await.is_ok() {
        let before = client.others.clone();
        client.learn_of(&masters.borrow_and_update());
        if client.others != before
            && let Err(error) = write_client_file(&path, &client)
        {
            tracing::warn!("{error:#}");
        }
    }
}

fn allow_many_connections() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // A hard limit above what the kernel now allows cannot be reached, and the soft one then stays.
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    Ok(())
}

pub async fn bind(address: &str, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = async {
        let address = tokio::net::lookup_host(address).await?.next().ok_or(std::io::ErrorKind::NotFound)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind.await.map_err(|error| {
        anyhow::anyhow!("cannot listen on {address}: {error}; choose another address with {flag}")
    })
}
