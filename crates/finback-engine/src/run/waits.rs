//! Pauses, time limits, and the tasks that only wait: for a file, a person or another run.

use super::node::Phase;
use super::{CallOutcome, Effect, Run};
use crate::day::{Finding, Wanted};
use crate::history::Day;
use crate::runs::backlog::Step;
use crate::runs::memory::Growth;
use crate::{CallState, Reason};
use crate::{Due, Now, Pause, TaskId};
use finback_core::TaskState;
use finback_core::time::Tick;
use finback_wire::Work;
use finback_workflow::expression::{Escape, Value};
use finback_workflow::{Action, Awaited, Variables, limits};
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use std::cmp::Reverse;
use std::time::Duration;

/// The pause between two looks for a file is a tenth of the wait so far, within these. It is longer while a worker
/// watches for the file.
const MIN_LOOK_PAUSE: Duration = Duration::from_millis(500);
const MAX_LOOK_PAUSE: Duration = Duration::from_secs(15);
/// After a restart, workers and files get this long to show up before a limit that has passed takes effect.
const RESTART_GRACE: Duration = Duration::from_secs(10);
const QUESTION_CHARS: usize = 2000;
/// The engine comes back for further timers, so that no run can hold it up.
const TIMERS_AT_ONCE: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Pause(TaskId, Timestamp),
    /// The time limit of the wait that began at this time.
    Limit(TaskId, Timestamp),
    Deadline,
}

impl Run {
    pub(crate) fn next_timer(&self) -> Option<Tick> {
        self.timers.peek().map(|&Reverse((at, _))| at)
    }

    /// Fires the timers that are due, and returns how many those were.
    pub(crate) fn fire_timers(&mut self, now: Now) -> usize {
        for count in 0..TIMERS_AT_ONCE {
            let Some(&Reverse((_, timer))) = self.timers.peek().filter(|Reverse((at, _))| *at <= now.tick)
            else {
                return count;
            };
            self.timers.pop();
            let unfinished = |task| self.task_record(task).filter(|_| !self.state_of(task).is_final());
            match timer {
                Timer::Pause(task, end)
                    if unfinished(task).is_some_and(|it| it.pause == Pause::Until(end)) =>
                {
                    self.edit(task).pause = Pause::Over;
                    self.recompute_state(task, now);
                }
                Timer::Limit(task, since) if unfinished(task).is_some_and(|it| it.since == Some(since)) => {
                    self.reach_limit(task, now);
                }
                Timer::Deadline if !self.record.state.is_final() => {
                    self.record.overdue = true;
                    self.output.effects.push(Effect::Overdue);
                }
                _ => {}
            }
        }
        TIMERS_AT_ONCE
    }

    /// Words an approval's question, and returns it. The task fails if an expression does.
    pub(crate) fn ask(&mut self, task: TaskId, now: Now) -> Option<String> {
        let (Action::Approval(question), true) = (&self.plan.task(task.task).action, self.is_due(task))
        else {
            return None;
        };
        if self.task_record(task).is_some_and(|record| record.question.is_some()) {
            return None;
        }
        let worded = self.scope(task).render("approval", question, Escape::None);
        let worded = worded.map_err(|fault| self.fail(task, Reason::EvaluationFailed(fault), now)).ok()?;
        let question: String = worded.trim().chars().take(QUESTION_CHARS).collect();
        if self.output_bytes + question.len() > limits::RUN_OUTPUT_BYTES {
            let limit = limits::RUN_OUTPUT_BYTES >> 20;
            let reason = format!(
                "the run's outputs and questions are over the limit of {limit} MiB; ask in fewer words"
            );
            self.fail(task, Reason::EvaluationFailed(reason), now);
            return None;
        }
        self.change_outputs(task, |record| record.question = Some(question.as_str().into()));
        Some(question)
    }

