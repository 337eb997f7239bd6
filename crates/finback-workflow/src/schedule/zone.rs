//! Looks up time zones by name, and gives advice for a name that is unknown.

use crate::problem::quoted;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use std::collections::BTreeSet;

const MAX_OFFSET_HOURS: i32 = 14;
const MAX_SUGGESTIONS: usize = 3;
/// Shorter names get no correction, since they are too alike for a typo of one letter to tell them apart.
const MIN_CORRECTED_CHARS: usize = 5;

/// Abbreviations and places that people take for names of zones, with the zones that they may mean.
const OTHER_NAMES: &[(&[&str], &[&str])] = &[
    (&["PST", "PDT", "PT", "Pacific"], &["America/Los_Angeles"]),
    (&["MDT", "MT", "Mountain"], &["America/Denver"]),
    (&["CST"], &["Asia/Shanghai", "America/Chicago"]),
    (&["CDT", "CT", "Central"], &["America/Chicago"]),
    (&["EDT", "ET", "Eastern"], &["America/New_York"]),
    (&["BST"], &["Europe/London", "Asia/Dhaka"]),
    (&["CEST", "MEZ", "MESZ"], &["Europe/Berlin"]),
    (&["EEST"], &["Europe/Athens"]),
    (&["MSK"], &["Europe/Moscow"]),
    (&["IST"], &["Asia/Kolkata", "Asia/Jerusalem", "Europe/Dublin"]),
    (&["Delhi", "New_Delhi", "Mumbai", "India"], &["Asia/Kolkata"]),
    (&["Beijing", "Peking", "China", "CTT"], &["Asia/Shanghai"]),
    (&["HKT"], &["Asia/Hong_Kong"]),
    (&["SGT"], &["Asia/Singapore"]),
    (&["JST"], &["Asia/Tokyo"]),
    (&["KST"], &["Asia/Seoul"]),
    (&["AEST", "AEDT"], &["Australia/Sydney", "Australia/Brisbane"]),
    (&["Z", "UT"], &["UTC"]),
];

/// The zone of an IANA name, or of an offset such as `+08:00`. Every stored name must be read through this.
///
/// The system's rules come first, since they get updates. The built-in ones serve for a name that the system lacks, as
/// when a distribution moves `US/Eastern` into another package.
pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    if let Some(offset) = parse_offset(name) {
        return Ok(TimeZone::fixed(offset));
    }
    match TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => Err(advice(name)),
    }
}

/// Returns the name from which [`time_zone`] gives this zone again.
pub fn zone_name(zone: &TimeZone) -> Option<String> {
    match zone.iana_name() {
        Some(name) => Some(name.to_owned()),
        None if zone.is_unknown() => None,
        None => zone.to_fixed_offset().ok().map(format_offset),
    }
}

/// Returns a warning if a valid name does not mean what a reader may expect.
pub fn zone_warning(name: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    let seasonal = match upper.as_str() {
        "EST" => "America/New_York",
        "MST" => "America/Denver",
        _ => {
            let written = parse_offset(upper.strip_prefix("ETC/GMT")?).filter(|it| *it != Offset::UTC)?;
            let real = format_offset(-written);
            let written = format_offset(written);
            return Some(format!(
                "the sign in {} is reversed, so that zone is UTC{real}; write `{real}`, or `{written}` if you mean that",
                quoted(name)
            ));
        }
    };
    Some(format!("the zone {} has no summer time; `{seasonal}` has", quoted(name)))
}

/// Reads `+08:00`, `+0800`, `+08` and `+8`, which all lie east of UTC.
fn parse_offset(text: &str) -> Option<Offset> {
    let (sign, digits) = match text.split_at_checked(1)? {
        ("+", digits) => (1, digits),
        ("-", digits) => (-1, digits),
        _ => return None,
    };
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "00"),
    };
    let is_digits = |text: &str| text.bytes().all(|c| c.is_ascii_digit());
    if hours.len() > 2 || minutes.len() != 2 || !is_digits(hours) || !is_digits(minutes) {
        return None;
    }
    let hours: i32 = hours.parse().ok()?;
    let minutes: i32 = minutes.parse().ok()?;
    if hours > MAX_OFFSET_HOURS || minutes > 59 {
        return None;
    }
    Offset::from_seconds(sign * (hours * 60 + minutes) * 60).ok()
}

fn format_offset(offset: Offset) -> String {
    let sign = if offset.is_negative() { '-' } else { '+' };
    let minutes = offset.seconds().abs() / 60;
    format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
}

fn advice(name: &str) -> String {
    let refusal = format!("there is no time zone {}", quoted(name));
    let compact = name.replace(' ', "").to_ascii_uppercase();
    let bare = compact.strip_prefix("ETC/").unwrap_or(&compact);
    let after_prefix = bare.strip_prefix("GMT").or_else(|| bare.strip_prefix("UTC"));
    match after_prefix.and_then(parse_offset) {
        Some(Offset::UTC) => return format!("{refusal}; did you mean `UTC`?"),
        Some(offset) => {
            let (side, other_side) = if offset.is_negative() { ("west", "east") } else { ("east", "west") };
            return format!(
                "{refusal}; did you mean `{}`, {side} of UTC? To cron and the variable TZ, such a name lies {other_side}, at `{}`",
                format_offset(offset),
                format_offset(-offset)
            );
        }
        None => {}
    }
    let zones = suggestions(name);
    if zones.is_empty() || zones.len() > MAX_SUGGESTIONS {
        return format!("{refusal}; name one such as Europe/Berlin or UTC, or an offset such as +08:00");
    }
    let zones: Vec<_> = zones.iter().map(|zone| quoted(zone)).collect();
    format!("{refusal}; did you mean {}?", zones.join(" or "))
}

