//! Turns a DEPENDENT task into waits for other workflows' runs.
//!
//! DolphinScheduler cuts a period into days or hours, and needs one successful run in each, with any parameters.

use super::definition::{Definition, Task};
use super::graph::TaskGraph;
use super::lenient::LenientJson;
use super::push_unique;
use super::values::Untranslatable;
use super::workflow::schedule::calendar;
use super::yaml::{Entries, Node};
use finback_workflow::quoted;
use finback_workflow::schedule::time_zone;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value as Json;

const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const THIS_WEEK: &str = "(date | start_of('week'))";
const THIS_MONTH: &str = "(date | start_of('month'))";

#[derive(Clone, PartialEq)]
pub struct Wait {
    pub workflow: String,
    /// An expression for the numbers of the days or hours, where there are several.
    foreach: Option<String>,
    need: Need,
}

/// Which run a wait needs. The text in each variant is an expression.
#[derive(Clone, PartialEq)]
enum Need {
    /// Any successful run of that day, or of today.
    Day(Option<String>),
    Firing(String),
}

impl Wait {
    pub fn write(&self, entries: &mut Entries) {
        if let Some(items) = &self.foreach {
            entries.set("foreach", items);
        }
        let mut keys = Entries::default();
        keys.set("workflow", &self.workflow);
        match &self.need {
            Need::Day(date) => {
                if let Some(date) = date {
                    keys.set("date", format!("{{{{ {date} }}}}"));
                }
                keys.set("any", true);
            }
            Need::Firing(time) => {
                keys.set("at", format!("{{{{ {time} }}}}"));
            }
        }
        entries.set("wait_for_run", Node::Map(keys));
    }
}

pub fn includes_today(item: &Json) -> bool {
    matches!(&item["dateValue"].text()[..], "today" | "currentHour" | "thisWeek" | "thisMonth")
}

/// Returns the task's waits, all of which must end. What the task needs of its own workflow today is among its
/// `needs` instead.
pub fn read(graph: &TaskGraph, task: &Task, notes: &mut Vec<String>) -> Result<Vec<Wait>, Untranslatable> {
    let mut note = |note: String| push_unique(notes, note);
    let whole = &task.params["dependence"];
    let mut groups = Vec::new();
    let mut has_choice = false;
    for group in whole["dependTaskList"].items() {
        let mut waits = Vec::new();
        for item in group["dependItemList"].items() {
            let code = item["definitionCode"].text();
            let (workflow, guess) = Definition::name_of(graph.all, &code);
            let period = item["dateValue"].text();
            let is_own = graph.is_itself(item);
            if is_own && matches!(&period[..], "today" | "currentHour") {
                continue;
            }
            let source = Definition::find(graph.all, &code);
            let (foreach, need) = match source.and_then(|source| hours(&period, source, graph.definition)) {
                Some(firings) => firings,
                None => {
                    let unknown = || format!("the period {} is unknown", quoted(&period));
                    let (foreach, date) = days(&period, is_own).ok_or_else(unknown)?;
                    (foreach, Need::Day(date))
                }
            };
            if let Some(guess) = guess {
                note(guess);
            }
            if !matches!(&item["depTaskCode"].text()[..], "" | "0" | "-1" | "ALL") {
                note(format!(
                    "it waited for single tasks of {}, and now waits for whole runs",
                    quoted(&workflow)
                ));
            }
            if period.contains("Hour") && matches!(need, Need::Day(_)) {
                note(format!(
                    "it waited for the runs of certain hours of {}, whose schedule is unknown, and now takes any of their day; name the firing with `at`",
                    quoted(&workflow)
                ));
            }
            if is_own {
                note("it waits for earlier runs of its own workflow, which Finback does not have at first; `finback mark` it then".into());
            }
            push_unique(&mut waits, Wait { workflow, foreach, need });
        }
        has_choice |= group["relation"] == "OR" && waits.len() > 1;
        push_unique(&mut groups, waits);
    }
    if has_choice || (whole["relation"] == "OR" && groups.len() > 1) {
        note("one of several dependencies was enough, and it now waits for all; remove those that may not come".into());
    }
    let mut all = Vec::new();
    for wait in groups.into_iter().flatten() {
        push_unique(&mut all, wait);
    }
    Ok(all)
}

