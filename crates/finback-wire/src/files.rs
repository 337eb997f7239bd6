//! The calls by which a worker gets and gives files, and learns when to delete them.

use finback_core::time::seconds;
use finback_core::{BlobId, RunId};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

pub const MAX_BLOB_CHUNK: u64 = 2 << 20;
/// An archive of artifacts up to this size travels with its attempt's report, and is stored in the same commit.
pub const SMALL_ARCHIVE_BYTES: u64 = 16 << 10;

/// The reply is the bytes, of which there are fewer at the end; none if the master lacks the blob.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlobRequest {
    pub id: BlobId,
    pub offset: u64,
    pub length: u64,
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
    /// The master does not know the run. It has expired if it is older than `retention`, and else was another master's.
    Unknown {
        #[serde(with = "seconds")]
        retention: Duration,
    },
}
