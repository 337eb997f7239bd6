//! Which tasks wait for which days, and which days must be looked up again.

use super::{DayAnswer, Finding, Wanted};
use crate::TaskId;
use crate::history::Day;
use finback_core::RunId;
use finback_workflow::Name;
use jiff::civil::Date;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

/// Keeps a backfill of waiting runs from queueing thousands of reads ahead of users'.
const MAX_LOOKUPS_AT_ONCE: usize = 64;

struct Waiter {
    wanted: Wanted,
    /// The finding that the task was last told.
    finding: Option<Finding>,
}

#[derive(Default)]
pub struct Watches {
    waiters: BTreeMap<Day, BTreeMap<(RunId, TaskId), Waiter>>,
    days_by_run: HashMap<RunId, BTreeSet<Day>>,
    outdated: BTreeSet<Day>,
    being_looked_up: BTreeSet<Day>,
}

impl Watches {
    pub fn add(&mut self, run: RunId, task: TaskId, day: Day, wanted: Wanted) {
        self.days_by_run.entry(run).or_default().insert(day.clone());
        self.outdated.insert(day.clone());
        self.waiters.entry(day).or_default().insert((run, task), Waiter { wanted, finding: None });
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// Forgets the run's waiting tasks.
    pub fn withdraw(&mut self, run: RunId) {
        for day in self.days_by_run.remove(&run).unwrap_or_default() {
            let Some(waiters) = self.waiters.get_mut(&day) else { continue };
            waiters.extract_if((run, TaskId::FIRST)..=(run, TaskId::LAST), |_, _| true).count();
            if waiters.is_empty() {
                self.waiters.remove(&day);
            }
        }
    }

    /// Marks these days as outdated, since something has happened to the workflow's runs or firings on them.
    pub fn touch(&mut self, workflow: &Name, dates: RangeInclusive<Date>) {
        if !self.waiters.is_empty() {
            self.outdated.extend(self.waiters.range(days(workflow, dates)).map(|(day, _)| day.clone()));
        }
    }

    /// Removes and returns the tasks that wait for the workflow.
    pub fn take_waiters(&mut self, workflow: &Name) -> Vec<(RunId, TaskId)> {
        let watches = self.waiters.extract_if(days(workflow, Date::MIN..=Date::MAX), |_, _| true);
        watches.flat_map(|(_, waiters)| waiters.into_keys()).collect()
    }

    /// The days to look up now, each with what its tasks want. Each must be [settled](Self::settle).
    pub fn take_outdated(&mut self) -> Vec<(Day, Vec<Wanted>)> {
        let mut questions = Vec::new();
        while self.being_looked_up.len() < MAX_LOOKUPS_AT_ONCE
            && let Some(day) = self.outdated.difference(&self.being_looked_up).next().cloned()
        {
            self.outdated.remove(&day);
            let Some(waiters) = self.waiters.get(&day) else { continue };
            let wanted: BTreeSet<_> = waiters.values().map(|waiter| waiter.wanted).collect();
            self.being_looked_up.insert(day.clone());
            questions.push((day, Vec::from_iter(wanted)));
        }
        questions
    }

    /// The day could not be looked up, and must be asked for again.
    pub fn retry(&mut self, day: Day) {
        self.being_looked_up.remove(&day);
        self.outdated.insert(day);
    }

    /// Returns the tasks for which the answer is news.
    pub fn settle(&mut self, answer: DayAnswer) -> Vec<(RunId, TaskId, Finding)> {
        self.being_looked_up.remove(&answer.day);
        let Some(waiters) = self.waiters.get_mut(&answer.day) else { return Vec::new() };
        let is_outdated = self.outdated.contains(&answer.day);
        let mut news = Vec::new();
        waiters.retain(|&(run, task), waiter| {
            let Some(finding) = answer.findings.get(&waiter.wanted) else { return true };
            if is_outdated && waiter.finding.is_none() && !matches!(finding, Finding::Missing(_)) {
                // The task may have come after the question. The next answer is surely for it.
                waiter.finding = Some(finding.clone());
                return true;
            }
            let waits_on = matches!(finding, Finding::Missing(_));
            let is_changed = waiter.finding.as_ref() != Some(finding);
            waiter.finding = Some(finding.clone());
            if is_changed || !waits_on {
                news.push((run, task, finding.clone()));
            }
            waits_on
        });
        if waiters.is_empty() {
            self.waiters.remove(&answer.day);
        }
        news
    }
}

fn days(workflow: &Name, dates: RangeInclusive<Date>) -> RangeInclusive<Day> {
    let day = |&date| Day { workflow: workflow.clone(), date };
    day(dates.start())..=day(dates.end())
}
