//! What keeps an unfinished run from going on.

use finback_api::{RunFailure, TaskStatus};
use finback_core::{RunId, TaskState};
use finback_master::{Error, Handle, Inspection};

/// A task that needs a person or is on a silent worker, or else, if nothing runs, the next that should. With it
/// comes the run's first failure.
pub async fn find(
    master: &Handle,
    id: RunId,
    is_idle: bool,
) -> Result<(Option<TaskStatus>, Option<RunFailure>), Error> {
    master.inspect(id, move |mut run| Ok((task(&mut run, is_idle)?, run.first_failure()))).await
}

fn task(inspection: &mut Inspection, is_idle: bool) -> Result<Option<TaskStatus>, Error> {
    let run = inspection.run();
    let is_next = |task| match run.shown_state(task) {
        TaskState::Queued | TaskState::Cancelling => true,
        TaskState::Waiting => {
            run.item_counts(task).is_none()
                && run.plan().task(task.task).needs.iter().all(|&need| run.state_of(need.into()).is_final())
        }
        _ => false,
    };
    let task = run
        .tasks()
        .find(|&task| run.asks_approval(task) || inspection.is_cut_off(task))
        .or_else(|| run.tasks().filter(|_| is_idle).find(|&task| is_next(task)));
    Ok(inspection.statuses(task)?.pop())
}
