//! The indexes and the pieces of archives that this worker has. Each is kept once, under its hash.
//!
//! Pieces of a workflow's files go to the cache, which is synced and outlives the agent. Those of artifacts are
//! drafts or in memory, which costs no sync, and go when the run that used them last is over.

use super::drafts::Drafts;
use super::stored::Stored;
use super::transfer::MasterClient;
use super::{KeyedLocks, blocking, blocking_if, locked};
use anyhow::{bail, ensure};
use finback_core::{Blob, BlobId, Input, RunId};
use finback_files::{Index, Piece, Shelf, Trailer};
use finback_wire::SMALL_ARCHIVE_BYTES;
use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// This much of an archive's end is read to find its index. An archive of at most this size is fetched whole.
const TAIL_BYTES: u64 = 8 << 10;
const COPY_BUFFER_BYTES: usize = 256 << 10;
/// Small pieces are kept in memory up to this size together.
const MAX_MEMORY_BYTES: usize = 32 << 20;

pub struct Store {
    cache: Shelf,
    drafts: Drafts,
    indexes: Mutex<HashMap<BlobId, CacheEntry<Arc<Index>>>>,
    pieces: Mutex<HashMap<BlobId, CacheEntry<Stored>>>,
    memory_bytes: AtomicUsize,
    /// Attempts that want the same thing wait for one fetch.
    index_fetches: KeyedLocks<BlobId, ()>,
    piece_fetches: KeyedLocks<BlobId, ()>,
}

struct CacheEntry<T> {
    value: T,
    /// The run that used the value last. It is `None` for a workflow's files, which its next run will want too.
    run: Option<RunId>,
    used_at: Instant,
}

/// An archive, and the run that wants it.
#[derive(Clone, Copy)]
pub struct Origin {
    archive: Blob,
    /// This is `None` for a workflow's files, which belong to no one run.
    run: Option<RunId>,
}

impl Origin {
    pub fn of(input: &Input, run: RunId) -> Self {
        Self { archive: input.blob, run: input.maker.map(|_| run) }
    }

    fn whole(self) -> Piece {
        Piece { blob: self.archive, offset: 0 }
    }
}

impl Store {
    pub fn new(cache: Shelf, drafts: Drafts) -> Self {
        Self {
            cache,
            drafts,
            indexes: Mutex::default(),
            pieces: Mutex::default(),
            memory_bytes: AtomicUsize::new(0),
            index_fetches: KeyedLocks::new(),
            piece_fetches: KeyedLocks::new(),
        }
    }

    pub async fn index(&self, client: &MasterClient, origin: Origin) -> anyhow::Result<Arc<Index>> {
        let id = origin.archive.id;
        if let Some(index) = reuse(&self.indexes, id, origin.run) {
            return Ok(index);
        }
        let fetch = async {
            let _turn = self.index_fetches.lock(id).await;
            if let Some(index) = reuse(&self.indexes, id, origin.run) {
                return Ok(index);
            }
            let index = Arc::new(self.fetch_index(client, origin).await?);
            keep(&self.indexes, id, index.clone(), origin.run);
            Ok(index)
        };
        let index = fetch.await;
        self.index_fetches.forget(&id);
        index
    }

    pub async fn piece(&self, client: &MasterClient, origin: Origin, piece: Piece) -> anyhow::Result<Stored> {
        let fetch = async {
            let _turn = self.piece_fetches.lock(piece.blob.id).await;
            match (self.find(piece.blob.id, origin), self.find(origin.archive.id, origin)) {
                (Some(stored), _) => Ok(stored),
                (None, Some(archive)) if piece.offset == 0 => Ok(archive),
                (None, archive) => self.fetch_piece(client, origin, piece, archive).await,
            }
        };
        let stored = fetch.await;
        self.piece_fetches.forget(&piece.blob.id);
        stored
    }

    /// Keeps the index of an archive that was packed here, and a piece with which that starts. If there is no room for
    /// them in memory, they are fetched when they are wanted.
    pub fn keep_made(&self, archive: BlobId, index: Arc<Index>, piece: BlobId, stored: Stored, run: RunId) {
        if stored.memory_bytes() == 0 || self.has_room_in_memory() {
            self.keep_piece(piece, stored, Some(run));
            keep(&self.indexes, archive, index, Some(run));
        }
    }

    fn has_room_in_memory(&self) -> bool {
        self.memory_bytes.load(Relaxed) < MAX_MEMORY_BYTES
    }

    fn keep_piece(&self, id: BlobId, piece: Stored, run: Option<RunId>) {
        self.memory_bytes.fetch_add(piece.memory_bytes(), Relaxed);
        let replaced = keep(&self.pieces, id, piece, run);
        self.memory_bytes.fetch_sub(replaced.map_or(0, |piece| piece.memory_bytes()), Relaxed);
    }

