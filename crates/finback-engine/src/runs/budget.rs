//! How much work the engine does for one batch.
//!
//! Effort is counted in bytes gone through. Timers, the backlog and dispatching each get a budget of it for every batch,
//! and leave the rest to the next. So a batch is small enough to store quickly, and heartbeats and users are answered
//! in between.

/// What any step, timer or firing is taken to cost, with the row that it writes.
pub const STEP_EFFORT: usize = 1 << 10;

/// A reading of all the effort that has been spent.
#[derive(Clone, Copy, Default)]
pub struct Mark(u64);

pub struct Budget {
    limit: u64,
    spent: u64,
    at_last_batch: Mark,
    /// What timers and firings have spent since the last batch.
    by_timers: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, spent: 0, at_last_batch: Mark::default(), by_timers: 0 }
    }

    pub fn spend(&mut self, effort: usize) {
        self.spent += effort as u64;
    }

    pub fn mark(&self) -> Mark {
        Mark(self.spent)
    }

    pub fn is_spent_since(&self, mark: Mark) -> bool {
        self.spent - mark.0 > self.limit
    }

    pub fn is_spent_for_batch(&self) -> bool {
        self.is_spent_since(self.at_last_batch)
    }

    /// Puts what has been spent since the mark down to timers.
    pub fn charge_timers(&mut self, mark: Mark) {
        self.by_timers += self.spent - mark.0;
    }

    pub fn is_spent_by_timers(&self) -> bool {
        self.by_timers > self.limit
    }

    pub fn begin_batch(&mut self) {
        self.at_last_batch = self.mark();
        self.by_timers = 0;
    }
}
