//! The master's data folder, and the keys in it.

mod backup;
pub mod folder;
pub mod keys;

pub use backup::back_up;
pub use folder::{DataFolder, InUse};
