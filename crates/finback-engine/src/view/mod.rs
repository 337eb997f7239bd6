//! Runs and tasks as users see them, each with the reason for its state.

mod reasons;
mod retries;

pub use retries::{changed_successes, may_have_changed, retried};

use crate::{AttemptRecord, LogRef, Plan, Run, RunChange, RunSpec, TaskChange, TaskId, TaskRecord, Verdict};
use finback_api::{AttemptStatus, PoolStatus, RunFailure, RunStatus, StatusQuery, TaskStatus, WorkerStatus};
use finback_core::{Exit, Folder, TaskState, WorkerId};
use std::collections::HashMap;
use std::sync::Arc;

/// What explains why a task is queued, or seems to stand still.
#[derive(Default)]
pub struct Cluster {
    workers: Vec<WorkerStatus>,
    pools: Vec<PoolStatus>,
    /// With their places in `workers`.
    silent: HashMap<WorkerId, usize>,
}

impl Cluster {
    pub fn new(workers: Vec<WorkerStatus>, pools: Vec<PoolStatus>) -> Self {
        let silent = workers.iter().enumerate().filter(|(_, worker)| worker.state.is_away());
        Self { silent: silent.map(|(place, worker)| (worker.id, place)).collect(), workers, pools }
    }

    /// The task's attempt and its worker, if that has it and is not being heard.
    pub fn silent_holder<'a>(
        &'a self,
        run: &'a Run,
        task: TaskId,
    ) -> Option<(&'a AttemptRecord, &'a WorkerStatus)> {
        let attempt = run.latest_attempt(task).filter(|attempt| !attempt.state.is_final())?;
        self.silent.get(&attempt.worker).map(|&place| (attempt, &self.workers[place]))
    }
}

/// The tasks that a query asks for.
pub struct Choice {
    pub tasks: Vec<TaskId>,
    omitted: u32,
}

pub fn choose(run: &Run, query: &StatusQuery) -> Choice {
    let mut tasks: Vec<_> = run
        .tasks()
        .filter(|&task| query.state.is_none_or(|wanted| wanted == run.shown_state(task)))
        .collect();
    let omitted = tasks.len().saturating_sub(query.limit.map_or(usize::MAX, |limit| limit as usize));
    if omitted > 0 {
        let kept = tasks.len() - omitted;
        tasks.select_nth_unstable_by_key(kept, |&task| (interest(run.state_of(task)), task));
        tasks.truncate(kept);
        tasks.sort_unstable();
    }
    Choice { tasks, omitted: omitted as u32 }
}

/// The chosen tasks must have been [recalled](Run::recall).
pub fn run_status(
    run: &Run,
    Choice { tasks, omitted }: Choice,
    cluster: &Cluster,
    folders: Vec<Folder>,
) -> RunStatus {
    let tasks = statuses(run, tasks, cluster);
    RunStatus { summary: run.record.summary(), params: run.plan.spec.params.clone(), folders, omitted, tasks }
}

/// The tasks must have been [recalled](Run::recall).
pub fn statuses(run: &Run, tasks: Vec<TaskId>, cluster: &Cluster) -> Vec<TaskStatus> {
    let mut queue_reasons = HashMap::new();
    let tasks = tasks.into_iter().map(|task| {
        let mut status = status_in(run, task);
        if status.state == TaskState::Queued && status.reason.is_none() {
            let key = (run.plan.class_key(task.task), run.has_own_demand(task).then_some(task));
            status.reason = Some(
                queue_reasons
                    .entry(key)
                    .or_insert_with(|| reasons::in_queue(run, &run.demand(task), cluster))
                    .clone(),
            );
        }
        if let Some((attempt, worker)) = cluster.silent_holder(run, task) {
            status.reason = Some(reasons::in_silence(status.state, attempt, worker));
        }
        status
    });
    tasks.collect()
}

/// The tasks to which something has happened: `all`, or those that have had a failure.
pub fn touched_tasks(run: &Run, all: bool) -> impl Iterator<Item = TaskStatus> {
    let touched = run
        .tasks()
        .filter(move |&task| run.task_record(task).is_some_and(|record| all || has_failed(record)));
    touched.map(|task| status_in(run, task))
}

/// The tasks in a commit: `all`, or those that have had a failure.
pub fn changed_tasks(change: &RunChange, all: bool) -> impl Iterator<Item = TaskStatus> {
    let changed = change.tasks.iter().filter(move |task| all || has_failed(&task.record));
    changed.map(|TaskChange { id, name, state, record }| {
        task_status(&change.plan, *id, name.clone(), *state, Some(record))
    })
}

fn grave_failures(run: &Run) -> impl Iterator<Item = TaskId> {
    let failed = run.tasks().filter(|&task| run.state_of(task) == TaskState::Failed);
    failed.filter(|&task| !run.plan.settings(task.task).allow_failure && run.item_counts(task).is_none())
}

