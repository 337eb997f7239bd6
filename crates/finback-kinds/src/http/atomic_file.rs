//! A file that appears whole or not at all.
//!
//! The file has no name while it is written, so not even a task that is killed leaves a part of it behind.

use anyhow::Context;
use rustix::fs::{AtFlags, CWD, linkat};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub struct AtomicFile {
    file: File,
    path: PathBuf,
}

impl AtomicFile {
    pub fn new(path: &str) -> anyhow::Result<Self> {
        let folder = folder_of(Path::new(path));
        let file = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        Ok(Self { file: file.with_context(|| format!("cannot write {path}"))?, path: path.into() })
    }

    pub fn append(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.file.write_all(bytes).with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn reread(&self) -> io::Result<&File> {
        (&self.file).rewind()?;
        Ok(&self.file)
    }

    /// Gives the file its name, in place of any file that has that name.
    pub fn publish(self) -> anyhow::Result<()> {
        let publish = || {
            // The file gets a temporary name first, since a link cannot replace a file and a rename can.
            let named = tempfile::Builder::new().make_in(folder_of(&self.path), |name| self.name_as(name))?;
            named.into_temp_path().persist(&self.path).map_err(|failure| failure.error)
        };
        publish().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn name_as(&self, name: &Path) -> io::Result<()> {
        self.file.sync_data()?;
        let descriptor = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        if linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW).is_ok() {
            return Ok(());
        }
        // On a filesystem without `O_TMPFILE`, such as NFS, a file that has lost its name cannot get another.
        let mut copy = File::create_new(name)?;
        let copied = io::copy(&mut self.reread()?, &mut copy).and_then(|_| copy.sync_data());
        if copied.is_err() {
            std::fs::remove_file(name)?;
        }
        copied
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.csv");
        let file = tempfile::NamedTempFile::new_in(&folder).unwrap().into_file();
        let mut atomic = AtomicFile { file, path: path.clone() };
        atomic.append(b"rows").unwrap();
        atomic.publish().unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"rows");
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    }
}
