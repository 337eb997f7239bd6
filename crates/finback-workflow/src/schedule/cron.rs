//! Cron expressions, Unix's and Quartz's, as sets of clock times. Time zones are the calendar's business.

use crate::problem::quoted;
use jiff::civil::{Date, DateTime, Time};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

const MONTHS: &[&str] = &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: &[&str] = &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
/// Dates and weekdays repeat within this many years, even across a century that is no leap year.
const YEARS_SEARCHED: i16 = 41;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// Minute, hour, day, month, weekday (0 or 7 is Sunday).
    Unix,
    /// Second, minute, hour, day, month, weekday (1 is Sunday), and perhaps year.
    Quartz,
}

type Set = BTreeSet<i16>;

#[derive(Clone, Debug)]
pub struct Cron {
    seconds: Set,
    minutes: Set,
    hours: Set,
    days: Days,
    months: Set,
    years: Option<Set>,
    /// Whether the minute or the hour starts with `*`. Such a schedule has no fixed time that a clock change should
    /// move.
    pub follows_clock: bool,
}

/// Which days match. Sets hold days of the month and then weekdays, which count from Sunday as 0.
#[derive(Clone, Debug)]
enum Days {
    Both(Set, Set),
    Either(Set, Set),
    /// The day that is this many days before the month's last.
    FromEnd {
        days: i16,
        nearest_weekday: bool,
    },
    NearestWeekday(i16),
    LastOfWeekday(i16),
    NthOfWeekday {
        weekday: i16,
        nth: i16,
    },
}

struct Field {
    name: &'static str,
    range: RangeInclusive<i16>,
    names: &'static [&'static str],
}

const SECOND: Field = Field { name: "second", range: 0..=59, names: &[] };
const MINUTE: Field = Field { name: "minute", range: 0..=59, names: &[] };
const HOUR: Field = Field { name: "hour", range: 0..=23, names: &[] };
const DAY: Field = Field { name: "day of the month", range: 1..=31, names: &[] };
const MONTH: Field = Field { name: "month", range: 1..=12, names: MONTHS };
const UNIX_WEEKDAY: Field = Field { name: "day of the week", range: 0..=7, names: WEEKDAYS };
const QUARTZ_WEEKDAY: Field = Field { name: "day of the week", range: 1..=7, names: WEEKDAYS };
const YEAR: Field = Field { name: "year", range: 1970..=2199, names: &[] };

impl Field {
    fn value(&self, text: &str) -> Result<i16, String> {
        let first = self.range.start();
        let last = self.range.end();
        let named = self.names.iter().position(|name| *name == text).map(|index| first + index as i16);
        named.or(digits(text)).filter(|value| self.range.contains(value)).ok_or_else(|| {
            let names =
                self.names.first().map(|name| format!(", or a name such as {name}")).unwrap_or_default();
            format!("the {} is {first} to {last}{names}, not {}", self.name, quoted(text))
        })
    }

    fn set(&self, text: &str, dialect: Dialect) -> Result<Set, String> {
        let first = *self.range.start();
        let last = *self.range.end();
        let mut set = Set::new();
        for part in text.split(',') {
            let (range, step) =
                part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
            let (from, to) = match range.split_once('-') {
                _ if range == "*" => (first, last),
                Some((from, "SUN" | "0")) if self.range == UNIX_WEEKDAY.range && self.value(from)? > 0 => {
                    (self.value(from)?, 7)
                }
                Some((from, to)) => (self.value(from)?, self.value(to)?),
                None => (self.value(range)?, if step.is_some() { last } else { self.value(range)? }),
            };
            if to < from && dialect == Dialect::Unix {
                return Err(format!(
                    "the range {} runs backwards; write `{from}-{last},{first}-{to}`",
                    quoted(range)
                ));
            }
            // Crontabs in the wild have `*/60`, and mean what it does.
            let longest_step = if dialect == Dialect::Unix { last + 1 } else { last };
            let step = step.map_or(Some(1), digits).filter(|step| (1..=longest_step).contains(step));
            let step = step.ok_or_else(|| {
                format!(
                    "the step in {} must be 1 to {longest_step}; for longer ones, use `every`",
                    quoted(part)
                )
            })?;
            let width = last - first + 1;
            let count = (to - from).rem_euclid(width);
            set.extend((0..=count).step_by(step as usize).map(|n| first + (from - first + n) % width));
        }
        Ok(set)
    }
}

