//! What a retry runs again, and what it keeps although its definition has changed.

use crate::{Plan, Run, TaskId, TaskRecord};
use finback_api::{Retried, TaskNames};
use finback_core::TaskState;

/// For a run that has just been retried. It lacks what only [`changed_successes`] and the engine know.
pub fn retried(run: &Run) -> Retried {
    let is_due = |&task: &TaskId| matches!(run.state_of(task), TaskState::Waiting | TaskState::Queued);
    let reruns = names(run, run.tasks().filter(|&task| run.item_counts(task).is_none()).filter(is_due));
    Retried {
        run: run.record.summary(),
        reruns,
        changed: TaskNames::default(),
        has_other_files: false,
        kept_defaults: Vec::new(),
        callers: Vec::new(),
    }
}

/// The tasks that must be [recalled](Run::recall) for [`changed_successes`].
pub fn may_have_changed(run: &Run) -> Vec<TaskId> {
    let spec = &run.plan.spec;
    let has_changed = |task: TaskId| spec.earlier_command(&run.plan.task(task.task).name, 0).is_some();
    let successes = run.tasks().filter(|&task| run.state_of(task) == TaskState::Succeeded);
    successes.filter(|&task| has_changed(task)).collect()
}

/// Those of the tasks that succeeded with another definition than they have now. A task stands for its items, since
/// only a rerun of all of it takes up a changed `foreach`.
pub fn changed_successes(run: &Run, tasks: Vec<TaskId>) -> TaskNames {
    let has_changed = |&task: &TaskId| {
        let record = run.task_record(task);
        record.is_some_and(|record| earlier_command(&run.plan, task, TaskState::Succeeded, record).is_some())
    };
    let mut changed: Vec<_> = tasks.into_iter().filter(has_changed).map(|id| TaskId::from(id.task)).collect();
    changed.dedup();
    names(run, changed.into_iter())
}

/// The command with which the task has ended, if its definition has changed since.
pub(super) fn earlier_command<'a>(
    plan: &'a Plan,
    id: TaskId,
    state: TaskState,
    record: &TaskRecord,
) -> Option<&'a str> {
    let has_ended = matches!(state, TaskState::Succeeded | TaskState::Failed);
    plan.spec.earlier_command(&plan.task(id.task).name, record.revision).filter(|_| has_ended)
}

fn names(run: &Run, tasks: impl Iterator<Item = TaskId>) -> TaskNames {
    let mut list = TaskNames::default();
    for task in tasks {
        list.count += 1;
        if list.names.len() < TaskNames::MAX_NAMED {
            list.names.push(run.name_of(task));
        }
    }
    list
}
