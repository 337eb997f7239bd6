//! What a whole cluster shares: pools, secrets and alerts.

use crate::{Hidden, RunId};
use finback_workflow::alerts::Event;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolStatus {
    pub name: String,
    pub size: u32,
    pub used: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolSize {
    pub size: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretStatus {
    pub name: String,
    pub set_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    pub value: Hidden,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlertsFile {
    pub source: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlertsTest {
    /// Try this stored workflow's routes too.
    pub workflow: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlertsStatus {
    /// The cluster's routes, each as its destination and its events.
    pub routes: Vec<(String, Vec<Event>)>,
    pub mail_server: Option<String>,
    /// Newest first.
    pub alerts: Vec<AlertStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlertStatus {
    pub at: Timestamp,
    pub event: Event,
    pub summary: String,
    pub run: Option<RunId>,
    pub to: String,
    pub state: Delivery,
    pub tries: u32,
    /// Why the last try failed.
    pub error: Option<String>,
}

states!(Delivery {
    Pending = "pending",
    Delivered = "delivered",
    Abandoned = "abandoned",
});
