//! What a master, its workers and its clients say to each other. docs/protocol.md and docs/api.md describe
//! these types on the wire.

pub mod api;
mod blob;
mod credentials;
mod ids;
pub mod time;
pub mod wire;

pub use blob::{Blob, BlobId};
pub use credentials::{
    ClientConfig, Digest, Hidden, JoinToken, Secret, read_or_create_private, write_private,
};
pub use ids::{
    AlertId, AttemptId, BadId, CredentialId, Incarnation, RunId, TaskKey, Ticket, WorkerId, random_u64,
};
