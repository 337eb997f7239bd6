//! A master as a long-running process: its port for workers, and whoever does the work behind that.

use crate::ha::{self, Candidate, LeaderState, Relayed, Remote};
use crate::workers::JoinTokens;
use crate::{DataFolder, LeaderConfig, Opened};
use finback_api::MasterStatus;
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

const RELAY_QUEUE: usize = 64;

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

/// A master with its port for workers. Dropping it stops the master as a crash would.
pub struct Service {
    join_tokens: Arc<JoinTokens>,
    stop: oneshot::Sender<()>,
    work: JoinHandle<anyhow::Result<()>>,
    _acceptors: JoinSet<()>,
}

impl Backend {
    /// Opens the database, and waits for one that cannot be reached yet.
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
        let join_tokens = Arc::new(JoinTokens::open(folder, me, identity.pin())?);
        let (leader_state, leader_states) = watch::channel(LeaderState::Vacant);
        let (stop, stopped) = oneshot::channel();
        let work = match self {
            Self::Alone(opened) => {
                let master = opened.serve(&leader_config, join_tokens.clone())?;
                leader_state.send_replace(LeaderState::Here(master.handle()));
                tokio::spawn(async move {
                    let _ = stopped.await;
                    master.stop().await;
                    drop(leader_state);
                    Ok(())
                })
            }
            Self::AmongOthers(candidate) => {
                tokio::spawn(candidate.run(leader_config, join_tokens.clone(), leader_state, stopped))
            }
        };
        let (relay, relayed) = mpsc::channel(RELAY_QUEUE);
        let mut acceptors = JoinSet::new();
        acceptors.spawn(ha::accept(listener, identity.acceptor(), leader_states.clone(), relay));
        Ok((
            Service { join_tokens, stop, work, _acceptors: acceptors },
            Reception { leader_state: leader_states, relayed },
        ))
    }
}

impl Service {
    /// This master and those that it shares a database with.
    pub fn masters(&self) -> watch::Receiver<Vec<MasterStatus>> {
        self.join_tokens.masters.subscribe()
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
