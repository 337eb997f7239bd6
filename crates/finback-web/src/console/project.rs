//! The page of one project's settings: its limits, variables, shared workflows and groups.

use super::forms::{ButtonStyle, Content, DialogButton, Form, field, text_area, text_field};
use super::users::role_field;
use super::widgets::*;
use super::{Page, View, links, projects};
use crate::error::ApiError;
use crate::route::{ADMIN, Access};
use finback_api::{ProjectStatus, ProjectSummary};
use finback_core::Role;
use maud::{Markup, html};
use serde_json::json;

pub async fn page(view: View) -> Result<Page, ApiError> {
    let project = view.master.projects.status(view.caller.role.unwrap_or(Role::Viewer)).await?;
    let name = &project.summary.name;
    let may_change = view.may(ADMIN);
    let delete = Form::new("DELETE", format!("/api/v1/projects/{name}")).then("~/projects").confirmed(
        DialogButton::new("delete", "Delete", ButtonStyle::Ordinary).icon("delete"),
        &format!("Delete the project {name}?"),
        "Delete the project",
        html! { "It must have no workflows, secrets, pools or unfinished runs. Its history can no longer be read, and its name is not given out again." },
    );
    let body = html! {
        (heading(&format!("Project {name}"), html! { @if view.may(Access::Cluster) && !name.is_default() { (delete) } }))
        .columns {
            .stack { (variables(&project, may_change)) (shares(&project, may_change)) (groups(&project, may_change)) }
            .stack { (settings(&project.summary, may_change, view.may(Access::Cluster))) }
        }
    };
    Ok(Page::new("Project", body))
}

fn settings(project: &ProjectSummary, may_switch: bool, may_limit: bool) -> Markup {
    let switch = Form::new("PUT", "/api/v1/project/triggers").body(json!({"on": !project.triggers}));
    let (label, consequence) = if project.triggers {
        (
            "Switch triggers off",
            "No schedule fires, and no event starts a run. What is missed meanwhile is not made up for.",
        )
    } else {
        (
            "Switch triggers on",
            "Schedules fire from now on, and files that are waiting in watched folders start runs.",
        )
    };
    let content = html! {
        dl.facts {
            dt { "Triggers" } dd { @if project.triggers { "On" } @else { "Off, and schedules too" } }
            dt { "Tasks run" } dd { (sentence(&project.run_as.to_string())) }
            dt { "On workers" } dd { (projects::tasks(project)) }
        }
        @if may_switch { .padded.buttons {
            (switch.confirmed(DialogButton::new("switch", label, ButtonStyle::Small), &format!("{label}?"), label, html! { (consequence) }))
            @if may_limit { (projects::limit_buttons(project)) }
        } }
    };
    card("Settings", html! {}, content)
}

fn add_button(id: &str, title: &str, form: Form, fields: Markup, is_shown: bool) -> Markup {
    let dialog = DialogButton::new(id, title, ButtonStyle::Small)
        .icon("add")
        .dialog(title, form.asking("Save", ButtonStyle::Primary, fields));
    html! { @if is_shown { (dialog) } }
}

fn remove_button(id: String, path: String, what: &str, consequence: &str) -> Markup {
    let button = DialogButton::new(id, "Remove", ButtonStyle::Small);
    Form::new("DELETE", path).confirmed(button, &format!("Remove {what}?"), "Remove", html! { (consequence) })
}

fn variables(project: &ProjectStatus, may_change: bool) -> Markup {
    let value = |text| field("Value", None, text_area("value", text, Content::Text));
    let rows = html! { @for (name, text) in &project.variables {
        @let api = format!("/api/v1/variables/{name}");
        tr id=(id("variable", name)) {
            td { b { (name) } }
            td.main { code { (clipped(text, 200)) } }
            td { @if may_change { .actions {
                (DialogButton::new(id("change", name), "Change", ButtonStyle::Small)
                    .dialog(&format!("Change {name}"), Form::new("PUT", &api).asking("Save", ButtonStyle::Primary, value(text))))
                (remove_button(id("unset", name), api, name, "Parameters of that name have their files' defaults again."))
            } } }
        }
    } };
    let fields = html! { (text_field("Name", "name", Some("That of a parameter."))) (value("")) };
    let add = add_button(
        "add-variable",
        "Set a variable",
        Form::new("PUT", "/api/v1/variables/{name}"),
        fields,
        may_change,
    );
    card(
        "Variables",
        add,
        html! {
            @if project.variables.is_empty() { p.quiet { "A variable replaces the default of each parameter of its name." } }
            @else { (table(&["Name", "Value", ""], rows)) }
        },
    )
}

fn shares(project: &ProjectStatus, may_change: bool) -> Markup {
    let rows = html! {
        @for (workflow, others) in &project.shares { @for other in others { tr {
            td.main { a.name href=(links::workflow(workflow)) { (workflow) } }
            td { "With " b { (other) } }
            td { @if may_change { .actions { (remove_button(
                id("unshare", &format!("{other}/{workflow}")),
                format!("/api/v1/shares/{}/{other}", links::segment(workflow)),
                &format!("{workflow} from {other}"),
                "Its calls and waits then fail, and its triggers start nothing.",
            )) } } }
        } } }
        @for (other, workflows) in &project.shared_with_it { @for workflow in workflows { tr {
            td.main { (workflow) } td { "By " b { (other) } } td {}
        } } }
    };
    let fields = html! {
        (text_field("Workflow", "workflow", None))
        (text_field("With the project", "project", Some("It can then call the workflow, wait for it and run after it. It learns only its state and its outputs.")))
    };
    let add = add_button(
        "add-share",
        "Share a workflow",
        Form::new("PUT", "/api/v1/shares/{workflow}/{project}"),
        fields,
        may_change,
    );
    card(
        "Shared workflows",
        add,
        html! {
            @if project.shares.is_empty() && project.shared_with_it.is_empty() { p.quiet { "No workflow is shared." } }
            @else { (table(&["Workflow", "Shared", ""], rows)) }
        },
    )
}

fn groups(project: &ProjectStatus, may_change: bool) -> Markup {
    let rows = html! { @for (name, role) in &project.groups { tr id=(id("group", name)) {
        td.main { b { (name) } }
        td { (sentence(role.as_str())) }
        td { @if may_change { .actions {
            (remove_button(id("ungroup", name), format!("/api/v1/groups/{}", links::segment(name)), name, "Its members lose this role at once."))
        } } }
    } } };
    let fields = html! { (text_field("Group", "name", Some("As the sign-on provider names it."))) (role_field(Role::Viewer, Role::Admin)) };
    let add = add_button(
        "add-group",
        "Give a group a role",
        Form::new("PUT", "/api/v1/groups/{name}"),
        fields,
        may_change,
    );
    card(
        "Groups",
        add,
        html! {
            @if project.groups.is_empty() { p.quiet { "No group of the sign-on provider has a role here." } }
            @else { (table(&["Group", "Role", ""], rows)) }
        },
    )
}
