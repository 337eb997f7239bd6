//! What a task runs in, and what a worker needs to know about its `cache`.

use crate::is_default;
use finback_core::{AttemptId, DiskState, LogTimes};
use finback_workflow::{CacheInputs, Python};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    Python {
        python: Arc<Python>,
        /// What a worker has resolved its environment to, if that must be built.
        #[serde(default, skip_serializing_if = "is_default")]
        lock: Option<Arc<str>>,
    },
    Image(String),
}

/// What the worker must hash in a shared folder, before the attempt and after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskCheck {
    pub inputs: CacheInputs,
    /// The patterns of the artifacts that the master does not store.
    pub artifacts: Vec<String>,
    /// If the folder is in this state, the attempt is [not started](crate::NotStarted::Unchanged).
    pub unchanged: Option<DiskState>,
}

/// New marks for the log of an attempt that runs. The master keeps them in memory until the report brings them all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveLogTimes {
    pub id: AttemptId,
    pub times: LogTimes,
}

/// The outputs through which Finback's own programs tell the master more. No other task gets them.
pub mod own_outputs {
    /// What [`Work::Resolve`](crate::Work::Resolve) has found.
    pub const PIN: &str = "FINBACK_PIN";
    /// The exception with which a function has ended.
    pub const RAISED: &str = "FINBACK_RAISED";
    /// `mapping` or `value`, for what a function has returned, and then the names of the outputs that hold JSON.
    /// After a `/` may follow all names, in the mapping's order.
    pub const TYPES: &str = "FINBACK_TYPES";
}
