//! The page of workers and masters, with a guide to adding a worker.

use super::forms::{ButtonStyle, DialogButton, Form, problem, revealed};
use super::widgets::*;
use super::{Page, View, links};
use crate::error::ApiError;
use crate::route::Access;
use finback_api::{MasterStatus, WorkerStatus};
use finback_core::{MasterState, WorkerState};
use finback_master::HeldTask;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

const TASKS_SHOWN: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkersFilter {
    find: Option<String>,
    state: Option<WorkerState>,
    page: Option<usize>,
}

pub fn link(name: &str) -> String {
    links::with_query("/workers", [("find", name)])
}

pub fn is_troubled(worker: &WorkerStatus) -> bool {
    worker.state != WorkerState::Live || worker.reason.is_some()
}

fn labels(worker: &WorkerStatus) -> impl Iterator<Item = String> {
    let others = worker.profile.labels.iter().filter(|(key, _)| *key != "worker");
    others.map(|(key, value)| format!("{key}={value}"))
}

pub async fn page(view: View<(), WorkersFilter>) -> Result<Page, ApiError> {
    let mut all = view.master.workers.list().await?;
    let WorkersFilter { find, state, page } = &view.query;
    let has_none = all.is_empty();
    let find = find.as_deref();
    all.retain(|it| {
        state.is_none_or(|state| state == it.state)
            && (matches(&it.profile.name, find) || labels(it).any(|label| matches(&label, find)))
    });
    let (shown, pager) = paged(&all, *page, |page| {
        links::with_query("/workers", WorkersFilter { page: Some(page), ..view.query.clone() })
    });
    let held =
        view.master.workers.held_tasks(shown.iter().map(|worker| worker.id).collect(), TASKS_SHOWN).await?;

    let rows = html! { @for (worker, tasks) in shown.iter().zip(&held) { (row(&view, worker, tasks)) } };
    let guide = guide(&view);
    let body = html! {
        @if has_none {
            (heading("Workers", html! {}))
            (card("No worker has joined yet", html! {}, html! { .padded { (guide) } }))
        } @else {
            (heading("Workers", DialogButton::new("add", "Add a worker", ButtonStyle::Primary).icon("add").dialog("Add a worker", html! {
                (guide) footer { button.button type="button" data-close { "Close" } }
            })))
            section.card {
                form.filters data-soft {
                    (search_field("find", "Find a name or a label", find))
                    (choice("state", "Any state", state.map(WorkerState::as_str), WorkerState::ALL.iter().map(|it| it.as_str())))
                    span.muted { (count(all.len(), "worker")) }
                }
                @if shown.is_empty() { (empty("No worker matches.", html! { a href="/workers" { "Show all workers" } })) } @else {
                    (table(&["Worker", "State", "Heartbeat", "Load", "Slots and tasks", ""], rows))
                }
                (pager)
            }
        }
        (masters(&view.master.workers.masters()))
    };
    Ok(Page::new("Workers", body))
}

fn row(view: &View<(), WorkersFilter>, worker: &WorkerStatus, tasks: &[HeldTask]) -> Markup {
    let profile = &worker.profile;
    let load = worker.load;
    let is_connected = !worker.state.is_away();
    let call = |action: &str| Form::post(format!("/api/v1/workers/{}/{action}", worker.id));
    html! {
        tr.cardlike id={ "worker-" (worker.id) } {
            td.main {
                b { (profile.name) }
                small { (worker.address.as_deref().unwrap_or("not connected")) " · " span.id { (worker.id) } }
                span.tags {
                    @for label in labels(worker) { span.tag { (label) } }
                    @if view.master.scope.projects.are_several() && view.master.scope.narrowed_to().is_none() { @match &worker.projects {
                        None => span.tag { "all projects" },
                        Some(names) => @for name in names { span.tag { "project " (name) } },
                    } }
                    @if profile.gpus > 0 { span.tag { (count(profile.gpus, "GPU")) } }
                }
            }
            td { (badge(worker.state)) @if let Some(reason) = &worker.reason { small.wrap { (prose(reason)) } } }
            td { span.narrow { "Heard " } (relative(worker.last_heartbeat)) }
            td { @if is_connected {
                (format!("{:.1}", load.load_average)) " on " (count(profile.cpus, "CPU"))
                small { (size(load.free_memory_bytes)) " of " (size(profile.memory_bytes)) " memory free" }
                small { (size(load.free_disk_bytes)) " disk free" }
            } }
            td {
                (meter(worker.running, profile.slots))
                @for HeldTask { run, workflow, task } in tasks {
                    small { a href=(links::task(*run, task)) { (clipped(workflow, 24)) " / " (clipped(task, 24)) } }
                }
                @if let Some(more @ 1..) = (worker.running as usize).checked_sub(tasks.len()) { small { "and " (number(more)) " more" } }
            }
            td { .actions {
                @if view.may(Access::Fleet) && is_connected {
                    @let (action, label) = if worker.state == WorkerState::Draining { ("undrain", "Undrain") } else { ("drain", "Drain") };
                    (call(action).button(label, None, ButtonStyle::Small))
                }
                @if view.may(Access::Cluster) {
                    @if !is_connected {
                        (call("forget").confirmed(
                            DialogButton::new(format!("forget-{}", worker.id), "Forget", ButtonStyle::Small),
                            &format!("Forget {} ({})?", profile.name, worker.id),
                            "Forget the worker",
                            html! { "Do this only if you know that nothing runs there. Its tasks then count as stopped, and can run again elsewhere." },
                        ))
                    }
                    (call("revoke").confirmed(
                        DialogButton::new(format!("revoke-{}", worker.id), "Revoke", ButtonStyle::Small),
                        &format!("Revoke {} ({})?", profile.name, worker.id),
                        "Revoke the worker",
                        html! { "It is shut out for good. If its machine has the join token, run " code { "finback rotate-token" } " too." },
                    ))
                }
            } }
        }
    }
}

fn masters(masters: &[MasterStatus]) -> Markup {
    let rows = html! { @for master in masters { tr {
        td.main { b { (master.address) } small { (master.url) } }
        td { (badge(master.state)) }
        td.wide { (master.release) }
        td { @if master.state == MasterState::Away { (relative(master.last_seen)) } @else { "Now" } }
    } } };
    html! { @if masters.len() > 1 { .below { (card("Masters", html! {}, table(&["Master", "State", "-Release", "Heard"], rows))) } } }
}

fn guide(view: &View<(), WorkersFilter>) -> Markup {
    let address = view.master.workers.masters().first().map(|me| me.address.clone()).unwrap_or_default();
    let local = address.parse::<SocketAddr>().ok().filter(|address| address.ip().is_loopback());
    html! {
        ol.guide {
            @if let Some(local) = local {
                li { "Workers dial " code { (address) } ", which only this machine can reach. For others, restart the master with " code { "--listen 0.0.0.0:" (local.port()) } "." }
            }
            li { "Install " code { "finback" } " on the machine. It needs no open port." }
            li {
                @if view.master.scope.project.is_default() {
                    "Copy the file " code { "join-token" } " there, from the master's data folder."
                } @else {
                    "Save this project's join token there, which a cluster admin gets with " code { "finback project join-token " (view.master.scope.project) } "."
                }
                @if view.may(Access::Cluster) {
                    (Form::post("/api/v1/join-token/reveal").around(html! {
                        button.button.small { "Show the join token" }
                        (problem())
                        (revealed("", "Save this as join-token, and keep it secret."))
                    }))
                }
            }
            li { "Start the worker, with a name of its own." (command("finback worker --join-file join-token --name db-1 --label zone=db")) }
        }
    }
}
