//! What users do to runs.

use super::Engine;
use crate::run::Loss;
use crate::{Now, Presence, Run, RunRecord, TaskId, view};
use finback_api::{Retried, TaskOverride};
use finback_core::{AttemptId, RunId, RunState, WorkerId};
use finback_wire::ToWorker;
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
    #[error(
        "the master's unfinished runs take all the memory that they may; wait for some to end, or cancel them"
    )]
    Full,
    #[error("{0}")]
    NoTask(String),
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone, Debug, Default)]
pub struct Retry {
    /// Take attempts with an unknown outcome for stopped.
    pub force: bool,
    /// The runs that it called go on with their workflows' latest versions.
    pub latest: bool,
    /// Tasks to run again even if they succeeded. They must have been [recalled](Run::recall), so this is only for a
    /// run that had closed.
    pub also: Vec<TaskId>,
}

impl Retry {
    /// Whether it may give work even to a run that has succeeded.
    fn is_fresh(&self) -> bool {
        self.latest || !self.also.is_empty()
    }
}

impl Engine {
    /// Tasks with `when: always` still run, unless `skip_cleanup`.
    pub fn cancel(&mut self, id: RunId, skip_cleanup: bool, now: Now) -> Result<RunRecord, RunError> {
        let record = &self.run(id)?.record;
        if !record.cancel_requested || (skip_cleanup && !record.skip_cleanup) {
            self.replan(id, |run| run.cancel(skip_cleanup, now));
            for (worker, attempt, task) in self.outstanding(id) {
                if self.run(id)?.stops(task) {
                    self.send_after_commit(worker, ToWorker::Kill(attempt));
                }
            }
        }
        Ok(self.run(id)?.record.clone())
    }

    /// Lets a run that was restored from a backup go on, with the runs that it has called.
    pub fn release(&mut self, id: RunId, now: Now) -> Result<RunRecord, RunError> {
        if self.run(id)?.record.held {
            self.replan(id, |run| run.release(now));
            let children: Vec<_> = self.run(id)?.live_calls().collect();
            for (_, child) in children {
                self.release(child, now)?;
            }
        }
        Ok(self.run(id)?.record.clone())
    }

    /// Reruns what has not succeeded, even while other branches run. A run that is not in memory must be adopted
    /// first, in the same turn, and so must the runs above one that has ended.
    pub fn retry(&mut self, id: RunId, retry: &Retry, now: Now) -> Result<Retried, RunError> {
        if self.run(id)?.record.state != RunState::Succeeded || retry.is_fresh() {
            self.check_callers_can_follow(id)?;
        }
        self.retry_alone(id, retry, now)?;
        let mut retried = view::retried(self.run(id)?);
        retried.callers = self.follow_again(id, now);
        Ok(retried)
    }

    pub(super) fn retry_alone(&mut self, id: RunId, retry: &Retry, now: Now) -> Result<(), RunError> {
        let &Retry { force, latest, ref also } = retry;
        let run = self.run(id)?;
        let unsettled = run.outstanding().find(|(_, attempt)| attempt.unsettled);
        if let Some((task, attempt)) = unsettled.filter(|_| !force) {
            return Err(RunError::MayBeRunning {
                task: run.name_of(task),
                worker: attempt.worker_name.clone(),
            });
        }
        for (worker, attempt, task) in self.outstanding(id) {
            if self.run(id)?.latest_attempt(task).is_some_and(|attempt| attempt.unsettled) {
                self.lose(worker, attempt, task, Loss::Dismissed, now);
            }
        }
        // Only now, since clean-up may be waiting for the pool that such an attempt held.
        let run = self.run(id)?;
        run.check_no_cleanup(run.below_failures())?;
        let unpins = self.has_useless_pin(run);
        let state = run.record.state;
        let is_fresh = retry.is_fresh();
        if state == RunState::Cancelling || !(state.is_final() || run.has_grave_failures() || is_fresh) {
            return Err(RunError::Unfinished(state));
        }
        if state != RunState::Succeeded || is_fresh {
            self.replan(id, |run| {
                run.record.wants_latest = latest;
                run.record.forced_at = force.then_some(now.wall);
                run.record.pinned.take_if(|_| unpins);
                run.retry(also, now);
            });
        }
        Ok(())
    }

    /// Approves or rejects a task, or marks it as succeeded. A run that is not in memory must be adopted first,
    /// as for a [`retry`](Self::retry).
    pub fn rule(&mut self, id: RunId, ruling: &TaskOverride, now: Now) -> Result<RunRecord, RunError> {
        let tasks = self.run(id)?.subjects(ruling)?;
        self.check_callers_can_follow(id)?;
        self.replan(id, |run| run.rule(&tasks, ruling, now));
        self.follow_again(id, now);
        Ok(self.run(id)?.record.clone())
    }

    /// Whether the worker that the run stays on is written off, or no longer suits it.
    fn has_useless_pin(&self, run: &Run) -> bool {
        run.record.pinned.as_ref().is_some_and(|(id, _)| {
            let worker = self
                .workers
                .get(id)
                .map(|worker| &worker.record)
                .filter(|it| !it.revoked && it.presence != Presence::Forgotten);
            !worker
                .zip(run.plan.common_filter.as_ref())
                .is_some_and(|(worker, filter)| filter.accepts(*id, &worker.profile))
        })
    }

    fn outstanding(&self, id: RunId) -> Vec<(WorkerId, AttemptId, TaskId)> {
        let attempts = self.runs[&id].run.outstanding();
        attempts
            .map(|(task, attempt)| (attempt.worker, AttemptId { run: id, ticket: attempt.ticket }, task))
            .collect()
    }
}
