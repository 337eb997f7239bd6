//! Schedules, and the calendar that works out when they fire.

mod cron;
mod period;
mod zone;

pub use cron::Dialect;
pub use period::{Period, midnight};
pub use zone::{time_zone, zone_name, zone_warning};

use crate::problem::quoted;
use crate::{Variables, format_duration, is_default, parse_duration};
use cron::Cron;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const SECOND: SignedDuration = SignedDuration::from_secs(1);
const DAY_SECONDS: i64 = 24 * 3600;
/// `every` counts from this Monday, so that neither a restart nor a new version shifts it.
const ORIGIN: DateTime = jiff::civil::datetime(2024, 1, 1, 0, 0, 0, 0);
/// A schedule is taken to have ended when this many of its firings in a row fall into separate exclusions.
const MAX_EXCLUSIONS_IN_A_ROW: usize = 4000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub rule: Rule,
    /// If the file names no zone, `apply` fills one in.
    pub timezone: Option<String>,
    pub overlap: Overlap,
    pub missed: Missed,
    pub except: Vec<Excluded>,
    /// The parameters of its runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: Variables,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Cron(String),
    Every(Duration),
}

/// What a firing does while an earlier run is unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    Skip,
    Queue,
    Allow,
}

/// Which of the firings run that the master was not there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    Latest,
    Skip,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Excluded {
    /// A range of days, with both ends included.
    Dates(Date, Date),
    Yearly {
        month: i8,
        day: i8,
    },
}

impl Rule {
    pub fn cron(text: &str, dialect: Option<Dialect>) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Cron::parse(&text, dialect)?;
        cron::check_year_ranges(&text)?;
        Ok(Self::Cron(text))
    }

    pub fn every(text: &str) -> Result<Self, String> {
        let interval = Some(parse_duration(text)?).filter(|it| !it.is_zero() && it.subsec_nanos() == 0);
        interval
            .map(Self::Every)
            .ok_or_else(|| "`every` is a whole number of seconds, and at least 1s".into())
    }

    /// Parses a cron expression, or an interval such as `every 10m`.
    pub fn parse(text: &str, dialect: Option<Dialect>) -> Result<Self, String> {
        match text.trim().trim_start_matches('@').strip_prefix("every") {
            Some(interval) => Self::every(interval.trim_start_matches(':')),
            None => Self::cron(text, dialect),
        }
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Cron(text) => f.write_str(text),
            Self::Every(interval) => write!(f, "every {}", format_duration(*interval)),
        }
    }
}

impl Excluded {
    pub fn parse(text: &str) -> Result<Self, String> {
        let date = |text: &str| Date::strptime("%F", text.trim()).ok();
        let excluded = match text.split_once("..") {
            Some((from, to)) => match date(from).zip(date(to)) {
                Some((from, to)) if to < from => {
                    return Err(format!("the range {} runs backwards; write `{to}..{from}`", quoted(text)));
                }
                ends => ends.map(|(from, to)| Self::Dates(from, to)),
            },
            None => date(text).map(|day| Self::Dates(day, day)).or_else(|| {
                date(&format!("2024-{text}")).map(|day| Self::Yearly { month: day.month(), day: day.day() })
            }),
        };
        excluded.ok_or_else(|| {
            format!(
                "{} is not a date such as 2026-04-03, 12-25 for every year, or 2026-08-01..2026-08-14",
                quoted(text)
            )
        })
    }

    /// Returns the last day of this exclusion, if it includes `date`.
    fn end_from(self, date: Date) -> Option<Date> {
        match self {
            Self::Dates(from, to) => (from..=to).contains(&date).then_some(to),
            Self::Yearly { month, day } => ((month, day) == (date.month(), date.day())).then_some(date),
        }
    }
}

impl Schedule {
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            timezone: None,
            overlap: Overlap::Skip,
            missed: Missed::Latest,
            except: Vec::new(),
            params: Variables::new(),
        }
    }

    pub fn calendar(&self) -> Result<Calendar, String> {
        let times = match &self.rule {
            Rule::Cron(text) => Times::Cron(Box::new(Cron::parse(text, None)?)),
            Rule::Every(interval) => Times::Every(interval.as_secs().max(1) as i64),
        };
        let zone = self.timezone.as_deref().map_or(Ok(TimeZone::UTC), time_zone)?;
        Ok(Calendar { times, zone, except: self.except.clone(), yields_to: Vec::new() })
    }

    /// Whether it has no firing that any master could meet. This asks no clock, so that a valid file stays valid.
    pub(crate) fn never_fires(&self) -> bool {
        let Ok(calendar) = self.calendar() else { return false };
        calendar.zone.to_timestamp(ORIGIN).is_ok_and(|origin| calendar.next_after(origin).is_none())
    }

    /// Returns warnings about what the author may not expect of a valid schedule.
    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.timezone.as_deref().and_then(zone_warning));
        match self.calendar() {
            Ok(calendar) if calendar.next_after(now).is_some() => {}
            Ok(_) => warnings.push("the schedule has no firing left; check its years and `except`".into()),
            Err(why) => warnings.push(format!("the schedule cannot fire, since {why}")),
        }
        warnings
    }
}

