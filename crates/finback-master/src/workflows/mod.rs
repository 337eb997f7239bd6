//! Stored workflows: applying, showing, starting and deleting them.

mod apply;
mod service;

pub use service::Workflows;
