//! Finding the stories, and playing one.

use crate::input::Input;
use crate::master::{Master, Mirror};
use std::fs;
use std::path::{Path, PathBuf};

pub fn all() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../finback-engine/tests/transcripts");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    assert!(!paths.is_empty());
    paths
}

/// Writes the transcript anew from its comments and inputs.
pub fn replay(path: &Path, mirror: Box<dyn Mirror>) -> String {
    println!("{}", path.display());
    let transcript = fs::read_to_string(path).unwrap();
    let mut master = Master::new(mirror);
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
            // It is shown if a later input panics.
            println!("{line}: {answer}");
            output += &format!("  {answer}\n");
        }
    }
    output
}
