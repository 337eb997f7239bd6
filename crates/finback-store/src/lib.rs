//! The master's durable state, in SQLite. One [`Store`] writes; any number of [`Reader`]s read beside it.
//!
//! When a write returns, it is on disk.

mod access;
mod alerts;
mod edits;
mod error;
mod packed;
mod reader;
mod runs;
mod schema;
mod writer;

pub use access::{AccessEdit, CredentialRecord, UserRecord};
pub use alerts::StoredAlert;
pub use error::StoreError;
pub use packed::Packed;
pub use reader::{Reader, StoredRun};
pub use writer::{Retention, Store};

use finback_protocol::RunId;
use rusqlite::types::Type;
use serde::de::DeserializeOwned;

/// Ids have 60 bits, so they fit SQLite's signed integers.
fn key(id: RunId) -> i64 {
    id.bits() as i64
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("records have only text keys")
}

fn json_column<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}
