//! The page of the cluster's alert routes and its latest alerts, and a workflow's own routes.

use super::forms::{ButtonStyle, Form};
use super::widgets::*;
use super::{Page, View, alert_forms, links};
use crate::error::ApiError;
use crate::route::{ADMIN, OPERATOR};
use finback_api::{AlertStatus, AlertsTest};
use finback_workflow::Workflow;
use finback_workflow::alerts::Event;
use maud::{Markup, html};

pub async fn page(view: View) -> Result<Page, ApiError> {
    let status = view.master.alerts.status().await?;
    let settings = if view.may(ADMIN) { Some(view.master.alerts.settings().await?) } else { None };
    // The two were read one after the other, and a button must not stand beside another route than its own.
    let settings = settings.filter(|settings| settings.routes.len() == status.routes.len());
    let routes = html! {
        @if status.routes.is_empty() {
            (empty(
                "The cluster has no routes, so only workflows with their own `alerts` tell anyone of a failure.",
                command("finback alerts set alerts.yaml"),
            ))
        }
        .rows #routes { @for (index, (label, events)) in status.routes.iter().enumerate() {
            (route(label, events, html! {
                @if view.may(OPERATOR) { (test(None, Some(index)).done("A test is on its way.").button("Test", None, ButtonStyle::Small)) }
                @if let Some(settings) = &settings { (alert_forms::change_route(&settings.routes[index], index, label)) }
            }))
        } }
    };
    let actions = html! {
        @if let Some(settings) = &settings {
            (alert_forms::add_route())
            (alert_forms::mail_server(settings.smtp.as_ref()))
        }
        @if view.may(OPERATOR) && !status.routes.is_empty() {
            (test(None, None).done("A test is on its way.").button("Test all", None, ButtonStyle::Ordinary))
        }
    };
    let mail =
        html! { @if let Some(server) = &status.mail_server { small { "Mail goes through " (server) } } };
    let body = html! {
        (heading("Alerts", actions))
        .stack {
            (card("Routes", mail, routes))
            (card("Latest alerts", html! {}, latest(&status.alerts)))
        }
    };
    Ok(Page::new("Alerts", body))
}

pub fn of_workflow(workflow: &Workflow, may_test: bool) -> Markup {
    if workflow.alerts.is_empty() {
        return html! {};
    }
    let labels = finback_master::labels(&workflow.alerts.iter().map(|route| &route.to).collect::<Vec<_>>());
    let rows = html! { .rows #routes { @for (index, (own, label)) in workflow.alerts.iter().zip(labels).enumerate() {
        (route(&label, &own.on, html! { @if may_test {
            (test(Some(&workflow.name.local), Some(index)).then("/alerts").button("Test", None, ButtonStyle::Small))
        } }))
    } } };
    card("Its own alerts", html! {}, rows)
}

fn test(workflow: Option<&str>, route: Option<usize>) -> Form {
    let query = AlertsTest { workflow: workflow.map(str::to_owned), route: route.map(|index| index as u32) };
    Form::post(links::with_query("/api/v1/alerts/test", query))
}

fn route<'a>(label: &str, events: impl IntoIterator<Item = &'a Event>, actions: Markup) -> Markup {
    html! {
        .row.wraps {
            span { b { (label) } span.tags { @for event in events { span.tag { (event.name()) } } } }
            .actions { (actions) }
        }
    }
}

fn latest(alerts: &[AlertStatus]) -> Markup {
    if alerts.is_empty() {
        return html! { p.quiet { "No alert has been raised." } };
    }
    let rows = html! { @for alert in alerts { tr {
        td.main {
            @match alert.run { Some(run) => a.name href=(links::run(run)) { (alert.summary) }, None => b { (alert.summary) } }
            small { "to " (alert.to) }
        }
        td { (badge(alert.state)) @if let Some(error) = &alert.error { small.wrap { (clipped(error, 200)) } } }
        td.wide { (relative(alert.at)) }
    } } };
    table(&["Alert", "Delivery", "-Raised"], rows)
}
