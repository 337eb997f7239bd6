//! Where the bytes of a piece are on this worker.

use bytes::Bytes;
use finback_files::{Closed, Draft};
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use tempfile::TempPath;

/// Bytes on this worker that start with those of a piece.
#[derive(Clone)]
pub enum Stored {
    Cached(PathBuf),
    /// The file stays on disk until the last clone of this is dropped.
    Draft(Arc<TempPath>),
    Memory(Bytes),
}

impl From<Draft> for Stored {
    fn from(draft: Draft) -> Self {
        match draft.close() {
            Closed::Memory(bytes) => Self::Memory(bytes.into()),
            Closed::File(path) => Self::Draft(Arc::new(path)),
        }
    }
}

/// Reads what is stored. A copy from a `File` stays in the kernel, which a boxed reader would prevent.
pub enum Opened {
    File(File),
    Memory(Cursor<Bytes>),
}

impl Stored {
    pub fn open_at(&self, offset: u64) -> io::Result<Opened> {
        let mut file = match self {
            Self::Cached(path) => File::open(path)?,
            Self::Draft(path) => File::open(&**path)?,
            Self::Memory(bytes) => {
                return Ok(Opened::Memory(Cursor::new(bytes.slice(bytes.len().min(offset as usize)..))));
            }
        };
        file.seek(SeekFrom::Start(offset))?;
        Ok(Opened::File(file))
    }

    /// Returns fewer than `length` bytes if they end before.
    pub fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length as usize);
        match self.open_at(offset)? {
            Opened::File(file) => file.take(length).read_to_end(&mut bytes)?,
            Opened::Memory(held) => held.take(length).read_to_end(&mut bytes)?,
        };
        Ok(bytes)
    }

    pub fn memory_bytes(&self) -> usize {
        if let Self::Memory(bytes) = self { bytes.len() } else { 0 }
    }
}

impl Read for Opened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Memory(held) => held.read(buffer),
        }
    }
}
