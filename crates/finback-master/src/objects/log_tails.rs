//! Growing logs in the database or its bucket.
//!
//! New bytes wait in memory, since their worker keeps them until the last chunk is stored. A flush puts what waits into
//! small rows, all in one write, and those are merged into one piece when there is enough or the log has ended.

use super::{Pieces, log_object};
use crate::Error;
use bytes::Bytes;
use finback_core::AttemptId;
use finback_protocol::LogChunk;
use finback_store::{Content, Piece};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard, PoisonError};
use tokio::sync::Mutex;

const MAX_WAITING_BYTES: usize = 128 << 20;
const BYTES_PER_FLUSH: usize = 4 << 20;

type Tails = HashMap<AttemptId, Arc<Mutex<Option<Tail>>>>;

pub struct LogTails {
    pieces: Pieces,
    /// The tails of the logs that have grown lately. A `None` is yet to be looked up in the database.
    tails: std::sync::Mutex<Tails>,
    waiting_bytes: AtomicUsize,
}

struct Tail {
    /// Up to here the pieces are final.
    merged: u64,
    stored: u64,
    waiting: Vec<u8>,
}

impl Tail {
    fn length(&self) -> u64 {
        self.stored + self.waiting.len() as u64
    }
}

impl LogTails {
    pub fn new(pieces: Pieces) -> Self {
        Self { pieces, tails: Default::default(), waiting_bytes: 0.into() }
    }

    /// Bytes that were sent before are skipped, and a chunk that would leave a hole is not taken.
    pub async fn write(&self, LogChunk { id, offset, last, bytes }: LogChunk) -> Result<u64, Error> {
        let slot = self.tails().entry(id).or_default().clone();
        let mut slot = slot.lock().await;
        let tail = match &mut *slot {
            Some(tail) => tail,
            none => none.insert(self.look_up(id).await?),
        };
        let Some(known) = tail.length().checked_sub(offset) else { return Ok(tail.length()) };
        let new = bytes.get(known as usize..).unwrap_or_default();
        let is_pressed = self.waiting_bytes.load(Relaxed) > MAX_WAITING_BYTES;
        if last || is_pressed || tail.length() + new.len() as u64 - tail.merged >= self.pieces.piece_bytes() {
            self.merge(id, tail, new).await?;
        } else {
            tail.waiting.extend(new);
            self.waiting_bytes.fetch_add(new.len(), Relaxed);
        }
        Ok(tail.length())
    }

    pub async fn length(&self, id: AttemptId) -> Result<u64, Error> {
        match self.with_tail(id, Tail::length).await {
            Some(length) => Ok(length),
            None => Ok(self.look_up(id).await?.stored),
        }
    }

    /// The range must be within the log's length.
    pub async fn read(&self, id: AttemptId, range: Range<u64>) -> Result<Bytes, Error> {
        let waiting = |tail: &Tail| {
            let [start, end] =
                [range.start, range.end].map(|place| place.saturating_sub(tail.stored) as usize);
            tail.waiting.get(start..end).unwrap_or_default().to_vec()
        };
        let waiting = self.with_tail(id, waiting).await.unwrap_or_default();
        let mut bytes =
            self.pieces.read(log_object(id), range.start..range.end - waiting.len() as u64).await?;
        bytes.extend(waiting);
        Ok(bytes.into())
    }

    pub async fn flush(&self) -> Result<(), Error> {
        let is_idle = |slot: &Arc<Mutex<Option<Tail>>>| {
            Arc::strong_count(slot) == 1
                && slot.try_lock().is_ok_and(|tail| tail.as_ref().is_none_or(|it| it.waiting.is_empty()))
        };
        self.tails().retain(|_, slot| !is_idle(slot));
        let slots: Vec<_> = self.tails().iter().map(|(&id, slot)| (id, slot.clone())).collect();
        // A tail that is locked is being written or read, and waits for the next flush.
        let mut free = slots.into_iter().filter_map(|(id, slot)| Some((id, slot.try_lock_owned().ok()?)));
        loop {
            let mut held = Vec::new();
            let mut rows = Vec::new();
            let mut bytes = 0;
            while bytes < BYTES_PER_FLUSH
                && let Some((id, slot)) = free.next()
            {
                if let Some(Tail { stored, waiting, .. }) =
                    slot.as_ref().filter(|tail| !tail.waiting.is_empty())
                {
                    let content = Content::Here(waiting.clone());
                    rows.push((
                        log_object(id),
                        Piece { start: *stored, length: waiting.len() as u64, content },
                    ));
                    bytes += waiting.len();
                    held.push(slot);
                }
            }
            if rows.is_empty() {
                return Ok(());
            }
            self.pieces.storage.write(move |store| store.append_pieces(&rows)).await?;
            for tail in held.iter_mut().filter_map(|slot| slot.as_mut()) {
                tail.stored = tail.length();
                tail.waiting = Vec::new();
            }
            self.waiting_bytes.fetch_sub(bytes, Relaxed);
        }
    }

    async fn merge(&self, id: AttemptId, tail: &mut Tail, new: &[u8]) -> Result<(), Error> {
        let mut bytes = self.pieces.read(log_object(id), tail.merged..tail.stored).await?;
        bytes.extend_from_slice(&tail.waiting);
        bytes.extend_from_slice(new);
        let end = tail.merged + bytes.len() as u64;
        if !bytes.is_empty() {
            self.pieces.put(log_object(id), tail.merged, bytes).await?;
        }
        self.waiting_bytes.fetch_sub(tail.waiting.len(), Relaxed);
        *tail = Tail { merged: end, stored: end, waiting: Vec::new() };
        Ok(())
    }

    async fn look_up(&self, id: AttemptId) -> Result<Tail, Error> {
        let (stored, merged) =
            self.pieces.storage.read(move |reader| Ok(reader.extent(&log_object(id))?)).await?;
        Ok(Tail { merged, stored, waiting: Vec::new() })
    }

    async fn with_tail<T>(&self, id: AttemptId, look: impl FnOnce(&Tail) -> T) -> Option<T> {
        let slot = self.tails().get(&id).cloned()?;
        slot.lock().await.as_ref().map(look)
    }

    fn tails(&self) -> MutexGuard<'_, Tails> {
        self.tails.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
