//! Why an attempt, a task or a firing has ended as it did. `view::reasons` puts these into words.

use finback_core::time::seconds;
use finback_core::{Exit, RunId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// Why an attempt or a task has not succeeded. A `String` holds the message of whatever failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
pub enum Reason {
    Exited(Exit),
    /// Holds the type and the message of a function's exception.
    Raised(String),
    TimedOut(#[serde(with = "seconds")] Duration),
    /// The task only waits, and has done so for its whole `timeout`.
    WaitTimedOut(#[serde(with = "seconds")] Duration),
    QueueTimedOut(#[serde(with = "seconds")] Duration),
    RunCancelled,
    WorkerShutDown,
    /// The worker stopped the attempt because its lease ran out.
    MasterUnreachable,
    /// The worker came back without the attempt.
    Vanished,
    WorkerSilent {
        worker: Arc<str>,
        #[serde(with = "seconds")]
        lease: Duration,
        /// The worker must have killed the attempt by now.
        was_fenced: bool,
    },
    /// An operator has declared the worker gone.
    WorkerDismissed(Arc<str>),
    /// The one worker that an item of `every_worker` is for cannot take it.
    WorkerAbsent {
        worker: String,
        /// The task asks for more than labels, so the worker may be there and lack something.
        has_other_demands: bool,
    },
    CouldNotStart(String),
    NeverStarted,
    /// The outputs or artifacts cannot be used.
    BadResults(String),
    /// An expression has failed, or has given a value that is past a limit.
    EvaluationFailed(String),
    /// Holds the task's `if`, quoted.
    ConditionFalse(String),
    /// The called run could not be started or resumed, or its results cannot be used.
    CallFailed(String),
    CalledRunFailed {
        run: RunId,
        failure: String,
    },
    CalledRunCancelled(RunId),
    /// What a `wait_for_run` needs will never come.
    FiringMissing(String),
    /// Version 1 of the schema stored only the sentence.
    #[serde(untagged)]
    Text(String),
}

/// Why a firing has started no run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "snake_case")]
pub enum SkipReason {
    MasterAway,
    /// The database comes from a backup, so the firing may have run since.
    Restored,
    /// This run of the workflow was unfinished.
    Overlap(RunId),
    /// This run of the workflow was still waiting for its first worker.
    NoWorker(RunId),
    /// This many firings were waiting already.
    TooManyWaiting(usize),
    ScheduleRemoved,
    Maintenance,
    /// `concurrency` skips further runs, and this one was unfinished.
    AtLimit(RunId),
    CouldNotStart(String),
    /// Version 1 of the schema stored only the sentence.
    #[serde(untagged)]
    Text(String),
}
