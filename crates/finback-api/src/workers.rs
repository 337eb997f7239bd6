use crate::Time;
use finback_core::{WorkerId, WorkerState};
use finback_wire::{Load, Profile};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerStatus {
    pub id: WorkerId,
    #[serde(flatten)]
    pub profile: Profile,
    pub state: WorkerState,
    /// Why it takes no work.
    pub reason: Option<String>,
    #[schemars(with = "Time")]
    pub last_heartbeat: Timestamp,
    pub address: Option<String>,
    /// The attempts that it holds.
    pub running: u32,
    pub load: Load,
}
