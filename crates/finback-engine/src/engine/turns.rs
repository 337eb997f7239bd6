//! Doing what runs ask of the engine: their effects at once, and their steps a bounded amount at a time.

use super::Engine;
use crate::calls::{CallingTask, Started};
use crate::day::{ScheduleState, Source};
use crate::requests::Job;
use crate::run::Effect;
use crate::runs::backlog::{Expansion, Step, Turn};
use crate::runs::budget::STEP_EFFORT;
use crate::runs::memory::Growth;
use crate::{Cancellation, CommandError, Now, Reason, TaskId};
use finback_core::{RunId, RunState};
use finback_workflow::{Action, Name};
use std::sync::Arc;

impl Engine {
    /// Effects are queued and not applied by recursion, since one run's end can end any number of others.
    pub(super) fn apply_effects(&mut self, now: Now) {
        while let Some((id, effect)) = self.runs.next_effect() {
            let record = &self.runs[id].record;
            match effect {
                Effect::Overdue => self.alerts.run_overdue(&self.runs[id], now),
                Effect::Ended if record.state.is_final() => self.run_ended(id, now),
                Effect::Closed if !record.is_open() => self.run_closed(id, now),
                Effect::Replaces => {
                    for other in self.runs.replaced_by(id) {
                        self.cancel(other, false, Some(Arc::new(Cancellation::Replaced(id))), now);
                    }
                }
                // The run has been reopened since.
                Effect::Ended | Effect::Closed => {}
            }
        }
    }

    /// Lets the runs go whose turn has come, as far as one budget reaches. Those that are replaced must not be among them.
    pub(super) fn admit_runs(&mut self, now: Now) {
        if !self.runs.admission.is_stirred() {
            return;
        }
        let began = self.runs.budget.mark();
        self.apply_effects(now);
        while !self.runs.budget.is_spent_since(began) && self.runs.admit_next(now) {
            self.apply_effects(now);
        }
    }

    fn run_closed(&mut self, id: RunId, now: Now) {
        self.release_periods(id);
        let name = self.runs[id].record.workflow.clone();
        self.events.wake(&name);
        self.schedules.start_next_owed(&name, &mut self.runs, &mut self.alerts, now);
    }

    fn run_ended(&mut self, id: RunId, now: Now) {
        self.runs.note_end(id);
        let run = &self.runs[id];
        let record = &run.record;
        let is_registered = self.registry.get(&record.workflow).is_some();
        let was_deleted = record.version.is_some() && !is_registered;
        let name = match record.version {
            None if is_registered => format!("{} (submitted)", record.workflow),
            _ => record.workflow.to_string(),
        };
        if record.state == RunState::Succeeded {
            let recovered = self.failures.run_succeeded(run);
            self.alerts.run_succeeded(run, &name, recovered, now);
            self.pass_on_success(id, now);
        } else if record.state == RunState::Failed {
            if !was_deleted {
                self.failures.run_failed(run);
            }
            self.alerts.run_failed(run, &name, now);
        }
        self.calls.run_ended(id, &mut self.runs, now);
    }

    pub(super) fn work_off_backlog(&mut self, now: Now) {
        self.admit_runs(now);
        let began = self.runs.budget.mark();
        while !self.runs.budget.is_spent_since(began)
            && let Some(turn) = self.runs.next_step()
        {
            self.runs.budget.spend(STEP_EFFORT);
            self.take_step(turn, now);
            self.apply_effects(now);
            self.admit_runs(now);
        }
    }

