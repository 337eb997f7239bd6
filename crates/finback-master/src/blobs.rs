//! Workflows' files and tasks' artifacts, for clients and for workers.

use crate::storage::off_loop;
use crate::{Error, Handle};
use bytes::Bytes;
use finback_files::Draft;
use finback_protocol::api::{ArchivedFile, RunState};
use finback_protocol::wire::{BlobChunk, BlobRequest, Fate, FateQuestion, LARGEST_BLOB_CHUNK};
use finback_protocol::{Blob, BlobId};
use finback_workflow::{Workflow, limits, quoted};
use futures_util::{Stream, StreamExt, stream};
use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;

const PIECE_BYTES: u64 = 256 << 10;
/// Per connection. A worker sends fewer at once, so more are abandoned ones.
const MOST_DRAFTS: usize = 16;

/// The blobs that one worker is in the middle of sending.
pub(crate) type Drafts = HashMap<BlobId, Draft>;

fn failed(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidData => Error::Invalid(error.to_string()),
        ErrorKind::NotFound => {
            Error::NotFound("the master does not have these files; retention may have deleted them".into())
        }
        _ => Error::Unavailable(format!("the master cannot use its folder of files: {error}")),
    }
}

impl Handle {
    /// If it has the blob, that is kept from now on as if just uploaded.
    pub async fn has_blob(&self, id: BlobId) -> Result<bool, Error> {
        let shelf = self.shared.folder.shelf();
        off_loop(move || Ok(shelf.refresh(id))).await
    }

    /// Returns when the blob is on disk.
    pub async fn put_blob<E: ToString>(
        &self,
        id: BlobId,
        mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> Result<Blob, Error> {
        let (shelf, drafts) = (self.shared.folder.shelf(), self.shared.folder.shelf());
        let mut draft = off_loop(move || drafts.draft().map_err(failed)).await?;
        while let Some(bytes) = body.next().await {
            let bytes = bytes.map_err(|error| Error::Invalid(error.to_string()))?;
            draft = off_loop(move || draft.write_all(&bytes).map(|()| draft).map_err(failed)).await?;
        }
        let blob = draft.blob();
        off_loop(move || shelf.keep(draft, id).map(|()| blob).map_err(failed)).await
    }

    /// The whole archive, or one file of it.
    pub async fn blob(
        &self,
        id: BlobId,
        file: Option<String>,
    ) -> Result<impl Stream<Item = Result<Bytes, Error>> + use<>, Error> {
        let archive = self.shared.folder.shelf().path(id);
        let locate = move || match file {
            None => Ok(0..archive.metadata().map_err(failed)?.len()),
            Some(file) => {
                let found = finback_files::members(&archive, 1, |path| path == file).map_err(failed)?.pop();
                Ok(found
                    .ok_or_else(|| Error::NotFound(format!("the archive has no file {}", quoted(&file))))?
                    .range)
            }
        };
        Ok(stream::try_unfold(
            (self.clone(), off_loop(locate).await?),
            move |(handle, Range { start, end })| async move {
                let bytes = handle
                    .blob_piece(BlobRequest { id, offset: start, length: PIECE_BYTES.min(end - start) })
                    .await?;
                let rest = start + bytes.len() as u64..end;
                Ok((!bytes.is_empty()).then_some((bytes, (handle, rest))))
            },
        ))
    }

    pub async fn blob_files(&self, id: BlobId, most: usize) -> Result<Vec<ArchivedFile>, Error> {
        let archive = self.shared.folder.shelf().path(id);
        let members =
            off_loop(move || finback_files::members(&archive, most, |_| true).map_err(failed)).await?;
        Ok(members
            .into_iter()
            .map(|it| ArchivedFile { path: it.path, bytes: it.range.end - it.range.start })
            .collect())
    }

    pub(crate) async fn blob_piece(
        &self,
        BlobRequest { id, offset, length }: BlobRequest,
    ) -> Result<Bytes, Error> {
        let path = self.shared.folder.shelf().path(id);
        off_loop(move || {
            finback_files::read_range(&path, offset, length.min(LARGEST_BLOB_CHUNK))
                .map(Bytes::from)
                .map_err(failed)
        })
        .await
    }

    /// Returns how much of the blob is here. A chunk that does not follow on is not written.
    pub(crate) async fn take_chunk(
        &self,
        drafts: &mut Drafts,
        BlobChunk { blob, offset, bytes }: BlobChunk,
    ) -> Result<u64, Error> {
        let (shelf, earlier) = (self.shared.folder.shelf(), drafts.remove(&blob.id));
        let write = move || {
            if shelf.refresh(blob.id) {
                return Ok(None);
            }
            let mut draft = earlier.map_or_else(|| shelf.draft(), Ok)?;
            if draft.blob().bytes == offset {
                draft.write_all(&bytes)?;
            }
            if draft.blob().bytes < blob.bytes {
                Ok(Some(draft))
            } else {
                shelf.keep(draft, blob.id).map(|()| None)
            }
        };
        let Some(draft) = off_loop(move || write().map_err(failed)).await? else { return Ok(blob.bytes) };
        if drafts.len() >= MOST_DRAFTS {
            drafts.clear();
        }
        Ok(drafts.entry(blob.id).or_insert(draft).blob().bytes)
    }

    pub(crate) async fn fates(
        &self,
        FateQuestion { runs, worker, removed }: FateQuestion,
    ) -> Result<Vec<Fate>, Error> {
        if !removed.is_empty() {
            self.shared.storage.write(move |store| store.forget_folders(&removed, &worker)).await?;
        }
        let retention = self.shared.retention.get().map_or(limits::DURATION, |retention| retention.keep_for);
        let fate = move |record: Option<finback_engine::RunRecord>| match record
            .map(|it| (it.state, it.is_open(), it.finished_at))
        {
            Some((RunState::Succeeded, false, Some(end))) => Fate::Succeeded {
                ago: jiff::Timestamp::now().duration_since(end).try_into().unwrap_or_default(),
            },
            Some(_) => Fate::Kept,
            None => Fate::Unknown { retention },
        };
        self.shared
            .storage
            .read(move |reader| runs.into_iter().map(|run| Ok(fate(reader.run_record(run)?))).collect())
            .await
    }

    /// The workflow's files, which must have been uploaded. It blocks.
    pub(crate) fn check_files(
        &self,
        workflow: &Workflow,
        files: Option<Blob>,
    ) -> Result<Option<Blob>, Error> {
        let shelf = self.shared.folder.shelf();
        let is_here = |blob: &Blob| {
            shelf.refresh(blob.id)
                && shelf.path(blob.id).metadata().is_ok_and(|file| file.len() == blob.bytes)
        };
        match files.filter(is_here) {
            _ if workflow.files.is_empty() => Ok(None),
            None => Err(Error::Invalid(format!("the `files` of `{}` have not been uploaded", workflow.name))),
            files => Ok(files),
        }
    }
}
