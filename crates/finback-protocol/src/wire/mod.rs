//! The messages between a master and a worker.

mod attempts;
mod encoding;
mod membership;

pub use attempts::{Assignment, Exit, LogChunk, NotStarted, Outcome, Report, Running, StopCause};
pub use encoding::{ToMaster, ToWorker, WireError, codes, from_json, to_json};
pub use membership::{Heartbeat, Hello, Load, Profile, Refusal, Register, Timing, Versions};
