//! A failed run that no success has cleared, and that nobody has dismissed.

use super::{RunRecord, RunSpec};
use finback_core::{RunId, TaskKey, Trigger};
use finback_workflow::Name;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct OpenFailure {
    pub run: RunId,
    pub workflow: Name,
    /// A submitted file may have the name of a stored workflow, and says nothing about that.
    pub is_stored: bool,
    pub created_at: Timestamp,
    /// The day that the run is for.
    pub date: Date,
    /// For a run that is part of a backfill, the run that called it. Only a run for the same day makes up for it.
    pub backfill: Option<RunId>,
    pub scope: FailureScope,
}

/// What is stored of an open failure beside its run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureScope {
    /// Version 1 of the schema did not keep these, so any later success clears such a failure.
    pub params: Option<ParamsKey>,
    /// Who has been told of the failure, and is therefore told of its recovery.
    pub audience: Audience,
}

/// Hashes of a run's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParamsKey {
    all: TaskKey,
    /// The hash of those that a person or a caller has chosen.
    given: TaskKey,
}

/// The alert routes that hear of a run's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    Nobody,
    OwnRoutes,
    AllRoutes,
}

impl OpenFailure {
    pub fn new(record: &RunRecord, date: Date, scope: FailureScope) -> Self {
        Self {
            run: record.id,
            workflow: record.workflow.clone(),
            is_stored: record.version.is_some(),
            created_at: record.created_at,
            date,
            backfill: record.parent.filter(|_| record.is_part_of_backfill()),
            scope,
        }
    }
}

impl ParamsKey {
    pub(crate) fn of(record: &RunRecord, spec: &RunSpec) -> Self {
        // A backfill has no parameters of its own. Its subject has its range, and those of its runs.
        if record.trigger == Trigger::Backfill && record.version.is_none() {
            let key = TaskKey::of(record.subject.as_deref().unwrap_or_default());
            return Self { all: key, given: key };
        }
        let given: Vec<_> = spec.chosen_params().collect();
        Self {
            all: TaskKey::of(&serde_json::json!(spec.params).to_string()),
            given: TaskKey::of(&serde_json::json!(given).to_string()),
        }
    }

    /// Runs that were given the same count as alike, since a failure is often mended by changing a default.
    pub(crate) fn is_like(self, other: Self) -> bool {
        self.all == other.all || self.given == other.given
    }
}

impl Audience {
    /// A called run's end is told to the project's routes by its caller, unless that is in another project. A backfill tells all routes of its runs.
    pub(crate) fn of(record: &RunRecord, spec: &RunSpec) -> Self {
        match record.parent {
            _ if spec.quiet || record.is_part_of_backfill() => Self::Nobody,
            Some(_)
                if spec.callers.last().is_some_and(|caller| caller.project != record.workflow.project) =>
            {
                Self::AllRoutes
            }
            Some(_) => Self::OwnRoutes,
            None => Self::AllRoutes,
        }
    }
}
