//! A workflow's `files` and a task's `artifacts` travel as tar archives, named by the SHA-256 of their bytes. Every
//! function in this crate streams its data, and blocks its thread.

mod archive;
mod arrivals;
mod digest;
mod hand_over;
mod hash;
mod index;
mod inventory;
mod pack;
mod path;
mod pattern;
mod private;
mod provenance;
mod remove;
mod resolve;
mod select;
mod shelf;
mod stat;
mod tree;
mod user;
mod watch;

pub use archive::{Member, members, unpack};
pub use arrivals::{Measure, find_readable, measure};
pub use digest::FolderHasher;
pub use hand_over::hand_over;
pub use hash::hash_of;
pub use index::{Content, Entry, Index, Piece, Trailer};
pub use inventory::{Differences, Inventory, Item, Survey};
pub use pack::{Packer, pack_files};
pub use path::RelPath;
pub use pattern::{Pattern, find};
pub use private::{read_or_create_private, read_or_create_secret, write_private};
pub use provenance::{History, Provenance, raise_folders};
pub use remove::remove_all;
pub use resolve::{Layer, Resolution, ResolveError, Winner, resolve, resolve_anew};
pub use select::{select_artifacts, select_files};
pub use shelf::{Closed, Draft, Hole, Shelf, read_range};
pub use stat::{Kind, Stamp, Stat};
pub use tree::Tree;
pub use user::{Owner, as_user};
pub use watch::Watch;
