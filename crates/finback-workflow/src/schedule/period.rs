//! Hours, days, weeks and months.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// A week starts on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
}

impl Period {
    pub const NAMED: [(&str, Self); 4] =
        [("hour", Self::Hour), ("day", Self::Day), ("week", Self::Week), ("month", Self::Month)];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    /// The days that a period on this date has a part of.
    pub fn dates(self, date: Date) -> RangeInclusive<Date> {
        match self {
            Self::Hour | Self::Day => date..=date,
            Self::Week => {
                let monday = date.saturating_sub(Span::new().days(date.weekday().to_monday_zero_offset()));
                monday..=monday.saturating_add(Span::new().days(6))
            }
            Self::Month => date.first_of_month()..=date.last_of_month(),
        }
    }

    /// The start of the period that this time is in.
    pub fn start(self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let local = zone.to_datetime(time);
        if self != Self::Hour {
            return midnight(*self.dates(local.date()).start(), zone);
        }
        // Going back in true time keeps the two hours apart that a clock change gives the same name.
        let seconds = i64::from(local.minute()) * 60 + i64::from(local.second());
        time.checked_sub(SignedDuration::new(seconds, local.subsec_nanosecond())).ok()
    }

    /// The start of the period after the one that this time is in.
    pub fn end(self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        if self == Self::Hour {
            return self.start(time, zone)?.checked_add(SignedDuration::from_hours(1)).ok();
        }
        midnight(self.dates(zone.to_datetime(time).date()).end().tomorrow().ok()?, zone)
    }
}

/// The first moment of the day.
pub fn midnight(date: Date, zone: &TimeZone) -> Option<Timestamp> {
    zone.to_timestamp(date.into()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_zone_through_clock_changes() {
        for (period, zone, time, start, hours) in [
            (Period::Hour, "Asia/Kolkata", "2026-03-02T10:10Z", "2026-03-02T09:30Z", 1),
            (Period::Hour, "Europe/Berlin", "2026-10-25T02:30+01:00", "2026-10-25T02:00+01:00", 1),
            (Period::Day, "Europe/Berlin", "2026-10-25T23:59+01:00", "2026-10-25T00:00+02:00", 25),
            (Period::Week, "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-23T00:00+01:00", 167),
            (Period::Month, "UTC", "2028-02-29T12:00Z", "2028-02-01T00:00Z", 29 * 24),
        ] {
            let zone = TimeZone::get(zone).expect("a zone");
            let [time, start] = [time, start].map(|text| text.parse::<Timestamp>().expect("a time"));
            assert_eq!(period.start(time, &zone), Some(start));
            assert_eq!(period.end(time, &zone), Some(start + SignedDuration::from_hours(hours)));
        }
    }
}
