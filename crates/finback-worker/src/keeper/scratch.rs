//! A folder in memory for one attempt's script and outputs.
//!
//! A task with secrets needs one, since it may write them to its outputs. So does a task of another user, who
//! cannot enter the spool. A function nearly always has outputs, which cost less here than on disk.

use crate::launcher::Account;
use finback_core::Incarnation;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

/// Every user can write in this folder, but only an entry's owner can rename or remove it.
pub const SHARED_MEMORY: &str = "/dev/shm";
/// A task can fill its folder with anything, which must neither stall the keeper nor overflow its stack. What lies
/// beyond these limits is left.
const MAX_REMOVED_ENTRIES: usize = 100_000;
const MAX_REMOVED_DEPTH: usize = 16;

/// The folder is removed when this is dropped.
pub struct Scratch {
    /// The outer folder stays the keeper's, so that the task can replace no part of the path to `inner`.
    outer: PathBuf,
    inner: PathBuf,
}

impl Scratch {
    pub fn create(incarnation: Incarnation) -> io::Result<Self> {
        let outer = tempfile::Builder::new()
            .prefix(&prefix(incarnation))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(SHARED_MEMORY)?
            .keep();
        let scratch = Self { inner: outer.join("task"), outer };
        DirBuilder::new().mode(0o700).create(&scratch.inner)?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.inner
    }

    /// Gives the folder to the task's user, who can put links in it from then on.
    pub fn give_to(&self, account: &Account) -> io::Result<()> {
        chown(&self.inner, Some(account.uid), Some(account.gid))?;
        fs::set_permissions(&self.outer, Permissions::from_mode(0o711))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Mostly the folder is empty by now.
        let _ = fs::remove_dir(&self.inner);
        if fs::remove_dir(&self.outer).is_err() {
            remove_tree(&self.outer);
        }
    }
}

fn prefix(incarnation: Incarnation) -> String {
    format!("finback-{incarnation}-")
}

/// Removes what a keeper that died has left in memory.
pub fn remove_all_of(incarnation: Incarnation) {
    let prefix = prefix(incarnation);
    for entry in fs::read_dir(SHARED_MEMORY).into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(prefix.as_bytes()) {
            remove_tree(&entry.path());
        }
    }
}

fn remove_tree(path: &Path) {
    let mut entries_left = MAX_REMOVED_ENTRIES;
    let _ = remove_at(CWD, path.as_os_str(), MAX_REMOVED_DEPTH, &mut entries_left);
}

/// Removes a file or a folder with its contents. It goes from descriptor to descriptor, so that it follows no link,
/// even one that is put there meanwhile.
fn remove_at(
    parent: BorrowedFd,
    name: &OsStr,
    depth_left: usize,
    entries_left: &mut usize,
) -> Result<(), Errno> {
    match unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) if depth_left > 0 => {}
        outcome => return outcome,
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(parent, name, flags, Mode::empty())?;
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let child = OsStr::from_bytes(entry.file_name().to_bytes());
        if *entries_left == 0 {
            break;
        }
        if child != "." && child != ".." {
            *entries_left -= 1;
            let _ = remove_at(folder.as_fd(), child, depth_left - 1, entries_left);
        }
    }
    unlinkat(parent, name, AtFlags::REMOVEDIR)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_tree_is_removed_without_what_its_links_lead_to() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        for file in ["kept/file", "tree/a/b/file"] {
            fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), "").unwrap();
        }
        symlink(path("kept"), path("tree/a/link")).unwrap();
        symlink(path("kept"), path("link")).unwrap();
        remove_tree(&path("tree"));
        remove_tree(&path("link"));
        assert_eq!(["tree", "link", "kept/file"].map(|name| path(name).exists()), [false, false, true]);
    }
}
