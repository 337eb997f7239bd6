//! When a workflow is due.

mod cron;

pub use cron::Dialect;

use crate::problem::{nearest, quoted};
use crate::{format_duration, parse_duration};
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
/// A schedule with this many excluded days in a row is taken to have ended.
const MOST_EXCLUDED_DAYS: usize = 4000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub rule: Rule,
    /// `apply` fills it in.
    pub timezone: Option<String>,
    pub overlap: Overlap,
    pub missed: Missed,
    pub except: Vec<Excluded>,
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
    /// Both ends included.
    Dates(Date, Date),
    Yearly {
        month: i8,
        day: i8,
    },
}

impl Rule {
    pub fn cron(text: &str, dialect: Option<Dialect>) -> Result<Self, String> {
        Cron::parse(text, dialect).map(|_| Self::Cron(text.split_whitespace().collect::<Vec<_>>().join(" ")))
    }

    pub fn every(text: &str) -> Result<Self, String> {
        let interval = Some(parse_duration(text)?).filter(|it| !it.is_zero() && it.subsec_nanos() == 0);
        interval
            .map(Self::Every)
            .ok_or_else(|| "`every` is a whole number of seconds, and at least 1s".into())
    }

    /// A cron expression, or `every 10m`.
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
            Some((from, to)) => date(from)
                .zip(date(to))
                .filter(|(from, to)| from <= to)
                .map(|(from, to)| Self::Dates(from, to)),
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

    fn includes(self, date: Date) -> bool {
        match self {
            Self::Dates(from, to) => (from..=to).contains(&date),
            Self::Yearly { month, day } => (month, day) == (date.month(), date.day()),
        }
    }
}

pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.as_str().to_owned()).collect();
        let by_city = known
            .iter()
            .find(|zone| zone.rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(name)));
        match by_city.map(String::as_str).or_else(|| nearest(name, known.iter().map(String::as_str))) {
            Some(near) => format!("there is no time zone {}; did you mean `{near}`?", quoted(name)),
            None => format!("there is no time zone {}; name one such as Europe/Berlin or UTC", quoted(name)),
        }
    })
}

impl Schedule {
    pub fn new(rule: Rule) -> Self {
        Self { rule, timezone: None, overlap: Overlap::Skip, missed: Missed::Latest, except: Vec::new() }
    }

    pub fn calendar(&self) -> Result<Calendar, String> {
        let times = match &self.rule {
            Rule::Cron(text) => Times::Cron(Box::new(Cron::parse(text, None)?)),
            Rule::Every(interval) => Times::Every(interval.as_secs().max(1) as i64),
        };
        let zone = self.timezone.as_deref().map_or(Ok(TimeZone::UTC), time_zone)?;
        Ok(Calendar { times, zone, except: self.except.clone() })
    }
}

/// A schedule's firings.
#[derive(Clone, Debug)]
pub struct Calendar {
    times: Times,
    pub zone: TimeZone,
    except: Vec<Excluded>,
}

#[derive(Clone, Debug)]
enum Times {
    Cron(Box<Cron>),
    /// In seconds.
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
        for _ in 0..MOST_EXCLUDED_DAYS {
            // Whole seconds, so that the next one is the first candidate.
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
            let date = self.zone.to_datetime(firing).date();
            if !self.except.iter().any(|excluded| excluded.includes(date)) {
                return Some(firing);
            }
            let next_day = self.zone.to_timestamp(date.tomorrow().ok()?.into()).ok()?;
            time = firing.max(next_day.checked_sub(SECOND).ok()?);
        }
        None
    }

    /// Goes through the stretches between clock changes, in each of which clock time and true time run alike.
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

    /// RFC 3339, with the zone's offset.
    pub fn show(&self, time: Timestamp) -> String {
        time.display_with_offset(self.zone.to_offset(time)).to_string()
    }
}
