//! Workflows' files and tasks' artifacts, for clients and for workers.

use super::archive_reader::ArchiveReader;
use super::faults::{archive_fault, no_archive};
use super::store::ObjectStore;
use crate::Error;
use crate::driver::Grants;
use crate::scope::Scope;
use crate::storage::{Storage, off_loop};
use bytes::Bytes;
use finback_api::ArchivedFile;
use finback_core::{Blob, BlobId};
use finback_files::{Draft, Index, Member};
use finback_protocol::BlobChunk;
use finback_wire::{BlobRequest, MAX_BLOB_CHUNK};
use finback_workflow::{Workflow, quoted};
use futures_util::{Stream, StreamExt, stream};
use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

const PIECE_BYTES: u64 = 1 << 20;
/// The limit is for each connection. A worker sends fewer blobs at once, so any more are abandoned ones.
const MAX_DRAFTS: usize = 16;

/// The blobs that one worker is in the middle of sending.
pub type Drafts = HashMap<BlobId, Draft>;

#[derive(Clone)]
pub struct Blobs {
    scope: Arc<Scope>,
    objects: ObjectStore,
    storage: Arc<Storage>,
}

impl Blobs {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { scope: scope.clone(), ..self.clone() }
    }

    pub(crate) fn new(objects: ObjectStore, storage: Arc<Storage>, scope: Arc<Scope>) -> Self {
        Self { objects, storage, scope }
    }

    fn has_all(&self) -> bool {
        self.scope.is_cluster_admin || self.scope.projects.has_only_had_default()
    }

    /// Knowing a hash gives no right to a blob, nor to learn whether another project has it.
    async fn is_in_scope(&self, id: BlobId) -> Result<bool, Error> {
        let project = self.scope.project.clone();
        Ok(self.has_all() || self.storage.read(move |reader| Ok(reader.has_blob(&project, id)?)).await?)
    }

    async fn check(&self, id: BlobId) -> Result<(), Error> {
        if self.is_in_scope(id).await? { Ok(()) } else { Err(no_archive()) }
    }

    /// Whether the master has the blob, which is then kept as if it were just uploaded.
    pub async fn refresh(&self, id: BlobId) -> Result<bool, Error> {
        Ok(self.is_in_scope(id).await? && self.objects.refresh_archive(id).await?.is_some())
    }

    /// Returns when the blob is on disk.
    pub async fn put<E: ToString>(
        &self,
        id: BlobId,
        mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> Result<Blob, Error> {
        let mut draft = self.objects.draft_archive().await?;
        while let Some(bytes) = body.next().await {
            let bytes = bytes.map_err(|error| Error::Invalid(error.to_string()))?;
            draft = off_loop(move || draft.write_all(&bytes).map(|()| draft).map_err(archive_fault)).await?;
        }
        let blob = draft.blob();
        self.objects.keep_archive(draft, id).await?;
        if !self.has_all() {
            let project = self.scope.project.clone();
            self.storage.write(move |store| store.note_upload(&project, id)).await?;
        }
        Ok(blob)
    }

    /// The length and the bytes of the whole archive, or of one file of it.
    pub async fn read(
        &self,
        id: BlobId,
        file: Option<String>,
    ) -> Result<(u64, impl Stream<Item = Result<Bytes, Error>> + use<>), Error> {
        self.check(id).await?;
        let range = match file {
            None => 0..self.objects.archive_length(id).await?,
            Some(file) => {
                let missing = Error::NotFound(format!("the archive has no file {}", quoted(&file)));
                self.members(id, 1, move |path| path == file).await?.pop().ok_or(missing)?.range
            }
        };
        let length = range.end - range.start;
        let pieces =
            stream::try_unfold((self.clone(), range), move |(blobs, Range { start, end })| async move {
                let bytes = blobs
                    .read_piece(BlobRequest { id, offset: start, length: PIECE_BYTES.min(end - start) })
                    .await?;
                let rest = start + bytes.len() as u64..end;
                Ok((!bytes.is_empty()).then_some((bytes, (blobs, rest))))
            });
        Ok((length, pieces))
    }

    pub async fn files(&self, id: BlobId, limit: usize) -> Result<Vec<ArchivedFile>, Error> {
        self.check(id).await?;
        let members = self.members(id, limit, |_| true).await?;
        Ok(members
            .into_iter()
            .map(|it| ArchivedFile { path: it.path, bytes: it.range.end - it.range.start })
            .collect())
    }

    pub(crate) async fn read_piece(
        &self,
        BlobRequest { id, offset, length }: BlobRequest,
    ) -> Result<Bytes, Error> {
        self.objects.read_archive(id, offset, length.min(MAX_BLOB_CHUNK)).await
    }

    async fn members(
        &self,
        id: BlobId,
        limit: usize,
        is_wanted: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Vec<Member>, Error> {
        let mut reader = ArchiveReader::new(self.objects.clone(), id);
        off_loop(move || {
            finback_files::members(&mut reader, limit, is_wanted)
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
        let objects = &self.objects;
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
        let received = draft.blob().bytes;
        drafts.insert(blob.id, draft);
        Ok(received)
    }

    fn hash_cache_inputs(&self, workflow: &mut Workflow, files: Blob) -> Result<(), Error> {
        if workflow.settings.iter().all(|it| it.cache.as_ref().is_none_or(|caching| caching.inputs.is_none()))
        {
            return Ok(());
        }
        let mut reader = ArchiveReader::new(self.objects.clone(), files.id);
        // The archive's own index is its uploader's word, but a worker gives tasks their files by that too.
        let index = Index::read(&mut reader, files)
            .map_err(|error| reader.fault.take().unwrap_or(Error::Invalid(format!("{error:#}"))))?;
        workflow.hash_cache_inputs(|inputs| {
            let digest = index
                .hash_matches(&inputs.named, &inputs.optional)
                .map_err(|error| Error::Invalid(format!("in `cache`: {error:#}")))?;
            Ok(digest.map(|digest| BlobId(digest.0).to_string()))
        })
    }

    /// Checks that the workflow's files have been uploaded, notes the hashes that its `cache` keys need, and returns them.
    /// It blocks.
    pub(crate) fn check_files(
        &self,
        workflow: &mut Workflow,
        files: Option<Blob>,
    ) -> Result<Option<Blob>, Error> {
        if workflow.files.is_empty() {
            return Ok(None);
        }
        let runtime = tokio::runtime::Handle::current();
        if let Some(blob) = files
            && runtime.block_on(self.is_in_scope(blob.id))?
        {
            let length = runtime.block_on(self.objects.refresh_archive(blob.id))?;
            if length == Some(blob.bytes) {
                self.hash_cache_inputs(workflow, blob)?;
                return Ok(files);
            }
        }
        Err(Error::Invalid(format!("the `files` of `{}` have not been uploaded", workflow.name)))
    }
}
