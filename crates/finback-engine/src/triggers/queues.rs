//! How many events wait for each workflow. The events themselves are in the store.

use super::MAX_QUESTIONS;
use crate::Now;
use finback_core::EventId;
use finback_core::time::Tick;
use finback_workflow::{Name, Project};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// Past this, a workflow takes no deliveries and no files until some events have started their runs.
pub const MAX_WAITING_EVENTS: u64 = 100_000;
const PAUSE_BETWEEN_ALERTS: Duration = Duration::from_secs(60);

pub struct EventQueues {
    waiting: BTreeMap<Name, u64>,
    /// The workflows that may be able to start some of theirs.
    woken: BTreeSet<Name>,
    /// The workflows of which the store has been asked. A second question could bring the same events again.
    asked: BTreeSet<Name>,
    /// When each workflow last told of an event that has failed.
    alerted_at: HashMap<Name, Tick>,
    ids: fastrand::Rng,
}

impl EventQueues {
    pub fn new(waiting: BTreeMap<Name, u64>, seed: u64) -> Self {
        let woken = waiting.keys().cloned().collect();
        Self {
            waiting,
            woken,
            asked: BTreeSet::new(),
            alerted_at: HashMap::new(),
            ids: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn next_id(&mut self) -> EventId {
        EventId::from_bits(self.ids.u64(..))
    }

    pub fn waiting(&self, workflow: &Name) -> u64 {
        self.waiting.get(workflow).copied().unwrap_or(0)
    }

    pub fn total(&self, counts: impl Fn(&Project) -> bool) -> u64 {
        self.waiting.iter().filter(|(name, _)| counts(&name.project)).map(|(_, count)| count).sum()
    }

    pub fn push(&mut self, workflow: &Name) {
        *self.waiting.entry(workflow.clone()).or_default() += 1;
        self.wake(workflow);
    }

    pub fn pop(&mut self, workflow: &Name) {
        match self.waiting.get_mut(workflow) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.waiting.remove(workflow)),
        }
    }

    pub fn remove(&mut self, workflow: &Name) {
        self.waiting.remove(workflow);
        self.alerted_at.remove(workflow);
    }

    pub fn wake(&mut self, workflow: &Name) {
        if self.waiting.contains_key(workflow) {
            self.woken.insert(workflow.clone());
        }
    }

    /// Takes a workflow that has been woken, if the store may be asked of it.
    pub fn take_woken(&mut self) -> Option<Name> {
        let name =
            self.woken.difference(&self.asked).next().filter(|_| self.asked.len() < MAX_QUESTIONS)?.clone();
        self.woken.take(&name)
    }

    pub fn ask(&mut self, workflow: Name) {
        self.asked.insert(workflow);
    }

    pub fn answered(&mut self, workflow: &Name) {
        self.asked.remove(workflow);
        self.wake(workflow);
    }

    /// A sender with a broken payload may try many times a second.
    pub fn may_alert(&mut self, workflow: &Name, now: Now) -> bool {
        let is_due =
            self.alerted_at.get(workflow).is_none_or(|&last| now.tick.since(last) >= PAUSE_BETWEEN_ALERTS);
        if is_due {
            self.alerted_at.insert(workflow.clone(), now.tick);
        }
        is_due
    }
}
