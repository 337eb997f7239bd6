//! The page of the cluster's alert routes and its latest alerts.

use super::forms::{ButtonStyle, Form};
use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use crate::route::OPERATOR;
use maud::html;

pub async fn page(view: View) -> Result<Page, ApiError> {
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
        ButtonStyle::Ordinary,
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
