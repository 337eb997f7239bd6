//! What the API can do with runs.

use super::inspection::Inspection;
use super::reader::RunReader;
use super::submission::{parse, spec_of};
use crate::driver::Watchers;
use crate::objects::Blobs;
use crate::scope::Scope;
use crate::storage::off_loop;
use crate::{Error, Performed};
use bytes::Bytes;
use finback_api::{
    CancelQuery, PastUsage, ProgressQuery, Retried, RetryQuery, RunStatus, RunSummary, RunsQuery,
    StatusQuery, Submission, TaskNames, TaskOverride,
};
use finback_core::{RunId, Trigger};
use finback_engine::{Command, NewRun, Oldest, Plan, Reply, Run, RunAction, RunRecord, view};
use finback_store::Reader;
use finback_workflow::kind::Kind;
use finback_workflow::{Name, check_value, limits};
use futures_util::Stream;
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// Checking a workflow takes several times its size in memory, so few large ones are under way at once. Many small ones
/// are, since those that wait for the disk together share a sync.
const SUBMISSION_PERMITS: usize = 256;
const PERMITS_FOR_LARGE: u32 = 64;
const SMALL_PLAN_BYTES: usize = 64 << 10;
/// Submitted files can have any number of names.
const MAX_NAMES: u32 = 10_000;
const MAX_PARAMS_ASKED: usize = 64;
const RUNS_IN_TREND: u32 = 30;

#[derive(Clone)]
pub struct Runs {
    reader: RunReader,
    blobs: Blobs,
    watchers: Watchers,
    kinds: &'static [Kind],
    submissions: Arc<Semaphore>,
}

