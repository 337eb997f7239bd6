//! What users do to a run. After each of these, the run works out all of its tasks' states afresh.

use super::Run;
use crate::{CommandError, Now, TaskId, Verdict};
use crate::{ManualDecision, ResolvedBy, TaskRefusal};
use finback_api::TaskOverride;
use finback_core::{TaskAction, TaskState};
use finback_workflow::{Action, nearest};

impl Run {
    pub(crate) fn cancel(&mut self, skip_cleanup: bool, now: Now) {
        // A held run may have cleaned up already.
        self.record.skip_cleanup |= skip_cleanup || self.record.held;
        self.record.cancel_requested = true;
        self.recompute_all(now);
    }

    pub(crate) fn release(&mut self, now: Now) {
        self.record.held = false;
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

    /// Gives a fresh start to every task that ended without success, and to `also`, which must have been
    /// [recalled](Self::recall). No attempt may be unsettled.
    pub(crate) fn retry(&mut self, also: &[TaskId], now: Now) {
        let parts: Vec<_> = self.plan.spec.workflow.indices().flat_map(|task| self.parts_of(task)).collect();
        for task in parts {
            let is_tolerated = self.plan.settings(task.task).allow_failure;
            let Some(record) = self.task_record(task) else { continue };
            let is_mended =
                || record.fingerprint.is_some_and(|fingerprint| fingerprint != self.fingerprint(task));
            match record.verdict() {
                Some(Verdict::Failed | Verdict::Cancelled)
                    if record
                        .attempts
                        .last()
                        .and_then(|it| it.late.as_ref())
                        .is_some_and(|late| late.succeeded) =>
                {
                    self.edit(task).resolve(Verdict::Succeeded, ResolvedBy::Attempt);
                }
                // Its dependants may have gone on without it.
                Some(Verdict::Failed) if is_tolerated => {}
                Some(Verdict::Failed | Verdict::Cancelled) => self.reset(task, true),
                Some(Verdict::Skipped) if is_mended() => self.reset(task, true),
                None if matches!(self.state_of(task), TaskState::Failed | TaskState::Cancelled)
                    && is_mended() =>
                {
                    self.reset(task, true);
                }
                // A cancel has come between two of its tries.
                None if self.state_of(task).is_final()
                    && (record.failures > 0 || record.called.is_some()) =>
                {
                    self.reset(task, true);
                }
                // A wait that a cancel cut short begins anew.
                None if record.since.is_some() && self.state_of(task).is_final() => {
                    self.edit(task).since = None;
                }
                _ => {}
            }
        }
        for &task in also {
            self.reset(task, false);
        }
        self.record.cancel_requested = false;
        self.record.skip_cleanup = false;
        self.record.held &= !self.record.state.is_final();
        self.reopen(now);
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

    pub(crate) fn override_tasks(&mut self, tasks: &[TaskId], order: &TaskOverride, now: Now) {
        let verdict = match order.action {
            TaskAction::Approve | TaskAction::MarkSucceeded => Verdict::Succeeded,
            TaskAction::Reject => Verdict::Failed,
        };
        for &task in tasks {
            let mut outputs = self.task_record(task).map(|record| record.outputs.clone()).unwrap_or_default();
            outputs.extend(order.outputs.clone());
            self.change_outputs(task, |record| record.shelve_results());
            let fault = self.take_outputs(task, outputs).err();
            self.end_wait(task, now);
            if self.latest_attempt(task).is_none() {
                self.stamp_revision(task);
            }
            let decision = ManualDecision {
                action: order.action,
                user: order.by.clone(),
                note: order.note.clone(),
                fault,
            };
            let record = self.edit(task);
            record.resolve(verdict, ResolvedBy::Person(Box::new(decision)));
            record.masked_outputs.retain(|name| !order.outputs.contains_key(name));
        }
        self.reopen(now);
    }
}
