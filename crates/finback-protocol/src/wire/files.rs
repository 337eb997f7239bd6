//! The calls by which a worker gets and gives files, and learns when to delete them.

use super::{WireError, codes};
use crate::time::seconds;
use crate::{Blob, BlobId, RunId};
use bytes::Bytes;
use finback_rpc::{Context, Message};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

pub const LARGEST_BLOB_CHUNK: u64 = 2 << 20;

/// The reply is the bytes, of which there are fewer at the end; none if the master lacks the blob.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlobRequest {
    pub id: BlobId,
    pub offset: u64,
    pub length: u64,
}

/// The reply is how many bytes the master has. When that is all, the blob is on its disk.
#[derive(Clone, Debug)]
pub struct BlobChunk {
    pub blob: Blob,
    pub offset: u64,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FateQuestion {
    pub runs: Vec<RunId>,
    pub worker: Arc<str>,
    /// Runs whose folders the worker has removed.
    pub removed: Vec<RunId>,
}

/// What has become of a run. The reply to a [`FateQuestion`] is a list of these.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It is unfinished, or may be retried.
    Kept,
    Succeeded {
        #[serde(with = "seconds")]
        ago: Duration,
    },
    /// It has expired, if it is older than this; a younger one was another master's.
    Unknown {
        #[serde(with = "seconds")]
        retention: Duration,
    },
}

impl BlobChunk {
    pub fn encode(self) -> Message {
        let items = [
            ("blob", self.blob.id.to_string()),
            ("bytes", self.blob.bytes.to_string()),
            ("offset", self.offset.to_string()),
        ];
        Message { type_code: codes::BLOB_PUT, context: Context::from_items(items), body: self.bytes }
    }

    pub fn decode(message: Message) -> Result<Self, WireError> {
        let items = message.context.items()?;
        let read = || {
            let blob =
                Blob { id: items.get("blob")?.parse().ok()?, bytes: items.get("bytes")?.parse().ok()? };
            Some(Self { blob, offset: items.get("offset")?.parse().ok()?, bytes: message.body.clone() })
        };
        read().ok_or(WireError::ChunkContext)
    }
}
