//! Whether a stored workflow's runs for one day are what `wait_for_run` asks for.

mod watches;

pub(crate) use watches::Watches;

use crate::history::{self, Day, StoredDay, StreamOrigin, Tally, Timetable};
use crate::{SkipReason, WorkflowRecord};
use finback_core::{RunId, RunState};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;

const FIRINGS_NAMED: usize = 6;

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
    pub timetable: Arc<Timetable>,
    pub record: WorkflowRecord,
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

/// What has become of one firing.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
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
    at: history::Firing,
    state: Progress,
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
    /// The latest successful run for each scheduled time, of those that count.
    successes: BTreeMap<Timestamp, RunId>,
    firings: Vec<Firing>,
    /// Indices into `firings`, of those without a success and of those that were skipped.
    unmet: Vec<usize>,
    skipped: Vec<usize>,
}

impl<'a> DaySummary<'a> {
    fn new(question: &'a DayQuestion, stored: &StoredDay) -> Self {
        let successes = || stored.runs.iter().rev().filter(|run| run.state == RunState::Succeeded);
        let counted = || successes().filter(|run| !run.overrides_defaults);
        let mut firings = Vec::new();
        if let Source::Scheduled(schedule) = &question.source {
            for tally in Tally::all(&schedule.timetable, question.day.date, &stored.runs) {
                firings
                    .push(Firing { at: tally.firing, state: schedule.progress(&tally, stored.applied_at) });
            }
        }
        let indices = |test: fn(Progress) -> bool| {
            (0..firings.len()).filter(|&index| test(firings[index].state)).collect()
        };
        Self {
            day: &question.day,
            source: &question.source,
            any_success: successes().next().map(|run| run.id),
            success: counted().next().map(|run| run.id),
            unmet: indices(|state| !matches!(state, Progress::Succeeded(_))),
            skipped: indices(|state| state == Progress::Skipped),
            successes: counted().rev().map(|run| (run.scheduled_at, run.id)).collect(),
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
            (Source::Unscheduled, Wanted::Firing(time) | Wanted::FiringOrDay(time)) => {
                self.successes.get(&time).map_or_else(|| self.await_one(time), |&run| Finding::Met(run))
            }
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
                let limit = limit.max(self.firings[0].at.time);
                self.judge_firings(schedule, 0..self.firings.partition_point(|firing| firing.at.time <= limit))
            }
            (Source::Scheduled(schedule), Wanted::Firing(time) | Wanted::FiringOrDay(time)) => {
                let next = self.firings.partition_point(|firing| firing.at.time < time);
                match self.firings[next..].partition_point(|firing| firing.at.time == time) {
                    count @ 1.. => self.judge_firings(schedule, next..next + count),
                    0 if self.firings.len() == 1 && wanted == Wanted::FiringOrDay(time) => self.judge_firings(schedule, 0..1),
                    0 => {
                        let near = schedule.timetable.due(&self.firings[next.saturating_sub(1)].at).at;
                        let time = schedule.timetable.show(time);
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
            let [from, to] = [first, last].map(|index| schedule.timetable.due(&self.firings[index].at).at);
            let project = Some(&workflow.project).filter(|it| !it.is_default());
            let option = project.map(|name| format!(" --project {name}")).unwrap_or_default();
            format!("`finback backfill {workflow} --from {from} --to {to}{option}`")
        };

        if let (Some(&first), Some(&last)) = (skipped.first(), skipped.last()) {
            let why = schedule.why_skipped(self.firings[first].at.time);
            let why =
                why.map_or("it was paused, or that run is no longer known".into(), SkipReason::to_string);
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
            && let Progress::Succeeded(run) = self.firings[needed.end - 1].state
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
            unmet.iter().copied().take_while(|&index| self.firings[index].state == Progress::NeverRan);
        if let Some(last) = never_ran.last() {
            text += &format!("; {} runs what never ran", backfill(unmet[0], last));
        } else if schedule.record.paused {
            text += "; its schedule is paused";
        }
        Finding::Missing((text + &self.trial_note()).into())
    }

    fn name_firings(&self, schedule: &ScheduleState, indices: &[usize]) -> String {
        let name = |&index: &usize| {
            let Firing { at, state } = self.firings[index];
            let local = schedule.timetable.zone_of(&at).to_datetime(at.time).time();
            let clock = format!("{:02}:{:02}", local.hour(), local.minute());
            let clock = if local.second() == 0 { clock } else { local.to_string() };
            match state {
                Progress::Unsuccessful(state) => format!("{clock} ({state})"),
                Progress::NeverRan => format!("{clock} (never ran)"),
                Progress::Succeeded(_) | Progress::Coming | Progress::Skipped => clock,
            }
        };
        finback_workflow::some_of(indices.iter().map(name), FIRINGS_NAMED, indices.len())
    }
}

impl ScheduleState {
    /// Any success counts, whatever has happened since.
    fn progress(&self, tally: &Tally, applied_at: Option<Timestamp>) -> Progress {
        if let Some(run) = tally.success() {
            return Progress::Succeeded(run.id);
        }
        match (tally.own.last(), self.state_without_run(&tally.firing, applied_at), tally.stand_ins.last()) {
            (Some(run), ..) | (None, Progress::NeverRan | Progress::Skipped, Some(run)) => {
                Progress::Unsuccessful(run.state)
            }
            (None, state, _) => state,
        }
    }

    fn why_skipped(&self, time: Timestamp) -> Option<&SkipReason> {
        let stretch =
            self.record.skipped.iter().find(|stretch| (stretch.first..=stretch.last).contains(&time));
        stretch.map(|stretch| &stretch.reason)
    }

    fn state_without_run(&self, firing: &history::Firing, applied_at: Option<Timestamp>) -> Progress {
        let time = firing.time;
        let StreamOrigin::Schedule(index) = self.timetable.origin(firing) else {
            // A source can be mended at any time, so such a firing is never given up.
            return if Some(firing.due_at) < self.record.created_at {
                Progress::NeverRan
            } else {
                Progress::Coming
            };
        };
        if self.record.cursor_of(index).has_yet_to_start(time) {
            Progress::Coming
        } else if applied_at.is_some_and(|applied_at| time > applied_at) || self.why_skipped(time).is_some() {
            Progress::Skipped
        } else {
            Progress::NeverRan
        }
    }
}

#[cfg(test)]
mod tests;
