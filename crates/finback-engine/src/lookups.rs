//! The tasks that wait to be looked up in the cache, which only the store holds.

use crate::store::{RunStore, StoreFault};
use crate::{CacheEntry, CacheKey, TaskId};
use finback_core::{Blob, Digest, RunId, TaskKey};
use std::collections::{HashMap, HashSet, VecDeque};

/// One question is under way at a time, and runs take turns in it.
#[derive(Default)]
pub(crate) struct Lookups {
    waiting: HashMap<RunId, VecDeque<TaskId>>,
    turns: VecDeque<RunId>,
    is_asking: bool,
    /// Retention has taken a run since the question was asked, and may be deleting the files of what was found.
    is_outdated: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct CacheQuestion(pub Vec<Lookup>);

#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    pub run: RunId,
    pub task: TaskId,
    pub key: CacheKey,
}

#[derive(Default)]
pub(crate) struct FoundEntries {
    pub by_digest: HashMap<Digest, CacheEntry>,
    /// The latest key in each slot for which no entry was found.
    pub by_slot: HashMap<TaskKey, CacheKey>,
    pub missing_blobs: HashSet<Blob>,
}

impl Lookups {
    /// So many entries are read at once, each with up to 1 MiB of outputs.
    pub const MAX_AT_ONCE: usize = 128;

    pub fn push(&mut self, run: RunId, task: TaskId) {
        let tasks = self.waiting.entry(run).or_default();
        if tasks.is_empty() {
            self.turns.push_back(run);
        }
        tasks.push_back(task);
    }

    pub fn can_ask(&self) -> bool {
        !self.is_asking && !self.turns.is_empty()
    }

    pub fn next(&mut self) -> Option<(RunId, TaskId)> {
        let run = self.turns.pop_front()?;
        let tasks = self.waiting.get_mut(&run)?;
        let task = tasks.pop_front()?;
        if tasks.is_empty() {
            self.waiting.remove(&run);
        } else {
            self.turns.push_back(run);
        }
        Some((run, task))
    }

    pub fn asked(&mut self) {
        self.is_asking = true;
        self.is_outdated = false;
    }

    /// Returns whether the answer can be used.
    pub fn answered(&mut self) -> bool {
        self.is_asking = false;
        !self.is_outdated
    }

    pub fn run_expired(&mut self) {
        self.is_outdated = true;
    }
}

impl CacheQuestion {
    pub fn answer(&self, store: &impl RunStore) -> Result<FoundEntries, StoreFault> {
        let keys = || self.0.iter().map(|lookup| &lookup.key);
        let mut found = FoundEntries::default();
        let digests: HashSet<_> = keys().map(|key| key.digest).collect();
        for entry in store.cache_entries(&Vec::from_iter(digests))? {
            found.by_digest.insert(entry.key.digest, entry);
        }
        let missed = keys().filter(|key| !found.by_digest.contains_key(&key.digest));
        let slots: HashSet<_> = missed.map(|key| key.slot).collect();
        for key in store.latest_cache_keys(&Vec::from_iter(slots))? {
            found.by_slot.insert(key.slot, key);
        }
        Ok(found)
    }
}
