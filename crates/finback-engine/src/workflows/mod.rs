//! Stored workflows, and their schedules.

pub mod backfill;
mod firings;
mod inventory;
mod loops;
mod registry;
mod schedules;
mod state;

pub use inventory::Inventory;
pub use loops::Network;
pub use registry::WorkflowRegistry;
pub use schedules::Schedules;
pub use state::WorkflowState;
