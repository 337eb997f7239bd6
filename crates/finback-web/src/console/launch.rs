//! The dialogs that start runs of a stored workflow.

use super::forms::{
    ButtonStyle, Content, DialogButton, Form, checkbox, date_input, field, optional_field, text_area,
};
use super::links;
use finback_api::{TriggerSource, WorkflowStatus};
use finback_workflow::schedule::zone_name;
use finback_workflow::{ParamRule, ParamType, Variables, Workflow};
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde_json::json;
use std::collections::BTreeMap;

fn form(workflow: &str, verb: &str) -> Form {
    Form::post(format!("/api/v1{}/{verb}", links::workflow(workflow))).then("/runs/{id}")
}

/// A field for each parameter, filled from `given` or else with its default.
fn fields(
    params: &BTreeMap<String, Option<String>>,
    rules: &BTreeMap<String, ParamRule>,
    given: &Variables,
) -> Markup {
    html! {
        @for (name, default) in params {
            (param_field(name, &rules.get(name).cloned().unwrap_or_default(), given.get(name).or(default.as_ref())))
        }
        // The key makes a second click, or a repeat after a lost reply, start nothing.
        input type="hidden" name="key" data-random;
    }
}

fn param_field(name: &str, rule: &ParamRule, value: Option<&String>) -> Markup {
    let key = format!("params.{name}");
    let flags = ["true".to_owned(), "false".to_owned()];
    let choices =
        if rule.choices.is_empty() && rule.takes == ParamType::Boolean { &flags[..] } else { &rule.choices };
    let input = match rule.takes {
        _ if !choices.is_empty() => html! {
            select name=(key) required[value.is_none()] {
                @if value.is_none_or(|value| !choices.contains(value)) { option value="" { "Choose…" } }
                @for choice in choices { option value=(choice) selected[value == Some(choice)] { (choice) } }
            }
        },
        ParamType::Date => date_input(&key, value.and_then(|value| value.parse().ok()), true),
        // A field of the type `number` would round long ones.
        ParamType::Integer => {
            html! { input name=(key) value=[value] required pattern=r"\s*[+\-]?\d+\s*" title="A whole number" autocomplete="off"; }
        }
        ParamType::Number => {
            html! { input name=(key) value=[value] required inputmode="decimal" autocomplete="off"; }
        }
        _ => text_area(
            &key,
            value.map_or("", |value| value),
            if value.is_some() { Content::Preset } else { Content::Wanted },
        ),
    };
    let hints = [value.is_none().then_some("Required"), rule.description.as_deref()];
    let hint = hints.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    field(name, Some(hint.as_str()).filter(|hint| !hint.is_empty()), input)
}

fn no_cache() -> Markup {
    checkbox("no_cache", "Reuse nothing from the cache")
}

/// The parameters that no schedule or source fills for a backfill.
fn unfilled_params(workflow: &WorkflowStatus) -> BTreeMap<String, Option<String>> {
    let afters = workflow.triggers.iter().filter(|trigger| matches!(trigger.on, TriggerSource::After { .. }));
    let filled: Vec<_> =
        workflow.schedules.iter().map(|it| &it.params).chain(afters.map(|it| &it.params)).collect();
    let mut params = workflow.params.clone();
    params.retain(|name, _| !filled.iter().any(|values| values.contains_key(name)));
    params
}

fn zone_of(workflow: &WorkflowStatus) -> String {
    match &workflow.timezone {
        Some(zone) => zone.clone(),
        None => zone_name(&TimeZone::system())
            .map_or("the master's zone".into(), |name| format!("{name}, the master's zone")),
    }
}

pub fn start(workflow: &WorkflowStatus) -> Markup {
    let hint = format!("Leave it empty for now. In {}.", zone_of(workflow));
    let time = html! { input type="datetime-local" name="at" max="9999-12-31T23:59" data-optional; };
    let content = html! {
        (fields(&workflow.params, &workflow.param_rules, &Variables::new()))
        (field("For the time", Some(&hint), time))
        @if workflow.uses_cache { (no_cache()) }
    };
    let form = form(&workflow.name, "start").asking("Start the run", ButtonStyle::Primary, content);
    let button = DialogButton::new("start", "Start", ButtonStyle::Primary).icon("start");
    button.dialog(&format!("Start {}", workflow.name), form)
}

pub fn backfill(workflow: &WorkflowStatus) -> Markup {
    let unit = if !workflow.schedules.is_empty() || workflow.follows_others() { "firing" } else { "day" };
    let content = html! {
        p { "One run for each " (unit) " in the range, oldest first. Both days are included, in " (zone_of(workflow)) "." }
        .pair {
            (field("From", None, date_input("from", None, true)))
            (field("To", None, date_input("to", None, true)))
        }
        (field("Runs at once", None, html! { input type="number" name="parallel" value="1" min="1" max="1000" required; }))
        (optional_field("From the task", "from_task", None, Some("Optional. Each firing's run then goes on from this task, and keeps what is above it.")))
        (checkbox("missing", "Only what is missing, failed or stale"))
        (checkbox("no_downstream", "Start no workflow that runs after this one"))
        @if workflow.uses_cache { (no_cache()) }
        (fields(&unfilled_params(workflow), &workflow.param_rules, &Variables::new()))
    };
    let form = form(&workflow.name, "backfill").asking("Start the backfill", ButtonStyle::Primary, content);
    let button = DialogButton::new("backfill", "Backfill", ButtonStyle::Ordinary).icon("backfill");
    button.dialog(&format!("Backfill {}", workflow.name), form)
}

/// Starts the `latest` version with what an earlier run had: its parameters, and the time `at` on the day `date`.
pub fn again(latest: &Workflow, params: &Variables, at: &str, date: jiff::civil::Date) -> Markup {
    let mut kept = params.clone();
    kept.retain(|name, _| latest.params.contains_key(name));
    let content = html! {
        p { "A new run of the latest version starts, for " (date) ". All of its tasks run" @if latest.has_cached_tasks() { ", unless they are cached" } "." }
        @for name in params.keys().filter(|&name| !kept.contains_key(name)) {
            p { "That version has no parameter " code { (name) } " any more." }
        }
        (fields(&latest.params, &latest.param_rules, &kept))
        @if latest.uses_cache() { (no_cache()) }
    };
    let form = form(&latest.name.local, "start").body(json!({"params": kept, "at": at}));
    let button = DialogButton::new("again", "Run again", ButtonStyle::Ordinary).icon("start");
    button.dialog(
        &format!("Run {} again?", latest.name),
        form.asking("Start the run", ButtonStyle::Primary, content),
    )
}
