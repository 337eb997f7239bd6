//! What has happened to one task of a run.

use super::task_row::TaskRow;
use super::{AttemptRecord, AttemptResults, CacheSource, CacheUse, LogRef, OutputTypes, Pin, Reason};
use finback_core::{AttemptState, Blob, Digest, Input, RunId, TaskAction, TaskKey, TaskState, WorkerId};
use finback_workflow::expression::Json;
use finback_workflow::{TaskIndex, Variables};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

const EARLIER_ENDS_KEPT: usize = 100;
const EARLIER_NOTE_CHARS: usize = 2000;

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

    /// An item's index among the items of its task.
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

impl Verdict {
    pub fn state(self) -> TaskState {
        match self {
            Self::Succeeded => TaskState::Succeeded,
            Self::Failed => TaskState::Failed,
            Self::Cancelled => TaskState::Cancelled,
            Self::Skipped => TaskState::Skipped,
        }
    }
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

/// How a task has ended, and who has decided that.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolution {
    pub verdict: Verdict,
    pub by: ResolvedBy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ResolvedBy {
    /// The task's latest attempt, which has the reason.
    Attempt,
    /// The run that the task has called or waited for.
    Run {
        failure: Option<Box<Reason>>,
        /// A person has cancelled that run or rejected a task in it, which no automatic retry may undo.
        was_stopped_by_person: bool,
    },
    /// The master, with no attempt or run to explain it.
    Scheduler(Box<Reason>),
    Person(Box<ManualDecision>),
    /// An earlier success, which the task's record names.
    Cache,
}

/// An approval, a rejection or a mark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManualDecision {
    pub action: TaskAction,
    /// `None` stands for the owner.
    pub user: Option<String>,
    pub note: Option<String>,
    /// Why the outputs that came with the decision could not be kept.
    pub fault: Option<String>,
    /// Version 1 of the schema did not keep the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
}

/// A wait or a person's decision that a retry, a rerun or a mark has superseded. Attempts keep their own history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierEnd {
    pub verdict: Verdict,
    pub waited: Option<(Timestamp, Timestamp)>,
    pub decision: Option<ManualDecision>,
}

/// What has happened to a task. One to which nothing has happened has no record: whether it waits, is skipped
/// or is cancelled follows from the rest of the run, so a huge run costs few writes to start or to cancel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "TaskRow", into = "TaskRow")]
pub struct TaskRecord {
    pub resolution: Option<Resolution>,
    /// The revision of the run's spec in which the task last started or was resolved.
    pub revision: u32,
    /// The task's `when` and `if` have let it through, and its `foreach` is evaluated.
    pub opened: bool,
    /// A hash of the `if` and the `foreach` that were evaluated. It shows whether a later version has changed them.
    pub fingerprint: Option<TaskKey>,
    /// The values of its `foreach`. A rerun keeps them, so that the same items keep their history.
    pub items: Option<Arc<[Json]>>,
    /// When the task began to wait, or to queue under a `queue_timeout`.
    pub since: Option<Timestamp>,
    /// The start and the end of its wait for a person, for a run, or in vain for a file.
    pub waited: Option<Box<(Timestamp, Timestamp)>>,
    /// What an approval asks, with its expressions evaluated.
    pub question: Option<Box<str>>,
    /// What a `wait_for_run` has found to be missing.
    pub missing: Option<Arc<str>>,
    /// How many failures count against `retries`.
    pub failures: u32,
    pub pause: Pause,
    /// Workers on which the coming attempt could not start.
    pub passed_over: Vec<WorkerId>,
    /// Why the last of those workers could not start it.
    pub start_fault: Option<String>,
    pub attempts: Vec<AttemptRecord>,
    /// The latest of these, oldest first.
    pub earlier_ends: Vec<EarlierEnd>,
    pub outputs: Variables,
    /// The outputs in which a secret was masked, so that they are not what the task wrote.
    pub masked_outputs: BTreeSet<String>,
    pub output_types: Option<Box<OutputTypes>>,
    pub cache: Option<CacheUse>,
    /// What the run has found out through this task, or one of its items.
    pub pins: Vec<Pin>,
    pub artifacts: Option<Box<Blob>>,
    pub called: Option<Box<CalledRun>>,
    /// The keys under which the store keeps [its outputs](Self::all_outputs), if those are large and have not been read.
    /// No engine holds such a record.
    pub outputs_apart: Option<Box<[Digest]>>,
}

