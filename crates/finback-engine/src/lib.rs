//! Every scheduling decision of a master, as a state machine that is told the time. It opens no socket, reads
//! no clock and touches no disk. [`Engine`] gives the calling order.

pub mod backfill;
mod backlog;
mod clock;
pub mod day;
mod engine;
mod firings;
mod inventory;
mod memory;
mod pace;
mod placement;
mod plan;
mod records;
mod run;
mod tenure;
pub mod view;
mod worker;

pub use clock::Now;
pub use engine::{
    Batch, Census, Config, Engine, HeldTask, Immediate, Lookup, Oldest, Retry, RunError, SessionId,
    WorkerError, WorkflowError, WorkflowState,
};
pub use inventory::Inventory;
pub use memory::Capacity;
pub use placement::WorkerFilter;
pub use plan::Plan;
pub use records::*;
pub use run::Run;
pub use tenure::LeaderLease;
