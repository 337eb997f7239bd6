//! Starting a process through `posix_spawn`, which costs the same however large the parent is.

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::SigSet;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// What a new process leads, so that signals for its parent's group do not reach it.
pub enum Detach {
    ProcessGroup,
    Session,
}

/// Starts `program` with every signal unblocked and at its default, whatever the worker inherited.
pub fn spawn(
    program: &CStr,
    arguments: &[CString],
    environment: &[&CStr],
    standard_files: [BorrowedFd; 3],
    detach: Detach,
) -> nix::Result<Pid> {
    let mut files = PosixSpawnFileActions::init()?;
    for (number, file) in (0..).zip(standard_files) {
        files.add_dup2(file.as_raw_fd(), number)?;
    }

    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_sigdefault(&SigSet::all())?;
    let detach = match detach {
        Detach::ProcessGroup => PosixSpawnFlags::POSIX_SPAWN_SETPGROUP,
        Detach::Session => PosixSpawnFlags::from_bits_retain(nix::libc::POSIX_SPAWN_SETSID.into()),
    };
    attributes.set_flags(
        detach | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    let pid = posix_spawnp(program, &files, &attributes, arguments, environment)?;
    Pid::from_raw(pid.as_raw()).ok_or(nix::Error::ESRCH)
}

pub fn c_string(text: impl AsRef<OsStr>) -> nix::Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| nix::Error::EINVAL)
}

/// A file in memory with this content, for what may hold secrets.
pub fn memory_file(content: &[u8]) -> std::io::Result<File> {
    let file = File::from(memfd_create("finback", MemfdFlags::CLOEXEC)?);
    file.write_all_at(content, 0)?;
    Ok(file)
}

/// Formats an entry of the environment as `NAME=value`.
pub fn variable(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> nix::Result<CString> {
    c_string([name.as_ref(), value.as_ref()].join(OsStr::new("=")))
}

/// Says why `program` could not be started. The current folder must be `dir`.
pub fn explain_failure(program: &OsStr, dir: &Path, errno: Errno) -> String {
    let is_path = program.as_bytes().contains(&b'/');
    let shown = program.display();
    match errno {
        Errno::ENOENT if !is_path => format!("`{shown}` is not on the PATH"),
        Errno::ENOENT if Path::new(program).exists() => {
            format!("the interpreter that `{shown}` names is missing, or its #! line ends in CRLF")
        }
        Errno::ENOENT => format!("{} does not exist", dir.join(program).display()),
        Errno::EACCES if is_path && !Path::new(program).exists() => {
            format!("`{shown}` lies in a folder that the task's user cannot enter")
        }
        Errno::EACCES => format!("`{shown}` is not executable; try chmod +x"),
        Errno::ENOEXEC => format!("`{shown}` is not a program; a script needs a #! line"),
        other => format!("`{shown}`: {}", other.desc()),
    }
}

/// Makes `dir` the current folder, after making those of its last `folders_to_make` folders that are missing.
pub fn make_and_enter(dir: &Path, folders_to_make: usize) -> std::io::Result<()> {
    let folders: Vec<_> = dir.ancestors().take(folders_to_make).collect();
    for folder in folders.into_iter().rev() {
        match std::fs::create_dir(folder) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    std::env::set_current_dir(dir)
}
