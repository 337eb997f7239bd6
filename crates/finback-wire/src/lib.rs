//! What a master and a worker say to each other, as plain data. `finback-protocol` puts it into frames.

mod arrivals;
mod attempts;
mod files;
mod membership;
mod messages;
mod recent_inputs;
mod runtime;
mod workspace;

pub use arrivals::{Arrivals, FileVersion, MAX_ARRIVALS, WatchOrder};
pub use attempts::{Assignment, NotStarted, Outcome, Report, Running, StopCause, Work};
pub use files::{BlobRequest, Fate, FateQuestion, MAX_BLOB_CHUNK, SMALL_ARCHIVE_BYTES};
pub use membership::{
    CONTAINER_UIDS, CONTAINER_USERS, Heartbeat, Hello, Load, MAX_MASTERS, PROTOCOL, Profile, Refusal,
    Register, Timing, Versions, first_protocol,
};
pub use messages::{ToMaster, ToWorker};
pub use recent_inputs::*;
pub use runtime::{DiskCheck, LiveLogTimes, Runtime, own_outputs};
pub use workspace::{Declaration, Workspace};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