/// The calendar of each schedule. Where several with the same parameters fire at once, only the first does.
pub fn calendars(schedules: &[Schedule]) -> Result<Vec<Calendar>, String> {
    let alone: Vec<_> = schedules.iter().map(Schedule::calendar).collect::<Result<_, _>>()?;
    let mut calendars = alone.clone();
    for (index, calendar) in calendars.iter_mut().enumerate() {
        let alike = (0..index).filter(|&earlier| schedules[earlier].params == schedules[index].params);
        calendar.yields_to = alike.map(|earlier| alone[earlier].clone()).collect();
    }
    Ok(calendars)
}

/// The stored form of a workflow's schedules: null, one, or a list.
pub(crate) mod stored {
    use super::Schedule;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Several(Vec<Schedule>),
        AtMostOne(Option<Schedule>),
    }

    pub fn serialize<S: Serializer>(schedules: &[Schedule], serializer: S) -> Result<S::Ok, S::Error> {
        if schedules.len() > 1 {
            schedules.serialize(serializer)
        } else {
            schedules.first().serialize(serializer)
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Schedule>, D::Error> {
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Several(schedules) => schedules,
            Stored::AtMostOne(schedule) => Vec::from_iter(schedule),
        })
    }
}

/// A schedule's firings.
#[derive(Clone, Debug)]
pub struct Calendar {
    times: Times,
    pub zone: TimeZone,
    except: Vec<Excluded>,
    /// It does not fire when one of these does.
    yields_to: Vec<Calendar>,
}

#[derive(Clone, Debug)]
enum Times {
    Cron(Box<Cron>),
    /// An interval in seconds.
    Every(i64),
}