    /// What a `wait_for_run` waits for. `zone` is that of the other workflow, if it has one.
    pub(crate) fn awaited_day(&self, task: TaskId, zone: Option<&TimeZone>) -> Result<(Day, Wanted), String> {
        let Action::WaitForRun(wait) = &self.plan.task(task.task).action else {
            return Err("it waits for no run".into());
        };
        let scope = self.scope(task);
        let own = self.plan.spec.due.time().ok_or("its run has no scheduled time")?;
        let zone = zone.unwrap_or(own.time_zone());
        let named =
            wait.date.as_ref().map(|date| date.evaluate(&scope).and_then(|value| Ok(value.moment()?)));
        let named = named.transpose().map_err(|fault| format!("in `date`: {fault}"))?;
        let date = named.as_ref().map_or(Ok(self.plan.spec.due.date), Value::date)?;
        let wanted = match (&wait.awaited, named) {
            (Awaited::SoFar, Some(Value::Time(time))) => Wanted::FiringOrDay(time.timestamp()),
            (Awaited::SoFar, _) => Wanted::UpTo(own.timestamp()),
            (Awaited::WholeDay, _) => Wanted::WholeDay,
            (Awaited::AnyRun, _) => Wanted::AnyRun,
            (Awaited::Firing(at), _) => {
                let mut text = scope.render("at", at, Escape::None)?;
                let on_the_clock =
                    ["%H:%M", "%H:%M:%S"].iter().find_map(|form| Time::strptime(form, text.trim()).ok());
                if let Some(time) = on_the_clock {
                    text = date.to_datetime(time).to_string();
                }
                let time =
                    Due::parse(&text, zone).map_err(|fault| format!("in `at`: {fault} or 02:00"))?.time();
                Wanted::Firing(time.ok_or("in `at`: the time is out of range")?.timestamp())
            }
        };
        let date = match wanted {
            Wanted::Firing(time) | Wanted::FiringOrDay(time) => zone.to_datetime(time).date(),
            _ => date,
        };
        Ok((Day { workflow: wait.workflow.clone(), date }, wanted))
    }

    pub(crate) fn take_finding(&mut self, task: TaskId, finding: Finding, now: Now) {
        if !self.is_due(task) {
            return;
        }
        match finding {
            Finding::Met(run) => {
                let outcome = CallOutcome::Success { outputs: Variables::new(), artifacts: Vec::new() };
                self.call_ended(task, run, outcome, now);
            }
            Finding::Missing(text) => {
                if self.task_record(task).is_none_or(|record| record.missing.as_ref() != Some(&text)) {
                    self.edit(task).missing = Some(text);
                }
            }
            Finding::Hopeless(reason) => self.fail(task, Reason::FiringMissing(reason.to_string()), now),
        }
    }

    /// The task has looked for its file in vain.
    pub(super) fn look_again(&mut self, task: TaskId, is_watched: bool, now: Now) {
        let pause = if is_watched { Work::WATCH_FOR } else { self.pause_between_looks(task, now) };
        self.node_mut(task).is_watched = is_watched;
        self.edit(task).pause = Pause::Until(now.wall_in(pause));
        self.recompute_and_propagate(task, now);
    }

    pub(crate) fn is_watched(&self, task: TaskId) -> bool {
        self.has(task) && self.node(task).is_watched && self.node(task).phase == Phase::Paused
    }

    /// The worker has stopped watching for the file, so the task looks as soon as it would have without the watch.
    pub(crate) fn end_watch(&mut self, task: TaskId, now: Now) {
        let Pause::Until(end) = self.edit(task).pause else { return };
        let since_look = Work::WATCH_FOR.saturating_sub(now.until(end));
        let pause = self.pause_between_looks(task, now).saturating_sub(since_look);
        self.node_mut(task).is_watched = false;
        self.edit(task).pause = if pause.is_zero() { Pause::Over } else { Pause::Until(now.wall_in(pause)) };
        self.recompute_state(task, now);
    }

    fn pause_between_looks(&self, task: TaskId, now: Now) -> Duration {
        let since = self.task_record(task).and_then(|record| record.since);
        let waited = since.map_or(Duration::ZERO, |since| now.since(since));
        (waited / 10).clamp(MIN_LOOK_PAUSE, MAX_LOOK_PAUSE)
    }

    /// Begins a task that is due, unless it must first sit out a pause.
    pub(super) fn pause_or_begin(&mut self, id: TaskId, now: Now) -> Phase {
        let record = self.task_record(id);
        let pause = record.map_or(Pause::NotBegun, |record| record.pause);
        // Only a task that looks for a file pauses while its time limit runs.
        let is_between_looks = record.is_some_and(|record| record.since.is_some());
        let length = match is_between_looks {
            true if self.node(id).is_watched => Work::WATCH_FOR,
            true => MAX_LOOK_PAUSE,
            false => self.pause_before_attempt(id),
        };
        let end = match pause {
            Pause::NotBegun if !length.is_zero() && !is_between_looks => {
                self.edit(id).pause = Pause::Until(now.wall_in(length));
                now.wall_in(length)
            }
            Pause::Until(end) => end,
            Pause::NotBegun | Pause::Over => return self.begin(id, now),
        };
        // A clock that was set back must not stretch the pause.
        self.timers.push(Reverse((now.tick + now.until(end).min(length), Timer::Pause(id, end))));
        if is_between_looks {
            self.arm_limit(id, now);
        }
        Phase::Paused
    }