impl Runs {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { reader: self.reader.within(scope), blobs: self.blobs.within(scope), ..self.clone() }
    }

    pub(crate) fn new(reader: RunReader, blobs: Blobs, watchers: Watchers, kinds: &'static [Kind]) -> Self {
        Self { reader, blobs, watchers, kinds, submissions: Arc::new(Semaphore::new(SUBMISSION_PERMITS)) }
    }

    /// Returns when the run is on disk. A caller that needs the run's id beforehand gives a random one.
    pub async fn submit(
        &self,
        id: Option<RunId>,
        submission: Submission,
    ) -> Result<Performed<RunSummary>, Error> {
        let mut permits =
            self.submissions.acquire_many(PERMITS_FOR_LARGE).await.map_err(|_| Error::stopped())?;
        let blobs = self.blobs.clone();
        let kinds = self.kinds;
        let scope = self.reader.scope.clone();
        let prepare = move || {
            let workflow =
                parse(&scope.project, &submission.source, submission.default_name.as_deref(), kinds)?;
            let mut workflow =
                workflow.with_variables(scope.projects.variables(&scope.project)).unwrap_or(workflow);
            let files = match submission.dir {
                None => blobs.check_files(&mut workflow, submission.files),
                Some(_) => Ok(None),
            };
            let mut spec = spec_of(workflow, &submission)?;
            spec.files = files?;
            let needs_of = spec.workflow.clone();
            let plan = Arc::new(Plan::new(spec));
            Ok(NewRun {
                id,
                plan,
                needs_of,
                trigger: Trigger::Submit,
                key: submission.key,
                by: submission.by,
            })
        };
        let run = off_loop(prepare).await?;
        if run.plan.bytes() < SMALL_PLAN_BYTES {
            drop(permits.split(PERMITS_FOR_LARGE as usize - 1));
        }
        self.reader.engine.execute_for_run(Command::Submit(Box::new(run))).await
    }

    /// Does nothing to a run that has finished.
    pub async fn cancel(
        &self,
        run: RunId,
        CancelQuery { force }: CancelQuery,
        by: Option<String>,
    ) -> Result<Performed<RunSummary>, Error> {
        self.steer(run, RunAction::Cancel { force, by }).await
    }

    /// Does nothing to a run that is not held.
    pub async fn release(&self, run: RunId) -> Result<Performed<RunSummary>, Error> {
        self.steer(run, RunAction::Release).await
    }

    pub async fn retry(&self, run: RunId, query: RetryQuery) -> Result<Performed<Retried>, Error> {
        self.reader.check(run).await?;
        let command = Command::Steer { run, action: RunAction::Retry(query) };
        let Performed { value: Reply::Retried(mut retried), had_effect } =
            self.reader.engine.execute(command).await?
        else {
            unreachable!("a retry has its own reply")
        };
        retried.changed = self.changed_successes(run).await.map_err(Error::after_change)?;
        Ok(Performed { value: *retried, had_effect })
    }

    /// Takes a run off the list of those that are failing. Its next success is then no recovery.
    pub async fn dismiss(&self, run: RunId) -> Result<RunSummary, Error> {
        let summary = self.summary(run).await?;
        self.reader.engine.execute(Command::Dismiss(run)).await?;
        Ok(summary)
    }

    /// Those of the runs that count as failing.
    pub async fn failing_among(&self, runs: Vec<RunId>) -> Result<HashSet<RunId>, Error> {
        self.reader
            .engine
            .query(|engine, _| runs.into_iter().filter(|&run| engine.is_failing(run)).collect())
            .await
    }

    /// The names of the stored workflows, and all others under which there are runs.
    pub async fn workflow_names(&self) -> Result<BTreeSet<String>, Error> {
        let project = self.reader.scope.project.clone();
        let read = move |reader: &Reader| {
            let names = [reader.stored_names(Some(&project))?, reader.names_of_runs(&project, MAX_NAMES)?];
            Ok(names.iter().flatten().map(Name::to_string).collect())
        };
        self.reader.storage.read(read).await
    }

    /// Approves or rejects a task, or marks it as succeeded.
    pub async fn override_task(
        &self,
        run: RunId,
        order: TaskOverride,
    ) -> Result<Performed<RunSummary>, Error> {
        let mut bytes = 0;
        for text in order.outputs.iter().flat_map(|(name, value)| [name, value]).chain(&order.note) {
            check_value(text).map_err(|fault| Error::Invalid(format!("a note or an output {fault}")))?;
            bytes += text.len();
        }
        if bytes > limits::OUTPUT_BYTES {
            let limit = limits::OUTPUT_BYTES >> 20;
            return Err(Error::Invalid(format!("the outputs are over the limit of {limit} MiB")));
        }
        self.steer(run, RunAction::Override(order)).await
    }

    async fn steer(&self, run: RunId, action: RunAction) -> Result<Performed<RunSummary>, Error> {
        self.reader.check(run).await?;
        self.reader.engine.execute_for_run(Command::Steer { run, action }).await
    }

    pub async fn list(&self, mut query: RunsQuery) -> Result<Vec<RunSummary>, Error> {
        if query.param.len() > MAX_PARAMS_ASKED
            || query.param.iter().any(|param| param.find('=').unwrap_or(0) == 0)
        {
            return Err(Error::Invalid(format!(
                "write `param` as NAME=VALUE, at most {MAX_PARAMS_ASKED} times"
            )));
        }
        let scope = self.reader.scope.clone();
        if let Some(only) = &scope.workflow {
            scope.workflow_name(query.workflow.get_or_insert_with(|| only.clone()))?;
            query.stored = Some(true);
        }
        self.reader
            .storage
            .read(move |reader| {
                Ok(reader.runs(&scope.project, &query)?.iter().map(RunRecord::summary).collect())
            })
            .await
    }

    /// Gives runs whose subjects look alike those parts of their parameters that differ.
    pub async fn tell_apart(&self, runs: &mut [RunSummary]) {
        super::subjects::tell_apart(&self.reader, runs).await;
    }

    /// Some unfinished runs in which no task runs, and some in which one does, by their places from the oldest on.
    pub async fn unfinished(&self, places: Range<usize>) -> Result<[Oldest; 2], Error> {
        let project = self.reader.scope.project.clone();
        self.reader
            .engine
            .query(move |engine, _| {
                [false, true].map(|is_busy| engine.unfinished_runs(&project, is_busy, places.clone()))
            })
            .await
    }

    pub async fn summary(&self, id: RunId) -> Result<RunSummary, Error> {
        Ok(self.reader.record(id).await?.summary())
    }

    pub async fn plan(&self, id: RunId) -> Result<Arc<Plan>, Error> {
        self.reader.plan(id).await
    }

    pub async fn status(&self, id: RunId, query: StatusQuery) -> Result<RunStatus, Error> {
        let cluster = self.reader.cluster_for(id).await?;
        let show = move |mut run: Run, reader: &Reader| {
            let choice = view::choose(&run, &query);
            let tasks = [choice.tasks.clone(), run.tasks_in_outputs()].concat();
            reader.recall(&mut run, &tasks)?;
            Ok(view::run_status(&run, choice, &cluster, reader.folders(id)?))
        };
        self.reader.with_run(id, show).await
    }

    /// What the task has used in this run and in those before it, oldest first. Runs in which it did not run are left out.
    pub async fn usage(&self, id: RunId, task: String) -> Result<Vec<PastUsage>, Error> {
        self.reader.record(id).await?;
        let records = self
            .reader
            .storage
            .read(move |reader| Ok(reader.task_history(id, &task, RUNS_IN_TREND)?))
            .await?;
        Ok(records.iter().rev().filter_map(|(run, record)| view::past_usage(*run, record)).collect())
    }

    /// `work` runs off the event loop, and holds one of the store's readers.
    pub async fn inspect<T: Send + 'static>(
        &self,
        id: RunId,
        work: impl FnOnce(Inspection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let cluster = self.reader.cluster_for(id).await?;
        self.reader.with_run(id, move |run, reader| work(Inspection::new(run, reader, cluster))).await
    }

    /// Lines of JSON, each of which is a [`Progress`](finback_api::Progress).
    pub async fn progress(
        &self,
        id: RunId,
        query: ProgressQuery,
    ) -> Result<impl Stream<Item = Bytes> + use<>, Error> {
        super::progress::follow(&self.reader, id, self.watchers.watch(id, true), query).await
    }

    /// The tasks that a retry keeps, although they succeeded with another definition.
    async fn changed_successes(&self, id: RunId) -> Result<TaskNames, Error> {
        if self.reader.record(id).await?.revision == 0 {
            return Ok(TaskNames::default());
        }
        let find = |mut run: Run, reader: &Reader| {
            let tasks = view::may_have_changed(&run);
            reader.recall(&mut run, &tasks)?;
            Ok(view::changed_successes(&run, tasks))
        };
        self.reader.with_run(id, find).await
    }
}
