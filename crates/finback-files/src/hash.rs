//! The SHA-256 hashes by which blobs are named.

use finback_core::{Blob, BlobId};
use ring::digest::{Context, SHA256};
use std::io::{self, Read, Write};

/// A writer that hashes and counts the bytes that it is given.
pub(crate) struct Hasher {
    hash: Context,
    pub bytes: u64,
}

impl Hasher {
    pub fn new() -> Self {
        Self { hash: Context::new(&SHA256), bytes: 0 }
    }

    pub fn blob(&self) -> Blob {
        let digest = self.hash.clone().finish();
        Blob { id: BlobId(std::array::from_fn(|i| digest.as_ref()[i])), bytes: self.bytes }
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn hash_of(mut input: impl Read) -> io::Result<Blob> {
    let mut hasher = Hasher::new();
    io::copy(&mut input, &mut hasher)?;
    Ok(hasher.blob())
}
