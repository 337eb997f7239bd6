//! The page of tokens and sessions, where users also change their own password.

use super::forms::{ButtonStyle, DialogButton, Form, field, optional_field, revealed, text_field};
use super::users::{hidden_username, new_password, role_field};
use super::widgets::*;
use super::{Page, PageQuery, View};
use crate::error::ApiError;
use crate::route::ADMIN;
use finback_api::{Caller, CredentialStatus};
use finback_core::{CredentialKind, Role, TokenAction};
use maud::html;

pub async fn page(view: View<(), PageQuery>) -> Result<Page, ApiError> {
    let caller = &view.caller;
    let all = view.master.credentials.list(&view.caller).await?;
    let (shown, pager) = paged(&all, view.query.page, |page| format!("/tokens?page={page}"));
    let users = if view.may(ADMIN) { view.master.users.list(&view.master.scope).await? } else { Vec::new() };
    let rows = html! { @for credential in shown { tr id={ "token-" (credential.id) } {
        td.main {
            b { (title(credential)) }
            @if caller.credential == Some(credential.id) { " " span.tag { "This one" } }
            small { (credential.user) ", as " (credential.role) " " (credential.limits) }
            small.narrow { @match credential.expires_at { Some(time) => { "Expires " (relative(time)) }, None => "Never expires" } }
        }
        td.wide { (relative(credential.created_at)) }
        td { @match credential.used_at { Some(time) => (relative(time)), None => span.muted { "Never" } } }
        td.wide { @match credential.expires_at { Some(time) => (relative(time)), None => span.muted { "Never" } } }
        td { .actions { (Form::new("DELETE", format!("/api/v1/tokens/{}", credential.id)).confirmed(
            DialogButton::new(format!("revoke-{}", credential.id), "Revoke", ButtonStyle::Small),
            &format!("Revoke {} of {}?", title(credential), credential.user),
            "Revoke",
            html! { "Whatever uses it loses access at once." },
        )) } }
    } } };

    let token = html! {
        (text_field("Name", "name", Some("What it is for, such as ci or prometheus.")))
        (role_field(Role::Viewer, caller.role.unwrap_or(Role::Viewer)))
        (optional_field("Only for the workflow", "workflow", None, Some("Leave it empty for all.")))
        fieldset.choices {
            legend { "Only to, with the role operator" }
            @for action in TokenAction::ALL { label { input type="checkbox" name="actions" value=(action); (sentence(action.as_str())) } }
        }
        @if !users.is_empty() {
            (field("Acts for", None, html! { select name="user" data-optional {
                option value="" { "Me" }
                @for user in &users { option value=(user.name) { (user.name) } }
            } }))
        }
        (field("Expires", None, html! { select name="expires_in" data-optional {
            option value="30d" { "In 30 days" } option value="365d" selected { "In a year" } option value="" { "Never" }
        } }))
        (revealed("token", "Copy it now, since it is not shown again. Give it to finback login --token, or send it as a bearer token."))
    };
    let password = html! {
        (hidden_username(&caller.user))
        (field("Current password", None, html! { input name="current" type="password" required autocomplete="current-password"; }))
        (new_password("New password", "new", false))
    };
    let actions = html! {
        (DialogButton::new("add", "New token", ButtonStyle::Primary).icon("add").dialog("New token", Form::post("/api/v1/tokens").body(serde_json::json!({"actions": []})).asking("Make the token", ButtonStyle::Primary, token)))
        @if caller.user != Caller::OWNER {
            (DialogButton::new("password", "Change my password", ButtonStyle::Ordinary).dialog(
                "Change my password",
                Form::post("/api/v1/me/password").done("Your password is changed, and your other sessions have ended.").asking("Save", ButtonStyle::Primary, password),
            ))
        }
    };
    Ok(listing(
        "Tokens",
        actions,
        html! { "Tokens let programs use the API. For your own terminal, " code { "finback login" } " makes one." },
        if all.is_empty() {
            empty("There is no token yet.", html! {})
        } else {
            html! { (table(&["Token or session", "-Made", "Last used", "-Expires", ""], rows)) (pager) }
        },
    ))
}

fn title(credential: &CredentialStatus) -> String {
    let name = &credential.name;
    match credential.kind {
        CredentialKind::Token => name.clone(),
        CredentialKind::Login => format!("Login on {name}"),
        CredentialKind::Session if name.is_empty() => "Browser session".into(),
        CredentialKind::Session => format!("Session in {name}"),
        CredentialKind::Link => "Sign-in link".into(),
    }
}
