//! Whether a stored workflow's runs for one day are what `wait_for_run` asks for.

mod watches;

pub(crate) use watches::Watches;

use crate::{SkipReason, SkippedFirings};
use finback_core::{RunId, RunState};
use finback_workflow::schedule::Calendar;
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;
use std::sync::Arc;

const FIRINGS_NAMED: usize = 6;

/// One workflow's day.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day {
    pub workflow: String,
    pub date: Date,
}

/// What a task needs of a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    /// Every firing up to this time, and at least the first.
    UpTo(Timestamp),
    WholeDay,
    Firing(Timestamp),
    /// The firing at this time, or else the day's only firing. This is what a `date` with a time of day means.
    FiringOrDay(Timestamp),
    AnyRun,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// The run of the last firing that was needed.
    Met(RunId),
    /// What the task still waits for.
    Missing(Arc<str>),
    /// Why waiting would not help, and what would.
    Hopeless(Arc<str>),
}

/// What the engine knew of the workflow when it asked. All runs that it had made by then are stored.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Unknown,
    Unscheduled,
    Scheduled(Box<ScheduleState>),
}

#[derive(Clone, Debug)]
pub(crate) struct ScheduleState {
    pub calendar: Calendar,
    pub handled_until: Timestamp,
    /// The firings that wait for an earlier run to end, in order.
    pub owed: Vec<Timestamp>,
    pub skipped: Vec<SkippedFirings>,
    pub is_paused: bool,
}

#[derive(Clone, Debug)]
pub struct DayQuestion {
    pub day: Day,
    pub(crate) source: Source,
    pub(crate) wanted: Vec<Wanted>,
}

pub struct DayAnswer {
    pub(crate) day: Day,
    pub(crate) findings: BTreeMap<Wanted, Finding>,
}

/// What the store knows of a day.
#[derive(Debug, Default, PartialEq)]
pub struct StoredDay {
    /// The workflow's runs for the day, oldest first.
    pub runs: Vec<RunOfDay>,
    /// When its latest version was applied. Before then its schedule may have been another, or none.
    pub applied_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunOfDay {
    pub id: RunId,
    pub scheduled_at: Timestamp,
    pub state: RunState,
    pub overrides_defaults: bool,
}

/// What has become of one firing.
#[derive(Clone, Copy, PartialEq)]
enum FiringState {
    Succeeded(RunId),
    /// The state of its latest run.
    Unsuccessful(RunState),
    Coming,
    /// It lies before the workflow's latest version, so a backfill may be on its way.
    NeverRan,
    Skipped,
}

#[derive(Clone, Copy)]
struct Firing {
    time: Timestamp,
    state: FiringState,
}

impl DayQuestion {
    pub(crate) fn answer(self, stored: &StoredDay) -> DayAnswer {
        let summary = DaySummary::new(&self, stored);
        let findings = self.wanted.iter().map(|&wanted| (wanted, summary.judge(wanted))).collect();
        DayAnswer { day: self.day, findings }
    }
}

struct DaySummary<'a> {
    day: &'a Day,
    source: &'a Source,
    /// The latest successful run.
    any_success: Option<RunId>,
    /// The latest successful run that overrode no default parameter.
    success: Option<RunId>,
    /// The states of the runs that count, by scheduled time.
    states: BTreeMap<Timestamp, FiringState>,
    firings: Vec<Firing>,
    /// Indices into `firings`, of those without a success and of those that were skipped.
    unmet: Vec<usize>,
    skipped: Vec<usize>,
}

