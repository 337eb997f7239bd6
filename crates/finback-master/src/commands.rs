//! What users and operators change. Each returns when the change is on disk.

use crate::storage::off_loop;
use crate::{Error, Handle};
use finback_engine::{Engine, Now, RunError, RunRecord};
use finback_protocol::api::{RunSummary, WorkerCommand, WorkerStatus};
use finback_protocol::{JoinToken, RunId};
use std::time::Duration;

const ADOPTION_CHECKS: usize = 500;

impl Handle {
    /// Does nothing to a run that has finished.
    pub async fn cancel(&self, id: RunId) -> Result<RunSummary, Error> {
        self.steer(id, Engine::cancel).await
    }

    /// Does nothing to a run that is not held.
    pub async fn release(&self, id: RunId) -> Result<RunSummary, Error> {
        self.steer(id, Engine::release).await
    }

    pub async fn retry(&self, id: RunId, force: bool) -> Result<RunSummary, Error> {
        let _exclusive = self.shared.finished_runs.lock().await;
        // `NotOpen` comes only once all about the run is stored, so what is loaded then is current.
        let record = match self.decide(move |engine, now| engine.retry(id, force, now)).await? {
            Err(RunError::NotOpen) => {
                let record = self.record(id).await?;
                if record.is_open() {
                    // It was submitted a moment ago, and is on its way to the engine.
                    return Err(RunError::Unfinished(record.state).into());
                }
                let run = self.with_stored_run(id, |run, _| Ok(run)).await?;
                let adopt_and_retry = move |engine: &mut Engine, now| {
                    engine.adopt(run);
                    engine.retry(id, force, now)
                };
                self.decide(adopt_and_retry).await?
            }
            outcome => outcome,
        };
        Ok(record?.summary())
    }

    pub async fn command_worker(
        &self,
        WorkerCommand { worker, action }: WorkerCommand,
    ) -> Result<WorkerStatus, Error> {
        Ok(self.decide(move |engine, now| engine.command_worker(&worker, action, now)).await??)
    }

    /// Workers that have joined stay; new ones need the new token.
    pub async fn rotate_join_token(&self) -> Result<JoinToken, Error> {
        let shared = self.shared.clone();
        off_loop(move || {
            let gate = shared
                .gate
                .get()
                .ok_or_else(|| Error::Conflict("this master takes no other workers".into()))?;
            gate.rotate().map_err(|error| Error::Unavailable(format!("{error:#}")))
        })
        .await
    }

    async fn steer(
        &self,
        id: RunId,
        change: fn(&mut Engine, RunId, Now) -> Result<RunRecord, RunError>,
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
