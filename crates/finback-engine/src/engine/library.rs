//! Stored workflows: their latest versions, and starting runs of them.

use super::Engine;
use super::runs::run_bytes;
use crate::day::{ScheduleState, Source};
use crate::{Definition, Due, Edit, Now, RunRecord, RunSpec, WorkflowRecord};
use finback_api::{ScheduleStatus, Start, Version, WorkflowStatus};
use finback_core::{RunId, Trigger};
use finback_workflow::schedule::{Calendar, Schedule};
use finback_workflow::{Variables, Workflow, nearest};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const FIRINGS_SHOWN: usize = 5;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WorkflowError {
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Invalid(String),
}

/// A copy of what the engine knows of a workflow, from which its status can be worked out on another thread.
pub struct WorkflowState {
    record: WorkflowRecord,
    definition: Definition,
}

#[derive(Default)]
pub(super) struct WorkflowRegistry {
    pub workflows: BTreeMap<String, Stored>,
    /// Each schedule's next firing. These follow the wall clock, unlike all other timers.
    pub agenda: BTreeSet<(Timestamp, String)>,
    /// The open runs that each workflow's schedule must keep clear of.
    pub busy: BTreeSet<(String, RunId)>,
    pub changed: BTreeSet<String>,
}

pub(super) struct Stored {
    pub record: WorkflowRecord,
    pub definition: Definition,
    pub calendar: Option<Calendar>,
    due: Option<Timestamp>,
    run_bytes: usize,
}

impl WorkflowError {
    pub(crate) fn unknown(name: &str, near: Option<&str>) -> Self {
        Self::Unknown(match near {
            Some(near) => format!("there is no stored workflow `{name}`; did you mean `{near}`?"),
            None => format!("there is no stored workflow `{name}`; `finback apply FILE` stores one"),
        })
    }
}

impl WorkflowRegistry {
    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.first().map(|&(time, _)| time)
    }

    pub fn run_opened(&mut self, record: &RunRecord) {
        if record.counts_as_overlap() {
            self.busy.insert((record.workflow.clone(), record.id));
        }
    }

    pub fn take_edits(&mut self) -> impl Iterator<Item = Edit> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.filter_map(|name| {
            Some(Edit::Workflow(name.clone(), Some(self.workflows.get(&name)?.record.clone())))
        })
    }

    /// Until the engine's first tick, by which all open runs are adopted, nothing fires.
    pub fn insert(&mut self, record: WorkflowRecord, definition: Definition) {
        let name = record.name.clone();
        let calendar = definition.workflow.schedule.as_ref().and_then(|schedule| schedule.calendar().ok());
        self.set_due(&name, None);
        let due = calendar.is_some().then_some(Timestamp::MIN);
        let run_bytes = run_bytes(&definition.workflow);
        self.workflows.insert(name.clone(), Stored { record, definition, calendar, due: None, run_bytes });
        self.set_due(&name, due);
    }

    pub fn has(&self, name: &str) -> bool {
        self.workflows.contains_key(name)
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.workflows.values().map(|stored| &stored.definition)
    }

    pub fn calendar(&self, name: &str) -> Option<&Calendar> {
        self.workflows.get(name)?.calendar.as_ref()
    }

    /// Roughly the memory that a run of it takes.
    pub fn run_bytes(&self, name: &str) -> usize {
        self.workflows.get(name).map_or(0, |stored| stored.run_bytes)
    }

    /// What a task that waits for the workflow must know of it.
    pub fn source(&self, name: &str) -> Source {
        match self.workflows.get(name) {
            None => Source::Unknown,
            Some(Stored { calendar: None, .. }) => Source::Unscheduled,
            Some(Stored { calendar: Some(calendar), record, .. }) => {
                Source::Scheduled(Box::new(ScheduleState {
                    calendar: calendar.clone(),
                    handled_until: record.handled_until,
                    owed: record.owed.iter().copied().collect(),
                    skipped: record.skipped.iter().cloned().collect(),
                    is_paused: record.paused,
                }))
            }
        }
    }

    pub fn open_runs_of(&self, name: &str) -> impl Iterator<Item = RunId> {
        let from_here = self.busy.range((name.to_owned(), RunId::from_bits(0))..);
        from_here.take_while(move |(other, _)| other == name).map(|&(_, run)| run)
    }

    pub fn set_due(&mut self, name: &str, due: Option<Timestamp>) {
        let Some(stored) = self.workflows.get_mut(name) else { return };
        std::mem::replace(&mut stored.due, due).map(|before| self.agenda.remove(&(before, name.to_owned())));
        self.agenda.extend(due.map(|due| (due, name.to_owned())));
    }

    /// For a name that a user has typed. The hint in its error takes too long to make for every task.
    pub fn get(&self, name: &str) -> Result<&Stored, WorkflowError> {
        let known = self.workflows.keys().map(String::as_str);
        self.workflows.get(name).ok_or_else(|| WorkflowError::unknown(name, nearest(name, known)))
    }

    pub fn edit(&mut self, name: &str) -> &mut WorkflowRecord {
        self.changed.insert(name.to_owned());
        &mut self.workflows.get_mut(name).expect("a stored workflow").record
    }
}

