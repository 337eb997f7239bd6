//! From events to runs. An event and its run are stored in one commit, so each starts exactly one.

use super::Engine;
use crate::runs::Origin;
use crate::runs::budget::STEP_EFFORT;
use crate::store::Topic;
use crate::triggers::{Arrived, MAX_WAITING_EVENTS, WaitingQuestion};
use crate::{
    Cause, CommandError, Edit, EventOutcome, EventRecord, NewEvent, Now, Reply, RunSpec, SkipReason,
};
use finback_core::Digest;
use finback_wire::ToWorker;
use finback_workflow::triggers::Decision;
use finback_workflow::{Name, Workflow};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// While a workflow has so many open runs, its events wait in the store, where they take no memory.
const MAX_OPEN_RUNS: usize = 1000;
const EVENTS_PER_QUESTION: usize = 100;
/// For so long after a restore, a file that is older than that may be one that has had its run.
const DOUBT_AFTER_RESTORE: Duration = Duration::from_secs(24 * 3600);

impl Engine {
    /// Takes a delivery or a replay.
    pub(super) fn offer(&mut self, event: NewEvent, now: Now) -> Result<Reply, CommandError> {
        let workflow = &self.registry.find(&event.record.workflow)?.workflow;
        if self.events.waiting(&workflow.name) >= MAX_WAITING_EVENTS {
            return Err(CommandError::TooManyEvents(MAX_WAITING_EVENTS));
        }
        let is_current = Arc::ptr_eq(workflow, &event.workflow);
        let event = if is_current { event } else { NewEvent::decided(workflow, event.record, event.payload) };
        Ok(Reply::Event(Box::new(self.take_event(event, now).status())))
    }

    /// Stores an event that the workflow's present version has decided, and starts its run unless that must wait.
    pub(super) fn take_event(&mut self, event: NewEvent, now: Now) -> EventRecord {
        let must_wait = event.needs_history()
            || self.events.waiting(&event.workflow.name) > 0
            || !self.may_start_now(&event.workflow.name);
        let NewEvent { mut record, payload, decision, .. } = event;
        let decision = self.unless_switched_off(&record, decision);
        record.id = self.events.next_id();
        record.outcome = EventOutcome::Waiting;
        self.runs.budget.spend(STEP_EFFORT);
        if must_wait && matches!(decision, Decision::Start(_)) {
            self.events.push(&record.workflow);
        } else {
            self.conclude_event(&mut record, decision, now);
        }
        self.outbox.batch.changes.edits.push(Edit::NewEvent(Box::new(record.clone()), payload));
        record
    }

    pub(super) fn ask_for_waiting_events(&mut self) {
        while self.maintenance.is_none()
            && !self.runs.memory().is_busy()
            && let Some(name) = self.events.take_woken()
        {
            // Whatever keeps the workflow from asking now wakes it when that is over.
            if self.room_for_events(&name) >= EVENTS_PER_QUESTION
                && let Some(timetable) = self.registry.timetable(&name)
            {
                self.events.ask(name);
                self.ask(Topic::Waiting(WaitingQuestion { timetable, limit: EVENTS_PER_QUESTION as u32 }));
            }
        }
    }

    /// Those that it does not get to stay in the store, and are asked for again.
    pub(super) fn start_waiting(
        &mut self,
        workflow: &Arc<Workflow>,
        events: Vec<(EventRecord, Decision)>,
        now: Now,
    ) {
        let name = &workflow.name;
        let is_current = self.registry.get(name).is_some_and(|it| Arc::ptr_eq(&it.workflow, workflow));
        let began = self.runs.budget.mark();
        for (mut record, decision) in events {
            if !is_current || self.room_for_events(name) == 0 || self.runs.budget.is_spent_since(began) {
                break;
            }
            self.events.pop(name);
            let decision = self.unless_switched_off(&record, decision);
            self.conclude_event(&mut record, decision, now);
            self.outbox.batch.changes.edits.push(Edit::Event(Box::new(record)));
        }
        self.events.answered(name);
        self.periods.release(name);
    }

    pub(super) fn ask_for_files(&mut self) {
        while let Some(arrived) =
            self.file_watches.take_arrived(|name| self.events.waiting(name) < MAX_WAITING_EVENTS)
        {
            self.ask(Topic::Files(Box::new(arrived)));
        }
    }

