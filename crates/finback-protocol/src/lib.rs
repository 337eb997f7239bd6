//! How workers and clients reach a master, and how the messages of `finback-wire` travel over `finback-rpc`.
//! docs/protocol.md describes the result.

mod chunks;
mod client_config;
mod encoding;
mod join_token;

pub use chunks::{BlobChunk, LogChunk};
pub use client_config::ClientConfig;
pub use encoding::{Notification, WireError, codes, from_json, to_json};
pub use join_token::JoinToken;
