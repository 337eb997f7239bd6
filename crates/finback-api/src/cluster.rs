//! What a whole cluster shares: masters, pools, secrets and files.

use crate::Time;
use finback_core::{MasterState, SecretString};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MasterStatus {
    /// Where workers and other masters reach it.
    pub address: String,
    /// Where clients do.
    pub url: String,
    pub release: String,
    pub state: MasterState,
    #[schemars(with = "Time")]
    pub last_seen: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    pub name: String,
    pub size: u32,
    pub used: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolSize {
    pub size: u32,
    /// If true, the request is refused if the pool exists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_new: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretStatus {
    pub name: String,
    #[schemars(with = "Time")]
    pub set_at: Timestamp,
    /// Why tasks cannot have it.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    pub value: SecretString,
    /// If true, the request is refused if the secret exists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_new: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlobQuery {
    /// Give only the file with this path.
    pub file: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ArchivedFile {
    pub path: String,
    pub bytes: u64,
}
