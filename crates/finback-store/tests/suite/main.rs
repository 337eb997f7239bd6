//! One suite for both databases. Each test runs on SQLite, and with `--ignored` on PostgreSQL.

#![allow(clippy::unwrap_used)]

mod databases;
mod formats;
mod stories;
mod tables;

// The engine's transcripts, which `stories` plays against the databases.
#[path = "../../../finback-engine/tests/transcripts/input.rs"]
mod input;
#[path = "../../../finback-engine/tests/transcripts/master.rs"]
mod master;
#[path = "../../../finback-engine/tests/transcripts/reports.rs"]
mod reports;
#[path = "../../../finback-engine/tests/transcripts/story.rs"]
mod story;
#[path = "../../../finback-engine/tests/transcripts/users.rs"]
mod users;
#[path = "../../../finback-engine/tests/transcripts/workers.rs"]
mod workers;
