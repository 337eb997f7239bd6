//! Workers: their connections, the token with which they join, and what operators do to them.

pub mod join_tokens;
mod service;
mod sessions;

pub use join_tokens::JoinTokens;
pub use service::Workers;
pub use sessions::{Sessions, next_session_id};