    /// Makes an event of each file that has not been `seen`.
    pub(super) fn take_files(&mut self, arrived: Arrived, mut seen: BTreeSet<Digest>, now: Now) {
        let is_watched = self.file_watches.answered(&arrived);
        self.outbox.batch.messages.push((arrived.session, ToWorker::ArrivalsAck(arrived.watch)));
        let Some(definition) = self.registry.get(&arrived.workflow).filter(|_| is_watched).cloned() else {
            return;
        };
        let mut digests = Vec::new();
        for file in &arrived.files {
            let digest = arrived.digest(file);
            if seen.insert(digest) {
                digests.push(digest);
                self.take_event(
                    NewEvent::file(
                        &definition.workflow,
                        &arrived.pattern,
                        &arrived.worker,
                        file.clone(),
                        now,
                    ),
                    now,
                );
            }
        }
        if !digests.is_empty() {
            self.outbox.batch.changes.edits.push(Edit::SeenFiles(digests));
        }
    }

    /// A replay is a person's wish, and so goes through.
    fn unless_switched_off(&self, event: &EventRecord, decision: Decision) -> Decision {
        if event.replay_of.is_none() && self.projects.has_triggers_off(&event.workflow.project) {
            return Decision::Ignore("its project's triggers are off".into());
        }
        decision
    }

    fn may_start_now(&self, workflow: &Name) -> bool {
        self.room_for_events(workflow) > 0 && !self.runs.budget.is_spent_for_batch()
    }

    /// How many more runs the workflow's events may start.
    fn room_for_events(&self, workflow: &Name) -> usize {
        if self.maintenance.is_some() || self.schedules.is_paused(workflow) || self.runs.memory().is_busy() {
            return 0;
        }
        let (admitted, queued) = self.runs.admission.counts(workflow);
        MAX_OPEN_RUNS.saturating_sub(admitted + queued)
    }

    fn conclude_event(&mut self, event: &mut EventRecord, decision: Decision, now: Now) {
        let Some(definition) = self.registry.get(&event.workflow).cloned() else { return };
        let lane = if let Cause::Success { lane, .. } = event.cause { lane } else { None };
        let spec = match decision {
            Decision::Start(params) => {
                definition.triggered_spec(params, &Default::default(), lane, event.due.clone())
            }
            Decision::Fail(fault) => Err(fault),
            Decision::Ignore(reason) => return event.outcome = EventOutcome::Ignored(reason),
        };
        let spec = spec.map(|spec| match spec.workflow.concurrency {
            Some(_) => spec,
            None => RunSpec { concurrency_key: self.firing_upstream(event), ..spec },
        });
        let held = self.may_have_run_before_restore(event, now);
        let origin = Origin { event: Some(event), by: event.by.clone(), held, ..event.trigger().into() };
        event.outcome = match spec.map(|spec| self.runs.start(spec, origin, now)) {
            Ok(Ok(run)) => EventOutcome::Started(run),
            Ok(Err(rival)) => EventOutcome::Skipped(SkipReason::AtLimit(rival).to_string()),
            Err(fault) => EventOutcome::Failed(fault),
        };
        if matches!(event.outcome, EventOutcome::Failed(_)) && self.events.may_alert(&event.workflow, now) {
            self.alerts.event_failed(&definition.workflow, &event.status(), now);
        }
    }

    /// Runs for one firing take turns, or one that has read older data could be the last to write.
    fn firing_upstream(&self, event: &EventRecord) -> Option<String> {
        let time = event.due.at.parse().ok()?;
        match &event.cause {
            Cause::Success { workflow, run, lane, .. } => {
                let source = self.registry.timetable(workflow).filter(|source| !source.is_empty());
                let firing = source.map(|source| source.counted_time(event.due.date, time, *lane));
                Some(firing.map_or(run.to_string(), |time| serde_json::json!([time, lane]).to_string()))
            }
            Cause::Period(..) => Some(time.to_string()),
            Cause::Delivery { .. } | Cause::File { .. } => None,
        }
    }

    fn may_have_run_before_restore(&self, event: &EventRecord, now: Now) -> bool {
        let Some(restored_at) = self.schedules.record(&event.workflow).and_then(|record| record.restored_at)
        else {
            return false;
        };
        match event.cause {
            _ if event.replay_of.is_some() || event.received_at < restored_at => {
                event.received_at < restored_at
            }
            Cause::Period(_, since) => since < restored_at,
            Cause::File { modified_at, .. } => {
                modified_at < restored_at && now.since(restored_at) < DOUBT_AFTER_RESTORE
            }
            Cause::Delivery { .. } | Cause::Success { .. } => false,
        }
    }
}
