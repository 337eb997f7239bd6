//! Shows the run as a picture of its graph.

use super::{MAX_NODES_ON_REQUEST, RunQuery, RunView};
use crate::console::picture::{self, MAX_NODES, NodeContent};
use crate::console::widgets::*;
use finback_api::TaskStatus;
use finback_core::{Counts, ReasonCode};
use finback_master::{Error, TaskId};
use finback_workflow::format_duration;
use maud::{Markup, html};

pub fn controls(run_view: &RunView) -> Markup {
    let tasks = run_view.run().plan().spec.workflow.tasks.len();
    let is_gathered = run_view.outline.nodes.len() < tasks;
    let toggled = RunQuery {
        all: is_gathered.then_some(true),
        task: run_view.query.task.clone(),
        ..RunQuery::default()
    };
    html! {
        .tools {
            @if (MAX_NODES + 1..=MAX_NODES_ON_REQUEST).contains(&tasks) {
                a href=(run_view.href(toggled)) data-soft { @if is_gathered { "Draw all " (count(tasks, "task")) } @else { "Gather similar tasks" } }
            }
            (picture::zoom_buttons())
        }
    }
}

pub fn draw(run_view: &mut RunView) -> Result<Markup, Error> {
    // Only nodes of one task show its duration, and in a huge picture none does.
    let is_small = run_view.outline.nodes.len() <= MAX_NODES;
    let lone_nodes = run_view.outline.nodes.iter().filter(|node| is_small && node.tasks.len() == 1);
    let lone: Vec<_> = lone_nodes.map(|node| TaskId::from(node.tasks[0])).collect();
    let mut statuses = run_view.inspection.statuses(lone)?.into_iter();

    let content_of = |index: usize| {
        let tasks = &run_view.outline.nodes[index].tasks;
        let state = run_view.state_of(tasks);
        let counts = run_view.counts(tasks);
        let status = if is_small && tasks.len() == 1 { statuses.next() } else { None };
        let detail = match &counts {
            Some(counts) => share(counts),
            None if run_view.inspection.is_cut_off(tasks[0].into()) => "worker is silent".into(),
            None => detail(state, status.as_ref()),
        };
        NodeContent { state, detail, counts, href: Some(run_view.node_href(index)) }
    };
    Ok(picture::draw(
        &run_view.run().plan().spec.workflow,
        &run_view.outline,
        run_view.selected_node(),
        content_of,
    ))
}

fn share(counts: &Counts) -> String {
    match shares(counts).next().unwrap_or(("items", 0)) {
        (state, amount) if amount < counts.total() => {
            format!("{} of {} {state}", number(amount), number(counts.total()))
        }
        (state, amount) => format!("{} {state}", number(amount)),
    }
}

fn detail(state: &str, status: Option<&TaskStatus>) -> String {
    let attempts = status.map_or(&[][..], |status| &status.attempts);
    match (attempts.last().and_then(|attempt| attempt.seconds), attempts.len()) {
        _ if status.is_some_and(|status| status.code == Some(ReasonCode::Marked)) => "marked".into(),
        _ if status.is_some_and(|status| status.cached_from.is_some()) => "cached".into(),
        (Some(took), _) if matches!(state, "succeeded" | "failed") => {
            format!("{state} · {}", format_duration(took))
        }
        (_, tries @ 2..) if state == "running" => format!("{state} · attempt {tries}"),
        _ => state.into(),
    }
}
