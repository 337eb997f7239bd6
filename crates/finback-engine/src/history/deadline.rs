//! Whether a workflow has met a deadline that is a time of day.

use super::tally::name_firings;
use super::{History, Timetable};
use crate::store::{RunStore, StoreFault};
use finback_core::FiringState;
use jiff::Timestamp;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct DeadlineQuestion {
    pub timetable: Arc<Timetable>,
    /// From the deadline before to this one.
    pub times: Range<Timestamp>,
}

impl DeadlineQuestion {
    /// What is not done, if anything. A workflow without firings must have succeeded once.
    pub fn answer(&self, store: &impl RunStore, now: Timestamp) -> Result<Option<String>, StoreFault> {
        let Self { timetable, times } = self;
        if timetable.is_empty() {
            let finished_at = store.latest_success(&timetable.workflow.name)?.and_then(|run| run.finished_at);
            let since = timetable.show(times.start);
            return Ok(
                (finished_at < Some(times.start)).then(|| format!("no run has succeeded since {since}"))
            );
        }
        let history = History::new(store, now);
        let mut late = Vec::new();
        for date in timetable.dates_due_within(times) {
            let standings = history.day(timetable, date)?;
            late.extend(
                standings
                    .iter()
                    .filter(|it| times.contains(&it.firing.due_at) && it.state != FiringState::Done),
            );
        }
        Ok((!late.is_empty()).then(|| format!("not done: {}", name_firings(timetable, &late))))
    }
}
