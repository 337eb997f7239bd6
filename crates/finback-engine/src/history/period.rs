//! Whether a period of a trigger with `per` is whole.

use super::tally::name_firings;
use super::{Day, History, Timetable};
use crate::Due;
use crate::store::{RunStore, StoreFault};
use finback_core::FiringState;
use finback_workflow::Name;
use jiff::Timestamp;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct PeriodQuestion {
    /// That of the workflow with the trigger.
    pub timetable: Arc<Timetable>,
    pub times: Range<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PeriodVerdict {
    Whole,
    /// No success before this time can make it whole.
    NotBefore(Timestamp),
    /// Holds what it waits for.
    Waiting(String),
    /// Events of this source are waiting to start runs.
    BehindEvents(Name),
    /// Holds why it is to start nothing.
    Void(String),
}

impl PeriodQuestion {
    pub fn answer(&self, store: &impl RunStore, now: Timestamp) -> Result<PeriodVerdict, StoreFault> {
        // This spares reading all of a period's runs after each of them.
        match self.not_before().filter(|&time| time > now) {
            Some(time) => Ok(PeriodVerdict::NotBefore(time)),
            None => self.judge(&History::new(store, now)),
        }
    }

    pub fn judge(&self, history: &History<impl RunStore>) -> Result<PeriodVerdict, StoreFault> {
        let Some((after, per)) = self.timetable.workflow.periodic() else {
            return Ok(PeriodVerdict::Void("the workflow has no such trigger any more".into()));
        };
        let per = per.name();
        let mut wants = Vec::new();
        let mut has_firings = false;
        for name in &after.workflows {
            let shown = name.seen_from(self.timetable.workflow.project());
            let Some(source) = self.timetable.source(name) else {
                wants.push(format!(
                    "`{shown}`, which is {}",
                    if name.project == *self.timetable.workflow.project() {
                        "not a stored workflow"
                    } else {
                        "not shared with this project"
                    }
                ));
                continue;
            };
            let first_waiting = history.store.waiting_events(name, 1)?.pop();
            if first_waiting
                .is_some_and(|event| event.due.at.parse().is_ok_and(|time: Timestamp| time < self.times.end))
            {
                return Ok(PeriodVerdict::BehindEvents(name.clone()));
            }
            let mut standings = history.within(source, &self.times)?;
            let count = standings.len();
            has_firings |= count > 0;
            standings.retain(|standing| standing.state != FiringState::Done);
            let noun = if source.is_empty() { "runs" } else { "firings" };
            if !standings.is_empty() {
                wants.push(format!(
                    "{} of {count} {noun} of `{shown}`: {}",
                    standings.len(),
                    name_firings(source, &standings)
                ));
            } else if source.is_empty() && count == 0 {
                wants.push(format!("a run of `{shown}` in that {per}"));
            } else if source.is_empty() && history.now < self.times.end {
                wants.push(format!("the end of the {per}, since `{shown}` has no schedule"));
            }
        }
        Ok(if !wants.is_empty() {
            PeriodVerdict::Waiting(wants.join("; and "))
        } else if !has_firings {
            PeriodVerdict::Void(format!("no source has a firing in that {per}"))
        } else if !after.reruns && self.has_had_run(history.store)? {
            PeriodVerdict::Void(format!("that {per} has had a run, and the trigger has `reruns: false`"))
        } else {
            PeriodVerdict::Whole
        })
    }

    /// A scheduled source's last firing can be made up for by hand, so this goes by the one before it.
    fn not_before(&self) -> Option<Timestamp> {
        let (after, _) = self.timetable.workflow.periodic()?;
        let sources = after.workflows.iter().filter_map(|name| self.timetable.source(name));
        let last_but_one = |source: &Timetable| {
            let dates = source.dates_within(&self.times).into_iter().rev();
            let firings = dates.flat_map(|date| source.firings_on(date).into_iter().rev());
            firings.filter(|firing| self.times.contains(&firing.time)).nth(1).map(|firing| firing.due_at)
        };
        sources
            .filter_map(|source| if source.is_empty() { Some(self.times.end) } else { last_but_one(source) })
            .max()
    }

    fn has_had_run(&self, store: &impl RunStore) -> Result<bool, StoreFault> {
        let date = Due::new(self.times.start, &self.timetable.period_zone()).date;
        let day = store.day(&Day { workflow: self.timetable.workflow.name.clone(), date })?;
        Ok(day.runs.iter().any(|run| run.scheduled_at == self.times.start && !run.overrides_defaults))
    }
}
