//! Taking on runs, and what users do to them.

use super::{Engine, OpenRun, Timer, move_timer};
use crate::placement::Demand;
use crate::run::Loss;
use crate::{Now, Run, RunRecord};
use finback_protocol::api::RunState;
use finback_protocol::wire::ToWorker;
use finback_protocol::{AttemptId, RunId, WorkerId};
use finback_workflow::TaskIndex;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RunError {
    /// It is finished or unknown; only the store can tell.
    #[error("the run is not in memory")]
    NotOpen,
    #[error("the run is still {0}, and has nothing to retry yet")]
    Unfinished(RunState),
    #[error(
        "task `{task}` may still be running on {worker}, which has not reported; wait for that worker, or if \
         you know that the task has stopped, retry with --force"
    )]
    MayBeRunning { task: Arc<str>, worker: Arc<str> },
}

impl Demand {
    pub(super) fn of(run: &Run, task: TaskIndex) -> Self {
        let mut except = run.task_record(task).map(|record| record.passed_over.clone()).unwrap_or_default();
        except.sort_unstable();
        Self { labels: run.plan.settings(task).on.clone(), except }
    }
}

impl Engine {
    /// Takes on a stored run that is not in memory.
    pub fn adopt(&mut self, run: Run) {
        let id = run.record.id;
        for (task, attempt) in run.outstanding() {
            self.worker(attempt.worker).hold(AttemptId { run: id, ticket: attempt.ticket }, Some(task));
        }
        let before =
            self.runs.insert(id, OpenRun { run, classes: HashMap::new(), timer: None, changed: false });
        assert!(before.is_none(), "run {id} was adopted twice");
        self.change_run(id, |_| {});
    }

    pub fn cancel(&mut self, id: RunId, now: Now) -> Result<RunRecord, RunError> {
        if !self.run(id)?.record.cancel_requested {
            self.replan(id, |run| run.cancel(now));
            for (worker, attempt, _) in self.outstanding(id) {
                self.send_after_commit(worker, ToWorker::Kill(attempt));
            }
        }
        Ok(self.run(id)?.record.clone())
    }

    /// Lets a run that was restored from a backup go on.
    pub fn release(&mut self, id: RunId, now: Now) -> Result<RunRecord, RunError> {
        if self.run(id)?.record.held {
            self.replan(id, |run| run.release(now));
        }
        Ok(self.run(id)?.record.clone())
    }

    /// Reruns what has not succeeded, even while other branches run. A run that is not in memory must be adopted
    /// first, in the same turn.
    pub fn retry(&mut self, id: RunId, force: bool, now: Now) -> Result<RunRecord, RunError> {
        let run = self.run(id)?;
        let unsettled = run.outstanding().find(|(_, attempt)| attempt.unsettled);
        if let Some((task, attempt)) = unsettled.filter(|_| !force) {
            return Err(RunError::MayBeRunning {
                task: run.plan.task(task).name.clone(),
                worker: attempt.worker_name.clone(),
            });
        }
        for (worker, attempt, task) in self.outstanding(id) {
            if self.run(id)?.latest_attempt(task).is_some_and(|attempt| attempt.unsettled) {
                self.lose(worker, attempt, task, Loss::Dismissed, now);
            }
        }
        let RunRecord { state, counts, .. } = self.run(id)?.record;
        if state == RunState::Cancelling || (!state.is_final() && counts.failed == 0) {
            return Err(RunError::Unfinished(state));
        }
        if state != RunState::Succeeded {
            self.replan(id, |run| run.retry(now));
        }
        Ok(self.run(id)?.record.clone())
    }

    pub fn run(&self, id: RunId) -> Result<&Run, RunError> {
        self.runs.get(&id).map(|open| &open.run).ok_or(RunError::NotOpen)
    }

    pub(super) fn lose(&mut self, worker: WorkerId, id: AttemptId, task: TaskIndex, loss: Loss, now: Now) {
        self.change_run(id.run, |run| run.lose(task, loss, now));
        if !self.runs[&id.run].run.latest_attempt(task).is_some_and(|attempt| attempt.unsettled) {
            let holder = self.worker(worker);
            let is_reachable = holder.link.is_some() && !holder.is_orphan(id);
            holder.release(id);
            // A worker that is back in time for `retry --force` must not run the attempt beside its successor.
            if is_reachable {
                holder.hold(id, None);
                self.send_after_commit(worker, ToWorker::Kill(id));
            }
            self.update_offer(worker);
        }
    }

    /// Every change to a run goes through here, so that it is stored and its tasks and timers are picked up.
    pub(super) fn change_run<T>(&mut self, id: RunId, change: impl FnOnce(&mut Run) -> T) -> T {
        let OpenRun { run, classes, timer, changed } = self.runs.get_mut(&id).expect("an open run");
        let outcome = change(run);
        if !std::mem::replace(changed, true) {
            self.changed_runs.push(id);
        }
        move_timer(&mut self.timers, Timer::Pause(id), timer, run.next_pause_end());
        for task in std::mem::take(&mut run.newly_queued) {
            let mut find_class = || self.placement.class(id, Demand::of(run, task));
            let class = match run.task_record(task) {
                Some(record) if !record.passed_over.is_empty() => find_class(),
                _ => *classes.entry(run.plan.task(task).settings).or_insert_with(find_class),
            };
            self.placement.enqueue(class, id, task, run.plan.rank(task));
        }
        outcome
    }

    /// For a change after which the run works out afresh which tasks are queued.
    fn replan(&mut self, id: RunId, change: impl FnOnce(&mut Run)) {
        self.placement.withdraw(id);
        self.open_run(id).classes.clear();
        self.change_run(id, change);
    }

    fn outstanding(&self, id: RunId) -> Vec<(WorkerId, AttemptId, TaskIndex)> {
        let attempts = self.runs[&id].run.outstanding();
        attempts
            .map(|(task, attempt)| (attempt.worker, AttemptId { run: id, ticket: attempt.ticket }, task))
            .collect()
    }
}
