//! Runs, their tasks and attempts, and what users do to them.

use crate::Time;
use finback_core::time::{optional_seconds, seconds};
use finback_core::{
    AttemptState, Blob, Counts, EventId, Folder, ReasonCode, RunId, RunState, TaskAction, TaskState, Trigger,
};
use finback_workflow::expression::Json;
use finback_workflow::{Project, Variables};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// The workflow file's text.
    pub source: String,
    /// Serves when the file has no `name`.
    pub default_name: Option<String>,
    #[serde(default)]
    pub params: Variables,
    /// Where tasks work, in place of the run's folder.
    pub dir: Option<String>,
    /// The scheduled time, as RFC 3339 with the offset that decides its day. Default: now, on the master.
    pub at: Option<String>,
    /// Lets tasks go to any worker, whatever their `on`, `user`, `cpus`, `memory` and `gpus`.
    #[serde(default)]
    pub ignore_labels: bool,
    /// The workflow's `files`, uploaded beforehand.
    pub files: Option<Blob>,
    /// A second submission under this workflow's name with the same key returns the first one's run.
    pub key: Option<String>,
    /// Send no alerts, since someone is watching.
    #[serde(default)]
    pub quiet: bool,
    /// Run the tasks that have `cache` anyway, and resolve Python packages anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_cache: bool,
    /// The master fills this in.
    #[serde(skip)]
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    pub id: RunId,
    /// Left out for `default`.
    #[serde(default, skip_serializing_if = "Project::is_default")]
    pub project: Project,
    pub workflow: String,
    pub state: RunState,
    pub trigger: Trigger,
    /// The user who started it, unless that was the owner.
    pub by: Option<String>,
    /// What sets it apart from its workflow's other runs: a day of its own, and parameters that are not the default.
    pub subject: Option<Arc<str>>,
    /// Of a stored workflow.
    pub version: Option<u32>,
    /// The run that it is a part of.
    pub parent: Option<RunId>,
    /// The event that has started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    /// The run whose success has started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<RunId>,
    /// RFC 3339, with the offset that decides its day.
    pub scheduled_at: String,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub finished_at: Option<Timestamp>,
    /// How long it lay ended before it was retried or mended.
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub idle_seconds: Duration,
    pub counts: Counts,
    /// Tasks left files in the run's folder on some worker.
    pub left_files: bool,
    /// Why a failed run has failed.
    pub failure: Option<RunFailure>,
    /// Who or what has stopped a run that is cancelled, or is being cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled: Option<Cancelled>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    /// The user. Null if `run` has replaced it, or a task of `run` has timed out.
    pub by: Option<String>,
    /// The run that the user has named: this one, or one that called it.
    pub run: RunId,
    /// `run` has taken its place under `concurrency`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
}

impl RunSummary {
    /// The time from which the run's duration is counted.
    pub fn clock_start(&self) -> Timestamp {
        self.created_at.checked_add(self.idle_seconds).unwrap_or(self.created_at)
    }
}

