//! The messages by which a worker joins a master and shows that it is alive.

use finback_core::time::seconds;
use finback_core::{AttemptId, Incarnation, Secret};
use finback_workflow::{Labels, Project, Resources, limits};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// The most addresses in a join token, or in the list of masters that a worker is sent.
pub const MAX_MASTERS: usize = 8;

/// The newest version of the protocol, and the oldest that is still spoken.
pub const PROTOCOL: u32 = 2;
const FIRST_PROTOCOL: u32 = 1;

/// For a message of the first protocol, which did not name its version.
pub fn first_protocol() -> u32 {
    FIRST_PROTOCOL
}

/// A release, and the range of protocol versions that it speaks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub release: String,
    pub oldest: u32,
    pub newest: u32,
}

impl Versions {
    pub fn ours() -> Self {
        Self { release: env!("CARGO_PKG_VERSION").into(), oldest: FIRST_PROTOCOL, newest: PROTOCOL }
    }

    /// The newest protocol version that both speak.
    pub fn agree(&self, other: &Self) -> Option<u32> {
        Some(self.newest.min(other.newest)).filter(|&common| common >= self.oldest.max(other.oldest))
    }
}

impl std::fmt::Display for Versions {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Finback {} (protocol {} to {})", self.release.escape_debug(), self.oldest, self.newest)
    }
}

/// The first call on a connection. Its reply is a `Result` of the agreed protocol version or a [`Refusal`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub versions: Versions,
    /// The worker's own key, which lets it in once the master knows it.
    pub key: Secret,
    /// Lets in a worker that the master does not know yet.
    pub join_secret: Secret,
    /// The projects that the join token names. One that names none is for `default`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub projects: BTreeSet<Project>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("the join token is wrong or has been rotated; copy the current `join-token` from the master")]
    Token,
    #[error(
        "this worker has been revoked; to join again it needs a new data folder and the current join token"
    )]
    Revoked,
    #[error("the master is {master} and the worker is {worker}; upgrade the older one")]
    Versions { master: Versions, worker: Versions },
    #[error("another worker with this id is connected; a copied data folder needs its `worker-key` deleted")]
    Duplicate,
    #[error(
        "this worker has joined for other projects, whose tasks may have read its key; use that join token, or a new data folder"
    )]
    OtherProjects,
    #[error("{0}")]
    Profile(String),
}

/// What a worker is and offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: Arc<str>,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub slots: u32,
    pub labels: Labels,
    #[serde(default)]
    pub gpus: u32,
    /// The users that tasks may run as, the worker's own among them.
    #[serde(default)]
    pub users: Vec<String>,
    /// The newest protocol whose tasks it runs rightly. A worker that was upgraded while its tasks ran stays at the
    /// earlier one until it is idle.
    #[serde(default = "first_protocol")]
    pub protocol: u32,
}

/// Among a worker's users, it says that each project's containers may run under a number of their own.
pub const CONTAINER_USERS: &str = "(containers)";
/// Those numbers, which no distribution gives to accounts.
pub const CONTAINER_UIDS: Range<u32> = 0x7000_0000..0x7001_0000;

impl Profile {
    pub const MAX_SLOTS: u32 = 4096;

    pub fn check(&self) -> Result<(), String> {
        let is_plain = |text: &str| {
            (1..=limits::NAME_CHARS).contains(&text.chars().count()) && !text.contains(char::is_control)
        };
        if !is_plain(&self.name) || !self.labels.iter().all(|(key, value)| is_plain(key) && is_plain(value)) {
            Err(format!(
                "a worker's name and labels are 1 to {} printable characters each",
                limits::NAME_CHARS
            ))
        } else if self.labels.len().max(self.users.len()) > limits::LABELS {
            Err(format!("a worker has at most {} labels, and as many users", limits::LABELS))
        } else if !(1..=Self::MAX_SLOTS).contains(&self.slots) {
            Err(format!("a worker has 1 to {} slots", Self::MAX_SLOTS))
        } else {
            Ok(())
        }
    }

    pub fn needs_upgrade(&self) -> bool {
        self.protocol < PROTOCOL
    }

    pub fn resources(&self) -> Resources {
        Resources { millicpus: u64::from(self.cpus) * 1000, memory_bytes: self.memory_bytes, gpus: self.gpus }
    }
}

/// Sent on every connect. It counts as a heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Register {
    pub profile: Profile,
    pub incarnation: Incarnation,
    /// Earlier incarnations of which this worker knows that no process is left.
    pub buried: Vec<Incarnation>,
    /// Every attempt that the worker was given and whose report is not yet acknowledged.
    pub held: Vec<AttemptId>,
    pub heartbeat: Heartbeat,
}

/// The master's answer to [`Register`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    #[serde(with = "seconds")]
    pub heartbeat: Duration,
    #[serde(with = "seconds")]
    pub unreachable_after: Duration,
}

impl Timing {
    /// A shorter lease could end between two heartbeats of a healthy worker.
    pub fn shortest_lease(self) -> Duration {
        self.unreachable_after.max(3 * self.heartbeat)
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self { heartbeat: Duration::from_secs(3), unreachable_after: Duration::from_secs(6) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The master repeats this number in its reply.
    pub number: u64,
    pub load: Load,
    /// The worker is finishing its tasks in order to leave.
    pub draining: bool,
    /// Why the worker can take no work now.
    pub unfit: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub load_average: f32,
    pub free_memory_bytes: u64,
    pub free_disk_bytes: u64,
}