fn digits(text: &str) -> Option<i16> {
    text.parse().ok().filter(|_| text.bytes().all(|c| c.is_ascii_digit()))
}

/// Refuses a range of years that runs backwards. Years do not come round again, so their range cannot wrap as
/// Quartz's other ranges do. [`Cron::parse`] leaves this check out, since it also reads stored schedules, which must
/// go on as they are.
pub fn check_year_ranges(expression: &str) -> Result<(), String> {
    let Some(years) = expression.split_whitespace().nth(6) else { return Ok(()) };
    for part in years.split(',') {
        let range = part.split_once('/').map_or(part, |(range, _)| range);
        if let Some((from, to)) = range.split_once('-')
            && YEAR.value(to)? < YEAR.value(from)?
        {
            return Err(format!("the years {} run backwards; write `{to}-{from}`", quoted(range)));
        }
    }
    Ok(())
}

impl Cron {
    /// Parses an expression. Without a dialect, the number of fields decides which it is.
    pub fn parse(text: &str, dialect: Option<Dialect>) -> Result<Self, String> {
        let text = text.trim().to_ascii_uppercase();
        let text = match text.as_str() {
            "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
            "@MONTHLY" => "0 0 1 * *",
            "@WEEKLY" => "0 0 * * 0",
            "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
            "@HOURLY" => "0 * * * *",
            "@REBOOT" => {
                return Err("@reboot is no time; have a service manager start the job at boot".into());
            }
            _ if text.starts_with('@') => {
                return Err("the names are @hourly, @daily, @weekly, @monthly and @yearly".into());
            }
            text => text,
        };
        let fields: Vec<&str> = text.split_whitespace().take(8).collect();
        let (dialect, second, fields, year) = match (dialect, &fields[..]) {
            (None | Some(Dialect::Unix), &[minute, hour, day, month, weekday]) => {
                (Dialect::Unix, "0", [minute, hour, day, month, weekday], "*")
            }
            (None | Some(Dialect::Quartz), &[second, minute, hour, day, month, weekday]) => {
                (Dialect::Quartz, second, [minute, hour, day, month, weekday], "*")
            }
            (None | Some(Dialect::Quartz), &[second, minute, hour, day, month, weekday, year]) => {
                (Dialect::Quartz, second, [minute, hour, day, month, weekday], year)
            }
            _ => {
                return Err(
                    "cron has five fields, as in `30 2 * * *`: minute, hour, day, month and weekday; \
                            Quartz has six or seven, as in `0 30 2 * * ?`"
                        .into(),
                );
            }
        };
        let [minute, hour, day, month, weekday] = fields;
        Ok(Self {
            seconds: SECOND.set(second, dialect)?,
            minutes: MINUTE.set(minute, dialect)?,
            hours: HOUR.set(hour, dialect)?,
            days: if dialect == Dialect::Unix {
                Days::unix(day, weekday)
            } else {
                Days::quartz(day, weekday)
            }?,
            months: MONTH.set(month, dialect)?,
            years: (year != "*").then(|| YEAR.set(year, dialect)).transpose()?,
            follows_clock: minute.starts_with('*') || hour.starts_with('*'),
        })
    }

    /// Returns the first clock time that matches, at or after `start`.
    pub fn first_from(&self, start: DateTime) -> Option<DateTime> {
        let first_year = start.year();
        let years: Vec<i16> = match &self.years {
            Some(years) => years.range(first_year..).copied().collect(),
            None => (first_year..=first_year + YEARS_SEARCHED).collect(),
        };
        let months =
            years.into_iter().flat_map(|year| self.months.iter().map(move |&month| (year, month as i8)));
        let mut dates = months
            .filter(|&month| month >= (first_year, start.month()))
            .flat_map(|(year, month)| (1..=31).map_while(move |day| Date::new(year, month, day).ok()))
            .filter(|&date| date >= start.date() && self.days.include(date));
        dates.find_map(|date| {
            let earliest = if date == start.date() { start.time() } else { Time::MIN };
            Some(date.to_datetime(self.first_time_from(earliest)?))
        })
    }

