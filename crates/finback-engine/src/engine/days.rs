//! Tasks that wait for another workflow's runs.

use super::{Engine, Lookup};
use crate::backlog::Step;
use crate::day::{DayAnswer, DayQuestion};
use crate::{Now, TaskId, Verdict};
use finback_core::RunId;
use finback_workflow::Action;

impl Engine {
    /// Answers [`Lookup::Day`].
    pub fn settle_day(&mut self, answer: DayAnswer) {
        for (run, task, finding) in self.watches.settle(answer) {
            self.backlog.push(self.memory.place_of(run), Step::Settle(task, finding));
        }
    }

    pub(super) fn await_day(&mut self, id: RunId, task: TaskId, now: Now) {
        let run = &self.runs[&id].run;
        let (Action::WaitForRun(wait), true) = (&run.plan.task(task.task).action, run.is_due(task)) else {
            return;
        };
        let zone = self.library.calendar(&wait.workflow).map(|calendar| &calendar.zone);
        let awaited = run.awaited_day(task, zone);
        self.effort += run.effort.take() as u64;
        match awaited {
            Ok((day, wanted)) => self.watches.add(id, task, day, wanted),
            Err(fault) => self.change_run(id, |run| run.decide(task, Verdict::Failed, fault, now)),
        }
    }

    /// The run has begun or ended.
    pub(super) fn touch_day_of(&mut self, id: RunId) {
        let spec = &self.runs[&id].run.plan.spec;
        if spec.version.is_some() {
            self.watches.touch(&spec.workflow.name, spec.due.date..=spec.due.date);
        }
    }

    /// The workflow has another schedule, or none, so a time may now lie on another day.
    pub(super) fn await_days_anew(&mut self, workflow: &str) {
        for (run, task) in self.watches.take_waiters(workflow) {
            self.backlog.push(self.memory.place_of(run), Step::WaitForRun(task));
        }
    }

    /// Must come last in a batch, so that the store has every run that the questions count on.
    pub(super) fn ask_about_days(&mut self) {
        for (day, wanted) in self.watches.take_outdated() {
            let source = self.library.source(&day.workflow);
            self.lookups.push(Lookup::Day(Box::new(DayQuestion { day, source, wanted })));
        }
    }
}
