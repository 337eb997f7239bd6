//! Turns a task's `run` into a program and its arguments.

use finback_wire::{Assignment, Work};
use finback_workflow::limits;
use std::ffi::OsStr;
use std::path::Path;

pub const DEFAULT_SHELL: [&str; 4] = ["bash", "-e", "-o", "pipefail"];

#[derive(Default)]
pub struct Invocation<'a> {
    /// The program, followed by its arguments.
    pub words: Vec<&'a OsStr>,
    /// What must be written to the script file, if the words name it.
    pub script: Option<&'a str>,
    pub has_default_shell: bool,
}

pub fn invocation<'a>(assignment: &'a Assignment, script_file: &'a Path) -> Invocation<'a> {
    let script = match &assignment.run {
        Work::Argv(words) => {
            return Invocation {
                words: words.iter().map(|word| OsStr::new(&**word)).collect(),
                ..Invocation::default()
            };
        }
        Work::Script(script) => &**script,
        Work::Kind { .. } | Work::Function { .. } | Work::Resolve => return Invocation::default(),
    };
    let mut words: Vec<&str> = match (&assignment.shell, script.strip_prefix("#!")) {
        (Some(shell), _) => shell.iter().map(String::as_str).collect(),
        // The `#!` line is read as the kernel reads it: a program and at most one argument. Starting the interpreter
        // ourselves works even where the worker's folder is mounted `noexec`.
        (None, Some(rest)) => {
            rest.lines().next().unwrap_or_default().trim().splitn(2, [' ', '\t']).map(str::trim).collect()
        }
        // These scripts go in a file: one that is too long for an argument, and one that Bash would take for an option
        // since it starts with `-` or `+`.
        (None, None) if script.len() > limits::VALUE_BYTES || script.starts_with(['-', '+']) => {
            DEFAULT_SHELL.into()
        }
        (None, None) => [&DEFAULT_SHELL[..], &["-c"]].concat(),
    };
    let has_default_shell = assignment.shell.is_none() && !script.starts_with("#!");
    let takes_text = assignment.shell.is_some() || !script.starts_with("#!");
    if takes_text && words.last().is_some_and(|last| is_command_option(last)) {
        words.push(script);
        return Invocation {
            words: words.into_iter().map(OsStr::new).collect(),
            script: None,
            has_default_shell,
        };
    }
    Invocation {
        words: words.into_iter().map(OsStr::new).chain([script_file.as_os_str()]).collect(),
        script: Some(script),
        has_default_shell,
    }
}

/// Whether the word is `-c`, alone or at the end of a group such as `-ec`.
fn is_command_option(word: &str) -> bool {
    word.strip_prefix('-')
        .is_some_and(|letters| letters.ends_with('c') && letters.bytes().all(|c| c.is_ascii_alphabetic()))
}
