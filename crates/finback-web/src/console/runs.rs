//! The page that lists runs.

use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use finback_api::{RunSummary, RunsQuery};
use finback_core::{RunId, RunState, Trigger};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

const PAGE: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
pub struct RunsFilter {
    workflow: Option<String>,
    state: Option<RunState>,
    trigger: Option<Trigger>,
    /// The day that a run is for.
    date: Option<jiff::civil::Date>,
    before: Option<RunId>,
}

pub async fn page(View { master, query: filter, .. }: View<(), RunsFilter>) -> Result<Page, ApiError> {
    let RunsFilter { workflow, state, trigger, date, before } = filter.clone();
    let is_filtered = workflow.is_some() || state.is_some() || trigger.is_some() || date.is_some();
    let query =
        RunsQuery { workflow, state, trigger, date, before, limit: Some(PAGE as u32 + 1), stored: None };
    let mut runs = master.runs.list(query).await?;
    let standings = master.workflows.standings().await?;
    let from = |before| links::with_query("/runs", RunsFilter { before, ..filter.clone() });
    let older = (runs.len() > PAGE).then(|| ("Older", from(Some(runs[PAGE - 1].id))));
    runs.truncate(PAGE);
    let mut names: Vec<_> =
        standings.iter().map(|it| it.workflow.as_str()).chain(filter.workflow.as_deref()).collect();
    names.sort_unstable();
    names.dedup();

    let triggers = Trigger::ALL.iter().map(|&it| (it.as_str(), trigger_name(it)));
    let body = html! {
        (heading("Runs", html! {}))
        section.card {
            form.filters data-soft {
                select name="workflow" aria-label="Workflow" {
                    option value="" { "Any workflow" }
                    @for name in names { option value=(name) selected[filter.workflow.as_deref() == Some(name)] { (name) } }
                }
                (choice("state", "Any state", state.map(RunState::as_str), RunState::ALL.iter().map(|it| it.as_str())))
                (labelled_choice("trigger", "Any trigger", trigger.map(Trigger::as_str), triggers))
                label.inline { "For" input type="date" name="date" value=[date]; }
                @if is_filtered { a href="/runs" { "Clear" } }
            }
            @if !runs.is_empty() {
                (run_table(&runs))
            } @else if is_filtered || before.is_some() {
                (empty("No run matches.", html! { a href="/runs" { "Show all runs" } }))
            } @else {
                (empty("Nothing has run yet. Try a command:", command("finback exec -- uname -a")))
            }
            (pager(before.map(|_| ("Newest", from(None))), older))
        }
    };
    Ok(Page::new("Runs", body))
}

pub fn run_table(runs: &[RunSummary]) -> Markup {
    let rows = html! { @for run in runs {
        tr id={ "run-" (run.id) } {
            td.main {
                (run_link(run)) " " span.id.wide { (run.id) }
                @if let Some(failure) = &run.failure { small { code { (failure.task) } ": " (prose(&clipped(&failure.reason, 120))) } }
            }
            td { (badge(run.state)) }
            td.wide { (progress(&run.counts)) }
            td.wide { (trigger(run)) }
            td { (relative(run.created_at)) }
            td.wide { (took(run)) }
        }
    } };
    table(&["Run", "State", "-Tasks", "-Trigger", "Started", "-Took"], rows)
}
