//! Stored workflows: their latest versions, their schedules, and starting runs of them.

use super::Engine;
use crate::firings::{Occasion, span};
use crate::{Definition, Due, Edit, Now, Plan, Run, RunRecord, RunSpec, StoredTasks, WorkflowRecord};
use finback_protocol::RunId;
use finback_protocol::api::{ScheduleStatus, Start, Trigger, Version, WorkflowStatus};
use finback_workflow::schedule::{Calendar, Schedule};
use finback_workflow::{Variables, Workflow, nearest};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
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

#[derive(Default)]
pub(super) struct Library {
    workflows: BTreeMap<String, Stored>,
    /// Each schedule's next firing. These follow the wall clock, unlike all other timers.
    agenda: BTreeSet<(Timestamp, String)>,
    /// The open runs that each workflow's schedule must keep clear of.
    busy: BTreeSet<(String, RunId)>,
    changed: BTreeSet<String>,
}

struct Stored {
    record: WorkflowRecord,
    definition: Definition,
    calendar: Option<Calendar>,
    due: Option<Timestamp>,
}

impl Library {
    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.first().map(|&(time, _)| time)
    }

    pub fn run_opened(&mut self, record: &RunRecord) {
        self.busy.extend(record.counts_as_overlap().then(|| (record.workflow.clone(), record.id)));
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
        self.workflows.insert(name.clone(), Stored { record, definition, calendar, due: None });
        self.set_due(&name, Some(Timestamp::MIN));
    }

    fn busy_with(&self, name: &str) -> Option<RunId> {
        self.open_runs_of(name).next()
    }

    fn open_runs_of(&self, name: &str) -> impl Iterator<Item = RunId> {
        let from_here = self.busy.range((name.to_owned(), RunId::from_bits(0))..);
        from_here.take_while(move |(other, _)| other == name).map(|&(_, run)| run)
    }

    fn set_due(&mut self, name: &str, due: Option<Timestamp>) {
        let Some(stored) = self.workflows.get_mut(name) else { return };
        std::mem::replace(&mut stored.due, due).map(|before| self.agenda.remove(&(before, name.to_owned())));
        self.agenda.extend(due.map(|due| (due, name.to_owned())));
    }

    fn get(&self, name: &str) -> Result<&Stored, WorkflowError> {
        self.workflows.get(name).ok_or_else(|| {
            WorkflowError::Unknown(match nearest(name, self.workflows.keys().map(String::as_str)) {
                Some(near) => format!("there is no stored workflow `{name}`; did you mean `{near}`?"),
                None => format!("there is no stored workflow `{name}`; `finback apply FILE` stores one"),
            })
        })
    }

    fn edit(&mut self, name: &str) -> &mut WorkflowRecord {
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
        let (rule, timezone) = (schedule.rule.to_string(), schedule.timezone.clone().unwrap_or_default());
        Some(ScheduleStatus { rule, timezone, overlap: *overlap, missed: *missed, next: next.collect() })
    }
}

impl Engine {
    pub fn definition(&self, name: &str) -> Result<&Definition, WorkflowError> {
        self.library.get(name).map(|stored| &stored.definition)
    }

    /// Without their last runs, which only the store knows.
    pub fn workflows(&self, now: Now) -> Vec<WorkflowStatus> {
        self.library.workflows.keys().filter_map(|name| self.workflow(name, now).ok()).collect()
    }

    pub fn workflow(&self, name: &str, now: Now) -> Result<WorkflowStatus, WorkflowError> {
        let Stored { record, definition, .. } = self.library.get(name)?;
        let mut schedule = definition.schedule_status(now.wall.max(record.handled_until));
        schedule.iter_mut().filter(|_| record.paused).for_each(|schedule| schedule.next.clear());
        Ok(WorkflowStatus {
            name: record.name.clone(),
            description: definition.workflow.description.clone(),
            version: definition.version,
            paused: record.paused,
            params: definition.workflow.params.clone(),
            tasks: definition.workflow.tasks.len() as u32,
            schedule,
            owed: record.owed.len() as u32,
            skipped: record.skipped.iter().cloned().collect(),
            last_run: None,
        })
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
        self.edits.push(Edit::Version(version, workflow));
    }

