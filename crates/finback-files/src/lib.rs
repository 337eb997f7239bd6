//! A workflow's `files` and a task's `artifacts` travel as tar archives, named by the SHA-256 of their bytes. All
//! of this crate streams, and blocks.

mod archive;
mod folder;
mod shelf;

pub use archive::{Links, Member, find, members, pack, select};
pub use folder::{hand_over, remove, unpack};
pub use shelf::{Draft, Shelf, read_range};
