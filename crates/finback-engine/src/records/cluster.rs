//! What is stored apart from runs.

use super::{LogRef, OpenFailure, PeriodRecord, ProjectRecord, Served, SkipReason, is_default};
use finback_core::{AlertId, Blob, Digest, RunId, SecretString, WorkerId};
use finback_wire::Profile;
use finback_workflow::Workflow;
use finback_workflow::alerts::{ClusterAlerts, Destination, Event};
use finback_workflow::{Labels, Name, Project};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

/// What an engine starts with, apart from the runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recovered {
    pub workers: Vec<WorkerRecord>,
    pub workflows: Vec<(WorkflowRecord, Definition)>,
    pub projects: Vec<ProjectRecord>,
    pub pools: BTreeMap<Name, u32>,
    pub secrets: BTreeMap<Name, SecretString>,
    /// For each secret, something that changes with it and tells nothing of it.
    pub secret_versions: BTreeMap<Name, Digest>,
    pub alerts: BTreeMap<Project, ClusterAlerts>,
    pub failures: Vec<OpenFailure>,
    /// How many events wait for each workflow that has any.
    pub waiting_events: BTreeMap<Name, u64>,
    pub periods: Vec<PeriodRecord>,
    pub maintenance: Option<Maintenance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    pub since: Timestamp,
    /// `None` stands for the owner.
    pub by: Option<String>,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// Connected, or silent for less than the lease.
    Expected,
    Lost,
    /// The worker has said goodbye.
    Left,
    /// An operator says that it is gone for good.
    Forgotten,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub key: Digest,
    #[serde(with = "StoredProfile")]
    pub profile: Profile,
    #[serde(default, skip_serializing_if = "is_default")]
    pub projects: Served,
    /// Its own user can read the master's folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sees_master: bool,
    pub presence: Presence,
    pub drained: bool,
    pub revoked: bool,
    /// Stored only when something else changes.
    pub last_heartbeat: Timestamp,
}

/// The JSON of a worker's profile in the database.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Profile")]
struct StoredProfile {
    name: Arc<str>,
    cpus: u32,
    memory_bytes: u64,
    slots: u32,
    labels: Labels,
    #[serde(default)]
    gpus: u32,
    #[serde(default)]
    users: Vec<String>,
    #[serde(default = "finback_wire::first_protocol")]
    protocol: u32,
}

impl WorkerRecord {
    pub fn id(&self) -> WorkerId {
        self.key.worker_id()
    }
}

/// The file that was applied as one version of a workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionRecord {
    pub number: u32,
    pub applied_at: Timestamp,
    /// `None` stands for the owner.
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    pub source: String,
    /// The time zone that was given to whatever named none, or else the workflow's own.
    pub timezone: Option<String>,
    pub files: Option<Blob>,
}

/// Firings in a row that have started no run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedFirings {
    pub first: Timestamp,
    pub last: Timestamp,
    /// `None` if they were too many to count.
    pub count: Option<u64>,
    pub reason: SkipReason,
}

/// One version of a stored workflow, parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub version: u32,
    /// Each of its schedules names its time zone.
    pub workflow: Arc<Workflow>,
    pub files: Option<Blob>,
}

/// What changes of a stored workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkflowRecord {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub provenance: Option<Provenance>,
    pub paused: bool,
    /// The first schedule's cursor.
    #[serde(flatten)]
    pub cursor: Cursor,
    #[serde(default, skip_serializing_if = "is_default")]
    pub further_cursors: Vec<Cursor>,
    /// The latest skips, oldest first.
    pub skipped: VecDeque<SkippedFirings>,
    /// No firing has run since the last of `skipped`.
    pub is_skipping: bool,
    /// The record comes from a backup, so the firings since then may have run.
    #[serde(default)]
    pub restored: bool,
    /// When a master first started on that backup. Events from before then may have started runs already.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored_at: Option<Timestamp>,
    /// Version 1 of the schema did not keep this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created_at: Option<Timestamp>,
    /// What was due before this time has been checked against a deadline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checked_until: Option<Timestamp>,
}

/// Where a workflow's file was when it was last applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub source: String,
    pub path: String,
}

impl Provenance {
    pub fn is_within(&self, folder: &Self) -> bool {
        self.source == folder.source && Path::new(&self.path).starts_with(&folder.path)
    }
}

/// How far one schedule has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Every firing up to here has started a run, is owed, or was skipped. It is stored with that run.
    pub handled_until: Timestamp,
    /// Firings that wait for an earlier run to end.
    pub owed: VecDeque<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SealedSecret {
    pub set_at: Timestamp,
    pub bytes: Vec<u8>,
}

impl SealedSecret {
    /// The bytes begin with a random nonce, so their hash tells nothing of the value.
    pub fn version(&self) -> Digest {
        Digest::of(&self.bytes)
    }
}

/// One message for one destination.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// Random, and the same in every try, so that a receiver can drop repeats.
    pub id: AlertId,
    /// Its destination names the secrets of this project.
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: Project,
    pub at: Timestamp,
    pub event: Event,
    pub to: Destination,
    pub summary: String,
    pub details: Vec<String>,
    pub workflow: Option<String>,
    pub run: Option<RunId>,
    pub worker: Option<Arc<str>>,
    /// The last lines of this log go with the message.
    pub log: Option<LogRef>,
}
