//! Working inside a folder that a task controls. The task may swap any part of it for a link at any moment, so each
//! path is followed one name at a time from an open handle, and never through a link.

use crate::{Content, Kind, Owner, RelPath, Stamp, Stat, hash_of};
use rustix::fs::{self as sys, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub(crate) const FOLDER_MODE: u32 = 0o755;
/// The clocks of file systems are coarse. A new file is dated this far back, so that any later write changes its time.
const BACKDATE_BY: Duration = Duration::from_secs(2);
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Tree {
    root: Arc<OwnedFd>,
    /// The user who is given the files and folders that are made.
    owner: Option<Owner>,
    /// The folder that was opened last, since the next path is likely to be in it too.
    recent: RefCell<Option<(Vec<u8>, Arc<OwnedFd>)>>,
}

impl Tree {
    /// Opens the folder at `path`. That path itself is trusted, and may lead through links.
    pub fn open(path: &Path) -> io::Result<Self> {
        let root = sys::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { root: Arc::new(root), owner: None, recent: RefCell::default() })
    }

    pub fn owned_by(self, owner: Option<Owner>) -> Self {
        Self { owner, ..self }
    }

    /// Returns `None` if nothing is at the path, or if the way there leads through a file or a link.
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

    /// Returns the paths of all that is directly in a folder.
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

    /// Whether the path, for which `stat` was just taken, has this content. It reads the file if it must.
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

    /// Creates a file, a folder or a link. A file's bytes come from `data`; if that is a file too, the kernel copies
    /// them, and clones them where the file system can.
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

    /// Resets a file that a task has written or handled to the state of one that was just created. Returns `None` if
    /// that cannot be done: a file with another hard link may be changed through it, or may not be the task's at all.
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

    /// Sets a folder's mode, and gives the folder to the tree's owner.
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

    /// Opens a handle on whatever is at the path, without following it if it is a link.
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

    /// Opens the folder that the path is in, and returns it with the path's last name. That folder becomes the recent
    /// one, so the recent one is never below a path that was just moved or removed.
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