    fn take_step(&mut self, Turn { run: id, step, room }: Turn, now: Now) {
        match step {
            Step::Open(task) => {
                self.open_task(id, task, room, now);
            }
            Step::Expand(expansion) => {
                let needed = match expansion.growth {
                    Growth::Items => self.open_task(id, expansion.task, room, now),
                    Growth::Call | Growth::FurtherCall => self.start_call(id, expansion.task, room, now),
                };
                if let Some(bytes) = needed {
                    self.runs.put_back(id, Expansion { bytes, ..expansion });
                }
            }
            Step::Promote(task) => self.runs.promote(id, task),
            Step::LookUp(task) => self.lookups.push(id, task),
            Step::StopCall(task) => self.stop_call(id, task, now),
            Step::TellCaller => self.calls.tell_caller(id, &mut self.runs, now),
            Step::WaitForRun(task) => self.await_day(id, task, now),
            Step::Settle(task, finding) => self.runs.change(id, |run| run.take_finding(task, finding, now)),
            Step::EndWatch(task) => {
                if self.runs[id].is_watched(task) {
                    self.runs.change(id, |run| run.end_watch(task, now));
                }
            }
            Step::AskApproval(task) => {
                if let Some(question) = self.runs.change(id, |run| run.ask(task, now)) {
                    self.alerts.approval_asked(&self.runs[id], task, &question, now);
                }
            }
        }
    }

    /// Returns the memory that the task's items need, if that is more than `room`.
    fn open_task(&mut self, id: RunId, task: TaskId, room: usize, now: Now) -> Option<usize> {
        let names = match self.runs[id].wants_worker_names(task) {
            Some(labels) => {
                self.fleet.names_with(self.runs[id].project(), labels).into_iter().map(Into::into).collect()
            }
            None => Vec::new(),
        };
        self.runs.change(id, |run| run.open(task, names, room, now))
    }

    /// Returns the memory that the task's run needs, if that is more than `room`.
    fn start_call(&mut self, id: RunId, task: TaskId, room: usize, now: Now) -> Option<usize> {
        let caller = CallingTask { run: id, task };
        match self.calls.start(caller, room, &mut self.runs, &self.registry, now) {
            Started::Nothing => {}
            Started::NeedsRoom(bytes) => return Some(bytes),
            Started::Resume(child) => self.resume_call(caller, child, Vec::new(), now),
            Started::Load(child) => {
                let latest = self.runs[id].record.wants_latest;
                self.reopenings.push(Job::Resume { run: child, latest, from: None }, &mut self.outbox);
            }
            Started::TakeOver(child, from) => {
                self.reopenings
                    .push(Job::Resume { run: child, latest: true, from: Some(from) }, &mut self.outbox);
            }
        }
        None
    }

    fn stop_call(&mut self, id: RunId, task: TaskId, now: Now) {
        let run = &self.runs[id];
        // A called run that has left memory meanwhile has nothing to stop.
        if run.has(task)
            && let Some((child, cancellation)) = run.call_to_stop(task)
            && self.runs.get(child).is_some()
        {
            let skip_cleanup = run.record.skip_cleanup && self.runs[child].project() == run.project();
            self.cancel(child, skip_cleanup, cancellation, now);
        }
    }

    /// What a task that waits for the workflow must know of it.
    pub(super) fn source(&self, name: &Name) -> Source {
        match self.registry.timetable(name).zip(self.schedules.record(name)) {
            None => Source::Unknown,
            Some((timetable, _)) if timetable.is_empty() => Source::Unscheduled,
            Some((timetable, record)) => {
                Source::Scheduled(Box::new(ScheduleState { timetable, record: record.clone() }))
            }
        }
    }

    fn await_day(&mut self, id: RunId, task: TaskId, now: Now) {
        let run = &self.runs[id];
        let (Action::WaitForRun(wait), true) = (&run.plan.task(task.task).action, run.is_due(task)) else {
            return;
        };
        if !self.projects.may_use(run.project(), &wait.workflow) {
            let reason = Reason::FiringMissing(CommandError::NotShared(wait.workflow.clone()).to_string());
            return self.runs.change(id, |run| run.fail(task, reason, now));
        }
        let timetable = self.registry.timetable(&wait.workflow);
        let awaited = run.awaited_day(task, timetable.as_ref().and_then(|timetable| timetable.zone.as_ref()));
        self.runs.charge(id);
        match awaited {
            Ok((day, wanted)) => self.runs.watches.add(id, task, day, wanted),
            Err(fault) => self.runs.change(id, |run| run.fail(task, Reason::EvaluationFailed(fault), now)),
        }
    }
}