    /// Drops what this run was the last to use. It blocks while it deletes files.
    pub fn drop_run(&self, run: RunId) {
        self.drop_if(|user, _| user == Some(run));
    }

    /// Drops what has not been used for this long. It blocks while it deletes files.
    pub fn drop_unused(&self, unused_for: Duration) {
        self.drop_if(|_, used_at| used_at.elapsed() > unused_for);
    }

    fn drop_if(&self, is_unwanted: impl Fn(Option<RunId>, Instant) -> bool) {
        locked(&self.indexes).retain(|_, entry| !is_unwanted(entry.run, entry.used_at));
        // The pieces are collected first, so that their files are deleted after the lock is released.
        let pieces: Vec<_> =
            locked(&self.pieces).extract_if(|_, entry| is_unwanted(entry.run, entry.used_at)).collect();
        self.memory_bytes
            .fetch_sub(pieces.iter().map(|(_, entry)| entry.value.memory_bytes()).sum(), Relaxed);
    }

    fn find(&self, id: BlobId, origin: Origin) -> Option<Stored> {
        reuse(&self.pieces, id, origin.run)
            .or_else(|| self.cache.refresh(id).then(|| Stored::Cached(self.cache.path(id))))
    }

    async fn fetch_index(&self, client: &MasterClient, origin: Origin) -> anyhow::Result<Index> {
        let archive = origin.archive;
        let local = if archive.bytes <= TAIL_BYTES {
            Some(self.piece(client, origin, origin.whole()).await?)
        } else {
            self.find(archive.id, origin)
        };
        let mut length = TAIL_BYTES.min(archive.bytes);
        loop {
            let start = archive.bytes - length;
            let tail = match local.clone() {
                Some(local @ Stored::Memory(_)) => local.read(start, length)?,
                Some(local) => blocking(move || Ok(local.read(start, length)?)).await?,
                None => client.download(archive.id, start..archive.bytes, Vec::new()).await?,
            };
            match blocking_if(length > TAIL_BYTES, move || Trailer::read(&tail)).await? {
                Trailer::Found(index) => return Ok(index),
                Trailer::Needs(more) if length < more && more <= archive.bytes => length = more,
                Trailer::Needs(_) => bail!("the archive's index is damaged"),
                Trailer::Absent => break,
            }
        }
        let whole = self.piece(client, origin, origin.whole()).await?;
        blocking(move || Index::scan(whole.open_at(0)?, archive)).await
    }

    /// Copies the piece out of `archive` if the worker has that, and downloads it otherwise. Once it is in a file of
    /// its own, the file system can clone it.
    async fn fetch_piece(
        &self,
        client: &MasterClient,
        origin: Origin,
        piece: Piece,
        archive: Option<Stored>,
    ) -> anyhow::Result<Stored> {
        let Piece { blob, offset } = piece;
        let cache = self.cache.clone();
        let drafts = self.drafts.clone();
        let new_draft = move || match origin.run {
            Some(_) => Ok(drafts.archive()?),
            None => Ok(cache.draft()?),
        };
        let fits_memory =
            origin.run.is_some() && blob.bytes <= SMALL_ARCHIVE_BYTES && self.has_room_in_memory();
        let mut draft = if fits_memory { self.drafts.small_archive() } else { blocking(new_draft).await? };
        let draft = match archive {
            Some(archive) => {
                blocking(move || {
                    let file = archive.open_at(offset)?;
                    io::copy(
                        &mut BufReader::with_capacity(COPY_BUFFER_BYTES, file.take(blob.bytes)),
                        &mut draft,
                    )?;
                    Ok(draft)
                })
                .await?
            }
            None => {
                client.download(origin.archive.id, offset..offset.saturating_add(blob.bytes), draft).await?
            }
        };
        ensure!(draft.blob() == blob, "the stored copy is damaged");
        if origin.run.is_some() {
            let stored = Stored::from(draft);
            self.keep_piece(blob.id, stored.clone(), origin.run);
            return Ok(stored);
        }
        let cache = self.cache.clone();
        blocking(move || Ok(cache.keep(draft, blob.id)?)).await?;
        Ok(Stored::Cached(self.cache.path(blob.id)))
    }
}

fn reuse<T: Clone>(all: &Mutex<HashMap<BlobId, CacheEntry<T>>>, id: BlobId, run: Option<RunId>) -> Option<T> {
    let mut all = locked(all);
    let entry = all.get_mut(&id)?;
    entry.run = run;
    entry.used_at = Instant::now();
    Some(entry.value.clone())
}

/// Returns the value that it replaces.
fn keep<T>(
    all: &Mutex<HashMap<BlobId, CacheEntry<T>>>,
    id: BlobId,
    value: T,
    run: Option<RunId>,
) -> Option<T> {
    locked(all).insert(id, CacheEntry { value, run, used_at: Instant::now() }).map(|replaced| replaced.value)
}
