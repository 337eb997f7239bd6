//! The times for which a workflow should have runs: the firings of its schedules, and those that it inherits through
//! `after`.

use crate::{Due, Lane};
use finback_workflow::schedule::{Calendar, Period, Rule, Schedule, calendars, midnight, time_zone};
use finback_workflow::{Name, Workflow};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

const MAX_STREAMS: usize = 1024;
const SECOND: SignedDuration = SignedDuration::from_secs(1);
/// No two firings that fall into one period are this far apart, however periods are nested.
const LONGEST_PERIOD: SignedDuration = SignedDuration::from_hours(400 * 24);

pub struct Timetable {
    pub workflow: Arc<Workflow>,
    /// The zone that decides the day of a run that is for no firing.
    pub zone: Option<TimeZone>,
    /// Those of the workflows that it runs after which are stored.
    sources: BTreeMap<Name, Arc<Timetable>>,
    streams: Vec<Stream>,
}

/// The firings of one schedule, which may be another workflow's.
#[derive(Clone)]
struct Stream {
    calendar: Arc<Calendar>,
    /// The periods to whose start each firing is moved, one after the other.
    periods: Vec<(Period, TimeZone)>,
    lane: Option<Lane>,
    origin: StreamOrigin,
}

/// What starts a stream's runs, by its index in the workflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StreamOrigin {
    Schedule(usize),
    Trigger(usize),
    /// Nothing does, and the stream only gives a backfill its times.
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Firing {
    pub time: Timestamp,
    /// The earliest time at which its run can start. For a period, that is the last firing in it.
    pub due_at: Timestamp,
    pub lane: Option<Lane>,
    /// `None` for the time of a run that is for no firing.
    pub(super) stream: Option<usize>,
}

impl std::fmt::Debug for Timetable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Timetable({})", self.workflow.name)
    }
}

impl Timetable {
    pub(crate) fn new(workflow: Arc<Workflow>, sources: BTreeMap<Name, Arc<Timetable>>) -> Self {
        let own_zone = workflow.zone_name().and_then(|name| time_zone(name).ok());
        let afters = workflow.triggers.iter().filter_map(|trigger| trigger.after());
        let inherited =
            afters.flat_map(|after| &after.workflows).find_map(|name| sources.get(name)?.zone.clone());
        let zone = if workflow.schedules.is_empty() { inherited.or(own_zone) } else { own_zone };
        let mut timetable = Self { workflow, zone, sources, streams: Vec::new() };
        timetable.add_own_streams();
        timetable.add_inherited_streams();
        timetable
    }

    /// For a workflow without firings, one with a firing in each of its periods, or else on each day.
    pub(crate) fn for_backfill(&self, zone: &TimeZone) -> Result<Self, String> {
        let triggers = &self.workflow.triggers;
        let trigger =
            triggers.iter().position(|trigger| trigger.after().is_some_and(|after| after.per.is_some()));
        let (rule, zone) = match self.workflow.periodic().map(|(_, per)| per) {
            None => ("@daily", self.zone.clone().unwrap_or_else(|| zone.clone())),
            Some(Period::Hour) => ("@hourly", self.period_zone()),
            Some(Period::Day) => ("@daily", self.period_zone()),
            Some(Period::Week) => ("0 0 * * mon", self.period_zone()),
            Some(Period::Month) => ("@monthly", self.period_zone()),
        };
        let schedule = Schedule {
            timezone: zone.iana_name().map(str::to_owned),
            ..Schedule::new(Rule::Cron(rule.into()))
        };
        let calendar = Arc::new(schedule.calendar()?);
        let zone = Some(calendar.zone.clone());
        let origin = trigger.map_or(StreamOrigin::Nothing, StreamOrigin::Trigger);
        let streams = vec![Stream { calendar, periods: Vec::new(), lane: None, origin }];
        Ok(Self { workflow: self.workflow.clone(), zone, sources: self.sources.clone(), streams })
    }

    fn add_own_streams(&mut self) {
        let schedules = &self.workflow.schedules;
        for (index, calendar) in calendars(schedules).unwrap_or_default().into_iter().enumerate() {
            let params = self.workflow.bind(&schedules[index].params).unwrap_or_default();
            let lane = self.workflow.schedule_with(&params).and_then(|schedule| Lane::of(&schedule.params));
            let origin = StreamOrigin::Schedule(index);
            self.streams.push(Stream { calendar: Arc::new(calendar), periods: Vec::new(), lane, origin });
        }
    }

    /// A trigger with an `if` may let any success pass by, so it promises no run.
    fn add_inherited_streams(&mut self) {
        let period_zone = self.period_zone();
        for (index, trigger) in self.workflow.triggers.iter().enumerate() {
            let Some(after) = trigger.after().filter(|_| trigger.condition.is_none()) else { continue };
            let sources = after.workflows.iter().filter_map(|name| self.sources.get(name));
            for stream in sources.flat_map(|source| &source.streams).take(MAX_STREAMS) {
                let mut stream = Stream { origin: StreamOrigin::Trigger(index), ..stream.clone() };
                if let Some(per) = after.per {
                    stream.periods.push((per, period_zone.clone()));
                    stream.lane = None;
                }
                if self.streams.len() < MAX_STREAMS
                    && !self.streams.iter().any(|other| other.is_like(&stream))
                {
                    self.streams.push(stream);
                }
            }
        }
    }

