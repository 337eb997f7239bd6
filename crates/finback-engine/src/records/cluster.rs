//! What is stored apart from runs.

use super::LogRef;
use finback_api::Skipped;
use finback_core::{AlertId, Blob, Digest, RunId, SecretString, WorkerId};
use finback_wire::Profile;
use finback_workflow::Workflow;
use finback_workflow::alerts::{ClusterAlerts, Destination, Event};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// All but the runs that an engine starts with.
#[derive(Clone, Debug, Default)]
pub struct Recovered {
    pub workers: Vec<WorkerRecord>,
    pub workflows: Vec<(WorkflowRecord, Definition)>,
    pub pools: BTreeMap<String, u32>,
    pub secrets: BTreeMap<String, SecretString>,
    pub alerts: ClusterAlerts,
    /// The workflows whose latest run failed.
    pub failing: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// Connected, or silent for less than the lease.
    Expected,
    Lost,
    /// It left cleanly.
    Left,
    /// An operator says that it is gone for good.
    Forgotten,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub key: Digest,
    pub profile: Profile,
    pub presence: Presence,
    pub drained: bool,
    pub revoked: bool,
    /// Stored only when something else changes.
    pub last_heartbeat: Timestamp,
}

impl WorkerRecord {
    pub fn id(&self) -> WorkerId {
        self.key.worker_id()
    }
}

/// One version of a stored workflow.
#[derive(Clone, Debug)]
pub struct Definition {
    pub version: u32,
    /// Its schedule names a zone.
    pub workflow: Arc<Workflow>,
    pub files: Option<Blob>,
}

/// What changes of a stored workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkflowRecord {
    pub name: String,
    pub paused: bool,
    /// Every firing up to here has started a run, is owed, or was skipped. It is stored with that run.
    pub handled_until: Timestamp,
    /// Firings that wait for an earlier run to end.
    pub owed: VecDeque<Timestamp>,
    /// The latest, oldest first.
    pub skipped: VecDeque<Skipped>,
    /// No firing has run since the last of `skipped`.
    pub is_skipping: bool,
    /// It comes from a backup, so the firings since then may have run.
    #[serde(default)]
    pub restored: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SealedSecret {
    pub set_at: Timestamp,
    pub bytes: Vec<u8>,
}

/// One message for one destination.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// Random, and the same in every try, so that a receiver can drop repeats.
    pub id: AlertId,
    pub at: Timestamp,
    pub event: Event,
    pub to: Destination,
    pub summary: String,
    pub details: Vec<String>,
    pub workflow: Option<String>,
    pub run: Option<RunId>,
    pub worker: Option<Arc<str>>,
    /// Its last lines go with the message.
    pub log: Option<LogRef>,
}
