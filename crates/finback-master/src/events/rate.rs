//! Limits how fast each workflow takes deliveries.

use finback_core::time::Tick;
use std::collections::HashMap;
use std::time::Duration;

const DELIVERIES_PER_SECOND: u32 = 5000;
const BYTES_PER_SECOND: u32 = 20 << 20;
/// A sender may use up the allowance of this time at once.
const BURST: Duration = Duration::from_secs(5);
const MAX_IDLE_ENTRIES: usize = 10_000;

/// For each workflow, the time by which its deliveries so far would have come at the allowed rate.
#[derive(Default)]
pub struct Rates(HashMap<String, Tick>);

impl Rates {
    /// The error is the time to wait.
    pub fn charge(&mut self, workflow: &str, bytes: usize, now: Tick) -> Result<(), Duration> {
        if self.0.len() > MAX_IDLE_ENTRIES {
            self.0.retain(|_, paid_until| *paid_until > now);
        }
        let paid_until = self.0.entry(workflow.to_owned()).or_default();
        if paid_until.since(now) >= BURST {
            return Err(Duration::from_secs(1));
        }
        let by_size = Duration::from_secs(bytes as u64) / BYTES_PER_SECOND;
        *paid_until = now.max(*paid_until) + by_size.max(Duration::from_secs(1) / DELIVERIES_PER_SECOND);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_workflow_has_its_own_burst_and_rate() {
        let mut rates = Rates::default();
        let mut taken = |workflow, bytes, second| {
            (0..30_000)
                .filter(|_| rates.charge(workflow, bytes, Tick(Duration::from_secs(second))).is_ok())
                .count()
        };
        assert_eq!([taken("a", 100, 0), taken("a", 100, 1)], [25_000, 5000]);
        assert_eq!([taken("b", 2 << 20, 1), taken("b", 2 << 20, 2)], [50, 10]);
    }
}
