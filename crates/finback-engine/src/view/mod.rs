//! Runs, tasks and workers as users see them, each with the reason for its state. The API, the console and the command
//! line all show what is made here.

mod cluster;
mod reasons;
mod records;
mod retries;
mod waits;

pub use crate::run::item_text;
pub use cluster::Cluster;
pub(crate) use cluster::{worker_status, worker_status_in};
pub use retries::{changed_successes, may_have_changed, retried};

use crate::CacheUse;
use crate::{FailureRecord, ManualDecision};
use crate::{LogRef, Plan, Run, RunChange, RunSpec, TaskChange, TaskId, TaskRecord, Verdict};
use finback_api::{
    AttemptStatus, EarlierDecision, PastUsage, RunFailure, RunStatus, StatusQuery, TaskStatus,
};
use finback_core::{Exit, Folder, ReasonCode, RunId, RunState, Search, TaskState};
use finback_workflow::Variables;
use reasons::Explanation;
use std::collections::HashMap;
use std::sync::Arc;

/// The tasks that a query asks for.
pub struct Choice {
    pub tasks: Vec<TaskId>,
    omitted: u32,
}

pub fn choose(run: &Run, query: &StatusQuery) -> Choice {
    let mut tasks = run.tasks().collect();
    retain_matches(run, &mut tasks, query.state, query.find.as_deref());
    let omitted = tasks.len().saturating_sub(query.limit.map_or(usize::MAX, |limit| limit as usize));
    if omitted > 0 {
        let kept = tasks.len() - omitted;
        tasks.select_nth_unstable_by_key(kept, |&task| (interest(run.state_of(task)), task));
        tasks.truncate(kept);
        tasks.sort_unstable();
    }
    Choice { tasks, omitted: omitted as u32 }
}

/// Keeps the tasks that are in this state, and that have each word of `find` in their name or their item's value.
pub fn retain_matches(run: &Run, tasks: &mut Vec<TaskId>, state: Option<TaskState>, find: Option<&str>) {
    let search = Search::new(find.unwrap_or_default());
    let text_of = |task| {
        let item = run.item(task).map(item_text).unwrap_or_default();
        format!("{} {item}", run.name_of(task))
    };
    tasks.retain(|&task| {
        state.is_none_or(|wanted| wanted == run.shown_state(task))
            && (search.words().is_empty() || search.matches(&text_of(task)))
    });
}

/// The chosen tasks must have been [recalled](Run::recall), and [those in its outputs](Run::tasks_in_outputs).
pub fn run_status(
    run: &Run,
    Choice { tasks, omitted }: Choice,
    cluster: &Cluster,
    folders: Vec<Folder>,
) -> RunStatus {
    let tasks = statuses(run, tasks, cluster);
    let (outputs, outputs_fault) = outputs(run);
    RunStatus {
        summary: run.record.summary(),
        params: run.plan.spec.params.clone(),
        outputs,
        outputs_fault,
        folders,
        omitted,
        tasks,
    }
}

/// The outputs of a run that has succeeded, or why they cannot be worked out.
pub fn outputs(run: &Run) -> (Variables, Option<String>) {
    match (run.record.state == RunState::Succeeded).then(|| run.outputs()) {
        Some(Err(fault)) => (Variables::new(), Some(fault)),
        outputs => (outputs.and_then(Result::ok).unwrap_or_default(), None),
    }
}

/// The tasks must have been [recalled](Run::recall).
pub fn statuses(run: &Run, tasks: Vec<TaskId>, cluster: &Cluster) -> Vec<TaskStatus> {
    // Tasks that ask the same of a worker are queued for the same reason.
    let mut queue_reasons = HashMap::new();
    let mut statuses = Vec::with_capacity(tasks.len());
    for task in tasks {
        let mut status = status_in(run, task);
        if status.state == TaskState::Queued && status.reason.is_none() {
            let key = (run.plan.class_key(task.task), run.has_own_demand(task).then_some(task));
            let reason =
                queue_reasons.entry(key).or_insert_with(|| waits::in_queue(run, &run.demand(task), cluster));
            explain(&mut status, reason.clone());
        }
        if status.code == Some(ReasonCode::ConcurrencyLimit) {
            explain(&mut status, waits::for_turn(cluster.holdup));
        }
        if let Some((attempt, worker)) = cluster.silent_holder(run, task) {
            let reason = waits::in_silence(status.state, attempt, worker);
            explain(&mut status, reason);
        }
        statuses.push(status);
    }
    statuses
}

fn explain(status: &mut TaskStatus, Explanation { code, text }: Explanation) {
    status.reason = Some(text);
    status.code = Some(code);
}