    /// Firings during a pause are neither run later nor listed.
    pub fn set_paused(
        &mut self,
        name: &str,
        paused: bool,
        now: Now,
    ) -> Result<WorkflowStatus, WorkflowError> {
        if self.library.get(name)?.record.paused != paused {
            self.fire(name, now);
            let record = self.library.edit(name);
            record.drop_owed("the workflow was paused");
            // This is also the way out after a clock that was far ahead has been put right.
            let is_far_ahead = record.handled_until.duration_since(now.wall) > SignedDuration::from_hours(24);
            record.handled_until = if is_far_ahead { now.wall } else { record.handled_until.max(now.wall) };
            record.paused = paused;
            self.fire(name, now);
        }
        self.workflow(name, now)
    }

    /// Its runs stay, and unfinished ones go on.
    pub fn delete_workflow(&mut self, name: &str) -> Result<(), WorkflowError> {
        self.library.get(name)?;
        self.library.set_due(name, None);
        self.library.workflows.remove(name);
        self.edits.push(Edit::Workflow(name.to_owned(), None));
        Ok(())
    }

    /// `zone` serves a workflow without a schedule. The caller has seen to it that the key is new.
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

    /// Makes a run, which is stored with whatever caused it.
    pub(super) fn launch(
        &mut self,
        spec: RunSpec,
        trigger: Trigger,
        now: Now,
        amend: impl FnOnce(&mut RunRecord),
    ) -> RunId {
        let id = RunId::from_bits(self.dice.u64(..));
        let mut record = RunRecord::new(id, &spec, trigger, now.wall);
        amend(&mut record);
        let mut run = Run::restore(Arc::new(Plan::new(spec)), record, StoredTasks::default(), now);
        run.is_new = true;
        self.adopt(run);
        id
    }

    pub(super) fn fire_due(&mut self, now: Now) {
        while let Some((_, name)) = self.library.agenda.first().filter(|(due, _)| *due <= now.wall) {
            self.fire(&name.clone(), now);
        }
    }

    /// Lets a firing start that waited for this run.
    pub(super) fn run_closed(&mut self, id: RunId, now: Now) {
        let name = self.runs[&id].run.record.workflow.clone();
        if self.library.busy.remove(&(name.clone(), id)) {
            self.start_owed(&name, now);
        }
    }

    fn fire(&mut self, name: &str, now: Now) {
        let busy_with = self.library.busy_with(name);
        let unplaced = self.library.open_runs_of(name).find(|&id| {
            self.run(id).is_ok_and(|run| {
                let counts = run.record.counts;
                counts.queued > 0 && counts.running + counts.finished() == 0
            })
        });
        let Some(Stored { record, definition, calendar, .. }) = self.library.workflows.get_mut(name) else {
            return;
        };
        let workflow = definition.workflow.clone();
        let Some((schedule, calendar)) =
            workflow.schedule.as_ref().zip(calendar.clone()).filter(|_| !record.paused)
        else {
            return self.library.set_due(name, None);
        };
        let before = (record.handled_until, record.restored);
        let skips = record.catch_up(&Occasion {
            schedule,
            calendar: &calendar,
            now: now.wall,
            master_started: self.started_at,
            took_over: self.took_over,
            busy_with,
            unplaced,
        });
        let (next, has_changed) =
            (calendar.next_after(record.handled_until), before != (record.handled_until, record.restored));
        self.library.changed.extend(has_changed.then(|| name.to_owned()));
        self.library.set_due(name, next);
        skips.iter().for_each(|skipped| self.alert_skipped(&workflow, &calendar, skipped, now));
        self.start_owed(name, now);
    }

    fn start_owed(&mut self, name: &str, now: Now) {
        loop {
            let is_busy = self.library.busy_with(name).is_some();
            let Some(Stored { record, definition, calendar: Some(calendar), .. }) =
                self.library.workflows.get_mut(name)
            else {
                return;
            };
            let overlap = definition.workflow.schedule.as_ref().map(|schedule| schedule.overlap);
            let Some(time) = overlap.and_then(|overlap| record.next_owed(overlap, is_busy)) else { return };
            match definition.spec(&Variables::new(), Due::new(time, &calendar.zone)) {
                Ok(spec) => drop(self.launch(spec, Trigger::Schedule, now, |_| {})),
                Err(fault) => drop(span(&[time], &fault).map(|skipped| record.skip(skipped))),
            }
            self.library.changed.insert(name.to_owned());
        }
    }
}
