//! Working inside a folder that a task controls. The task may swap any part of it for a link at any moment, so each
//! path is followed one name at a time from an open handle, and never through a link.

use crate::shelf::hash_of;
use crate::{Content, Owner, RelPath};
use rustix::fs::{self as sys, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub(crate) const FOLDER_MODE: u32 = 0o755;
/// Clocks of file systems are coarse. A file that is dated this far back shows any later write by its time.
const BACKDATE_BY: Duration = Duration::from_secs(2);
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A pipe, a socket or a device.
    Other,
}

/// Changes whenever a file does. The times are in nanoseconds.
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

pub struct Tree {
    root: Arc<OwnedFd>,
    /// Gets the files and folders that are made.
    owner: Option<Owner>,
    /// The folder that was opened last, since the next path is likely to be in it too.
    recent: RefCell<Option<(Vec<u8>, Arc<OwnedFd>)>>,
}

impl Stamp {
    /// Whether nothing was written to the file between the two. Its owner, mode or name may have changed.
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

impl Tree {
    /// `path` itself is trusted, and may lead through links.
    pub fn open(path: &Path) -> io::Result<Self> {
        let root = sys::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { root: Arc::new(root), owner: None, recent: RefCell::default() })
    }

    pub fn owned_by(self, owner: Option<Owner>) -> Self {
        Self { owner, ..self }
    }