impl Calendar {
    pub fn firings_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        let mut last = Some(time);
        std::iter::from_fn(move || {
            last = self.next_after(last?);
            last
        })
    }

    pub fn next_after(&self, mut time: Timestamp) -> Option<Timestamp> {
        for _ in 0..MAX_EXCLUSIONS_IN_A_ROW {
            // Firings fall on whole seconds, so the next whole second is the first candidate.
            let start =
                Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() >= 0)).ok()?;
            let firing = match self.times {
                Times::Cron(ref cron) => self.first_match(cron, start)?,
                // Whole days follow the calendar, or a clock change would double one date and skip another.
                Times::Every(interval) if interval % DAY_SECONDS == 0 => {
                    let today = self.zone.to_datetime(start).date();
                    let ahead = (ORIGIN.date().duration_since(today).as_secs() / DAY_SECONDS)
                        .rem_euclid(interval / DAY_SECONDS);
                    let midnight = |days| {
                        self.zone.to_timestamp(today.checked_add(Span::new().days(days)).ok()?.into()).ok()
                    };
                    midnight(ahead)
                        .filter(|&time| time >= start)
                        .or_else(|| midnight(ahead + interval / DAY_SECONDS))?
                }
                Times::Every(interval) => {
                    let behind = (self.zone.to_timestamp(ORIGIN).ok()?.as_second() - start.as_second())
                        .rem_euclid(interval);
                    Timestamp::from_second(start.as_second() + behind).ok()?
                }
            };
            let just_before = firing.checked_sub(SECOND).ok()?;
            if self.yields_to.iter().any(|other| other.next_after(just_before) == Some(firing)) {
                time = firing;
                continue;
            }
            let date = self.zone.to_datetime(firing).date();
            let Some(last_day) = self.except.iter().filter_map(|excluded| excluded.end_from(date)).max()
            else {
                return Some(firing);
            };
            let next_day = self.zone.to_timestamp(last_day.tomorrow().ok()?.into()).ok()?;
            time = firing.max(next_day.checked_sub(SECOND).ok()?);
        }
        None
    }

    /// Finds the first firing at or after `start`. It goes through the stretches between clock changes, in each of
    /// which clock time and true time run alike.
    ///
    /// As in Debian's cron, a fixed time that a change skips fires when the gap ends, and one that it repeats
    /// fires only the first time. Other schedules follow the clock.
    fn first_match(&self, cron: &Cron, mut start: Timestamp) -> Option<Timestamp> {
        loop {
            let offset = self.zone.to_offset(start);
            let mut from = offset.to_datetime(start);
            if !cron.follows_clock
                && let Some(change) =
                    self.zone.preceding(start.checked_add(SECOND).ok()?).next().map(|it| it.timestamp())
            {
                let reached_before =
                    self.zone.to_offset(change.checked_sub(SECOND).ok()?).to_datetime(change);
                from = if change == start { reached_before } else { from.max(reached_before) };
            }
            let firing = offset.to_timestamp(cron.first_from(from)?).ok()?.max(start);
            match self.zone.following(start).next().map(|change| change.timestamp()) {
                Some(change) if change <= firing => start = change,
                _ => return Some(firing),
            }
        }
    }

    /// Writes a time as RFC 3339, with the zone's offset.
    pub fn show(&self, time: Timestamp) -> String {
        time.display_with_offset(self.zone.to_offset(time)).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(schedule: &str) -> Result<Schedule, String> {
        match crate::parse(&format!("schedule: {schedule}\ntasks: {{t: {{run: x}}}}"), "w", &[]) {
            Ok(mut workflow) => Ok(workflow.schedules.remove(0)),
            Err(problems) => Err(problems[0].message.clone()),
        }
    }

    fn now() -> Timestamp {
        "2027-03-01T00:00Z".parse().expect("a time")
    }

    fn next(schedule: &Schedule) -> String {
        let calendar = schedule.calendar().expect("a calendar");
        calendar.show(calendar.next_after(now()).expect("a firing"))
    }

    #[test]
    fn what_runs_backwards_or_can_never_fire_is_refused() {
        for (schedule, refusal) in [
            ("0 0 0 1 1 ? 2030-2028", "`2030-2028` run backwards; write `2028-2030`"),
            ("0 0 0 1 1 ? 2027,2040-2030/2", "`2040-2030` run backwards"),
            ("{cron: '@daily', except: 2027-08-14..2027-08-01}", "write `2027-08-01..2027-08-14`"),
            ("0 0 0 * * ? 2020", "never fires"),
            ("0 0 0 29 2 ? 2029-2031", "never fires"),
            ("0 0 0 L-30 2 ?", "never fires"),
            ("{cron: '0 0 25 12 *', except: 12-25}", "never fires"),
            ("{cron: '0 0 0 * * ? 2030', except: 2030-01-01..2030-12-31}", "never fires"),
            ("{every: 1h, except: 2000-01-01..9999-12-31}", "never fires"),
            // Since 2007, this hour is the one that the clocks skip.
            ("{cron: '0 * 2 ? 3 1#2', timezone: America/New_York}", "never fires"),
        ] {
            let message = read(schedule).expect_err(schedule);
            assert!(message.contains(refusal), "{schedule}: {message}");
        }
    }

    #[test]
    fn schedules_with_the_same_parameters_fire_once_where_they_meet() {
        let source = "params: {to: a}
schedule: ['0 2 * * *', '0 1-3 * * *', {cron: '0 2 * * *', params: {to: b}}]
tasks: {t: {run: x}}";
        let workflow = crate::parse(source, "w", &[]).expect("valid");
        let hours = |calendar: &Calendar| {
            let firings = calendar.firings_after(now()).take(2);
            firings.map(|time| calendar.zone.to_datetime(time).hour()).collect::<Vec<_>>()
        };
        let all = calendars(&workflow.schedules).expect("calendars");
        assert_eq!(all.iter().map(hours).collect::<Vec<_>>(), [[2, 2], [1, 3], [2, 2]]);
    }

    #[test]
    fn ranges_of_what_recurs_may_wrap_around() {
        assert_eq!(next(&read("0 0 22-2 ? NOV-FEB FRI-MON").expect("valid")), "2027-11-01T00:00:00+00:00");
    }

    #[test]
    fn a_stored_reversed_range_of_years_fires_as_it_did() {
        let stored = Schedule::new(Rule::Cron("0 0 0 1 1 ? 2030-2028".into()));
        assert_eq!(next(&stored), "2028-01-01T00:00:00+00:00");
    }

    #[test]
    fn a_schedule_goes_on_after_a_long_exclusion() {
        let schedule = read("{cron: '0 9 * * *', timezone: +08:00, except: 2027-01-01..2049-12-31}");
        assert_eq!(next(&schedule.expect("valid")), "2050-01-01T09:00:00+08:00");
    }

    #[test]
    fn a_schedule_that_has_run_out_stays_valid_and_says_so() {
        let warnings = |schedule| read(schedule).expect("valid").warnings(now()).join("; ");
        assert!(warnings("0 0 0 * * ? 2026").contains("no firing left"));
        assert_eq!(warnings("0 0 0 * * ? 2026-2027"), "");
    }
}
