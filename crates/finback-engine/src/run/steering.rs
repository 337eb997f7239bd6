//! What users' commands do to the tasks of one run. After each of these but an answer, the run works out all of its
//! tasks' states afresh.

use super::Run;
use super::reruns::OnReset;
use crate::{Cancellation, ManualDecision, ResolvedBy, TaskRefusal};
use crate::{CommandError, Now, TaskId, Verdict};
use finback_api::TaskOverride;
use finback_core::{TaskAction, TaskState};
use finback_workflow::{Action, nearest};
use std::sync::Arc;

/// What a person's retry does with one task.
enum RetryStep {
    Keep,
    /// The attempt was given up as lost, but its worker has since reported a success.
    TakeLateSuccess,
    RunAgain,
    /// A cancel has cut its wait short.
    WaitAnew,
}

impl Run {
    pub(crate) fn cancel(&mut self, skip_cleanup: bool, cancellation: Option<Arc<Cancellation>>, now: Now) {
        // A held run may have cleaned up already, and a queued one must not do so beside the run that has the place.
        self.record.skip_cleanup |= skip_cleanup || self.record.held || self.record.queued.is_some();
        self.record.cancel_requested = true;
        self.record.cancellation = cancellation;
        self.recompute_all(now);
    }

    pub(crate) fn release(&mut self, now: Now) {
        self.record.held = false;
        self.recompute_all(now);
    }

    pub(crate) fn admit(&mut self, now: Now) {
        self.record.queued = None;
        self.recompute_all(now);
    }

    /// Has the engine queue its tasks anew, since what they accept has changed.
    pub(crate) fn requeue(&mut self, now: Now) {
        self.recompute_all(now);
    }

    pub fn has_fatal_failures(&self) -> bool {
        self.fatal_failures > 0
    }

    pub fn named(&self, name: &str) -> Result<TaskId, CommandError> {
        self.find(name).ok_or_else(|| {
            let names: Vec<_> = self.tasks().take(5000).map(|task| self.name_of(task)).collect();
            let run = self.record.id;
            let near = nearest(name, names.iter().map(|name| &**name)).map(str::to_owned);
            CommandError::NoTask { run, name: name.into(), near }
        })
    }

    /// A retry that a person has asked for. [`retry_step`](Self::retry_step) chooses the tasks that run again, beside
    /// `also`, which must have been [recalled](Self::recall). No attempt may be unsettled.
    pub(crate) fn retry(&mut self, also: &[TaskId], now: Now) {
        self.drop_passing_pins();
        let parts: Vec<_> = self.plan.spec.workflow.indices().flat_map(|task| self.parts_of(task)).collect();
        for task in parts {
            match self.retry_step(task) {
                RetryStep::Keep => {}
                RetryStep::TakeLateSuccess => {
                    self.edit(task).resolve(Verdict::Succeeded, ResolvedBy::Attempt);
                }
                RetryStep::RunAgain => self.reset(task, OnReset::ResumeCall),
                RetryStep::WaitAnew => {
                    let cancelled_at = self.record.finished_at.unwrap_or(now.wall);
                    self.end_wait(task, Now { wall: cancelled_at, ..now });
                    let record = self.edit(task);
                    record.shelve_end_as(Verdict::Cancelled);
                    record.since = None;
                }
            }
        }
        for &task in also {
            self.reset(task, OnReset::CallAnew);
            self.record.rerun_at = Some(now.wall);
        }
        self.record.cancel_requested = false;
        self.record.skip_cleanup = false;
        self.record.held &= !self.record.state.is_final();
        self.reopen(now);
    }

