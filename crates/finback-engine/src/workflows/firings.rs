//! What becomes of a schedule's firings: each starts a run, waits its turn, or is skipped with a reason.

use crate::{Cursor, WorkflowRecord};
use crate::{SkipReason, SkippedFirings};
use finback_core::RunId;
use finback_workflow::Name;
use finback_workflow::schedule::{Calendar, Missed, Overlap, Schedule};
use jiff::{SignedDuration, Timestamp};
use std::collections::VecDeque;

/// A firing that is noticed later than this was missed, as when the master's machine was asleep.
const ON_TIME: SignedDuration = SignedDuration::from_secs(60);
const MAX_OWED: usize = 1000;
const SKIPS_KEPT: usize = 50;

/// The circumstances in which firings are looked at.
pub struct Circumstances<'a> {
    pub schedule: &'a Schedule,
    pub calendar: &'a Calendar,
    pub now: Timestamp,
    pub master_started: Timestamp,
    /// This master has taken over from another, so the cluster was not away.
    pub took_over: bool,
    /// Why firings that are past were not looked at.
    pub why_missed: SkipReason,
    /// An unfinished run that a firing would overlap.
    pub busy_with: Option<RunId>,
    /// An unfinished run of which no task has got a worker yet.
    pub unplaced: Option<RunId>,
}

impl WorkflowRecord {
    pub fn new(name: Name, now: Timestamp) -> Self {
        Self {
            name,
            provenance: None,
            paused: false,
            cursor: Cursor::new(now),
            further_cursors: Vec::new(),
            skipped: VecDeque::new(),
            is_skipping: false,
            restored: false,
            restored_at: None,
            created_at: Some(now),
            checked_until: None,
        }
    }

    pub fn cursor_of(&self, schedule: usize) -> &Cursor {
        schedule.checked_sub(1).map_or(&self.cursor, |index| &self.further_cursors[index])
    }

    pub(crate) fn cursor_mut(&mut self, schedule: usize) -> &mut Cursor {
        schedule.checked_sub(1).map_or(&mut self.cursor, |index| &mut self.further_cursors[index])
    }

    pub(crate) fn cursors(&self) -> impl Iterator<Item = &Cursor> {
        std::iter::once(&self.cursor).chain(&self.further_cursors)
    }

    /// Gives each of a new version's schedules the cursor of the earlier one that it most resembles. None has missed
    /// anything before `changed_at`.
    pub(crate) fn follow_schedules(
        &mut self,
        before: &[Schedule],
        after: &[Schedule],
        changed_at: Timestamp,
        now: Timestamp,
    ) {
        let mut earlier: Vec<_> = before.iter().zip(self.cursors().cloned()).collect();
        let mut cursors = vec![None; after.len()];
        let likenesses: [fn(&Schedule, &Schedule) -> bool; 3] = [
            |old, new| (&old.rule, &old.params) == (&new.rule, &new.params),
            |old, new| old.params == new.params,
            |old, new| old.rule == new.rule,
        ];
        let is_only_one = before.len() == 1 && after.len() == 1;
        for is_like in likenesses {
            for (new, place) in after.iter().zip(&mut cursors).filter(|(_, place)| place.is_none()) {
                let Some(index) = earlier.iter().position(|(old, _)| is_only_one || is_like(old, new)) else {
                    continue;
                };
                let (_, mut cursor) = earlier.remove(index);
                cursor.handled_until = cursor.handled_until.max(changed_at);
                *place = Some(cursor);
            }
        }
        for (_, cursor) in earlier {
            if let Some(skipped) = span(&Vec::from(cursor.owed), SkipReason::ScheduleRemoved) {
                self.skip(skipped);
            }
        }
        // A clock that was set back must not make a schedule fire twice.
        let unused = Cursor::new(self.cursor.handled_until.max(now));
        let mut cursors = cursors.into_iter().map(|cursor| cursor.unwrap_or(unused.clone()));
        self.cursor = cursors.next().unwrap_or(unused.clone());
        self.further_cursors = cursors.collect();
    }

    /// Lists the firings as skipped. Returns false if they only extend the previous entry, which needs no alert.
    pub(crate) fn skip(&mut self, skipped: SkippedFirings) -> bool {
        let is_skipping = std::mem::replace(&mut self.is_skipping, true);
        if let Some(last) =
            self.skipped.back_mut().filter(|last| is_skipping && last.reason == skipped.reason)
        {
            last.first = last.first.min(skipped.first);
            last.last = last.last.max(skipped.last);
            last.count = last.count.zip(skipped.count).map(|(earlier, more)| earlier + more);
            return false;
        }
        self.skipped.push_back(skipped);
        self.skipped.drain(..self.skipped.len().saturating_sub(SKIPS_KEPT));
        true
    }
}

