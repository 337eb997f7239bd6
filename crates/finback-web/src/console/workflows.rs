//! The page that lists stored workflows.

use super::widgets::*;
use super::{Page, View, links, workflow};
use crate::error::ApiError;
use crate::route::OPERATOR;
use finback_api::RunsQuery;
use maud::html;
use serde::{Deserialize, Serialize};

const RUNS_SHOWN: u32 = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkflowsFilter {
    find: Option<String>,
    page: Option<usize>,
}

pub async fn page(view: View<(), WorkflowsFilter>) -> Result<Page, ApiError> {
    let mut all = view.master.workflows.list().await?;
    let find = view.query.find.as_deref();
    let has_none = all.is_empty();
    all.retain(|it| {
        matches(&it.name, find) || it.description.as_ref().is_some_and(|text| matches(text, find))
    });
    let href =
        |page| links::with_query("/workflows", WorkflowsFilter { page: Some(page), ..view.query.clone() });
    let (shown, pager) = paged(&all, view.query.page, href);
    let mut histories = Vec::new();
    for workflow in shown {
        let query = RunsQuery {
            workflow: Some(workflow.name.clone()),
            stored: Some(true),
            limit: Some(RUNS_SHOWN),
            ..RunsQuery::default()
        };
        histories.push(view.master.runs.list(query).await?);
    }

    let rows = html! { @for (workflow, runs) in shown.iter().zip(&histories) {
        tr {
            td.main {
                a.name href=(links::workflow(&workflow.name)) { (workflow.name) }
                @if let Some(text) = &workflow.description { small { (clipped(text, 120)) } }
            }
            td.wide { span.marks { @for run in runs.iter().rev() { a href=(links::run(run.id)) tabindex="-1" { (mark(run.state)) } } } }
            td { @match runs.first() {
                Some(run) => a.latest href=(links::run(run.id)) { (badge(run.state)) small { (relative(run.created_at)) } },
                None => span.muted { "Never run" },
            } }
            td.wide { @match &workflow.schedule {
                Some(schedule) => { code { (schedule.rule) } small { (schedule.timezone) } }
                None => span.muted { "None" },
            } }
            td { (workflow::next_firing(workflow)) }
        }
    } };
    let body = html! {
        (heading("Workflows", html! { @if view.may(OPERATOR) { a.button.primary href="/new-workflow" { (icon("add")) "New workflow" } } }))
        section.card {
            @if has_none {
                (empty("No workflow is stored yet. A stored one has versions, and can have a schedule.", command("finback apply nightly.yaml")))
            } @else {
                form.filters data-soft { (search_field("find", "Find a workflow", find)) span.muted { (count(all.len(), "workflow")) } }
                @if shown.is_empty() { (empty("No workflow matches.", html! {})) } @else {
                    (table(&["Workflow", "-Recent runs", "Latest run", "-Schedule", "Next"], rows))
                }
                (pager)
            }
        }
    };
    Ok(Page::new("Workflows", body))
}
