//! The JSON HTTP API, over the master's handle. docs/api.md describes it.

mod failure;
mod routes;
mod server;

pub use routes::router;
pub use server::{serve, serve_owner};
