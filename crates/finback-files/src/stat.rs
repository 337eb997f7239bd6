//! What the file system says about a file, in the form that is compared and stored.

use rustix::fs::{self as sys, FileType};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::AsFd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A pipe, a socket or a device.
    Other,
}

/// A file's metadata that changes whenever the file does. The times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub bytes: u64,
    pub modified: i128,
    pub changed: i128,
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub kind: Kind,
    pub stamp: Stamp,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub links: u64,
}

impl Stamp {
    /// Whether nothing was written to the file between the two stamps. Its owner, mode or name may have changed.
    pub fn has_same_data(self, other: Self) -> bool {
        (self.bytes, self.modified) == (other.bytes, other.modified)
    }
}

impl Stat {
    pub(crate) fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(sys::fstat(file)?.into())
    }
}

impl From<sys::Stat> for Stat {
    // The fields have other widths on other architectures.
    #[allow(clippy::unnecessary_cast)]
    fn from(stat: sys::Stat) -> Self {
        let nanoseconds = |seconds: i128, rest: i128| seconds * 1_000_000_000 + rest;
        Self {
            kind: match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => Kind::File,
                FileType::Directory => Kind::Folder,
                FileType::Symlink => Kind::Link,
                _ => Kind::Other,
            },
            stamp: Stamp {
                inode: stat.st_ino as u64,
                bytes: stat.st_size as u64,
                modified: nanoseconds(stat.st_mtime.into(), stat.st_mtime_nsec.into()),
                changed: nanoseconds(stat.st_ctime.into(), stat.st_ctime_nsec.into()),
            },
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            links: stat.st_nlink as u64,
        }
    }
}