/// For a period of hours, returns the `foreach` over them and the source's firing in each. Returns `None` for another
/// period, or for a source without a schedule.
fn hours(period: &str, source: &Definition, waiter: &Definition) -> Option<(Option<String>, Need)> {
    let (foreach, time) = match period {
        "currentHour" => (None, "scheduled_at".to_owned()),
        "last1Hour" => (None, "(scheduled_at - 1h)".into()),
        // Despite its name, this is the hours from 01:00 yesterday to 00:00 today.
        "last24Hours" => (
            Some("range(24)".into()),
            "(scheduled_at - ((scheduled_at | format('%-H') | int) + item) * 1h)".into(),
        ),
        _ => {
            let count: u8 = period.strip_prefix("last")?.strip_suffix("Hours")?.parse().ok()?;
            (Some(format!("range(1, {})", u32::from(count) + 1)), "(scheduled_at - item * 1h)".into())
        }
    };
    // Every hour in which a cron expression fires has the same minutes and seconds, so one hour stands for all.
    let calendar = calendar(source).ok()?;
    let zone = time_zone(&waiter.zone_name()).unwrap_or(calendar.zone.clone());
    let some_firing = calendar.next_after(Timestamp::now())?;
    let clock = zone.to_datetime(some_firing);
    let past_the_hour = i64::from(clock.minute()) * 60 + i64::from(clock.second());
    let before_the_hour = some_firing - SignedDuration::from_secs(past_the_hour + 1);
    let mut firings = calendar
        .firings_after(before_the_hour)
        .take_while(|firing| firing.duration_since(before_the_hour) <= SignedDuration::from_hours(1));
    // DolphinScheduler goes by the latest run that there is. In the current hour, that may be the first.
    let firing = if period == "currentHour" { firings.next() } else { firings.last() }?;
    let minute_and_second = zone.to_datetime(firing).strftime("%M:%S").to_string();
    Some((foreach, Need::Firing(format!("{time} | format('%FT%H:{minute_and_second}%:z')"))))
}

/// Returns the `foreach` over a period's days and the date of each. Today is left out for a workflow that waits for
/// itself.
fn days(period: &str, is_own: bool) -> Option<(Option<String>, Option<String>)> {
    let one = |date: String| Some((None, Some(date)));
    let several = |first: u8, end: String, from: &str| {
        Some((Some(format!("range({first}, {end})")), Some(format!("{from} - item * 1d"))))
    };
    let number = |unit: &str| {
        period.strip_prefix("last")?.trim_end_matches('s').strip_suffix(unit)?.parse::<u16>().ok()
    };
    match period {
        "today" | "currentHour" => Some((None, None)),
        "last1Days" | "last24Hours" => one("yesterday".into()),
        "thisWeek" => several(is_own.into(), "date | format('%u') | int".into(), "date"),
        "thisMonth" => several(is_own.into(), "date | format('%-d') | int".into(), "date"),
        "lastWeek" => several(1, "8".into(), THIS_WEEK),
        "lastMonth" => several(1, format!("({THIS_MONTH} - 1d) | format('%-d') | int + 1"), THIS_MONTH),
        "thisMonthBegin" => one(THIS_MONTH.into()),
        "thisMonthEnd" => one(format!("{THIS_MONTH} + 1mo - 1d")),
        "lastMonthBegin" => one(format!("{THIS_MONTH} - 1mo")),
        "lastMonthEnd" => one(format!("{THIS_MONTH} - 1d")),
        _ if let Some(count) = number("Day") => several(1, (u32::from(count) + 1).to_string(), "date"),
        _ if let Some(count) = number("Hour") => one(format!("(scheduled_at - {count}h) | date")),
        _ => one(format!(
            "{THIS_WEEK} - {}d",
            7 - WEEKDAYS.iter().position(|day| period.strip_prefix("last") == Some(day))?
        )),
    }
}
