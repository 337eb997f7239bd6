//! What users and operators change. Each returns when the change is on disk.

use crate::gate::JoinTokens;
use crate::{Error, Handle};
use finback_api::{CancelQuery, PoolStatus, RunSummary, WorkerStatus};
use finback_core::{RunId, WorkerAction};
use finback_engine::{Engine, Now, RunError, RunRecord};
use finback_protocol::JoinToken;
use finback_workflow::limits;
use std::sync::Arc;
use std::time::Duration;

const ADOPTION_CHECKS: usize = 500;

impl Handle {
    /// Does nothing to a run that has finished.
    pub async fn cancel(&self, id: RunId, CancelQuery { force }: CancelQuery) -> Result<RunSummary, Error> {
        self.steer(id, move |engine, id, now| engine.cancel(id, force, now)).await
    }

    /// Does nothing to a run that is not held.
    pub async fn release(&self, id: RunId) -> Result<RunSummary, Error> {
        self.steer(id, Engine::release).await
    }

    pub async fn pools(&self) -> Result<Vec<PoolStatus>, Error> {
        if self.is_running() { self.with_engine(|engine, _| engine.pools()).await } else { Ok(Vec::new()) }
    }

    pub async fn set_pool(&self, name: String, size: u32) -> Result<PoolStatus, Error> {
        if !(1..=limits::NAME_CHARS).contains(&name.chars().count()) || matches!(&*name, "none" | "." | "..")
        {
            return Err(Error::Invalid(format!(
                "a pool's name has 1 to {} characters, and is not `none`, `.` or `..`",
                limits::NAME_CHARS
            )));
        }
        self.decide(move |engine, _| {
            engine.set_pool(name.clone(), Some(size));
            engine.pools().into_iter().find(|pool| pool.name == name).expect("the pool that was set")
        })
        .await
    }

    /// Tasks that name it wait until it is made again.
    pub async fn delete_pool(&self, name: String) -> Result<(), Error> {
        if self.pools().await?.iter().all(|pool| pool.name != name) {
            return Err(Error::NotFound(format!(
                "there is no pool `{name}`; `finback pool list` names them"
            )));
        }
        self.decide(move |engine, _| engine.set_pool(name, None)).await
    }

    pub async fn command_worker(&self, worker: String, action: WorkerAction) -> Result<WorkerStatus, Error> {
        Ok(self.decide(move |engine, now| engine.command_worker(&worker, action, now)).await??)
    }

    pub fn join_token(&self) -> Result<JoinToken, Error> {
        Ok(self.gate()?.token.borrow().clone())
    }

    fn gate(&self) -> Result<&Arc<JoinTokens>, Error> {
        self.shared.gate.get().ok_or_else(|| Error::Conflict("this master takes no other workers".into()))
    }

    /// Workers that have joined stay; new ones need the new token.
    pub async fn rotate_join_token(&self) -> Result<JoinToken, Error> {
        self.exclusively(async |handle| handle.gate()?.clone().rotate(&handle.shared.storage).await).await
    }

    async fn steer(
        &self,
        id: RunId,
        change: impl Fn(&mut Engine, RunId, Now) -> Result<RunRecord, RunError> + Copy + Send + 'static,
    ) -> Result<RunSummary, Error> {
        for _ in 0..ADOPTION_CHECKS {
            match self.decide(move |engine, now| change(engine, id, now)).await? {
                Err(RunError::NotOpen) => {}
                record => return Ok(record?.summary()),
            }
            // A run that is open in the store is on its way to the engine.
            let record = self.record(id).await?;
            if !record.is_open() {
                return Ok(record.summary());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err(Error::Unavailable(format!("run {id} is stored, but the master has not taken it up; try again")))
    }
}
