//! Finding open runs by their workflow.

use crate::Run;
use finback_core::RunId;
use finback_workflow::Name;
use jiff::Timestamp;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

#[derive(Default)]
pub struct RunIndex(HashMap<Name, Entry>);

/// The open runs of one stored workflow.
#[derive(Default, PartialEq)]
struct Entry {
    /// Those that its schedules may have to keep clear of.
    overlapping: BTreeSet<RunId>,
    /// Those that count for their scheduled times.
    by_time: BTreeSet<(Timestamp, RunId)>,
    backfills: BTreeSet<RunId>,
}

impl RunIndex {
    pub fn insert(&mut self, run: &Run) {
        let Some(workflow) = run.stored_workflow() else { return };
        let record = &run.record;
        let entry = self.0.entry(workflow.clone()).or_default();
        if record.version.is_none() {
            entry.backfills.insert(record.id);
        }
        if record.counts_as_overlap() {
            entry.overlapping.insert(record.id);
        }
        entry
            .by_time
            .extend(record.time().filter(|_| record.counts_for_its_time()).map(|time| (time, record.id)));
    }

    pub fn remove(&mut self, run: &Run) {
        let Some((workflow, entry)) =
            run.stored_workflow().and_then(|name| Some((name, self.0.get_mut(name)?)))
        else {
            return;
        };
        let id = run.record.id;
        entry.overlapping.remove(&id);
        entry.backfills.remove(&id);
        if let Some(time) = run.record.time() {
            entry.by_time.remove(&(time, id));
        }
        if *entry == Entry::default() {
            self.0.remove(workflow);
        }
    }

    pub fn overlapping(&self, workflow: &Name) -> impl Iterator<Item = RunId> + use<'_> {
        self.0.get(workflow).into_iter().flat_map(|entry| &entry.overlapping).copied()
    }

    pub fn backfills(&self, workflow: &Name) -> impl Iterator<Item = RunId> + use<'_> {
        self.0.get(workflow).into_iter().flat_map(|entry| &entry.backfills).copied()
    }

    pub fn first_within(&self, workflow: &Name, times: &Range<Timestamp>) -> Option<RunId> {
        let first = RunId::from_bits(0);
        self.0
            .get(workflow)?
            .by_time
            .range((times.start, first)..(times.end, first))
            .next()
            .map(|&(_, id)| id)
    }
}
