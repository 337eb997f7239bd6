//! A stored workflow as users see it.

use crate::history::{History, PeriodQuestion, PeriodVerdict, Timetable};
use crate::store::{RunStore, StoreFault};
use crate::{Definition, Due, Lane, Provenance, RunSpec, WorkflowRecord};
use finback_api::{
    ConcurrencyStatus, ScheduleStatus, TriggerSource, TriggerStatus, WaitingPeriod, Watcher, WorkflowStatus,
};
use finback_workflow::schedule::{Schedule, calendars};
use finback_workflow::triggers::{After, FileWatch, Trigger, TriggerKind};
use finback_workflow::{Name, Variables};
use jiff::Timestamp;
use std::sync::Arc;

const FIRINGS_SHOWN: usize = 5;

/// A copy of what the engine knows of a workflow, from which its status can be worked out on another thread.
pub struct WorkflowState {
    pub(crate) record: WorkflowRecord,
    pub(crate) definition: Definition,
    pub(crate) timetable: Arc<Timetable>,
    pub(crate) triggers_off: bool,
    pub(crate) runs_queued: usize,
    pub(crate) events_waiting: u64,
    /// The workers that watch for each trigger.
    pub(crate) watchers: Vec<Vec<Watcher>>,
    /// The starts of the latest periods that wait, newest first, each with what holds it up if the engine knows that.
    pub(crate) periods: Vec<(Timestamp, Option<String>)>,
    pub(crate) periods_waiting: usize,
}

impl Definition {
    /// The same version with a project's variables as its defaults, if that makes a difference.
    pub fn with_variables(&self, variables: &Variables) -> Option<Self> {
        Some(Self { workflow: Arc::new(self.workflow.with_variables(variables)?), ..self.clone() })
    }

    /// A run with the same parameters as a schedule's counts as one of that schedule, however it begins.
    pub fn spec(&self, params: &Variables, due: Due) -> Result<RunSpec, String> {
        let params = self.workflow.bind(params).map_err(|error| error.to_string())?;
        let schedule = self.workflow.schedule_with(&params);
        let spec = RunSpec {
            version: Some(self.version),
            files: self.files,
            filled: schedule.iter().flat_map(|schedule| schedule.params.keys().cloned()).collect(),
            lane: schedule.and_then(|schedule| Lane::of(&schedule.params)),
            ..RunSpec::new(self.workflow.clone(), params, due)
        };
        spec.with_concurrency_key()
    }

    /// The spec of a run for which a trigger has `filled` parameters. Those that are `given` go before these.
    pub(crate) fn triggered_spec(
        &self,
        filled: Variables,
        given: &Variables,
        lane: Option<Lane>,
        due: Due,
    ) -> Result<RunSpec, String> {
        let names: Vec<_> = filled.keys().filter(|name| !given.contains_key(*name)).cloned().collect();
        let mut spec = self.spec(&filled.into_iter().chain(given.clone()).collect(), due)?;
        spec.filled.extend(names);
        spec.lane = lane.or(spec.lane);
        Ok(spec)
    }

    /// The schedules, each with its next firings after the time that `start_of` gives for its index.
    pub fn schedule_statuses(&self, start_of: impl Fn(usize) -> Option<Timestamp>) -> Vec<ScheduleStatus> {
        let calendars = calendars(&self.workflow.schedules).unwrap_or_default();
        let status = |(index, schedule): (usize, &Schedule)| {
            let next = calendars.get(index).zip(start_of(index)).into_iter().flat_map(|(calendar, start)| {
                calendar.firings_after(start).take(FIRINGS_SHOWN).map(|time| calendar.show(time))
            });
            ScheduleStatus {
                rule: schedule.rule.to_string(),
                timezone: schedule.timezone.clone().unwrap_or_default(),
                overlap: schedule.overlap,
                missed: schedule.missed,
                params: schedule.params.clone(),
                next: next.collect(),
            }
        };
        self.workflow.schedules.iter().enumerate().map(status).collect()
    }

