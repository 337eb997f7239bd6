//! What starts a stored workflow, and what holds it back, in lines.

use super::{count, printable};
use finback_api::{ScheduleStatus, TriggerSource, TriggerStatus, WorkflowStatus};
use finback_workflow::{Variables, format_duration};
use serde_json::json;
use std::time::Duration;

pub const TRIGGERS_OFF: &str = "its project keeps schedules and triggers off";

pub fn schedule_line(schedule: &ScheduleStatus, paused: bool) -> String {
    let next = match schedule.next.first() {
        _ if paused => "paused".into(),
        Some(next) => format!("next at {next}"),
        None => "it will not fire again".into(),
    };
    format!("schedule {} in {}{}; {next}", schedule.rule, schedule.timezone, with(&schedule.params))
}

pub fn trigger_line(TriggerStatus { on, condition, params }: &TriggerStatus) -> String {
    let details = match on {
        TriggerSource::Webhook { path, secret } => format!(" at POST {path}, by the secret {secret}"),
        TriggerSource::After { reruns, .. } => if *reruns { "" } else { ", but not for reruns" }.into(),
        TriggerSource::File { stable_seconds, .. } => {
            format!(", once unchanged for {}", format_duration(Duration::from_secs_f64(*stable_seconds)))
        }
    };
    let condition = condition.as_ref().map(|condition| format!(", if {condition}")).unwrap_or_default();
    printable(&format!("{}{details}{condition}{}", brief(on), with(params))).into()
}

pub fn brief(on: &TriggerSource) -> String {
    match on {
        TriggerSource::Webhook { .. } => "webhook".into(),
        TriggerSource::After { workflows, project, per, .. } => {
            let place = project.as_ref().map(|name| format!(" in the project {name}")).unwrap_or_default();
            match per {
                None => format!("after {}{place}", workflows.join(" or ")),
                Some(per) => format!("after each whole {} of {}{place}", per.name(), workflows.join(" and ")),
            }
        }
        TriggerSource::File { path, .. } => format!("files {path}"),
    }
}

pub fn lines(workflow: &WorkflowStatus) -> Vec<String> {
    let mut lines = Vec::new();
    if workflow.triggers_off && workflow.starts_by_itself() {
        lines.push(TRIGGERS_OFF.into());
    }
    for schedule in &workflow.schedules {
        lines.push(schedule_line(schedule, workflow.paused || workflow.triggers_off));
        if schedule.next.len() > 1 {
            lines.push(format!("  then {}", schedule.next[1..].join(", ")));
        }
        lines.push(format!("  overlap: {}, missed: {}", word(schedule.overlap), word(schedule.missed)));
    }
    for trigger in &workflow.triggers {
        lines.push(trigger_line(trigger));
        let TriggerSource::File { watchers, .. } = &trigger.on else { continue };
        if watchers.is_empty() {
            lines.push("  no connected worker watches for them".into());
        }
        for watcher in watchers {
            let fault = watcher.fault.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
            lines.push(printable(&format!("  watched by {}{fault}", watcher.worker)).into());
        }
    }
    if workflow.paused && workflow.schedules.is_empty() {
        lines.push("paused, so its events wait for `finback resume`".into());
    }
    if let Some(concurrency) = &workflow.concurrency {
        let key =
            concurrency.key.as_ref().map(|key| format!(" for each {}", printable(key))).unwrap_or_default();
        lines.push(format!(
            "{} at once{key}, then {}; {} queued",
            count(concurrency.limit, "run"),
            word(concurrency.then),
            concurrency.queued
        ));
    }
    lines.extend(workflow.next_deadline.as_ref().map(|time| format!("next deadline at {time}")));
    if workflow.owed > 0 {
        let awaited = if workflow.paused { "`finback resume`" } else { "an earlier run to end" };
        lines.push(format!("{} waiting for {awaited}", count(workflow.owed, "firing")));
    }
    if workflow.events_waiting > 0 {
        lines.push(format!("{} waiting to start a run", count(workflow.events_waiting, "event")));
    }
    for period in &workflow.periods {
        lines.push(format!("the period from {} is {}", period.start, printable(&period.reason)));
    }
    if let Some(more @ 1..) = (workflow.periods_waiting as usize).checked_sub(workflow.periods.len()) {
        lines.push(format!("and {}", count(more, "earlier period")));
    }
    lines
}

pub fn with(params: &Variables) -> String {
    let pairs: Vec<_> = params.iter().map(|(name, value)| format!("{name}={}", printable(value))).collect();
    if pairs.is_empty() { String::new() } else { format!(", with {}", pairs.join(" ")) }
}

fn word(choice: impl serde::Serialize) -> String {
    json!(choice).as_str().unwrap_or_default().to_owned()
}
