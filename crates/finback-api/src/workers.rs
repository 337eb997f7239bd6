//! Workers, as the API shows them.

use crate::Time;
use finback_core::{ReasonCode, WorkerId, WorkerState};
use finback_workflow::{Labels, Project, Resources};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerStatus {
    pub id: WorkerId,
    #[serde(flatten)]
    pub profile: WorkerProfile,
    /// The projects that it serves. It is null if it serves all, and only a cluster admin is shown the others.
    #[serde(default)]
    pub projects: Option<BTreeSet<Project>>,
    pub state: WorkerState,
    /// Why it takes no work.
    pub reason: Option<String>,
    pub code: Option<ReasonCode>,
    #[schemars(with = "Time")]
    pub last_heartbeat: Timestamp,
    pub address: Option<String>,
    /// The attempts that it holds.
    pub running: u32,
    pub load: WorkerLoad,
}

/// What a worker is and offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerProfile {
    pub name: Arc<str>,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub slots: u32,
    pub labels: Labels,
    #[serde(default)]
    pub gpus: u32,
    /// Those that tasks may run as, its own among them.
    #[serde(default)]
    pub users: Vec<String>,
    /// The newest protocol whose tasks it runs rightly. A worker that was upgraded while its tasks ran stays at the
    /// earlier one until it is idle.
    #[serde(default = "first_protocol")]
    pub protocol: u32,
}

impl WorkerProfile {
    pub fn resources(&self) -> Resources {
        Resources { millicpus: u64::from(self.cpus) * 1000, memory_bytes: self.memory_bytes, gpus: self.gpus }
    }
}

/// A master that does not name a worker's protocol knows only the first.
fn first_protocol() -> u32 {
    1
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Load")]
pub struct WorkerLoad {
    pub load_average: f32,
    pub free_memory_bytes: u64,
    pub free_disk_bytes: u64,
}
