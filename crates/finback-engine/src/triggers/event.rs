//! Making events, and what a workflow's triggers decide of them.

use crate::history::{Day, Tally, Timetable};
use crate::store::{RunStore, StoreFault};
use crate::{Cause, Due, EventOutcome, EventRecord, Now, Run, RunOfDay};
use finback_core::{EventId, RunId};
use finback_wire::FileVersion;
use finback_workflow::expression::{EventPart, Json};
use finback_workflow::schedule::time_zone;
use finback_workflow::triggers::{Decision, EventScope, Trigger};
use finback_workflow::{Name, Variables, Workflow};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::sync::Arc;

/// An event on its way into the engine. A large payload takes long to go through, so a driver decides it beforehand.
#[derive(Clone, Debug)]
pub struct NewEvent {
    /// The engine gives it its id and its outcome.
    pub(crate) record: EventRecord,
    pub(crate) payload: Arc<Json>,
    pub(crate) decision: Decision,
    /// The version of the workflow that has decided.
    pub(crate) workflow: Arc<Workflow>,
}

/// Asks for the oldest events that wait for a workflow.
#[derive(Clone, Debug)]
pub(crate) struct WaitingQuestion {
    pub timetable: Arc<Timetable>,
    pub limit: u32,
}

impl NewEvent {
    /// `secrets` names those of the workflow's secrets that the sender has shown.
    pub fn delivery(
        workflow: &Arc<Workflow>,
        key: Option<String>,
        secrets: Vec<String>,
        payload: Json,
        now: Now,
    ) -> Self {
        Self::new(workflow, Cause::Delivery { key, secrets }, due_now(workflow, now), Arc::new(payload), now)
    }

    /// The event once more, for the same scheduled time.
    pub fn replay(
        workflow: &Arc<Workflow>,
        earlier: EventRecord,
        payload: Json,
        by: Option<String>,
        now: Now,
    ) -> Self {
        let record = EventRecord { replay_of: Some(earlier.id), by, received_at: now.wall, ..earlier };
        Self::decided(workflow, record, Arc::new(payload))
    }

    pub(crate) fn file(
        workflow: &Arc<Workflow>,
        pattern: &str,
        worker: &Arc<str>,
        file: FileVersion,
        now: Now,
    ) -> Self {
        let FileVersion { modified: (seconds, nanoseconds), path, bytes, is_escaped } = file;
        let modified_at = Timestamp::new(seconds, nanoseconds as i32).unwrap_or_default();
        let parts = [
            ("path", path.as_str().into()),
            ("name", path.rsplit('/').next().unwrap_or_default().into()),
            ("size", i128::from(bytes).into()),
            ("modified", modified_at.to_string().into()),
            ("worker", (**worker).into()),
        ];
        let payload = Arc::new(object([(EventPart::File.name(), object(parts))]));
        let cause = Cause::File {
            pattern: pattern.to_owned(),
            path,
            is_escaped,
            modified_at,
            worker: worker.clone(),
        };
        Self::new(workflow, cause, due_now(workflow, now), payload, now)
    }

    pub(crate) fn new(
        workflow: &Arc<Workflow>,
        cause: Cause,
        due: Due,
        payload: Arc<Json>,
        now: Now,
    ) -> Self {
        let record = EventRecord {
            id: EventId::from_bits(0),
            workflow: workflow.name.clone(),
            cause,
            received_at: now.wall,
            due,
            outcome: EventOutcome::Waiting,
            replay_of: None,
            by: None,
        };
        Self::decided(workflow, record, payload)
    }

    pub(crate) fn decided(workflow: &Arc<Workflow>, record: EventRecord, payload: Arc<Json>) -> Self {
        Self { decision: decide(workflow, &record, &payload), record, payload, workflow: workflow.clone() }
    }

    /// Whether only the store can tell if it is to start a run.
    pub(crate) fn needs_history(&self) -> bool {
        first_runs_only(&self.workflow, &self.record).is_some()
    }
}

impl WaitingQuestion {
    pub fn answer(&self, store: &impl RunStore) -> Result<Vec<(EventRecord, Decision)>, StoreFault> {
        let mut events = Vec::new();
        for record in store.waiting_events(&self.timetable.workflow.name, self.limit)? {
            let decision = if self.is_unwanted_rerun(&record, store)? {
                Decision::Ignore(
                    "its source has succeeded for that time before, and the trigger has `reruns: false`"
                        .into(),
                )
            } else {
                decide(&self.timetable.workflow, &record, &store.payload(record.id)?.unwrap_or(Json::Null))
            };
            events.push((record, decision));
        }
        Ok(events)
    }

