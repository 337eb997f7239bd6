//! The page that lists stored workflows.

use super::widgets::*;
use super::{Page, View, dependencies, links, picture, starts};
use crate::error::ApiError;
use crate::off_loop;
use crate::route::OPERATOR;
use finback_api::{RunsQuery, WorkflowStatus, WorkflowsQuery};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const RUNS_SHOWN: u32 = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkflowsFilter {
    find: Option<String>,
    tag: Option<String>,
    owner: Option<String>,
    page: Option<usize>,
    view: Option<Tab>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tab {
    Dependencies,
}

/// The workflow's tags and owner, each a link to all that have it.
pub fn labels(workflow: &WorkflowStatus) -> Markup {
    html! { @if !workflow.tags.is_empty() || workflow.owner.is_some() { span.tags {
        @for tag in &workflow.tags { a.tag href=(links::with_query("/workflows", [("tag", tag)])) { (tag) } }
        @if let Some(owner) = &workflow.owner { a.tag href=(links::with_query("/workflows", [("owner", owner)])) { "owner: " (owner) } }
    } } }
}

fn top(view: &View<(), WorkflowsFilter>) -> Markup {
    let is_list = view.query.view.is_none();
    html! {
        (heading("Workflows", html! { @if view.may(OPERATOR) { a.button.primary href="/new-workflow" { (icon("add")) "New workflow" } } }))
        (tabs("Views", [("List", "/workflows".into(), is_list), ("Dependencies", "/workflows?view=dependencies".into(), !is_list)]))
    }
}

async fn dependencies_page(
    view: &View<(), WorkflowsFilter>,
    all: Vec<WorkflowStatus>,
) -> Result<Page, ApiError> {
    let links = view.master.workflows.dependencies().await?;
    let standings = view.master.workflows.standings(Some(view.master.scope.project.clone())).await?;
    let failing =
        standings.into_iter().filter(|it| it.is_failing).map(|it| it.workflow.to_string()).collect();
    let find = view.query.find.clone();
    let picture = off_loop(move || dependencies::draw(&all, &failing, &links, find.as_deref())).await?;
    let body = html! {
        (top(view))
        section.card {
            form.filters data-soft {
                input type="hidden" name="view" value="dependencies";
                (search_field("find", "Find a workflow", view.query.find.as_deref()))
                .tools.muted { (picture::zoom_buttons()) }
            }
            (picture)
        }
    };
    Ok(Page::new("Dependencies", body))
}

pub async fn page(view: View<(), WorkflowsFilter>) -> Result<Page, ApiError> {
    let mut all = view.master.workflows.list().await?;
    if view.query.view.is_some() {
        return dependencies_page(&view, all).await;
    }
    let find = view.query.find.as_deref();
    let has_none = all.is_empty();
    let tags: BTreeSet<_> = all.iter().flat_map(|it| it.tags.clone()).collect();
    let owners: BTreeSet<_> = all.iter().filter_map(|it| it.owner.clone()).collect();
    let wanted =
        WorkflowsQuery { tag: Vec::from_iter(view.query.tag.clone()), owner: view.query.owner.clone() };
    all.retain(|it| {
        wanted.matches(it)
            && (matches(&it.name, find) || it.description.as_ref().is_some_and(|text| matches(text, find)))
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
                (labels(workflow))
            }
            td.wide { span.marks { @for run in runs.iter().rev() { a href=(links::run(run.id)) tabindex="-1" { (mark(run.state)) } } } }
            td { @match runs.first() {
                Some(run) => a.latest href=(links::run(run.id)) { (badge(run.state)) small { (relative(run.created_at)) } },
                None => span.muted { "Never run" },
            } }
            td.wide { (starts::brief(workflow)) }
            td { (starts::next_firing(workflow)) }
        }
    } };
    let body = html! {
        (top(&view))
        section.card {
            @if has_none {
                (empty("No workflow is stored yet. A stored one has versions, and can have a schedule.", command("finback apply nightly.yaml")))
            } @else {
                form.filters data-soft {
                    (search_field("find", "Find a workflow", find))
                    @if !tags.is_empty() { (choice("tag", "Any tag", view.query.tag.as_deref(), tags.iter().map(String::as_str))) }
                    @if !owners.is_empty() { (choice("owner", "Any owner", view.query.owner.as_deref(), owners.iter().map(String::as_str))) }
                    span.muted { (count(all.len(), "workflow")) }
                }
                @if shown.is_empty() { (empty("No workflow matches.", html! {})) } @else {
                    (table(&["Workflow", "-Recent runs", "Latest run", "-Starts", "Next"], rows))
                }
                (pager)
            }
        }
    };
    Ok(Page::new("Workflows", body))
}
