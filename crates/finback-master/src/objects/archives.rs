//! Archives in the database or its bucket. One counts as present only when all of its pieces are.

use super::{Pieces, archive_object};
use crate::Error;
use finback_core::{Blob, BlobId};
use jiff::Timestamp;
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::{Mutex, MutexGuard};

pub struct Archives {
    pieces: Pieces,
    /// Each archive is written or deleted under one of these.
    locks: [Mutex<()>; 32],
}

impl Archives {
    pub fn new(pieces: Pieces) -> Self {
        Self { pieces, locks: Default::default() }
    }

    pub async fn length(&self, id: BlobId) -> Result<Option<u64>, Error> {
        self.pieces.storage.read(move |reader| Ok(reader.archive_length(id)?)).await
    }

    pub async fn refresh(&self, id: BlobId) -> Result<Option<u64>, Error> {
        self.pieces.storage.write(move |store| store.touch_archive(id, Timestamp::now())).await
    }

    pub async fn keep(&self, Blob { id, bytes }: Blob, file: PathBuf) -> Result<(), Error> {
        let _lock = self.lock(id).await;
        let storage = &self.pieces.storage;
        if self.refresh(id).await?.is_some() {
            return Ok(());
        }
        storage.write(move |store| store.put_archive(id, None, Timestamp::now())).await?;
        // An earlier try may have left pieces of another size.
        self.pieces.discard([archive_object(id)].into()).await?;
        self.pieces.put_file(&archive_object(id), file, bytes).await?;
        storage.write(move |store| store.put_archive(id, Some(bytes), Timestamp::now())).await
    }

    pub async fn sweep(&self, age: Duration) -> Result<(), Error> {
        let since = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
        let storage = &self.pieces.storage;
        loop {
            let spare = storage.read(move |reader| Ok(reader.spare_archives(since)?)).await?;
            if spare.is_empty() {
                return Ok(());
            }
            for id in spare {
                let _lock = self.lock(id).await;
                if storage.write(move |store| store.withdraw_archive(id, since)).await? {
                    self.pieces.discard([archive_object(id)].into()).await?;
                    storage.write(move |store| store.forget_archive(id)).await?;
                }
            }
        }
    }

    async fn lock(&self, id: BlobId) -> MutexGuard<'_, ()> {
        self.locks[usize::from(id.0[0]) % self.locks.len()].lock().await
    }
}
