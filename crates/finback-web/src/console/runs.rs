//! The page that lists runs.

use super::forms::date_input;
use super::widgets::*;
use super::{Page, View, links, selection};
use crate::error::ApiError;
use crate::route::OPERATOR;
use finback_api::{RunSummary, RunsQuery};
use finback_core::{RunId, RunState, Trigger};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};

const PAGE: usize = 50;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunsFilter {
    find: Option<String>,
    workflow: Option<String>,
    state: Option<RunState>,
    trigger: Option<Trigger>,
    /// The day that a run is for.
    date: Option<jiff::civil::Date>,
    failing: Option<bool>,
    before: Option<RunId>,
}

pub async fn page(view: View<(), RunsFilter>) -> Result<Page, ApiError> {
    let may_steer = view.may(OPERATOR);
    let View { master, query: filter, .. } = view;
    let RunsFilter { find, workflow, state, trigger, date, failing, before } = filter.clone();
    let limit = Some(PAGE as u32 + 1);
    let query =
        RunsQuery { find, workflow, state, trigger, date, failing, before, limit, ..RunsQuery::default() };
    let mut runs = master.runs.list(query).await?;
    let from = |before| links::with_query("/runs", RunsFilter { before, ..filter.clone() });
    let older = (runs.len() > PAGE).then(|| ("Older", from(Some(runs[PAGE - 1].id))));
    runs.truncate(PAGE);
    master.runs.tell_apart(&mut runs).await;
    let failing = master.runs.failing_among(runs.iter().map(|run| run.id).collect()).await?;
    let mut names = master.runs.workflow_names().await?;
    names.extend(filter.workflow.clone());

    let body = html! {
        (heading("Runs", html! {}))
        section.card {
            (filters(&filter, &names))
            @if !runs.is_empty() {
                (wide_table(&runs, may_steer.then_some(&failing)))
            } @else if filter != RunsFilter::default() {
                (empty("No run matches.", html! { a href="/runs" { "Show all runs" } }))
            } @else {
                (empty("Nothing has run yet. Try a command:", command("finback exec -- uname -a")))
            }
            (pager(before.map(|_| ("Newest", from(None))), older))
            @if may_steer { (selection::toolbar()) }
        }
    };
    Ok(Page::new("Runs", body))
}

fn filters(filter: &RunsFilter, names: &BTreeSet<String>) -> Markup {
    let workflows = names.iter().map(|name| (name.as_str(), name));
    let states = RunState::ALL.iter().map(|it| it.as_str());
    let triggers = Trigger::ALL.iter().map(|&it| (it.as_str(), trigger_name(it)));
    html! {
        form.filters data-soft {
            (search_field("find", "Find any text", filter.find.as_deref()))
            (labelled_choice("workflow", "Any workflow", filter.workflow.as_deref(), workflows))
            (choice("state", "Any state", filter.state.map(RunState::as_str), states))
            (labelled_choice("trigger", "Any trigger", filter.trigger.map(Trigger::as_str), triggers))
            label.inline { "For" (date_input("date", filter.date, false)) }
            label.inline { input type="checkbox" name="failing" value="true" checked[filter.failing == Some(true)]; "Still failing" }
            @if (RunsFilter { before: None, ..filter.clone() }) != RunsFilter::default() { a href="/runs" { "Clear" } }
        }
    }
}

/// With `failing`, which holds the runs that can be dismissed, each row has a box to select it.
fn wide_table(runs: &[RunSummary], failing: Option<&HashSet<RunId>>) -> Markup {
    let rows = html! { @for run in runs {
        tr id={ "run-" (run.id) } {
            @if let Some(failing) = failing { td.picks { (selection::run_box(run, failing.contains(&run.id))) } }
            td.main { (run_link(run)) " " span.id.wide { (run.id) } (failure(run)) }
            td { (badge(run.state)) }
            td.wide { (progress(&run.counts)) }
            td.wide { span.brief { (trigger(run)) } }
            td { (relative(run.created_at)) }
            td.wide { (took(run)) }
        }
    } };
    let first = html! { @if failing.is_some() { th.picks scope="col" { (selection::all_box()) } } };
    table_with(first, &["Run", "State", "-Tasks", "-Trigger", "Started", "-Took"], rows)
}

/// The runs of one workflow, where there is little room.
pub fn narrow_table(runs: &[RunSummary]) -> Markup {
    let rows = html! { @for run in runs {
        tr id={ "run-" (run.id) } {
            td.main { a.name href=(links::run(run.id)) { (trigger(run)) } (subject(run)) (failure(run)) }
            td { (badge(run.state)) }
            td { (relative(run.created_at)) }
            td.wide { (took(run)) }
        }
    } };
    table(&["Run", "State", "Started", "-Took"], rows)
}

fn failure(run: &RunSummary) -> Markup {
    html! { @if let Some(failure) = &run.failure {
        small { code { (failure.task) } @if let Some(item) = &failure.item { " " (item) } ": " (prose(&clipped(&failure.reason, 120))) }
    } }
}
