//! What the event loop measures of itself.

use std::time::Duration;
use tokio::time::Instant;

const SPANS: usize = 6;
const SPAN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub struct Statistics {
    /// How many commits have succeeded, and how long they took together.
    pub commits: u64,
    pub commit_time: Duration,
    /// The start of each recent span and its longest turn, the latest first.
    turns: [Option<(Instant, Duration)>; SPANS],
}

impl Statistics {
    pub(super) fn note_turn(&mut self, took: Duration, now: Instant) {
        match &mut self.turns[0] {
            Some((start, longest)) if now - *start < SPAN => *longest = took.max(*longest),
            _ => {
                self.turns.rotate_right(1);
                self.turns[0] = Some((now, took));
            }
        }
    }

    /// The longest of about the last minute.
    pub fn longest_turn(&self, now: Instant) -> Duration {
        let recent = self.turns.iter().flatten().filter(|(start, _)| now - *start < SPAN * SPANS as u32);
        recent.map(|&(_, took)| took).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_turn_shows_for_a_minute() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut statistics = Statistics::default();
        for (second, millis) in [(0, 1), (5, 90), (6, 2), (30, 7)] {
            statistics.note_turn(Duration::from_millis(millis), at(second));
        }
        let longest = [31, 59, 61, 91].map(|second| statistics.longest_turn(at(second)).as_millis());
        assert_eq!(longest, [90, 90, 7, 0]);
    }
}
