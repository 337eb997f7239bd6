//! One try of a task on a worker.

use super::{Reason, is_default};
use finback_core::time::{optional_seconds, seconds};
use finback_core::{AttemptState, Blob, Exit, Incarnation, Ticket, Usage, WorkerId};
use finback_workflow::Variables;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub ticket: Ticket,
    pub worker: WorkerId,
    pub worker_name: Arc<str>,
    /// The revision of the run's spec that it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
    /// The keeper that the attempt was sent to. Only that keeper can prove that it never arrived.
    pub incarnation: Incarnation,
    /// The record comes from a backup, so its worker may have run and forgotten it since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored: bool,
    #[serde(with = "seconds")]
    pub lease: Duration,
    /// Its worker kills it by the end of the lease.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fenced: bool,
    pub state: AttemptState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default", with = "optional_seconds")]
    pub ran_for: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit: Option<Exit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<Reason>,
    /// What else its worker had to tell, such as that the log was cut.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_bytes: Option<u64>,
    /// The master has given the attempt up, but it may still be running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: Option<LateResult>,
    /// The attempt's outputs and artifacts, once its task has others; see [`TaskRecord::results_of`](super::TaskRecord::results_of).
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Option<Box<AttemptResults>>,
    /// The rest that a server has asked for before the next attempt.
    #[serde(default, skip_serializing_if = "is_default", with = "optional_seconds")]
    pub retry_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// It only resolves the task's packages or image, and is taken back if it succeeds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_probe: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResults {
    pub outputs: Variables,
    pub artifacts: Option<Blob>,
}

impl AttemptRecord {
    /// Whether its worker may still hold it.
    pub fn is_outstanding(&self) -> bool {
        !self.state.is_final() || self.unsettled
    }
}

/// What a worker reported of an attempt that was already lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LateResult {
    pub succeeded: bool,
    pub description: String,
}
