//! Drives the engine, and does all the I/O that it asks for. [`Handle`] is all that the API sees of a master.
//!
//! Each folder holds one part, which is given only the parts that it uses. No files import each other in a circle.

mod alerts;
mod auth;
mod clock;
mod config;
mod data;
mod driver;
mod error;
mod events;
mod ha;
mod handle;
mod health;
mod master;
mod objects;
mod performed;
mod pools;
mod projects;
mod runs;
mod scope;
mod secrets;
mod service;
mod shared_lease;
mod storage;
mod workers;
mod workflows;

pub use alerts::labels;
pub use auth::Identified;
pub use config::{Config, LeaderConfig};
pub use data::{DataFolder, InUse, back_up};
pub use driver::Changes;
pub use error::Error;
pub use events::Delivery;
pub use finback_engine::backfill_name;
pub use finback_engine::view::{item_text, retain_matches};
pub use finback_engine::{
    Clearance, Definition, HeldTask, LogRef, Period, ProjectEdit, Projects, Retention, Run, TaskId,
    WorkerFilter,
};
pub use ha::{LeaderState, Moved, RELAY_NAME, Relayed, Remote, migrate};
pub use handle::Handle;
pub use master::{Master, Opened};
pub use performed::Performed;
pub use runs::{Inspection, Log};
pub use scope::Scope;
pub use service::{Backend, Reception, Service};
pub use workflows::MAX_EDITED_BYTES;
