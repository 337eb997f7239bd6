//! The page that lists projects, where a cluster admin adds, binds and caps them.

use super::forms::{ButtonStyle, DialogButton, Form, checkbox, field, list_field, text_field};
use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use crate::route::Access;
use finback_api::{ProjectSummary, RunAs};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Serialize, Deserialize)]
pub struct ProjectsFilter {
    find: Option<String>,
    page: Option<usize>,
}

pub async fn page(view: View<(), ProjectsFilter>) -> Result<Page, ApiError> {
    let mut all = view.master.projects.list(view.caller.rights.clone()).await?;
    let find = view.query.find.as_deref();
    all.retain(|project| matches(project.name.as_str(), find));
    let href =
        |page| links::with_query("/projects", ProjectsFilter { page: Some(page), ..view.query.clone() });
    let (shown, pager) = paged(&all, view.query.page, href);
    let rows = html! { @for project in shown { tr id=(id("project", project.name.as_str())) {
        td.main {
            a.name href=(links::in_project(&project.name, "/")) { (project.name) }
            @if !project.triggers { small { "Schedules and triggers are off" } }
        }
        td { (sentence(project.role.as_str())) }
        td { (tasks(project)) }
        td.wide { (sentence(&project.run_as.to_string())) }
    } } };
    let fields = html! {
        (text_field("Name", "name", Some("Letters, digits, - and _.")))
        @if !view.master.scope.projects.are_several() { (checkbox("force", "Even if a worker must then stop taking the tasks of default")) }
    };
    let form = Form::post("/api/v1/projects").then("~/projects/{name}/project").asking(
        "Add the project",
        ButtonStyle::Primary,
        fields,
    );
    Ok(listing(
        "Projects",
        html! { @if view.may(Access::Cluster) { (DialogButton::new("add", "Add a project", ButtonStyle::Primary).icon("add").dialog("Add a project", form)) } },
        html! { "Each has its own workflows, runs, secrets, pools, alerts and members." },
        html! {
            form.filters data-soft { (search_field("find", "Find a project", find)) span.muted { (count(all.len(), "project")) } }
            @if shown.is_empty() { (empty("No project matches.", html! {})) } @else { (table(&["Project", "Your role", "Tasks on workers", "-They run"], rows)) }
            (pager)
        },
    ))
}

pub fn tasks(project: &ProjectSummary) -> Markup {
    html! { @match project.max_tasks { Some(cap) => (meter(project.tasks, cap)), None => (number(project.tasks)) } }
}

/// A cluster admin's buttons for one project.
pub fn limit_buttons(project: &ProjectSummary) -> Markup {
    let patch = || Form::new("PATCH", format!("/api/v1/projects/{}", project.name));
    let bind = |kind: &str| patch().body(json!({"run_as": {"kind": kind}}));
    let users = if let RunAs::Users { users } = &project.run_as { &users[..] } else { &[] };
    let users = list_field(
        "System users",
        "run_as.users",
        users,
        Some("A task runs as the first, unless its user names another."),
    );
    let cap = html! { input type="number" name="max_tasks" value=(project.max_tasks.unwrap_or(0)) min="0" max=(u32::MAX) required; };
    html! {
        (DialogButton::new("cap", "Set a cap", ButtonStyle::Small)
            .dialog("The project's cap", patch().asking("Save", ButtonStyle::Primary, field("Tasks on workers at once", Some("0 lifts the cap."), cap))))
        (DialogButton::new("bind-users", "Bind to users", ButtonStyle::Small)
            .dialog("Bind the project to system users", bind("users").asking("Save", ButtonStyle::Primary, users)))
        @if !matches!(project.run_as, RunAs::Containers {}) {
            (bind("containers").confirmed(
                DialogButton::new("bind-containers", "Bind to containers", ButtonStyle::Small),
                "Bind the project to containers?",
                "Bind it",
                html! { "Shared workers then take only those of its tasks that have an " code { "image" } "." },
            ))
        }
        @if !matches!(project.run_as, RunAs::Unbound {}) {
            (bind("unbound").confirmed(
                DialogButton::new("unbind", "Unbind", ButtonStyle::Small),
                "Unbind the project?",
                "Unbind it",
                html! { "Shared workers then take none of its tasks." },
            ))
        }
    }
}
