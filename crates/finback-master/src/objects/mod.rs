//! Where logs and archives are: in the data folder, or with several masters in the database and its bucket.

mod archives;
mod bucket;
mod log_files;
mod log_tails;
mod pieces;

pub use bucket::Bucket;

use crate::storage::{Storage, off_loop};
use crate::{DataFolder, Error};
use archives::Archives;
use bytes::Bytes;
use finback_core::{AttemptId, BlobId, RunId};
use finback_files::Draft;
use finback_protocol::LogChunk;
use finback_store::Reader;
use log_tails::LogTails;
pub(crate) use pieces::Pieces;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub(crate) struct ObjectStore {
    /// Archives are drafted there in either case.
    folder: DataFolder,
    remote: Option<Arc<Remote>>,
}

struct Remote {
    pieces: Pieces,
    logs: LogTails,
    archives: Archives,
}

pub(crate) fn log_object(id: AttemptId) -> String {
    format!("logs/{}/{}", id.run, id.ticket)
}

pub(crate) fn archive_object(id: BlobId) -> String {
    format!("files/{id}")
}

fn no_archive() -> Error {
    Error::NotFound("the master does not have these files; retention may have deleted them".into())
}

pub(crate) fn archive_fault(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidData => Error::Invalid(error.to_string()),
        ErrorKind::NotFound => no_archive(),
        _ => Error::Unavailable(format!("the master cannot use its folder of files: {error}")),
    }
}

fn log_fault(error: io::Error) -> Error {
    Error::Unavailable(format!("the master cannot use its folder of logs: {error}"))
}

impl ObjectStore {
    pub fn new(folder: DataFolder, pieces: Option<Pieces>) -> Self {
        let remote = |pieces: Pieces| Remote {
            logs: LogTails::new(pieces.clone()),
            archives: Archives::new(pieces.clone()),
            pieces,
        };
        Self { folder, remote: pieces.map(remote).map(Arc::new) }
    }

    /// Returns the log's length, which tells the worker where to go on. The log is durable after its last chunk.
    pub async fn write_log(&self, chunk: LogChunk) -> Result<u64, Error> {
        match self.remote.clone() {
            // A task of its own, so that a connection which ends cannot part a write from the note of it.
            Some(remote) => tokio::spawn(async move { remote.logs.write(chunk).await })
                .await
                .map_err(|_| Error::stopped())?,
            None => self.in_folder(move |folder| log_files::write(folder, &chunk).map_err(log_fault)).await,
        }
    }

    /// Stores the ends of logs that are only in memory.
    pub async fn flush_logs(&self) -> Result<(), Error> {
        match &self.remote {
            Some(remote) => remote.logs.flush().await,
            None => Ok(()),
        }
    }

    pub async fn log_length(&self, id: AttemptId) -> Result<u64, Error> {
        match &self.remote {
            Some(remote) => remote.logs.length(id).await,
            None => self.in_folder(move |folder| log_files::length(folder, id).map_err(log_fault)).await,
        }
    }

    pub async fn read_log(&self, id: AttemptId, offset: u64, length: u64) -> Result<Bytes, Error> {
        match &self.remote {
            Some(remote) => remote.logs.read(id, offset..offset + length).await,
            None => {
                self.in_folder(move |folder| log_files::read(folder, id, offset, length).map_err(log_fault))
                    .await
            }
        }
    }

    pub async fn delete_logs(&self, runs: Vec<RunId>) -> Result<(), Error> {
        match &self.remote {
            Some(remote) => {
                remote.pieces.discard(runs.iter().map(|run| format!("logs/{run}/")).collect()).await
            }
            None => {
                self.in_folder(move |folder| {
                    runs.iter().try_for_each(|&run| log_files::delete(folder, run)).map_err(log_fault)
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
        match self.remote.clone() {
            Some(remote) => {
                draft.check(id).map_err(archive_fault)?;
                let keep = async move { remote.archives.keep(draft.blob(), draft.path().into()).await };
                tokio::spawn(keep).await.map_err(|_| Error::stopped())?
            }
            None => self.in_folder(move |folder| folder.shelf().keep(draft, id).map_err(archive_fault)).await,
        }
    }

    /// Its length, if it is here. It is then kept as if it were just uploaded.
    pub async fn refresh_archive(&self, id: BlobId) -> Result<Option<u64>, Error> {
        match &self.remote {
            Some(remote) => remote.archives.refresh(id).await,
            None => {
                let length = move |shelf: finback_files::Shelf| {
                    shelf.refresh(id).then(|| shelf.path(id).metadata().ok())?.map(|it| it.len())
                };
                self.in_folder(move |folder| Ok(length(folder.shelf()))).await
            }
        }
    }

    pub async fn archive_length(&self, id: BlobId) -> Result<u64, Error> {
        match &self.remote {
            Some(remote) => remote.archives.length(id).await?.ok_or_else(no_archive),
            None => {
                self.in_folder(move |folder| {
                    Ok(folder.shelf().path(id).metadata().map_err(archive_fault)?.len())
                })
                .await
            }
        }
    }

    /// Fewer bytes come at its end.
    pub async fn read_archive(&self, id: BlobId, offset: u64, length: u64) -> Result<Bytes, Error> {
        match &self.remote {
            Some(remote) => {
                let end = self.archive_length(id).await?.min(offset.saturating_add(length));
                remote.pieces.read(archive_object(id), offset..end).await.map(Bytes::from)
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
    pub async fn sweep(&self, age: Duration, storage: &Storage) -> Result<(), Error> {
        let shelf = self.folder.shelf();
        let sweep = move |reader: &Reader| {
            shelf.sweep(age, |blob| reader.is_blob_used(blob).unwrap_or(true)).map_err(archive_fault)
        };
        storage.read(sweep).await?;
        let Some(remote) = &self.remote else { return Ok(()) };
        remote.archives.sweep(age).await?;
        remote.pieces.clear_litter().await
    }

    async fn in_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DataFolder) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let folder = self.folder.clone();
        off_loop(move || work(&folder)).await
    }
}
