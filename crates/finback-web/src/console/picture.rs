//! Draws a graph as SVG.

use super::layout::{NODE_HEIGHT, Position, Segment, arrange};
use super::outline::Outline;
use super::widgets::*;
use finback_core::Counts;
use finback_workflow::Workflow;
use maud::{Markup, html};
use std::collections::BTreeSet;
use std::fmt::Write;
use unicode_width::UnicodeWidthChar;

/// More tasks than this are gathered, unless the viewer asks for all.
pub const MAX_NODES: usize = 150;
const LABEL_CHARS: usize = 26;
/// More segments would be a grey wash, and slow. Those of the selected node are always drawn.
const MAX_SEGMENTS: usize = 3000;

/// What a node shows beside its label.
pub struct NodeContent {
    pub state: &'static str,
    pub detail: String,
    pub counts: Option<Counts>,
    pub href: Option<String>,
}

pub fn zoom_buttons() -> Markup {
    html! { @for (zoom, label) in [("out", "Zoom out"), ("in", "Zoom in"), ("fit", "Fit to the view")] {
        button.plain type="button" data-zoom=(zoom) title=(label) aria-label=(label) { (icon(&format!("zoom-{zoom}"))) }
    } }
}

/// The nodes and edges of a picture. Every edge leads to a later node.
pub struct Diagram<'a> {
    pub title: &'a str,
    /// Each node's label, and whether it needs room for a bar.
    pub nodes: Vec<(&'a str, bool)>,
    pub edges: &'a BTreeSet<(usize, usize)>,
    /// Its links stay on the page.
    pub has_soft_links: bool,
}

/// Draws a workflow's tasks. It calls `content_of` once for each node, in order.
pub fn draw(
    workflow: &Workflow,
    outline: &Outline,
    selected: Option<usize>,
    content_of: impl FnMut(usize) -> NodeContent,
) -> Markup {
    let has_parts = |tasks: &[_]| tasks.len() > 1 || workflow.task(tasks[0]).flow().fan.is_some();
    let nodes = outline.nodes.iter().map(|node| (&*node.label, has_parts(&node.tasks))).collect();
    let diagram = Diagram { title: "The graph of tasks", nodes, edges: &outline.edges, has_soft_links: true };
    draw_diagram(&diagram, selected, content_of)
}

pub fn draw_diagram(
    diagram: &Diagram,
    selected: Option<usize>,
    mut content_of: impl FnMut(usize) -> NodeContent,
) -> Markup {
    let Diagram { title, nodes, edges, has_soft_links } = diagram;
    let labels: Vec<_> = nodes.iter().map(|(label, _)| shortened(label)).collect();
    let widths = nodes.iter().zip(&labels).map(|(&(_, is_wide), label)| {
        let text_width: f64 = label.chars().map(char_width).sum();
        (text_width + 48.0).max(if is_wide { 196.0 } else { 160.0 }).round()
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
    let all = layout.segments.iter().filter(|_| layout.segments.len() <= MAX_SEGMENTS);

    html! {
        .canvas id={ "graph-" (nodes.len()) } tabindex="0" {
            svg.graph width=(layout.width) height=(layout.height) viewBox={ "0 0 " (layout.width) " " (layout.height) } role="group" aria-label=(title) {
                path.edges d=(curves(all)) {}
                path.edges.chosen d=(curves(layout.segments.iter().filter(touches).take(MAX_SEGMENTS))) {}
                @for (index, ((label, _), place)) in nodes.iter().zip(&layout.nodes).enumerate() {
                    @let NodeContent { state, detail, counts, href } = content_of(index);
                    a.node.(state_class(state)) data-soft=[(href.is_some() && *has_soft_links).then_some("task")] href=[href] aria-current=[(selected == Some(index)).then_some("true")] {
                        title { (label) ": " @match &counts { Some(counts) => (tally(counts)), None => (detail) } }
                        g transform={ "translate(" (place.left) " " (place.middle - NODE_HEIGHT / 2.0) ")" } {
                            @if counts.is_some() { rect.sheet x="4" y="4" width=(place.width) height=(NODE_HEIGHT) rx="8" {} }
                            rect.box width=(place.width) height=(NODE_HEIGHT) rx="8" {}
                            use href={ "#i-" (state_class(state)) } x="11" y="16" width="16" height="16" {}
                            text x="36" y="21" { (labels[index]) }
                            text.detail x="36" y="37" { (detail) }
                            @if let Some(counts) = &counts { svg x="36" y="41" width=(place.width - 48.0) height="3" { (stripes(counts)) } }
                        }
                    }
                }
            }
        }
    }
}

/// A generous guess at a character's width, since the font is the viewer's.
fn char_width(c: char) -> f64 {
    match c {
        'm' | 'w' | 'M' | 'W' | '…' => 12.5,
        _ if c.is_uppercase() => 9.6,
        '0'..='9' => 8.8,
        _ => 7.6 * c.width().unwrap_or(1) as f64,
    }
}

/// Cuts a long label in the middle, since generated names differ at their end.
fn shortened(label: &str) -> String {
    let chars: Vec<_> = label.chars().collect();
    match chars.len().checked_sub(LABEL_CHARS + 1) {
        Some(excess) => chars[..8].iter().chain(&['…']).chain(&chars[10 + excess..]).collect(),
        None => label.into(),
    }
}

fn curves<'a>(segments: impl Iterator<Item = &'a Segment>) -> String {
    let mut path = String::new();
    for Segment { from, to, target, .. } in segments {
        let Position { middle: y, .. } = *from;
        let Position { left: end_x, middle: end_y, .. } = *to;
        let x = from.left + from.width;
        let bend = (from.left + from.width + to.left) / 2.0;
        let ending = if target.is_some() { "m-6 -4l5 4l-5 4".into() } else { format!("h{}", to.width) };
        let _ = write!(path, "M{x} {y}C{bend} {y} {bend} {end_y} {end_x} {end_y}{ending}");
    }
    path
}
