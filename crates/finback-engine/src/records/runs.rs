//! What is stored of a run as a whole.

use super::{EarlierRevision, Lane, is_default, subject};
use finback_core::{
    Blob, Counts, Digest, EventId, Input, ReasonCode, RunId, RunState, TaskKey, Trigger, WorkerId,
};
use finback_workflow::schedule::time_zone;
use finback_workflow::{Action, BackfillCall, Name, Variables, Workflow};
use jiff::civil::Date;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// What a run is to do. It is written once, unless a retry brings another version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub workflow: Arc<Workflow>,
    /// The version, if the workflow is a stored one.
    pub version: Option<u32>,
    /// How often the run's spec has been replaced.
    pub revision: u32,
    /// What the specs that it has replaced had in its place, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<EarlierRevision>,
    /// The value of every parameter.
    pub params: Variables,
    /// The parameters that a schedule or a trigger has filled. They are no override.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filled: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lane: Option<Lane>,
    /// The value of the `key` of `concurrency`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub concurrency_key: Option<String>,
    pub files: Option<Blob>,
    /// The artifacts that its caller gave it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Vec<Input>,
    /// Where tasks work, in place of the run's folder. Nothing is shipped there.
    pub dir: Option<String>,
    pub due: Due,
    /// The workflows whose tasks have led to this run, outermost first.
    pub callers: Vec<Name>,
    /// The run sends no alerts.
    pub quiet: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache: RunCaching,
}

/// What the way in which a run was started means for its tasks with `cache`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunCaching {
    /// They run anyway.
    pub is_off: bool,
    /// A person has started the run without naming a time, so only its day counts.
    pub is_for_today: bool,
    /// Stands for what the tasks above its caller have left.
    pub above: Option<Digest>,
}

/// The time that a run is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Due {
    /// RFC 3339, with the offset that decides `date`.
    pub at: String,
    pub date: Date,
    /// The zone for arithmetic across clock changes. Without one, the offset stays.
    pub timezone: Option<String>,
}

/// Names one attempt's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogRef {
    pub run: RunId,
    pub task: Arc<str>,
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: RunId,
    pub workflow: Name,
    pub version: Option<u32>,
    /// The revision of the run's spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
    pub trigger: Trigger,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subject: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<RunId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    pub scheduled_at: String,
    /// Whether a parameter has another value than its default. In version 1 of the schema only the spec tells.
    #[serde(default)]
    pub overrides_defaults: Option<bool>,
    pub state: RunState,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Each earlier end of the run, with the time when it went on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub breaks: Vec<(Timestamp, Timestamp)>,
    pub counts: Counts,
    pub left_files: bool,
    pub cancel_requested: bool,
    /// Who or what has last cancelled the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancellation: Option<Arc<Cancellation>>,
    /// The cancel holds for tasks with `when: always` too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_cleanup: bool,
    /// Nothing starts until an operator releases the run.
    pub held: bool,
    /// How many attempts are lost but may be running.
    pub unsettled: u32,
    /// The run has ended, and the task that called it has yet to take its result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owes_result: bool,
    /// The worker that a run with `same_worker` stays on, from its first dispatch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: Option<(WorkerId, Arc<str>)>,
    /// The first log that was not empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub printed: Option<LogRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overdue: bool,
    /// The runs that its tasks go on with get their workflows' latest versions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wants_latest: bool,
    /// When an operator last declared that nothing lost is running, which holds for the runs that it called too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced_at: Option<Timestamp>,
    /// Why the run failed when it last ended. With this, a list of runs need read none of their tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Arc<FailureRecord>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lane: Option<Lane>,
    /// A hash of the parameters that a schedule or a trigger has filled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub variant: Option<TaskKey>,
    /// The index of the schedule that has started it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub event: Option<EventId>,
    /// The run whose success has started it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<RunId>,
    /// Nothing starts until it is the run's turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queued: Option<Queueing>,
    /// Its success starts none of the workflows that run after it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_downstream: bool,
    /// Which of the run's ends, counted from 1, was last passed on to those workflows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end_passed_on: usize,
    /// When tasks that had succeeded were last run again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun_at: Option<Timestamp>,
}

