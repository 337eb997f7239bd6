//! A folder of blobs that are named by their hash, and the drafts from which they are made.

use crate::hash::Hasher;
use finback_core::{Blob, BlobId};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tempfile::{NamedTempFile, TempPath};

/// A folder of blobs. A blob appears there whole, or not at all.
#[derive(Clone)]
pub struct Shelf(PathBuf);

/// A blob being written. Dropping it deletes it.
pub struct Draft {
    backing: Backing,
    hasher: Hasher,
    holes: Vec<Hole>,
}

/// A range that is left empty in a draft, since another file has those bytes.
pub struct Hole {
    pub range: Range<u64>,
    pub file: File,
}

enum Backing {
    /// The bytes move to a file in `folder` once there are more than `limit`.
    Memory {
        bytes: Vec<u8>,
        limit: u64,
        folder: PathBuf,
    },
    File(NamedTempFile),
}

/// Where the bytes of a finished draft are.
pub enum Closed {
    Memory(Vec<u8>),
    /// The file is deleted when this is dropped.
    File(TempPath),
}

impl Shelf {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self, id: BlobId) -> PathBuf {
        self.0.join(id.to_string())
    }

    /// Returns whether the blob is here. If so, its age starts anew, which keeps a sweep from deleting it.
    pub fn refresh(&self, id: BlobId) -> bool {
        File::open(self.path(id)).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub fn draft(&self) -> io::Result<Draft> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        Draft::in_folder(&self.0)
    }

    /// Keeps the draft durably, if its bytes are what `id` says.
    pub fn keep(&self, mut draft: Draft, id: BlobId) -> io::Result<()> {
        draft.check(id)?;
        draft.file()?.as_file().sync_all()?;
        if let Backing::File(file) = draft.backing {
            file.persist(self.path(id))?;
        }
        for folder in self.0.ancestors().take(2) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Lists the drafts that are here now. At start-up, these are what a crash has left.
    pub fn drafts(&self) -> Vec<PathBuf> {
        let is_blob = |entry: &fs::DirEntry| {
            entry.file_name().to_str().is_some_and(|name| name.parse::<BlobId>().is_ok())
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|entry| !is_blob(entry)).map(|entry| entry.path()).collect()
    }

    /// Deletes abandoned drafts, and the blobs that are not wanted and have not been touched for `age`.
    pub fn sweep(&self, age: Duration, mut is_wanted: impl FnMut(BlobId) -> bool) -> io::Result<()> {
        /// A draft is kept this long, since an upload that pauses is not yet abandoned.
        const MIN_DRAFT_AGE: Duration = Duration::from_secs(3600);
        for entry in fs::read_dir(&self.0).into_iter().flatten() {
            let path = entry?.path();
            let is_older = |age| {
                path.metadata()
                    .and_then(|file| file.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|it| it > age))
            };
            let must_delete = match path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
                // The age is checked again, since the blob may have been refreshed while `is_wanted` ran.
                Some(id) => is_older(age) && !is_wanted(id) && is_older(age),
                None => is_older(MIN_DRAFT_AGE),
            };
            if must_delete {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

impl Draft {
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        Ok(Self::new(Backing::File(NamedTempFile::new_in(folder)?)))
    }

    fn new(backing: Backing) -> Self {
        Self { backing, hasher: Hasher::new(), holes: Vec::new() }
    }

    /// A draft that needs no file while it has at most `limit` bytes.
    pub fn in_memory(limit: u64, folder: PathBuf) -> Self {
        Self::new(Backing::Memory { bytes: Vec::new(), limit, folder })
    }

    /// Fails for a draft that is still in memory.
    pub fn path(&self) -> io::Result<&Path> {
        match &self.backing {
            Backing::File(file) => Ok(file.path()),
            Backing::Memory { .. } => Err(io::Error::other("the draft has no file")),
        }
    }

    /// The draft's file, which is made now if it has none.
    fn file(&mut self) -> io::Result<&mut NamedTempFile> {
        if let Backing::Memory { bytes, folder, .. } = &self.backing {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(bytes)?;
            self.backing = Backing::File(file);
        }
        match &mut self.backing {
            Backing::File(file) => Ok(file),
            Backing::Memory { .. } => unreachable!("it has just been given a file"),
        }
    }

    /// Returns the hash and the length of what has been written so far.
    pub fn blob(&self) -> Blob {
        self.hasher.blob()
    }

    pub fn bytes(&self) -> u64 {
        self.hasher.bytes
    }

    /// Hashes the content as the draft's next bytes, but does not write it. Returns its length.
    pub(crate) fn leave_hole(&mut self, hole: Hole, mut content: impl Read) -> io::Result<u64> {
        self.file()?.seek(SeekFrom::Start(hole.range.end))?;
        self.holes.push(hole);
        io::copy(&mut content, &mut self.hasher)
    }

    pub fn holes(&mut self) -> &mut Vec<Hole> {
        &mut self.holes
    }

    pub fn close(self) -> Closed {
        match self.backing {
            Backing::Memory { bytes, .. } => Closed::Memory(bytes),
            Backing::File(file) => Closed::File(file.into_temp_path()),
        }
    }

    pub fn check(&self, id: BlobId) -> io::Result<()> {
        if self.blob().id != id {
            return Err(io::Error::new(ErrorKind::InvalidData, "the bytes do not match their hash"));
        }
        Ok(())
    }
}

/// Reads a range of a file. It returns fewer than `length` bytes if the file ends before.
pub fn read_range(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = match &mut self.backing {
            Backing::Memory { bytes: held, limit, .. } if (held.len() + bytes.len()) as u64 <= *limit => {
                held.write(bytes)?
            }
            _ => self.file()?.write(bytes)?,
        };
        self.hasher.write(&bytes[..count])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
