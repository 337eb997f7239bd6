//! The bodies and queries of the HTTP API, as plain data. docs/openapi.json is made from them.

mod access;
mod alerts;
mod calendar;
mod cluster;
mod codes;
mod errors;
mod events;
mod projects;
mod runs;
mod sign_on;
mod workers;
mod workflows;

pub use access::*;
pub use alerts::*;
pub use calendar::*;
pub use cluster::*;
pub use codes::*;
pub use errors::*;
pub use events::*;
pub use projects::*;
pub use runs::*;
pub use sign_on::*;
pub use workers::*;
pub use workflows::*;

use schemars::JsonSchema;

/// The largest request body: a workflow file at its limit, with room for JSON's escapes.
pub const REQUEST_BYTES: usize = finback_workflow::limits::FILE_BYTES * 3 / 2;

/// How a `Timestamp` is described.
#[derive(JsonSchema)]
#[schemars(inline, description = "", extend("format" = "date-time"))]
#[expect(dead_code, reason = "only its schema is used")]
struct Time(String);
