//! How long a master may act as the leader.

use finback_core::time::Tick;
use std::time::Duration;

/// The database lets the lead last [`LENGTH`](Self::LENGTH) from when it gets a claim or a renewal. The master counts
/// from when it sent that, so it has stopped by the time that another can claim.
#[derive(Clone, Copy, Debug)]
pub struct LeaderLease {
    until: Tick,
}

impl LeaderLease {
    pub const LENGTH: Duration = Duration::from_secs(5);
    pub const RENEW_EVERY: Duration = Duration::from_secs(1);

    pub fn begin(asked_at: Tick) -> Self {
        Self { until: asked_at + Self::LENGTH }
    }

    /// One that has lapsed stays so, since the master may have given up a write whose outcome it does not know.
    pub fn confirm(&mut self, asked_at: Tick, now: Tick) {
        if self.holds(now) {
            self.until = self.until.max(asked_at + Self::LENGTH);
        }
    }

    pub fn end(&mut self) {
        self.until = Tick(Duration::ZERO);
    }

    pub fn holds(&self, now: Tick) -> bool {
        now < self.until
    }

    pub fn left(&self, now: Tick) -> Duration {
        self.until.since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_counts_from_the_request_and_never_comes_back() {
        let at = |seconds| Tick(Duration::from_secs(seconds));
        let mut tenure = LeaderLease::begin(at(10));
        tenure.confirm(at(11), at(14));
        assert!(tenure.holds(at(15)) && !tenure.holds(at(16)));
        tenure.confirm(at(15), at(16));
        assert!(!tenure.holds(at(16)));
    }
}
