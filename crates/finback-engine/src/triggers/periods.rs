//! The periods that have had a success upstream, and that wait to become whole.

use super::MAX_QUESTIONS;
use crate::clock::Agenda;
use crate::{Edit, Now, PeriodRecord};
use finback_workflow::Name;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

/// The workflow with the trigger, and the period's start.
pub type PeriodKey = (Name, Timestamp);

#[derive(Default)]
pub struct Periods {
    all: BTreeMap<PeriodKey, Pending>,
    /// Those that must be looked at again.
    outdated: BTreeSet<PeriodKey>,
    asked: BTreeSet<PeriodKey>,
    /// For each workflow, the periods that its runs, or its pause, have held up.
    held_up_by: BTreeMap<Name, BTreeSet<PeriodKey>>,
    /// When each of those that are too early must be looked at.
    agenda: Agenda<PeriodKey>,
    edits: Vec<Edit>,
}

struct Pending {
    /// The time of the latest success in it.
    since: Timestamp,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It is to be looked at, or is held up. Its run may come at any time.
    Open,
    TooEarly,
    /// Only a further success can make it whole.
    Incomplete,
}

impl Periods {
    pub fn new(records: Vec<PeriodRecord>) -> Self {
        let pending = |PeriodRecord { workflow, start, since }| {
            ((workflow, start), Pending { since, phase: Phase::Open })
        };
        let mut periods = Self { all: records.into_iter().map(pending).collect(), ..Self::default() };
        periods.reopen_all();
        periods
    }

    /// Notes a success in the period.
    pub fn add(&mut self, key: PeriodKey, now: Now) {
        self.all.entry(key.clone()).or_insert(Pending { since: now.wall, phase: Phase::Open }).since =
            now.wall;
        self.touch(&key);
        self.edits.push(Edit::Period(key.0, key.1, Some(now.wall)));
    }

    /// Has the period looked at again, if it waits, since one of its runs has closed.
    pub fn touch(&mut self, key: &PeriodKey) {
        if self.all.get(key).is_some_and(|pending| pending.phase != Phase::TooEarly) {
            self.reopen(key);
        }
    }

    /// Follows a change to any workflow, which may have changed the firings of any other.
    pub fn reopen_all(&mut self) {
        self.agenda = Agenda::default();
        self.held_up_by.clear();
        self.outdated = self.all.keys().cloned().collect();
        for pending in self.all.values_mut() {
            pending.phase = Phase::Open;
        }
    }

    /// Something has happened to this workflow's runs or periods.
    pub fn release(&mut self, workflow: &Name) {
        for key in self.held_up_by.remove(workflow).unwrap_or_default() {
            self.touch(&key);
        }
    }

    /// Returns the time of the latest success in the period.
    pub fn remove(&mut self, key: &PeriodKey) -> Option<Timestamp> {
        let pending = self.all.remove(key)?;
        self.outdated.remove(key);
        self.agenda.set(key, None);
        self.edits.push(Edit::Period(key.0.clone(), key.1, None));
        self.release(&key.0);
        Some(pending.since)
    }

    /// Drops the period if it has a hole, and has had no success after this time.
    pub fn give_up(&mut self, key: &PeriodKey, time: Timestamp) {
        if self
            .all
            .get(key)
            .is_some_and(|pending| pending.phase == Phase::Incomplete && pending.since <= time)
        {
            self.remove(key);
        }
    }

    pub fn remove_workflow(&mut self, workflow: &Name) {
        for start in Vec::from_iter(self.starts(workflow)) {
            self.remove(&(workflow.clone(), start));
        }
    }

    /// The starts of the workflow's periods, in order.
    pub fn starts(&self, workflow: &Name) -> impl DoubleEndedIterator<Item = Timestamp> + use<'_> {
        self.all.range(keys(workflow, Timestamp::MIN..=Timestamp::MAX)).map(|((_, start), _)| *start)
    }

    /// Whether the workflow may be about to start a run for one of these times.
    pub fn may_start(&self, workflow: &Name, times: &Range<Timestamp>) -> bool {
        let mut within = self.all.range(keys(workflow, times.start..=times.end));
        within.any(|((_, start), pending)| *start < times.end && pending.phase == Phase::Open)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.next()
    }

    pub fn tick(&mut self, now: Now) {
        while let Some(key) = self.agenda.take_due(now) {
            self.reopen(&key);
        }
    }

    pub fn has_outdated(&self) -> bool {
        self.asked.len() < MAX_QUESTIONS && self.outdated.difference(&self.asked).next().is_some()
    }

    /// Takes a period to look at, which must then be asked for, held up or removed.
    pub fn take_outdated(&mut self) -> Option<PeriodKey> {
        let key = self
            .outdated
            .difference(&self.asked)
            .next()
            .filter(|_| self.asked.len() < MAX_QUESTIONS)?
            .clone();
        self.outdated.take(&key)
    }

    pub fn ask(&mut self, key: PeriodKey) {
        self.asked.insert(key);
    }

    /// Returns whether the answer still holds.
    pub fn answered(&mut self, key: &PeriodKey) -> bool {
        self.asked.remove(key);
        self.all.contains_key(key) && !self.outdated.contains(key)
    }

    pub fn hold_up(&mut self, key: PeriodKey, by: Name) {
        self.held_up_by.entry(by).or_default().insert(key);
    }

    /// Leaves the period alone until this time, or else until one of its runs closes.
    pub fn put_off(&mut self, key: &PeriodKey, until: Option<Timestamp>) {
        let Some(pending) = self.all.get_mut(key) else { return };
        pending.phase = if until.is_some() { Phase::TooEarly } else { Phase::Incomplete };
        self.agenda.set(key, until);
        self.release(&key.0);
    }

    pub fn take_edits(&mut self, edits: &mut Vec<Edit>) {
        edits.append(&mut self.edits);
    }

    fn reopen(&mut self, key: &PeriodKey) {
        if let Some(pending) = self.all.get_mut(key) {
            pending.phase = Phase::Open;
            self.outdated.insert(key.clone());
        }
    }
}

fn keys(workflow: &Name, starts: RangeInclusive<Timestamp>) -> RangeInclusive<PeriodKey> {
    (workflow.clone(), *starts.start())..=(workflow.clone(), *starts.end())
}
