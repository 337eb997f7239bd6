//! A master as a long-running process: its port for workers, and whoever does the work behind that.

use crate::candidate::{Candidate, Remote};
use crate::gate::JoinTokens;
use crate::{Config, DataFolder, Handle, Master, Opened, Retention, alerts, retention, sessions};
use finback_api::MasterStatus;
use finback_rpc::Permit;
use std::sync::Arc;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

const RELAY_QUEUE: usize = 64;

/// Who leads, as far as this master knows.
#[derive(Clone, PartialEq)]
pub enum LeaderState {
    Here(Handle),
    /// With the address of its port for workers.
    Elsewhere {
        epoch: u64,
        address: String,
    },
    Vacant,
    /// The database is out of reach.
    Unknown,
}

/// What a master does whenever it leads.
pub struct LeaderConfig {
    pub config: Config,
    pub retention: Retention,
    /// Alerts link to it.
    pub console: Option<String>,
}

/// A connection on which a standby passes on requests of its HTTP port.
pub struct Relayed {
    pub stream: Box<finback_rpc::tls::ServerStream<TcpStream>>,
    pub permit: Permit,
}

/// What the HTTP port needs of a service.
pub struct Reception {
    pub leader_state: watch::Receiver<LeaderState>,
    pub relayed: mpsc::Receiver<Relayed>,
}

/// A data folder and its database, checked before anything is served.
pub enum Backend {
    Alone(Opened),
    AmongOthers(Candidate),
}

/// Dropping it stops it as a crash would.
pub struct Service {
    gate: Arc<JoinTokens>,
    stop: oneshot::Sender<()>,
    work: JoinHandle<anyhow::Result<()>>,
    _door: JoinSet<()>,
}

impl Backend {
    /// It waits for a database that cannot be reached yet.
    pub async fn open(folder: DataFolder, remote: Option<Remote>) -> anyhow::Result<Self> {
        match remote {
            Some(remote) => Candidate::open(folder, remote).await.map(Self::AmongOthers),
            None => Opened::new(folder).map(Self::Alone),
        }
    }

    /// `me.address` is what workers and other masters are to dial.
    pub fn serve(
        self,
        listener: TcpListener,
        me: MasterStatus,
        leader_config: LeaderConfig,
    ) -> anyhow::Result<(Service, Reception)> {
        let folder = match &self {
            Self::Alone(opened) => opened.folder.clone(),
            Self::AmongOthers(candidate) => candidate.folder.clone(),
        };
        let identity = folder.tls_identity()?;
        let gate = Arc::new(JoinTokens::open(folder, me, identity.pin())?);
        let (leader_state, leader_states) = watch::channel(LeaderState::Vacant);
        let (stop, stopped) = oneshot::channel();
        let work = match self {
            Self::Alone(opened) => {
                gate.adopt(
                    finback_store::Reader::open(&opened.folder.database())?.setting(crate::gate::SETTING)?,
                )?;
                let master = opened.start(leader_config.config)?.on_duty(&leader_config, &gate);
                leader_state.send_replace(LeaderState::Here(master.handle()));
                tokio::spawn(async move {
                    let _ = stopped.await;
                    master.stop().await;
                    drop(leader_state);
                    Ok(())
                })
            }
            Self::AmongOthers(candidate) => {
                tokio::spawn(candidate.run(leader_config, gate.clone(), leader_state, stopped))
            }
        };
        let (relay, relayed) = mpsc::channel(RELAY_QUEUE);
        let mut door = JoinSet::new();
        door.spawn(sessions::accept(listener, identity.acceptor(), leader_states.clone(), relay));
        Ok((Service { gate, stop, work, _door: door }, Reception { leader_state: leader_states, relayed }))
    }
}

impl Master {
    pub(crate) fn on_duty(mut self, leader_config: &LeaderConfig, gate: &Arc<JoinTokens>) -> Self {
        let shared = &self.handle.shared;
        shared.gate.get_or_init(|| gate.clone());
        shared.retention.get_or_init(|| leader_config.retention);
        if let Some(url) = &leader_config.console {
            _ = shared.console.set(url.clone());
        }
        self.tasks.spawn(retention::enforce(leader_config.retention, self.handle()));
        self.tasks.spawn(alerts::deliver(self.handle()));
        self
    }
}

impl Service {
    /// This master and those that it shares a database with.
    pub fn masters(&self) -> watch::Receiver<Vec<MasterStatus>> {
        self.gate.masters.subscribe()
    }

    /// Serves until `until` is over, and then stores what was decided and gives up the lead.
    pub async fn run<T>(mut self, until: impl Future<Output = T>) -> anyhow::Result<T> {
        let outcome = tokio::select! {
            ended = &mut self.work => return Err(ended?.err().unwrap_or_else(|| anyhow::anyhow!("the master has stopped"))),
            outcome = until => outcome,
        };
        drop(self.stop);
        self.work.await?.map(|()| outcome)
    }
}
