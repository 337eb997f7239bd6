//! A month of a workflow's days, and the firings of one of them.

use super::forms::{ButtonStyle, DialogButton, Form};
use super::links;
use super::widgets::*;
use crate::error::ApiError;
use finback_api::{CalendarQuery, DayStatus, FiringStatus, WorkflowStatus};
use finback_master::Handle;
use finback_workflow::schedule::time_zone;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde_json::json;

const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const FIRINGS_SHOWN: usize = 200;

/// Shows the month of the `chosen` day, which by default is today.
pub async fn month(
    master: &Handle,
    workflow: &WorkflowStatus,
    chosen: Option<Date>,
    may_operate: bool,
) -> Result<Markup, ApiError> {
    let zone = workflow.timezone.as_deref().and_then(|name| time_zone(name).ok()).unwrap_or(TimeZone::UTC);
    let chosen = chosen.unwrap_or_else(|| zone.to_datetime(Timestamp::now()).date());
    let first = chosen.first_of_month();
    let last = chosen.last_of_month();
    let read = |from, to, firings| {
        master
            .workflows
            .calendar(workflow.name.clone(), CalendarQuery { from: Some(from), to: Some(to), firings })
    };
    let days = read(first, last, false).await?;
    let firings = read(chosen, chosen, true).await?.pop().map(|day| day.firings).unwrap_or_default();

    let href = |date: Date| format!("{}?view=calendar&date={date}", links::workflow(&workflow.name));
    let holes: u32 = days.iter().map(|day| day.counts.failed + day.counts.missing + day.counts.stale).sum();
    let has_firings = !workflow.schedules.is_empty() || workflow.follows_others();
    let tools = html! { .actions {
        @if may_operate && holes > 0 && has_firings { (fill(workflow, &days, holes)) }
        @if let Ok(date) = first.yesterday() { a.button.small href=(href(date)) data-soft { "Earlier" } }
        @if let Ok(date) = last.tomorrow() { a.button.small href=(href(date)) data-soft { "Later" } }
    } };
    let dates =
        std::iter::successors(Some(first), |date| date.tomorrow().ok()).take_while(|&date| date <= last);
    let grid = html! { .month #calendar {
        @for name in WEEKDAYS { small { (name) } }
        @for _ in 0..first.weekday().to_monday_zero_offset() { span {} }
        @for date in dates { (cell(date, days.iter().find(|day| day.date == date), href(date), date == chosen)) }
    } };
    Ok(html! { .columns {
        .stack { (card(&first.strftime("%B %Y").to_string(), tools, grid)) (super::starts::waiting_periods(workflow)) }
        (card(&chosen.to_string(), html! { small { (workflow.timezone.as_deref().unwrap_or_default()) } }, list(firings)))
    } })
}

fn cell(date: Date, day: Option<&DayStatus>, href: String, is_chosen: bool) -> Markup {
    html! { @match day {
        Some(DayStatus { state, counts, .. }) => {
            a.day.(state_class(state)) href=(href) data-soft title={ (date) ": " (counts) } aria-current=[is_chosen.then_some("date")] {
                span { (date.day()) (icon(state_class(state))) }
                small.wide { (counts) }
                small.unseen { (state) }
            }
        }
        None => span.day.muted { (date.day()) },
    } }
}

fn list(mut firings: Vec<FiringStatus>) -> Markup {
    let omitted = firings.len().saturating_sub(FIRINGS_SHOWN);
    if omitted > 0 {
        firings.sort_by_key(|firing| firing.state);
    }
    let content = |firing: &FiringStatus| {
        html! {
            (mark(firing.state))
            span {
                (firing.scheduled_at.get(11..19).unwrap_or_default())
                @for (name, value) in &firing.params { " " span.tag { (name) "=" (clipped(value, 40)) } }
            }
            small { (sentence(firing.state.as_str())) }
        }
    };
    html! {
        @if firings.is_empty() { p.quiet { "It has no firing on this day." } }
        .rows #firings { @for firing in firings.iter().take(FIRINGS_SHOWN) { @match firing.run {
            Some(run) => a.row.tight href=(links::run(run)) { (content(firing)) },
            None => .row.tight { (content(firing)) },
        } } }
        @if omitted > 0 { p.quiet { "And " (number(omitted)) " more, of which none is worse." } }
    }
}

fn fill(workflow: &WorkflowStatus, days: &[DayStatus], holes: u32) -> Markup {
    let [from, to] = [days.first(), days.last()].map(|day| day.map(|day| day.date));
    let form = Form::post(format!("/api/v1{}/backfill", links::workflow(&workflow.name)));
    let form = form.body(json!({"missing": true, "from": from, "to": to})).done("The backfill has started.");
    let text = html! {
        p { "A backfill runs what is failed, missing or stale in this month, which now is " (count(holes, "firing")) "." }
        input type="hidden" name="key" data-random;
    };
    DialogButton::new("fill", "Fill the holes", ButtonStyle::Small)
        .icon("backfill")
        .dialog("Fill this month's holes?", form.asking("Start the backfill", ButtonStyle::Primary, text))
}
