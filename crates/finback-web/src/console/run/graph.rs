//! The run as a picture of its graph.

use super::{Choice, MAX_NODES_ON_REQUEST, Scene};
use crate::console::picture::{self, Face, MAX_NODES};
use crate::console::widgets::*;
use finback_api::TaskStatus;
use finback_core::Counts;
use finback_master::{Error, TaskId};
use finback_workflow::format_duration;
use maud::{Markup, html};

pub fn controls(scene: &Scene) -> Markup {
    let tasks = scene.run().plan().spec.workflow.tasks.len();
    let is_gathered = scene.outline.nodes.len() < tasks;
    let toggled =
        Choice { all: is_gathered.then_some(true), task: scene.choice.task.clone(), ..Choice::default() };
    html! {
        .tools {
            @if (MAX_NODES + 1..=MAX_NODES_ON_REQUEST).contains(&tasks) {
                a href=(scene.href(toggled)) data-soft { @if is_gathered { "Draw all " (count(tasks, "task")) } @else { "Gather similar tasks" } }
            }
            (picture::zoom_buttons())
        }
    }
}

pub fn draw(scene: &mut Scene) -> Result<Markup, Error> {
    // Only nodes of one task show its duration, and in a huge picture none does.
    let is_small = scene.outline.nodes.len() <= MAX_NODES;
    let lone: Vec<_> = scene
        .outline
        .nodes
        .iter()
        .filter(|node| is_small && node.tasks.len() == 1)
        .map(|node| TaskId::from(node.tasks[0]))
        .collect();
    let mut statuses = scene.inspection.statuses(lone)?.into_iter();

    let face = |index: usize| {
        let tasks = &scene.outline.nodes[index].tasks;
        let state = scene.state_of(tasks);
        let counts = scene.counts(tasks);
        let status = if is_small && tasks.len() == 1 { statuses.next() } else { None };
        let detail = match &counts {
            Some(counts) => share(counts),
            None if scene.inspection.is_cut_off(tasks[0].into()) => "worker is silent".into(),
            None => detail(state, status.as_ref()),
        };
        Face { state, detail, counts, href: Some(scene.node_href(index)) }
    };
    Ok(picture::draw(&scene.run().plan().spec.workflow, &scene.outline, scene.selected_node(), face))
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
        (Some(took), _) if matches!(state, "succeeded" | "failed") => {
            format!("{state} · {}", format_duration(took))
        }
        (_, tries @ 2..) if state == "running" => format!("{state} · attempt {tries}"),
        _ => state.into(),
    }
}
