//! What a master is told when it starts.

use finback_engine::{Capacity, Retention};
use finback_wire::Timing;
use finback_workflow::kind::Kind;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Config {
    pub timing: Timing,
    /// The lease of tasks that set none.
    pub lease: Duration,
    /// The kinds of task that workflows may name beside `run`.
    pub kinds: &'static [Kind],
}

/// What a master that serves a network needs whenever it leads.
pub struct LeaderConfig {
    pub config: Config,
    pub retention: Retention,
    /// The console's address, which alerts link to.
    pub console: Option<String>,
}

impl Config {
    pub(crate) fn for_engine(self) -> finback_engine::Config {
        finback_engine::Config { timing: self.timing, lease: self.lease, capacity: Capacity::default() }
    }
}
