//! What a run has worked out about one of its tasks. None of it is stored, apart from the record.

use crate::{TaskRecord, Verdict};
use finback_core::TaskState;
use finback_workflow::When;

/// Where a task stands. [`Run::recompute_state`](super::Run) is the one place that changes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// The task waits for its needs, for `parallel` to admit it, or for its run's turn or release.
    Blocked,
    /// The task waits out its `delay`, the pause before a retry, or that between two looks for a file.
    Paused,
    /// The task waits only for what it is there to do: the engine must open it or start its call, or a person or
    /// another run must answer.
    Due,
    /// The task waits for a worker.
    Queued,
    /// An attempt was sent to a worker, which has not said that it started.
    Assigned,
    /// An attempt or a called run is under way.
    Running,
    /// The task is cancelled, but its lost attempt may still be running.
    Cancelling,
    Ended(Verdict),
    /// The task has items. They give it this state, and stand for it in the run's counts.
    Group(TaskState),
}

impl Phase {
    /// The phase of a task whose record alone decides it.
    pub fn of(record: &TaskRecord) -> Option<Self> {
        Some(match (record.own_state()?, record.verdict()) {
            (TaskState::Cancelling, _) => Self::Cancelling,
            (_, Some(verdict)) => Self::Ended(verdict),
            (TaskState::Assigned, None) => Self::Assigned,
            (_, None) => Self::Running,
        })
    }

    pub fn state(self) -> TaskState {
        match self {
            Self::Blocked | Self::Paused | Self::Due => TaskState::Waiting,
            Self::Queued => TaskState::Queued,
            Self::Assigned => TaskState::Assigned,
            Self::Running => TaskState::Running,
            Self::Cancelling => TaskState::Cancelling,
            Self::Ended(verdict) => verdict.state(),
            Self::Group(state) => state,
        }
    }

    pub fn is_group(self) -> bool {
        matches!(self, Self::Group(_))
    }
}

/// What a task that is over means to those that need it, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Good,
    /// The task was skipped, with no failure behind that.
    Bypassed,
    Cancelled,
    Bad,
}

#[derive(Clone, Debug)]
pub(super) struct TaskNode {
    pub phase: Phase,
    /// How many of the task's needs are not over. For an item it is 1 until `parallel` admits the item.
    pub unmet: u32,
    /// The worst ending among the needs that are over.
    pub worst: Ending,
    /// Some task above this one has been started, so there may be something to clean up.
    pub after_work: bool,
    /// The task has `when: failure` or `always`, or lies below a task that has. So it may have run although something
    /// above it has failed, and is due again when that is.
    pub is_cleanup: bool,
    /// The task's dependants count it as over.
    pub passed_on: bool,
    /// A timer is set for the task's time limit.
    pub is_armed: bool,
    /// A worker watches for the file that the task waits for.
    pub is_watched: bool,
    /// The record must be stored with the next batch.
    pub changed: bool,
    /// The task succeeded and left nothing. Its record is then left to the store, so that memory does not grow as the
    /// run goes on.
    pub plain_success: bool,
    pub record: Option<Box<TaskRecord>>,
}

impl TaskNode {
    pub const NEW: Self = Self {
        phase: Phase::Blocked,
        unmet: 0,
        worst: Ending::Good,
        after_work: false,
        is_cleanup: false,
        passed_on: false,
        is_armed: false,
        is_watched: false,
        changed: false,
        plain_success: false,
        record: None,
    };

    pub fn state(&self) -> TaskState {
        self.phase.state()
    }

    /// Forgets all that was worked out from other tasks.
    pub fn clear(&mut self, unmet: u32) {
        *self = Self {
            unmet,
            is_cleanup: self.is_cleanup,
            changed: self.changed,
            plain_success: self.plain_success,
            record: self.record.take(),
            ..Self::NEW
        };
    }

    pub fn is_skipped(&self, when: When) -> bool {
        match when {
            When::Success => self.worst == Ending::Bad || (self.unmet == 0 && self.worst == Ending::Bypassed),
            When::NoFailure => self.worst == Ending::Bad,
            When::Failure => self.unmet == 0 && self.worst < Ending::Cancelled,
            When::Always => false,
        }
    }
}
