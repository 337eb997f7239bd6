//! Workflows' files and tasks' artifacts, for clients and for workers.

use crate::grants::Grants;
use crate::objects::{ObjectStore, archive_fault};
use crate::storage::off_loop;
use crate::{Error, Handle};
use bytes::Bytes;
use finback_api::ArchivedFile;
use finback_core::{Blob, BlobId, RunState};
use finback_files::{Draft, Member};
use finback_protocol::BlobChunk;
use finback_wire::{BlobRequest, Fate, FateQuestion, MAX_BLOB_CHUNK};
use finback_workflow::{Workflow, limits, quoted};
use futures_util::{Stream, StreamExt, stream};
use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

const PIECE_BYTES: u64 = 1 << 20;
const READ_AHEAD_BYTES: u64 = 32 << 10;
/// Per connection. A worker sends fewer at once, so more are abandoned ones.
const MAX_DRAFTS: usize = 16;

/// The blobs that one worker is in the middle of sending.
pub(crate) type Drafts = HashMap<BlobId, Draft>;

/// An archive as a file that blocks. It reads ahead, since a tar's headers are small and a read may be far.
struct ArchiveReader {
    objects: ObjectStore,
    id: BlobId,
    position: u64,
    window: (u64, Bytes),
    fault: Option<Error>,
}

impl Read for ArchiveReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !(self.window.0..self.window.0 + self.window.1.len() as u64).contains(&self.position) {
            let read = self.objects.read_archive(self.id, self.position, READ_AHEAD_BYTES);
            let bytes =
                tokio::runtime::Handle::current().block_on(read).map_err(|error| self.fault = Some(error));
            self.window = (self.position, bytes.map_err(|()| io::ErrorKind::Other)?);
        }
        let count = (&self.window.1[(self.position - self.window.0) as usize..]).read(buffer)?;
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

impl Handle {
    /// If it has the blob, that is kept from now on as if just uploaded.
    pub async fn has_blob(&self, id: BlobId) -> Result<bool, Error> {
        Ok(self.shared.objects.refresh_archive(id).await?.is_some())
    }

    /// Returns when the blob is on disk.
    pub async fn put_blob<E: ToString>(
        &self,
        id: BlobId,
        mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> Result<Blob, Error> {
        let mut draft = self.shared.objects.draft_archive().await?;
        while let Some(bytes) = body.next().await {
            let bytes = bytes.map_err(|error| Error::Invalid(error.to_string()))?;
            draft = off_loop(move || draft.write_all(&bytes).map(|()| draft).map_err(archive_fault)).await?;
        }
        let blob = draft.blob();
        self.shared.objects.keep_archive(draft, id).await.map(|()| blob)
    }

    /// The length and the bytes of the whole archive, or of one file of it.
    pub async fn blob(
        &self,
        id: BlobId,
        file: Option<String>,
    ) -> Result<(u64, impl Stream<Item = Result<Bytes, Error>> + use<>), Error> {
        let range = match file {
            None => 0..self.shared.objects.archive_length(id).await?,
            Some(file) => {
                let missing = Error::NotFound(format!("the archive has no file {}", quoted(&file)));
                self.members(id, 1, move |path| path == file).await?.pop().ok_or(missing)?.range
            }
        };
        let length = range.end - range.start;
        let pieces =
            stream::try_unfold((self.clone(), range), move |(handle, Range { start, end })| async move {
                let bytes = handle
                    .blob_piece(BlobRequest { id, offset: start, length: PIECE_BYTES.min(end - start) })
                    .await?;
                let rest = start + bytes.len() as u64..end;
                Ok((!bytes.is_empty()).then_some((bytes, (handle, rest))))
            });
        Ok((length, pieces))
    }

    pub async fn blob_files(&self, id: BlobId, most: usize) -> Result<Vec<ArchivedFile>, Error> {
        let members = self.members(id, most, |_| true).await?;
        Ok(members
            .into_iter()
            .map(|it| ArchivedFile { path: it.path, bytes: it.range.end - it.range.start })
            .collect())
    }

    pub(crate) async fn blob_piece(
        &self,
        BlobRequest { id, offset, length }: BlobRequest,
    ) -> Result<Bytes, Error> {
        self.shared.objects.read_archive(id, offset, length.min(MAX_BLOB_CHUNK)).await
    }

    async fn members(
        &self,
        id: BlobId,
        most: usize,
        is_wanted: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Vec<Member>, Error> {
        let mut reader = ArchiveReader {
            objects: self.shared.objects.clone(),
            id,
            position: 0,
            window: Default::default(),
            fault: None,
        };
        off_loop(move || {
            finback_files::members(&mut reader, most, is_wanted)
                .map_err(|error| reader.fault.unwrap_or(archive_fault(error)))
        })
        .await
    }

    /// Returns how much of the blob is here. A chunk that does not follow on is not written.
    pub(crate) async fn take_chunk(
        &self,
        drafts: &mut Drafts,
        grants: &Grants,
        BlobChunk { blob, offset, bytes }: BlobChunk,
    ) -> Result<u64, Error> {
        let objects = &self.shared.objects;
        let may_skip = grants.has_blob(blob.id) || grants.has_uploaded(blob);
        let mut draft = match drafts.remove(&blob.id) {
            Some(draft) => draft,
            None if may_skip && objects.refresh_archive(blob.id).await? == Some(blob.bytes) => {
                grants.note_upload(blob);
                return Ok(blob.bytes);
            }
            None => objects.draft_archive().await?,
        };
        if draft.blob().bytes == offset {
            draft = off_loop(move || draft.write_all(&bytes).map(|()| draft).map_err(archive_fault)).await?;
        }
        if draft.blob().bytes >= blob.bytes {
            let received = draft.blob();
            if received != blob || objects.refresh_archive(blob.id).await?.is_none() {
                objects.keep_archive(draft, blob.id).await?;
            }
            grants.note_upload(received);
            return Ok(blob.bytes);
        }
        if drafts.len() >= MAX_DRAFTS {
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
        match files {
            _ if workflow.files.is_empty() => Ok(None),
            Some(blob)
                if tokio::runtime::Handle::current()
                    .block_on(self.shared.objects.refresh_archive(blob.id))?
                    == Some(blob.bytes) =>
            {
                Ok(files)
            }
            _ => Err(Error::Invalid(format!("the `files` of `{}` have not been uploaded", workflow.name))),
        }
    }
}
