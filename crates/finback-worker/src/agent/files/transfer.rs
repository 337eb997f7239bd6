//! Moves blobs over the connection to the master, in chunks so small that a heartbeat never waits long behind them.

use super::archive::Archive;
use super::{blocking, blocking_if};
use anyhow::ensure;
use bytes::Bytes;
use finback_core::{Blob, BlobId};
use finback_protocol::{BlobChunk, codes, from_json, to_json};
use finback_rpc::{CallError, Message, Peer};
use finback_wire::{BlobRequest, MAX_BLOB_CHUNK, SMALL_ARCHIVE_BYTES};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use std::io::Write;
use std::ops::Range;
use std::time::Duration;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

const MIN_CHUNK: u64 = 8 << 10;
const FIRST_CHUNK: u64 = SMALL_ARCHIVE_BYTES;
const QUICK_ROUND_TRIP: Duration = Duration::from_millis(100);
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(300);
/// This is long, since the last chunk waits for the master's sync. Heartbeats notice a dead connection.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_CALLS: usize = 2;
/// This is fewer than the unfinished uploads that the master keeps.
const MAX_UPLOADS: usize = 8;

pub struct MasterClient {
    master: watch::Receiver<Option<Peer>>,
    calls: Semaphore,
    uploads: Semaphore,
}

impl MasterClient {
    pub fn new(master: watch::Receiver<Option<Peer>>) -> Self {
        Self { master, calls: Semaphore::new(MAX_CALLS), uploads: Semaphore::new(MAX_UPLOADS) }
    }

    /// Writes a range of a blob to `output`.
    pub async fn download<W: Write + Send + 'static>(
        &self,
        id: BlobId,
        range: Range<u64>,
        mut output: W,
    ) -> anyhow::Result<W> {
        let get = async |offset: u64, length: u64| {
            let request = BlobRequest { id, offset, length: length.min(range.end.saturating_sub(offset)) };
            if request.length == 0 {
                return Default::default();
            }
            self.call(Message::new(codes::BLOB_GET, to_json(&request))).await
        };
        let mut offset = range.start;
        let mut length = FIRST_CHUNK;
        let mut next = get(offset, length).await;
        while offset < range.end {
            let (bytes, took) = next;
            ensure!(!bytes.is_empty(), "the master no longer has them");
            offset += bytes.len() as u64;
            length = adapt(length, took);
            let is_large = bytes.len() as u64 > FIRST_CHUNK;
            let write = blocking_if(is_large, move || {
                output.write_all(&bytes)?;
                Ok(output)
            });
            let written;
            (written, next) = tokio::join!(write, get(offset, length));
            output = written?;
        }
        Ok(output)
    }

    /// Two chunks are under way at once, so that the master writes one while the next is sent.
    pub async fn upload(&self, blob: Blob, archive: &Archive) -> anyhow::Result<()> {
        const CHANGED: &str = "a file has changed since the task ended";
        let _turn = self.uploads.acquire().await;
        let mut stored = 0;
        let mut sent = 0;
        let mut length = FIRST_CHUNK;
        let mut under_way = FuturesOrdered::new();
        while stored < blob.bytes {
            // The first chunk goes alone, since the master may have the whole blob already.
            while sent < blob.bytes && under_way.len() < if stored == 0 { 1 } else { MAX_CALLS } {
                let archive = archive.clone();
                let offset = sent;
                let bytes: Bytes = blocking(move || Ok(archive.read(offset, length)?)).await?.into();
                ensure!(!bytes.is_empty(), CHANGED);
                sent += bytes.len() as u64;
                let chunk = BlobChunk { blob, offset, bytes }.encode();
                under_way.push_back(async move { (sent, self.call(chunk).await) });
            }
            let Some((end, (reply, took))) = under_way.next().await else { break };
            stored = from_json(&reply)?;
            length = adapt(length, took);
            // The master has more than was sent, or has lost some.
            if stored != end {
                while let Some((_, (reply, _))) = under_way.next().await {
                    stored = stored.max(from_json(&reply)?).min(blob.bytes);
                }
                // The master drops a blob whose bytes do not match its hash, and would do so again.
                if sent == blob.bytes && stored == 0 {
                    let archive = archive.clone();
                    let found = blocking(move || Ok(finback_files::hash_of(archive.reader())?)).await?;
                    ensure!(found == blob, CHANGED);
                }
                sent = stored;
            }
        }
        Ok(())
    }

    /// Calls the master until there is a reply. Returns the reply, and how long the last try took.
    pub async fn call(&self, message: Message) -> (Bytes, Duration) {
        let mut has_warned = false;
        loop {
            let master = self.master.borrow().clone();
            if let Some(master) = master {
                let _turn = self.calls.acquire().await;
                let began = Instant::now();
                match master.call(message.clone(), CALL_TIMEOUT).await {
                    Ok(reply) => return (reply, began.elapsed()),
                    Err(CallError::Refused(fault)) if !has_warned => {
                        has_warned = true;
                        tracing::warn!("files wait on this worker: {fault}");
                    }
                    Err(_) => {}
                }
            }
            sleep(RETRY_AFTER).await;
        }
    }
}

/// Chooses the length of the next chunk from how long the last one took.
fn adapt(length: u64, took: Duration) -> u64 {
    let length = if took > SLOW_ROUND_TRIP {
        length / 2
    } else if took < QUICK_ROUND_TRIP {
        length * 2
    } else {
        length
    };
    length.clamp(MIN_CHUNK, MAX_BLOB_CHUNK)
}