    /// Whether the workflow has no firings.
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub(crate) fn source(&self, name: &Name) -> Option<&Timetable> {
        self.sources.get(name).map(Arc::as_ref)
    }

    /// The names of all workflows upstream of its periods, near and far.
    pub(crate) fn upstream(&self) -> BTreeSet<&Name> {
        let direct = self.workflow.periodic().into_iter().flat_map(|(after, _)| &after.workflows);
        let mut left: Vec<_> = direct.filter_map(|name| self.source(name)).collect();
        let mut names = BTreeSet::new();
        while let Some(timetable) = left.pop() {
            if names.insert(&timetable.workflow.name) {
                left.extend(timetable.sources.values().map(Arc::as_ref));
            }
        }
        names
    }

    /// The zone of the first source that has one.
    pub(crate) fn period_zone(&self) -> TimeZone {
        let mut names = self.workflow.periodic().into_iter().flat_map(|(after, _)| &after.workflows);
        let inherited = names.find_map(|name| self.source(name)?.zone.clone());
        inherited.or_else(|| self.zone.clone()).unwrap_or(TimeZone::UTC)
    }

    /// The period that this time is in.
    pub(crate) fn period_of(&self, per: Period, time: Timestamp) -> Option<Range<Timestamp>> {
        let zone = self.period_zone();
        Some(per.start(time, &zone)?..per.end(time, &zone)?)
    }

    /// With only one lane, runs count whatever parameters its schedule had in their day.
    pub(crate) fn has_several_lanes(&self) -> bool {
        self.streams.iter().any(|stream| stream.lane != self.streams[0].lane)
    }

    pub(crate) fn origin(&self, firing: &Firing) -> StreamOrigin {
        firing.stream.map_or(StreamOrigin::Nothing, |stream| self.streams[stream].origin)
    }

    pub(crate) fn zone_of(&self, firing: &Firing) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        firing.stream.map(|stream| self.streams[stream].zone()).or(self.zone.as_ref()).unwrap_or(&UTC)
    }

    pub(crate) fn due(&self, firing: &Firing) -> Due {
        Due::new(firing.time, self.zone_of(firing))
    }

    /// The time in the workflow's zone.
    pub(crate) fn show(&self, time: Timestamp) -> String {
        Due::new(time, self.zone.as_ref().unwrap_or(&TimeZone::UTC)).at
    }

    /// The firings whose runs have this date, in order.
    pub(crate) fn firings_on(&self, date: Date) -> Vec<Firing> {
        let mut firings = Vec::new();
        for (index, stream) in self.streams.iter().enumerate() {
            for (time, due_at) in stream.firings_on(date) {
                firings.push(Firing { time, due_at, lane: stream.lane, stream: Some(index) });
            }
        }
        firings.sort_by_key(|firing| (firing.time, firing.lane));
        firings.dedup_by(|later, first| {
            let is_same = (later.time, later.lane) == (first.time, first.lane);
            if is_same {
                first.due_at = first.due_at.max(later.due_at);
            }
            is_same
        });
        firings
    }

    /// The time that a run counts for: that of its day's only firing, or else its own. It looks at few firings.
    pub(crate) fn counted_time(&self, date: Date, time: Timestamp, lane: Option<Lane>) -> Timestamp {
        let has_lanes = self.has_several_lanes();
        let streams = self.streams.iter().filter(|stream| !has_lanes || stream.lane == lane);
        let mut times = streams.flat_map(|stream| stream.firings_on(date)).map(|(time, _)| time);
        times.next().filter(|&first| times.all(|other| other == first)).unwrap_or(time)
    }

    /// The dates that runs for these times can have.
    pub(crate) fn dates_within(&self, times: &Range<Timestamp>) -> BTreeSet<Date> {
        if self.is_empty() {
            // A run's date follows the offset that it was started with, which is less than a day.
            let [first, last] = [times.start, times.end].map(|time| TimeZone::UTC.to_datetime(time).date());
            let dates = std::iter::successors(first.yesterday().ok(), |date| date.tomorrow().ok());
            return dates.take_while(|date| date.yesterday().is_ok_and(|before| before <= last)).collect();
        }
        self.dates(times, |time, _| time)
    }

    /// The dates of the firings that may be due at one of these times.
    pub(crate) fn dates_due_within(&self, times: &Range<Timestamp>) -> BTreeSet<Date> {
        self.dates(times, |_, due_at| due_at)
    }

    /// It goes from day to day, so the number of firings on each does not matter.
    fn dates(&self, times: &Range<Timestamp>, key: fn(Timestamp, Timestamp) -> Timestamp) -> BTreeSet<Date> {
        let mut dates = BTreeSet::new();
        for stream in &self.streams {
            let mut from = times.start;
            while let Some((time, due_at)) =
                stream.firings_from(from).find(|&(time, due_at)| key(time, due_at) >= times.start)
                && key(time, due_at) < times.end
            {
                dates.insert(stream.date_of(time));
                let next_day = Period::Day.end(time, stream.zone());
                let Some(next) = next_day.max(due_at.checked_add(SECOND).ok()).filter(|&next| next > from)
                else {
                    break;
                };
                from = next;
            }
        }
        dates
    }
}

