//! The body of an error reply.

use crate::ErrorCode;
use finback_workflow::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The body of every reply with an error status.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: String,
    #[serde(default)]
    pub code: ErrorCode,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
}
