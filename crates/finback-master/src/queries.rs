//! Reading. Runs are read from the store, so nobody is told what is not on disk, and the event loop does no
//! work that grows with a run.

use crate::event_loop::now;
use crate::watchers::Watcher;
use crate::{Error, Handle};
use finback_api::{Progress, ProgressQuery, RunStatus, RunSummary, RunsQuery, StatusQuery, WorkerStatus};
use finback_core::RunId;
use finback_engine::{Plan, Run, RunRecord, view};
use finback_store::Reader;
use futures_util::{Stream, StreamExt, stream};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

/// Progress is gathered for this long, except for the run's end.
const PROGRESS_EVERY: Duration = Duration::from_millis(50);
/// An empty line of progress after this long shows the client that the master is there.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(10);

impl Handle {
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, Error> {
        let mut workers = if self.is_running() {
            self.with_engine(|engine, now| engine.workers(now)).await?
        } else {
            Vec::new()
        };
        workers.sort_by(|a, b| a.profile.name.cmp(&b.profile.name));
        Ok(workers)
    }

    pub async fn runs(&self, query: RunsQuery) -> Result<Vec<RunSummary>, Error> {
        self.shared
            .storage
            .read(move |reader| Ok(reader.runs(&query)?.iter().map(RunRecord::summary).collect()))
            .await
    }

    pub async fn status(&self, id: RunId, query: StatusQuery) -> Result<RunStatus, Error> {
        let cluster = self.cluster_for(id).await?;
        let show = move |mut run: Run, reader: &Reader| {
            let choice = view::choose(&run, &query);
            reader.recall(&mut run, &choice.tasks)?;
            Ok(view::run_status(&run, choice, &cluster, reader.folders(id)?))
        };
        self.with_stored_run(id, show).await
    }

    /// The run as it stands, and then its changes until it ends. The stream also ends if its reader falls far
    /// behind, or no master is running. A change may be told twice, but the last word on a task is right.
    pub async fn progress(
        &self,
        id: RunId,
        query: ProgressQuery,
    ) -> Result<impl Stream<Item = Progress> + use<>, Error> {
        let watcher = self.shared.watchers.watch(id, true);
        let show = move |mut run: Run, reader: &Reader| {
            let summary = run.record().summary();
            let in_detail = query.detail_up_to.is_none_or(|most| summary.counts.total() <= most);
            if in_detail {
                let tasks: Vec<_> = run.tasks().collect();
                reader.recall(&mut run, &tasks)?;
            }
            Ok((summary, in_detail, view::touched_tasks(&run, in_detail).collect()))
        };
        let (summary, in_detail, tasks) = self.with_stored_run(id, show).await?;

        let state = (self.is_running() && !summary.state.is_final()).then(|| (watcher, summary.clone()));
        let changes = stream::unfold(state, move |state| async move {
            let (watcher, summary) = state?;
            let progress = next_progress(&watcher, summary, in_detail).await?;
            let state = (!progress.run.state.is_final()).then(|| (watcher, progress.run.clone()));
            Some((progress, state))
        });
        Ok(stream::once(std::future::ready(Progress { run: summary, tasks })).chain(changes))
    }

    /// What explains why the run's tasks are queued.
    pub(crate) async fn cluster_for(&self, id: RunId) -> Result<view::Cluster, Error> {
        Ok(if self.record(id).await?.state.is_final() {
            view::Cluster::default()
        } else {
            view::Cluster::new(self.workers().await?, self.pools().await?)
        })
    }

    pub async fn summary(&self, id: RunId) -> Result<RunSummary, Error> {
        Ok(self.record(id).await?.summary())
    }

    pub(crate) async fn record(&self, id: RunId) -> Result<RunRecord, Error> {
        self.shared.storage.read(move |reader| reader.run_record(id)?.ok_or_else(|| Error::no_run(id))).await
    }

    pub async fn plan(&self, id: RunId) -> Result<Arc<Plan>, Error> {
        if let Ok(Ok(plan)) =
            self.with_engine(move |engine, _| engine.run(id).map(|run| run.plan().clone())).await
        {
            return Ok(plan);
        }
        self.shared
            .storage
            .read(move |reader| Ok(Arc::new(Plan::new(reader.spec(id)?.ok_or_else(|| Error::no_run(id))?))))
            .await
    }

    /// Gives `work` the run as it is stored, off the event loop and as of one commit.
    pub(crate) async fn with_stored_run<T: Send + 'static>(
        &self,
        id: RunId,
        work: impl FnOnce(Run, &Reader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let plan = self.plan(id).await?;
        let load = move |reader: &Reader| {
            let stored = reader.run(id)?.ok_or_else(|| Error::no_run(id))?;
            // A retry may have brought another version since the plan was fetched.
            let plan = if plan.spec.revision == stored.record.revision {
                plan
            } else {
                Arc::new(Plan::new(reader.spec(id)?.ok_or_else(|| Error::no_run(id))?))
            };
            work(Run::restore(plan, stored.record, stored.tasks, now()), reader)
        };
        self.shared.storage.read(|reader| reader.snapshot(|| load(reader))).await
    }
}

async fn next_progress(watcher: &Watcher, summary: RunSummary, in_detail: bool) -> Option<Progress> {
    if timeout(KEEP_ALIVE_AFTER, watcher.changed()).await.is_ok() {
        let _ = timeout(PROGRESS_EVERY, watcher.finished()).await;
    }
    let changes = watcher.take_changes()?;
    let tasks = changes.iter().flat_map(|change| view::changed_tasks(change, in_detail)).collect();
    Some(Progress { run: changes.last().map_or(summary, |change| change.record.summary()), tasks })
}