/// Suggests zones for an unknown name. Only the city counts, and only one typo in it: `Asia/Beirut` looks much like
/// `Asia/Beijing`, and is hours away.
fn suggestions(name: &str) -> Vec<String> {
    let city_of =
        |zone: &str| zone.rsplit('/').next().unwrap_or(zone).trim().replace(' ', "_").to_lowercase();
    let city = city_of(name);
    for (names, zones) in OTHER_NAMES {
        if names.iter().any(|other| other.eq_ignore_ascii_case(&city)) {
            return zones.iter().map(|&zone| zone.to_owned()).collect();
        }
    }
    // One digit or sign more or less is another zone altogether.
    if city.contains(|c: char| c.is_ascii_digit()) {
        return Vec::new();
    }
    let mut same = BTreeSet::new();
    let mut similar = BTreeSet::new();
    for zone in TimeZoneDatabase::bundled().available() {
        let other = city_of(zone.as_str());
        if other == city {
            same.insert(zone.as_str().to_owned());
        } else if city.len() >= MIN_CORRECTED_CHARS
            && city.len().abs_diff(other.len()) <= 1
            && strsim::osa_distance(&city, &other) == 1
        {
            similar.insert(zone.as_str().to_owned());
        }
    }
    Vec::from_iter(if same.is_empty() { similar } else { same })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn winter_offset(name: &str) -> String {
        format_offset(time_zone(name).expect(name).to_offset("2027-01-15T00:00Z".parse().expect("a time")))
    }

    fn first_hint(name: &str) -> Option<String> {
        let refusal = time_zone(name).expect_err(name);
        Some(refusal.split_once("did you mean `")?.1.split('`').next()?.to_owned())
    }

    #[test]
    fn offsets_are_zones_and_keep_their_names() {
        for (name, offset) in
            [("+08:00", "+08:00"), ("+8", "+08:00"), ("+0530", "+05:30"), ("-0:30", "-00:30")]
        {
            assert_eq!(winter_offset(name), offset);
            assert_eq!(zone_name(&time_zone(name).expect(name)).as_deref(), Some(offset));
        }
        for name in ["", "+", "8", "+25:00", "+08:60", "+8:0", "++8", "+é1", "+08:00:00", "Etc/Unknown"] {
            assert!(time_zone(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_hint_leads_to_the_offset_that_was_meant() {
        for (name, offset) in [
            ("GMT+8", "+08:00"),
            ("gmt +8", "+08:00"),
            ("UTC+8", "+08:00"),
            ("UTC+5:30", "+05:30"),
            ("GMT-05:00", "-05:00"),
            ("Etc/GMT+08:00", "+08:00"),
            ("Etc/UTC-3", "-03:00"),
            ("UTC+0", "+00:00"),
            ("PST", "-08:00"),
            ("JST", "+09:00"),
            ("CEST", "+01:00"),
            ("Asia/Beijing", "+08:00"),
            ("Asia/Mumbai", "+05:30"),
            ("new york", "-05:00"),
            ("Europe/Berlim", "+01:00"),
            ("Eurpoe/Berlin", "+01:00"),
        ] {
            assert_eq!(winter_offset(&first_hint(name).expect(name)), offset, "{name}");
        }
        assert!(advice("CST").contains("`Asia/Shanghai` or `America/Chicago`"));
    }

    #[test]
    fn a_name_that_only_looks_like_another_gets_no_hint() {
        for name in ["GMT8", "Etc/GMT8", "GMT+15", "AST", "WAT", "America/Dallas", "Asia/Bali"] {
            assert_eq!(first_hint(name), None, "{name}");
        }
    }

    #[test]
    fn every_suggested_zone_exists_and_no_other_name_is_one() {
        for (names, zones) in OTHER_NAMES {
            assert!(zones.iter().all(|zone| time_zone(zone).is_ok()), "{zones:?}");
            assert!(names.iter().all(|name| time_zone(name).is_err()), "{names:?}");
        }
    }

    #[test]
    fn misleading_names_keep_their_meaning_and_earn_a_warning() {
        assert_eq!(winter_offset("Etc/GMT+8"), "-08:00");
        assert!(zone_warning("Etc/GMT+8").is_some_and(|it| it.contains("that zone is UTC-08:00")));
        assert!(zone_warning("EST").is_some_and(|it| it.contains("America/New_York")));
        assert_eq!(
            ["Etc/GMT+0", "Etc/GMT", "+08:00", "Europe/Berlin"].map(zone_warning),
            [const { None }; 4]
        );
    }
}
