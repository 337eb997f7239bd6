//! What starts a workflow: its schedules and triggers, and the periods that wait.

use super::links;
use super::widgets::*;
use finback_api::{ScheduleStatus, TriggerSource, TriggerStatus, WorkflowStatus};
use finback_workflow::schedule::{Missed, Overlap};
use finback_workflow::{AtLimit, Variables, format_duration};
use jiff::Timestamp;
use maud::{Markup, html};
use std::time::Duration;

const FIRINGS_SHOWN: usize = 5;
const SKIPS_SHOWN: usize = 5;

pub fn next_firing(workflow: &WorkflowStatus) -> Markup {
    html! { @if workflow.paused { (badge("paused")) } @else if workflow.triggers_off && workflow.starts_by_itself() { span.muted { "Off" } } @else if let Some(next) = workflow.next_firing() { (relative(next)) } }
}

/// The first thing that starts it, for a list.
pub fn brief(workflow: &WorkflowStatus) -> Markup {
    let others = (workflow.schedules.len() + workflow.triggers.len()).saturating_sub(1);
    html! {
        @match (workflow.schedules.first(), workflow.triggers.first().map(|trigger| &trigger.on)) {
            (Some(schedule), _) => { code { (schedule.rule) } small { (schedule.timezone) } }
            (_, Some(TriggerSource::Webhook { .. })) => "By webhook",
            (_, Some(TriggerSource::After { workflows, .. })) => { "After " (clipped(&workflows.join(", "), 30)) }
            (_, Some(TriggerSource::File { path, .. })) => code { (clipped(path, 30)) },
            (None, None) => span.muted { "By hand" },
        }
        @if others > 0 { small { "and " (count(others, "other way")) } }
    }
}

pub fn cards(workflow: &WorkflowStatus) -> Markup {
    let hint = html! { p.quiet { span {
        "It runs only when started. To change that, add " code { "triggers" } " or a line such as " code { "schedule: \"0 2 * * *\"" } "."
    } } };
    html! {
        @if !workflow.starts_by_itself() { (card("Schedule", html! {}, hint)) }
        @if !workflow.schedules.is_empty() { (card("Schedule", html! {}, schedules(workflow))) }
        @if !workflow.triggers.is_empty() { (card("Triggers", html! {}, triggers(workflow))) }
        @if workflow.concurrency.is_some() || workflow.next_deadline.is_some() { (card("Limits", html! {}, limits(workflow))) }
    }
}

pub fn waiting_periods(workflow: &WorkflowStatus) -> Markup {
    let rows = html! { .rows #periods { @for period in &workflow.periods {
        .row { (mark("waiting")) span {
            b { (period.start.get(..16).unwrap_or_default().replace('T', " ").trim_end_matches(" 00:00")) }
            small { (prose(&sentence(&period.reason))) }
        } }
    } } };
    let more =
        workflow.periods_waiting as usize - workflow.periods.len().min(workflow.periods_waiting as usize);
    html! { @if !workflow.periods.is_empty() {
        (card("Periods that wait", html! { @if more > 0 { small { "and " (number(more)) " earlier" } } }, rows))
    } }
}

fn schedules(workflow: &WorkflowStatus) -> Markup {
    let next = workflow.schedules.iter().flat_map(|schedule| &schedule.next);
    let mut next: Vec<Timestamp> = next.filter_map(|time| time.parse().ok()).collect();
    next.sort();
    html! {
        @for ScheduleStatus { rule, timezone, overlap, missed, params, .. } in &workflow.schedules { dl.facts {
            dt { "Rule" } dd { code { (rule) } }
            dt { "Zone" } dd { (timezone) }
            dt { "On overlap" } dd { (match overlap { Overlap::Skip => "Skip", Overlap::Queue => "Queue", Overlap::Allow => "Run anyway" }) }
            dt { "If missed" } dd { (match missed { Missed::Latest => "Run the latest", Missed::Skip => "Skip", Missed::All => "Run all" }) }
            (filled(params))
        } }
        @if workflow.owed > 0 { dl.facts { dt { "In line" } dd { (count(workflow.owed, "firing")) } } }
        h3 { "Next firings" }
        @if workflow.paused { p.quiet { "None while it is paused." } }
        .rows { @for &time in next.iter().take(FIRINGS_SHOWN) {
            .row.tight { span { (date_time(time)) } small { (relative(time)) } }
        } }
        @if !workflow.skipped.is_empty() {
            h3 { "Skipped firings" }
            .rows { @for skipped in workflow.skipped.iter().rev().take(SKIPS_SHOWN) {
                .row { (mark("skipped")) span {
                    (date_time(skipped.first))
                    @if skipped.first != skipped.last { " to " (date_time(skipped.last)) }
                    small { @if let Some(amount @ 2..) = skipped.count { (count(amount, "firing")) ": " } (prose(&skipped.reason)) }
                } }
            } }
        }
    }
}

fn triggers(workflow: &WorkflowStatus) -> Markup {
    html! {
        @for TriggerStatus { on, condition, params } in &workflow.triggers { dl.facts {
            (source(on))
            @if let Some(condition) = condition { dt { "If" } dd { code { (clipped(condition, 300)) } } }
            (filled(params))
        } }
        @if workflow.events_waiting > 0 { dl.facts { dt { "In line" } dd { (count(workflow.events_waiting, "event")) } } }
    }
}

fn source(on: &TriggerSource) -> Markup {
    html! { @match on {
        TriggerSource::Webhook { path, secret } => {
            dt { "Webhook" } dd { code { "POST " (path) } }
            dt { "Secret" } dd { a href="/secrets" { (secret) } }
        }
        TriggerSource::After { workflows, project, per, reruns } => {
            dt { "After" } dd { span.tags { @for name in workflows { @match project { Some(other) => span { (other) "/" (name) }, None => a href=(links::workflow(name)) { (name) } } } } }
            dt { "Runs for" } dd {
                @match per { Some(per) => { "Each whole " (per.name()) }, None => "Each success" }
                @if !reruns { ", but no rerun" }
            }
        }
        TriggerSource::File { path, stable_seconds, watchers, .. } => {
            dt { "Files" } dd { code { (path) } }
            dt { "Stable for" } dd { (format_duration(Duration::from_secs_f64(*stable_seconds))) }
            dt { "Watched by" } dd {
                @if watchers.is_empty() { span.word.doubtful { "No worker" } }
                @for watcher in watchers.iter().take(FIRINGS_SHOWN) {
                    div { (watcher.worker) @if let Some(fault) = &watcher.fault { ": " span.word.doubtful { (fault) } } }
                }
            }
        }
    } }
}

fn filled(params: &Variables) -> Markup {
    html! { @for (name, value) in params { dt { code { (name) } } dd { code { (clipped(value, 200)) } } } }
}

fn limits(workflow: &WorkflowStatus) -> Markup {
    html! { dl.facts {
        @if let Some(concurrency) = &workflow.concurrency {
            dt { "At once" } dd { (count(concurrency.limit, "run")) @if let Some(key) = &concurrency.key { " for each " code { (key) } } }
            dt { "Further runs" } dd { (match concurrency.then { AtLimit::Queue => "Queue", AtLimit::Skip => "Are skipped", AtLimit::Replace => "Replace the oldest" }) }
            @if concurrency.queued > 0 { dt { "In line" } dd { (count(concurrency.queued, "run")) } }
        }
        @if let Some(Ok(time)) = workflow.next_deadline.as_ref().map(|time| time.parse()) { dt { "Next deadline" } dd { (date_time(time)) } }
    } }
}
