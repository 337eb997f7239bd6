//! The worker's decisions, without I/O. Each state machine is given events together with the time, and hands out
//! actions through `next_action`. Its driver must call `tick` after each batch of events, and no later than
//! `next_wake`. The files in `tests/transcripts` show both machines at work.

mod agent;
mod fence;
mod keeper;
mod messages;

pub use agent::{
    Agent, AgentAction, AwaitedFile, Collected, Collecting, Disk, Health, Mode, Scan, Scanned, Staged,
    Staging, Upload,
};
pub use keeper::{Keeper, KeeperAction, Remains, Signal};
pub use messages::{Attached, Ended, KEEPER_PROTOCOL, ToAgent, ToKeeper};
