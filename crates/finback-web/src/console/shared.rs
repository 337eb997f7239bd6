//! What runs share: pools, secrets and alerts.

use super::forms::{Form, Opener, Weight, field, text_area, text_field};
use super::widgets::*;
use super::{Page, View, links};
use crate::failure::Failure;
use crate::route::{ADMIN, OPERATOR};
use finback_core::TaskKey;
use maud::{Markup, html};

/// For the ids of a row's dialogs, whatever its name holds.
pub fn id(kind: &str, name: &str) -> String {
    format!("{kind}-{}", TaskKey::of(name))
}

pub fn listing(title: &str, action: Markup, lead: Markup, content: Markup) -> Page {
    Page::new(title, html! { (heading(title, action)) p.lead { (lead) } section.card { (content) } })
}

pub async fn pools(view: View) -> Result<Page, Failure> {
    let pools = view.master.pools.list().await?;
    let may_change = view.may(OPERATOR);
    let places = |size: u32| {
        field(
            "Places",
            Some("0 holds its tasks back."),
            html! { input type="number" name="size" value=(size) min="0" required; },
        )
    };
    let rows = html! { @for pool in &pools {
        @let api = format!("/api/v1/pools/{}", links::segment(&pool.name));
        tr id=(id("pool", &pool.name)) {
            td.main { b { (pool.name) } }
            td { (meter(pool.used, pool.size)) }
            td { @if may_change { .actions {
                (Opener::new(id("resize", &pool.name), "Resize", Weight::Small)
                    .dialog(&format!("Resize {}", pool.name), Form::new("PUT", &api).asking("Save", Weight::Primary, places(pool.size))))
                (Form::new("DELETE", &api).confirmed(
                    Opener::new(id("delete", &pool.name), "Delete", Weight::Small),
                    &format!("Delete {}?", pool.name),
                    "Delete the pool",
                    html! { "Tasks that name it wait until it is made again." },
                ))
            } } }
        }
    } };
    let form = Form::new("PUT", "/api/v1/pools/{name}").asking(
        "Make the pool",
        Weight::Primary,
        html! { (text_field("Name", "name", None)) (places(1)) },
    );
    Ok(listing(
        "Pools",
        html! { @if may_change { (Opener::new("add", "New pool", Weight::Primary).icon("add").dialog("New pool", form)) } },
        html! { "A pool limits how many tasks run at once, across all runs. A task joins one with " code { "pool: NAME" } "." },
        if pools.is_empty() {
            empty("There is no pool yet.", command("finback pool set database 4"))
        } else {
            table(&["Pool", "Places in use", ""], rows)
        },
    ))
}

pub async fn secrets(view: View) -> Result<Page, Failure> {
    let secrets = view.master.secrets.list().await?;
    let may_change = view.may(ADMIN);
    let value = html! { div data-secret { (field("Value", Some("It cannot be read back."), text_area("value", "", true))) } };
    let rows = html! { @for secret in &secrets {
        @let api = format!("/api/v1/secrets/{}", links::segment(&secret.name));
        tr id=(id("secret", &secret.name)) {
            td.main {
                code { (secret.name) }
                @if let Some(problem) = &secret.problem { p.problem { (sentence(problem)) } }
            }
            td { (relative(secret.set_at)) }
            td { @if may_change { .actions {
                (Opener::new(id("replace", &secret.name), "Replace", Weight::Small).dialog(
                    &format!("Replace {}", secret.name),
                    Form::new("PUT", &api).done("The secret is replaced.").asking("Save", Weight::Primary, value.clone()),
                ))
                (Form::new("DELETE", &api).confirmed(
                    Opener::new(id("delete", &secret.name), "Delete", Weight::Small),
                    &format!("Delete {}?", secret.name),
                    "Delete the secret",
                    html! { "Tasks that name it will fail." },
                ))
            } } }
        }
    } };
    let fields = html! { (text_field("Name", "name", Some("Such as DB_PASSWORD."))) (value) };
    let form = Form::new("PUT", "/api/v1/secrets/{name}").asking("Set the secret", Weight::Primary, fields);
    Ok(listing(
        "Secrets",
        html! { @if may_change { (Opener::new("add", "New secret", Weight::Primary).icon("add").dialog("New secret", form)) } },
        html! { "A secret is stored encrypted, is masked in logs, and reaches only tasks that name it in " code { "secrets: [NAME]" } "." },
        if secrets.is_empty() {
            empty("There is no secret yet.", command("finback secret set DB_PASSWORD"))
        } else {
            table(&["Secret", "Set", ""], rows)
        },
    ))
}

pub async fn alerts(view: View) -> Result<Page, Failure> {
    let status = view.master.alerts.status().await?;
    let routes = html! {
        @if status.routes.is_empty() {
            (empty("The cluster has no routes, so only workflows with their own `alerts` tell anyone of a failure.", command("finback alerts set alerts.yaml")))
        }
        .rows { @for (to, events) in &status.routes {
            .row { span { b { (to) } span.tags { @for event in events { span.tag { (event.name()) } } } } }
        } }
    };
    let rows = html! { @for alert in &status.alerts { tr {
        td.main {
            @match alert.run { Some(run) => a.name href=(links::run(run)) { (alert.summary) }, None => b { (alert.summary) } }
            small { "to " (alert.to) }
        }
        td { (badge(alert.state)) @if let Some(error) = &alert.error { small.wrap { (clipped(error, 200)) } } }
        td.wide { (relative(alert.at)) }
    } } };
    let test = Form::post("/api/v1/alerts/test").done("A test is on its way.").button(
        "Send a test",
        None,
        Weight::Ordinary,
    );
    let body = html! {
        (heading("Alerts", html! { @if view.may(OPERATOR) && !status.routes.is_empty() { (test) } }))
        .stack {
            (card("Routes", html! { @if let Some(server) = &status.mail_server { small { "Mail goes through " (server) } } }, routes))
            (card("Latest alerts", html! {}, if status.alerts.is_empty() { html! { p.quiet { "No alert has been raised." } } } else { table(&["Alert", "Delivery", "-Raised"], rows) }))
        }
    };
    Ok(Page::new("Alerts", body))
}
