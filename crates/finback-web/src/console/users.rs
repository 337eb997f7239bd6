//! The page of users, and the fields for a password and a role.

use super::forms::{ButtonStyle, DialogButton, Form, field, text_field};
use super::widgets::*;
use super::{Page, PageQuery, View, links, sign_on};
use crate::error::ApiError;
use finback_api::{Caller, PASSWORD_CHARS, UserStatus};
use finback_core::Role;
use finback_master::Scope;
use maud::{Markup, html};

pub fn new_password(label: &str, name: &str, is_optional: bool) -> Markup {
    let least = PASSWORD_CHARS.start();
    let hint = format!(
        "At least {least} characters.{}",
        if is_optional { " Leave it empty for a user that has only tokens." } else { "" }
    );
    field(
        label,
        Some(&hint),
        html! { input name=(name) type="password" minlength=(least) required[!is_optional] data-optional autocomplete="new-password"; },
    )
}

/// A hidden field that makes a password manager file a new password under the right name.
pub fn hidden_username(user: &str) -> Markup {
    html! { input hidden value=(user) autocomplete="username"; }
}

pub fn role_field(chosen: Role, highest: Role) -> Markup {
    let roles = Role::ALL.iter().filter(|&&role| role <= highest);
    let select = html! { select name="role" { @for &role in roles { option value=(role) selected[role == chosen] { (sentence(role.as_str())) } } } };
    field(
        "Role",
        Some(
            "A viewer reads. An operator also runs code and steers runs. An admin also manages secrets, workers and users.",
        ),
        select,
    )
}

pub async fn page(view: View<(), PageQuery>) -> Result<Page, ApiError> {
    let scope = &view.master.scope;
    let all = view.master.users.list(scope).await?;
    let (shown, pager) = paged(&all, view.query.page, |page| format!("/users?page={page}"));
    let fields = html! { (text_field("Name", "name", None)) (role_field(Role::Viewer, Role::Admin)) (new_password("Password", "password", true)) };
    let form = Form::post("/api/v1/users").asking("Add the user", ButtonStyle::Primary, fields);
    let list = html! { (table(&["User", "Role", "-Added", ""], html! { @for user in shown { (user_row(user, &view)) } })) (pager) };
    let member = html! { (text_field("Name", "name", Some("That of a user who exists."))) (role_field(Role::Viewer, Role::Admin)) };
    let member =
        Form::new("PATCH", "/api/v1/users/{name}").asking("Add the member", ButtonStyle::Primary, member);
    let mut page = listing(
        "Users",
        html! {
            (DialogButton::new("add", "Add a user", ButtonStyle::Primary).icon("add").dialog("Add a user", form))
            @if scope.narrowed_to().is_some() { (DialogButton::new("add-member", "Add a member", ButtonStyle::Ordinary).dialog("Add a member", member)) }
        },
        html! { @match scope.narrowed_to() {
            Some(project) => { "These have a role in " b { (project) } ". Cluster admins may do everything in it too." }
            None => { "Beside these there is " code { (Caller::OWNER) } ", an admin: whoever can read the master's data folder. Teams can have " a href="/projects" { "projects" } " of their own." }
        } },
        if all.is_empty() {
            empty(
                "There is no user yet. Give each person their own, so that the audit log says who did what.",
                html! {},
            )
        } else {
            list
        },
    );
    if scope.narrowed_to().is_none() {
        page.body = html! { (page.body) (sign_on::card_for(view.master.sign_on.settings().await?.as_ref())) };
    }
    Ok(page)
}

fn roles(user: &UserStatus, scope: &Scope) -> Markup {
    let others = user.rights.projects.iter().filter(|(name, _)| **name != scope.project);
    let others: Vec<_> = others.map(|(name, role)| format!("{role} in {name}")).collect();
    html! {
        @if user.rights.is_cluster_admin() && scope.projects.are_several() { "Cluster admin" }
        @else { (user.role.map_or("None".into(), |role| sentence(role.as_str()))) }
        @if !others.is_empty() { small { (finback_workflow::some_of(&others, 3, others.len())) } }
    }
}

fn user_row(user: &UserStatus, view: &View<(), PageQuery>) -> Markup {
    let scope = &view.master.scope;
    let is_viewer = user.name == view.caller.user;
    let name = &user.name;
    let api = format!("/api/v1/users/{}", links::segment(&user.name));
    html! {
        tr.cardlike id=(id("user", name)) {
            td.main { b { (name) } @if user.issuer.is_some() { small { "Single sign-on" } } @else if !user.has_password { small { "Tokens only" } } }
            td { (roles(user, scope)) }
            td.wide { (relative(user.created_at)) }
            td { .actions {
                (DialogButton::new(id("role", name), "Change role", ButtonStyle::Small)
                    .dialog(&format!("The role of {name}"), Form::new("PATCH", &api).asking("Save", ButtonStyle::Primary, role_field(user.role.unwrap_or(Role::Viewer), Role::Admin))))
                @if let Some(project) = scope.narrowed_to() {
                    (Form::new("DELETE", format!("/api/v1/members/{}", links::segment(name))).confirmed(
                        DialogButton::new(id("remove", name), "Remove", ButtonStyle::Small),
                        &format!("Remove {name} from {project}?"),
                        "Remove the member",
                        html! { "Their role and their tokens for this project end at once. A role that a group gives them stays." },
                    ))
                } @else {
                @if user.issuer.is_none() {
                (DialogButton::new(id("password", name), "Set password", ButtonStyle::Small).dialog(
                    &format!("A new password for {name}"),
                    Form::new("PATCH", &api).done("The password is set.").asking("Save", ButtonStyle::Primary, html! {
                        (hidden_username(name))
                        (new_password("Password", "password", false))
                        @if is_viewer {
                            p { "This session stays, and your other sessions and logins end. Your tokens stay." }
                        } @else {
                            p { "This signs them out everywhere. Tokens that they made stay." }
                        }
                    }),
                ))
                }
                (Form::new("DELETE", &api).confirmed(
                    DialogButton::new(id("delete", name), "Delete", ButtonStyle::Small),
                    &format!("Delete {name}?"),
                    "Delete the user",
                    html! { "Their sessions and tokens end at once." },
                ))
                }
            } }
        }
    }
}
