//! Turning schedules' firings into runs.

use super::WorkflowState;
use super::firings::{Circumstances, span};
use crate::alerts::Alerts;
use crate::day::{ScheduleState, Source};
use crate::runs::Runs;
use crate::runs::budget::STEP_EFFORT;
use crate::{Definition, Due, Edit, Now, Run, SkipReason, WorkflowRecord};
use finback_core::Trigger;
use finback_workflow::Variables;
use finback_workflow::schedule::{Calendar, Overlap};
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// Under `overlap: allow`, further firings wait. Runs that never end would otherwise fill the master.
const MAX_OVERLAPPING_RUNS: usize = 1000;

/// It has an entry for every stored workflow, since one without a schedule can be paused too.
pub struct Schedules {
    entries: BTreeMap<String, Entry>,
    /// When each schedule must next be looked at. These follow the wall clock, unlike all other timers.
    agenda: BTreeSet<(Timestamp, String)>,
    /// The workflows whose records must be stored.
    changed: BTreeSet<String>,
    started_at: Timestamp,
    /// This master has taken over from another, so the cluster was not away.
    took_over: bool,
}

struct Entry {
    record: WorkflowRecord,
    definition: Definition,
    calendar: Option<Calendar>,
    /// The entry's time on the agenda.
    due: Option<Timestamp>,
}

impl Schedules {
    pub fn new(now: Now) -> Self {
        Self {
            entries: BTreeMap::new(),
            agenda: BTreeSet::new(),
            changed: BTreeSet::new(),
            started_at: now.wall,
            took_over: false,
        }
    }

    pub fn take_over(&mut self) {
        self.took_over = true;
    }

    /// Nothing fires until the engine's next tick, by which all open runs are adopted.
    pub fn insert(&mut self, record: WorkflowRecord, definition: Definition) {
        let name = record.name.clone();
        let calendar = definition.workflow.schedule.as_ref().and_then(|schedule| schedule.calendar().ok());
        let due = calendar.is_some().then_some(Timestamp::MIN);
        self.set_due(&name, None);
        self.entries.insert(name.clone(), Entry { record, definition, calendar, due: None });
        self.set_due(&name, due);
    }

    /// Takes on a workflow's next version.
    pub fn define(&mut self, definition: Definition, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        let name = definition.workflow.name.clone();
        // What was due up to now is the old schedule's, and the new one has missed nothing.
        self.fire(&name, runs, alerts, now);
        let mut record = match self.entries.get(&name) {
            Some(entry) => entry.record.clone(),
            None => WorkflowRecord::new(name.clone(), now.wall),
        };
        record.handled_until = record.handled_until.max(now.wall);
        if definition.workflow.schedule.is_none() {
            record.drop_owed(SkipReason::ScheduleRemoved);
        }
        self.insert(record, definition);
        self.changed.insert(name);
    }

    pub fn remove(&mut self, name: &str) {
        self.set_due(name, None);
        self.entries.remove(name);
    }

    /// Firings during a pause are neither run later nor listed. Those that were waiting go on after it.
    pub fn set_paused(&mut self, name: &str, paused: bool, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        if self.entries[name].record.paused == paused {
            return;
        }
        self.fire(name, runs, alerts, now);
        let record = self.edit(name);
        // This is also the way out after a clock that was far ahead has been put right.
        let is_far_ahead = record.handled_until.duration_since(now.wall) > SignedDuration::from_hours(24);
        record.handled_until = if is_far_ahead { now.wall } else { record.handled_until.max(now.wall) };
        record.paused = paused;
        self.set_due(name, Some(Timestamp::MIN));
        runs.watches.touch(name, Date::MIN..=Date::MAX);
    }

    pub fn state(&self, name: &str) -> WorkflowState {
        let Entry { record, definition, .. } = &self.entries[name];
        WorkflowState { record: record.clone(), definition: definition.clone() }
    }

