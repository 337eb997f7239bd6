//! Pieces of logs and archives. They travel as raw bytes, with their place in the frame's context.

use crate::{WireError, codes};
use bytes::Bytes;
use finback_core::{AttemptId, Blob};
use finback_rpc::{Context, Message};

/// A piece of a log, sent as a call. The reply is the number of bytes that the master now has.
#[derive(Clone, Debug, PartialEq)]
pub struct LogChunk {
    pub id: AttemptId,
    pub offset: u64,
    /// This ends the log, so the master syncs it before it replies.
    pub last: bool,
    pub bytes: Bytes,
}

impl LogChunk {
    pub fn encode(self) -> Message {
        let items = [
            ("attempt", self.id.to_string()),
            ("offset", self.offset.to_string()),
            ("last", self.last.to_string()),
        ];
        Message { type_code: codes::LOG_CHUNK, context: Context::from_items(items), body: self.bytes }
    }

    pub fn decode(message: Message) -> Result<Self, WireError> {
        let items = message.context.items()?;
        let id = items.get("attempt").and_then(|id| id.parse().ok()).ok_or(WireError::ChunkContext)?;
        let offset =
            items.get("offset").and_then(|offset| offset.parse().ok()).ok_or(WireError::ChunkContext)?;
        Ok(Self {
            id,
            offset,
            last: items.get("last").is_some_and(|last| last == "true"),
            bytes: message.body,
        })
    }
}

/// The reply is how many bytes the master has. When that is all, the blob is on its disk.
#[derive(Clone, Debug)]
pub struct BlobChunk {
    pub blob: Blob,
    pub offset: u64,
    pub bytes: Bytes,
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