impl<'a> DaySummary<'a> {
    fn new(question: &'a DayQuestion, stored: &StoredDay) -> Self {
        let successes = || stored.runs.iter().rev().filter(|run| run.state == RunState::Succeeded);
        let mut states = BTreeMap::new();
        for run in stored.runs.iter().filter(|run| !run.overrides_defaults) {
            if run.state == RunState::Succeeded {
                states.insert(run.scheduled_at, FiringState::Succeeded(run.id));
            } else if !matches!(states.get(&run.scheduled_at), Some(FiringState::Succeeded(_))) {
                states.insert(run.scheduled_at, FiringState::Unsuccessful(run.state));
            }
        }
        let success = successes().find(|run| !run.overrides_defaults).map(|run| run.id);

        let mut firings = Vec::new();
        if let Source::Scheduled(schedule) = &question.source {
            for time in schedule.firings_on(question.day.date) {
                let state = match states.get(&time) {
                    Some(&state) => state,
                    None => schedule.state_without_run(time, stored.applied_at),
                };
                firings.push(Firing { time, state });
            }
        }
        // A run that was started by hand for a day with one firing can be meant for no other.
        if let [Firing { state, .. }] = &mut firings[..] {
            match (success, states.values().next_back()) {
                (Some(run), _) => *state = FiringState::Succeeded(run),
                (None, Some(&other)) if matches!(state, FiringState::NeverRan | FiringState::Skipped) => {
                    *state = other;
                }
                _ => {}
            }
        }
        let indices = |test: fn(FiringState) -> bool| {
            (0..firings.len()).filter(|&index| test(firings[index].state)).collect()
        };
        Self {
            day: &question.day,
            source: &question.source,
            any_success: successes().next().map(|run| run.id),
            success,
            unmet: indices(|state| !matches!(state, FiringState::Succeeded(_))),
            skipped: indices(|state| state == FiringState::Skipped),
            states,
            firings,
        }
    }

    fn judge(&self, wanted: Wanted) -> Finding {
        let Day { workflow, date } = self.day;
        match (self.source, wanted) {
            (_, Wanted::AnyRun) => self.any_success.map_or_else(|| self.await_one(date), Finding::Met),
            (Source::Unknown, _) => {
                Finding::Missing(format!("waiting for `{workflow}`, which is not a stored workflow yet").into())
            }
            (Source::Unscheduled, Wanted::Firing(time) | Wanted::FiringOrDay(time)) => match self.states.get(&time) {
                Some(&FiringState::Succeeded(run)) => Finding::Met(run),
                _ => self.await_one(time),
            },
            (Source::Unscheduled, _) => self.success.map_or_else(|| self.await_one(date), Finding::Met),
            (Source::Scheduled(_), _) if self.firings.is_empty() => Finding::Hopeless(
                format!(
                    "`{workflow}` has no firing on {date}; name another `date`, leave this task out on such days \
                     with `if`, or take a run that was started by hand with `any: true`"
                )
                .into(),
            ),
            (Source::Scheduled(schedule), Wanted::WholeDay) => self.judge_firings(schedule, 0..self.firings.len()),
            (Source::Scheduled(schedule), Wanted::UpTo(limit)) => {
                let count = self.firings.partition_point(|firing| firing.time <= limit);
                self.judge_firings(schedule, 0..count.max(1))
            }
            (Source::Scheduled(schedule), Wanted::Firing(time) | Wanted::FiringOrDay(time)) => {
                match self.firings.binary_search_by_key(&time, |firing| firing.time) {
                    Ok(index) => self.judge_firings(schedule, index..index + 1),
                    Err(_) if self.firings.len() == 1 && wanted == Wanted::FiringOrDay(time) => self.judge_firings(schedule, 0..1),
                    Err(next) => {
                        let near = schedule.calendar.show(self.firings[next.saturating_sub(1)].time);
                        let time = schedule.calendar.show(time);
                        Finding::Hopeless(
                            format!(
                                "`{workflow}` has no firing at {time}; name one such as {near}, or only its day, \
                                 as with `| date` in `date`"
                            )
                            .into(),
                        )
                    }
                }
            }
        }
    }

    fn await_one(&self, time: impl std::fmt::Display) -> Finding {
        let workflow = &self.day.workflow;
        Finding::Missing(
            format!("waiting for a successful run of `{workflow}` for {time}{}", self.trial_note()).into(),
        )
    }

    fn trial_note(&self) -> String {
        match (self.any_success, self.success) {
            (Some(run), None) => format!("; run {run} does not count, since it overrode a default parameter"),
            _ => String::new(),
        }
    }