    pub fn is_paused(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.record.paused)
    }

    pub fn calendar(&self, name: &str) -> Option<&Calendar> {
        self.entries.get(name)?.calendar.as_ref()
    }

    /// What a task that waits for the workflow must know of it.
    pub(crate) fn source(&self, name: &str) -> Source {
        match self.entries.get(name) {
            None => Source::Unknown,
            Some(Entry { calendar: None, .. }) => Source::Unscheduled,
            Some(Entry { calendar: Some(calendar), record, .. }) => {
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

    /// Hands over the changed records, which must be stored in the same commit as the runs of their firings.
    pub fn take_edits(&mut self, edits: &mut Vec<Edit>) {
        for name in std::mem::take(&mut self.changed) {
            if let Some(entry) = self.entries.get(&name) {
                edits.push(Edit::Workflow(name, Some(entry.record.clone())));
            }
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.first().map(|&(time, _)| time)
    }

    /// Looks at the schedule that has been due for longest. False if none is due.
    pub fn fire_next_due(&mut self, runs: &mut Runs, alerts: &mut Alerts, now: Now) -> bool {
        let Some((_, name)) = self.agenda.first().filter(|(due, _)| *due <= now.wall).cloned() else {
            return false;
        };
        self.fire(&name, runs, alerts, now);
        true
    }

    /// Starts the oldest firing that waits, if it may start now. A further one waits for the timers' next turn.
    pub fn start_next_owed(&mut self, name: &str, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        let Some(Entry { record, definition, calendar: Some(calendar), .. }) = self.entries.get(name) else {
            return;
        };
        let Some(schedule) = &definition.workflow.schedule else { return };
        let Some(&time) = record.owed.front().filter(|_| !record.paused) else { return };
        let open_runs = runs.of_workflow(name).take(MAX_OVERLAPPING_RUNS).count();
        let may_overlap = schedule.overlap == Overlap::Allow
            && open_runs < MAX_OVERLAPPING_RUNS
            && !runs.memory().is_busy();
        if open_runs > 0 && !may_overlap {
            return;
        }
        let due = Due::new(time, &calendar.zone);
        let date = due.date;
        let room = runs.check_room().map_err(|error| error.to_string());
        let spec = room.and_then(|()| definition.spec(&Variables::new(), due));

        let record = self.edit(name);
        record.owed.pop_front();
        if !record.owed.is_empty() {
            self.set_due(name, Some(now.wall));
        }
        match spec {
            Ok(spec) => {
                self.edit(name).is_skipping = false;
                runs.launch(spec, Trigger::Schedule.into(), now);
            }
            Err(fault) => {
                runs.watches.touch(name, date..=date);
                if let Some(skipped) = span(&[time], SkipReason::CouldNotStart(fault))
                    && self.edit(name).skip(skipped.clone())
                    && let Entry { definition, calendar: Some(calendar), .. } = &self.entries[name]
                {
                    alerts.firings_skipped(&definition.workflow, calendar, &skipped, now);
                }
            }
        }
    }

    /// Deals with the workflow's firings up to now, and starts the next that may start.
    fn fire(&mut self, name: &str, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        self.catch_up(name, runs, alerts, now);
        self.start_next_owed(name, runs, alerts, now);
    }

    /// Makes each of the workflow's firings up to now owed or skipped.
    fn catch_up(&mut self, name: &str, runs: &mut Runs, alerts: &mut Alerts, now: Now) {
        runs.budget.spend(STEP_EFFORT);
        let Some(Entry { record, definition, calendar, .. }) = self.entries.get_mut(name) else { return };
        let (Some(schedule), Some(calendar), false) =
            (&definition.workflow.schedule, &*calendar, record.paused)
        else {
            return self.set_due(name, None);
        };
        let handled_before = record.handled_until;
        let was_restored = record.restored;
        let skips = record.catch_up(&Circumstances {
            schedule,
            calendar,
            now: now.wall,
            master_started: self.started_at,
            took_over: self.took_over,
            busy_with: runs.of_workflow(name).next(),
            unplaced: runs
                .of_workflow(name)
                .take(MAX_OVERLAPPING_RUNS)
                .find(|&id| runs.get(id).is_some_and(is_unplaced)),
        });
        if record.handled_until != handled_before || was_restored {
            self.changed.insert(name.to_owned());
        }
        let last_skipped = record.skipped.back().filter(|_| record.is_skipping);
        if let Some(first) = skips.iter().chain(last_skipped).map(|skipped| skipped.first).min() {
            let date = |time| calendar.zone.to_datetime(time).date();
            runs.watches.touch(name, date(first)..=date(record.handled_until.max(first)));
        }
        for skipped in &skips {
            alerts.firings_skipped(&definition.workflow, calendar, skipped, now);
        }
        let next = calendar.next_after(record.handled_until);
        self.set_due(name, next);
    }

    fn set_due(&mut self, name: &str, due: Option<Timestamp>) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        if let Some(before) = entry.due {
            self.agenda.remove(&(before, name.to_owned()));
        }
        if let Some(due) = due {
            self.agenda.insert((due, name.to_owned()));
        }
        entry.due = due;
    }

    fn edit(&mut self, name: &str) -> &mut WorkflowRecord {
        self.changed.insert(name.to_owned());
        &mut self.entries.get_mut(name).expect("a stored workflow").record
    }
}

/// Whether the run has queued tasks, and none of its tasks has got a worker yet.
fn is_unplaced(run: &Run) -> bool {
    let counts = run.record.counts;
    counts.queued > 0 && counts.running + counts.finished() == 0
}