impl Cursor {
    fn new(handled_until: Timestamp) -> Self {
        Self { handled_until, owed: VecDeque::new() }
    }

    pub(crate) fn has_yet_to_start(&self, firing: Timestamp) -> bool {
        firing > self.handled_until || self.owed.binary_search(&firing).is_ok()
    }

    /// Makes every firing up to now owed, or returns it as skipped.
    pub(crate) fn catch_up(&mut self, circumstances: &Circumstances) -> Vec<SkippedFirings> {
        let Circumstances {
            schedule,
            calendar,
            now,
            master_started,
            took_over,
            ref why_missed,
            busy_with,
            unplaced,
        } = *circumstances;
        let restored = *why_missed == SkipReason::Restored;
        let mut skips = Vec::new();
        if restored {
            skips.extend(span(&Vec::from(std::mem::take(&mut self.owed)), why_missed.clone()));
        }
        let mut missed = self.take_due(calendar, now, why_missed, &mut skips);
        let is_ours = |time: Timestamp| time > master_started || (took_over && !restored);
        let on_time = missed.pop_if(|time| is_ours(*time) && now.duration_since(*time) <= ON_TIME);

        let wanted = match schedule.missed {
            _ if restored => 0,
            Missed::All => MAX_OWED.saturating_sub(self.owed.len()),
            Missed::Latest => usize::from(on_time.is_none()),
            Missed::Skip => 0,
        };
        let caught_up = missed.split_off(missed.len().saturating_sub(wanted));
        if schedule.missed == Missed::Latest && schedule.overlap == Overlap::Skip && !caught_up.is_empty() {
            missed.splice(0..0, self.owed.drain(..));
        }
        skips.extend(span(&missed, why_missed.clone()));
        self.owed.extend(caught_up);

        if let Some(time) = on_time {
            // A schedule that is to miss no firing must not lose this one to its own catching up.
            let must_wait = schedule.overlap != Overlap::Skip
                || (schedule.missed == Missed::All && !self.owed.is_empty());
            // Firings that may be missed must not pile up for an absent worker, and then start all at once.
            let unplaced =
                unplaced.filter(|_| (schedule.missed, schedule.overlap) == (Missed::Skip, Overlap::Allow));
            match busy_with {
                _ if let Some(run) = unplaced => {
                    skips.extend(span(&[time], SkipReason::NoWorker(run)));
                }
                _ if self.owed.len() >= MAX_OWED => {
                    skips.extend(span(&[time], SkipReason::TooManyWaiting(MAX_OWED)));
                }
                Some(run) if !must_wait => skips.extend(span(&[time], SkipReason::Overlap(run))),
                _ => self.owed.push_back(time),
            }
        }
        skips
    }

    /// The firings since the last look. Of more than can be owed, it finds the latest without walking through all.
    fn take_due(
        &mut self,
        calendar: &Calendar,
        now: Timestamp,
        why: &SkipReason,
        skips: &mut Vec<SkippedFirings>,
    ) -> Vec<Timestamp> {
        let due_after = |start| {
            calendar
                .firings_after(start)
                .take_while(|&time| time <= now)
                .take(MAX_OWED + 1)
                .collect::<Vec<_>>()
        };
        let mut due = due_after(self.handled_until);
        if let [first, ..] = due[..]
            && due.len() > MAX_OWED
        {
            let mut too_early = self.handled_until;
            let mut late_enough = now;
            while late_enough.as_second() - too_early.as_second() > 1 {
                let middle =
                    too_early.checked_add(late_enough.duration_since(too_early) / 2).unwrap_or(late_enough);
                if due_after(middle).len() > MAX_OWED {
                    too_early = middle;
                } else {
                    late_enough = middle;
                }
            }
            let last = calendar.next_after(too_early).unwrap_or(first);
            skips.push(SkippedFirings { first, last, count: None, reason: why.clone() });
            due = due_after(late_enough);
        }
        self.handled_until = due.last().copied().unwrap_or(self.handled_until);
        due
    }
}

pub fn span(times: &[Timestamp], reason: SkipReason) -> Option<SkippedFirings> {
    Some(SkippedFirings {
        first: *times.first()?,
        last: *times.last()?,
        count: Some(times.len() as u64),
        reason,
    })
}
