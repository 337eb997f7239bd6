//! What the end of a run means for the workflows that run after it, and for deadlines.

use super::Engine;
use crate::history::{DeadlineQuestion, PeriodQuestion, PeriodVerdict, Timetable};
use crate::runs::budget::STEP_EFFORT;
use crate::store::Topic;
use crate::triggers::{Deadlines, HIDDEN_FAULT, PeriodKey, success_payload};
use crate::{Cause, Due, NewEvent, Now, Run};
use finback_core::{RunId, RunState};
use finback_workflow::expression::Json;
use finback_workflow::triggers::{Decision, Trigger};
use finback_workflow::{Name, Workflow};
use jiff::Timestamp;
use std::ops::Range;
use std::sync::Arc;

/// A larger payload is stored only for the followers that name some of it.
const SMALL_PAYLOAD_BYTES: usize = 8 << 10;

/// What keeps a period from being judged.
pub(super) struct Holdup {
    /// The period is looked at again when something happens to this workflow.
    workflow: Name,
    pub text: String,
}

impl Engine {
    /// Gives a success to the workflows that run after its own.
    pub(super) fn pass_on_success(&mut self, id: RunId, now: Now) {
        let record = &self.runs[id].record;
        let end = record.breaks.len() + 1;
        if !record.counts_for_its_time() || record.end_passed_on == end {
            return;
        }
        let followers = self.registry.followers(&record.workflow);
        if followers.is_empty() {
            return;
        }
        let is_repeat = self.runs.change(id, |run| std::mem::replace(&mut run.record.end_passed_on, end)) > 0;
        let record = self.runs[id].record.clone();
        // Followers in other projects are told less.
        let mut successes = [None, None];
        for workflow in followers.into_iter().map(|definition| definition.workflow) {
            match self.period_of(&workflow, &self.runs[id]) {
                Some(key) if record.no_downstream => self.periods.give_up(&key, Timestamp::MAX),
                Some(key) => self.periods.add(key, now),
                None => {}
            }
            let follows_each = |it: &&Trigger| {
                it.after().is_some_and(|it| it.per.is_none() && it.workflows.contains(&record.workflow))
            };
            let mut triggers = workflow.triggers.iter().filter(follows_each).peekable();
            if record.no_downstream || triggers.peek().is_none() {
                continue;
            }
            let is_own = *workflow.project() == record.workflow.project;
            let (cause, payload) = successes[usize::from(is_own)]
                .get_or_insert_with(|| self.describe_success(id, is_repeat, is_own))
                .clone();
            let is_wanted = triggers.any(Trigger::has_expressions) || payload.bytes() <= SMALL_PAYLOAD_BYTES;
            let payload = if is_wanted { payload } else { Arc::new(Json::Null) };
            let due = self.runs[id].plan.spec.due.clone();
            self.take_event(NewEvent::new(&workflow, cause, due, payload, now), now);
        }
    }

    fn describe_success(&mut self, id: RunId, is_repeat: bool, is_own: bool) -> (Cause, Arc<Json>) {
        let run = &self.runs[id];
        let outputs = run.outputs();
        let fault = outputs.as_ref().err().map(|fault| if is_own { fault } else { HIDDEN_FAULT }.to_owned());
        let cause = Cause::Success {
            workflow: run.record.workflow.clone(),
            run: id,
            lane: run.record.lane,
            is_repeat,
            fault,
        };
        let payload = success_payload(run, outputs.unwrap_or_default(), is_own);
        self.runs.charge(id);
        (cause, Arc::new(payload))
    }

    /// Has the periods looked at that this run or backfill has held up.
    pub(super) fn release_periods(&mut self, id: RunId) {
        let run = &self.runs[id];
        let Some(name) = run.stored_workflow() else { return };
        self.periods.release(name);
        let Some(time) = run.record.time().filter(|_| run.record.counts_for_its_time()) else { return };
        for follower in self.registry.followers(name) {
            if let Some(key) = self.period_of(&follower.workflow, run) {
                self.periods.touch(&key);
            }
        }
        // Whoever runs a period by hand has decided not to wait for what it lacks.
        if let Some((_, per)) =
            run.plan.spec.workflow.periodic().filter(|_| run.record.state == RunState::Succeeded)
            && let Some(times) =
                self.registry.timetable(name).and_then(|timetable| timetable.period_of(per, time))
        {
            self.periods.give_up(&(name.to_owned(), times.start), run.record.created_at);
        }
    }

    /// The follower's period that this run is in, if it waits for whole periods of the run's workflow.
    fn period_of(&self, follower: &Workflow, run: &Run) -> Option<PeriodKey> {
        let record = &run.record;
        let (_, per) = follower.periodic().filter(|(after, _)| after.workflows.contains(&record.workflow))?;
        let source = self.registry.timetable(&record.workflow)?;
        let time = source.counted_time(run.plan.spec.due.date, record.time()?, record.lane);
        let times = self.registry.timetable(&follower.name)?.period_of(per, time)?;
        Some((follower.name.clone(), times.start))
    }

    /// `None` if the workflow has no period with this start any more.
    pub(super) fn period_question(&self, (name, start): &PeriodKey) -> Option<PeriodQuestion> {
        let timetable = self.registry.timetable(name)?;
        let (_, per) = timetable.workflow.periodic()?;
        let times = timetable.period_of(per, *start).filter(|times| times.start == *start)?;
        Some(PeriodQuestion { timetable, times })
    }

