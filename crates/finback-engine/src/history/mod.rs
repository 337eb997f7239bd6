//! What has become of workflows' scheduled times. It is worked out from the store, and never on the engine's thread.

mod calendar;
mod deadline;
mod period;
mod tally;
mod timetable;

pub use calendar::calendar;
pub(crate) use calendar::firing_status;
pub(crate) use deadline::DeadlineQuestion;
pub(crate) use period::{PeriodQuestion, PeriodVerdict};
pub(crate) use tally::{Standing, Tally};
pub use timetable::Timetable;
pub(crate) use timetable::{Firing, StreamOrigin};

use crate::store::{RunStore, StoreFault};
use crate::{Lane, RunOfDay};
use finback_core::FiringState;
use finback_workflow::Name;
use finback_workflow::schedule::Period;
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

/// A month's source takes this many, with some to spare.
const DAYS_CACHED: usize = 128;

/// One workflow's day.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day {
    pub workflow: Name,
    pub date: Date,
}

/// What the store knows of a day.
#[derive(Debug, Default, PartialEq)]
pub struct StoredDay {
    /// The workflow's runs for the day: those in the ledger by their slots, and then the others, oldest first.
    pub runs: Vec<RunOfDay>,
    /// When its latest version was applied. Before then its schedule may have been another, or none.
    pub applied_at: Option<Timestamp>,
}

/// Reads days, and keeps the latest.
pub(crate) struct History<'a, S> {
    pub store: &'a S,
    pub now: Timestamp,
    days: RefCell<HashMap<Day, Rc<[Standing]>>>,
    /// How many runs and firings it has gone through.
    effort: Cell<usize>,
}

impl<'a, S: RunStore> History<'a, S> {
    pub fn new(store: &'a S, now: Timestamp) -> Self {
        Self { store, now, days: RefCell::default(), effort: Cell::new(0) }
    }

    /// The day's firings in order. For a workflow without any, each piece of work that was run stands for one.
    pub fn day(&self, timetable: &Timetable, date: Date) -> Result<Rc<[Standing]>, StoreFault> {
        let day = Day { workflow: timetable.workflow.name.clone(), date };
        if let Some(standings) = self.days.borrow().get(&day) {
            return Ok(standings.clone());
        }
        let runs = self.store.day(&day)?.runs;
        let standings: Rc<[_]> = if timetable.is_empty() {
            Standing::of_runs(&runs).into()
        } else {
            Tally::all(timetable, date, &runs).iter().map(|tally| tally.standing(self.now)).collect()
        };
        self.effort.update(|effort| effort + runs.len().max(standings.len()));
        let mut days = self.days.borrow_mut();
        if days.len() >= DAYS_CACHED {
            days.clear();
        }
        days.insert(day, standings.clone());
        Ok(standings)
    }

    /// The firings in a stretch of time.
    pub fn within(
        &self,
        timetable: &Timetable,
        times: &Range<Timestamp>,
    ) -> Result<Vec<Standing>, StoreFault> {
        let mut standings = Vec::new();
        for date in timetable.dates_within(times) {
            let day = self.day(timetable, date)?;
            let place_of = |time| day.partition_point(|standing| standing.firing.time < time);
            standings.extend(&day[place_of(times.start)..place_of(times.end)]);
        }
        Ok(standings)
    }

    /// The state of a firing in the light of the workflows that it follows.
    pub fn state(&self, timetable: &Timetable, standing: &Standing) -> Result<FiringState, StoreFault> {
        Ok(match (standing.state, standing.run) {
            (FiringState::Done, _) if self.is_stale(timetable, standing, &mut HashSet::new())? => {
                FiringState::Stale
            }
            (FiringState::Missing, _)
                if self.is_on_its_way(timetable, &standing.firing, &mut HashSet::new())? =>
            {
                FiringState::Coming
            }
            (state, _) => state,
        })
    }

    /// Whether a source has succeeded since the firing's run began, or is stale itself.
    fn is_stale<'t>(
        &self,
        timetable: &'t Timetable,
        standing: &Standing,
        seen: &mut HashSet<(&'t Name, Timestamp, Option<Lane>)>,
    ) -> Result<bool, StoreFault> {
        let Standing { firing, run: Some(run), state: FiringState::Done, .. } = standing else {
            return Ok(false);
        };
        // A firing that was seen before is not stale, or the search would have ended there.
        if !seen.insert((&timetable.workflow.name, firing.time, firing.lane)) {
            return Ok(false);
        }
        for (source, above) in self.sources_of(timetable, firing)? {
            let is_newer = above.success.is_some_and(|success| success.finished_at > Some(run.began_at));
            if is_newer || self.is_stale(source, &above, seen)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a run further up is under way for this firing.
    fn is_on_its_way<'t>(
        &self,
        timetable: &'t Timetable,
        firing: &Firing,
        seen: &mut HashSet<(&'t Name, Timestamp)>,
    ) -> Result<bool, StoreFault> {
        let mut is_under_way = false;
        for (source, standing) in self.sources_of(timetable, firing)? {
            is_under_way |= match standing.state {
                FiringState::Done => false,
                FiringState::Running | FiringState::Coming => true,
                // A firing that was seen before is on its way, or the search would have ended there.
                FiringState::Missing if !seen.insert((&source.workflow.name, standing.firing.time)) => true,
                FiringState::Missing if self.is_on_its_way(source, &standing.firing, seen)? => true,
                // This hole will stay, whatever else is under way.
                _ => return Ok(false),
            };
        }
        Ok(is_under_way)
    }

    /// The firings upstream that this one builds on.
    pub fn sources_of<'t>(
        &self,
        timetable: &'t Timetable,
        firing: &Firing,
    ) -> Result<Vec<(&'t Timetable, Standing)>, StoreFault> {
        let mut found = Vec::new();
        for after in timetable.workflow.triggers.iter().filter_map(|trigger| trigger.after()) {
            let names: BTreeSet<_> = after.workflows.iter().collect();
            for source in names.into_iter().filter_map(|name| timetable.source(name)) {
                let standings = match after.per {
                    Some(per) => self.period_at(timetable, source, per, firing.time)?,
                    None if source.is_empty() => Vec::new(),
                    None => self.same_firing(source, firing)?,
                };
                found.extend(standings.into_iter().map(|standing| (source, standing)));
            }
        }
        Ok(found)
    }

    fn period_at(
        &self,
        timetable: &Timetable,
        source: &Timetable,
        per: Period,
        start: Timestamp,
    ) -> Result<Vec<Standing>, StoreFault> {
        match timetable.period_of(per, start).filter(|times| times.start == start) {
            Some(times) => self.within(source, &times),
            None => Ok(Vec::new()),
        }
    }

    fn same_firing(&self, source: &Timetable, firing: &Firing) -> Result<Vec<Standing>, StoreFault> {
        let end = firing.time.saturating_add(SignedDuration::from_secs(1)).unwrap_or(Timestamp::MAX);
        let mut standings = self.within(source, &(firing.time..end))?;
        standings.retain(|standing| standing.firing.lane == firing.lane);
        Ok(standings)
    }
}
