//! The master's durable state, in SQLite or PostgreSQL. One [`Store`] writes; any number of [`Reader`]s read beside
//! it. All of this crate blocks.
//!
//! When a write returns, it is on disk.

mod access;
mod alerts;
mod cache;
mod edits;
mod election;
mod error;
mod events;
mod examination;
mod ledger;
mod outputs;
mod packed;
mod pieces;
mod projects;
mod questions;
mod reader;
mod retention;
mod rows;
mod run_lists;
mod runs;
mod schema;
mod sql;
mod tasks;
mod transaction;
mod transfer;
mod words;
mod writer;

pub use access::{AccessEdit, CredentialRecord, ProviderAccount, UserRecord};
pub use alerts::{AlertForm, AlertProgress, AlertQueue, StoredAlert};
pub use election::{Election, Outlook, Term};
pub use error::StoreError;
pub use examination::ServerFacts;
pub use packed::Packed;
pub use pieces::{Content, Piece};
pub use reader::{Database, Reader};
pub use sql::Server;
pub use words::RunWords;
pub use writer::{Store, Write};

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("records have only text keys")
}
