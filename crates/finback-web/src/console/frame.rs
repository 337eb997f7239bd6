//! The document around every page: its head, the navigation and the account menu.

use super::forms::Form;
use super::widgets::icon;
use super::{Page, Refresh, assets, links};
use crate::route::{ADMIN, Access, VIEWER};
use crate::{api, headers, permissions};
use axum::http::{HeaderMap, Uri};
use finback_api::Caller;
use finback_core::Role;
use finback_master::Scope;
use finback_workflow::Project;
use maud::{DOCTYPE, Markup, PreEscaped, html};

const PROJECTS_IN_SWITCH: usize = 10;

/// Each section's address, its name, which also names its icon, and who sees it.
const SECTIONS: [(&str, &str, Access); 11] = [
    ("/", "Overview", VIEWER),
    ("/workflows", "Workflows", VIEWER),
    ("/runs", "Runs", VIEWER),
    ("/workers", "Workers", VIEWER),
    ("/pools", "Pools", VIEWER),
    ("/secrets", "Secrets", VIEWER),
    ("/alerts", "Alerts", VIEWER),
    ("/tokens", "Tokens", Access::Person),
    ("/users", "Users", Access::Members),
    ("/audit", "Audit", ADMIN),
    ("/project", "Project", VIEWER),
];

/// The theme that the viewer has chosen. Without one, the system's applies.
pub fn theme(headers: &HeaderMap) -> Option<&'static str> {
    let chosen = headers::cookie(headers, "finback-theme");
    ["light", "dark"].into_iter().find(|&theme| chosen == Some(theme))
}

pub fn title(page: &str, project: &Project) -> String {
    if project.is_default() {
        format!("{page} · Finback")
    } else {
        format!("{page} · {project} · Finback")
    }
}

pub fn document(caller: &Caller, scope: &Scope, uri: &Uri, theme: Option<&str>, page: Page) -> Markup {
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.side { (side(caller, scope, Some(uri))) }
        main #main tabindex="-1" data-live[page.refresh != Refresh::Never] { (page.body) }
        .notices role="status" {
            p.stale #offline hidden { (icon("lost")) "The master is not answering. This page may be out of date." }
            p.stale #signed-out hidden { (icon("lost")) "Your session has ended. Sign in in another tab, and then go on here." }
            p.stale #upgraded hidden { (icon("lost")) "Finback was upgraded. Reload this page when you have finished here." }
            p.stale #log-paused hidden { (icon("lost")) "The log has more, and is paused while you read it." }
            p #toast hidden {}
        }
    };
    shell(&page.title, &scope.project, theme, "app", body)
}

/// The navigation and the account menu. The section of `uri` is marked as the current one.
pub fn side(caller: &Caller, scope: &Scope, uri: Option<&Uri>) -> Markup {
    let open = uri.map_or("", Uri::path);
    let is_current =
        |path: &str| if path == "/" || path == "/project" { open == path } else { open.starts_with(path) };
    let own = own_projects(caller, scope);
    // Whoever knows of `default` alone need not hear of projects.
    let has_projects = own.iter().any(|name| !name.is_default());
    let sections = SECTIONS.iter().filter(|&&(path, _, access)| {
        (has_projects || path != "/project") && permissions::check_role(access, caller, scope).is_ok()
    });
    html! {
        a.brand href="/" { (logo()) "Finback" }
        @if has_projects { (switch(&scope.project, &own)) }
        nav aria-label="Sections" {
            @for (path, name, _) in sections {
                a href=(path) aria-current=[is_current(path).then_some("page")] { (icon(&name.to_lowercase())) (name) }
            }
        }
        .account {
            p { b { (caller.user) } small { (caller.role.map_or("no role", Role::as_str)) } }
            button.plain #theme type="button" title="Switch between light and dark" aria-label="Switch between light and dark" { (icon("theme")) }
            (Form::post(api::SIGN_OUT_PATH).then("~/sign-in").around(html! {
                button.plain title="Sign out" aria-label="Sign out" { (icon("leave")) }
            }))
        }
    }
}

/// The first few of the caller's projects.
fn own_projects<'a>(caller: &'a Caller, scope: &'a Scope) -> Vec<&'a Project> {
    match caller.rights.cluster_role {
        Some(_) => scope.projects.all().map(|project| &project.name).take(PROJECTS_IN_SWITCH).collect(),
        None => caller.rights.projects.keys().take(PROJECTS_IN_SWITCH).collect(),
    }
}

fn switch(current: &Project, own: &[&Project]) -> Markup {
    html! {
        details.switch {
            summary aria-label={ "Project " (current) ": switch to another" } { (icon("project")) span { (current) } }
            .menu {
                @for &name in own { a href=(links::in_project(name, "/")) { (name) } }
                a.all href="/projects" { "All projects" }
            }
        }
    }
}

pub fn sign_in(theme: Option<&str>, form: Markup) -> Markup {
    shell(
        "Sign in",
        &Project::DEFAULT,
        theme,
        "lobby",
        html! { main #main { h1.brand { (logo()) "Finback" } (form) } },
    )
}

fn logo() -> Markup {
    html! { img src={ "~" (assets::url("icon.svg")) } alt="" width="28" height="28"; }
}

fn shell(page: &str, project: &Project, theme: Option<&str>, class: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-theme=[theme] data-project=(project.path()) data-now=(jiff::Timestamp::now().as_millisecond()) data-edition=(assets::edition()) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title(page, project)) }
                link rel="icon" href={ "~" (assets::url("icon.svg")) };
                link rel="stylesheet" href={ "~" (assets::url("console.css")) };
                @for script in assets::scripts() { link rel="modulepreload" href={ "~" (script) }; }
                script type="module" src={ "~" (assets::url("console.js")) } {}
            }
            body class=(class) {
                (PreEscaped(include_str!("../../assets/symbols.svg")))
                (body)
                noscript { p.banner { "Signing in, live updates and buttons need JavaScript." } }
            }
        }
    }
}
