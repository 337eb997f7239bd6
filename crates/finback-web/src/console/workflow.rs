//! The page of one workflow: its runs, its schedule, and the ways to start it.

use super::forms::{ButtonStyle, DialogButton, Form};
use super::outline::Outline;
use super::widgets::*;
use super::{
    Page, View, alerts, backfills, calendar, events, history, launch, links, picture, runs, source, starts,
};
use crate::error::ApiError;
use crate::off_loop;
use crate::route::OPERATOR;
use finback_api::{Dependants, EventsQuery, RunSummary, RunsQuery, WorkflowStatus};
use finback_core::{EventId, EventState};
use finback_workflow::{Graph, Workflow};
use jiff::civil::Date;
use maud::{Markup, html};
use serde::Deserialize;
use std::sync::Arc;

const RUNS_IN_GRID: u32 = 25;
const RUNS_LISTED: usize = 10;
const WARNINGS_SHOWN: usize = 3;

#[derive(Clone, Deserialize)]
pub struct WorkflowQuery {
    #[serde(default)]
    view: Tab,
    version: Option<u32>,
    /// The version to compare with. Default: the one before.
    base: Option<u32>,
    /// The calendar's day.
    date: Option<Date>,
    event: Option<EventId>,
    state: Option<EventState>,
    before: Option<EventId>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tab {
    #[default]
    Runs,
    Calendar,
    Events,
    Graph,
    Source,
    Changes,
}

pub async fn page(view: View<String, WorkflowQuery>) -> Result<Page, ApiError> {
    let master = &view.master;
    let name = &view.path;
    let WorkflowQuery { view: tab, version, base, date, event, state, before } = view.query.clone();
    let found = master.workflows.status(name.clone()).await;
    let query = RunsQuery {
        workflow: Some(name.clone()),
        stored: found.is_ok().then_some(true),
        limit: Some(RUNS_IN_GRID),
        ..RunsQuery::default()
    };
    let runs = master.runs.list(query).await?;
    // A name that is not stored still has a page if files of that name were submitted.
    let stored = match found {
        Err(error) if error.is_not_found() && !runs.is_empty() => None,
        found => Some(found?),
    };
    let definition = match stored {
        Some(_) => {
            let latest = master.workflows.definition(name).await?;
            Some(history::Stored { workflow: latest.workflow, version: latest.version })
        }
        None => None,
    };

    let content = match &definition {
        _ if let Some(workflow) = stored.as_ref().filter(|_| tab == Tab::Calendar) => {
            calendar::month(master, workflow, date, view.may(OPERATOR)).await?
        }
        _ if tab == Tab::Events => {
            let query = EventsQuery { workflow: Some(name.clone()), state, before, limit: None };
            events::list(master, query, event, view.may(OPERATOR) && stored.is_some()).await?
        }
        Some(definition) if tab == Tab::Graph => graph(definition.workflow.clone()).await?,
        Some(definition) if tab != Tab::Runs => {
            let number = version.unwrap_or(definition.version);
            let wanted = source::Wanted { number, base, wants_changes: tab == Tab::Changes };
            source::versions(master, name, wanted, view.may(OPERATOR)).await?
        }
        _ => overview(&view, stored.as_ref(), definition.as_ref(), runs).await?,
    };
    let here = links::workflow(name);
    let mut views = vec![
        ("Runs", here.clone(), tab == Tab::Runs),
        ("Calendar", format!("{here}?view=calendar"), tab == Tab::Calendar),
        ("Graph", format!("{here}?view=graph"), tab == Tab::Graph),
        ("Source and versions", format!("{here}?view=source"), matches!(tab, Tab::Source | Tab::Changes)),
    ];
    if tab == Tab::Events || stored.as_ref().is_some_and(|workflow| !workflow.triggers.is_empty()) {
        views.insert(2, ("Events", format!("{here}?view=events"), tab == Tab::Events));
    }
    let warnings = match definition {
        Some(definition) => master.workflows.warnings(definition.workflow).await?,
        None => Vec::new(),
    };
    let dependants = match &stored {
        Some(_) if view.may(OPERATOR) => master.workflows.dependants(name.to_owned()).await?,
        _ => Dependants::default(),
    };
    let body = html! {
        nav.crumbs aria-label="Breadcrumb" { a href="/workflows" { "Workflows" } }
        header.heading {
            h1 { (name) }
            @if stored.as_ref().is_some_and(|it| it.paused) { (badge("paused")) }
            .actions { @if let Some(workflow) = stored.as_ref().filter(|_| view.may(OPERATOR)) { (actions(workflow, &dependants)) } }
        }
        @if let Some(workflow) = &stored {
            p.lead {
                @if let Some(text) = &workflow.description { (clipped(text.trim(), 1000)) " · " }
                "Version " (workflow.version) " · " (count(workflow.tasks, "task"))
                @if let Some(origin) = &workflow.origin { " · From " code { (clipped(&origin.path, 100)) } " in " (clipped(&origin.source, 100)) }
                (super::workflows::labels(workflow))
            }
            @if workflow.triggers_off && workflow.starts_by_itself() {
                p.banner { (icon("paused")) span { "Its " a href="/project" { "project" } " keeps schedules and triggers off, so it runs only when started." } }
            }
            @for warning in warnings.iter().take(WARNINGS_SHOWN) { p.banner { (icon("lost")) span { (prose(&sentence(warning))) } } }
            (tabs("Views", views))
        } @else {
            p.lead { "No workflow of this name is stored. " code { "finback apply" } " stores one, so that it can be scheduled and started here." }
        }
        (content)
    };
    Ok(Page::new(name, body))
}

/// The first tab: the runs, and beside them how the workflow is set up.
async fn overview(
    view: &View<String, WorkflowQuery>,
    stored: Option<&WorkflowStatus>,
    definition: Option<&history::Stored>,
    mut runs: Vec<RunSummary>,
) -> Result<Markup, ApiError> {
    let may_operate = view.may(OPERATOR);
    let backfills = backfills::list(&view.master, &view.path, may_operate).await?;
    let grid = match definition {
        Some(definition) if runs.is_empty() => graph(definition.workflow.clone()).await?,
        _ => history::grid(&view.master, definition, &runs).await?,
    };
    runs.truncate(RUNS_LISTED);
    view.master.runs.tell_apart(&mut runs).await;
    let all = links::with_query("/runs", [("workflow", &view.path)]);
    Ok(html! {
        div.columns[stored.is_some()] {
            .stack {
                @if let Some(workflow) = stored { (starts::waiting_periods(workflow)) }
                (backfills)
                @if runs.is_empty() {
                    section.card { (empty("It has not run yet.", html! { @if may_operate { "Use Start to run it now." } })) }
                    (grid)
                } @else {
                    (grid)
                    (card("Latest runs", html! { a href=(all) { "All its runs" } }, runs::narrow_table(&runs)))
                }
            }
            @if let Some((workflow, definition)) = stored.zip(definition) {
                .stack { (starts::cards(workflow)) (parameters(workflow)) (alerts::of_workflow(&definition.workflow, may_operate)) }
            }
        }
    })
}

async fn graph(workflow: Arc<Workflow>) -> Result<Markup, ApiError> {
    let picture = off_loop(move || {
        let outline = Outline::new(&workflow, &Graph::new(&workflow.tasks), picture::MAX_NODES);
        picture::draw(&workflow, &outline, None, |node| {
            let detail = match outline.nodes[node].tasks[..] {
                [task] => clipped(&workflow.task(task).action.headline(), 16),
                ref tasks => count(tasks.len(), "task"),
            };
            picture::NodeContent { state: "waiting", detail, counts: None, href: None }
        })
    });
    Ok(
        html! { section.card.stage { header { h2 { "Graph" } .tools { (picture::zoom_buttons()) } } (picture.await?) } },
    )
}

fn actions(workflow: &WorkflowStatus, dependants: &Dependants) -> Markup {
    let api = format!("/api/v1{}", links::workflow(&workflow.name));
    html! {
        (launch::start(workflow))
        (launch::backfill(workflow))
        @if workflow.paused {
            (Form::post(format!("{api}/resume")).button("Resume", Some("start"), ButtonStyle::Ordinary))
        } @else if workflow.starts_by_itself() {
            (Form::post(format!("{api}/pause")).button("Pause", Some("pause"), ButtonStyle::Ordinary))
        }
        a.button href={ (links::workflow(&workflow.name)) "/edit" } { (icon("edit")) "Edit" }
        (Form::new("DELETE", &api).then("/workflows").confirmed(
            DialogButton::new("delete", "Delete", ButtonStyle::Ordinary).icon("delete"),
            &format!("Delete {}?", workflow.name),
            "Delete the workflow",
            html! {
                "Its schedules and triggers stop, and all its versions are deleted. Its runs stay."
                @for warning in dependants.warnings() { br; strong { (sentence(&warning)) } }
            },
        ))
    }
}

fn parameters(workflow: &WorkflowStatus) -> Markup {
    let list = html! { dl.facts { @for (name, default) in &workflow.params {
        dt { (name) }
        dd { @match default { Some(value) => code { (clipped(value, 200)) }, None => span.muted { "Required" } } }
    } } };
    html! { @if !workflow.params.is_empty() { (card("Parameters", html! {}, list)) } }
}
