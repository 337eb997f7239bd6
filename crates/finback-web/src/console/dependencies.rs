//! How the stored workflows depend on each other, as a picture and as a list.

use super::links;
use super::picture::{self, Diagram, NodeContent};
use super::widgets::*;
use finback_api::{Dependency, DependencyKind, WorkflowStatus};
use maud::{Markup, html};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

const MAX_WORKFLOWS: usize = 300;
const MAX_ROWS: usize = 1000;

/// Shows the workflows that match `find`, and those that are linked to them, the nearest first.
pub fn draw(
    workflows: &[WorkflowStatus],
    failing: &HashSet<String>,
    dependencies: &[Dependency],
    find: Option<&str>,
) -> Markup {
    // Another project's workflow may have the name of one in this.
    let qualified = |it: &Dependency| Dependency {
        on: it.project.as_ref().map_or(it.on.clone(), |other| format!("{other}/{}", it.on)),
        ..it.clone()
    };
    let dependencies: Vec<_> = dependencies.iter().map(qualified).collect();
    let foreign: HashSet<_> =
        dependencies.iter().filter(|it| it.project.is_some()).map(|it| it.on.as_str()).collect();
    let shown = linked(&dependencies, find);
    let dependencies: Vec<_> =
        dependencies.iter().filter(|it| shown.contains(&*it.workflow) && shown.contains(&*it.on)).collect();
    if dependencies.is_empty() {
        let fact = if find.is_some() {
            "No such workflow depends on another, and none on it."
        } else {
            "No workflow depends on another."
        };
        return empty(
            fact,
            html! { "To start one when another succeeds, add " code { "triggers: [after: NAME]" } "." },
        );
    }
    let names = in_order(&shown, &dependencies);
    let places: HashMap<_, _> = names.iter().enumerate().map(|(place, &name)| (name, place)).collect();
    let edges = dependencies.iter().map(|it| ends(it).map(|name| places[name]));
    let edges = edges.filter(|[from, to]| from < to).map(|[from, to]| (from, to)).collect();
    let statuses: HashMap<_, _> =
        workflows.iter().map(|workflow| (workflow.name.as_str(), workflow)).collect();
    let nodes = names.iter().map(|&name| (name, true)).collect();
    let diagram = Diagram { title: "The graph of workflows", nodes, edges: &edges, has_soft_links: false };
    let content_of = |name| {
        if foreign.contains(name) {
            NodeContent { state: "waiting", detail: "another project's".into(), counts: None, href: None }
        } else {
            content(statuses.get(name).copied(), failing.contains(name))
        }
    };
    let rows = html! { @for it in dependencies.iter().take(MAX_ROWS) { tr {
        td.main { a.name href=(links::workflow(&it.workflow)) { (it.workflow) } }
        td { (verb(it)) }
        td.main { @if it.project.is_some() { (it.on) } @else { a.name href=(links::workflow(&it.on)) { (it.on) } } }
    } } };
    html! {
        (picture::draw_diagram(&diagram, None, |node| content_of(names[node])))
        @if shown.len() == MAX_WORKFLOWS { p.quiet { "These are the first " (MAX_WORKFLOWS) ". Find a workflow to see those around it." } }
        (table(&["Workflow", "How", "Other workflow"], rows))
    }
}

/// Work flows from the first to the second.
fn ends(dependency: &Dependency) -> [&str; 2] {
    let Dependency { workflow, on, kind, .. } = dependency;
    if *kind == DependencyKind::Calls { [workflow, on] } else { [on, workflow] }
}

fn verb(dependency: &Dependency) -> String {
    match (dependency.kind, dependency.per) {
        (DependencyKind::After, Some(per)) => format!("Runs after each whole {} of", per.name()),
        (DependencyKind::After, None) => "Runs after".into(),
        (DependencyKind::WaitsFor, _) => "Waits for".into(),
        (DependencyKind::Calls, _) => "Calls".into(),
    }
}

fn linked<'a>(dependencies: &'a [Dependency], find: Option<&str>) -> BTreeSet<&'a str> {
    let mut neighbours = BTreeMap::<_, Vec<_>>::new();
    for [from, to] in dependencies.iter().map(ends) {
        neighbours.entry(from).or_default().push(to);
        neighbours.entry(to).or_default().push(from);
    }
    let mut shown = BTreeSet::new();
    for &start in neighbours.keys().filter(|name| matches(name, find)) {
        let mut queue = VecDeque::from([start]);
        while let Some(name) = queue.pop_front().filter(|_| shown.len() < MAX_WORKFLOWS) {
            if shown.insert(name) {
                queue.extend(&neighbours[name]);
            }
        }
    }
    shown
}

/// Each workflow comes after those that it takes from. Waits can form a circle, which is then cut anywhere.
fn in_order<'a>(names: &BTreeSet<&'a str>, dependencies: &[&'a Dependency]) -> Vec<&'a str> {
    let mut left: BTreeMap<_, _> = names.iter().map(|&name| (name, BTreeSet::new())).collect();
    for [from, to] in dependencies.iter().map(|it| ends(it)).filter(|[from, to]| from != to) {
        left.entry(to).or_default().insert(from);
    }
    let mut order = Vec::new();
    while let Some((&name, _)) = left.iter().min_by_key(|(_, sources)| sources.len()) {
        order.push(name);
        left.remove(name);
        for sources in left.values_mut() {
            sources.remove(name);
        }
    }
    order
}

fn content(workflow: Option<&WorkflowStatus>, is_failing: bool) -> NodeContent {
    let Some(workflow) = workflow else {
        return NodeContent { state: "lost", detail: "not stored".into(), counts: None, href: None };
    };
    let state = if is_failing {
        "failed"
    } else if workflow.paused {
        "paused"
    } else {
        workflow.last_run.as_ref().map_or("never run", |run| run.state.as_str())
    };
    let detail = match workflow.periods_waiting {
        0 if is_failing => "failing".into(),
        0 => state.into(),
        periods => format!("{} waiting", count(periods, "period")),
    };
    NodeContent { state, detail, counts: None, href: Some(links::workflow(&workflow.name)) }
}