    pub(super) fn ask_for_periods(&mut self) {
        let began = self.runs.budget.mark();
        while self.maintenance.is_none()
            && !self.runs.budget.is_spent_since(began)
            && let Some(key) = self.periods.take_outdated()
        {
            self.runs.budget.spend(STEP_EFFORT);
            let Some(question) = self.period_question(&key) else {
                self.periods.remove(&key);
                continue;
            };
            if let Some(holdup) = self.holdup(&question.timetable, &question.times) {
                self.periods.hold_up(key, holdup.workflow);
            } else {
                self.periods.ask(key);
                self.ask(Topic::Period(question));
            }
        }
    }

    /// Runs far upstream count too, or a week would run again after each day of a backfill.
    pub(super) fn holdup(&self, timetable: &Timetable, times: &Range<Timestamp>) -> Option<Holdup> {
        let own_name = &timetable.workflow.name;
        if self.schedules.is_paused(own_name) {
            return Some(Holdup { workflow: own_name.clone(), text: "the workflow to be resumed".into() });
        }
        timetable.upstream().into_iter().find_map(|name| {
            let is_known = self.projects.may_use(&own_name.project, name);
            let text = match self.runs.unfinished_within(name, times).map(|run| &run.record) {
                Some(record) if record.version.is_none() => format!("the backfill {} of `{name}`", record.id),
                Some(record) => format!("run {} of `{name}`", record.id),
                None if self.periods.may_start(name, times) => {
                    format!("a run of `{name}` that is yet to start")
                }
                None => return None,
            };
            let text = if is_known { text } else { "a run further upstream, in another project".into() };
            Some(Holdup { workflow: name.to_owned(), text })
        })
    }

    /// There is no `verdict` if the store has failed.
    pub(super) fn period_judged(
        &mut self,
        question: &PeriodQuestion,
        verdict: Option<PeriodVerdict>,
        now: Now,
    ) {
        let PeriodQuestion { timetable, times } = question;
        let key = (timetable.workflow.name.clone(), times.start);
        if !self.periods.answered(&key) {
            return;
        }
        let is_settled = self.maintenance.is_none() && self.holdup(timetable, times).is_none();
        let refusal = match verdict.filter(|_| is_settled) {
            None => return self.periods.touch(&key),
            Some(PeriodVerdict::NotBefore(time)) => return self.periods.put_off(&key, Some(time)),
            Some(PeriodVerdict::Waiting(_)) => return self.periods.put_off(&key, None),
            Some(PeriodVerdict::BehindEvents(source)) if self.events.waiting(&source) == 0 => {
                return self.periods.touch(&key);
            }
            Some(PeriodVerdict::BehindEvents(source)) => return self.periods.hold_up(key, source),
            Some(PeriodVerdict::Void(reason)) => Some(Decision::Ignore(reason)),
            Some(PeriodVerdict::Whole) => None,
        };
        let (Some(since), Some((_, per))) = (self.periods.remove(&key), timetable.workflow.periodic()) else {
            return;
        };
        let due = Due::new(times.start, &timetable.period_zone());
        let event =
            NewEvent::new(&timetable.workflow, Cause::Period(per, since), due, Arc::new(Json::Null), now);
        self.take_event(NewEvent { decision: refusal.unwrap_or(event.decision), ..event }, now);
    }

    pub(super) fn plan_deadline(&mut self, name: &Name) {
        if self.projects.has_triggers_off(&name.project) {
            self.deadlines.remove(name);
        } else if let (Some(definition), Some(record)) =
            (self.registry.get(name), self.schedules.record(name))
        {
            self.deadlines.plan(&definition.workflow, record);
        }
    }

    pub(super) fn ask_for_deadlines(&mut self, now: Now) {
        while let Some(name) = self.deadlines.take_due(now) {
            match self.deadline_question(&name, now) {
                Some(question) => self.ask(Topic::Deadline(question)),
                None => self.deadlines.answered(&name),
            }
        }
    }

    fn deadline_question(&self, name: &Name, now: Now) -> Option<DeadlineQuestion> {
        let timetable = self.registry.timetable(name)?;
        let times = Deadlines::times_to_check(&timetable.workflow, self.schedules.record(name)?, now)?;
        Some(DeadlineQuestion { timetable, times })
    }

    /// There is no `answer` if the store has failed.
    pub(super) fn deadline_checked(
        &mut self,
        question: &DeadlineQuestion,
        answer: Option<Option<String>>,
        now: Now,
    ) {
        let DeadlineQuestion { timetable, times } = question;
        let workflow = &timetable.workflow;
        self.deadlines.answered(&workflow.name);
        let checked_until = self.schedules.record(&workflow.name).and_then(|record| record.checked_until);
        if let Some(late) = answer.filter(|_| checked_until.is_some_and(|time| time <= times.start)) {
            self.schedules.checked(&workflow.name, times.end);
            if let (Some(late), Some(Ok(calendar))) = (late, workflow.due_by.as_ref().map(|it| it.calendar()))
            {
                self.alerts.deadline_missed(workflow, &calendar.show(times.end), late, now);
            }
        }
        self.plan_deadline(&workflow.name);
    }
}
