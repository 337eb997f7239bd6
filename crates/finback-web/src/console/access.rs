//! Signing in, users, tokens and the audit log.

use super::forms::{Form, Opener, Weight, field, problem, revealed, text_field};
use super::shared::{id, listing};
use super::widgets::*;
use super::{Page, View, links};
use crate::failure::Failure;
use crate::route::ADMIN;
use finback_api::{AuditQuery, Caller, PASSWORD_CHARS, UserStatus};
use finback_core::{CredentialKind, Role, RunId};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

const AUDIT_PAGE: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    page: Option<usize>,
}

pub fn sign_in() -> Markup {
    let fields = html! {
        (field("User", None, html! { input name="user" required autofocus autocomplete="username" autocapitalize="off" spellcheck="false"; }))
        (field("Password", None, html! { input name="password" type="password" required autocomplete="current-password"; }))
        (problem())
        button.button.primary { "Sign in" }
    };
    html! {
        section.card #sign-in { (Form::post("/api/v1/sessions").around(fields)) }
        p.muted { "No password? Run " code { "finback console" } " on the master's machine for a link that signs you in." }
    }
}

fn new_password(label: &str, name: &str, is_optional: bool) -> Markup {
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

/// So that a password manager files a new password under the right name.
fn whose(user: &str) -> Markup {
    html! { input hidden value=(user) autocomplete="username"; }
}

fn role_field(chosen: Role, highest: Role) -> Markup {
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

pub async fn users(view: View<(), Place>) -> Result<Page, Failure> {
    let all = view.master.users.list().await?;
    let (shown, pager) = paged(&all, view.query.page, |page| format!("/users?page={page}"));
    let fields = html! { (text_field("Name", "name", None)) (role_field(Role::Viewer, Role::Admin)) (new_password("Password", "password", true)) };
    let form = Form::post("/api/v1/users").asking("Add the user", Weight::Primary, fields);
    let list = html! { (table(&["User", "Role", "-Added", ""], html! { @for user in shown { (user_row(user)) } })) (pager) };
    Ok(listing(
        "Users",
        Opener::new("add", "Add a user", Weight::Primary).icon("add").dialog("Add a user", form),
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

fn user_row(user: &UserStatus) -> Markup {
    let name = &user.name;
    let api = format!("/api/v1/users/{}", links::segment(&user.name));
    html! {
        tr.cardlike id=(id("user", name)) {
            td.main { b { (name) } @if !user.has_password { small { "Tokens only" } } }
            td { (sentence(user.role.as_str())) }
            td.wide { (relative(user.created_at)) }
            td { .actions {
                (Opener::new(id("role", name), "Change role", Weight::Small)
                    .dialog(&format!("The role of {name}"), Form::new("PATCH", &api).asking("Save", Weight::Primary, role_field(user.role, Role::Admin))))
                (Opener::new(id("password", name), "Set password", Weight::Small).dialog(
                    &format!("A new password for {name}"),
                    Form::new("PATCH", &api).done("The password is set.").asking("Save", Weight::Primary, html! {
                        (whose(name))
                        (new_password("Password", "password", false))
                        p { "This signs them out everywhere. Tokens that they made stay." }
                    }),
                ))
                (Form::new("DELETE", &api).confirmed(
                    Opener::new(id("delete", name), "Delete", Weight::Small),
                    &format!("Delete {name}?"),
                    "Delete the user",
                    html! { "Their sessions and tokens end at once." },
                ))
            } }
        }
    }
}

pub async fn tokens(view: View<(), Place>) -> Result<Page, Failure> {
    let caller = &view.caller;
    let all = view.master.credentials.list(&view.caller).await?;
    let (shown, pager) = paged(&all, view.query.page, |page| format!("/tokens?page={page}"));
    let users = if view.may(ADMIN) { view.master.users.list().await? } else { Vec::new() };
    let rows = html! { @for credential in shown { tr id={ "token-" (credential.id) } {
        td.main {
            b { @match credential.kind {
                CredentialKind::Token => (credential.name),
                CredentialKind::Login => { "Login on " (credential.name) }
                CredentialKind::Session => "Browser session",
                CredentialKind::Link => "Sign-in link",
            } }
            @if caller.credential == Some(credential.id) { " " span.tag { "This one" } }
            small { (credential.user) ", as " (credential.role) }
        }
        td.wide { (relative(credential.created_at)) }
        td { @match credential.used_at { Some(time) => (relative(time)), None => span.muted { "Never" } } }
        td.wide { @match credential.expires_at { Some(time) => (relative(time)), None => span.muted { "Never" } } }
        td { .actions { (Form::new("DELETE", format!("/api/v1/tokens/{}", credential.id)).confirmed(
            Opener::new(format!("revoke-{}", credential.id), "Revoke", Weight::Small),
            "Revoke it?",
            "Revoke",
            html! { "Whatever uses it loses access at once." },
        )) } }
    } } };

    let token = html! {
        (text_field("Name", "name", Some("What it is for, such as ci or prometheus.")))
        (role_field(Role::Viewer, caller.role))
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
        (whose(&caller.user))
        (field("Current password", None, html! { input name="current" type="password" required autocomplete="current-password"; }))
        (new_password("New password", "new", false))
    };
    let actions = html! {
        (Opener::new("add", "New token", Weight::Primary).icon("add").dialog("New token", Form::post("/api/v1/tokens").asking("Make the token", Weight::Primary, token)))
        @if caller.user != Caller::OWNER {
            (Opener::new("password", "Change my password", Weight::Ordinary).dialog(
                "Change my password",
                Form::post("/api/v1/me/password").done("Your password is changed, and your other sessions have ended.").asking("Save", Weight::Primary, password),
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

pub async fn audit(View { master, query, .. }: View<(), AuditQuery>) -> Result<Page, Failure> {
    let mut entries =
        master.audit.list(AuditQuery { limit: Some(AUDIT_PAGE as u32 + 1), ..query.clone() }).await?;
    let from = |before| links::with_query("/audit", AuditQuery { before, ..query.clone() });
    let older = (entries.len() > AUDIT_PAGE).then(|| ("Older", from(Some(entries[AUDIT_PAGE - 1].number))));
    entries.truncate(AUDIT_PAGE);
    let rows = html! { @for entry in &entries { tr.cardlike id={ "entry-" (entry.number) } {
        td { (date_time(entry.at)) }
        td {
            b { (entry.user) }
            small { @if let Some(token) = &entry.token { "token " (token) ", " } @if let Some(address) = entry.address { (address) } }
        }
        td.main { b { (sentence(&entry.action)) } " " (linked(&entry.subject)) small { (entry.detail) } }
        td { (badge(entry.outcome)) small.wrap { (linked(&entry.result)) } }
    } } };
    let content = html! {
        form.filters data-soft { (search_field("find", "Find a user, action or run", query.find.as_deref())) }
        @if entries.is_empty() { (empty("No entry matches.", html! {})) } @else { (table(&["When", "Who", "What", "Outcome"], rows)) }
        (pager(query.before.map(|_| ("Newest", from(None))), older))
    };
    Ok(listing("Audit log", html! {}, html! { "Every change and sign-in, newest first." }, content))
}

fn linked(text: &str) -> Markup {
    match text.trim_start_matches("run ").split(' ').next().and_then(|word| word.parse::<RunId>().ok()) {
        Some(run) if text.starts_with("run ") || text.contains(|c: char| c.is_ascii_digit()) => {
            html! { a href=(links::run(run)) { (text) } }
        }
        _ => prose(text),
    }
}