/// The first task that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunFailure {
    pub task: Arc<str>,
    /// The item's value, perhaps shortened, if the task's name does not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    pub reason: String,
    #[serde(default)]
    pub code: ReasonCode,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunStatus {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub params: Variables,
    /// The workflow's `outputs`, once the run has succeeded.
    #[serde(default)]
    pub outputs: Variables,
    /// Why those cannot be worked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs_fault: Option<String>,
    /// Where tasks left files.
    pub folders: Vec<Folder>,
    /// How many tasks the query's `limit` left out.
    pub omitted: u32,
    pub tasks: Vec<TaskStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskStatus {
    pub name: Arc<str>,
    pub state: TaskState,
    pub reason: Option<String>,
    pub code: Option<ReasonCode>,
    /// The first line of its `run`. For a task that has ended, that is the one that it had then.
    pub command: String,
    /// It has ended with an earlier definition than the run has now.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changed: bool,
    pub attempts: Vec<AttemptStatus>,
    /// The approvals, rejections and marks that a retry, a rerun or a mark has superseded, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_decisions: Vec<EarlierDecision>,
    /// Of a task that is one item of a `foreach`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub item: Option<Json>,
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    pub outputs: Variables,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<Blob>,
    /// The run whose success it has reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_from: Option<RunId>,
    /// Why a task with `cache` has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_miss: Option<String>,
    /// The outputs that a function has returned as something other than a string. They hold JSON.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub json_outputs: Vec<String>,
    /// The run that it has started or has waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptStatus {
    pub number: u32,
    /// The version of the stored workflow that it ran.
    pub version: Option<u32>,
    /// The first line of the `run` that it ran, if that is known.
    pub command: Option<String>,
    pub worker: Arc<str>,
    pub state: AttemptState,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub reason: Option<String>,
    pub code: Option<ReasonCode>,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[serde(with = "optional_seconds")]
    #[schemars(with = "Option<f64>")]
    pub seconds: Option<Duration>,
    /// The CPU time of its main process, and of those that it has waited for. It is unknown for a container.
    #[serde(default, with = "optional_seconds")]
    #[schemars(with = "Option<f64>")]
    pub cpu_seconds: Option<Duration>,
    /// The most memory that one of those processes has held. It is unknown if that is only a few megabytes.
    #[serde(default)]
    pub peak_memory_bytes: Option<u64>,
    /// Known once the worker has reported.
    pub log_bytes: Option<u64>,
    /// It is lost, and nobody has confirmed that it stopped.
    pub may_be_running: bool,
    /// What its worker reported after it was lost.
    pub late_result: Option<String>,
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    pub outputs: Variables,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<Blob>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierDecision {
    #[schemars(with = "Option<Time>")]
    pub at: Option<Timestamp>,
    /// What was decided, by whom, and their note.
    pub reason: String,
    pub code: ReasonCode,
}

/// A run, and what its retry does.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Retried {
    #[serde(flatten)]
    pub run: RunSummary,
    /// The tasks that are now to run, again or for the first time.
    #[serde(default)]
    pub reruns: TaskNames,
    /// The tasks that are kept, although they succeeded with another definition.
    #[serde(default)]
    pub changed: TaskNames,
    /// Tasks are kept, and the version that this retry has brought ships other `files`.
    #[serde(default)]
    pub has_other_files: bool,
    /// The parameters to which the version that this retry has brought gives another default. The run keeps its values.
    #[serde(default)]
    pub kept_defaults: Vec<String>,
    /// The runs above it that follow it again, innermost first.
    #[serde(default)]
    pub callers: Vec<RunId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskNames {
    pub count: u32,
    /// The first 100.
    pub names: Vec<Arc<str>>,
}

impl TaskNames {
    pub const MAX_NAMED: usize = 100;
}

/// One line of a run's event stream: the run, and the tasks that changed since the line before.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub run: RunSummary,
    pub tasks: Vec<TaskStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunsQuery {
    pub workflow: Option<String>,
    pub state: Option<RunState>,
    /// Only runs of stored workflows, or only those of submitted files.
    pub stored: Option<bool>,
    pub trigger: Option<Trigger>,
    /// Only runs for this day.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    pub date: Option<jiff::civil::Date>,
    /// Only runs that have each of these words, in any case, in their id, workflow, user, key, scheduled time,
    /// parameters, items or failure.
    pub find: Option<String>,
    /// Only runs in which a parameter has exactly this value, given as `NAME=VALUE`. It may be repeated.
    #[serde(default)]
    pub param: Vec<String>,
    /// If true, only failed runs that no success has cleared, and that nobody has dismissed.
    pub failing: Option<bool>,
    /// Only runs that have ended at this time or later, or have not ended.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// Only runs that have ended before this time.
    #[schemars(with = "Option<Time>")]
    pub until: Option<Timestamp>,
    /// If true, only runs that have not ended.
    pub unfinished: Option<bool>,
    /// Only runs older than this one.
    pub before: Option<RunId>,
    /// Default: 50. At most 10,000 are given.
    pub limit: Option<u32>,
}

impl RunsQuery {
    pub const DEFAULT_PAGE: u32 = 50;
    pub const MAX_PAGE: u32 = 10_000;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusQuery {
    pub state: Option<TaskState>,
    /// Only tasks that have each of these words, in any case, in their name or their item's value.
    pub find: Option<String>,
    /// At most this many tasks, with failed and running ones preferred.
    pub limit: Option<u32>,
}

impl StatusQuery {
    pub fn first(limit: u32, state: Option<TaskState>) -> Self {
        Self { state, find: None, limit: Some(limit) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgressQuery {
    /// For a run with more tasks than this, list only those that have had a failure.
    pub detail_up_to: Option<u32>,
    /// If false, the tasks' outputs are left out.
    pub outputs: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    pub task: String,
    /// Default: the latest.
    pub attempt: Option<u32>,
    /// Start this many bytes in.
    pub offset: Option<u64>,
    /// Start this many bytes before the end.
    pub tail_bytes: Option<u64>,
    /// Go on until the attempt has ended.
    #[serde(default)]
    pub follow: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogTimesQuery {
    pub task: String,
    /// Default: the latest.
    pub attempt: Option<u32>,
    /// Only for the bytes from this one on.
    pub offset: Option<u64>,
}

/// The bytes from `offset` up to the next mark were written at this time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogMark {
    pub offset: u64,
    /// Null where that is unknown.
    #[schemars(with = "Option<Time>")]
    pub at: Option<Timestamp>,
}

impl LogMark {
    /// When the byte at this offset was written.
    pub fn time_of(marks: &[Self], offset: u64) -> Option<Timestamp> {
        marks[marks.partition_point(|mark| mark.offset <= offset).checked_sub(1)?].at
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    pub task: String,
}

/// What a task's last attempt in one run has used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PastUsage {
    pub run: RunId,
    pub state: AttemptState,
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    #[serde(with = "seconds")]
    #[schemars(with = "f64")]
    pub seconds: Duration,
    #[serde(with = "optional_seconds")]
    #[schemars(with = "Option<f64>")]
    pub cpu_seconds: Option<Duration>,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryQuery {
    /// Take attempts with an unknown outcome for stopped.
    #[serde(default)]
    pub force: bool,
    /// Go on with the stored workflow's latest version.
    #[serde(default)]
    pub latest: bool,
    /// Rerun this task and all below it, even if they succeeded.
    pub from: Option<String>,
    /// Its success starts none of the workflows that run after it.
    #[serde(default)]
    pub no_downstream: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelQuery {
    /// Stop the tasks with `when: always` too.
    #[serde(default)]
    pub force: bool,
}

/// A person's word on a task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Ruling")]
pub struct TaskOverride {
    pub task: String,
    pub action: TaskAction,
    pub note: Option<String>,
    #[serde(default)]
    pub outputs: Variables,
    /// The master fills this in.
    #[serde(skip)]
    pub by: Option<String>,
}