pub fn first_failure(run: &Run) -> Option<Arc<RunFailure>> {
    const REASON_CHARS: usize = 300;
    let TaskStatus { name, reason, .. } =
        status_in(run, run.has_grave_failures().then(|| grave_failures(run).next())??);
    Some(Arc::new(RunFailure {
        task: name,
        reason: reason.unwrap_or_default().chars().take(REASON_CHARS).collect(),
    }))
}

/// What has failed the run: each such task with its reason, and the log that tells more.
pub(crate) fn failures(run: &Run) -> impl Iterator<Item = (String, Option<LogRef>)> {
    grave_failures(run).map(|task| {
        let TaskStatus { name, reason, attempts, .. } = status_in(run, task);
        let called = run.task_record(task).and_then(|record| record.called.as_ref()?.culprit.clone());
        let own = attempts.last().map(|attempt| LogRef {
            run: run.record.id,
            task: name.clone(),
            attempt: attempt.number,
        });
        let place = attempts.last().map(|attempt| format!(" on {}", attempt.worker)).unwrap_or_default();
        (format!("task `{name}`{place}: {}", reason.unwrap_or_default()), called.or(own))
    })
}

fn has_failed(record: &TaskRecord) -> bool {
    record.verdict == Some(Verdict::Failed) || record.failures > 0
}

/// Lower is shown first when not all fit.
fn interest(state: TaskState) -> u8 {
    match state {
        TaskState::Failed => 0,
        TaskState::Assigned | TaskState::Running | TaskState::Cancelling => 1,
        TaskState::Queued => 2,
        TaskState::Waiting | TaskState::Cancelled | TaskState::Skipped => 3,
        TaskState::Succeeded => 4,
    }
}

fn status_in(run: &Run, task: TaskId) -> TaskStatus {
    let status =
        task_status(&run.plan, task, run.name_of(task), run.shown_state(task), run.task_record(task));
    TaskStatus {
        reason: status.reason.or_else(|| reasons::in_graph(run, task)),
        item: run.item(task).cloned(),
        ..status
    }
}

fn task_status(
    plan: &Plan,
    id: TaskId,
    name: Arc<str>,
    state: TaskState,
    record: Option<&TaskRecord>,
) -> TaskStatus {
    let task = plan.task(id.task);
    let command = task.action.headline();
    let mut reason = record.and_then(|record| reasons::own(&task.action, state, record));
    if let Some(reason) = &mut reason
        && state == TaskState::Failed
        && plan.settings(id.task).allow_failure
    {
        *reason += " (allowed)";
    }
    let earlier_command = record.and_then(|record| retries::earlier_command(plan, id, state, record));
    if let (Some(record), Some(_), TaskState::Succeeded) = (record, earlier_command, state) {
        let note = match plan.spec.version_in(record.revision) {
            Some(version) => format!("kept from version {version}; the task has changed since"),
            None => "kept from before the task was changed".into(),
        };
        reason = Some(reason.map_or(note.clone(), |reason| format!("{reason}; {note}")));
    }
    let mut attempts = Vec::new();
    if let Some(record) = record {
        attempts.extend(
            (0..record.attempts.len())
                .map(|index| attempt_status(&plan.spec, &task.name, &command, record, index)),
        );
    }
    TaskStatus {
        name,
        state,
        reason,
        command: earlier_command.map_or(command, str::to_owned),
        changed: earlier_command.is_some(),
        attempts,
        item: None,
        outputs: record.map(|record| record.outputs.clone()).unwrap_or_default(),
        artifacts: record.and_then(|record| record.artifacts.as_deref().copied()),
        run: record.and_then(|record| Some(record.called.as_ref()?.run)),
    }
}

/// `command` is the one that the task has now.
fn attempt_status(
    spec: &RunSpec,
    task: &str,
    command: &str,
    record: &TaskRecord,
    index: usize,
) -> AttemptStatus {
    let attempt = &record.attempts[index];
    let command = spec.earlier_command(task, attempt.revision).unwrap_or(command);
    let results = record.results_of(index);
    let (exit_code, signal) = match attempt.exit {
        Some(Exit::Code(code)) => (Some(code), None),
        Some(Exit::Signal(signal)) => (None, Some(signal)),
        None => (None, None),
    };
    AttemptStatus {
        number: index as u32 + 1,
        version: spec.version_in(attempt.revision),
        command: spec.remembers(attempt.revision).then(|| command.to_owned()),
        worker: attempt.worker_name.clone(),
        state: attempt.state,
        exit_code,
        signal,
        reason: attempt.reason.clone(),
        started_at: attempt.started_at,
        seconds: attempt.ran_for,
        log_bytes: attempt.log_bytes,
        may_be_running: attempt.unsettled,
        late_result: attempt.late.as_ref().map(|late| late.description.clone()),
        outputs: results.map(|(outputs, _)| outputs.clone()).unwrap_or_default(),
        artifacts: results.and_then(|(_, artifacts)| artifacts),
    }
}