    fn is_unwanted_rerun(&self, record: &EventRecord, store: &impl RunStore) -> Result<bool, StoreFault> {
        let Some((source, id, is_repeat)) = first_runs_only(&self.timetable.workflow, record) else {
            return Ok(false);
        };
        let runs = store.day(&Day { workflow: source.to_owned(), date: record.due.date })?.runs;
        let place_of = |id| runs.iter().position(|run| run.id == id);
        let Some(own) = place_of(id).map(|place| &runs[place]) else { return Ok(is_repeat) };
        let tallies = self.timetable.source(source).map(|it| Tally::all(it, record.due.date, &runs));
        let tally = tallies.iter().flatten().find(|tally| tally.runs().any(|run| run.id == id));
        let alike: Vec<_> = match tally {
            Some(tally) => tally.runs().collect(),
            None => runs.iter().filter(|run| !run.overrides_defaults && run.work() == own.work()).collect(),
        };
        let order = |run: &RunOfDay| (run.finished_at, place_of(run.id));
        Ok(is_repeat || alike.into_iter().any(|run| run.has_succeeded() && order(run) < order(own)))
    }
}

/// The workflow upstream, its run and whether that has succeeded before, if no trigger wants reruns of it.
fn first_runs_only<'a>(workflow: &Workflow, record: &'a EventRecord) -> Option<(&'a Name, RunId, bool)> {
    let Cause::Success { workflow: source, run, is_repeat, .. } = &record.cause else { return None };
    let mut afters =
        workflow.triggers.iter().filter(|it| concerns(it, &record.cause)).filter_map(Trigger::after);
    (record.replay_of.is_none() && afters.all(|after| !after.reruns)).then_some((source, *run, *is_repeat))
}

fn concerns(trigger: &Trigger, cause: &Cause) -> bool {
    match cause {
        Cause::Delivery { secrets, .. } => {
            trigger.secret().is_some_and(|name| secrets.iter().any(|shown| shown == name))
        }
        Cause::Success { workflow, .. } => {
            trigger.after().is_some_and(|it| it.per.is_none() && it.workflows.contains(workflow))
        }
        Cause::Period(per, _) => trigger.after().is_some_and(|after| after.per == Some(*per)),
        Cause::File { pattern, path, .. } => {
            trigger.file().is_some_and(|watch| watch.path == *pattern || watch.matches(path))
        }
    }
}

fn decide(workflow: &Workflow, record: &EventRecord, payload: &Json) -> Decision {
    let concerns = |trigger: &Trigger| concerns(trigger, &record.cause);
    let has_expressions =
        || workflow.triggers.iter().any(|trigger| concerns(trigger) && trigger.has_expressions());
    match &record.cause {
        Cause::File { is_escaped: true, .. } => {
            Decision::Fail("its name is not UTF-8, so no parameter can hold it; rename it".into())
        }
        Cause::Success { run, fault: Some(fault), .. } if has_expressions() => {
            Decision::Fail(format!("run {run} succeeded, but {fault}"))
        }
        _ => workflow.decide(concerns, &EventScope { payload, scheduled_at: record.due.time() }),
    }
}

fn due_now(workflow: &Workflow, now: Now) -> Due {
    let zone = workflow.zone_name().and_then(|name| time_zone(name).ok());
    Due::new(now.whole_second(), &zone.unwrap_or(TimeZone::UTC))
}

/// Why a run's outputs are missing, as another project is told.
pub(crate) const HIDDEN_FAULT: &str = "its `outputs` cannot be worked out";

/// What `source` stands for in a trigger. Only one in the run's own project gets its parameters.
pub(crate) fn success_payload(run: &Run, outputs: Variables, is_own: bool) -> Json {
    let texts =
        |values: Variables| Json::object(values.into_iter().map(|(name, value)| (name, value.into())));
    let parts = [
        ("workflow", run.record.workflow.to_string().into()),
        ("run", run.record.id.to_string().into()),
        ("params", texts(if is_own { run.plan.spec.params.clone() } else { Variables::new() })),
        ("outputs", texts(outputs)),
    ];
    object([(EventPart::Source.name(), object(parts))])
}

fn object<const N: usize>(entries: [(&str, Json); N]) -> Json {
    Json::object(entries.into_iter().map(|(name, value)| (name.to_owned(), value)))
}
