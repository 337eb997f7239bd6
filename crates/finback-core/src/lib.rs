//! The words that all of Finback shares: ids, states, times and secrets. The database, the wire protocol and the API
//! all hold them, so their JSON never changes.

#[macro_use]
mod names;

mod blob;
mod ids;
mod inputs;
mod measures;
mod reason_code;
mod search;
mod secrets;
mod states;
pub mod time;

pub use blob::{Blob, BlobId};
pub use ids::{
    AlertId, AttemptId, BadId, CredentialId, EventId, Incarnation, RouteId, RunId, TaskKey, Ticket, WatchId,
    WorkerId, random_u64,
};
pub use inputs::{DiskState, Folder, Input, Positions};
pub use measures::{LogTimes, Usage};
pub use reason_code::ReasonCode;
pub use search::Search;
pub use secrets::{Digest, Secret, SecretString};
pub use states::{
    AttemptState, AuditOutcome, Counts, CredentialKind, Delivery, EventState, Exit, FiringState, MasterState,
    Role, RunState, TaskAction, TaskState, TokenAction, Trigger, WorkerAction, WorkerState,
};
