use finback_core::time::Tick;
use jiff::Timestamp;
use std::time::Duration;

/// The time, twice: timers run on `tick`, which never jumps, and `wall` is for what is stored and shown.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub tick: Tick,
    pub wall: Timestamp,
}

impl Now {
    pub fn whole_second(self) -> Timestamp {
        Timestamp::from_second(self.wall.as_second()).unwrap_or(self.wall)
    }

    pub(crate) fn wall_ago(self, duration: Duration) -> Timestamp {
        self.wall.checked_sub(duration).unwrap_or(Timestamp::MIN)
    }

    pub(crate) fn wall_in(self, duration: Duration) -> Timestamp {
        self.wall.checked_add(duration).unwrap_or(Timestamp::MAX)
    }

    /// Zero for a time that has passed.
    pub(crate) fn until(self, later: Timestamp) -> Duration {
        Duration::try_from(later.duration_since(self.wall)).unwrap_or_default()
    }

    /// Zero for a time to come.
    pub(crate) fn since(self, earlier: Timestamp) -> Duration {
        Duration::try_from(self.wall.duration_since(earlier)).unwrap_or_default()
    }
}
