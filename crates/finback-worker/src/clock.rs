//! The worker's clock.

use finback_core::time::Tick;
use nix::time::ClockId;

/// The clock that agent and keeper share. It counts through a suspend, as the master's lease does.
pub fn now() -> Tick {
    Tick(ClockId::CLOCK_BOOTTIME.now().expect("Linux has CLOCK_BOOTTIME").into())
}
