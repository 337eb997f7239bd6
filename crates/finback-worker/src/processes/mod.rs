//! Finding and signalling all the processes of an attempt, wherever they have gone.

mod marks;
mod reaping;
mod roster;
mod table;

pub use marks::{Mark, Owners, Slack, Tag};
pub use reaping::{Reaped, reap, reap_any_of_thread};
pub use roster::{Killer, Roster, Row};
pub use table::{ProcessInfo, ProcessTable};

/// The process name of a keeper. It tells a keeper from a task during the moment in which it carries the task's tag.
pub const KEEPER_NAME: &std::ffi::CStr = c"finback-keeper";
