//! Why the master refuses a request.

use finback_api::ErrorCode;
use finback_core::RunId;
use finback_engine::CommandError;
use finback_engine::store::StoreFault;
use finback_store::StoreError;
use finback_workflow::{Problem, format_duration};
use std::time::Duration;

/// Why a request was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] CommandError),
    #[error("the file has errors")]
    Workflow(Vec<Problem>),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("there were too many wrong tries; try again in {}", format_duration(*.0))]
    Throttled(Duration),
    #[error("this workflow gets more deliveries than it may; try again in {}", format_duration(*.0))]
    TooFast(Duration),
    #[error("{0}")]
    NotFound(String),
    /// The request makes no sense in the present state.
    #[error("{0}")]
    Conflict(String),
    #[error("version {0} was saved meanwhile, and this would undo it")]
    Outdated(u32),
    /// Nothing was changed, and the same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// The request may have taken effect, or may do so later.
    #[error("{0}")]
    OutcomeUnknown(String),
}

impl Error {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(error) => error.code(),
            Self::Workflow(_) => ErrorCode::InvalidFile,
            Self::Invalid(_) => ErrorCode::InvalidRequest,
            Self::Unauthenticated(_) => ErrorCode::Unauthenticated,
            Self::Forbidden(_) => ErrorCode::Forbidden,
            Self::Throttled(_) | Self::TooFast(_) => ErrorCode::Throttled,
            Self::NotFound(_) => ErrorCode::NotFound,
            Self::Conflict(_) => ErrorCode::Conflict,
            Self::Outdated(_) => ErrorCode::Outdated,
            Self::Unavailable(_) => ErrorCode::Unavailable,
            Self::OutcomeUnknown(_) => ErrorCode::OutcomeUnknown,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code().http_status() == 404
    }

    /// For an error that comes after the request's change has been stored, and so must not say that nothing was changed.
    pub(crate) fn after_change(self) -> Self {
        match self {
            Self::Unavailable(fault) => Self::OutcomeUnknown(fault),
            other => other,
        }
    }

    pub(crate) fn no_run(id: RunId) -> Self {
        CommandError::NoRun(id).into()
    }

    pub(crate) fn stopped() -> Self {
        Self::Unavailable("the master is not running".into())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Deposed => Self::OutcomeUnknown(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<Error> for StoreFault {
    fn from(error: Error) -> Self {
        Self { message: error.to_string(), may_have_written: error.code() == ErrorCode::OutcomeUnknown }
    }
}
