//! The messages that assign an attempt to a worker, and that report on it.

use crate::{DiskCheck, Runtime, SharedStart, Workspace, is_default};
use bytes::Bytes;
use finback_core::time::{optional_seconds, seconds};
use finback_core::{AttemptId, Blob, DiskState, Exit, Input, LogTimes, SecretString, Ticket, Usage};
use finback_workflow::{Resources, Variables};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Text for a shell or another interpreter.
    Script(Box<str>),
    /// A program and its arguments.
    Argv(Box<[Box<str>]>),
    /// A kind such as `http`, with its fields as a JSON object.
    Kind { name: String, fields: SecretString },
    /// A Python function, with its arguments as JSON.
    Function { target: String, args: SecretString },
    /// Find out the versions of the runtime's packages, or the digest of its image.
    Resolve,
}

impl Work {
    /// The exit code with which a kind that polls says that it found nothing.
    pub const NOT_YET: i32 = 75;
    /// A worker watches for that long at most, for what such a kind has not found.
    pub const WATCH_FOR: Duration = Duration::from_secs(600);
}

/// All that a worker needs to run one attempt. It may hold secrets, so it is never stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AttemptId,
    pub run: Work,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<Vec<String>>,
    /// Includes `FINBACK_TASK`, `FINBACK_ATTEMPT` and their kin.
    pub env: Variables,
    /// Absolute, or relative to its workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    /// How many of the last folders in `dir` are made if they are missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub folders_to_make: usize,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_seconds")]
    pub timeout: Option<Duration>,
    #[serde(with = "seconds")]
    pub kill_grace: Duration,
    /// If set, the attempt must be dead this long after the last answered heartbeat was sent.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_seconds")]
    pub lease: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// The worker has other projects' tasks too, whose processes this one must not see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_confined: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// What must not show in its log or its outputs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretString>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: Workspace,
    /// What must be in its workspace before it starts. Each comes after those above it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Arc<[Input]>,
    /// What is left out at the start of `inputs`. This is set only on the wire.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs_start: Option<SharedStart>,
    /// The attempts whose results a rerun has discarded. Their artifacts must leave a shared workspace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discarded: Vec<Ticket>,
    /// Patterns for what to take from its workspace after a success.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default", with = "optional_seconds")]
    pub keep_files: Option<Duration>,
    /// Patterns for what to take from its workspace after a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts_on_failure: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtime: Option<Box<Runtime>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_check: Option<Box<DiskCheck>>,
}

impl Assignment {
    pub fn has_artifacts(&self) -> bool {
        !self.artifacts.is_empty() || !self.artifacts_on_failure.is_empty()
    }

    /// An assignment with no variables, limits or files.
    pub fn new(id: AttemptId, run: Work) -> Self {
        Self {
            id,
            run,
            shell: None,
            env: Variables::new(),
            dir: None,
            folders_to_make: 0,
            timeout: None,
            kill_grace: Duration::ZERO,
            lease: None,
            user: None,
            is_confined: false,
            resources: Resources::default(),
            secrets: Vec::new(),
            workspace: Workspace::Shared,
            inputs: Arc::default(),
            inputs_start: None,
            discarded: Vec::new(),
            artifacts: Vec::new(),
            keep_files: None,
            artifacts_on_failure: Vec::new(),
            runtime: None,
            disk_check: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub id: AttemptId,
    /// This is an age and not a time, so that the worker's clock need not be right.
    #[serde(with = "seconds")]
    pub started_ago: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    /// The master asked.
    Killed,
    Timeout,
    /// The master was out of reach for too long.
    Lease,
    /// The worker was told to stop its tasks and leave.
    Shutdown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotStarted {
    /// It found no free slot in time, was killed while it waited, or the worker is leaving.
    GivenBack,
    /// No task could have started, as when the worker is out of memory or disk.
    WorkerFault(String),
    /// This task cannot start here, as when its program or folder is missing.
    TaskFault(String),
    /// Its folder is as an earlier success has left it.
    Unchanged,
}

/// How an attempt ended. In every case none of its processes is left.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Finished(Exit),
    Stopped(StopCause, Exit),
    /// Its keeper died, and its exit code with it.
    Vanished,
    NotStarted(NotStarted),
}

/// The worker keeps this until the master acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub id: AttemptId,
    pub outcome: Outcome,
    #[serde(with = "seconds")]
    pub ran_for: Duration,
    #[serde(default, skip_serializing_if = "Duration::is_zero", with = "seconds")]
    pub ended_ago: Duration,
    /// The length of the whole log.
    pub log_bytes: u64,
    /// The end of the log, after what goes as chunks. For a small log that is all of it.
    #[serde(default, skip_serializing_if = "Bytes::is_empty", with = "base64_bytes")]
    pub log: Bytes,
    /// The folder on the worker in which files were left, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// What else the user should know, such as that the log was cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Variables,
    /// The names of the outputs in which a secret was masked, so that their values are not what the task wrote.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masked_outputs: BTreeSet<String>,
    /// The archive of its artifacts. The worker has uploaded it already, unless it is in `archive`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Option<Blob>,
    /// The bytes of an archive of up to [`SMALL_ARCHIVE_BYTES`](crate::SMALL_ARCHIVE_BYTES).
    #[serde(default, skip_serializing_if = "Bytes::is_empty", with = "base64_bytes")]
    pub archive: Bytes,
    /// The attempt has looked for a file in vain, and the worker will say when to
    /// [look again](crate::ToMaster::LookAgain).
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_watching: bool,
    /// Why its outputs or artifacts cannot be used. That fails it, whatever its exit code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_times: LogTimes,
    /// What its [`DiskCheck`] has found, or why its result must not be reused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk: Option<Result<DiskState, String>>,
}

impl Report {
    /// A report without output.
    pub fn new(id: AttemptId, outcome: Outcome, ran_for: Duration) -> Self {
        Self {
            id,
            outcome,
            ran_for,
            ended_ago: Duration::ZERO,
            log_bytes: 0,
            log: Bytes::new(),
            folder: None,
            note: None,
            outputs: Variables::new(),
            masked_outputs: BTreeSet::new(),
            artifacts: None,
            archive: Bytes::new(),
            is_watching: false,
            fault: None,
            usage: None,
            log_times: LogTimes::default(),
            disk: None,
        }
    }

    pub fn add_note(&mut self, note: Option<&str>) {
        match (&mut self.note, note) {
            (Some(first), Some(second)) => *first = format!("{first}; {second}"),
            (none @ None, Some(note)) => *none = Some(note.to_owned()),
            (_, None) => {}
        }
    }

    /// The length of the part of the log that goes as chunks.
    pub fn spooled_bytes(&self) -> u64 {
        self.log_bytes.saturating_sub(self.log.len() as u64)
    }
}

mod base64_bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(D::Error::custom)
    }
}
