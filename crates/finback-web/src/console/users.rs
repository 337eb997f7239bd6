//! The page of users, and the fields for a password and a role.

use super::forms::{ButtonStyle, DialogButton, Form, field, text_field};
use super::widgets::*;
use super::{Page, PageQuery, View, links};
use crate::error::ApiError;
use finback_api::{Caller, PASSWORD_CHARS, UserStatus};
use finback_core::Role;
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
    let all = view.master.users.list().await?;
    let (shown, pager) = paged(&all, view.query.page, |page| format!("/users?page={page}"));
    let fields = html! { (text_field("Name", "name", None)) (role_field(Role::Viewer, Role::Admin)) (new_password("Password", "password", true)) };
    let form = Form::post("/api/v1/users").asking("Add the user", ButtonStyle::Primary, fields);
    let list = html! { (table(&["User", "Role", "-Added", ""], html! { @for user in shown { (user_row(user, user.name == view.caller.user)) } })) (pager) };
    Ok(listing(
        "Users",
        DialogButton::new("add", "Add a user", ButtonStyle::Primary).icon("add").dialog("Add a user", form),
        html! { "Beside these there is " code { (Caller::OWNER) } ", an admin: whoever can read the master's data folder." },
        if all.is_empty() {
            empty(
                "There is no user yet. Give each person their own, so that the audit log says who did what.",
                html! {},
            )
        } else {
            list
        },
    ))
}

fn user_row(user: &UserStatus, is_viewer: bool) -> Markup {
    let name = &user.name;
    let api = format!("/api/v1/users/{}", links::segment(&user.name));
    html! {
        tr.cardlike id=(id("user", name)) {
            td.main { b { (name) } @if !user.has_password { small { "Tokens only" } } }
            td { (sentence(user.role.as_str())) }
            td.wide { (relative(user.created_at)) }
            td { .actions {
                (DialogButton::new(id("role", name), "Change role", ButtonStyle::Small)
                    .dialog(&format!("The role of {name}"), Form::new("PATCH", &api).asking("Save", ButtonStyle::Primary, role_field(user.role, Role::Admin))))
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
                (Form::new("DELETE", &api).confirmed(
                    DialogButton::new(id("delete", name), "Delete", ButtonStyle::Small),
                    &format!("Delete {name}?"),
                    "Delete the user",
                    html! { "Their sessions and tokens end at once." },
                ))
            } }
        }
    }
}