    /// `None` if nothing is there, or if the way there leads through a file or a link.
    pub fn stat(&self, path: &RelPath) -> io::Result<Option<Stat>> {
        let found = self
            .locate(path)
            .and_then(|(folder, name)| sys::statat(&*folder, name, AtFlags::SYMLINK_NOFOLLOW));
        match found {
            Ok(stat) => Ok(Some(stat.into())),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The paths of all that is directly in a folder.
    pub fn list(&self, folder: &RelPath) -> io::Result<Vec<RelPath>> {
        if folder.len() > RelPath::MAX_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut paths = Vec::new();
        for entry in sys::Dir::new(sys::openat(&*self.folder(folder.bytes())?, ".", flags, Mode::empty())?)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if !matches!(name, b"." | b"..") {
                paths.push(folder.join(OsStr::from_bytes(name)));
            }
        }
        Ok(paths)
    }

    /// Opens a file to read it. A pipe in its place does not keep this waiting.
    pub(crate) fn read(&self, path: &RelPath) -> io::Result<File> {
        let (folder, name) = self.locate(path)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(sys::openat(&*folder, name, flags, Mode::empty())?.into())
    }

    pub(crate) fn read_link(&self, path: &RelPath) -> io::Result<Arc<[u8]>> {
        let (folder, name) = self.locate(path)?;
        Ok(sys::readlinkat(&*folder, name, Vec::new())?.as_bytes().into())
    }

    /// Whether what `stat` has found at the path is this content. It reads the file if it must.
    pub fn holds(&self, path: &RelPath, stat: &Stat, content: &Content) -> bool {
        match (stat.kind, content) {
            (Kind::Folder, Content::Folder) => true,
            (Kind::Link, Content::Link(target)) => self.read_link(path).is_ok_and(|found| found == *target),
            (Kind::File, &Content::File { blob, is_executable }) => {
                stat.stamp.bytes == blob.bytes
                    && (stat.mode & 0o100 != 0) == is_executable
                    && self
                        .read(path)
                        .and_then(|file| hash_of(file.take(blob.bytes)))
                        .is_ok_and(|found| found == blob)
            }
            _ => false,
        }
    }

    /// Makes something new. A file's bytes come from `data`; if that is a file too, the kernel copies them, and
    /// clones them where the file system can.
    pub fn create(&self, path: &RelPath, content: &Content, data: &mut impl Read) -> io::Result<Stamp> {
        let (folder, name) = self.locate(path)?;
        match content {
            Content::Removed => Ok(Stamp::default()),
            Content::Folder => {
                sys::mkdirat(&*folder, name, Mode::from_raw_mode(FOLDER_MODE))?;
                self.reset_folder(path, FOLDER_MODE)?;
                Ok(Stamp::default())
            }
            // A link keeps the worker as its owner, which gives it no rights.
            Content::Link(target) => {
                sys::symlinkat(OsStr::from_bytes(target), &*folder, name)?;
                Ok(Stat::from(sys::statat(&*folder, name, AtFlags::SYMLINK_NOFOLLOW)?).stamp)
            }
            &Content::File { blob, is_executable } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(sys::openat(&*folder, name, flags, Mode::from_raw_mode(0o600))?);
                if io::copy(&mut data.take(blob.bytes), &mut file)? != blob.bytes {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "the archive ends early"));
                }
                self.finish_file(&file, is_executable)
            }
        }
    }

    /// Makes the folder, and those that it is in, unless they are there.
    pub fn create_folders(&self, path: &RelPath) -> io::Result<()> {
        let mut folders: Vec<_> = std::iter::once(path.clone()).chain(path.ancestors()).collect();
        while let Some(folder) = folders.pop() {
            if self.stat(&folder)?.is_none() {
                self.create(&folder, &Content::Folder, &mut io::empty())?;
            }
        }
        Ok(())
    }

    /// Makes a file that a task has written or handled like one that was just created. `None` if that cannot be
    /// done: a file with a second name may be changed through it, or may not be the task's at all.
    pub(crate) fn adopt(&self, path: &RelPath, known: Stamp, is_executable: bool) -> Option<Stamp> {
        let file = self.read(path).ok()?;
        let stat = Stat::of(&file).ok()?;
        let is_same =
            stat.kind == Kind::File && stat.stamp.inode == known.inode && stat.stamp.has_same_data(known);
        if !is_same || stat.links != 1 || stat.uid != self.uid() {
            return None;
        }
        self.finish_file(&file, is_executable).ok()
    }

    /// Gives a folder this mode, and to the tree's owner.
    pub fn reset_folder(&self, path: &RelPath, mode: u32) -> io::Result<()> {
        let folder = self.folder(path.bytes())?;
        self.give(&*folder)?;
        // A handle that was opened without any right to read cannot be passed to `fchmod`.
        std::fs::set_permissions(
            format!("/proc/self/fd/{}", folder.as_raw_fd()),
            Permissions::from_mode(mode),
        )
    }

    /// Moves a file, a link or a whole folder, in one step. It replaces a file or a link that is there.
    pub fn rename(&self, from: &RelPath, other: &Tree, to: &RelPath) -> io::Result<()> {
        let (from_folder, from_name) = self.locate(from)?;
        let (to_folder, to_name) = other.locate(to)?;
        Ok(sys::renameat(&*from_folder, from_name, &*to_folder, to_name)?)
    }

    /// Removes a file, a link or an empty folder, if it is there.
    pub fn remove(&self, path: &RelPath) -> io::Result<()> {
        let remove =
            |(folder, name): (Arc<OwnedFd>, &OsStr)| match sys::unlinkat(&*folder, name, AtFlags::empty()) {
                Err(Errno::ISDIR) => sys::unlinkat(&*folder, name, AtFlags::REMOVEDIR),
                removed => removed,
            };
        match self.locate(path).and_then(remove) {
            Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Fails unless the path is an empty folder.
    pub fn remove_folder(&self, path: &RelPath) -> io::Result<()> {
        let (folder, name) = self.locate(path)?;
        Ok(sys::unlinkat(&*folder, name, AtFlags::REMOVEDIR)?)
    }

    /// A handle on the thing itself, even if that is a link.
    pub(crate) fn handle(&self, path: &RelPath) -> io::Result<OwnedFd> {
        let (folder, name) = self.locate(path)?;
        Ok(sys::openat(&*folder, name, HANDLE, Mode::empty())?)
    }

    pub(crate) fn give(&self, file: impl AsFd) -> io::Result<()> {
        if let Some(Owner { uid, gid, .. }) = self.owner {
            sys::chownat(file, "", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?;
        }
        Ok(())
    }

    fn uid(&self) -> u32 {
        self.owner.as_ref().map_or_else(|| rustix::process::geteuid().as_raw(), |owner| owner.uid)
    }

    fn finish_file(&self, file: &File, is_executable: bool) -> io::Result<Stamp> {
        self.give(file)?;
        file.set_permissions(Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
        file.set_modified(SystemTime::now() - BACKDATE_BY)?;
        Ok(Stat::of(file)?.stamp)
    }

    /// The folder that the path is in, and its name there. That folder becomes the recent one, so the recent one
    /// is never below a path that was just moved or removed.
    fn locate<'p>(&self, path: &'p RelPath) -> rustix::io::Result<(Arc<OwnedFd>, &'p OsStr)> {
        let (folder, name) = path.split();
        Ok((self.folder(folder)?, if path.is_root() { OsStr::new(".") } else { name }))
    }

    fn folder(&self, path: &[u8]) -> rustix::io::Result<Arc<OwnedFd>> {
        let mut folder = self.root.clone();
        let mut rest = path;
        if let Some((recent, handle)) = self.recent.take()
            && let Some(below @ ([] | [b'/', ..])) = path.strip_prefix(&recent[..])
        {
            folder = handle;
            rest = below;
        }
        for name in rest.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            folder = Arc::new(sys::openat(&*folder, name, HANDLE | OFlags::DIRECTORY, Mode::empty())?);
        }
        self.recent.replace(Some((path.to_vec(), folder.clone())));
        Ok(folder)
    }
}

/// Removes a folder with all that is in it, however deep or write-protected. The way to `path` is trusted.
pub fn remove_all(path: &Path) -> io::Result<()> {
    /// A folder with a longer path is moved to the top first, which bounds the memory and the time for one path.
    const MAX_DEPTH_BYTES: usize = 1024;
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.is_dir() => return std::fs::remove_file(path),
        found => found?,
    };
    let tree = Tree::open(path)?;
    let mut open = vec![(RelPath::default(), false)];
    while let Some((mut folder, is_emptied)) = open.pop() {
        if is_emptied {
            tree.remove(&folder)?;
            continue;
        }
        // If the folder is another user's, this fails, and what follows may succeed all the same.
        let _ = tree.reset_folder(&folder, 0o700);
        if folder.len() > MAX_DEPTH_BYTES {
            let top = RelPath::default().join(&OsString::from(finback_core::random_u64().to_string()));
            tree.rename(&folder, &tree, &top)?;
            folder = top;
        }
        if !folder.is_root() {
            open.push((folder.clone(), true));
        }
        for entry in tree.list(&folder)? {
            match tree.remove(&entry) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => open.push((entry, false)),
                removed => removed?,
            }
        }
    }
    std::fs::remove_dir(path)
}
