//! Turning schedules' firings into runs.

use super::turns::STEP_EFFORT;
use super::{Engine, WorkflowError};
use crate::firings::{Occasion, span};
use crate::{Due, Now};
use finback_core::{RunId, Trigger};
use finback_workflow::Variables;
use finback_workflow::schedule::Overlap;
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

/// Under `overlap: allow`, further firings wait. Runs that never end would otherwise fill the master.
const MAX_OVERLAPPING_RUNS: usize = 1000;

impl Engine {
    /// Firings during a pause are neither run later nor listed. Those that were waiting go on after it.
    pub fn set_paused(&mut self, name: &str, paused: bool, now: Now) -> Result<(), WorkflowError> {
        if self.library.get(name)?.record.paused == paused {
            return Ok(());
        }
        self.fire(name, now);
        let record = self.library.edit(name);
        // This is also the way out after a clock that was far ahead has been put right.
        let is_far_ahead = record.handled_until.duration_since(now.wall) > SignedDuration::from_hours(24);
        record.handled_until = if is_far_ahead { now.wall } else { record.handled_until.max(now.wall) };
        record.paused = paused;
        self.library.set_due(name, Some(Timestamp::MIN));
        self.watches.touch(name, Date::MIN..=Date::MAX);
        Ok(())
    }

    /// Looks at the schedule that has been due for longest. False if none is due.
    pub(super) fn fire_next_due(&mut self, now: Now) -> bool {
        let Some((_, name)) = self.library.agenda.first().filter(|(due, _)| *due <= now.wall).cloned() else {
            return false;
        };
        self.fire(&name, now);
        true
    }

    /// Lets a firing start that waited for this run.
    pub(super) fn run_closed(&mut self, id: RunId, now: Now) {
        let name = self.runs[&id].run.record.workflow.clone();
        if self.library.busy.remove(&(name.clone(), id)) {
            self.start_next_owed(&name, now);
        }
    }

    /// Deals with the workflow's firings up to now, and starts the next that may start.
    pub(super) fn fire(&mut self, name: &str, now: Now) {
        self.catch_up(name, now);
        self.start_next_owed(name, now);
    }

    /// Makes each of the workflow's firings up to now owed or skipped.
    fn catch_up(&mut self, name: &str, now: Now) {
        let busy_with = self.library.open_runs_of(name).next();
        let unplaced = self.library.open_runs_of(name).take(MAX_OVERLAPPING_RUNS).find(|&id| {
            self.run(id).is_ok_and(|run| {
                let counts = run.record.counts;
                counts.queued > 0 && counts.running + counts.finished() == 0
            })
        });
        self.spend(STEP_EFFORT);
        let Some(stored) = self.library.workflows.get_mut(name) else { return };
        let record = &mut stored.record;
        let workflow = stored.definition.workflow.clone();
        let (Some(schedule), Some(calendar), false) =
            (&workflow.schedule, stored.calendar.clone(), record.paused)
        else {
            return self.library.set_due(name, None);
        };
        let handled_before = record.handled_until;
        let was_restored = record.restored;
        let skips = record.catch_up(&Occasion {
            schedule,
            calendar: &calendar,
            now: now.wall,
            master_started: self.started_at,
            took_over: self.took_over,
            busy_with,
            unplaced,
        });
        let handled_until = record.handled_until;
        let is_skipping = record.is_skipping;
        let last_skipped = record.skipped.back().filter(|_| is_skipping).map(|skipped| skipped.first);
        if handled_until != handled_before || was_restored {
            self.library.changed.insert(name.to_owned());
        }
        self.library.set_due(name, calendar.next_after(handled_until));
        if let Some(first) = skips.iter().map(|skipped| skipped.first).chain(last_skipped).min() {
            let date = |time| calendar.zone.to_datetime(time).date();
            self.watches.touch(name, date(first)..=date(handled_until.max(first)));
        }
        for skipped in &skips {
            self.alert_skipped(&workflow, &calendar, skipped, now);
        }
    }

    /// Starts the oldest firing that waits, if it may start now. A further one waits for the timers' next turn.
    fn start_next_owed(&mut self, name: &str, now: Now) {
        let Some(stored) = self.library.workflows.get(name) else { return };
        let workflow = stored.definition.workflow.clone();
        let (Some(schedule), Some(calendar)) = (&workflow.schedule, &stored.calendar) else { return };
        if stored.record.paused || stored.record.owed.is_empty() {
            return;
        }
        let open_runs = self.library.open_runs_of(name).take(MAX_OVERLAPPING_RUNS).count();
        let may_overlap =
            schedule.overlap == Overlap::Allow && open_runs < MAX_OVERLAPPING_RUNS && !self.memory.is_busy();
        if open_runs > 0 && !may_overlap {
            return;
        }
        let calendar = calendar.clone();
        let definition = stored.definition.clone();
        let record = self.library.edit(name);
        let Some(time) = record.owed.pop_front() else { return };
        if !record.owed.is_empty() {
            self.library.set_due(name, Some(now.wall));
        }
        let due = Due::new(time, &calendar.zone);
        let date = due.date;
        let room = self.check_room().map_err(|error| error.to_string());
        match room.and_then(|()| definition.spec(&Variables::new(), due)) {
            Ok(spec) => {
                self.library.edit(name).is_skipping = false;
                self.launch(spec, Trigger::Schedule, now, |_| {});
            }
            Err(fault) => {
                self.watches.touch(name, date..=date);
                if let Some(skipped) = span(&[time], &fault)
                    && self.library.edit(name).skip(skipped.clone())
                {
                    self.alert_skipped(&workflow, &calendar, &skipped, now);
                }
            }
        }
    }
}