/// As what a run waits for its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queueing {
    NewWork,
    /// A run that is under way needs it, so maintenance lets it pass.
    Call,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cancellation {
    Person {
        /// `None` stands for the owner.
        user: Option<String>,
        /// The run that they have named, which may be one that called this one.
        run: RunId,
    },
    /// A task of this run, which had called it, has timed out.
    Timeout(RunId),
    /// This run has taken its place under `concurrency`.
    Replaced(RunId),
}

/// The first task that has failed a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureRecord {
    pub task: Arc<str>,
    /// The end of an item's value, if its name has only its number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub item: Option<String>,
    /// The start of the task's reason, in words.
    pub reason: String,
    /// Version 1 of the schema has none.
    #[serde(default)]
    pub code: ReasonCode,
}

impl RunSpec {
    pub fn new(workflow: Arc<Workflow>, params: Variables, due: Due) -> Self {
        Self {
            workflow,
            version: None,
            revision: 0,
            earlier: Vec::new(),
            params,
            filled: BTreeSet::new(),
            lane: None,
            concurrency_key: None,
            files: None,
            inputs: Vec::new(),
            dir: None,
            due,
            callers: Vec::new(),
            quiet: false,
            cache: RunCaching::default(),
        }
    }

    /// The workflow, if it has replaced another. The run's stored tasks are then known only by their names.
    pub fn later_workflow(&self) -> Option<&Workflow> {
        (self.revision > 0).then_some(&self.workflow)
    }

    /// Works out the run's `key` under `concurrency`.
    pub fn with_concurrency_key(mut self) -> Result<Self, String> {
        if let Some(concurrency) = &self.workflow.concurrency {
            self.concurrency_key = concurrency.key_of(&self.params, self.due.time())?;
        }
        Ok(self)
    }

    /// If the run is a backfill, the workflow that it is of, and how it calls that.
    pub(crate) fn backfill(&self) -> Option<(&Name, Option<&BackfillCall>)> {
        let Action::Call(call) = &self.workflow.tasks.first()?.action else { return None };
        let is_backfill =
            self.version.is_none() && self.workflow.name == super::backfill_name(&call.workflow);
        is_backfill.then_some((&call.workflow, call.backfill.as_ref()))
    }

    /// Whether a person or a caller has given a parameter another value than its default.
    pub fn overrides_defaults(&self) -> bool {
        self.chosen_params().any(|(name, _)| self.workflow.params.get(name).is_some_and(Option::is_some))
    }

    /// The given parameters, apart from those that a schedule or a trigger has filled.
    pub(crate) fn chosen_params(&self) -> impl Iterator<Item = (&String, &String)> {
        self.given_params().filter(|(name, _)| !self.filled.contains(*name))
    }

    fn variant(&self) -> Option<TaskKey> {
        let filled: Vec<_> = self.given_params().filter(|(name, _)| self.filled.contains(*name)).collect();
        (!filled.is_empty()).then(|| TaskKey::of(&serde_json::json!(filled).to_string()))
    }

    /// The parameters that have no default, or another value than that.
    pub fn given_params(&self) -> impl Iterator<Item = (&String, &String)> {
        let default_of = |name| self.workflow.params.get(name).and_then(Option::as_ref);
        self.params.iter().filter(move |&(name, value)| default_of(name) != Some(value))
    }

    fn subject(&self, trigger: Trigger, created_at: Timestamp) -> Option<Arc<str>> {
        if trigger == Trigger::Backfill && self.version.is_none() {
            return self.workflow.description.as_deref().map(Arc::from);
        }
        let today = self.due.time().map(|time| time.time_zone().to_datetime(created_at).date());
        let day =
            (trigger == Trigger::Backfill || today != Some(self.due.date)).then(|| self.due.date.to_string());
        subject(day, self.given_params())
    }
}

impl Due {
    pub fn new(time: Timestamp, zone: &TimeZone) -> Self {
        Self {
            at: time.display_with_offset(zone.to_offset(time)).to_string(),
            date: zone.to_datetime(time).date(),
            timezone: zone.iana_name().map(str::to_owned),
        }
    }

