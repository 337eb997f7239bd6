//! A workflow's `files` and a task's `artifacts` travel as tar archives, named by the SHA-256 of their bytes. All
//! of this crate streams, and blocks.

mod archive;
mod hand_over;
mod index;
mod inventory;
mod pack;
mod path;
mod pattern;
mod private;
mod provenance;
mod resolve;
mod select;
mod shelf;
mod tree;
mod user;

pub use archive::{Member, members, unpack};
pub use hand_over::hand_over;
pub use index::{Content, Entry, Index, Piece, Trailer};
pub use inventory::{Inventory, Item, Survey};
pub use pack::{Packer, pack_files};
pub use path::RelPath;
pub use pattern::{Pattern, find};
pub use private::{read_or_create_private, read_or_create_secret, write_private};
pub use provenance::{History, Provenance, raise_folders};
pub use resolve::{Layer, Resolution, ResolveError, Winner, resolve};
pub use select::{select_artifacts, select_files};
pub use shelf::{Draft, Shelf, hash_of, read_range};
pub use tree::{Kind, Stamp, Stat, Tree, remove_all};
pub use user::{Owner, as_user};
