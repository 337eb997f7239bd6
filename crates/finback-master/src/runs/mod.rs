//! Submitting, steering and reading runs. The rules for all of that are the engine's.

mod inspection;
mod logs;
mod progress;
mod reader;
pub mod retention;
mod service;
mod subjects;
pub mod submission;

pub use inspection::Inspection;
pub use logs::{Log, Logs};
pub use reader::RunReader;
pub use service::Runs;
