//! What the agent knows of its keeper.

use finback_core::Incarnation;
use finback_core::time::Tick;
use std::time::Duration;

pub enum KeeperStatus {
    NeverAttached,
    Attached {
        incarnation: Incarnation,
        /// Earlier incarnations of which no process is left.
        buried: Vec<Incarnation>,
        /// When the agent sent the oldest renewal that the keeper has not answered.
        silent_since: Option<Tick>,
    },
    /// The keeper is gone, but its tasks may still run and must be killed when their leases end.
    Detached(Incarnation),
}

impl KeeperStatus {
    pub fn is_attached(&self) -> bool {
        matches!(self, Self::Attached { .. })
    }

    /// The incarnation of the latest keeper, even if that is no longer attached.
    pub fn incarnation(&self) -> Option<Incarnation> {
        match *self {
            Self::NeverAttached => None,
            Self::Attached { incarnation, .. } | Self::Detached(incarnation) => Some(incarnation),
        }
    }

    pub fn detach(&mut self) {
        if let Self::Attached { incarnation, .. } = *self {
            *self = Self::Detached(incarnation);
        }
    }

    pub fn renewal_sent(&mut self, now: Tick) {
        if let Self::Attached { silent_since: since @ None, .. } = self {
            *since = Some(now);
        }
    }

    pub fn renewal_answered(&mut self) {
        if let Self::Attached { silent_since, .. } = self {
            *silent_since = None;
        }
    }

    pub fn is_stuck(&self, timeout: Duration, now: Tick) -> bool {
        matches!(*self, Self::Attached { silent_since: Some(since), .. } if now.since(since) > timeout)
    }
}
