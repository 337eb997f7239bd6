//! When a lease makes the worker stop an attempt.

use finback_core::time::Tick;
use std::time::Duration;

/// The times at which to stop an attempt, so that it is dead before its lease ends.
///
/// The worker counts the lease from when it sent its last answered heartbeat, and the master from when it received one,
/// so the worker's count ends first.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub terminate_at: Tick,
    pub kill_at: Tick,
    /// When the agent kills the attempt itself, if the keeper has not reported its end.
    pub overdue_at: Tick,
}

impl Fence {
    pub fn new(renewed_at: Tick, lease: Duration) -> Self {
        // The margin leaves time for the kill to take effect, and for two clocks to run at different rates.
        let margin = (lease / 20).min(Duration::from_secs(2) + lease / 500);
        let grace = (lease / 10).min(Duration::from_secs(5));
        Self {
            terminate_at: renewed_at + (lease - margin - grace),
            kill_at: renewed_at + (lease - margin),
            overdue_at: renewed_at + (lease - margin * 2 / 3),
        }
    }
}
