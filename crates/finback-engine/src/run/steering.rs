//! What users do to a run. After each of these, the run works out all of its tasks' states afresh.

use super::Run;
use crate::{Now, Pause, RunError, TaskId, TaskRecord, Verdict};
use finback_protocol::api::{Ruling, TaskAction, TaskState};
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

    /// Refuses if one of these is clean-up that may be running. What it cleans up after must not start beside it.
    pub(crate) fn check_no_cleanup(&self, tasks: impl IntoIterator<Item = TaskId>) -> Result<(), RunError> {
        tasks.into_iter().find(|&id| self.is_cleanup(id) && self.is_busy(id)).map_or(Ok(()), |task| {
            Err(RunError::Refused(format!(
                "the clean-up task `{}` may be running; try again when it has ended",
                self.name_of(task)
            )))
        })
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

    /// The task and all that is below it.
    pub fn from_here_down(&self, start: TaskId) -> Vec<TaskId> {
        let mut is_below = vec![false; self.slots.len()];
        let mut tasks = vec![start];
        tasks.extend(self.items_of(start.task).filter(|_| start.item.is_none()));
        for &task in self.plan.graph.order() {
            if self.plan.task(task).needs.iter().any(|&need| need == start.task || is_below[need.get()]) {
                is_below[task.get()] = true;
                tasks.extend(std::iter::once(task.into()).chain(self.items_of(task)));
            }
        }
        tasks
    }

    /// Gives a fresh start to every task that ended without success, and to `also`, which must have been
    /// [recalled](Self::recall). No attempt may be unsettled.
    pub(crate) fn retry(&mut self, also: &[TaskId], now: Now) {
        for task in self.tasks().collect::<Vec<_>>() {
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
                    self.reset(task, true)
                }
                // A wait that a cancel cut short begins anew.
                None if record.since.is_some() && self.state_of(task).is_final() => {
                    self.edit(task).since = None
                }
                _ => {}
            }
        }
        also.iter().for_each(|&task| self.reset(task, false));
        (self.record.cancel_requested, self.record.skip_cleanup) = (false, false);
        self.record.held &= !self.record.state.is_final();
        self.reopen(now);
    }

    pub fn asks_approval(&self, id: TaskId) -> bool {
        matches!(self.plan.task(id.task).action, Action::Approval(_))
            && self.is_due(id)
            && !self.must_open(id)
    }

    /// Checks that a ruling can be made, and gives the tasks that it is about.
    pub(crate) fn subjects(&self, ruling: &Ruling) -> Result<Vec<TaskId>, RunError> {
        let named = self.named(&ruling.task)?;
        let refuse = |why: String| Err(RunError::Refused(format!("task `{}` {why}", ruling.task)));
        let mut tasks: Vec<_> =
            if self.item_counts(named).is_some() { self.items_of(named.task).collect() } else { vec![named] };
        if ruling.action == TaskAction::MarkSucceeded {
            tasks.retain(|&task| self.state_of(task) != TaskState::Succeeded);
            self.check_no_cleanup(
                self.from_here_down(named).into_iter().filter(|below| below.task != named.task),
            )?;
            return match tasks.iter().any(|&task| self.state_of(task).is_on_a_worker()) {
                true => refuse("is running; wait for it, or cancel the run".into()),
                false => Ok(tasks),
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

    pub(crate) fn rule(&mut self, tasks: &[TaskId], ruling: &Ruling, now: Now) {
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
            let reason = self
                .take_outputs(task, outputs)
                .err()
                .map_or(reason.clone(), |fault| format!("{reason}; {fault}"));
            self.end_wait(task, now);
            let record = self.edit(task);
            (record.verdict, record.reason) = (Some(verdict), Some(reason));
        }
        self.reopen(now);
    }

    fn is_busy(&self, id: TaskId) -> bool {
        self.state_of(id).is_on_a_worker() || self.latest_attempt(id).is_some_and(|attempt| attempt.unsettled)
    }

    fn is_cleanup(&self, id: TaskId) -> bool {
        self.plan.task(id.task).flow().when.cleans_up()
    }

    /// Keeps the task's history. With `resumes`, a run that it called goes on where it stopped.
    fn reset(&mut self, task: TaskId, resumes: bool) {
        if self.task_record(task).is_none() {
            return;
        }
        let earlier = std::mem::take(self.edit(task));
        self.output_bytes -= earlier.output_bytes();
        let TaskRecord { attempts, items, called, .. } = earlier;
        let called = called.filter(|called| resumes && called.terms == self.call_terms(task));
        let pause = if attempts.is_empty() { Pause::NotBegun } else { Pause::Over };
        *self.edit(task) = TaskRecord { pause, attempts, items, called, ..TaskRecord::default() };
        self.slot_mut(task).plain_success = false;
    }

    /// Clean-up that has run or begun is due again if something above it is to run again.
    fn reopen(&mut self, now: Now) {
        let (before, finished_at, breaks) =
            (self.record.state, self.record.finished_at, self.record.breaks.len());
        self.place_all(now);
        let plan = self.plan.clone();
        for &task in plan.graph.order().iter().filter(|&&task| plan.task(task).flow.is_some()) {
            let id = TaskId::from(task);
            let is_marked = self
                .task_record(id)
                .is_some_and(|it| it.verdict == Some(Verdict::Succeeded) && it.reason.is_some());
            let parts = self.items_of(task).chain([id]);
            if !is_marked
                && self.is_cleanup(id)
                && self.slot(id).unmet > 0
                && !parts.clone().any(|id| self.is_busy(id))
            {
                parts.for_each(|id| self.reset(id, false));
            }
        }
        self.place_all(now);
        if self.record.state == before {
            self.record.finished_at = finished_at;
            self.record.breaks.truncate(breaks);
        }
    }
}
