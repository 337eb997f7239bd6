//! Time as the state machines are told it, and durations as they travel.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A reading of a monotonic clock. It means nothing on another machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tick(#[serde(with = "seconds")] pub Duration);

impl Tick {
    /// The time since `earlier`, or zero if that is in fact later.
    pub fn since(self, earlier: Tick) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl std::ops::Add<Duration> for Tick {
    type Output = Tick;

    fn add(self, duration: Duration) -> Tick {
        Tick(self.0.saturating_add(duration))
    }
}

/// A duration as a JSON number of seconds.
pub mod seconds {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use std::time::Duration;

    /// More than any setting allows, and small enough that no sum of a few overflows.
    const MAX_SECONDS: f64 = 1e10;

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(duration.as_micros() as f64 / 1e6)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds @ 0.0..=MAX_SECONDS => Ok(Duration::from_micros((seconds * 1e6).round() as u64)),
            seconds => Err(D::Error::custom(format!("{seconds} seconds is out of range"))),
        }
    }
}

/// A duration as a JSON number of seconds, or null.
pub mod optional_seconds {
    use super::Tick;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::time::Duration;

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        duration.map(Tick).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Tick>::deserialize(deserializer)?.map(|tick| tick.0))
    }
}