/// The run that a task has started, or has waited for.
#[derive(Clone, Debug, PartialEq)]
pub struct CalledRun {
    pub run: RunId,
    pub state: CallState,
    /// A hash of the call as the workflow had it. A retry resumes the run only if the call is still the same.
    pub fingerprint: TaskKey,
    /// The log that shows why the run failed.
    pub culprit: Option<LogRef>,
    /// The artifacts of the run's tasks, if it succeeded and later tasks may want them.
    pub artifacts: Vec<Input>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CallState {
    /// The task has not taken the run's result yet.
    Live,
    /// The task has timed out, and waits for the run to stop.
    TimedOut(Reason),
    Ended,
}

impl CalledRun {
    pub fn is_live(&self) -> bool {
        self.state != CallState::Ended
    }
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
    pub fn verdict(&self) -> Option<Verdict> {
        self.resolution.as_ref().map(|resolution| resolution.verdict)
    }

    pub fn resolved_by(&self) -> Option<&ResolvedBy> {
        self.resolution.as_ref().map(|resolution| &resolution.by)
    }

    pub(crate) fn resolve(&mut self, verdict: Verdict, by: ResolvedBy) {
        self.resolution = Some(Resolution { verdict, by });
    }

    /// Whether a person has rejected the task, or has stopped the run that it called.
    pub(crate) fn was_stopped_by_person(&self) -> bool {
        match self.resolved_by() {
            Some(ResolvedBy::Person(decision)) => decision.action == TaskAction::Reject,
            Some(&ResolvedBy::Run { was_stopped_by_person, .. }) => was_stopped_by_person,
            _ => false,
        }
    }

    /// Moves the task's finished wait, and a person's decision on it, to its history. A wait without a verdict has
    /// failed, and is being tried again.
    pub(crate) fn shelve_end(&mut self) {
        let verdict = self.verdict().unwrap_or(Verdict::Failed);
        self.shelve_end_as(verdict);
    }

    pub(crate) fn shelve_end_as(&mut self, verdict: Verdict) {
        let waited = self.waited.take().map(|span| *span);
        let decision = match self.resolved_by() {
            Some(ResolvedBy::Person(decision)) => {
                let note = decision.note.as_ref().map(|note| note.chars().take(EARLIER_NOTE_CHARS).collect());
                Some(ManualDecision { note, ..ManualDecision::clone(decision) })
            }
            _ => None,
        };
        if waited.is_none() && decision.is_none() {
            return;
        }
        if self.earlier_ends.len() == EARLIER_ENDS_KEPT {
            self.earlier_ends.remove(0);
        }
        self.earlier_ends.push(EarlierEnd { verdict, waited, decision });
    }

