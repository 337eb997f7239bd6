//! How the master and its workflows are doing, as a whole.

use crate::{Error, Handle};
use finback_api::{MasterStatus, RunSummary};
use finback_core::{MasterState, RunState, WorkerId};
use finback_engine::{Census, HeldTask, Oldest};
use finback_store::Reader;
use std::sync::PoisonError;
use std::time::Duration;
use tokio::time::timeout;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// Submitted files can have any number of names.
const MAX_STANDINGS: u32 = 10_000;

#[derive(Clone, Copy, Default)]
pub struct Commits {
    pub count: u64,
    pub time: Duration,
}

/// How the runs of one stored workflow, or of the files submitted under one name, have ended lately.
pub struct Standing {
    pub workflow: String,
    pub is_stored: bool,
    pub success: Option<RunSummary>,
    /// The latest failed run, unless a later one has succeeded.
    pub failure: Option<RunSummary>,
}

impl Handle {
    pub async fn check_health(&self) -> Result<(), Error> {
        timeout(ANSWER_WITHIN, self.with_engine(|_, _| ())).await.map_err(|_| Error::stopped())?
    }

    /// Whether all that was decided is stored, and more could be.
    pub async fn check_readiness(&self) -> Result<(), Error> {
        let check = async {
            self.decide(|_, _| ()).await?;
            self.shared.storage.check().await
        };
        timeout(ANSWER_WITHIN, check).await.map_err(|_| Error::stopped())?
    }

    /// Empty if it takes no other workers.
    pub fn masters(&self) -> Vec<MasterStatus> {
        let Some(gate) = self.shared.gate.get() else { return Vec::new() };
        let me =
            MasterStatus { state: MasterState::Leader, last_seen: jiff::Timestamp::now(), ..gate.me.clone() };
        let others = gate.masters.borrow().clone().into_iter().filter(|other| other.address != me.address);
        // The list may be from before this master took over.
        let others = others.map(|it| MasterStatus { state: it.state.max(MasterState::Standby), ..it });
        [me.clone()].into_iter().chain(others).collect()
    }

    pub async fn census(&self) -> Result<Census, Error> {
        self.with_engine(|engine, _| engine.census()).await
    }

    pub fn commits(&self) -> Commits {
        *self.shared.commits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn pending_alerts(&self) -> Result<u32, Error> {
        self.shared.storage.read(|reader| Ok(reader.pending_alerts()?)).await
    }

    /// For each worker, some of the tasks that it holds.
    pub async fn held_tasks(&self, workers: Vec<WorkerId>, most: usize) -> Result<Vec<Vec<HeldTask>>, Error> {
        self.with_engine(move |engine, _| {
            workers.into_iter().map(|id| engine.held_tasks(id).take(most).collect()).collect()
        })
        .await
    }

    /// Those in which no task runs, and the others.
    pub async fn unfinished_runs(&self, most: usize) -> Result<[Oldest; 2], Error> {
        self.with_engine(move |engine, _| [false, true].map(|is_busy| engine.unfinished_runs(is_busy, most)))
            .await
    }

    /// Stored workflows come first. The work grows with the names, and not with the runs.
    pub async fn standings(&self) -> Result<Vec<Standing>, Error> {
        let standing = |reader: &Reader, workflow: String, is_stored| {
            let latest = |state| reader.latest_run(&workflow, is_stored, state);
            let success = latest(RunState::Succeeded)?;
            let failure = latest(RunState::Failed)?;
            let failure =
                match failure.filter(|(place, _)| success.as_ref().is_none_or(|(other, _)| other < place)) {
                    Some((place, _)) if reader.is_made_up(place)? => None,
                    failure => failure,
                };
            let [success, failure] = [success, failure].map(|run| run.map(|(_, record)| record.summary()));
            Ok(Standing { workflow, is_stored, success, failure })
        };
        let list = move |reader: &Reader| {
            let stored = reader.stored_names()?;
            let submitted = reader.submitted_names(MAX_STANDINGS)?;
            let names = stored
                .into_iter()
                .map(|name| (name, true))
                .chain(submitted.into_iter().map(|name| (name, false)));
            names.map(|(name, is_stored)| standing(reader, name, is_stored)).collect()
        };
        self.shared.storage.read(list).await
    }
}
