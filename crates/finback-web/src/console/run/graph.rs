//! The run as a picture of its graph.

use super::layout::{NODE_HEIGHT, Place, Segment, arrange};
use super::{Choice, MOST_NODES, MOST_NODES_ON_REQUEST, Scene};
use crate::console::widgets::*;
use finback_master::{Error, TaskId};
use finback_protocol::api::TaskStatus;
use finback_workflow::format_duration;
use maud::{Markup, html};
use std::fmt::Write;
use unicode_width::UnicodeWidthChar;

const LABEL_CHARS: usize = 26;
/// More would be a grey wash, and slow. The chosen node's are always drawn.
const MOST_SEGMENTS: usize = 3000;

pub fn controls(scene: &Scene) -> Markup {
    let tasks = scene.run().plan().spec.workflow.tasks.len();
    let is_gathered = scene.outline.nodes.len() < tasks;
    let toggled =
        Choice { all: is_gathered.then_some(true), task: scene.choice.task.clone(), ..Choice::default() };
    html! {
        .tools {
            @if (MOST_NODES + 1..=MOST_NODES_ON_REQUEST).contains(&tasks) {
                a href=(scene.href(toggled)) data-soft { @if is_gathered { "Draw all " (count(tasks, "task")) } @else { "Gather similar tasks" } }
            }
            @for (zoom, label) in [("out", "Zoom out"), ("in", "Zoom in"), ("fit", "Fit to the view")] {
                button.plain type="button" data-zoom=(zoom) title=(label) aria-label=(label) { (icon(&format!("zoom-{zoom}"))) }
            }
        }
    }
}

pub fn draw(scene: &mut Scene) -> Result<Markup, Error> {
    // Only nodes of one task show its duration, and in a huge picture none does.
    let is_small = scene.outline.nodes.len() <= MOST_NODES;
    let lone: Vec<_> = scene
        .outline
        .nodes
        .iter()
        .filter(|node| is_small && node.tasks.len() == 1)
        .map(|node| TaskId::from(node.tasks[0]))
        .collect();
    let mut statuses = scene.inspection.statuses(lone)?.into_iter();

    let (nodes, edges, selected) = (&scene.outline.nodes, &scene.outline.edges, scene.selected_node());
    let labels: Vec<_> = nodes.iter().map(|node| shortened(&node.label)).collect();
    let has_parts = |tasks: &[_]| tasks.len() > 1 || scene.run().plan().task(tasks[0]).flow().fan.is_some();
    let widths = nodes.iter().zip(&labels).map(|(node, label)| {
        (label.chars().map(char_width).sum::<f64>() + 48.0)
            .max(if has_parts(&node.tasks) { 196.0 } else { 160.0 })
            .round()
    });
    let layout = arrange(&widths.collect::<Vec<_>>(), edges);
    let touches = |it: &&Segment| {
        selected.is_some_and(|node| {
            let leads_here = it.target.is_none()
                && it.to.column < layout.nodes[node].column
                && edges.contains(&(it.source, node));
            it.source == node || it.target == Some(node) || leads_here
        })
    };
    let all = layout.segments.iter().filter(|_| layout.segments.len() <= MOST_SEGMENTS);

    Ok(html! {
        .canvas id={ "graph-" (nodes.len()) } {
            svg.graph width=(layout.width) height=(layout.height) viewBox={ "0 0 " (layout.width) " " (layout.height) } role="group" aria-label="The graph of tasks" {
                path.edges d=(curves(all)) {}
                path.edges.chosen d=(curves(layout.segments.iter().filter(touches).take(MOST_SEGMENTS))) {}
                @for (index, (node, place)) in nodes.iter().zip(&layout.nodes).enumerate() {
                    @let (state, counts) = (scene.state_of(&node.tasks), scene.counts(&node.tasks));
                    @let status = if is_small && node.tasks.len() == 1 { statuses.next() } else { None };
                    a.node.(look(state)) href=(scene.node_href(index)) data-soft="task" aria-current=[(selected == Some(index)).then_some("true")] {
                        title { (node.label) ": " @match &counts { Some(counts) => (tally(counts)), None => (state) } }
                        g transform={ "translate(" (place.left) " " (place.middle - NODE_HEIGHT / 2.0) ")" } {
                            @if counts.is_some() { rect.sheet x="4" y="4" width=(place.width) height=(NODE_HEIGHT) rx="8" {} }
                            rect.box width=(place.width) height=(NODE_HEIGHT) rx="8" {}
                            use href={ "#i-" (look(state)) } x="11" y="16" width="16" height="16" {}
                            text x="36" y="21" { (labels[index]) }
                            text.detail x="36" y="37" { @match &counts {
                                Some(counts) => {
                                    @let (state, amount) = shares(counts).next().unwrap_or(("items", 0));
                                    (number(amount)) @if amount < counts.total() { " of " (number(counts.total())) } " " (state)
                                }
                                None => (detail(state, status.as_ref())),
                            } }
                            @if let Some(counts) = &counts { svg x="36" y="41" width=(place.width - 48.0) height="3" { (stripes(counts)) } }
                        }
                    }
                }
            }
        }
    })
}

/// A generous guess, since the font is the viewer's.
fn char_width(c: char) -> f64 {
    match c {
        'm' | 'w' | 'M' | 'W' | '…' => 12.5,
        _ if c.is_uppercase() => 9.6,
        '0'..='9' => 8.8,
        _ => 7.6 * c.width().unwrap_or(1) as f64,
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

/// Generated names differ at their end.
fn shortened(label: &str) -> String {
    let chars: Vec<_> = label.chars().collect();
    match chars.len().checked_sub(LABEL_CHARS + 1) {
        Some(excess) => chars[..8].iter().chain(&['…']).chain(&chars[10 + excess..]).collect(),
        None => label.into(),
    }
}

fn curves<'a>(segments: impl Iterator<Item = &'a Segment>) -> String {
    segments.fold(String::new(), |mut path, Segment { from, to, target, .. }| {
        let (Place { middle: y, .. }, Place { left: end_x, middle: end_y, .. }) = (*from, *to);
        let (x, bend) = (from.left + from.width, (from.left + from.width + to.left) / 2.0);
        let ending = if target.is_some() { "m-6 -4l5 4l-5 4".into() } else { format!("h{}", to.width) };
        let _ = write!(path, "M{x} {y}C{bend} {y} {bend} {end_y} {end_x} {end_y}{ending}");
        path
    })
}
