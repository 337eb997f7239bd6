//! The worker's decisions, without I/O. Each state machine takes events with the time, and gives actions
//! through `next_action`; its driver calls `tick` by `next_wake` at the latest.

mod agent;
mod fence;
mod keeper;
mod link;
mod staging;
mod turns;
mod uploads;

pub use agent::{Agent, AgentAction, Health, Mode};
pub use keeper::{Keeper, KeeperAction, Remains, Signal};
pub use link::{Attached, Ended, KEEPER_PROTOCOL, ToAgent, ToKeeper};
pub use staging::{Collected, Collecting, Staged, Staging};
pub use uploads::Upload;
