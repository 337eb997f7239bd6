//! Cancel, release, retry, approve, reject and mark, as far as they involve workers and other runs.
//! `run/steering.rs` has what they do to a run's own tasks.

use super::Engine;
use crate::calls::{CallingTask, queueing_of_calls};
use crate::run::Loss;
use crate::{Cancellation, CommandError, Now, Queueing, Reason, Run, TaskId, view};
use finback_api::{Retried, RetryQuery, TaskOverride};
use finback_core::{AttemptId, RunId, RunState, TaskAction, WorkerId};
use finback_wire::ToWorker;
use std::sync::Arc;

pub(super) struct Retry {
    /// Attempts with an unknown outcome are taken to have stopped.
    pub force: bool,
    /// The runs that this one has called go on with their workflows' latest versions.
    pub latest: bool,
    /// Tasks to run again even if they succeeded. They must have been [recalled](Run::recall), so this is only for a
    /// run that had closed.
    pub reruns: Vec<TaskId>,
    pub no_downstream: bool,
    pub queueing: Queueing,
}

impl Retry {
    /// A retry that a person has asked for.
    pub fn new(query: &RetryQuery, reruns: Vec<TaskId>) -> Self {
        let RetryQuery { force, latest, no_downstream, .. } = *query;
        Self { force, latest, reruns, no_downstream, queueing: Queueing::NewWork }
    }

    /// Whether the retry may give work even to a run that has succeeded.
    fn is_fresh(&self) -> bool {
        self.latest || !self.reruns.is_empty()
    }
}

/// An attempt that a worker may hold.
struct Outstanding {
    worker: WorkerId,
    attempt: AttemptId,
    task: TaskId,
    is_unsettled: bool,
}

impl Engine {
    /// Tasks with `when: always` still run, unless `skip_cleanup` is set. Returns whether there was anything to stop.
    pub(super) fn cancel(
        &mut self,
        id: RunId,
        skip_cleanup: bool,
        cancellation: Option<Arc<Cancellation>>,
        now: Now,
    ) -> bool {
        let record = &self.runs[id].record;
        if record.cancel_requested && (record.skip_cleanup || !skip_cleanup) {
            return false;
        }
        let had_effect = !record.state.is_final() || record.unsettled > 0;
        self.runs.replan(id, |run| run.cancel(skip_cleanup, cancellation, now));
        for Outstanding { worker, attempt, task, .. } in outstanding(&self.runs[id]) {
            if self.runs[id].stops(task) {
                self.fleet.send(worker, ToWorker::Kill(attempt), &mut self.outbox);
            }
        }
        had_effect
    }

    /// Lets a run that was restored from a backup go on, with the runs that it has called.
    pub(super) fn release(&mut self, id: RunId, now: Now) {
        if !self.runs.get(id).is_some_and(|run| run.record.held) {
            return;
        }
        self.runs.replan(id, |run| run.release(now));
        let children: Vec<_> = self.runs[id].live_calls().collect();
        for (_, child) in children {
            self.release(child, now);
        }
    }

    /// Refuses a retry that the runs above this one could not follow. Those must be in memory.
    pub(super) fn check_retry(&self, run: &Run, retry: &Retry) -> Result<(), CommandError> {
        if run.record.state == RunState::Succeeded && !retry.is_fresh() {
            return Ok(());
        }
        self.calls.check_callers_can_follow(run, &self.runs, &self.projects)
    }

    /// Retries a run that has passed [`check_retry`](Self::check_retry), and has its callers follow it.
    pub(super) fn retry(&mut self, id: RunId, retry: &Retry, now: Now) -> Result<Retried, CommandError> {
        self.retry_alone(id, retry, now)?;
        let retried = view::retried(&self.runs[id]);
        let callers = self.calls.follow_again(id, &mut self.runs, &self.projects, now);
        self.admit_runs(now);
        Ok(Retried { run: self.runs[id].record.summary(), callers, ..retried })
    }

