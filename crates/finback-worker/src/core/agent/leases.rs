//! The agent's own watch on leases. The keeper enforces them, and the agent steps in if the keeper is stuck or dead.

use crate::core::fence::Fence;
use finback_core::AttemptId;
use finback_core::time::Tick;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Leases {
    /// When the last heartbeat that the master has answered was sent. Every lease counts from then.
    renewed_at: Tick,
    /// The lengths of the leases of the attempts that the keeper has and that have not ended.
    lengths: BTreeMap<AttemptId, Duration>,
}

impl Leases {
    /// Takes over the leases of the attempts that a keeper holds.
    pub fn recovered(renewed_at: Tick, held: &[(AttemptId, Option<Duration>)]) -> Self {
        let lengths = held.iter().filter_map(|&(id, lease)| Some((id, lease?))).collect();
        Self { renewed_at, lengths }
    }

    pub fn renew(&mut self, sent_at: Tick) {
        self.renewed_at = self.renewed_at.max(sent_at);
    }

    pub fn begin(&mut self, id: AttemptId, lease: Duration) {
        self.lengths.insert(id, lease);
    }

    pub fn end(&mut self, id: AttemptId) {
        self.lengths.remove(&id);
    }

    /// The time from which an attempt must no longer start, since the master may give up on it or its lease is ending.
    pub fn start_deadline(&self, lease: Option<Duration>, unreachable_after: Duration) -> Tick {
        let unreachable_at = self.renewed_at + unreachable_after;
        match lease {
            Some(lease) => unreachable_at.min(Fence::new(self.renewed_at, lease).terminate_at),
            None => unreachable_at,
        }
    }

    /// Removes and returns the attempts that the keeper should have killed by now.
    pub fn take_overdue(&mut self, now: Tick) -> Vec<AttemptId> {
        let is_overdue = |lease| Fence::new(self.renewed_at, lease).overdue_at <= now;
        self.lengths.extract_if(.., |_, lease| is_overdue(*lease)).map(|(id, _)| id).collect()
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let shortest = *self.lengths.values().min()?;
        Some(Fence::new(self.renewed_at, shortest).overdue_at)
    }
}
