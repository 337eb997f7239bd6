//! Stories about the engine, one in each `.txt` file of this folder.
//!
//! A line that starts with `#` tells the story. A line that starts with `> ` is an input, and lines that start with `|`
//! are the file that goes with it. The indented lines below are what the engine does in answer. Runs are named `r1`,
//! `r2` and so on, and `r1.load` is a task. The clock starts on Monday, 2026-03-02 at 00:00 UTC. Heartbeats come every
//! 3 s, and the lease is 60 s.
//!
//! `users.rs` and `workers.rs` list the inputs. `UPDATE_EXPECT=1 cargo test -p finback-engine --test transcripts`
//! rewrites the answers. Read the diff.

#![allow(clippy::unwrap_used)]

mod input;
mod master;
mod reports;
mod users;
mod workers;

use input::Input;
use master::Master;
use std::fs;
use std::path::Path;

#[test]
fn transcripts() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/transcripts");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    assert!(!paths.is_empty());
    for path in paths {
        println!("{}", path.display());
        let replayed = replay(&fs::read_to_string(&path).unwrap());
        expect_test::expect_file![path].assert_eq(&replayed);
    }
}

/// Writes the transcript anew from its comments and inputs.
fn replay(transcript: &str) -> String {
    let mut master = Master::new();
    let mut output = String::new();
    let mut lines = transcript.lines().filter(|line| !line.starts_with("  ")).peekable();
    while let Some(line) = lines.next() {
        output += &format!("{line}\n");
        let Some(words) = line.strip_prefix("> ") else { continue };
        let mut file = String::new();
        while let Some(line) = lines.next_if(|line| line.starts_with("| ")) {
            output += &format!("{line}\n");
            file += &format!("{}\n", &line[2..]);
        }
        let input = Input::new(words, file);
        let is_known = master.as_operator(&input)
            || master.as_user(&input)
            || master.as_worker(&input)
            || master.show(&input);
        assert!(is_known, "unknown input: {line}");
        master.settle();
        for answer in master.take_answers().lines() {
            output += &format!("  {answer}\n");
        }
    }
    output
}