    /// A time with an offset, or a date or time in `zone`.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self, String> {
        let parse = || {
            let pieces = Pieces::parse(text.trim()).ok()?;
            let named = pieces.to_time_zone().ok()?;
            let offset = pieces.to_numeric_offset();
            let zone = named.as_ref().unwrap_or(zone);
            let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            let time =
                offset.map_or_else(|| zone.to_timestamp(local), |offset| offset.to_timestamp(local)).ok()?;
            let foreign = offset.filter(|&offset| offset != zone.to_offset(time)).map(TimeZone::fixed);
            Some(Self::new(time, foreign.as_ref().unwrap_or(zone)))
        };
        parse().ok_or_else(|| {
            format!(
                "{} is neither a date such as 2026-03-01 nor a time such as 2026-03-01T02:00+01:00",
                finback_workflow::quoted(text)
            )
        })
    }

    pub fn time(&self) -> Option<ZonedDateTime> {
        let named = self.timezone.as_deref().and_then(|name| time_zone(name).ok());
        let zone =
            named.or_else(|| Pieces::parse(&self.at).ok()?.to_numeric_offset().map(TimeZone::fixed))?;
        Some(ZonedDateTime::new(self.at.parse().ok()?, zone))
    }
}

impl RunRecord {
    pub fn new(id: RunId, spec: &RunSpec, trigger: Trigger, created_at: Timestamp) -> Self {
        Self {
            id,
            workflow: spec.workflow.name.clone(),
            version: spec.version,
            revision: spec.revision,
            trigger,
            by: None,
            subject: spec.subject(trigger, created_at),
            parent: None,
            key: None,
            scheduled_at: spec.due.at.clone(),
            overrides_defaults: Some(spec.overrides_defaults()),
            state: RunState::Running,
            created_at,
            finished_at: None,
            breaks: Vec::new(),
            counts: Counts { waiting: spec.workflow.tasks.len() as u32, ..Counts::default() },
            left_files: false,
            cancel_requested: false,
            cancellation: None,
            skip_cleanup: false,
            held: false,
            unsettled: 0,
            owes_result: false,
            pinned: None,
            printed: None,
            overdue: false,
            wants_latest: false,
            forced_at: None,
            failure: None,
            lane: spec.lane,
            variant: spec.variant(),
            schedule: 0,
            event: None,
            source: None,
            queued: None,
            no_downstream: spec.backfill().and_then(|(_, call)| call).is_some_and(|call| call.no_downstream),
            end_passed_on: 0,
            rerun_at: None,
        }
    }

    /// Whether the engine still needs the run in memory.
    pub fn is_open(&self) -> bool {
        self.is_active() || self.owes_result
    }

    /// Whether a task of it may run now, or later without a retry.
    pub fn is_active(&self) -> bool {
        !self.state.is_final() || self.unsettled > 0
    }

    pub(crate) fn is_part_of_backfill(&self) -> bool {
        self.trigger == Trigger::Backfill && self.parent.is_some()
    }

    pub(crate) fn time(&self) -> Option<Timestamp> {
        self.scheduled_at.parse().ok()
    }

    /// Whether it counts for its scheduled time, which a submitted file or a trial with other parameters does not.
    pub(crate) fn counts_for_its_time(&self) -> bool {
        self.version.is_some() && self.overrides_defaults != Some(true)
    }

    /// Whether a schedule of its workflow may have to keep clear of it. Backfills and events never drop a firing.
    pub(crate) fn counts_as_overlap(&self) -> bool {
        match self.trigger {
            Trigger::Schedule | Trigger::Start => self.parent.is_none(),
            Trigger::Workflow => true,
            _ => false,
        }
    }

    /// How long the run had spent between an end and a retry, up to this time.
    pub fn idle_before(&self, time: Timestamp) -> Duration {
        let lengths = self.breaks.iter().map(|&(start, end)| end.min(time).duration_since(start));
        lengths.filter_map(|length| Duration::try_from(length).ok()).sum()
    }
}
