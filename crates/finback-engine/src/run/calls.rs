//! A task that runs another workflow, from its own run's side.

use super::Run;
use super::reruns::OnReset;
use super::retries::RetryDecision;
use crate::runs::backlog::Step;
use crate::{CallState, Cancellation, Reason, ResolvedBy};
use crate::{CalledRun, CommandError, LogRef, Now, TaskId, Verdict};
use finback_core::{Input, RunId, RunState, TaskKey, TaskState};
use finback_workflow::{Action, Variables};
use std::sync::Arc;

/// What has become of the run that a task called or waited for.
pub(crate) enum CallOutcome {
    Success {
        outputs: Variables,
        artifacts: Vec<Input>,
    },
    Failure {
        reason: Reason,
        /// The log that shows why.
        culprit: Option<LogRef>,
        /// It was cancelled, or failed by a rejection or by a cancel further down.
        was_stopped: bool,
    },
}

impl Run {
    /// The task that called this run and has taken its result, unless a person has overruled that.
    pub fn caller_of(&self, child: RunId) -> Option<TaskId> {
        self.calls().find(|&task| {
            let record = self.task_record(task).filter(|record| !record.is_manual_success());
            let called = record.and_then(|record| record.called.as_deref());
            called.is_some_and(|called| called.run == child && !called.is_live())
        })
    }

    /// The tasks that must run again if the run that this task called does. They must be
    /// [recalled](Self::recall) for that.
    pub fn built_on(&self, call: TaskId) -> Vec<TaskId> {
        let has_gone_on = match self.state_of(call) {
            TaskState::Failed => self.plan.settings(call.task).allow_failure,
            state => state == TaskState::Succeeded,
        };
        if has_gone_on { self.below(call) } else { Vec::new() }
    }

    /// Refuses to let the run that the task called go on, if this run could not follow.
    pub fn check_can_follow(&self, call: TaskId) -> Result<(), CommandError> {
        let id = self.record.id;
        let is_in_use = |&task: &TaskId| self.is_busy(task) || self.must_recall(task);
        if self.record.state == RunState::Cancelling || self.built_on(call).iter().any(is_in_use) {
            return Err(CommandError::CallerBusy(id));
        }
        self.check_no_cleanup(self.below(call)).map_err(|error| CommandError::InCaller(id, Box::new(error)))
    }

    /// The run that the task called has been retried or mended, so the task follows it again.
    pub(crate) fn follow_again(&mut self, call: TaskId, child: RunId, now: Now) {
        let cancelled: Vec<_> =
            self.tasks().filter(|&task| self.state_of(task) == TaskState::Cancelled).collect();
        for task in self.built_on(call) {
            self.reset(task, OnReset::CallAnew);
        }
        // The cancel would stop that run again, so it is lifted, and kept as a verdict on each of the other tasks.
        for task in cancelled {
            if self.has(task) && self.item_counts(task).is_none() && self.edit(task).verdict().is_none() {
                self.edit(task)
                    .resolve(Verdict::Cancelled, ResolvedBy::Scheduler(Box::new(Reason::RunCancelled)));
            }
        }
        self.record.cancel_requested = false;
        self.record.skip_cleanup = false;

        self.clear_results(call);
        let record = self.edit(call);
        record.shelve_end();
        record.resolution = None;
        record.since = None;
        self.record_call(call, child);
        self.reopen(now);
    }

    /// Each task whose run is unfinished, with that run.
    pub(crate) fn live_calls(&self) -> impl Iterator<Item = (TaskId, RunId)> {
        self.calls().filter_map(|task| Some((task, self.task_record(task)?.live_call()?)))
    }

    /// The task's run and why it is to stop, if the task has timed out or has been cancelled.
    pub(crate) fn call_to_stop(&self, task: TaskId) -> Option<(RunId, Option<Arc<Cancellation>>)> {
        let called = self.task_record(task)?.called.as_ref()?;
        match called.state {
            CallState::TimedOut(_) => {
                Some((called.run, Some(Arc::new(Cancellation::Timeout(self.record.id)))))
            }
            CallState::Live if self.stops(task) => Some((called.run, self.record.cancellation.clone())),
            CallState::Live | CallState::Ended => None,
        }
    }

    pub(crate) fn was_stopped_by_person(&self) -> bool {
        let is_fatal = |task: TaskId| !self.plan.settings(task.task).allow_failure;
        let was_stopped = |task| self.task_record(task).is_some_and(|record| record.was_stopped_by_person());
        let is_failed = |task| self.state_of(task) == TaskState::Failed;
        self.record.cancel_requested
            || self.record.state == RunState::Cancelled
            || self.tasks().any(|task| is_failed(task) && is_fatal(task) && was_stopped(task))
    }

    /// Keeps the run open, through a restart too, until the task that called it has its result.
    pub(crate) fn owe_result(&mut self) {
        self.record.owes_result = true;
        self.output.steps.push(Step::TellCaller);
    }

    pub(crate) fn call_began(&mut self, task: TaskId, run: RunId, now: Now) {
        self.record_call(task, run);
        self.recompute_and_propagate(task, now);
    }

    /// The run that the task called before is gone, so it must start another.
    pub(crate) fn forget_call(&mut self, task: TaskId, now: Now) {
        self.edit(task).called = None;
        self.recompute_state(task, now);
    }

    pub(crate) fn call_ended(&mut self, task: TaskId, run: RunId, outcome: CallOutcome, now: Now) {
        let timeout = match self.edit(task).called.take().map(|called| called.state) {
            Some(CallState::TimedOut(reason)) => Some(reason),
            _ => None,
        };
        let mut called = self.new_call(task, run, CallState::Ended);
        let mut was_stopped_by_person = false;
        let failure = match outcome {
            CallOutcome::Success { outputs, artifacts } => {
                called.artifacts = artifacts;
                self.take_outputs(task, outputs).err().map(Reason::BadResults)
            }
            CallOutcome::Failure { reason, culprit, was_stopped } => {
                called.culprit = culprit;
                // A timeout cancels the run too, but is retried like any failure.
                was_stopped_by_person = was_stopped && timeout.is_none();
                Some(timeout.unwrap_or(reason))
            }
        };
        let decision = match failure {
            None => RetryDecision::Success,
            Some(_) if was_stopped_by_person => RetryDecision::NoRetry,
            Some(_) => RetryDecision::RetryIfAllowed,
        };
        self.end_wait(task, now);
        self.stamp_revision(task);
        self.edit(task).called = Some(called);
        let by = ResolvedBy::Run { failure: failure.map(Box::new), was_stopped_by_person };
        self.retry_or_resolve(task, decision, by, now);
    }

    pub(super) fn call_fingerprint(&self, id: TaskId) -> TaskKey {
        let action = serde_json::json!(self.plan.task(id.task).action).to_string();
        self.effort.update(|effort| effort + action.len());
        TaskKey::of(&action)
    }

    fn new_call(&self, task: TaskId, run: RunId, state: CallState) -> Box<CalledRun> {
        let fingerprint = self.call_fingerprint(task);
        Box::new(CalledRun { run, state, fingerprint, culprit: None, artifacts: Vec::new() })
    }

    fn record_call(&mut self, task: TaskId, run: RunId) {
        self.edit(task).called = Some(self.new_call(task, run, CallState::Live));
    }

    fn calls(&self) -> impl Iterator<Item = TaskId> {
        let indices = self.plan.spec.workflow.indices();
        let calls = indices.filter(|&task| matches!(self.plan.task(task).action, Action::Call(_)));
        calls.flat_map(|task| self.with_items(task))
    }
}
