//! What a master, its workers and its clients say to each other. docs/protocol.md and docs/api.md describe
//! these types on the wire.

pub mod api;
mod credentials;
mod ids;
pub mod time;
pub mod wire;

pub use credentials::{ClientConfig, Digest, JoinToken, Secret, read_or_create_private, write_private};
pub use ids::{AttemptId, BadId, Incarnation, RunId, Ticket, WorkerId, random_u64};
