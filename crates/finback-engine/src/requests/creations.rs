//! Runs that users have asked for, and that do not exist yet.

use crate::outbox::Outbox;
use crate::store::{Key, Question, StoreRequest, Topic};
use crate::{Command, Immediate, RequestId, Run, RunAction, RunSpec};
use finback_core::RunId;
use std::collections::{HashMap, VecDeque};

#[derive(Default)]
pub struct Creations {
    /// The commands with each key. The store is asked about the first, and the others wait until that is done.
    by_key: HashMap<Key, VecDeque<(RequestId, Command)>>,
    inserting: HashMap<RunId, Inserting>,
}

/// A submitted run that the store is writing. It is stored apart from any batch, so that one which fails to be stored
/// leaves nothing behind and holds up no other run.
pub struct Inserting {
    pub request: RequestId,
    pub run: Run,
    /// What users have asked of the run since the store began to list it.
    pub parked: Vec<(RequestId, RunAction)>,
}

impl Creations {
    /// Has the command wait until the store has said whether a run or an event has this key.
    pub fn check_key(&mut self, key: Key, request: RequestId, command: Command, outbox: &mut Outbox) {
        let queue = self.by_key.entry(key.clone()).or_default();
        queue.push_back((request, command));
        if queue.len() == 1 {
            ask_for(key, outbox);
        }
    }

    /// The command that the store was asked about.
    pub fn first_with(&self, key: &Key) -> Option<(RequestId, Command)> {
        self.by_key.get(key)?.front().cloned()
    }

    /// The first command with this key is done. The next one's question follows the commit that stores its run.
    pub fn release_key(&mut self, key: Key, outbox: &mut Outbox) {
        let Some(queue) = self.by_key.get_mut(&key) else { return };
        queue.pop_front();
        if queue.is_empty() {
            self.by_key.remove(&key);
        } else {
            ask_for(key, outbox);
        }
    }

    pub fn insert(&mut self, request: RequestId, run: Run, outbox: &mut Outbox) {
        let insert = StoreRequest::Insert { plan: run.plan.clone(), record: Box::new(run.record.clone()) };
        outbox.immediate.push(Immediate::Store(insert));
        self.inserting.insert(run.record.id, Inserting { request, run, parked: Vec::new() });
    }

    pub fn inserting(&mut self, id: RunId) -> Option<&mut Inserting> {
        self.inserting.get_mut(&id)
    }

    /// The runs being inserted that count against one with this spec under `concurrency`.
    pub fn rivals<'a>(&'a self, spec: &'a RunSpec) -> impl Iterator<Item = RunId> + use<'a> {
        let is_rival = |other: &RunSpec| {
            (&other.workflow.name, &other.concurrency_key) == (&spec.workflow.name, &spec.concurrency_key)
        };
        self.inserting
            .iter()
            .filter(move |(_, inserting)| is_rival(&inserting.run.plan.spec))
            .map(|(&id, _)| id)
    }

    pub fn take_inserted(&mut self, id: RunId) -> Option<Inserting> {
        self.inserting.remove(&id)
    }
}

fn ask_for(key: Key, outbox: &mut Outbox) {
    outbox.batch.store_requests.push(StoreRequest::Read(Question(Topic::Key(key))));
}
