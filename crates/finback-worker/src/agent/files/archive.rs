//! An archive that was packed on this worker. Its huge files may still be only where the task has left them.

use super::stored::Stored;
use finback_files::{Draft, Hole};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[derive(Clone)]
pub struct Archive {
    pub stored: Stored,
    holes: Arc<[Hole]>,
}

impl From<Draft> for Archive {
    fn from(mut draft: Draft) -> Self {
        Self { holes: std::mem::take(draft.holes()).into(), stored: draft.into() }
    }
}

impl Archive {
    pub fn has_holes(&self) -> bool {
        !self.holes.is_empty()
    }

    /// Returns fewer than `length` bytes at the archive's end, and at each edge of a hole.
    pub fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let Some(Hole { range, file }) = self.holes.iter().find(|hole| offset < hole.range.end) else {
            return self.stored.read(offset, length);
        };
        if offset < range.start {
            return self.stored.read(offset, length.min(range.start - offset));
        }
        let mut bytes = vec![0; length.min(range.end - offset) as usize];
        let count = file.read_at(&mut bytes, offset - range.start)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn reader(&self) -> impl Read {
        Reader { archive: self, offset: 0 }
    }
}

struct Reader<'a> {
    archive: &'a Archive,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.archive.read(self.offset, buffer.len() as u64)?;
        self.offset += bytes.len() as u64;
        (&bytes[..]).read(buffer)
    }
}
