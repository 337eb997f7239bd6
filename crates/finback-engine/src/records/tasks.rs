use super::{LogRef, is_default};
use finback_core::time::{optional_seconds, seconds};
use finback_core::{
    AttemptState, Blob, Exit, Incarnation, Input, RunId, TaskKey, TaskState, Ticket, WorkerId,
};
use finback_workflow::expression::Json;
use finback_workflow::{TaskIndex, Variables};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

/// A task of the workflow, or one of its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub task: TaskIndex,
    pub item: Option<NonZeroU32>,
}

impl From<TaskIndex> for TaskId {
    fn from(task: TaskIndex) -> Self {
        Self { task, item: None }
    }
}

impl TaskId {
    pub(crate) const FIRST: Self = Self { task: TaskIndex(0), item: None };
    pub(crate) const LAST: Self = Self { task: TaskIndex(u32::MAX), item: Some(NonZeroU32::MAX) };

    pub(crate) fn of_item(task: TaskIndex, place: usize) -> Self {
        Self { task, item: NonZeroU32::new(place as u32 + 1) }
    }

    /// Its place among its task's items.
    pub(crate) fn place(self) -> Option<usize> {
        self.item.map(|number| number.get() as usize - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
    Cancelled,
    /// Its `if` was false.
    Skipped,
}

/// Where a task stands with its `delay`, or the pause before a retry or another look.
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
    /// For a verdict that no attempt explains.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// A person has rejected it, or cancelled the run that it called, so no automatic retry may undo that.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_by_person: bool,
    /// The revision of the run's spec in which it last started or was decided.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: u32,
    /// Its `when` and `if` have let it through, and its `foreach` is evaluated.
    #[serde(skip_serializing_if = "is_default")]
    pub opened: bool,
    /// Stands for the `if` and the `foreach` that were evaluated, which a later version may have mended.
    #[serde(skip_serializing_if = "is_default")]
    pub terms: Option<TaskKey>,
    /// Kept when it is to be rerun, so that the same items keep their history.
    #[serde(skip_serializing_if = "is_default")]
    pub items: Option<Arc<[Json]>>,
    /// When it began to wait, or to queue under a `queue_timeout`.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    /// From when to when it waited for a person, a run or in vain for a file.
    #[serde(skip_serializing_if = "is_default")]
    pub waited: Option<Box<(Timestamp, Timestamp)>>,
    /// What an approval asks, with its expressions evaluated.
    #[serde(skip_serializing_if = "is_default")]
    pub question: Option<Box<str>>,
    /// What a `wait_for_run` has found to be missing.
    #[serde(skip_serializing_if = "is_default")]
    pub missing: Option<Arc<str>>,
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
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Variables,
    /// The outputs in which a secret was masked, so that they are not what the task wrote.
    #[serde(skip_serializing_if = "is_default")]
    pub masked_outputs: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub artifacts: Option<Box<Blob>>,
    #[serde(skip_serializing_if = "is_default")]
    pub called: Option<Box<CalledRun>>,
}

/// The run that a task has started, or has waited for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CalledRun {
    pub run: RunId,
    /// The run is unfinished. Its end is stored in the same commit as this task's.
    pub is_live: bool,
    /// Stands for the call as the workflow had it.
    pub terms: TaskKey,
    /// The log that shows why it failed.
    pub culprit: Option<LogRef>,
    /// Those of its tasks, if it succeeded and later tasks may want them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Vec<Input>,
}

/// A run's tasks as the engine needs them. Most end as plain successes, of which it need know no more.
#[derive(Clone, Debug, Default)]
pub struct StoredTasks {
    pub plain_successes: Vec<TaskId>,
    pub others: Vec<(TaskId, TaskRecord)>,
}

/// A stretch of time in which a task ran, or did the waiting that it is there for.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub state: TaskState,
}

