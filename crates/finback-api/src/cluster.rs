//! What a whole cluster shares: masters, pools, secrets, alerts and files.

use crate::Time;
use finback_core::{Delivery, MasterState, RunId, SecretString};
use finback_workflow::alerts::Event;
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
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertsFile {
    pub source: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertsTest {
    /// Try this stored workflow's routes too.
    pub workflow: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertsStatus {
    /// The cluster's routes, each as its destination and its events.
    pub routes: Vec<(String, Vec<Event>)>,
    pub mail_server: Option<String>,
    /// The latest 100, and the latest 100 that are not delivered, newest first.
    pub alerts: Vec<AlertStatus>,
}

impl AlertsStatus {
    pub const MAX_LATEST: u32 = 100;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertStatus {
    #[schemars(with = "Time")]
    pub at: Timestamp,
    pub event: Event,
    pub summary: String,
    pub run: Option<RunId>,
    pub to: String,
    pub state: Delivery,
    pub tries: u32,
    /// Why the last try failed, or what a delivered alert lacked.
    pub error: Option<String>,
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
