//! Turning schedules' firings into runs.

use super::firings::{Circumstances, span};
use crate::alerts::Alerts;
use crate::clock::Agenda;
use crate::runs::budget::STEP_EFFORT;
use crate::runs::{Origin, Runs};
use crate::{
    Definition, Due, Edit, Lane, Now, Provenance, Run, RunSpec, SkipReason, SkippedFirings, WorkflowRecord,
};
use finback_core::Trigger;
use finback_workflow::schedule::{Calendar, Overlap, calendars};
use finback_workflow::{Name, Project};
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// Under `overlap: allow`, further firings wait. Runs that never end would otherwise fill the master.
const MAX_OVERLAPPING_RUNS: usize = 1000;

/// It has an entry for every stored workflow, since one without a schedule can be paused too.
pub struct Schedules {
    entries: BTreeMap<Name, Entry>,
    agenda: Agenda<Name>,
    /// The workflows whose records must be stored.
    changed: BTreeSet<Name>,
    started_at: Timestamp,
    /// This master has taken over from another, so the cluster was not away.
    took_over: bool,
    /// Since when maintenance has held all firings.
    held_since: Option<Timestamp>,
    /// The projects whose schedules are off.
    switched_off: BTreeSet<Project>,
}

struct Entry {
    record: WorkflowRecord,
    definition: Definition,
    /// One for each schedule, or none if any cannot fire.
    calendars: Vec<Calendar>,
    /// Its firings have not been looked at since maintenance.
    was_held: bool,
}

impl Schedules {
    pub fn new(held_since: Option<Timestamp>, now: Now) -> Self {
        Self {
            entries: BTreeMap::new(),
            agenda: Agenda::default(),
            changed: BTreeSet::new(),
            started_at: now.wall,
            took_over: false,
            held_since,
            switched_off: BTreeSet::new(),
        }
    }

    pub fn take_over(&mut self) {
        self.took_over = true;
    }

    /// Nothing fires until the engine's next tick, by which all open runs are adopted.
    pub fn insert(&mut self, mut record: WorkflowRecord, definition: Definition) {
        let name = record.name.clone();
        if record.restored && record.restored_at.is_none() {
            record.restored_at = Some(self.started_at);
            self.changed.insert(name.clone());
        }
        let calendars = calendars(&definition.workflow.schedules).unwrap_or_default();
        self.agenda.set(&name, (!calendars.is_empty()).then_some(Timestamp::MIN));
        self.entries.insert(name, Entry { record, definition, calendars, was_held: false });
    }

    /// Takes on a workflow's next version.
    pub fn define(&mut self, definition: Definition, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        let name = definition.workflow.name.clone();
        // What was due up to now is the old schedules', and the new ones have missed nothing.
        self.fire(&name, runs, alerts, now);
        let (mut record, before) = match self.entries.get(&name) {
            Some(entry) => (entry.record.clone(), Some(&entry.definition.workflow)),
            None => (WorkflowRecord::new(name.clone(), now.wall), None),
        };
        let workflow = &definition.workflow;
        let changed_at = self.held_since.unwrap_or(now.wall);
        record.follow_schedules(
            before.map_or(&[], |it| &it.schedules),
            &workflow.schedules,
            changed_at,
            now.wall,
        );
        if before.map(|it| &it.due_by) != Some(&workflow.due_by) {
            record.checked_until = workflow.due_by.as_ref().map(|_| now.wall);
        }
        self.insert(record, definition);
        self.changed.insert(name);
    }

    pub fn remove(&mut self, name: &Name) {
        self.agenda.set(name, None);
        self.entries.remove(name);
    }

    /// Firings during a pause are neither run later nor listed. Those that were waiting go on after it.
    pub fn set_paused(&mut self, name: &Name, paused: bool, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        if self.entries[name].record.paused == paused {
            return;
        }
        self.pass_over(name, paused, runs, alerts, now);
        self.edit(name).paused = paused;
    }

    /// Switching a project's schedules off is like pausing each of its workflows.
    pub fn switch(&mut self, project: &Project, is_on: bool, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        let names = self.entries.range(project.name("")..).map(|(name, _)| name);
        let names: Vec<_> = names.take_while(|name| name.project == *project).cloned().collect();
        for name in names {
            self.pass_over(&name, !is_on, runs, alerts, now);
        }
        if is_on {
            self.switched_off.remove(project);
        } else {
            self.switched_off.insert(project.clone());
        }
    }

