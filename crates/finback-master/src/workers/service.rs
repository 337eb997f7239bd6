//! What the API can do with workers.

use super::join_tokens::JoinTokens;
use super::sessions::Sessions;
use crate::scope::Scope;
use crate::storage::run_to_completion;
use crate::{Error, Performed};
use finback_api::{MasterStatus, WorkerStatus};
use finback_core::{MasterState, WorkerAction, WorkerId};
use finback_engine::{Command, HeldTask, Reply};
use finback_protocol::JoinToken;
use finback_workflow::{Project, limits};
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::io::DuplexStream;
use tokio::sync::Mutex;

#[derive(Clone)]
pub struct Workers {
    scope: Arc<Scope>,
    pub(crate) sessions: Arc<Sessions>,
    /// Held while the join token is replaced, so that the one in use is the one that was stored last.
    rotating: Arc<Mutex<()>>,
}

impl Workers {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { scope: scope.clone(), ..self.clone() }
    }

    pub(crate) fn new(sessions: Sessions, scope: Arc<Scope>) -> Self {
        Self { scope, sessions: Arc::new(sessions), rotating: Arc::default() }
    }

    /// A connection for a worker in this process. Its session ends when the stream is dropped.
    pub fn connect_local(&self) -> DuplexStream {
        self.sessions.connect_local()
    }

    /// The workers of the request's project, or all if it is about the whole cluster.
    pub async fn list(&self) -> Result<Vec<WorkerStatus>, Error> {
        self.list_of(self.scope.narrowed_to().cloned()).await
    }

    /// The workers of the request's project.
    pub async fn serving(&self) -> Result<Vec<WorkerStatus>, Error> {
        self.list_of(Some(self.scope.project.clone())).await
    }

    async fn list_of(&self, project: Option<Project>) -> Result<Vec<WorkerStatus>, Error> {
        if !self.sessions.engine.is_running() {
            return Ok(Vec::new());
        }
        let mut workers =
            self.sessions.engine.query(move |engine, now| engine.workers(project.as_ref(), now)).await?;
        workers.sort_by(|a, b| a.profile.name.cmp(&b.profile.name));
        Ok(workers)
    }

    /// For each worker, some of the tasks that it holds.
    pub async fn held_tasks(
        &self,
        workers: Vec<WorkerId>,
        limit: usize,
    ) -> Result<Vec<Vec<HeldTask>>, Error> {
        let engine = &self.sessions.engine;
        let project = self.scope.project.clone();
        engine
            .query(move |engine, _| {
                workers.into_iter().map(|id| engine.held_tasks(&project, id).take(limit).collect()).collect()
            })
            .await
    }

    pub async fn command(
        &self,
        worker: String,
        action: WorkerAction,
    ) -> Result<Performed<WorkerStatus>, Error> {
        let performed = self.sessions.engine.execute(Command::Worker { worker, action }).await?;
        Ok(performed.map(|reply| match reply {
            Reply::Worker(status) => *status,
            other => unreachable!("expected a worker, and got {other:?}"),
        }))
    }

    /// The token of workers that are to serve these projects, or else the request's.
    pub fn join_token(&self, mut projects: BTreeSet<Project>) -> Result<JoinToken, Error> {
        if projects.is_empty() {
            projects.insert(self.scope.project.clone());
        }
        if projects.len() > limits::LABELS {
            return Err(Error::Invalid(format!("a worker serves at most {} projects", limits::LABELS)));
        }
        for name in &projects {
            self.scope.projects.find(name)?;
        }
        Ok(self.join_tokens()?.token_for(projects))
    }

    /// Workers that have joined stay, and new ones need a new token, in every project.
    pub async fn rotate_join_token(&self) -> Result<JoinToken, Error> {
        let join_tokens = self.join_tokens()?.clone();
        let storage = self.sessions.storage.clone();
        let rotating = self.rotating.clone();
        run_to_completion(async move {
            let _rotating = rotating.lock().await;
            join_tokens.rotate(&storage).await
        })
        .await
    }

    /// The masters that workers may dial, this one first. It is empty if the master takes no other workers.
    pub fn masters(&self) -> Vec<MasterStatus> {
        let Some(join_tokens) = &self.sessions.join_tokens else { return Vec::new() };
        let me = MasterStatus {
            state: MasterState::Leader,
            last_seen: jiff::Timestamp::now(),
            ..join_tokens.me.clone()
        };
        let mut masters = vec![me];
        for other in
            join_tokens.masters.borrow().iter().filter(|other| other.address != join_tokens.me.address)
        {
            // The list may be from before this master took over, and name another leader.
            masters.push(MasterStatus { state: other.state.max(MasterState::Standby), ..other.clone() });
        }
        masters
    }

    fn join_tokens(&self) -> Result<&Arc<JoinTokens>, Error> {
        self.sessions
            .join_tokens
            .as_ref()
            .ok_or_else(|| Error::Conflict("this master takes no other workers".into()))
    }
}