    pub(super) fn watch_call(&mut self, task: TaskId, now: Now) -> Phase {
        self.arm_limit(task, now);
        if self.call_to_stop(task).is_some() {
            self.output.steps.push(Step::StopCall(task));
        }
        Phase::Running
    }

    pub(super) fn arm_deadline(&mut self, now: Now) {
        if let Some(deadline) =
            self.plan.spec.workflow.deadline.filter(|_| !self.record.overdue && !self.record.state.is_final())
        {
            let left = deadline.saturating_sub(now.since(self.record.created_at));
            self.timers.push(Reverse((now.tick + left, Timer::Deadline)));
        }
    }

    pub(super) fn delay_overdue_limits(&mut self, now: Now) {
        let timers = std::mem::take(&mut self.timers).into_iter().map(|Reverse((at, timer))| match timer {
            Timer::Limit(task, _) if at <= now.tick => {
                Reverse((at + self.limit(task).unwrap_or_default().min(RESTART_GRACE), timer))
            }
            _ => Reverse((at, timer)),
        });
        self.timers = timers.collect();
    }

    fn begin(&mut self, id: TaskId, now: Now) -> Phase {
        self.node_mut(id).is_watched = false;
        self.arm_limit(id, now);
        match self.plan.task(id.task).action {
            Action::Call(_) if id.item.is_some() => self.await_engine(Step::expand(id, Growth::FurtherCall)),
            Action::Call(_) => self.await_engine(Step::expand(id, Growth::Call)),
            Action::WaitForRun(_) => self.await_engine(Step::WaitForRun(id)),
            Action::Approval(_) => {
                if self.task_record(id).is_none_or(|record| record.question.is_none()) {
                    self.output.steps.push(Step::AskApproval(id));
                }
                Phase::Due
            }
            _ if self.needs_lookup(id) => self.await_engine(Step::LookUp(id)),
            Action::Script(_) | Action::Argv(_) | Action::Kind(_) | Action::Function(_) => {
                self.output.queued.push(id);
                Phase::Queued
            }
        }
    }

    fn only_waits(&self, id: TaskId) -> bool {
        self.plan.task(id.task).action.only_waits()
    }

    pub(super) fn end_wait(&mut self, id: TaskId, now: Now) {
        if let Some(since) =
            self.task_record(id).and_then(|record| record.since).filter(|_| self.only_waits(id))
        {
            let record = self.edit(id);
            record.waited = Some(Box::new((since, now.wall.max(since))));
            record.missing = None;
        }
    }

    /// How long the master lets the task wait. The timeout of an attempt is its worker's business.
    fn limit(&self, id: TaskId) -> Option<Duration> {
        let settings = self.plan.settings(id.task);
        if self.only_waits(id) { settings.timeout } else { settings.queue_timeout }
    }

    fn arm_limit(&mut self, id: TaskId, now: Now) {
        let limit = self.limit(id);
        if limit.is_none() && !self.only_waits(id) {
            return;
        }
        let since = self
            .task_record(id)
            .and_then(|record| record.since)
            .unwrap_or_else(|| *self.edit(id).since.insert(now.wall));
        if let Some(limit) = limit.filter(|_| !std::mem::replace(&mut self.node_mut(id).is_armed, true)) {
            self.timers
                .push(Reverse((now.tick + limit.saturating_sub(now.since(since)), Timer::Limit(id, since))));
        }
    }

    fn reach_limit(&mut self, task: TaskId, now: Now) {
        let limit = self.limit(task).unwrap_or_default();
        let state = self.state_of(task);
        // A worker may be saving up room for the task, and must learn that it need not.
        self.must_requeue |=
            state == TaskState::Queued && self.plan.settings(task.task).resources != Default::default();
        if self.task_record(task).is_some_and(|record| record.live_call().is_some()) {
            if let Some(called) = &mut self.edit(task).called {
                called.state = CallState::TimedOut(Reason::TimedOut(limit));
            }
            self.output.steps.push(Step::StopCall(task));
        } else if state.is_on_a_worker() {
            // If the task comes back from its worker, the timer is set again.
            self.node_mut(task).is_armed = false;
        } else if self.only_waits(task) {
            self.fail(task, Reason::WaitTimedOut(limit), now);
        } else {
            self.fail(task, Reason::QueueTimedOut(limit), now);
        }
    }

    /// Whether the engine must queue the run's tasks anew, now that its timers have fired. It says so only once.
    pub(crate) fn take_requeue(&mut self, now: Now) -> bool {
        // Working out all tasks afresh would put off the timers that are still due.
        self.next_timer().is_none_or(|due| due > now.tick) && std::mem::take(&mut self.must_requeue)
    }
}