    /// Closes the books on all firings up to now, before the workflow's schedules stop or go on.
    fn pass_over(&mut self, name: &Name, stops: bool, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        if stops && self.held_since.is_some() && !self.is_stopped(name) {
            // What maintenance has held so far is from before the pause.
            self.entries.get_mut(name).expect("a stored workflow").was_held = true;
            self.catch_up_all(name, runs, alerts, now);
        }
        self.fire(name, runs, alerts, now);
        let record = self.edit(name);
        for cursor in std::iter::once(&mut record.cursor).chain(&mut record.further_cursors) {
            // This is also the way out after a clock that was far ahead has been put right.
            let is_far_ahead = cursor.handled_until.duration_since(now.wall) > SignedDuration::from_hours(24);
            cursor.handled_until = if is_far_ahead { now.wall } else { cursor.handled_until.max(now.wall) };
        }
        record.checked_until = record.checked_until.map(|_| now.wall);
        self.agenda.set(name, Some(Timestamp::MIN));
        runs.watches.touch(name, Date::MIN..=Date::MAX);
    }

    fn is_stopped(&self, name: &Name) -> bool {
        self.is_paused(name) || self.switched_off.contains(&name.project)
    }

    pub fn set_provenance(&mut self, name: &Name, provenance: Provenance) {
        if self.record(name).is_some_and(|record| record.provenance.as_ref() != Some(&provenance)) {
            self.edit(name).provenance = Some(provenance);
        }
    }

    /// Begins or ends maintenance. After it, each schedule catches up as it would after an outage.
    pub fn hold(&mut self, since: Option<Timestamp>) {
        self.held_since = since;
        for (name, entry) in
            self.entries.iter_mut().filter(|(_, it)| since.is_none() && !it.calendars.is_empty())
        {
            entry.was_held = true;
            self.agenda.set(name, Some(Timestamp::MIN));
        }
    }

    pub fn record(&self, name: &Name) -> Option<&WorkflowRecord> {
        self.entries.get(name).map(|entry| &entry.record)
    }

    pub fn is_paused(&self, name: &Name) -> bool {
        self.record(name).is_some_and(|record| record.paused)
    }

    /// Notes that the workflow's deadline at this time has been checked.
    pub fn checked(&mut self, name: &Name, until: Timestamp) {
        self.edit(name).checked_until = Some(until);
    }