    fn first_time_from(&self, start: Time) -> Option<Time> {
        let first_hour = i16::from(start.hour());
        let first_minute = i16::from(start.minute());
        self.hours.range(first_hour..).find_map(|&hour| {
            self.minutes.range(if hour == first_hour { first_minute } else { 0 }..).find_map(|&minute| {
                let first_second =
                    if (hour, minute) == (first_hour, first_minute) { start.second().into() } else { 0 };
                Time::new(hour as i8, minute as i8, *self.seconds.range(first_second..).next()? as i8, 0).ok()
            })
        })
    }
}

impl Days {
    fn unix(day: &str, weekday: &str) -> Result<Self, String> {
        let days = DAY.set(day, Dialect::Unix)?;
        let weekdays =
            UNIX_WEEKDAY.set(weekday, Dialect::Unix)?.into_iter().map(|weekday| weekday % 7).collect();
        Ok(if day.starts_with('*') || weekday.starts_with('*') {
            Self::Both(days, weekdays)
        } else {
            Self::Either(days, weekdays)
        })
    }

    fn quartz(day: &str, weekday: &str) -> Result<Self, String> {
        if (day == "?") == (weekday == "?") {
            return Err("with six or seven fields, exactly one of the day of the month and the day of the week is `?`, \
                        as in `0 30 2 * * ?`"
                .into());
        }
        let one_weekday = |text| QUARTZ_WEEKDAY.value(text).map(|weekday| weekday - 1);
        if let Some(rest) = day.strip_prefix('L') {
            let (offset, nearest_weekday) =
                rest.strip_suffix('W').map_or((rest, false), |offset| (offset, true));
            let days = if offset.is_empty() { Some(0) } else { offset.strip_prefix('-').and_then(digits) };
            let days = days
                .filter(|&days| days <= 30)
                .ok_or("the last day is `L`, `LW` or `L-1` to `L-30`, with no other")?;
            Ok(Self::FromEnd { days, nearest_weekday })
        } else if let Some(day) = day.strip_suffix('W') {
            DAY.value(day).map(Self::NearestWeekday)
        } else if let Some((weekday, nth)) = weekday.split_once('#') {
            let nth = digits(nth)
                .filter(|nth| (1..=5).contains(nth))
                .ok_or("one number from 1 to 5 follows `#`")?;
            Ok(Self::NthOfWeekday { weekday: one_weekday(weekday)?, nth })
        } else if let Some(weekday) = weekday.strip_suffix('L').filter(|weekday| !weekday.is_empty()) {
            one_weekday(weekday).map(Self::LastOfWeekday)
        } else {
            // A lone `L` is the last day of the week.
            let weekday = match weekday {
                "?" => "*",
                "L" => "7",
                weekday => weekday,
            };
            let weekdays =
                QUARTZ_WEEKDAY.set(weekday, Dialect::Quartz)?.into_iter().map(|weekday| weekday - 1);
            Ok(Self::Both(DAY.set(if day == "?" { "*" } else { day }, Dialect::Quartz)?, weekdays.collect()))
        }
    }

    fn include(&self, date: Date) -> bool {
        let day = i16::from(date.day());
        let last = i16::from(date.days_in_month());
        let weekday = i16::from(date.weekday().to_sunday_zero_offset());
        // This gives the day from Monday to Friday that is nearest to `target`, without leaving the month.
        let nearest = |target: i16| match (weekday + target - day).rem_euclid(7) {
            _ if !(1..=last).contains(&target) => 0,
            6 if target == 1 => 3,
            6 => target - 1,
            0 if target == last => target - 2,
            0 => target + 1,
            _ => target,
        };
        match *self {
            Self::Both(ref days, ref weekdays) => days.contains(&day) && weekdays.contains(&weekday),
            Self::Either(ref days, ref weekdays) => days.contains(&day) || weekdays.contains(&weekday),
            Self::FromEnd { days, nearest_weekday: false } => day == last - days,
            Self::FromEnd { days, nearest_weekday: true } => day == nearest(last - days),
            Self::NearestWeekday(target) => day == nearest(target),
            Self::LastOfWeekday(wanted) => weekday == wanted && day + 7 > last,
            Self::NthOfWeekday { weekday: wanted, nth } => weekday == wanted && (day + 6) / 7 == nth,
        }
    }
}
