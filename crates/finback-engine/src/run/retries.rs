//! Where an automatic retry is decided: how an attempt has ended, and whether its task gets another.
//!
//! A retry that a person asks for is in `steering.rs`, beside this file.

use super::Run;
use crate::{Now, Pause, Reason, ResolvedBy, TaskId, Verdict};
use finback_core::{AttemptState, Exit};
use finback_wire::{NotStarted, Outcome, StopCause};
use finback_workflow::Settings;
use std::time::Duration;

/// What the end of an attempt, or of a called run, means for its task.
#[derive(Clone, Copy)]
pub(super) enum RetryDecision {
    Success,
    /// The task is retried if it has `retries` left.
    RetryIfAllowed,
    /// The task was not at fault, so it is retried at once and uses up none of its `retries`.
    FreeRetry,
    NoRetry,
}

/// How an attempt has ended.
pub(super) struct AttemptEnd {
    pub state: AttemptState,
    pub exit: Option<Exit>,
    pub reason: Option<Reason>,
    pub decision: RetryDecision,
}

impl AttemptEnd {
    /// `fault` says why the attempt's results cannot be used, which fails it whatever its exit code.
    pub fn judge(outcome: &Outcome, fault: Option<String>, settings: &Settings) -> Self {
        use AttemptState::{Cancelled, Failed, Lost, Succeeded, TimedOut};
        use RetryDecision::{FreeRetry, NoRetry, RetryIfAllowed, Success};
        let (state, reason, decision) = match (outcome, fault) {
            (Outcome::Finished(Exit::Code(0)), None) => (Succeeded, None, Success),
            (Outcome::Finished(Exit::Code(0)), Some(fault)) => {
                (Failed, Some(Reason::BadResults(fault)), RetryIfAllowed)
            }
            (&Outcome::Finished(exit), _) => (Failed, Some(Reason::Exited(exit)), RetryIfAllowed),
            (Outcome::Stopped(cause, _), _) => match cause {
                StopCause::Timeout => {
                    (TimedOut, Some(Reason::TimedOut(settings.timeout.unwrap_or_default())), RetryIfAllowed)
                }
                StopCause::Killed => (Cancelled, Some(Reason::RunCancelled), NoRetry),
                StopCause::Shutdown => (Cancelled, Some(Reason::WorkerShutDown), RetryIfAllowed),
                StopCause::Lease => (Lost, Some(Reason::MasterUnreachable), FreeRetry),
            },
            (Outcome::Vanished, _) if settings.retries_when_lost() => {
                (Lost, Some(Reason::Vanished), RetryIfAllowed)
            }
            (Outcome::Vanished, _) => (Lost, Some(Reason::Vanished), NoRetry),
            (Outcome::NotStarted(NotStarted::TaskFault(fault) | NotStarted::WorkerFault(fault)), _) => {
                (Failed, Some(Reason::CouldNotStart(fault.clone())), RetryIfAllowed)
            }
            (Outcome::NotStarted(NotStarted::GivenBack | NotStarted::Unchanged), _) => {
                (Cancelled, Some(Reason::NeverStarted), FreeRetry)
            }
        };
        let exit = match *outcome {
            Outcome::Finished(exit) | Outcome::Stopped(_, exit) => Some(exit),
            Outcome::Vanished | Outcome::NotStarted(_) => None,
        };
        Self { state, exit, reason, decision }
    }
}

impl Run {
    /// The task's `delay` before its first attempt, or its growing `retry_delay` after a failure.
    pub(super) fn pause_before_attempt(&self, task: TaskId) -> Duration {
        let settings = self.plan.settings(task.task);
        match self.task_record(task).map_or(0, |record| record.failures) {
            0 => settings.delay,
            failures => {
                let asked_for = self.latest_attempt(task).and_then(|attempt| attempt.retry_after);
                settings.pause_after(failures).max(asked_for.unwrap_or_default())
            }
        }
    }

    /// Whether the task's `retry_on` lets a failure with this exit be retried. One without a code is not its concern.
    pub(super) fn is_worth_a_retry(&self, task: TaskId, exit: Option<Exit>) -> bool {
        let action = &self.plan.task(task.task).action;
        let code = match exit {
            _ if action.has_status() => {
                self.task_record(task).and_then(|it| it.outputs.get("status")?.parse().ok())
            }
            Some(Exit::Code(code)) if code != 0 => Some(code),
            _ => None,
        };
        code.is_none_or(|code| self.plan.settings(task.task).retries_on(code))
    }

    /// Gives the task another try, or else ends it in the name of `by`.
    pub(super) fn retry_or_resolve(
        &mut self,
        task: TaskId,
        mut decision: RetryDecision,
        by: ResolvedBy,
        now: Now,
    ) {
        let retries = self.plan.settings(task.task).retries;
        let is_cancelled = self.stops(task);
        let polls = self.plan.task(task.task).action.polls();
        // Only a task that looks for a file has one time limit for all of its attempts.
        if !polls {
            self.node_mut(task).is_armed = false;
            self.edit(task).since = None;
        }
        let is_harmless = polls || self.is_probing(task);
        let record = self.edit(task);
        record.passed_over = Vec::new();
        record.start_fault = None;
        // A look for a file or a probe does no harm, so whatever became of its worker, the task goes on.
        let latest = record.attempts.last().map(|attempt| attempt.state);
        if is_harmless && matches!(latest, Some(AttemptState::Lost | AttemptState::Cancelled)) {
            decision = RetryDecision::FreeRetry;
        }
        match decision {
            RetryDecision::Success => record.resolve(Verdict::Succeeded, by),
            // The task's dependants are cancelled already, and a failure would turn them into skipped ones.
            _ if is_cancelled => record.resolve(Verdict::Cancelled, by),
            RetryDecision::FreeRetry => record.pause = Pause::Over,
            RetryDecision::RetryIfAllowed if record.failures < retries => {
                record.failures += 1;
                record.shelve_end();
                record.pause = Pause::NotBegun;
            }
            RetryDecision::RetryIfAllowed | RetryDecision::NoRetry => record.resolve(Verdict::Failed, by),
        }
        self.recompute_and_propagate(task, now);
    }
}
