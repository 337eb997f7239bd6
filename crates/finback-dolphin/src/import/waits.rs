//! From a DEPENDENT task to waits for other workflows' runs.

use super::definition::{Definition, Task};
use super::flow::Flow;
use super::loose::Loose;
use super::values::Untranslatable;
use super::yaml::{Entries, Node};
use finback_workflow::quoted;
use serde_json::Value as Json;

const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const THIS_WEEK: &str = "(date | start_of('week'))";
const THIS_MONTH: &str = "(date | start_of('month'))";

#[derive(Clone, PartialEq)]
pub struct Wait {
    pub workflow: String,
    /// The days before today, or before `date`.
    foreach: Option<String>,
    /// `None` for today.
    date: Option<String>,
}

impl Wait {
    pub fn write(&self, entries: &mut Entries) {
        self.foreach.iter().for_each(|items| _ = entries.set("foreach", items));
        let dated =
            |date| Node::map([("workflow", self.workflow.clone()), ("date", format!("{{{{ {date} }}}}"))]);
        entries.set("wait_for_run", self.date.as_ref().map_or_else(|| (&self.workflow).into(), dated));
    }
}

pub fn includes_today(item: &Json) -> bool {
    matches!(&item["dateValue"].text()[..], "today" | "currentHour" | "thisWeek" | "thisMonth")
}

/// All of them must end. What it needs of its own workflow today is among its `needs`.
pub fn read(flow: &Flow, task: &Task, notes: &mut Vec<String>) -> Result<Vec<Wait>, Untranslatable> {
    let mut note = |note: String| notes.extend(Some(note).filter(|note| !notes.contains(note)));
    let (whole, mut groups) = (&task.params["dependence"], Vec::new());
    let mut has_choice = false;
    for group in whole["dependTaskList"].items() {
        let mut waits = Vec::new();
        for item in group["dependItemList"].items() {
            let (workflow, guess) = Definition::name_of(flow.all, &item["definitionCode"].text());
            let (period, is_own) = (item["dateValue"].text(), flow.is_itself(item));
            if is_own && matches!(&period[..], "today" | "currentHour") {
                continue;
            }
            let (foreach, date) =
                days(&period, is_own).ok_or_else(|| format!("the period {} is unknown", quoted(&period)))?;
            guess.into_iter().for_each(&mut note);
            if !matches!(&item["depTaskCode"].text()[..], "" | "0" | "-1" | "ALL") {
                note(format!(
                    "it waited for single tasks of {}, and now waits for whole runs",
                    quoted(&workflow)
                ));
            }
            if period.contains("Hour") {
                note(format!(
                    "it waited for the runs of certain hours of {}, and now takes any of their day",
                    quoted(&workflow)
                ));
            }
            if is_own {
                note("it waits for earlier runs of its own workflow, which Finback does not have at first; `finback mark` it then".into());
            }
            waits.extend(Some(Wait { workflow, foreach, date }).filter(|wait| !waits.contains(wait)));
        }
        has_choice |= group["relation"] == "OR" && waits.len() > 1;
        groups.extend(Some(waits).filter(|waits| !groups.contains(waits)));
    }
    if has_choice || (whole["relation"] == "OR" && groups.len() > 1) {
        note("one of several dependencies was enough, and it now waits for all; remove those that may not come".into());
    }
    let mut all = Vec::new();
    groups.into_iter().flatten().for_each(|wait| all.extend(Some(wait).filter(|wait| !all.contains(wait))));
    Ok(all)
}

/// Without today, for a workflow that waits for itself.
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
