//! Every scheduling decision of a master, as a state machine that is told the time. It opens no socket, reads
//! no clock and touches no disk. [`Engine`] gives the calling order.

mod clock;
mod engine;
mod pace;
mod placement;
mod plan;
mod records;
mod run;
pub mod view;
mod worker;

pub use clock::Now;
pub use engine::{Batch, Config, Engine, Immediate, RunError, SessionId, WorkerError};
pub use plan::Plan;
pub use records::{
    AttemptRecord, Changes, LateResult, Pause, Presence, RunChange, RunRecord, RunSpec, StoredTasks,
    TaskRecord, Verdict, WorkerRecord,
};
pub use run::Run;
