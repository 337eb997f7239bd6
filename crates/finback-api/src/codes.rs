//! The stable code beside each error. A code never changes its meaning, and later releases may add more.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a request was refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The request is malformed, or a value in it is not allowed.
    InvalidRequest,
    /// A workflow or alerts file has errors, which `problems` lists.
    InvalidFile,
    /// The workflow needs a secret, a pool or a workflow that does not exist.
    UnmetNeeds,
    /// The token is missing, wrong or no longer valid.
    Unauthenticated,
    /// The caller may not do this.
    Forbidden,
    /// There were too many wrong passwords or secrets, or too many deliveries.
    Throttled,
    /// There is no such run.
    NoSuchRun,
    /// The run has no such task.
    NoSuchTask,
    /// There is no such stored workflow.
    NoSuchWorkflow,
    /// There is no such project, or the caller has no role in it.
    NoSuchProject,
    /// There is no such worker.
    NoSuchWorker,
    /// Something else that the request names does not exist.
    NotFound,
    /// The run must end or fail first.
    RunUnfinished,
    /// A lost attempt may still be running.
    MayBeRunning,
    /// A clean-up task may be running.
    CleanupRunning,
    /// The run that called this one is still using its result.
    CallerBusy,
    /// The task is not in a state that allows this.
    WrongTaskState,
    /// The request is for something new, and the name is taken.
    AlreadyExists,
    /// An edit began with a version that is no longer the latest.
    Outdated,
    /// The workflow has as many runs as its `concurrency` allows, and skips further ones.
    ConcurrencyLimit,
    /// The request makes no sense in the present state.
    Conflict,
    /// Unfinished runs take all of the master's memory.
    MasterFull,
    /// The master cannot take the request now, and nothing was changed.
    Unavailable,
    /// The master cannot say whether the request will take effect.
    OutcomeUnknown,
    /// A later release added the code.
    #[default]
    #[serde(other)]
    Other,
}

impl ErrorCode {
    /// The status that mostly goes with the code. An invalid request may also be answered with 405 or 413.
    pub fn http_status(self) -> u16 {
        match self {
            Self::InvalidRequest | Self::InvalidFile | Self::UnmetNeeds | Self::Other => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NoSuchRun
            | Self::NoSuchTask
            | Self::NoSuchWorkflow
            | Self::NoSuchWorker
            | Self::NoSuchProject
            | Self::NotFound => 404,
            Self::RunUnfinished
            | Self::MayBeRunning
            | Self::CleanupRunning
            | Self::CallerBusy
            | Self::WrongTaskState
            | Self::AlreadyExists
            | Self::Outdated
            | Self::ConcurrencyLimit
            | Self::Conflict => 409,
            Self::Throttled => 429,
            Self::MasterFull | Self::Unavailable | Self::OutcomeUnknown => 503,
        }
    }
}
