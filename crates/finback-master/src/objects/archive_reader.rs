//! Reads a stored archive through `Read` and `Seek`, for code that blocks.

use super::store::ObjectStore;
use crate::Error;
use bytes::Bytes;
use finback_core::BlobId;
use std::io::{self, Read, Seek, SeekFrom};

/// A tar's headers are small and each read may cross the network, so the reader fetches more than it is asked for.
const READ_AHEAD_BYTES: u64 = 32 << 10;

pub struct ArchiveReader {
    objects: ObjectStore,
    id: BlobId,
    position: u64,
    /// The bytes that were fetched last, which start at `window_start` in the archive.
    window: Bytes,
    window_start: u64,
    /// The store's own error, if that is why a read failed.
    pub fault: Option<Error>,
}

impl ArchiveReader {
    pub fn new(objects: ObjectStore, id: BlobId) -> Self {
        Self { objects, id, position: 0, window: Bytes::new(), window_start: 0, fault: None }
    }
}

impl Read for ArchiveReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let window_end = self.window_start + self.window.len() as u64;
        if !(self.window_start..window_end).contains(&self.position) {
            let read = self.objects.read_archive(self.id, self.position, READ_AHEAD_BYTES);
            match tokio::runtime::Handle::current().block_on(read) {
                Ok(bytes) => self.window = bytes,
                Err(error) => {
                    self.fault = Some(error);
                    return Err(io::ErrorKind::Other.into());
                }
            }
            self.window_start = self.position;
        }
        let mut unread = &self.window[(self.position - self.window_start) as usize..];
        let count = unread.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for ArchiveReader {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        let position = match place {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(_) => None,
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