    /// `watchers` may hold those of each trigger.
    pub fn trigger_statuses(&self, watchers: &[Vec<Watcher>]) -> Vec<TriggerStatus> {
        let status = |(index, trigger): (usize, &Trigger)| TriggerStatus {
            on: match trigger.on.clone() {
                TriggerKind::Webhook { secret } => {
                    TriggerSource::Webhook { path: finback_api::hook_path(&self.workflow.name), secret }
                }
                TriggerKind::After(After { workflows, per, reruns }) => {
                    let project = workflows
                        .first()
                        .map(|name| &name.project)
                        .filter(|&it| it != self.workflow.project());
                    TriggerSource::After {
                        project: project.cloned(),
                        workflows: workflows.iter().map(Name::to_string).collect(),
                        per,
                        reruns,
                    }
                }
                TriggerKind::File(FileWatch { path, on, stable_for }) => {
                    let watchers = watchers.get(index).cloned().unwrap_or_default();
                    TriggerSource::File { path, on, stable_seconds: stable_for.as_secs_f64(), watchers }
                }
            },
            condition: trigger.condition.as_ref().map(|condition| condition.source().to_owned()),
            params: trigger
                .params
                .iter()
                .map(|(name, value)| (name.clone(), value.source().to_owned()))
                .collect(),
        };
        self.workflow.triggers.iter().enumerate().map(status).collect()
    }
}

impl WorkflowState {
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn provenance(&self) -> Option<&Provenance> {
        self.record.provenance.as_ref()
    }

    pub fn owed_firings(&self) -> usize {
        self.record.cursors().map(|cursor| cursor.owed.len()).sum()
    }

    pub fn events_waiting(&self) -> u64 {
        self.events_waiting
    }

    /// The status lacks the last run and the periods, which only the store knows.
    pub fn status(&self, now: Timestamp) -> WorkflowStatus {
        let Self { record, definition, .. } = self;
        let workflow = &definition.workflow;
        let fires = !record.paused && !self.triggers_off;
        let schedules = definition
            .schedule_statuses(|index| fires.then(|| now.max(record.cursor_of(index).handled_until)));
        let deadlines = workflow.due_by.as_ref().filter(|_| fires).and_then(|it| it.calendar().ok());
        WorkflowStatus {
            name: record.name.to_string(),
            tags: workflow.tags.clone(),
            owner: workflow.owner.clone(),
            origin: record.provenance.clone().map(Into::into),
            triggers_off: self.triggers_off,
            description: workflow.description.clone(),
            version: definition.version,
            paused: record.paused,
            params: workflow.params.clone(),
            param_rules: workflow.param_rules.clone(),
            uses_cache: workflow.uses_cache(),
            tasks: workflow.tasks.len() as u32,
            schedule: schedules.first().cloned(),
            schedules,
            triggers: definition.trigger_statuses(&self.watchers),
            timezone: self.timetable.zone.as_ref().and_then(|zone| zone.iana_name()).map(str::to_owned),
            concurrency: workflow.concurrency.as_ref().map(|concurrency| ConcurrencyStatus {
                limit: concurrency.limit,
                key: concurrency.key.as_ref().map(|key| key.source().to_owned()),
                then: concurrency.then,
                queued: self.runs_queued as u32,
            }),
            next_deadline: deadlines.and_then(|calendar| Some(calendar.show(calendar.next_after(now)?))),
            events_waiting: self.events_waiting,
            periods: Vec::new(),
            periods_waiting: self.periods_waiting as u32,
            owed: self.owed_firings() as u32,
            skipped: record.skipped.iter().map(Into::into).collect(),
            last_run: None,
        }
    }

    pub fn waiting_periods(
        &self,
        store: &impl RunStore,
        now: Timestamp,
    ) -> Result<Vec<WaitingPeriod>, StoreFault> {
        let Some((_, per)) = self.definition.workflow.periodic() else { return Ok(Vec::new()) };
        let history = History::new(store, now);
        let mut periods = Vec::new();
        for (start, holdup) in &self.periods {
            let Some(times) = self.timetable.period_of(per, *start) else { continue };
            let reason = match (
                PeriodQuestion { timetable: self.timetable.clone(), times }.judge(&history)?,
                holdup,
            ) {
                (PeriodVerdict::Waiting(wants), _) => format!("waiting for {wants}"),
                (PeriodVerdict::BehindEvents(source), _) => {
                    format!("waiting for events of `{source}` to start their runs")
                }
                (_, Some(holdup)) => format!("waiting for {holdup}"),
                (_, None) => "about to start".into(),
            };
            periods.push(WaitingPeriod { start: Due::new(*start, &self.timetable.period_zone()).at, reason });
        }
        Ok(periods)
    }
}