impl Definition {
    pub fn spec(&self, params: &Variables, due: Due) -> Result<RunSpec, String> {
        let params = self.workflow.bind(params).map_err(|error| error.to_string())?;
        Ok(RunSpec {
            version: Some(self.version),
            files: self.files,
            ..RunSpec::new(self.workflow.clone(), params, due)
        })
    }

    /// With its next firings after `now`.
    pub fn schedule_status(&self, now: Timestamp) -> Option<ScheduleStatus> {
        let schedule @ Schedule { overlap, missed, .. } = self.workflow.schedule.as_ref()?;
        let calendar = schedule.calendar().ok();
        let next = calendar
            .iter()
            .flat_map(|it| it.firings_after(now).take(FIRINGS_SHOWN).map(|time| it.show(time)));
        let rule = schedule.rule.to_string();
        let timezone = schedule.timezone.clone().unwrap_or_default();
        Some(ScheduleStatus { rule, timezone, overlap: *overlap, missed: *missed, next: next.collect() })
    }
}

impl WorkflowState {
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn owed_firings(&self) -> usize {
        self.record.owed.len()
    }

    /// Without its last run, which only the store knows.
    pub fn status(self, now: Timestamp) -> WorkflowStatus {
        let Self { record, definition } = self;
        let mut schedule = definition.schedule_status(now.max(record.handled_until));
        if let (Some(schedule), true) = (&mut schedule, record.paused) {
            schedule.next.clear();
        }
        WorkflowStatus {
            name: record.name,
            description: definition.workflow.description.clone(),
            version: definition.version,
            paused: record.paused,
            params: definition.workflow.params.clone(),
            tasks: definition.workflow.tasks.len() as u32,
            schedule,
            owed: record.owed.len() as u32,
            skipped: record.skipped.into(),
            last_run: None,
        }
    }
}

impl Stored {
    fn state(&self) -> WorkflowState {
        WorkflowState { record: self.record.clone(), definition: self.definition.clone() }
    }
}

impl Engine {
    /// Its error has no hint, so it is quick.
    pub fn definition(&self, name: &str) -> Result<&Definition, WorkflowError> {
        let stored = self.library.workflows.get(name).ok_or_else(|| WorkflowError::unknown(name, None))?;
        Ok(&stored.definition)
    }

    pub fn workflows(&self) -> Vec<WorkflowState> {
        self.library.workflows.values().map(Stored::state).collect()
    }

    pub fn workflow(&self, name: &str) -> Result<WorkflowState, WorkflowError> {
        self.library.get(name).map(Stored::state)
    }

    pub fn is_paused(&self, name: &str) -> bool {
        self.library.workflows.get(name).is_some_and(|stored| stored.record.paused)
    }

    /// Stores a workflow's next version. Runs that have begun keep theirs.
    pub fn define(&mut self, version: Version, workflow: Arc<Workflow>, now: Now) {
        let name = workflow.name.clone();
        // What was due up to now is the old schedule's, and the new one has missed nothing.
        self.fire(&name, now);
        let earlier = self.library.workflows.get(&name).map(|stored| stored.record.clone());
        let mut record = earlier.unwrap_or_else(|| WorkflowRecord::new(name.clone(), now.wall));
        record.handled_until = record.handled_until.max(now.wall);
        if workflow.schedule.is_none() {
            record.drop_owed("the schedule was removed");
        }
        self.library.insert(
            record,
            Definition { version: version.number, workflow: workflow.clone(), files: version.files },
        );
        self.library.edit(&name);
        self.await_days_anew(&name);
        self.edits.push(Edit::Version(version, workflow));
    }

    /// Its runs stay, and unfinished ones go on.
    pub fn delete_workflow(&mut self, name: &str) -> Result<(), WorkflowError> {
        self.library.get(name)?;
        self.library.set_due(name, None);
        self.library.workflows.remove(name);
        self.await_days_anew(name);
        self.edits.push(Edit::Workflow(name.to_owned(), None));
        Ok(())
    }

    /// `zone` serves a workflow without a schedule. The caller has seen to it that the key is new, and that
    /// [there is room](Self::check_room).
    pub fn start(
        &mut self,
        name: &str,
        Start { params, at, key, by }: Start,
        zone: &TimeZone,
        now: Now,
    ) -> Result<RunRecord, WorkflowError> {
        let Stored { definition, calendar, .. } = self.library.get(name)?;
        let zone = calendar.as_ref().map_or(zone, |calendar| &calendar.zone);
        let due = at.map_or_else(|| Ok(Due::new(now.whole_second(), zone)), |at| Due::parse(&at, zone));
        // Its day is the one in the schedule's zone, whatever offset the time was given with.
        let due = due.map(|due| {
            calendar.as_ref().and(due.time()).map_or(due, |time| Due::new(time.timestamp(), zone))
        });
        let spec = due.and_then(|due| definition.spec(&params, due)).map_err(WorkflowError::Invalid)?;
        self.check_needs(&spec.workflow).map_err(WorkflowError::Invalid)?;
        let id = self.launch(spec, Trigger::Start, now, |record| (record.key, record.by) = (key, by));
        Ok(self.runs[&id].run.record.clone())
    }
}