    /// Has a task go on with a run that exists. What succeeded there is not run again, apart from `reruns`.
    pub(super) fn resume_call(&mut self, caller: CallingTask, child: RunId, reruns: Vec<TaskId>, now: Now) {
        // A backfill may have taken the run over, from a schedule or from another backfill.
        self.runs.change(child, |run| run.record.parent = Some(caller.run));
        let record = &self.runs[caller.run].record;
        let called = &self.runs[child];
        if called.record.state.is_final() || called.has_fatal_failures() {
            // Another project may have a run go on, but has no say in how.
            let is_own = record.workflow.project == *called.project();
            // A `--force` holds only for what was lost before it was given.
            let force = is_own
                && record
                    .forced_at
                    .zip(called.record.finished_at)
                    .is_some_and(|(forced, ended)| ended <= forced);
            let latest = record.wants_latest || !reruns.is_empty();
            let queueing = queueing_of_calls(&self.runs[caller.run]);
            let retry =
                Retry { force, latest, reruns, no_downstream: is_own && record.no_downstream, queueing };
            if force {
                self.dismiss_lost(child, now);
            }
            if let Err(error) = self.retry_alone(child, &retry, now) {
                let reason = Reason::CallFailed(if is_own {
                    format!("in run {child}: {error}")
                } else {
                    format!("run {child} cannot go on now")
                });
                return self.runs.change(caller.run, |run| run.fail(caller.task, reason, now));
            }
        }
        self.calls.begin(caller, child, &mut self.runs, now);
    }

    /// Returns whether any task was not yet as the order asks.
    pub(super) fn override_task(
        &mut self,
        id: RunId,
        order: &TaskOverride,
        now: Now,
    ) -> Result<bool, CommandError> {
        let tasks = self.runs[id].tasks_to_override(order)?;
        self.check_approver(id, order)?;
        self.calls.check_callers_can_follow(&self.runs[id], &self.runs, &self.projects)?;
        match order.action {
            TaskAction::MarkSucceeded => {
                self.runs.reopen(id, Queueing::NewWork, |run| run.mark(&tasks, order, now));
            }
            TaskAction::Approve | TaskAction::Reject => {
                self.runs.steer(id, |run| run.answer(&tasks, order, now));
            }
        }
        self.calls.follow_again(id, &mut self.runs, &self.projects, now);
        Ok(!tasks.is_empty())
    }

    /// Takes an operator's word that none of the run's lost attempts is running. That holds even if the retry is then
    /// refused, since what stands in its way may be waiting for the room that those attempts have taken.
    pub(super) fn dismiss_lost(&mut self, id: RunId, now: Now) {
        for Outstanding { worker, attempt, task, is_unsettled } in outstanding(&self.runs[id]) {
            if is_unsettled {
                self.lose(worker, attempt, task, Loss::Dismissed, now);
            }
        }
    }

    fn retry_alone(&mut self, id: RunId, retry: &Retry, now: Now) -> Result<(), CommandError> {
        let run = &self.runs[id];
        if let Some((task, lost)) = run.outstanding().find(|(_, attempt)| attempt.unsettled) {
            return Err(CommandError::MayBeRunning {
                task: run.name_of(task),
                worker: lost.worker_name.clone(),
            });
        }
        run.check_no_cleanup(run.below_failures())?;
        let state = run.record.state;
        if state == RunState::Cancelling
            || !(state.is_final() || run.has_fatal_failures() || retry.is_fresh())
        {
            return Err(CommandError::Unfinished(state));
        }
        if state == RunState::Succeeded && !retry.is_fresh() {
            return Ok(());
        }
        let unpins = self.has_useless_pin(run);
        self.runs.reopen(id, retry.queueing, |run| {
            // What was to stay where it is does so until it is run anew.
            run.record.no_downstream =
                retry.no_downstream || (run.record.no_downstream && retry.reruns.is_empty());
            run.record.wants_latest = retry.latest;
            run.record.forced_at = retry.force.then_some(now.wall);
            if unpins {
                run.record.pinned = None;
            }
            run.retry(&retry.reruns, now);
        });
        Ok(())
    }

    /// Whether the worker that the run stays on is written off, or no longer suits it.
    fn has_useless_pin(&self, run: &Run) -> bool {
        let Some((id, _)) = run.record.pinned else { return false };
        match (self.fleet.get(id), &run.plan.common_filter) {
            (Some(worker), Some(filter)) => {
                worker.is_written_off() || !filter.accepts(id, &worker.record.profile, &worker.clearances)
            }
            _ => true,
        }
    }
}

fn outstanding(run: &Run) -> Vec<Outstanding> {
    let describe = |(task, attempt): (TaskId, &crate::AttemptRecord)| Outstanding {
        worker: attempt.worker,
        attempt: AttemptId { run: run.record.id, ticket: attempt.ticket },
        task,
        is_unsettled: attempt.unsettled,
    };
    run.outstanding().map(describe).collect()
}
