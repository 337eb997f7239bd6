//! Running `uv`, and putting its failures into words.

use crate::library::beside_program;
use anyhow::{Context, bail};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const MAX_MESSAGE_CHARS: usize = 1500;

/// All of a task's variables.
pub type Variables = [(OsString, OsString)];

pub(crate) struct Uv<'a> {
    program: PathBuf,
    variables: &'a Variables,
    folder: &'a Path,
}

impl<'a> Uv<'a> {
    /// `folder` is where the workflow's files are.
    pub fn find(variables: &'a Variables, folder: &'a Path) -> anyhow::Result<Self> {
        let path = variables.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path);
        let program = which::which_in("uv", path, "/").ok().or_else(|| beside_program("uv")).context(
            "`python` needs the program `uv`, which is not on the worker's PATH; install it there, as with `pipx install uv`",
        )?;
        Ok(Self { program, variables, folder })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(self.variables.iter().cloned()).env_remove("VIRTUAL_ENV");
        command.current_dir(self.folder).stdin(Stdio::null());
        command.args(["--color", "never", "--no-progress"]).args(arguments);
        command
    }

    /// Reads a file of the workflow's.
    pub fn read(&self, path: &str) -> anyhow::Result<String> {
        let text = std::fs::read(self.folder.join(path));
        let text =
            text.with_context(|| format!("cannot read {path}; it must be among the workflow's `files`"))?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

/// Returns what the command has printed. `doing` says what it is for.
pub(crate) fn run(command: &mut Command, doing: &str) -> anyhow::Result<String> {
    let output = command.output().context("cannot start `uv`")?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let message = String::from_utf8_lossy(&output.stderr);
    let words: Vec<_> =
        message.split_whitespace().filter(|word| word.chars().any(|c| c.is_ascii())).collect();
    let message: String = words.join(" ").chars().take(MAX_MESSAGE_CHARS).collect();
    bail!("uv cannot {doing}: {}", if message.is_empty() { output.status.to_string() } else { message })
}

/// A file that holds this text, to be a command's input.
pub(crate) fn input(text: &str) -> std::io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("requirements", rustix::fs::MemfdFlags::CLOEXEC)?);
    std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0)?;
    Ok(file)
}

/// Waits until no other process has this lock.
pub(crate) fn take_turn(path: &Path) -> anyhow::Result<File> {
    let file = File::options().append(true).create(true).open(path);
    let file = file.with_context(|| format!("cannot use {}", path.display()))?;
    file.lock()?;
    Ok(file)
}
