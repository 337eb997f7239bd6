//! Stories about the engine, one in each `.txt` file of this folder.
//!
//! A line that starts with `#` tells the story. A line that starts with `> ` is an input, and lines that start with `|`
//! are the file that goes with it. The indented lines below are what the engine does in answer. Runs are named `r1`,
//! `r2` and so on, `r1.load` is a task, `e1` an event, and `team/load` a name in the project `team`. The clock starts on Monday, 2026-03-02 at 00:00 UTC. Heartbeats come every
//! 3 s, and the lease is 60 s.
//!
//! The inputs are listed in `users.rs`, `workers.rs`, `master.rs` (time, restarts and the store) and `reports.rs` (those
//! that only show something). `UPDATE_EXPECT=1 cargo test -p finback-engine --test transcripts`
//! rewrites the answers. Read the diff.

#![allow(clippy::unwrap_used)]

mod input;
mod master;
mod reports;
mod story;
mod users;
mod workers;

#[test]
fn transcripts() {
    for path in story::all() {
        let replayed = story::replay(&path, Box::new(()));
        expect_test::expect_file![path].assert_eq(&replayed);
    }
}
