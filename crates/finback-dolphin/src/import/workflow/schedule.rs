//! Converts a workflow's schedule.

use crate::import::definition::Definition;
use crate::import::lenient::LenientJson;
use crate::import::yaml::{Entries, Node};
use finback_workflow::quoted;
use finback_workflow::schedule::{Calendar, Dialect, Rule, Schedule};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

/// An end that is this many years away counts as none, since the console suggests an end in a hundred years.
const NEVER_YEARS: i16 = 30;

pub fn write(definition: &Definition, file: &mut Entries, notes: &mut Vec<String>) {
    let old = &definition.schedule;
    if old["failureStrategy"] == "END" {
        notes.push("a failure used to kill the other tasks, and now they go on".into());
    }
    if !matches!(&old["warningType"].text()[..], "" | "NONE") {
        notes.push("it alerted a group; add `alerts`, or set them for the cluster".into());
    }
    if old["environmentCode"].count() > 0 {
        notes.push(format!(
            "the export lacks the text of its environment {}; put that under `defaults`, as `env`",
            old["environmentCode"]
        ));
    }
    let cron = old["crontab"].text();
    let zone = definition.zone_name();
    if cron.trim().is_empty() {
        return;
    }
    if let Err(why) = calendar(definition) {
        return notes.push(format!("its schedule {} in {zone} is left out, since {why}", quoted(&cron)));
    }
    let today = today();
    let day = |key| day(definition, key);

    let mut schedule = Entries::default();
    schedule.set("cron", Node::Quoted(cron.trim().into()));
    schedule.set_unless_empty("timezone", &zone);
    if zone.is_empty() {
        notes.push("its schedule names no time zone, and gets that of the machine that applies it".into());
    }
    match &definition.execution_type[..] {
        "SERIAL_DISCARD" => {}
        "SERIAL_WAIT" | "SERIAL_PRIORITY" => {
            schedule.set("overlap", "queue");
        }
        _ => {
            schedule.set("overlap", "allow").line_comment =
                Some("as in DolphinScheduler; `skip` keeps runs apart");
        }
    }
    if definition.execution_type == "SERIAL_PRIORITY" {
        notes.push("a new run used to stop the one before, and now waits for it".into());
    }
    if let Some(last) =
        day("startTime").filter(|&start| start > today).and_then(|start| start.yesterday().ok())
    {
        schedule.set("except", Node::list([format!("{today}..{last}")])).line_comment =
            Some("until its start");
    }
    if let Some(end) = day("endTime").filter(|end| end.year() - today.year() < NEVER_YEARS) {
        notes.push(format!("its schedule was to end on {end}; pause it then"));
    }
    file.set("schedule", Node::Map(schedule));
}

/// Returns the firings of the workflow's schedule, or the reason why it is not carried over.
pub fn calendar(definition: &Definition) -> Result<Calendar, String> {
    let rule = Rule::cron(&definition.schedule["crontab"].text(), Some(Dialect::Quartz))?;
    let timezone = Some(definition.zone_name()).filter(|zone| !zone.is_empty());
    let calendar = Schedule { timezone, ..Schedule::new(rule) }.calendar()?;
    if let Some(end) = day(definition, "endTime").filter(|&end| end < today()) {
        return Err(format!("it ended on {end}"));
    }
    if calendar.next_after(Timestamp::now()).is_none() {
        return Err("it has no firing left".into());
    }
    if definition.schedule["wasOffline"] == true {
        return Err("it was offline".into());
    }
    Ok(calendar)
}

fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

fn day(definition: &Definition, key: &str) -> Option<Date> {
    definition.schedule[key].text().get(..10)?.replace('/', "-").parse().ok()
}
