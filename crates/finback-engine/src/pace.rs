//! How quick recent tasks were, which decides how far a worker is given tasks ahead.

use finback_workflow::Name;
use std::collections::HashMap;
use std::time::Duration;

/// How long a task may expect to wait in a worker's queue. The keeper gives back what waits much longer.
const QUEUE_TIME: Duration = Duration::from_millis(25);
const MAX_QUEUE_DEPTH: u32 = 16;
/// Submitted files can have any number of names.
const MAX_WORKFLOWS: usize = 1000;

/// A moving average of how long recent attempts took, which decides whether queueing behind them pays.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace(Option<Duration>);

impl Pace {
    pub fn record(&mut self, took: Duration) {
        // The cap lets the average recover from one long task within a few short ones.
        let took = took.min(4 * QUEUE_TIME);
        self.0 = Some(self.0.map_or(took, |average| (average * 7 + took) / 8));
    }

    /// How many attempts may wait behind each slot.
    pub fn queue_depth(self) -> u32 {
        self.0.map_or(0, |average| {
            ((QUEUE_TIME.as_micros() / average.as_micros().max(1)) as u32).min(MAX_QUEUE_DEPTH)
        })
    }
}

/// The pace of each workflow's last run. A run goes by that until a task of its own has ended, which in a run of one
/// task is too late.
#[derive(Default)]
pub struct WorkflowPaces(HashMap<Name, Pace>);

impl WorkflowPaces {
    pub fn note(&mut self, workflow: &Name, pace: Pace) {
        if pace.0.is_none() {
            return;
        }
        if self.0.len() >= MAX_WORKFLOWS {
            self.0.clear();
        }
        self.0.insert(workflow.clone(), pace);
    }

    pub fn of_run(&self, workflow: &Name, own: Pace) -> Pace {
        Pace(own.0.or_else(|| self.0.get(workflow)?.0))
    }
}
