//! Every scheduling decision of a master, as a state machine that is told the time. It opens no socket, reads
//! no clock and touches no disk. [`Engine`] gives the calling order, and `tests/transcripts` shows it at work.

mod alerts;
mod calls;
mod clock;
mod command;
pub mod day;
mod engine;
mod error;
mod failures;
mod fleet;
pub mod history;
mod leader_lease;
mod lookups;
mod outbox;
mod pace;
mod placement;
mod plan;
mod projects;
mod records;
mod requests;
mod run;
mod runs;
mod secrets;
pub mod store;
mod triggers;
pub mod view;
mod workflows;

pub use clock::Now;
pub use command::{Command, NewRun, NewVersion, Reply, RequestId, Retention, RunAction};
pub use engine::{Census, Config, Engine, HeldTask, Oldest};
pub use error::{CommandError, TaskRefusal};
pub use fleet::SessionId;
pub use leader_lease::LeaderLease;
pub use outbox::{Batch, Immediate};
pub use placement::{Clearance, WorkerFilter};
pub use plan::Plan;
pub use projects::{ProjectEdit, Projects};
pub use records::*;
pub use run::Run;
pub use runs::memory::Capacity;
pub use triggers::NewEvent;
pub use workflows::{Inventory, Network, WorkflowState, backfill};