    fn retry_step(&self, task: TaskId) -> RetryStep {
        let Some(record) = self.task_record(task) else { return RetryStep::Keep };
        let state = self.state_of(task);
        let late_result = record.attempts.last().and_then(|attempt| attempt.late.as_ref());
        let has_succeeded_late = late_result.is_some_and(|late| late.succeeded);
        let has_tried = record.failures > 0 || record.called.is_some();
        // A later version may have another `if` or `foreach` than the one that was evaluated.
        let is_changed = || record.fingerprint.is_some_and(|earlier| earlier != self.fingerprint(task));
        match record.verdict() {
            Some(Verdict::Failed | Verdict::Cancelled) if has_succeeded_late => RetryStep::TakeLateSuccess,
            // Its dependants may have gone on without it.
            Some(Verdict::Failed) if self.plan.settings(task.task).allow_failure => RetryStep::Keep,
            Some(Verdict::Failed | Verdict::Cancelled) => RetryStep::RunAgain,
            Some(Verdict::Skipped) if is_changed() => RetryStep::RunAgain,
            Some(_) => RetryStep::Keep,
            // Without a verdict of its own, a task has ended only through the graph or a cancel.
            None if !state.is_final() => RetryStep::Keep,
            None if matches!(state, TaskState::Failed | TaskState::Cancelled) && is_changed() => {
                RetryStep::RunAgain
            }
            None if has_tried => RetryStep::RunAgain,
            None if record.since.is_some() => RetryStep::WaitAnew,
            None => RetryStep::Keep,
        }
    }

    pub fn asks_approval(&self, id: TaskId) -> bool {
        matches!(self.plan.task(id.task).action, Action::Approval(_))
            && self.is_due(id)
            && !self.must_open(id)
    }

    /// Checks that the override is allowed, and gives the tasks that it is about.
    pub(crate) fn tasks_to_override(&self, order: &TaskOverride) -> Result<Vec<TaskId>, CommandError> {
        let named = self.named(&order.task)?;
        let refuse = |why| Err(CommandError::Task(order.task.clone(), why));
        let mut tasks: Vec<_> =
            if self.item_counts(named).is_some() { self.items_of(named.task).collect() } else { vec![named] };
        if order.action == TaskAction::MarkSucceeded {
            tasks.retain(|&task| self.state_of(task) != TaskState::Succeeded);
            if tasks.is_empty() && !order.outputs.is_empty() {
                return refuse(TaskRefusal::OutputsStand);
            }
            self.check_no_cleanup(self.below(named))?;
            return if tasks.iter().any(|&task| self.state_of(task).is_on_a_worker()) {
                refuse(TaskRefusal::Running)
            } else {
                Ok(tasks)
            };
        }
        if !matches!(self.plan.task(named.task).action, Action::Approval(_)) {
            return refuse(TaskRefusal::NoApproval);
        }
        tasks.retain(|&task| self.asks_approval(task));
        match self.state_of(named) {
            _ if !tasks.is_empty() => Ok(tasks),
            TaskState::Waiting => refuse(TaskRefusal::NotAskingYet),
            state => refuse(TaskRefusal::Over(state)),
        }
    }

    /// Approves or rejects tasks that ask. They end in their turn, so only what lies below them is affected.
    pub(crate) fn answer(&mut self, tasks: &[TaskId], order: &TaskOverride, now: Now) {
        for &task in tasks {
            self.decide(task, order, now);
            self.recompute_and_propagate(task, now);
        }
    }

    pub(crate) fn mark(&mut self, tasks: &[TaskId], order: &TaskOverride, now: Now) {
        for &task in tasks {
            self.decide(task, order, now);
        }
        self.reopen(now);
    }

    fn decide(&mut self, task: TaskId, order: &TaskOverride, now: Now) {
        let verdict = match order.action {
            TaskAction::Approve | TaskAction::MarkSucceeded => Verdict::Succeeded,
            TaskAction::Reject => Verdict::Failed,
        };
        let mut outputs = self.task_record(task).map(|record| record.outputs.clone()).unwrap_or_default();
        outputs.extend(order.outputs.clone());
        self.change_outputs(task, |record| record.shelve_results());
        let fault = self.take_outputs(task, outputs).err();
        if self.edit(task).verdict().is_some() {
            self.edit(task).shelve_end();
        } else {
            self.end_wait(task, now);
        }
        if self.latest_attempt(task).is_none() {
            self.stamp_revision(task);
        }
        let decision = ManualDecision {
            action: order.action,
            user: order.by.clone(),
            note: order.note.clone(),
            fault,
            at: Some(now.wall),
        };
        let record = self.edit(task);
        record.resolve(verdict, ResolvedBy::Person(Box::new(decision)));
        record.masked_outputs.retain(|name| !order.outputs.contains_key(name));
        if let Some(types) = &mut record.output_types {
            types.json.retain(|name| !order.outputs.contains_key(name));
        }
    }
}
