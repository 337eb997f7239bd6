use finback_core::RunId;
use finback_engine::{RunError, WorkerError, WorkflowError};
use finback_store::StoreError;
use finback_workflow::{Problem, format_duration};
use std::time::Duration;

/// Why a request was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the file has errors")]
    Workflow(Vec<Problem>),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("there were too many wrong passwords; try again in {}", format_duration(*.0))]
    Throttled(Duration),
    #[error("{0}")]
    NotFound(String),
    /// The request makes no sense in the present state.
    #[error("{0}")]
    Conflict(String),
    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub(crate) fn no_run(id: RunId) -> Self {
        Self::NotFound(format!("there is no run {id}; `finback runs` lists them"))
    }

    pub(crate) fn stopped() -> Self {
        Self::Unavailable("the master is not running".into())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::NoTask(message) => Self::NotFound(message),
            RunError::Full => Self::Unavailable(error.to_string()),
            _ => Self::Conflict(error.to_string()),
        }
    }
}

impl From<WorkflowError> for Error {
    fn from(error: WorkflowError) -> Self {
        match error {
            WorkflowError::Unknown(message) => Self::NotFound(message),
            WorkflowError::Invalid(message) => Self::Invalid(message),
        }
    }
}

impl From<WorkerError> for Error {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::Unknown(_) => Self::NotFound(error.to_string()),
            WorkerError::Ambiguous(..) | WorkerError::Connected(_) => Self::Conflict(error.to_string()),
        }
    }
}