impl Stream {
    fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.calendar, &other.calendar)
            && self.periods == other.periods
            && self.lane == other.lane
    }

    fn zone(&self) -> &TimeZone {
        self.periods.last().map_or(&self.calendar.zone, |(_, zone)| zone)
    }

    fn date_of(&self, time: Timestamp) -> Date {
        self.zone().to_datetime(time).date()
    }

    fn firings_on(&self, date: Date) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let firings = midnight(date, self.zone()).into_iter().flat_map(|start| self.firings_from(start));
        let up_to_the_day = firings.take_while(move |&(time, _)| self.date_of(time) <= date);
        up_to_the_day.filter(move |&(time, _)| self.date_of(time) == date)
    }

    /// Each time that the schedule's firings from `start` on lead to, with the last of those that leads to it.
    fn firings_from(&self, start: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let just_before = start.checked_sub(SignedDuration::from_nanos(1)).ok();
        let first = just_before.and_then(|time| self.next_after(time));
        std::iter::successors(first, |&(_, last)| self.next_after(last))
    }

    fn next_after(&self, time: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let first = self.calendar.next_after(time)?;
        if self.periods.is_empty() {
            return Some((first, first));
        }
        let start = self.moved(first)?;
        // A calendar only goes forward, so the period's last firing is found by halving.
        let mut last = first;
        let mut beyond = first.checked_add(LONGEST_PERIOD).ok()?;
        while beyond.duration_since(last) > SECOND {
            let middle = Timestamp::from_second(last.as_second().midpoint(beyond.as_second())).ok()?;
            match self.calendar.next_after(middle.checked_sub(SECOND).ok()?) {
                Some(next) if self.moved(next) == Some(start) => last = next,
                _ => beyond = middle,
            }
        }
        Some((start, last))
    }

    fn moved(&self, firing: Timestamp) -> Option<Timestamp> {
        self.periods.iter().try_fold(firing, |time, (period, zone)| period.start(time, zone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The timetable of the last file, where each can run after those before it. They are named `a`, `b` and so on.
    fn timetable(heads: &[&str]) -> Arc<Timetable> {
        let mut all = BTreeMap::new();
        for (name, head) in ('a'..).zip(heads) {
            let source = format!("{head}\ntasks: {{t: {{run: x}}}}");
            let workflow = finback_workflow::parse(&source, &name.to_string(), &[]).unwrap();
            all.insert(workflow.name.clone(), Arc::new(Timetable::new(Arc::new(workflow), all.clone())));
        }
        all.pop_last().unwrap().1
    }

    fn firings(timetable: &Timetable, date: &str) -> Vec<String> {
        let show =
            |it: &Firing| format!("{} {}", &timetable.due(it).at[5..16], &timetable.show(it.due_at)[5..16]);
        timetable.firings_on(date.parse().unwrap()).iter().map(show).collect()
    }

    const HOURLY: &str = "schedule: {cron: '0 * * * *', timezone: Europe/Berlin}";

    #[test]
    fn a_day_with_a_clock_change_has_23_or_25_hourly_firings() {
        let hourly = timetable(&[HOURLY, "triggers: {after: a}"]);
        assert_eq!(
            ["2026-03-28", "2026-03-29", "2026-10-25"].map(|date| firings(&hourly, date).len()),
            [24, 23, 25]
        );
    }

    #[test]
    fn a_period_fires_at_its_start_and_is_due_with_the_last_firing_of_any_source() {
        let nightly = "schedule: {cron: '30 2 * * mon-fri', timezone: Europe/Berlin}";
        let daily = timetable(&[nightly, HOURLY, "triggers: {after: {workflows: [a, b], per: day}}"]);
        assert_eq!(firings(&daily, "2026-03-02"), ["03-02T00:00 03-02T23:00"]);

        let per = |source, period| format!("triggers: {{after: {{workflows: {source}, per: {period}}}}}");
        let monthly = timetable(&[nightly, &per("a", "week"), &per("b", "month")]);
        assert_eq!(firings(&monthly, "2026-03-01"), ["03-01T00:00 04-03T02:30"]);
        assert_eq!(firings(&monthly, "2026-04-02"), [""; 0]);
        let april = "2026-04-02T00:00Z".parse().unwrap().."2026-04-04T00:00Z".parse().unwrap();
        assert_eq!(Vec::from_iter(monthly.dates_due_within(&april)), [jiff::civil::date(2026, 3, 1)]);
        assert!(monthly.dates_within(&april).is_empty());
    }

    #[test]
    fn a_trigger_with_a_condition_promises_no_run() {
        assert!(
            timetable(&[HOURLY, "triggers: {after: {workflows: a, if: source.outputs.rows != '0'}}"])
                .is_empty()
        );
    }
}
