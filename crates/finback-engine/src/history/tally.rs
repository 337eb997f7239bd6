//! Which runs count for which firing.

use super::{Firing, Timetable};
use crate::{Lane, RunOfDay};
use finback_core::{FiringState, RunState};
use jiff::Timestamp;
use jiff::civil::Date;
use std::collections::BTreeMap;

/// A firing with its runs, oldest first. Trials with other parameters are not among them.
pub(crate) struct Tally<'a> {
    pub firing: Firing,
    pub own: Vec<&'a RunOfDay>,
    /// A run for another time on a day with only one firing can be meant for no other.
    pub stand_ins: Vec<&'a RunOfDay>,
}

/// What has become of a firing, apart from its sources.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub firing: Firing,
    pub state: FiringState,
    /// The run that gives it that state.
    pub run: Option<RunOfDay>,
    pub success: Option<RunOfDay>,
}

impl<'a> Tally<'a> {
    pub fn all(timetable: &Timetable, date: Date, runs: &'a [RunOfDay]) -> Vec<Self> {
        let has_lanes = timetable.has_several_lanes();
        let lane_of = |lane: Option<Lane>| lane.filter(|_| has_lanes);
        let new = |firing| Self { firing, own: Vec::new(), stand_ins: Vec::new() };
        let mut tallies: Vec<_> = timetable.firings_on(date).into_iter().map(new).collect();
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (index, tally) in tallies.iter().enumerate() {
            lanes.entry(lane_of(tally.firing.lane)).or_default().push(index);
        }
        for run in runs.iter().filter(|run| !run.overrides_defaults) {
            let Some(indices) = lanes.get(&lane_of(run.lane)) else { continue };
            match (
                indices.binary_search_by_key(&run.scheduled_at, |&index| tallies[index].firing.time),
                &indices[..],
            ) {
                (Ok(place), _) => tallies[indices[place]].own.push(run),
                (Err(_), &[only]) => tallies[only].stand_ins.push(run),
                (Err(_), _) => {}
            }
        }
        tallies
    }

    pub fn runs(&self) -> impl Iterator<Item = &'a RunOfDay> + use<'_, 'a> {
        self.own.iter().chain(&self.stand_ins).copied()
    }

    /// The latest success.
    pub fn success(&self) -> Option<&'a RunOfDay> {
        latest(self.runs().filter(|run| run.has_succeeded()))
    }

    /// A rerun that fails or is cancelled may have undone what an earlier run did, so the run that ended last decides.
    pub fn standing(&self, now: Timestamp) -> Standing {
        let is_due = self.firing.due_at <= now;
        let success = self.success();
        let stand_ins = self.stand_ins.iter().filter(|_| is_due || success.is_some());
        let runs = || stand_ins.clone().chain(&self.own).copied();
        let run = runs().rfind(|run| !run.state.is_final()).or_else(|| latest(runs()));
        let state = match run.map(|run| run.state) {
            Some(RunState::Succeeded) => FiringState::Done,
            Some(RunState::Failed | RunState::Cancelled) => FiringState::Failed,
            Some(_) => FiringState::Running,
            None if is_due => FiringState::Missing,
            None => FiringState::Coming,
        };
        Standing { firing: self.firing, state, run: run.copied(), success: success.copied() }
    }
}

impl Standing {
    /// One for each piece of work that these runs were to do, in order.
    pub(super) fn of_runs(runs: &[RunOfDay]) -> Vec<Self> {
        let mut by_work = BTreeMap::<_, Vec<_>>::new();
        for run in runs.iter().filter(|run| !run.overrides_defaults) {
            by_work.entry(run.work()).or_default().push(run);
        }
        let standing = |((time, lane, _), own)| {
            let firing = Firing { time, due_at: time, lane, stream: None };
            Tally { firing, own, stand_ins: Vec::new() }.standing(time)
        };
        by_work.into_iter().map(standing).collect()
    }
}

fn latest<'a>(runs: impl Iterator<Item = &'a RunOfDay>) -> Option<&'a RunOfDay> {
    runs.max_by_key(|run| run.finished_at)
}

/// Names some of the firings with their states, as in `2026-03-02 05:00 (failed), 06:00 (missing)`.
pub(super) fn name_firings(timetable: &Timetable, standings: &[Standing]) -> String {
    const NAMED: usize = 6;
    let mut last_date = None;
    let name = |Standing { firing, state, run, .. }: &Standing| {
        let local = timetable.zone_of(firing).to_datetime(firing.time);
        let is_new_date = last_date.replace(local.date()) != Some(local.date());
        let date = if is_new_date { format!("{} ", local.date()) } else { String::new() };
        let clock = local.strftime(if local.second() == 0 { "%H:%M" } else { "%T" });
        let state = run.map_or(state.as_str(), |run| run.state.as_str());
        format!("{date}{clock} ({state})")
    };
    finback_workflow::some_of(standings.iter().map(name), NAMED, standings.len())
}
