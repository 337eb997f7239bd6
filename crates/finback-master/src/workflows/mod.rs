//! Stored workflows: applying, showing, starting and deleting them.

mod apply;
mod merge;
mod service;

pub use service::{MAX_EDITED_BYTES, Workflows};
