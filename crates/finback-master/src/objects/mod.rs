//! Logs and archives, which are too large for rows.

mod archive_reader;
mod archives;
mod blobs;
mod bucket;
mod faults;
mod live_times;
mod log_files;
mod log_tails;
mod pieces;
mod store;

pub use blobs::{Blobs, Drafts};
pub use bucket::Bucket;
pub use pieces::{Pieces, archive_object, log_object};
pub use store::ObjectStore;
