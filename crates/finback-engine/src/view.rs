//! Runs and tasks as users see them, each with the reason for its state.

use crate::{AttemptRecord, Pause, Plan, Run, RunChange, RunRecord, TaskRecord, Verdict};
use finback_protocol::api::{
    AttemptStatus, Folder, RunStatus, StatusQuery, TaskState, TaskStatus, WorkerState, WorkerStatus,
};
use finback_protocol::wire::Exit;
use finback_workflow::{Labels, TaskIndex};
use std::collections::HashMap;

/// The tasks that a query asks for.
pub struct Choice {
    pub tasks: Vec<TaskIndex>,
    omitted: u32,
}

pub fn choose(run: &Run, query: &StatusQuery) -> Choice {
    let state_of = |task| shown_state(run.state_of(task), &run.record);
    let indices = run.plan.spec.workflow.indices();
    let mut tasks: Vec<_> =
        indices.filter(|&task| query.state.is_none_or(|wanted| wanted == state_of(task))).collect();
    let omitted = tasks.len().saturating_sub(query.limit.map_or(usize::MAX, |limit| limit as usize));
    if omitted > 0 {
        let kept = tasks.len() - omitted;
        tasks.select_nth_unstable_by_key(kept, |&task| (interest(state_of(task)), task));
        tasks.truncate(kept);
        tasks.sort_unstable();
    }
    Choice { tasks, omitted: omitted as u32 }
}

/// The chosen tasks must have been [recalled](Run::recall).
pub fn run_status(run: &Run, choice: Choice, workers: &[WorkerStatus], folders: Vec<Folder>) -> RunStatus {
    let (Choice { tasks: chosen, omitted }, workflow) = (choice, &run.plan.spec.workflow);
    let state_of = |task| shown_state(run.state_of(task), &run.record);
    let mut queue_reasons: HashMap<&Labels, String> = HashMap::new();
    let tasks = chosen.into_iter().map(|task| {
        let mut status = task_status(&run.plan, task, state_of(task), run.task_record(task));
        let labels = &run.plan.settings(task).on;
        status.reason = status.reason.or_else(|| match status.state {
            TaskState::Queued => {
                Some(queue_reasons.entry(labels).or_insert_with(|| queue_reason(labels, workers)).clone())
            }
            _ => dependency_reason(run, task),
        });
        status
    });
    RunStatus {
        summary: run.record.summary(),
        params: workflow
            .params
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
            .collect(),
        scheduled_at: run.plan.spec.scheduled_at.clone(),
        folders,
        omitted,
        tasks: tasks.collect(),
    }
}

/// The tasks to which something has happened: `all`, or those that have had a failure.
pub fn touched_tasks(run: &Run, all: bool) -> impl Iterator<Item = TaskStatus> {
    run.plan.spec.workflow.indices().filter_map(move |task| {
        let state = shown_state(run.state_of(task), &run.record);
        Some(task_status(
            &run.plan,
            task,
            state,
            Some(run.task_record(task).filter(|record| all || has_failed(record))?),
        ))
    })
}

/// The tasks in a commit: `all`, or those that have had a failure.
pub fn changed_tasks(change: &RunChange, all: bool) -> impl Iterator<Item = TaskStatus> {
    change.tasks.iter().filter(move |(_, record)| all || has_failed(record)).map(|(task, record)| {
        let state = record.own_state().unwrap_or(match record.pause {
            _ if change.record.cancel_requested => TaskState::Cancelled,
            Pause::Until(_) => TaskState::Waiting,
            Pause::NotBegun | Pause::Over => TaskState::Queued,
        });
        task_status(&change.plan, *task, shown_state(state, &change.record), Some(record))
    })
}

fn has_failed(record: &TaskRecord) -> bool {
    record.verdict == Some(Verdict::Failed) || record.failures > 0
}