/// What keeps an unfinished run from going on: a task that needs a person or is on a silent worker, or else, if the
/// run `is_idle`, the next task that should run.
pub fn holdup(run: &Run, cluster: &Cluster, is_idle: bool) -> Option<TaskId> {
    let is_next = |task: TaskId| match run.shown_state(task) {
        TaskState::Queued | TaskState::Cancelling => true,
        TaskState::Waiting => {
            run.item_counts(task).is_none()
                && run.plan.task(task.task).needs.iter().all(|&need| run.is_over(need))
        }
        _ => false,
    };
    let is_stuck = |task| run.asks_approval(task) || cluster.silent_holder(run, task).is_some();
    run.tasks().find(|&task| is_stuck(task)).or_else(|| run.tasks().find(|&task| is_idle && is_next(task)))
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

fn fatal_failures(run: &Run) -> impl Iterator<Item = TaskId> {
    let failed = run.tasks().filter(|&task| run.state_of(task) == TaskState::Failed);
    failed.filter(|&task| !run.plan.settings(task.task).allow_failure && run.item_counts(task).is_none())
}

pub fn first_failure(run: &Run) -> Option<RunFailure> {
    failure_record(run).as_deref().map(Into::into)
}

pub(crate) fn failure_record(run: &Run) -> Option<Arc<FailureRecord>> {
    const REASON_CHARS: usize = 300;
    if !run.has_fatal_failures() {
        return None;
    }
    const ITEM_CHARS: usize = 60;
    let TaskStatus { name, item, reason, code, .. } = status_in(run, fatal_failures(run).next()?);
    let item = item.as_ref().map(item_text).filter(|text| !name.ends_with(&format!("[{text}]")));
    let item = item.map(|text| crate::records::shortened(&text, ITEM_CHARS));
    let reason = reason.unwrap_or_default().chars().take(REASON_CHARS).collect();
    Some(Arc::new(FailureRecord { task: name, item, reason, code: code.unwrap_or_default() }))
}

/// What has failed the run: each such task with its reason, and the log that tells more.
pub(crate) fn failures(run: &Run) -> impl Iterator<Item = (String, Option<LogRef>)> {
    fatal_failures(run).map(|task| {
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

/// What the task's last attempt has used, if that has ended.
pub fn past_usage(run: RunId, record: &TaskRecord) -> Option<PastUsage> {
    let attempt = record.attempts.last()?;
    Some(PastUsage {
        run,
        state: attempt.state,
        started_at: attempt.started_at?,
        seconds: attempt.ran_for?,
        cpu_seconds: attempt.usage.map(|usage| usage.cpu),
        peak_memory_bytes: attempt.usage.and_then(|usage| usage.peak_bytes),
    })
}

pub fn has_failed(record: &TaskRecord) -> bool {
    record.verdict() == Some(Verdict::Failed) || record.failures > 0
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
    let mut status =
        task_status(&run.plan, task, run.name_of(task), run.shown_state(task), run.task_record(task));
    status.item = run.item(task).cloned();
    if status.reason.is_none()
        && let Some(reason) = waits::in_graph(run, task)
    {
        explain(&mut status, reason);
    }
    status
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
    let mut reason = record.and_then(|record| waits::own(&task.action, state, record));
    if let Some(reason) = &mut reason
        && state == TaskState::Failed
        && plan.settings(id.task).allow_failure
    {
        reason.text += " (allowed)";
    }
    let earlier_command = record.and_then(|record| retries::earlier_command(plan, id, state, record));
    if let (Some(record), Some(_), TaskState::Succeeded) = (record, earlier_command, state) {
        let note = match plan.spec.version_in(record.revision) {
            Some(version) => format!("kept from version {version}; the task has changed since"),
            None => "kept from before the task was changed".into(),
        };
        reason = Some(Explanation::with_note(reason, &note));
    }
    let cache_miss = match record.and_then(|record| record.cache.as_ref()) {
        Some(CacheUse::Miss(miss))
            if plan.settings(id.task).cache.is_some()
                && !record.is_some_and(TaskRecord::is_manual_success) =>
        {
            Some(miss.reason.to_string())
        }
        _ => None,
    };
    if let (Some(miss), TaskState::Succeeded) = (&cache_miss, state) {
        reason = Some(Explanation::with_note(reason, &format!("not from the cache: {miss}")));
    }
    let json_outputs = record.and_then(|record| record.output_types.as_ref()).map(|types| &types.json);
    let mut attempts = Vec::new();
    if let Some(record) = record {
        attempts.extend(
            (0..record.attempts.len())
                .map(|index| attempt_status(&plan.spec, &task.name, &command, record, index)),
        );
    }
    let (code, reason) = reason.map(|it| (it.code, it.text)).unzip();
    TaskStatus {
        name,
        state,
        reason,
        code,
        command: earlier_command.map_or(command, str::to_owned),
        changed: earlier_command.is_some(),
        attempts,
        earlier_decisions: record.map(earlier_decisions).unwrap_or_default(),
        item: None,
        outputs: record.map(|record| record.outputs.clone()).unwrap_or_default(),
        artifacts: record.and_then(|record| record.artifacts.as_deref().copied()),
        cached_from: record.and_then(|record| Some(record.cached_from()?.run)),
        cache_miss,
        json_outputs: json_outputs.into_iter().flatten().cloned().collect(),
        run: record.and_then(|record| Some(record.called.as_ref()?.run)),
    }
}

fn earlier_decisions(record: &TaskRecord) -> Vec<EarlierDecision> {
    let decisions = record.earlier_ends.iter().filter_map(|earlier| earlier.decision.as_ref());
    let describe = |decision: &ManualDecision| {
        let Explanation { code, text } = reasons::of_decision(decision);
        EarlierDecision { at: decision.at, reason: text, code }
    };
    decisions.map(describe).collect()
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
    let (code, reason) = reasons::of_attempt(attempt).map(|it| (it.code, it.text)).unzip();
    AttemptStatus {
        number: index as u32 + 1,
        version: spec.version_in(attempt.revision),
        command: spec.remembers(attempt.revision).then(|| command.to_owned()),
        worker: attempt.worker_name.clone(),
        state: attempt.state,
        exit_code,
        signal,
        reason,
        code,
        started_at: attempt.started_at,
        seconds: attempt.ran_for,
        cpu_seconds: attempt.usage.map(|usage| usage.cpu),
        peak_memory_bytes: attempt.usage.and_then(|usage| usage.peak_bytes),
        log_bytes: attempt.log_bytes,
        may_be_running: attempt.unsettled,
        late_result: attempt.late.as_ref().map(|late| late.description.clone()),
        outputs: results.map(|(outputs, _)| outputs.clone()).unwrap_or_default(),
        artifacts: results.and_then(|(_, artifacts)| artifacts),
    }
}
