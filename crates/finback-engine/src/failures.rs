//! Which runs count as failing. The overview, the metrics and recovery alerts all follow from this one list.
//!
//! For each workflow and set of parameters it holds the latest run that has failed, until that run or a later one
//! with the same parameters succeeds. Each failed day of a backfill counts by itself.

use crate::{Audience, Edit, FailureScope, OpenFailure, ParamsKey, Run};
use finback_core::RunId;
use finback_workflow::Name;
use std::collections::{BTreeSet, HashMap};

/// Beyond this many sets of parameters, a workflow's oldest failure is dropped.
const MAX_PER_WORKFLOW: usize = 1000;
/// Submitted files can have any number of names, so theirs are not noted once the list is this long.
const MAX_WITH_SUBMITTED: usize = 10_000;

#[derive(Default)]
pub struct Failures {
    by_run: HashMap<RunId, OpenFailure>,
    /// The runs under each name, whether stored or submitted.
    by_workflow: HashMap<Name, Vec<RunId>>,
    edits: Vec<Edit>,
}

impl Failures {
    pub fn new(stored: Vec<OpenFailure>) -> Self {
        let mut failures = Self::default();
        for failure in stored {
            failures.insert(failure);
        }
        failures
    }

    pub fn take_edits(&mut self, edits: &mut Vec<Edit>) {
        edits.append(&mut self.edits);
    }

    pub fn contains(&self, run: RunId) -> bool {
        self.by_run.contains_key(&run)
    }

    pub fn run_failed(&mut self, run: &Run) {
        let record = &run.record;
        let spec = &run.plan.spec;
        let is_full = record.version.is_none() && self.by_run.len() >= MAX_WITH_SUBMITTED;
        if is_full {
            return;
        }
        let params = ParamsKey::of(record, spec);
        let scope = FailureScope { params: Some(params), audience: Audience::of(record, spec) };
        let mut latest = OpenFailure::new(record, spec.due.date, scope);
        let mut audience = scope.audience;
        let day_of = |failure: &OpenFailure| failure.backfill.map(|_| failure.date);
        let alike = self.find(run, |other| {
            day_of(other) == day_of(&latest) && other.scope.params.is_some_and(|other| other.is_like(params))
        });
        for earlier in alike.into_iter().filter_map(|id| self.close(id)) {
            audience = audience.max(earlier.scope.audience);
            if earlier.created_at > latest.created_at {
                latest = earlier;
            }
        }
        latest.scope.audience = audience;
        self.edits.push(Edit::Failure(latest.run, Some(Box::new(latest.clone()))));
        self.insert(latest);

        let runs = &self.by_workflow[&record.workflow];
        if runs.len() > MAX_PER_WORKFLOW {
            // The days of a backfill go first, since the backfill itself is listed too.
            let rank = |id: &RunId| (self.by_run[id].backfill.is_none(), self.by_run[id].created_at, *id);
            let oldest = runs.iter().copied().min_by_key(rank);
            self.close(oldest.expect("the list is not empty"));
        }
    }

    /// Returns who had been told of the failures that this success clears, if it clears any.
    pub fn run_succeeded(&mut self, run: &Run) -> Option<Audience> {
        let record = &run.record;
        let spec = &run.plan.spec;
        if !self.by_workflow.contains_key(&record.workflow) {
            return None;
        }
        let params = ParamsKey::of(record, spec);
        let cleared = self.find(run, |failure| {
            // A backfill's runs are for the past, so only the same day counts for them.
            let is_in_reach = (!record.is_part_of_backfill() && failure.backfill.is_none())
                || failure.date == spec.due.date;
            let is_alike = failure.scope.params.is_none_or(|other| other.is_like(params));
            is_in_reach && is_alike && failure.created_at <= record.created_at
        });
        let mut told = None;
        for id in cleared {
            let failure = self.close(id)?;
            // A backfill that is being retried tells of its own recovery.
            let backfill = failure.backfill.filter(|&backfill| Some(backfill) != record.parent);
            let backfill = backfill.and_then(|backfill| self.close_if_mended(backfill, &failure.workflow));
            told = told.max(Some(failure.scope.audience)).max(backfill.map(|it| it.scope.audience));
        }
        told
    }

    /// Takes a run off the list, and a backfill with its days. Returns false if it was not there.
    pub fn dismiss(&mut self, run: RunId) -> bool {
        let Some(failure) = self.close(run) else { return false };
        if let Some(backfill) = failure.backfill {
            self.close_if_mended(backfill, &failure.workflow);
        }
        if !failure.is_stored {
            let days = self.by_run.values().filter(|other| other.backfill == Some(run));
            for day in days.map(|day| day.run).collect::<BTreeSet<_>>() {
                self.close(day);
            }
        }
        true
    }

    /// Takes a backfill of this workflow off the list, if none of its days is left there.
    fn close_if_mended(&mut self, backfill: RunId, workflow: &Name) -> Option<OpenFailure> {
        let mut others = self.by_workflow.get(workflow).into_iter().flatten();
        // What a day's run has called has that run in the place of the backfill.
        let is_backfill = !self.by_run.get(&backfill)?.is_stored;
        let is_mended = others.all(|other| self.by_run[other].backfill != Some(backfill));
        if is_backfill && is_mended { self.close(backfill) } else { None }
    }

    pub fn workflow_deleted(&mut self, name: &Name) {
        for run in self.by_workflow.get(name).cloned().unwrap_or_default() {
            if self.by_run[&run].is_stored {
                self.close(run);
            }
        }
    }

    /// Takes the run off the list, if it is there.
    pub fn close(&mut self, run: RunId) -> Option<OpenFailure> {
        let failure = self.by_run.remove(&run)?;
        let runs = self.by_workflow.get_mut(&failure.workflow)?;
        runs.retain(|&other| other != run);
        if runs.is_empty() {
            self.by_workflow.remove(&failure.workflow);
        }
        self.edits.push(Edit::Failure(run, None));
        Some(failure)
    }

    fn insert(&mut self, failure: OpenFailure) {
        self.by_workflow.entry(failure.workflow.clone()).or_default().push(failure.run);
        self.by_run.insert(failure.run, failure);
    }

    /// The run's own failure, and those of its workflow that are wanted.
    fn find(&self, run: &Run, is_wanted: impl Fn(&OpenFailure) -> bool) -> Vec<RunId> {
        let record = &run.record;
        let named = self.by_workflow.get(&record.workflow).into_iter().flatten().map(|id| &self.by_run[id]);
        let own = named.filter(|failure| failure.is_stored == record.version.is_some());
        own.filter(|failure| failure.run == record.id || is_wanted(failure)).map(|it| it.run).collect()
    }
}