    /// The task's periods, with the latest last. An attempt whose end is unknown takes no time.
    pub fn periods(&self, only_waits: bool) -> impl Iterator<Item = Period> {
        let earlier_waits = self.earlier_ends.iter().filter_map(|earlier| {
            let (start, end) = earlier.waited?;
            Some(Period { start, end: Some(end), state: earlier.verdict.state() })
        });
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
            // The wait for a file began before the look that found it.
            let waiting_since = self.since.filter(|&since| only_waits && since <= start);
            Some(Period { start: waiting_since.unwrap_or(start), end, state })
        });
        let wait = match self.verdict() {
            Some(_) => self.waited.as_deref().map(|&(start, end)| (start, Some(end))),
            None => self.since.filter(|_| only_waits).map(|start| (start, None)),
        };
        let state = self.own_state().unwrap_or(TaskState::Waiting);
        earlier_waits.chain(attempts).chain(wait.map(|(start, end)| Period { start, end, state }))
    }

    /// Whether the task succeeded and left nothing that later tasks could ask for.
    pub fn is_plain_success(&self) -> bool {
        self.verdict() == Some(Verdict::Succeeded)
            && self.failures == 0
            && !self.opened
            && self.outputs.is_empty()
            && self.artifacts.is_none()
            && self.resolved_by() == Some(&ResolvedBy::Attempt)
            && self.called.is_none()
            && self.output_types.is_none()
            && self.cache.is_none()
            && self.pins.is_empty()
            && self.attempts.iter().all(|attempt| attempt.results.is_none())
    }

    pub fn cached_from(&self) -> Option<CacheSource> {
        match self.cache {
            Some(CacheUse::Hit(source)) => Some(source),
            _ => None,
        }
    }

    /// The attempt that has made the task's outputs and artifacts, given the id of its own run.
    pub fn source(&self, run: RunId) -> Option<CacheSource> {
        self.cached_from().or_else(|| Some(CacheSource { run, ticket: self.attempts.last()?.ticket }))
    }

    /// The archives that the task, its attempts and the run that it has called have left.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        let called = self.called.iter().flat_map(|called| &called.artifacts).map(|input| input.blob);
        let kept = self.attempts.iter().filter_map(|attempt| attempt.results.as_ref()?.artifacts);
        called.chain(kept).chain(self.artifacts.as_deref().copied())
    }

    pub(crate) fn live_call(&self) -> Option<RunId> {
        self.called.as_ref().filter(|called| called.is_live()).map(|called| called.run)
    }

    /// Whether a person has approved it or declared it a success.
    pub fn is_manual_success(&self) -> bool {
        self.verdict() == Some(Verdict::Succeeded)
            && matches!(self.resolved_by(), Some(ResolvedBy::Person(_)))
    }

    /// The outputs and artifacts that the attempt at this index has made. The task holds those of its latest
    /// attempt, until something takes their place.
    pub fn results_of(&self, index: usize) -> Option<(&Variables, Option<Blob>)> {
        match &self.attempts.get(index)?.results {
            Some(results) => Some((&results.outputs, results.artifacts)),
            None if self.is_manual_success() || self.called.is_some() || self.cached_from().is_some() => None,
            None if index + 1 == self.attempts.len() => {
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

    /// The memory that the task's outputs take, with those that its attempts keep and an approval's question.
    pub fn output_bytes(&self) -> usize {
        let shelved = self.attempts.iter().filter_map(|attempt| attempt.results.as_ref());
        let outputs = shelved.flat_map(|results| &results.outputs).chain(&self.outputs);
        let bytes = outputs.map(|(name, value)| name.len() + value.len() + size_of::<(String, String)>());
        let cache = match &self.cache {
            Some(CacheUse::Miss(miss)) => miss.candidate.as_ref(),
            _ => None,
        };
        let candidate: usize = cache.iter().flat_map(|entry| entry.outputs.values()).map(String::len).sum();
        bytes.sum::<usize>() + candidate + self.question.as_deref().map_or(0, str::len)
    }

    /// The task's own outputs, and then those that its attempts keep.
    pub fn all_outputs(&mut self) -> impl Iterator<Item = &mut Variables> {
        let shelved = self.attempts.iter_mut().filter_map(|attempt| attempt.results.as_mut());
        std::iter::once(&mut self.outputs).chain(shelved.map(|results| &mut results.outputs))
    }

    /// The task's state, where the record alone decides it.
    pub(crate) fn own_state(&self) -> Option<TaskState> {
        match (self.verdict(), self.attempts.last().map(|attempt| attempt.state)) {
            (Some(Verdict::Cancelled), _)
                if self.attempts.last().is_some_and(|attempt| attempt.unsettled) =>
            {
                Some(TaskState::Cancelling)
            }
            (Some(verdict), _) => Some(verdict.state()),
            (None, Some(AttemptState::Assigned)) => Some(TaskState::Assigned),
            (None, Some(AttemptState::Running)) => Some(TaskState::Running),
            (None, _) => self.live_call().map(|_| TaskState::Running),
        }
    }
}