    /// Hands over the changed records, which must be stored in the same commit as the runs of their firings.
    pub fn take_edits(&mut self, edits: &mut Vec<Edit>) {
        for name in std::mem::take(&mut self.changed) {
            if let Some(entry) = self.entries.get(&name) {
                edits.push(Edit::Workflow(name, Some(Box::new(entry.record.clone()))));
            }
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.next()
    }

    /// Looks at the workflow that has been due for longest. False if none is due.
    pub fn fire_next_due(&mut self, runs: &mut Runs, alerts: &mut Alerts, now: Now) -> bool {
        let Some(name) = self.agenda.take_due(now) else { return false };
        self.fire(&name, runs, alerts, now);
        true
    }

    /// Starts each schedule's oldest firing that waits, if it may start now. A further one waits for the timers' next
    /// turn.
    pub fn start_next_owed(&mut self, name: &Name, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        for index in 0..self.firing_count(name) {
            let Some(time) = self.entries[name].next_owed(index, runs) else { continue };
            let spec = self.entries[name].spec(index, time);
            let owed = &mut self.edit(name).cursor_mut(index).owed;
            owed.pop_front();
            if !owed.is_empty() {
                self.agenda.set(name, Some(now.wall));
            }
            let origin = Origin { schedule: index, ..Trigger::Schedule.into() };
            let room = runs.check_room().map_err(|error| error.to_string());
            let spec = room.and(spec).map_err(SkipReason::CouldNotStart);
            match spec.and_then(|spec| runs.start(spec, origin, now).map_err(SkipReason::AtLimit)) {
                Ok(_) => self.edit(name).is_skipping = false,
                Err(reason) => {
                    self.skip(name, index, Vec::from_iter(span(&[time], reason)), runs, alerts, now);
                }
            }
        }
    }

    /// Deals with the workflow's firings up to now, and starts the next that may start.
    fn fire(&mut self, name: &Name, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        runs.budget.spend(STEP_EFFORT);
        self.agenda.set(name, None);
        if self.firing_count(name) == 0 {
            return;
        }
        self.catch_up_all(name, runs, alerts, now);
        let entry = self.entries.get_mut(name).expect("a stored workflow");
        entry.was_held = false;
        if std::mem::take(&mut entry.record.restored) {
            self.changed.insert(name.clone());
        }
        let pairs = entry.calendars.iter().zip(entry.record.cursors());
        self.agenda.set(
            name,
            pairs.filter_map(|(calendar, cursor)| calendar.next_after(cursor.handled_until)).min(),
        );
        self.start_next_owed(name, runs, alerts, now);
    }

    /// How many of the workflow's schedules fire now.
    fn firing_count(&self, name: &Name) -> usize {
        let entry = self.entries.get(name).filter(|_| !self.is_stopped(name) && self.held_since.is_none());
        entry.map_or(0, |entry| entry.calendars.len())
    }

    fn catch_up_all(&mut self, name: &Name, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        for index in 0..self.entries[name].calendars.len() {
            let skips = self.catch_up(name, index, runs, now);
            self.skip(name, index, skips, runs, alerts, now);
        }
    }

    /// Makes each of the schedule's firings up to now owed, or returns it as skipped.
    fn catch_up(&mut self, name: &Name, index: usize, runs: &Runs, now: Now) -> Vec<SkippedFirings> {
        let entry = self.entries.get_mut(name).expect("a stored workflow");
        let why_missed = match (entry.record.restored, entry.was_held) {
            (true, _) => SkipReason::Restored,
            (false, true) => SkipReason::Maintenance,
            (false, false) => SkipReason::MasterAway,
        };
        let busy_with = entry.overlapping(index, runs).next().map(|run| run.record.id);
        let unplaced = entry.overlapping(index, runs).find(|run| is_unplaced(run)).map(|run| run.record.id);
        let cursor = entry.record.cursor_mut(index);
        let handled_before = cursor.handled_until;
        let skips = cursor.catch_up(&Circumstances {
            schedule: &entry.definition.workflow.schedules[index],
            calendar: &entry.calendars[index],
            now: now.wall,
            master_started: self.started_at,
            took_over: self.took_over,
            why_missed,
            busy_with,
            unplaced,
        });
        if cursor.handled_until != handled_before {
            self.changed.insert(name.clone());
        }
        skips
    }

    fn skip(
        &mut self,
        name: &Name,
        index: usize,
        skips: Vec<SkippedFirings>,
        runs: &mut Runs,
        alerts: &mut Alerts,
        now: Now,
    ) {
        for skipped in skips {
            let is_news = self.edit(name).skip(skipped.clone());
            let Entry { definition, calendars, .. } = &self.entries[name];
            let date = |time| calendars[index].zone.to_datetime(time).date();
            runs.watches.touch(name, date(skipped.first)..=date(skipped.last.max(skipped.first)));
            if is_news {
                alerts.firings_skipped(&definition.workflow, &calendars[index], &skipped, now);
            }
        }
    }

    fn edit(&mut self, name: &Name) -> &mut WorkflowRecord {
        self.changed.insert(name.clone());
        &mut self.entries.get_mut(name).expect("a stored workflow").record
    }
}

impl Entry {
    /// The schedule's own open runs, and those that were started or called and are for no other schedule.
    fn overlapping<'a>(&self, index: usize, runs: &'a Runs) -> impl Iterator<Item = &'a Run> + use<'a> {
        let schedules = &self.definition.workflow.schedules;
        let is_only_one = schedules.len() == 1;
        let lane = Lane::of(&schedules[index].params);
        let overlaps = move |run: &&Run| match run.record.trigger {
            Trigger::Schedule => run.record.schedule == index,
            _ => run.record.lane.is_none() || run.record.lane == lane,
        };
        runs.of_workflow(&self.record.name)
            .filter(move |run| is_only_one || overlaps(run))
            .take(MAX_OVERLAPPING_RUNS)
    }

    fn next_owed(&self, index: usize, runs: &Runs) -> Option<Timestamp> {
        let time = *self.record.cursor_of(index).owed.front()?;
        let open_runs = self.overlapping(index, runs).count();
        let may_overlap = self.definition.workflow.schedules[index].overlap == Overlap::Allow
            && open_runs < MAX_OVERLAPPING_RUNS
            && !runs.memory().is_busy();
        (open_runs == 0 || may_overlap).then_some(time)
    }

    fn spec(&self, index: usize, time: Timestamp) -> Result<RunSpec, String> {
        let params = &self.definition.workflow.schedules[index].params;
        self.definition.spec(params, Due::new(time, &self.calendars[index].zone))
    }
}

/// Whether the run has queued tasks, and none of its tasks has got a worker yet.
fn is_unplaced(run: &Run) -> bool {
    let counts = run.record.counts;
    counts.queued > 0 && counts.running + counts.finished() == 0
}
