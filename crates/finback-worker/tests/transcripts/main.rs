//! Stories about the worker's two state machines, one in each `.txt` file of this folder.
//!
//! A line that starts with `#` tells the story. A line that starts with `> ` is an input, and the indented lines
//! below it are what the machine does in answer. Attempts are named by a number, and all belong to one run. The
//! clock starts at zero and moves only with `> wait`, which wakes the machine whenever it has asked to be woken.
//!
//! `UPDATE_EXPECT=1 cargo test -p finback-worker --test transcripts` rewrites the answers. Read the diff.

mod agent;
mod keeper;
mod notation;

use finback_core::time::Tick;
use notation::{Input, parse_duration};
use std::fs;
use std::path::Path;

/// A state machine, with the words in which a transcript talks to it.
trait Machine: Default {
    fn apply(&mut self, input: &Input, now: Tick);
    /// Lets the machine act, as its driver does after each batch of events, and returns one line for each action.
    fn tick(&mut self, now: Tick) -> Vec<String>;
    fn next_wake(&self) -> Option<Tick>;
}

#[test]
fn agent_transcripts() {
    check_all::<agent::AgentUnderTest>("agent_");
}

#[test]
fn keeper_transcripts() {
    check_all::<keeper::KeeperUnderTest>("keeper_");
}

fn check_all<M: Machine>(prefix: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/transcripts");
    let mut checked = 0;
    for entry in fs::read_dir(folder).expect("the folder of transcripts exists") {
        let entry = entry.expect("the folder of transcripts can be read");
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            println!("{}", entry.path().display());
            let transcript = fs::read_to_string(entry.path()).expect("a transcript is text");
            expect_test::expect_file![entry.path()].assert_eq(&replay::<M>(&transcript));
            checked += 1;
        }
    }
    assert!(checked > 0, "no transcript's name starts with {prefix}");
}

/// Writes the transcript anew from its comments and inputs.
fn replay<M: Machine>(transcript: &str) -> String {
    let mut machine = M::default();
    let mut now = Tick::default();
    let mut output = String::new();
    for line in transcript.lines().filter(|line| !line.starts_with("  ")) {
        output += &format!("{line}\n");
        let answers = if let Some(duration) = line.strip_prefix("> wait ") {
            let start = now;
            now = now + parse_duration(duration);
            wait(&mut machine, start, now)
        } else if let Some(text) = line.strip_prefix("> ") {
            let input = Input::parse(text);
            machine.apply(&input, now);
            input.assert_all_options_used();
            machine.tick(now)
        } else {
            assert!(line.is_empty() || line.starts_with('#'), "`{line}` is no comment and no input");
            Vec::new()
        };
        for answer in answers {
            output += &format!("  {answer}\n");
        }
    }
    output
}

/// Wakes the machine only when it asks for it, so a deadline that `next_wake` leaves out shows as a missing line.
fn wait(machine: &mut impl Machine, mut now: Tick, until: Tick) -> Vec<String> {
    let mut answers = Vec::new();
    while let Some(wake) = machine.next_wake().filter(|&wake| wake <= until) {
        assert!(wake > now, "the machine asks to be woken in the past, so its driver would spin");
        now = wake;
        for answer in machine.tick(now) {
            answers.push(format!("at {:?}: {answer}", now.0));
        }
    }
    answers
}
