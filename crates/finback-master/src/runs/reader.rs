//! Reading runs from the store, so that nobody is told what is not on disk, and the event loop does no work that grows
//! with a run.

use crate::Error;
use crate::clock::now;
use crate::driver::EngineClient;
use crate::scope::Scope;
use crate::storage::Storage;
use finback_core::RunId;
use finback_engine::{Plan, Run, RunRecord, view};
use finback_store::Reader;
use std::sync::Arc;

/// Reading a run with more tasks takes milliseconds.
const LARGE_RUN_TASKS: u32 = 500;

#[derive(Clone)]
pub struct RunReader {
    pub scope: Arc<Scope>,
    pub engine: EngineClient,
    pub storage: Arc<Storage>,
}

impl RunReader {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { scope: scope.clone(), ..self.clone() }
    }

    pub async fn record(&self, id: RunId) -> Result<RunRecord, Error> {
        let scope = self.scope.clone();
        self.storage.read(move |reader| scope.run(reader, id)).await
    }

    /// Refuses a run outside of the scope. The engine itself knows no scope.
    pub async fn check(&self, id: RunId) -> Result<(), Error> {
        if self.scope.has_all_runs() { Ok(()) } else { self.record(id).await.map(drop) }
    }

    /// The engine's copy of the plan is used if there is one, since unpacking a large spec takes long.
    pub async fn plan(&self, id: RunId) -> Result<Arc<Plan>, Error> {
        self.check(id).await?;
        self.unchecked_plan(id).await
    }

    async fn unchecked_plan(&self, id: RunId) -> Result<Arc<Plan>, Error> {
        match self.engine.query(move |engine, _| engine.run(id).map(|run| run.plan().clone())).await {
            Ok(Some(plan)) => Ok(plan),
            _ => self.storage.read(move |reader| stored_plan(reader, id)).await,
        }
    }

    /// What explains why the run's tasks are queued.
    pub async fn cluster_for(&self, id: RunId) -> Result<view::Cluster, Error> {
        let record = self.record(id).await?;
        if record.state.is_final() || !self.engine.is_running() {
            return Ok(view::Cluster::default());
        }
        self.engine.query(move |engine, now| engine.cluster(&record.workflow.project, id, now)).await
    }

    /// Gives `work` the run as it is stored, off the event loop and as of one commit. Large outputs must be
    /// [recalled](Reader::recall).
    pub async fn with_run<T: Send + 'static>(
        &self,
        id: RunId,
        work: impl FnOnce(Run, &Reader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let is_large = self.record(id).await?.counts.total() > LARGE_RUN_TASKS;
        let _turn = if is_large { self.storage.long_read().await } else { None };
        let mut plan = self.unchecked_plan(id).await?;
        let load = move |reader: &Reader| {
            let record = reader.run_record(id)?.ok_or_else(|| Error::no_run(id))?;
            // A retry may have brought another version that only the engine or only the store has yet.
            if plan.spec.revision != record.revision {
                plan = stored_plan(reader, id)?;
            }
            let tasks = reader.brief_tasks(id, plan.spec.later_workflow())?;
            work(Run::restore(plan, record, tasks, now()), reader)
        };
        self.storage.read(|reader| reader.snapshot(|| load(reader))).await
    }
}

fn stored_plan(reader: &Reader, id: RunId) -> Result<Arc<Plan>, Error> {
    Ok(Arc::new(Plan::new(reader.spec(id)?.ok_or_else(|| Error::no_run(id))?)))
}
