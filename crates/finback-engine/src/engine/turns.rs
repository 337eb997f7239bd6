//! Doing what runs ask of the engine, a bounded amount at a time.
//!
//! Effort is counted in bytes gone through. Timers, the backlog and dispatching each get a budget of it for every batch,
//! and leave the rest to the next. So a batch is small enough to store quickly, and heartbeats and users are answered
//! in between.

use super::Engine;
use crate::backlog::{Expansion, Step, Turn};
use crate::memory::Growth;
use crate::run::Effect;
use crate::{Now, TaskId};
use finback_core::RunId;

/// What any step or firing is taken to cost, with the row that it writes.
pub(super) const STEP_EFFORT: usize = 1 << 10;

impl Engine {
    pub(super) fn spend(&mut self, effort: usize) {
        self.effort += effort as u64;
    }

    /// Whether a whole budget has been spent since `effort` had this value.
    pub(super) fn has_spent_budget(&self, since: u64) -> bool {
        self.effort - since > self.memory.limits.effort
    }

    /// A list and not calls, since one run's end can end any number of others.
    pub(super) fn apply_effects(&mut self, now: Now) {
        while let Some((id, effect)) = self.effects.pop_front() {
            let record = &self.runs[&id].run.record;
            match effect {
                None if record.is_open() => {}
                None => self.run_closed(id, now),
                Some(Effect::Overdue) => self.alert_overdue(id, now),
                Some(Effect::Ended) if !record.state.is_final() => {}
                Some(Effect::Ended) => {
                    *self.ended.runs.entry(record.state).or_default() += 1;
                    self.change_run(id, |run| run.record.failure = crate::view::first_failure(run));
                    self.touch_day_of(id);
                    self.alert_ended(id, now);
                    self.report_to_caller(id, now);
                }
            }
        }
    }

    pub(super) fn work_off_backlog(&mut self, now: Now) {
        let began = self.effort;
        while !self.has_spent_budget(began)
            && let Some(turn) = self.backlog.next(&mut self.memory)
        {
            self.spend(STEP_EFFORT);
            self.take_step(turn, now);
            self.apply_effects(now);
        }
    }

    fn take_step(&mut self, Turn { run: id, step, room }: Turn, now: Now) {
        match step {
            Step::Open(task) => drop(self.open_task(id, task, room, now)),
            Step::Expand(expansion) => {
                let needed = match expansion.growth {
                    Growth::Items => self.open_task(id, expansion.task, room, now),
                    Growth::Call | Growth::FurtherCall => self.start_call(id, expansion.task, room, now),
                };
                if let Some(bytes) = needed {
                    self.backlog.put_back(self.memory.place_of(id), Expansion { bytes, ..expansion });
                }
            }
            Step::Promote(task) => self.backlog.promote(self.memory.place_of(id), task),
            Step::StopCall(task) => self.stop_call(id, task, now),
            Step::TellCaller => self.tell_caller(id, now),
            Step::WaitForRun(task) => self.await_day(id, task, now),
            Step::Settle(task, finding) => self.change_run(id, |run| run.take_finding(task, finding, now)),
            Step::AskApproval(task) => self.alert_approval(id, task, now),
        }
    }

    /// Returns the memory that its items need, if that is more than `room`.
    fn open_task(&mut self, id: RunId, task: TaskId, room: usize, now: Now) -> Option<usize> {
        let labels = self.runs[&id].run.wants_worker_names(task);
        let names = labels.map(|labels| self.worker_names(labels)).unwrap_or_default();
        self.change_run(id, |run| run.open(task, names, room, now))
    }
}
