//! Objects that are stored in pieces. The database lists every piece, so that only the leader can add or drop one.

use super::Bucket;
use super::faults::archive_fault;
use crate::Error;
use crate::storage::{Storage, off_loop};
use finback_core::{AttemptId, BlobId};
use finback_store::{Content, Piece};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// A commit waits behind a piece that goes to the database, so those are smaller.
const DATABASE_PIECE_BYTES: u64 = 1 << 20;
const BUCKET_PIECE_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct Pieces {
    pub storage: Arc<Storage>,
    pub bucket: Option<Bucket>,
}

pub fn log_object(id: AttemptId) -> String {
    format!("logs/{}/{}", id.run, id.ticket)
}

pub fn archive_object(id: BlobId) -> String {
    format!("files/{id}")
}

impl Pieces {
    pub fn piece_bytes(&self) -> u64 {
        if self.bucket.is_some() { BUCKET_PIECE_BYTES } else { DATABASE_PIECE_BYTES }
    }

    /// Stores one piece, which replaces the pieces that start within it.
    pub async fn put(&self, object: String, start: u64, bytes: Vec<u8>) -> Result<(), Error> {
        let length = bytes.len() as u64;
        let content = match &self.bucket {
            // No key is used twice, so a former leader can neither overwrite nor delete what is in use.
            Some(bucket) => {
                let key = format!("{object}/{start:013}-{:016x}", finback_core::random_u64());
                bucket.put(&key, bytes).await?;
                Content::InBucket(key)
            }
            None => Content::Here(bytes),
        };
        self.storage.write(move |store| store.put_piece(&object, &Piece { start, length, content })).await
    }

    pub async fn put_file(&self, object: &str, path: PathBuf, length: u64) -> Result<(), Error> {
        let size = self.piece_bytes();
        for start in (0..length).step_by(size as usize) {
            let path = path.clone();
            let bytes =
                off_loop(move || finback_files::read_range(&path, start, size).map_err(archive_fault))
                    .await?;
            self.put(object.into(), start, bytes).await?;
        }
        Ok(())
    }

    /// Reads the whole range, and fails if any part of it is missing.
    pub async fn read(&self, object: String, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let wanted = range.clone();
        let mut bytes = Vec::new();
        if range.is_empty() {
            return Ok(bytes);
        }
        let pieces = self.storage.read(move |reader| Ok(reader.pieces(&object, wanted)?)).await?;
        for Piece { start, length, content } in pieces {
            match content {
                Content::Here(part) => bytes.extend(part),
                Content::InBucket(key) => {
                    let part = range.start.saturating_sub(start)..length.min(range.end - start);
                    bytes.extend(self.bucket()?.get(&key, part).await?);
                }
            }
        }
        if bytes.len() as u64 == range.end - range.start {
            Ok(bytes)
        } else {
            Err(Error::NotFound("a part of it is not stored; retention may have deleted it".into()))
        }
    }

    /// Discards the objects whose names start with one of the prefixes.
    pub async fn discard(&self, prefixes: Arc<[String]>) -> Result<(), Error> {
        loop {
            let prefixes = prefixes.clone();
            if !self.storage.write(move |store| store.discard_pieces(&prefixes)).await? {
                return Ok(());
            }
        }
    }

    /// Deletes from the bucket what the database has discarded.
    pub async fn clear_litter(&self) -> Result<(), Error> {
        loop {
            let keys = self.storage.read(|reader| Ok(reader.litter()?)).await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.bucket()?.delete(&keys).await?;
            self.storage.write(move |store| store.forget_litter(&keys)).await?;
        }
    }

    fn bucket(&self) -> Result<&Bucket, Error> {
        self.bucket
            .as_ref()
            .ok_or_else(|| Error::Unavailable("this is in a bucket, and the master has no --storage".into()))
    }
}
