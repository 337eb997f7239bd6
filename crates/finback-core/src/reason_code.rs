//! The stable code beside each reason. A code never changes its meaning, and later releases may add more.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a task, an attempt, a worker or a firing is in its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReasonCode {
    /// It waits for tasks that it needs.
    WaitingForNeeds,
    /// It is an item, and `parallel` admits no more.
    WaitingForTurn,
    /// Its run was restored from a backup.
    Held,
    /// Its run waits for its turn under `concurrency`, or the firing was turned away there.
    ConcurrencyLimit,
    /// Its run waits for the end of maintenance, or the firing fell into that.
    Maintenance,
    /// Its `delay` has not passed.
    Delayed,
    /// It pauses before its next attempt.
    RetryPending,
    /// The file has not arrived.
    WaitingForFile,
    /// Nobody has approved or rejected it.
    WaitingForApproval,
    /// The run that it waits for has not succeeded.
    WaitingForRun,
    /// The master is about to start it, or has no room for it yet.
    Starting,
    /// Its pool does not exist.
    NoSuchPool,
    /// Its pool has no free place.
    PoolFull,
    /// Its project has as many tasks on workers as it may.
    ProjectAtCap,
    /// Every worker that suits it is taken.
    WorkersBusy,
    /// No worker that suits it takes work.
    NoWorker,
    /// It could not start on one worker, and waits for another.
    WaitingForOtherWorker,
    /// Its worker has not said that it started.
    Dispatched,
    /// Its worker has not been heard lately.
    WorkerSilent,
    /// Its worker has not confirmed that it stopped.
    Stopping,
    /// The state is that of the run that it called or waited for.
    CalledRun,
    /// The state is that of its items.
    Items,
    /// It exited with a code other than 0.
    ExitCode,
    /// Its function raised an exception.
    Exception,
    /// A signal killed it.
    Signal,
    /// It passed its `timeout`.
    TimedOut,
    /// It passed its `queue_timeout`.
    QueueTimedOut,
    /// Its run was cancelled.
    RunCancelled,
    /// Its worker was shut down, or is shutting down.
    WorkerShutDown,
    /// Its worker lost it, or was lost.
    WorkerLost,
    /// Its process could not be started.
    CouldNotStart,
    /// Its outputs or artifacts cannot be used.
    BadResults,
    /// An expression failed, or gave a value past a limit.
    EvaluationFailed,
    /// The workflow could not be called, or its results cannot be used.
    CallFailed,
    /// The run that it called failed.
    CalledRunFailed,
    /// The run that it called was cancelled.
    CalledRunCancelled,
    /// The firing that it waits for was skipped, or does not exist.
    FiringMissing,
    /// Its `if` is false.
    ConditionFalse,
    /// A task that it needs failed.
    NeedFailed,
    /// A task that it needs was skipped.
    NeedSkipped,
    /// It has `when: failure`, and nothing failed.
    NoFailure,
    /// A person approved it.
    Approved,
    /// A person rejected it.
    Rejected,
    /// A person marked it as succeeded.
    Marked,
    /// An earlier success was reused.
    Cached,
    /// It succeeded, and the text tells something more.
    Note,
    /// The worker was revoked.
    WorkerRevoked,
    /// The worker is not connected.
    WorkerDisconnected,
    /// An operator drained the worker.
    WorkerDrained,
    /// The worker cannot start tasks, as when it lacks memory or disk.
    WorkerUnfit,
    /// No master was there for the firing.
    FiringMissed,
    /// Earlier runs or firings were in the firing's way.
    FiringOverlaps,
    /// The schedule was removed while the firing waited.
    ScheduleRemoved,
    /// An earlier release stored the reason, or a later one added the code.
    #[default]
    #[serde(other)]
    Other,
}
