//! Where logs and archives are: in the data folder, or with several masters in the database and its bucket.

use super::archives::Archives;
use super::faults::{archive_fault, no_archive};
use super::live_times::LiveTimes;
use super::log_files;
use super::log_tails::LogTails;
use super::pieces::{Pieces, archive_object};
use crate::storage::{Storage, off_loop};
use crate::{DataFolder, Error};
use bytes::Bytes;
use finback_core::{AttemptId, BlobId, RunId};
use finback_files::Draft;
use finback_protocol::LogChunk;
use finback_store::Reader;
use finback_wire::SMALL_ARCHIVE_BYTES;
use std::io;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct ObjectStore {
    pub live_times: LiveTimes,
    /// Archives are drafted in this folder, even if they are then stored elsewhere.
    folder: DataFolder,
    shared: Option<Arc<Shared>>,
    /// It holds the small archives that came with reports.
    storage: Arc<Storage>,
}

struct Shared {
    pieces: Pieces,
    logs: LogTails,
    archives: Archives,
}

fn log_fault(error: io::Error) -> Error {
    Error::Unavailable(format!("the master cannot use its folder of logs: {error}"))
}

impl ObjectStore {
    pub fn new(folder: DataFolder, storage: Arc<Storage>, pieces: Option<Pieces>) -> Self {
        let shared = |pieces: Pieces| Shared {
            logs: LogTails::new(pieces.clone()),
            archives: Archives::new(pieces.clone()),
            pieces,
        };
        Self { live_times: LiveTimes::default(), folder, storage, shared: pieces.map(shared).map(Arc::new) }
    }

    /// Returns the log's length, which tells the worker where to go on. The log is durable after its last chunk.
    pub async fn write_log(&self, chunk: LogChunk) -> Result<u64, Error> {
        match self.shared.clone() {
            // The write gets a task of its own, so that a connection which ends cannot stop it before it is noted.
            Some(shared) => tokio::spawn(async move { shared.logs.write(chunk).await })
                .await
                .map_err(|_| Error::stopped())?,
            None => self.in_folder(move |folder| log_files::write(folder, &chunk).map_err(log_fault)).await,
        }
    }

    /// Stores the ends of logs that are only in memory.
    pub async fn flush_logs(&self) -> Result<(), Error> {
        match &self.shared {
            Some(shared) => shared.logs.flush().await,
            None => Ok(()),
        }
    }

    pub async fn log_length(&self, id: AttemptId) -> Result<u64, Error> {
        match &self.shared {
            Some(shared) => shared.logs.length(id).await,
            None => self.in_folder(move |folder| log_files::length(folder, id).map_err(log_fault)).await,
        }
    }

    pub async fn read_log(&self, id: AttemptId, offset: u64, length: u64) -> Result<Bytes, Error> {
        match &self.shared {
            Some(shared) => shared.logs.read(id, offset..offset + length).await,
            None => {
                self.in_folder(move |folder| log_files::read(folder, id, offset, length).map_err(log_fault))
                    .await
            }
        }
    }

    pub async fn delete_logs(&self, runs: Vec<RunId>) -> Result<(), Error> {
        match &self.shared {
            Some(shared) => {
                shared.pieces.discard(runs.iter().map(|run| format!("logs/{run}/")).collect()).await
            }
            None => {
                self.in_folder(move |folder| {
                    for run in runs {
                        log_files::delete(folder, run).map_err(log_fault)?;
                    }
                    Ok(())
                })
                .await
            }
        }
    }

    pub async fn draft_archive(&self) -> Result<Draft, Error> {
        self.in_folder(|folder| folder.shelf().draft().map_err(archive_fault)).await
    }

    /// Keeps the draft durably, if its bytes are what `id` says.
    pub async fn keep_archive(&self, draft: Draft, id: BlobId) -> Result<(), Error> {
        match self.shared.clone() {
            Some(shared) => {
                draft.check(id).map_err(archive_fault)?;
                let path = draft.path().map_err(archive_fault)?.to_owned();
                let keep = async move { shared.archives.keep(draft.blob(), path).await };
                tokio::spawn(keep).await.map_err(|_| Error::stopped())?
            }
            None => self.in_folder(move |folder| folder.shelf().keep(draft, id).map_err(archive_fault)).await,
        }
    }

    /// The archive's length, if it is here. It is then kept as if it were just uploaded.
    pub async fn refresh_archive(&self, id: BlobId) -> Result<Option<u64>, Error> {
        match &self.shared {
            Some(shared) => shared.archives.refresh(id).await,
            None => {
                let length = move |shelf: finback_files::Shelf| {
                    if !shelf.refresh(id) {
                        return None;
                    }
                    shelf.path(id).metadata().ok().map(|it| it.len())
                };
                self.in_folder(move |folder| Ok(length(folder.shelf()))).await
            }
        }
    }

    pub async fn archive_length(&self, id: BlobId) -> Result<u64, Error> {
        if let Some(bytes) = self.small_archive(id).await? {
            return Ok(bytes.len() as u64);
        }
        match &self.shared {
            Some(shared) => shared.archives.length(id).await?.ok_or_else(no_archive),
            None => {
                self.in_folder(move |folder| {
                    Ok(folder.shelf().path(id).metadata().map_err(archive_fault)?.len())
                })
                .await
            }
        }
    }

    /// Reads a stretch of an archive, which is shorter at the archive's end.
    pub async fn read_archive(&self, id: BlobId, offset: u64, length: u64) -> Result<Bytes, Error> {
        if offset <= SMALL_ARCHIVE_BYTES
            && let Some(bytes) = self.small_archive(id).await?
        {
            let within = |position: u64| position.min(bytes.len() as u64) as usize;
            return Ok(bytes.slice(within(offset)..within(offset.saturating_add(length))));
        }
        match &self.shared {
            Some(shared) => {
                let end = shared
                    .archives
                    .length(id)
                    .await?
                    .ok_or_else(no_archive)?
                    .min(offset.saturating_add(length));
                shared.pieces.read(archive_object(id), offset..end).await.map(Bytes::from)
            }
            None => {
                let read = move |folder: &DataFolder| {
                    finback_files::read_range(&folder.shelf().path(id), offset, length)
                };
                self.in_folder(move |folder| read(folder).map(Bytes::from).map_err(archive_fault)).await
            }
        }
    }

    /// Deletes abandoned drafts, and the archives that nothing has used or touched for `age`.
    pub async fn sweep(&self, age: Duration) -> Result<(), Error> {
        let shelf = self.folder.shelf();
        let sweep = move |reader: &Reader| {
            shelf.sweep(age, |blob| reader.is_blob_used(blob).unwrap_or(true)).map_err(archive_fault)
        };
        self.storage.read(sweep).await?;
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.archives.sweep(age).await?;
        shared.pieces.clear_litter().await
    }

    async fn small_archive(&self, id: BlobId) -> Result<Option<Bytes>, Error> {
        self.storage.read(move |reader| Ok(reader.small_archive(id)?.map(Bytes::from))).await
    }

    async fn in_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DataFolder) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let folder = self.folder.clone();
        off_loop(move || work(&folder)).await
    }
}
