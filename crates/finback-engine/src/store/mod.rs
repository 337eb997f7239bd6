//! What the engine asks of the store, which alone knows the runs that have finished.
//!
//! The driver carries out each [`StoreRequest`] off the engine's thread, and gives the engine the [`StoreReply`].

mod in_memory;
mod load;

pub use in_memory::{MemoryRun, MemoryStore};
pub use load::load_open_run;
pub(crate) use load::{Caller, ClosedRun, Load, Loaded, Upgrade};

use crate::CommandError;
use crate::day::{Day, DayAnswer, DayQuestion, StoredDay};
use crate::{Definition, Now, Plan, Retention, Run, RunRecord, RunSpec, StoredTasks, TaskId};
use finback_core::RunId;
use finback_workflow::Workflow;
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
    fn definition(&self, name: &str) -> Result<Option<Definition>, StoreFault>;
    fn day(&self, day: &Day) -> Result<StoredDay, StoreFault>;
}

/// No two runs of a workflow have the same key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub workflow: String,
    pub key: String,
}

/// Something to read. The rules for reading it are here too, so a driver need know none.
#[derive(Clone, Debug)]
pub struct Question(pub(crate) Topic);

#[derive(Clone, Debug)]
pub(crate) enum Topic {
    Day(Box<DayQuestion>),
    Key(RunKey),
    Run(Load),
}

pub struct Answer(pub(crate) Found);

pub(crate) enum Found {
    Day(DayAnswer),
    NoDay(Day),
    Key(RunKey, Result<Option<Box<RunRecord>>, StoreFault>),
    Run(Result<Loaded, CommandError>),
}

impl Question {
    /// This takes as long as the runs in question are large, so it is not for the engine's thread.
    pub fn answer(self, store: &impl RunStore, now: Now) -> Answer {
        Answer(match self.0 {
            Topic::Day(question) => match store.day(&question.day) {
                Ok(stored) => Found::Day(question.answer(&stored)),
                Err(_) => Found::NoDay(question.day),
            },
            Topic::Key(key) => {
                let found = store.run_with_key(&key).map(|record| record.map(Box::new));
                Found::Key(key, found)
            }
            Topic::Run(load) => Found::Run(load.read(store, now)),
        })
    }

    /// The answer if the store cannot be reached at all.
    pub fn fail(self, fault: StoreFault) -> Answer {
        Answer(match self.0 {
            Topic::Day(question) => Found::NoDay(question.day),
            Topic::Key(key) => Found::Key(key, Err(fault)),
            Topic::Run(_) => Found::Run(Err(fault.into())),
        })
    }
}

impl Answer {
    /// Whether the store has failed. The engine may ask again at once, so the driver should pause before it answers.
    pub fn is_fault(&self) -> bool {
        matches!(self.0, Found::NoDay(_) | Found::Key(_, Err(_)) | Found::Run(Err(CommandError::Store(_))))
    }
}