fn shown_state(state: TaskState, run: &RunRecord) -> TaskState {
    if run.cancel_requested && state.is_on_a_worker() { TaskState::Cancelling } else { state }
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

fn task_status(plan: &Plan, index: TaskIndex, state: TaskState, record: Option<&TaskRecord>) -> TaskStatus {
    let task = plan.task(index);
    let attempts = record.into_iter().flat_map(|record| (1..).zip(&record.attempts));
    TaskStatus {
        name: task.name.clone(),
        state,
        reason: record.and_then(|record| own_reason(state, record)),
        command: task.run.headline(),
        attempts: attempts.map(|(number, attempt)| attempt_status(number, attempt)).collect(),
    }
}

fn attempt_status(number: u32, attempt: &AttemptRecord) -> AttemptStatus {
    let (exit_code, signal) = match attempt.exit {
        Some(Exit::Code(code)) => (Some(code), None),
        Some(Exit::Signal(signal)) => (None, Some(signal)),
        None => (None, None),
    };
    AttemptStatus {
        number,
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
    }
}

/// The reason, where it lies with the task itself.
fn own_reason(state: TaskState, record: &TaskRecord) -> Option<String> {
    let latest = record.attempts.last();
    match (state, record.pause) {
        (TaskState::Waiting, Pause::Until(end)) if record.failures > 0 => {
            Some(format!("retrying at {end:.0}"))
        }
        (TaskState::Waiting, Pause::Until(end)) => Some(format!("delayed until {end:.0}")),
        (TaskState::Queued, _) => {
            record.start_fault.as_ref().map(|fault| format!("waiting for another worker; {fault}"))
        }
        (TaskState::Assigned, _) => Some(format!("sent to {}", latest?.worker_name)),
        (TaskState::Cancelling, _) if latest?.unsettled => Some(format!(
            "worker {} is lost and may still run it; if it is gone for good, use `finback forget`",
            latest?.worker_name
        )),
        (TaskState::Cancelling, _) => {
            Some(format!("waiting for {} to confirm that it has stopped", latest?.worker_name))
        }
        _ if record.verdict.is_some() => {
            let AttemptRecord { reason, late, unsettled, .. } = latest?;
            let reason = reason.as_ref()?;
            Some(match late {
                Some(late) => format!("{reason}; its worker later reported: {}", late.description),
                None if *unsettled => format!("{reason}; it may still be running"),
                None => reason.clone(),
            })
        }
        _ => None,
    }
}

fn dependency_reason(run: &Run, task: TaskIndex) -> Option<String> {
    let needs =
        || run.plan.task(task).needs.iter().map(|&need| (&run.plan.task(need).name, run.state_of(need)));
    match run.state_of(task) {
        TaskState::Cancelled => Some("the run was cancelled".into()),
        TaskState::Skipped => needs().find_map(|(name, state)| match state {
            TaskState::Failed => Some(format!("it needs `{name}`, which failed")),
            TaskState::Skipped => Some(format!("it needs `{name}`, which was skipped")),
            _ => None,
        }),
        TaskState::Waiting => {
            let mut unmet = needs().filter(|(_, state)| *state != TaskState::Succeeded);
            Some(match (unmet.next(), unmet.count()) {
                (Some((name, _)), 0) => format!("waiting for `{name}`"),
                (Some((name, _)), more) => format!("waiting for `{name}` and {more} more"),
                (None, _) => {
                    "held since a restore, as it may have run already; `finback release` lets it go".into()
                }
            })
        }
        _ => None,
    }
}

fn queue_reason(labels: &Labels, workers: &[WorkerStatus]) -> String {
    let matching = || workers.iter().filter(|worker| worker.profile.has_labels(labels));
    let connected =
        |worker: &&WorkerStatus| matches!(worker.state, WorkerState::Live | WorkerState::Draining);
    if matching().any(|worker| worker.reason.is_none()) {
        "waiting for a free slot".into()
    } else if let Some(worker) = matching().find(connected) {
        format!(
            "no worker takes it now ({}: {})",
            worker.profile.name,
            worker.reason.as_deref().unwrap_or_default()
        )
    } else if labels.is_empty() {
        "no worker is connected".into()
    } else {
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        format!(
            "no connected worker has the label{} {}",
            if labels.len() == 1 { "" } else { "s" },
            labels.join(", ")
        )
    }
}
