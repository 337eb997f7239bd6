//! What is measured of an attempt while it runs.

use crate::time::seconds;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What an attempt's main process has used, with the processes that it has waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    #[serde(with = "seconds")]
    pub cpu: Duration,
    /// That of the largest process. It is unknown if that is no larger than the keeper.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
}

/// When the parts of a log were written. Each mark is an offset, from which on the bytes came so many milliseconds after
/// the attempt's start. A mark without a time begins a part of which that is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogTimes(Vec<(u64, Option<u64>)>);

impl LogTimes {
    /// The log of an attempt that ends within this time needs no marks.
    pub const BRIEF: Duration = Duration::from_millis(100);
    const MAX_MARKS: usize = 150_000;

    /// Notes that the bytes from this offset on came at this time. The more marks there are, the further apart the next
    /// must be.
    pub fn mark(&mut self, offset: u64, elapsed: Duration) {
        let spacing = match self.0.len() {
            ..2000 => 10,
            2000..10_000 => 100,
            10_000..100_000 => 1000,
            _ => 60_000,
        };
        let millis = elapsed.as_millis() as u64;
        match self.0.last() {
            Some(&(_, Some(latest))) if millis < latest + spacing => {}
            _ if self.0.len() + 1 >= Self::MAX_MARKS => self.lose_track(offset),
            _ => self.push(offset, Some(millis)),
        }
    }

    /// Notes that the times are unknown from this offset on.
    pub fn lose_track(&mut self, offset: u64) {
        self.0.truncate(self.0.partition_point(|&(start, _)| start < offset));
        if self.0.last().is_none_or(|(_, millis)| millis.is_some()) {
            self.push(offset, None);
        }
    }

    /// Adds the marks that lie beyond the last one here.
    pub fn extend(&mut self, later: Self) {
        for (offset, millis) in later.0 {
            self.push(offset, millis);
        }
    }

    /// The marks that hold for the bytes from this offset on.
    pub fn since(&self, offset: u64) -> Self {
        Self(self.0[self.count_up_to(offset).saturating_sub(1)..].to_vec())
    }

    pub fn at(&self, offset: u64) -> Option<Duration> {
        self.0[self.count_up_to(offset).checked_sub(1)?].1.map(Duration::from_millis)
    }

    pub fn marks(&self) -> impl Iterator<Item = (u64, Option<Duration>)> {
        self.0.iter().map(|&(offset, millis)| (offset, millis.map(Duration::from_millis)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn count_up_to(&self, offset: u64) -> usize {
        self.0.partition_point(|&(start, _)| start <= offset)
    }

    fn push(&mut self, offset: u64, millis: Option<u64>) {
        if self.0.len() < Self::MAX_MARKS && self.0.last().is_none_or(|&(last, _)| last < offset) {
            self.0.push((offset, millis));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_has_the_time_of_the_mark_before_it() {
        let mut times = LogTimes::default();
        for (offset, millis) in [(0, 5), (10, 9), (20, 700)] {
            times.mark(offset, Duration::from_millis(millis));
        }
        times.lose_track(30);
        let at = |offset| times.since(offset).at(offset).map(|time| time.as_millis());
        assert_eq!([0, 19, 20, 29, 30].map(at), [Some(5), Some(5), Some(700), Some(700), None]);
    }

    #[test]
    fn a_day_of_constant_output_is_marked_to_the_second() {
        let mut times = LogTimes::default();
        for tenth in 0..864_000 {
            times.mark(tenth, Duration::from_millis(100 * tenth));
        }
        assert!(times.at(863_999) >= Some(Duration::from_secs(86_398)));
        assert!(times.marks().count() < 100_000);
    }

    #[test]
    fn marks_that_are_sent_again_change_nothing() {
        let mut times = LogTimes::default();
        times.mark(0, Duration::ZERO);
        times.mark(5, Duration::from_secs(1));
        let mut copy = times.clone();
        copy.extend(times.clone());
        assert_eq!(copy, times);
    }
}