impl TaskRecord {
    /// Oldest first. An attempt whose end is unknown takes no time.
    pub fn periods(&self, only_waits: bool) -> impl Iterator<Item = Period> {
        let attempts = self.attempts.iter().filter_map(move |attempt| {
            let start = attempt.started_at?;
            let end = start
                .checked_add(attempt.ran_for.unwrap_or_default())
                .ok()
                .filter(|_| attempt.state.is_final());
            let state = match attempt.state {
                AttemptState::Assigned | AttemptState::Running => TaskState::Running,
                AttemptState::Succeeded => TaskState::Succeeded,
                AttemptState::Cancelled => TaskState::Cancelled,
                AttemptState::Failed | AttemptState::TimedOut | AttemptState::Lost => TaskState::Failed,
            };
            Some(Period { start: self.since.filter(|_| only_waits).unwrap_or(start), end, state })
        });
        let wait = match self.verdict {
            Some(_) => self.waited.as_deref().map(|&(start, end)| (start, Some(end))),
            None => self.since.filter(|_| only_waits).map(|start| (start, None)),
        };
        let state = self.own_state().unwrap_or(TaskState::Waiting);
        attempts.chain(wait.map(|(start, end)| Period { start, end, state }))
    }

    /// Whether it succeeded with nothing to tell but that.
    pub fn is_plain_success(&self) -> bool {
        self.verdict == Some(Verdict::Succeeded)
            && self.failures == 0
            && !self.opened
            && self.outputs.is_empty()
            && self.artifacts.is_none()
            && self.reason.is_none()
            && self.called.is_none()
            && self.attempts.iter().all(|attempt| attempt.results.is_none())
    }

    pub(crate) fn live_call(&self) -> Option<RunId> {
        self.called.as_ref().filter(|called| called.is_live).map(|called| called.run)
    }

    /// Whether a person has approved it or declared it a success.
    pub(crate) fn is_ruled_a_success(&self) -> bool {
        self.verdict == Some(Verdict::Succeeded) && self.reason.is_some()
    }

    /// The outputs and artifacts that the attempt at this index has made. The task holds those of its latest
    /// attempt, until something takes their place.
    pub fn results_of(&self, index: usize) -> Option<(&Variables, Option<Blob>)> {
        match &self.attempts.get(index)?.results {
            Some(results) => Some((&results.outputs, results.artifacts)),
            None if index + 1 == self.attempts.len()
                && !self.is_ruled_a_success()
                && self.called.is_none() =>
            {
                Some((&self.outputs, self.artifacts.as_deref().copied()))
            }
            None => None,
        }
    }

    /// Leaves the latest attempt a copy of its outputs and artifacts, before the task gets others.
    pub(crate) fn shelve_results(&mut self) {
        let Some(index) = self.attempts.len().checked_sub(1) else { return };
        let Some((outputs, artifacts)) = self.results_of(index) else { return };
        if !outputs.is_empty() || artifacts.is_some() {
            let results = AttemptResults { outputs: outputs.clone(), artifacts };
            self.attempts[index].results = Some(Box::new(results));
        }
    }

    /// Those that its attempts keep are included, and so is an approval's question.
    pub(crate) fn output_bytes(&self) -> usize {
        let shelved = self.attempts.iter().filter_map(|attempt| attempt.results.as_ref());
        let outputs = shelved.flat_map(|results| &results.outputs).chain(&self.outputs);
        let bytes = outputs.map(|(name, value)| name.len() + value.len() + size_of::<(String, String)>());
        bytes.sum::<usize>() + self.question.as_deref().map_or(0, str::len)
    }

    /// The task's state, where the record alone decides it.
    pub(crate) fn own_state(&self) -> Option<TaskState> {
        match (self.verdict, self.attempts.last().map(|attempt| attempt.state)) {
            (Some(Verdict::Succeeded), _) => Some(TaskState::Succeeded),
            (Some(Verdict::Failed), _) => Some(TaskState::Failed),
            (Some(Verdict::Skipped), _) => Some(TaskState::Skipped),
            (Some(Verdict::Cancelled), _)
                if self.attempts.last().is_some_and(|attempt| attempt.unsettled) =>
            {
                Some(TaskState::Cancelling)
            }
            (Some(Verdict::Cancelled), _) => Some(TaskState::Cancelled),
            (None, Some(AttemptState::Assigned)) => Some(TaskState::Assigned),
            (None, Some(AttemptState::Running)) => Some(TaskState::Running),
            (None, _) => self.live_call().map(|_| TaskState::Running),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub ticket: Ticket,
    pub worker: WorkerId,
    pub worker_name: Arc<str>,
    /// The revision of the run's spec that it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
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
    /// Set once its task no longer holds them; see [`TaskRecord::results_of`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Option<Box<AttemptResults>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResults {
    pub outputs: Variables,
    pub artifacts: Option<Blob>,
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
