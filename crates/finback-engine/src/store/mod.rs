//! What the engine asks of the store, which alone knows the runs that have finished.
//!
//! The driver carries out each [`StoreRequest`] off the engine's thread, and gives the engine the [`StoreReply`].

mod in_memory;
mod load;

pub use in_memory::{MemoryRun, MemoryStore};
pub use load::load_open_run;
pub(crate) use load::{Caller, ClosedRun, Load, Loaded, Upgrade};

use crate::CommandError;
use crate::day::{DayAnswer, DayQuestion};
use crate::history::{Day, DeadlineQuestion, PeriodQuestion, PeriodVerdict, StoredDay};
use crate::lookups::{CacheQuestion, FoundEntries};
use crate::triggers::{Arrived, WaitingQuestion};
use crate::{CacheEntry, CacheKey};
use crate::{Definition, Now, Plan, Retention, Run, RunRecord, RunSpec, StoredTasks, TaskId};
use crate::{EventRecord, Reply};
use finback_core::RunId;
use finback_core::{Blob, TaskKey};
use finback_core::{Digest, EventId};
use finback_workflow::expression::Json;
use finback_workflow::triggers::Decision;
use finback_workflow::{Name, Project, Variables, Workflow};
use jiff::civil::Date;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Debug)]
pub enum StoreRequest {
    /// Call [`Question::answer`], and give back [`StoreReply::Answer`].
    Read(Question),
    /// Store this run in a transaction of its own, and give back [`StoreReply::Inserted`].
    Insert { plan: Arc<Plan>, record: Box<RunRecord> },
    /// Take some runs off the list, and give back [`StoreReply::Expired`].
    Expire(Retention),
}

pub enum StoreReply {
    Answer(Answer),
    Inserted(RunId, Result<(), StoreFault>),
    Expired(Result<Expiry, StoreFault>),
}

/// One step of retention.
pub struct Expiry {
    pub runs: Vec<RunId>,
    /// There may be more runs to expire.
    pub has_more: bool,
}

/// The store could not do what was asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct StoreFault {
    pub message: String,
    /// The connection was lost during a commit.
    pub may_have_written: bool,
}

/// The stored runs and workflows, as of one commit.
pub trait RunStore {
    fn record(&self, id: RunId) -> Result<Option<RunRecord>, StoreFault>;
    fn spec(&self, id: RunId) -> Result<Option<RunSpec>, StoreFault>;
    /// With `workflow`, each task gets the position that its name has there, and tasks that it lacks are left out.
    fn tasks(&self, id: RunId, workflow: Option<&Workflow>) -> Result<StoredTasks, StoreFault>;
    /// Gives the run back the records of those of these tasks that it has left to the store.
    fn recall(&self, run: &mut Run, tasks: &[TaskId]) -> Result<(), StoreFault>;
    fn run_with_key(&self, key: &RunKey) -> Result<Option<RunRecord>, StoreFault>;
    /// The latest version of a stored workflow.
    fn definition(&self, name: &Name) -> Result<Option<Definition>, StoreFault>;
    fn day(&self, day: &Day) -> Result<StoredDay, StoreFault>;
    /// The earliest day for which a stored workflow has had a run.
    fn variables(&self, project: &Project) -> Result<Variables, StoreFault>;
    fn first_date(&self, workflow: &Name) -> Result<Option<Date>, StoreFault>;
    /// A stored workflow's latest run that has succeeded. The runs of a backfill are for the past, and do not count.
    fn latest_success(&self, workflow: &Name) -> Result<Option<RunRecord>, StoreFault>;
    fn event_with_key(&self, key: &RunKey) -> Result<Option<EventRecord>, StoreFault>;
    /// The oldest first.
    fn waiting_events(&self, workflow: &Name, limit: u32) -> Result<Vec<EventRecord>, StoreFault>;
    fn payload(&self, event: EventId) -> Result<Option<Json>, StoreFault>;
    /// Those of these versions of files that have become events.
    fn seen_files(&self, digests: &[Digest]) -> Result<BTreeSet<Digest>, StoreFault>;
    /// The latest entry under each of these keys that has any. Those of expired runs do not count.
    fn cache_entries(&self, digests: &[Digest]) -> Result<Vec<CacheEntry>, StoreFault>;
    /// The key of the latest entry in each of these slots that has any.
    fn latest_cache_keys(&self, slots: &[TaskKey]) -> Result<Vec<CacheKey>, StoreFault>;
}

