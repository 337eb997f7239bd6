//! The document around every page: its head, the navigation and the account menu.

use super::forms::Form;
use super::widgets::icon;
use super::{Page, Refresh, assets};
use crate::route::{ADMIN, Access, VIEWER};
use crate::{api, guard, headers};
use axum::http::{HeaderMap, Uri};
use finback_api::Caller;
use maud::{DOCTYPE, Markup, PreEscaped, html};

/// Each section's address, its name, which also names its icon, and who sees it.
const SECTIONS: [(&str, &str, Access); 10] = [
    ("/", "Overview", VIEWER),
    ("/workflows", "Workflows", VIEWER),
    ("/runs", "Runs", VIEWER),
    ("/workers", "Workers", VIEWER),
    ("/pools", "Pools", VIEWER),
    ("/secrets", "Secrets", VIEWER),
    ("/alerts", "Alerts", VIEWER),
    ("/tokens", "Tokens", Access::Person),
    ("/users", "Users", ADMIN),
    ("/audit", "Audit", ADMIN),
];

/// The theme that the viewer has chosen. Without one, the system's applies.
pub fn theme(headers: &HeaderMap) -> Option<&'static str> {
    let chosen = headers::cookie(headers, "finback-theme");
    ["light", "dark"].into_iter().find(|&theme| chosen == Some(theme))
}

pub fn title(page: &str) -> String {
    format!("{page} · Finback")
}

pub fn document(caller: &Caller, uri: &Uri, theme: Option<&str>, page: Page) -> Markup {
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.side { (side(caller, Some(uri))) }
        main #main tabindex="-1" data-live[page.refresh != Refresh::Never] { (page.body) }
        .notices role="status" {
            p.stale #offline hidden { (icon("lost")) "The master is not answering. This page may be out of date." }
            p.stale #signed-out hidden { (icon("lost")) "Your session has ended. Sign in in another tab, and then go on here." }
            p.stale #upgraded hidden { (icon("lost")) "Finback was upgraded. Reload this page when you have finished here." }
            p.stale #log-paused hidden { (icon("lost")) "The log has more, and is paused while you read it." }
            p #toast hidden {}
        }
    };
    shell(&page.title, theme, "app", body)
}

/// The navigation and the account menu. The section of `uri` is marked as the current one.
pub fn side(caller: &Caller, uri: Option<&Uri>) -> Markup {
    let open = uri.map_or("", Uri::path);
    let is_current = |path: &str| if path == "/" { open == path } else { open.starts_with(path) };
    let sections = SECTIONS.iter().filter(|(.., access)| guard::permits(*access, Some(caller)).is_ok());
    html! {
        a.brand href="/" { (logo()) "Finback" }
        nav aria-label="Sections" {
            @for (path, name, _) in sections {
                a href=(path) aria-current=[is_current(path).then_some("page")] { (icon(&name.to_lowercase())) (name) }
            }
        }
        .account {
            p { b { (caller.user) } small { (caller.role) } }
            button.plain #theme type="button" title="Switch between light and dark" aria-label="Switch between light and dark" { (icon("theme")) }
            (Form::post(api::SIGN_OUT_PATH).then("/sign-in").around(html! {
                button.plain title="Sign out" aria-label="Sign out" { (icon("leave")) }
            }))
        }
    }
}

pub fn sign_in(theme: Option<&str>, form: Markup) -> Markup {
    shell("Sign in", theme, "lobby", html! { main #main { h1.brand { (logo()) "Finback" } (form) } })
}

fn logo() -> Markup {
    html! { img src=(assets::url("icon.svg")) alt="" width="28" height="28"; }
}

fn shell(page: &str, theme: Option<&str>, class: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-theme=[theme] data-now=(jiff::Timestamp::now().as_millisecond()) data-edition=(assets::edition()) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title(page)) }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("console.css"));
                @for script in assets::scripts() { link rel="modulepreload" href=(script); }
                script type="module" src=(assets::url("console.js")) {}
            }
            body class=(class) {
                (PreEscaped(include_str!("../../assets/symbols.svg")))
                (body)
                noscript { p.banner { "Signing in, live updates and buttons need JavaScript." } }
            }
        }
    }
}
