//! The time that the engine is told.

use finback_core::time::Tick;
use finback_engine::Now;
use std::sync::LazyLock;
use tokio::time::Instant;

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Now {
    Now { tick: Tick(STARTED.elapsed()), wall: jiff::Timestamp::now() }
}

pub fn instant_of(tick: Tick) -> Instant {
    *STARTED + tick.0
}