/// No two runs of a workflow have the same key, and no two of its events.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub workflow: Name,
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Run(RunKey),
    Event(RunKey),
}

/// Something to read. The rules for reading it are here too, so a driver need know none.
#[derive(Clone, Debug)]
pub struct Question(pub(crate) Topic);

#[derive(Clone, Debug)]
pub(crate) enum Topic {
    Day(Box<DayQuestion>),
    Key(Key),
    Run(Load),
    Waiting(WaitingQuestion),
    Files(Box<Arrived>),
    Period(PeriodQuestion),
    Deadline(DeadlineQuestion),
    Cached(CacheQuestion),
}

pub struct Answer(pub(crate) Found);

pub(crate) enum Found {
    Day(DayAnswer),
    /// Holds the reply that a command with this key has had before.
    Key(Key, Option<Reply>),
    Run(Result<Loaded, CommandError>),
    Waiting(WaitingQuestion, Vec<(EventRecord, Decision)>),
    /// Holds the files that have been seen before.
    Files(Box<Arrived>, BTreeSet<Digest>),
    Period(PeriodQuestion, PeriodVerdict),
    /// Holds what is not done.
    Deadline(DeadlineQuestion, Option<String>),
    Cached(CacheQuestion, FoundEntries),
    Fault(Topic, StoreFault),
}

impl Question {
    /// This takes as long as the runs in question are large, so it is not for the engine's thread.
    pub fn answer(self, store: &impl RunStore, now: Now) -> Answer {
        self.0.clone().read(store, now).map_or_else(|fault| self.fail(fault), Answer)
    }

    /// The answer if the store cannot be reached at all.
    pub fn fail(self, fault: StoreFault) -> Answer {
        Answer(Found::Fault(self.0, fault))
    }
}

impl Topic {
    fn read(self, store: &impl RunStore, now: Now) -> Result<Found, StoreFault> {
        Ok(match self {
            Self::Day(question) => {
                let stored = store.day(&question.day)?;
                Found::Day(question.answer(&stored))
            }
            Self::Key(key) => {
                let reply = match &key {
                    Key::Run(key) => store.run_with_key(key)?.map(|run| Reply::Run(Box::new(run.summary()))),
                    Key::Event(key) => {
                        store.event_with_key(key)?.map(|event| Reply::Event(Box::new(event.status())))
                    }
                };
                Found::Key(key, reply)
            }
            Self::Run(load) => match load.read(store, now) {
                Err(CommandError::Store(fault)) => return Err(fault),
                loaded => Found::Run(loaded),
            },
            Self::Waiting(question) => {
                let events = question.answer(store)?;
                Found::Waiting(question, events)
            }
            Self::Files(arrived) => {
                let seen = store
                    .seen_files(&Vec::from_iter(arrived.files.iter().map(|file| arrived.digest(file))))?;
                Found::Files(arrived, seen)
            }
            Self::Period(question) => {
                let verdict = question.answer(store, now.wall)?;
                Found::Period(question, verdict)
            }
            Self::Cached(question) => {
                let entries = question.answer(store)?;
                Found::Cached(question, entries)
            }
            Self::Deadline(question) => {
                let late = question.answer(store, now.wall)?;
                Found::Deadline(question, late)
            }
        })
    }
}

impl Answer {
    /// The archives that the answer would have a run reuse. The driver must name those that it has lost.
    pub fn blobs(&self) -> Vec<Blob> {
        let Found::Cached(_, found) = &self.0 else { return Vec::new() };
        found.by_digest.values().filter_map(|entry| entry.artifacts).collect()
    }

    pub fn note_missing(&mut self, blob: Blob) {
        if let Found::Cached(_, found) = &mut self.0 {
            found.missing_blobs.insert(blob);
        }
    }

    /// Whether the store has failed. The engine may ask again at once, so the driver should pause before it answers.
    pub fn is_fault(&self) -> bool {
        matches!(self.0, Found::Fault(..))
    }
}
