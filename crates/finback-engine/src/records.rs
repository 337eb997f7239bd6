//! What the engine needs stored in order to carry on after a restart. The store keeps these as JSON, so a new
//! field needs a default, and any other change needs a migration.

use crate::Plan;
use bytes::Bytes;
use finback_protocol::api::{AttemptState, Counts, Folder, RunState, RunSummary, TaskState};
use finback_protocol::time::{optional_seconds, seconds};
use finback_protocol::wire::{Exit, Profile};
use finback_protocol::{AttemptId, Digest, Incarnation, RunId, Ticket, WorkerId};
use finback_workflow::{TaskIndex, Workflow};
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What a run is to do. It is written once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    /// With its parameters bound.
    pub workflow: Workflow,
    /// Where tasks work, in place of the run's folder.
    pub dir: Option<String>,
    /// RFC 3339, with the offset that decides `date`.
    pub scheduled_at: String,
    pub date: Date,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: RunId,
    pub workflow: String,
    pub state: RunState,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub counts: Counts,
    pub left_files: bool,
    pub cancel_requested: bool,
    /// Nothing starts until an operator releases the run.
    pub held: bool,
    /// How many attempts are lost but may be running.
    pub unsettled: u32,
}

impl RunRecord {
    pub fn new(id: RunId, spec: &RunSpec, created_at: Timestamp) -> Self {
        Self {
            id,
            workflow: spec.workflow.name.clone(),
            state: RunState::Running,
            created_at,
            finished_at: None,
            counts: Counts { waiting: spec.workflow.tasks.len() as u32, ..Counts::default() },
            left_files: false,
            cancel_requested: false,
            held: false,
            unsettled: 0,
        }
    }

    /// Whether the engine still needs the run in memory.
    pub fn is_open(&self) -> bool {
        !self.state.is_final() || self.unsettled > 0
    }

    pub fn summary(&self) -> RunSummary {
        let Self { id, state, created_at, finished_at, counts, left_files, .. } = *self;
        RunSummary { id, workflow: self.workflow.clone(), state, created_at, finished_at, counts, left_files }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
    Cancelled,
}

/// Where a task stands with its `delay` or the pause before a retry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    #[default]
    NotBegun,
    Until(Timestamp),
    Over,
}

/// What has happened to a task. One to which nothing has happened has no record: whether it waits, is skipped
/// or is cancelled follows from the rest of the run, so a huge run costs few writes to start or to cancel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskRecord {
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// Attempts that count against `retries`.
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub pause: Pause,
    /// Workers on which the coming attempt could not start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<WorkerId>,
    /// Why the last of those could not start it.
    #[serde(skip_serializing_if = "is_default")]
    pub start_fault: Option<String>,
    pub attempts: Vec<AttemptRecord>,
}

/// A run's tasks as the engine needs them. Most end as plain successes, of which it need know no more.
#[derive(Clone, Debug, Default)]
pub struct StoredTasks {
    pub plain_successes: Vec<TaskIndex>,
    pub others: Vec<(TaskIndex, TaskRecord)>,
}

impl TaskRecord {
    /// Whether it succeeded with nothing to tell but that.
    pub fn is_plain_success(&self) -> bool {
        self.verdict == Some(Verdict::Succeeded) && self.failures == 0
    }

    /// The task's state, where the record alone decides it.
    pub(crate) fn own_state(&self) -> Option<TaskState> {
        match (self.verdict, self.attempts.last().map(|attempt| attempt.state)) {
            (Some(Verdict::Succeeded), _) => Some(TaskState::Succeeded),
            (Some(Verdict::Failed), _) => Some(TaskState::Failed),
            (Some(Verdict::Cancelled), _)
                if self.attempts.last().is_some_and(|attempt| attempt.unsettled) =>
            {
                Some(TaskState::Cancelling)
            }
            (Some(Verdict::Cancelled), _) => Some(TaskState::Cancelled),
            (None, Some(AttemptState::Assigned)) => Some(TaskState::Assigned),
            (None, Some(AttemptState::Running)) => Some(TaskState::Running),
            (None, _) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub ticket: Ticket,
    pub worker: WorkerId,
    pub worker_name: Arc<str>,
    /// The keeper that it was sent to. Only that one can prove that it never arrived.
    pub incarnation: Incarnation,
    /// It comes from a backup, so its worker may have run and forgotten it since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored: bool,
    #[serde(with = "seconds")]
    pub lease: Duration,
    /// Its worker kills it by the end of the lease.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fenced: bool,
    pub state: AttemptState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default", with = "optional_seconds")]
    pub ran_for: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit: Option<Exit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_bytes: Option<u64>,
    /// It is lost, but may be running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub late: Option<LateResult>,
}

impl AttemptRecord {
    /// Whether its worker may still hold it.
    pub fn is_outstanding(&self) -> bool {
        !self.state.is_final() || self.unsettled
    }
}

/// What a worker reported of an attempt that was already lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LateResult {
    pub succeeded: bool,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// Connected, or silent for less than the lease.
    Expected,
    Lost,
    /// It left cleanly, or an operator forgot it.
    Left,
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

#[derive(Debug)]
pub struct RunChange {
    pub plan: Arc<Plan>,
    pub record: RunRecord,
    pub tasks: Vec<(TaskIndex, TaskRecord)>,
    /// Small logs, which came with their results.
    pub logs: Vec<(Ticket, Bytes)>,
    /// Where tasks have newly left files.
    pub folders: Vec<Folder>,
}

/// What one transaction stores.
#[derive(Debug, Default)]
pub struct Changes {
    pub runs: Vec<Arc<RunChange>>,
    /// `None` removes the worker.
    pub workers: Vec<(WorkerId, Option<WorkerRecord>)>,
    /// Small logs of attempts that the engine had given up. Their runs may be gone.
    pub late_logs: Vec<(AttemptId, Bytes)>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.workers.is_empty() && self.late_logs.is_empty()
    }
}
