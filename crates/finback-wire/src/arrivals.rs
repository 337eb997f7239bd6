//! The messages by which workers watch for the files that start runs.

use finback_core::WatchId;
use finback_core::time::seconds;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const MAX_ARRIVALS: usize = 200;

/// It lasts until the master ends it, or the connection does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatchOrder {
    pub id: WatchId,
    pub pattern: String,
    #[serde(with = "seconds")]
    pub stable_for: Duration,
    /// The user with whose rights the worker looks, if not its own.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub user: Option<String>,
}

/// Up to [`MAX_ARRIVALS`] files that have stopped changing. The worker sends no more for the watch until these are
/// acknowledged, and all again on its next connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrivals {
    pub watch: WatchId,
    pub files: Vec<FileVersion>,
    /// What the worker could not look into.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileVersion {
    /// The seconds since 1970, and the nanoseconds beyond those.
    pub modified: (i64, u32),
    pub path: String,
    pub bytes: u64,
    /// The path is not UTF-8, and has escapes in place of some bytes.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_escaped: bool,
}