    fn judge_firings(&self, schedule: &ScheduleState, needed: std::ops::Range<usize>) -> Finding {
        let Day { workflow, date } = self.day;
        let among = |indices: &'_ [usize]| {
            let start = indices.partition_point(|&index| index < needed.start);
            let end = indices.partition_point(|&index| index < needed.end);
            start..end
        };
        let unmet = &self.unmet[among(&self.unmet)];
        let skipped = &self.skipped[among(&self.skipped)];
        let backfill = |first: usize, last: usize| {
            let [from, to] = [first, last].map(|index| schedule.calendar.show(self.firings[index].time));
            format!("`finback backfill {workflow} --from {from} --to {to}`")
        };

        if let (Some(&first), Some(&last)) = (skipped.first(), skipped.last()) {
            let why = schedule.why_skipped(self.firings[first].time);
            let why =
                why.map_or("it was paused, or retention has deleted the run".into(), SkipReason::to_string);
            let which = self.name_firings(schedule, skipped);
            let way_out = backfill(first, last);
            return Finding::Hopeless(
                format!(
                    "`{workflow}` has no run for {which} on {date}: {why}; run {way_out}, and then retry"
                )
                .into(),
            );
        }
        if unmet.is_empty()
            && let FiringState::Succeeded(run) = self.firings[needed.end - 1].state
        {
            return Finding::Met(run);
        }
        let mut text = match needed.len() {
            1 => format!("waiting for the firing of `{workflow}` on {date} at "),
            count => format!("waiting for {} of {count} firings of `{workflow}` on {date}: ", unmet.len()),
        };
        text += &self.name_firings(schedule, unmet);
        // Firings that never ran come before all that the schedule itself has started.
        let never_ran =
            unmet.iter().copied().take_while(|&index| self.firings[index].state == FiringState::NeverRan);
        if let Some(last) = never_ran.last() {
            text += &format!("; {} runs what never ran", backfill(unmet[0], last));
        } else if schedule.is_paused {
            text += "; its schedule is paused";
        }
        Finding::Missing((text + &self.trial_note()).into())
    }

    fn name_firings(&self, schedule: &ScheduleState, indices: &[usize]) -> String {
        let name = |&index: &usize| {
            let Firing { time, state } = self.firings[index];
            let local = schedule.calendar.zone.to_datetime(time).time();
            let clock = format!("{:02}:{:02}", local.hour(), local.minute());
            let clock = if local.second() == 0 { clock } else { local.to_string() };
            match state {
                FiringState::Unsuccessful(state) => format!("{clock} ({state})"),
                FiringState::NeverRan => format!("{clock} (never ran)"),
                FiringState::Succeeded(_) | FiringState::Coming | FiringState::Skipped => clock,
            }
        };
        finback_workflow::some_of(indices.iter().map(name), FIRINGS_NAMED, indices.len())
    }
}

impl ScheduleState {
    fn firings_on(&self, date: Date) -> impl Iterator<Item = Timestamp> {
        let zone = &self.calendar.zone;
        let midnight = zone.to_timestamp(date.into()).ok();
        let just_before = midnight.and_then(|time| time.checked_sub(SignedDuration::from_secs(1)).ok());
        let firings = just_before.into_iter().flat_map(|time| self.calendar.firings_after(time));
        let date_of = |time: Timestamp| zone.to_datetime(time).date();
        firings.take_while(move |&time| date_of(time) <= date).filter(move |&time| date_of(time) == date)
    }

    fn why_skipped(&self, time: Timestamp) -> Option<&SkipReason> {
        let stretch = self.skipped.iter().find(|stretch| (stretch.first..=stretch.last).contains(&time));
        stretch.map(|stretch| &stretch.reason)
    }

    fn state_without_run(&self, time: Timestamp, applied_at: Option<Timestamp>) -> FiringState {
        if time > self.handled_until || self.owed.binary_search(&time).is_ok() {
            FiringState::Coming
        } else if applied_at.is_some_and(|applied_at| time > applied_at) || self.why_skipped(time).is_some() {
            FiringState::Skipped
        } else {
            FiringState::NeverRan
        }
    }
}

#[cfg(test)]
mod tests;
