//! What users do to a run. After each of these, the run works out all of its tasks' states afresh.

use super::Run;
use crate::{Now, RunError, TaskId, Verdict};
use finback_api::TaskOverride;
use finback_core::{TaskAction, TaskState};
use finback_workflow::{Action, nearest};

impl Run {
    pub(crate) fn cancel(&mut self, skip_cleanup: bool, now: Now) {
        // A held run may have cleaned up already.
        self.record.skip_cleanup |= skip_cleanup || self.record.held;
        self.record.cancel_requested = true;
        self.place_all(now);
    }

    pub(crate) fn release(&mut self, now: Now) {
        self.record.held = false;
        self.place_all(now);
    }

    /// Has the engine queue its tasks anew, since what they accept has changed.
    pub(crate) fn requeue(&mut self, now: Now) {
        self.place_all(now);
    }

    pub fn has_grave_failures(&self) -> bool {
        self.grave_failures > 0
    }

    pub fn named(&self, name: &str) -> Result<TaskId, RunError> {
        self.find(name).ok_or_else(|| {
            let names: Vec<_> = self.tasks().take(5000).map(|task| self.name_of(task)).collect();
            let run = self.record.id;
            RunError::NoTask(match nearest(name, names.iter().map(|name| &**name)) {
                Some(near) => format!("run {run} has no task `{name}`; did you mean `{near}`?"),
                None => format!("run {run} has no task `{name}`; `finback status {run}` lists them"),
            })
        })
    }

    /// Gives a fresh start to every task that ended without success, and to `also`, which must have been
    /// [recalled](Self::recall). No attempt may be unsettled.
    pub(crate) fn retry(&mut self, also: &[TaskId], now: Now) {
        let parts: Vec<_> = self.plan.spec.workflow.indices().flat_map(|task| self.parts_of(task)).collect();
        for task in parts {
            let is_tolerated = self.plan.settings(task.task).allow_failure;
            let Some(record) = self.task_record(task) else { continue };
            let is_mended = || record.terms.is_some_and(|terms| terms != self.terms(task));
            match record.verdict {
                Some(Verdict::Failed | Verdict::Cancelled)
                    if record
                        .attempts
                        .last()
                        .and_then(|it| it.late.as_ref())
                        .is_some_and(|late| late.succeeded) =>
                {
                    self.edit(task).verdict = Some(Verdict::Succeeded);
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

    /// Checks that a ruling can be made, and gives the tasks that it is about.
    pub(crate) fn subjects(&self, ruling: &TaskOverride) -> Result<Vec<TaskId>, RunError> {
        let named = self.named(&ruling.task)?;
        let refuse = |why: String| Err(RunError::Refused(format!("task `{}` {why}", ruling.task)));
        let mut tasks: Vec<_> =
            if self.item_counts(named).is_some() { self.items_of(named.task).collect() } else { vec![named] };
        if ruling.action == TaskAction::MarkSucceeded {
            tasks.retain(|&task| self.state_of(task) != TaskState::Succeeded);
            if tasks.is_empty() && !ruling.outputs.is_empty() {
                return refuse(
                    "has succeeded, so its outputs stand; `finback retry --from` runs it again".into(),
                );
            }
            self.check_no_cleanup(self.below(named))?;
            return if tasks.iter().any(|&task| self.state_of(task).is_on_a_worker()) {
                refuse("is running; wait for it, or cancel the run".into())
            } else {
                Ok(tasks)
            };
        }
        if !matches!(self.plan.task(named.task).action, Action::Approval(_)) {
            return refuse("is no approval; `finback mark` declares any task a success".into());
        }
        tasks.retain(|&task| self.asks_approval(task));
        match self.state_of(named) {
            _ if !tasks.is_empty() => Ok(tasks),
            TaskState::Waiting => refuse("does not ask for approval yet".into()),
            state => refuse(format!("asks for no approval, since it is over: {state}")),
        }
    }

    pub(crate) fn rule(&mut self, tasks: &[TaskId], ruling: &TaskOverride, now: Now) {
        let (verdict, deed) = match ruling.action {
            TaskAction::Approve => (Verdict::Succeeded, "approved"),
            TaskAction::Reject => (Verdict::Failed, "rejected"),
            TaskAction::MarkSucceeded => (Verdict::Succeeded, "marked as succeeded"),
        };
        let deed = ruling.by.as_ref().map_or(deed.into(), |user| format!("{deed} by {user}"));
        let reason = ruling.note.as_ref().map_or(deed.clone(), |note| format!("{deed}: {note}"));
        for &task in tasks {
            let mut outputs = self.task_record(task).map(|record| record.outputs.clone()).unwrap_or_default();
            outputs.extend(ruling.outputs.clone());
            self.change_outputs(task, |record| record.shelve_results());
            let reason = self
                .take_outputs(task, outputs)
                .err()
                .map_or(reason.clone(), |fault| format!("{reason}; {fault}"));
            self.end_wait(task, now);
            if self.latest_attempt(task).is_none() {
                self.stamp_revision(task);
            }
            let record = self.edit(task);
            record.verdict = Some(verdict);
            record.reason = Some(reason);
            record.stopped_by_person = ruling.action == TaskAction::Reject;
            record.masked_outputs.retain(|name| !ruling.outputs.contains_key(name));
        }
        self.reopen(now);
    }
}
