//! A workflow's recent runs side by side: how long each took, and what became of each task.

use super::links;
use super::outline::Outline;
use super::widgets::*;
use crate::error::ApiError;
use crate::off_loop;
use finback_api::RunSummary;
use finback_core::{Counts, RunState};
use finback_master::{Handle, Inspection};
use finback_workflow::{Graph, Workflow, format_duration};
use jiff::Timestamp;
use maud::{Markup, html};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

const MAX_ROWS: usize = 40;
/// The most tasks read over all runs, the newest first. A run in which all succeeded is not read at all.
const MAX_TASKS_READ: u32 = 150_000;

/// The states of one run's tasks, by row. It is empty if they were not read.
type Column = Vec<Counts>;

/// The latest version of a stored workflow.
pub struct Stored {
    pub workflow: Arc<Workflow>,
    pub version: u32,
}

/// The grid's rows, and the workflow that they come from.
struct Rows {
    outline: Outline,
    workflow: Arc<Workflow>,
}

/// `runs` come newest first. The rows are those of the `stored` workflow, or else of the latest run.
pub async fn grid(master: &Handle, stored: Option<&Stored>, runs: &[RunSummary]) -> Result<Markup, ApiError> {
    let Some(latest) = runs.first() else { return Ok(html! {}) };
    let workflow = match stored {
        Some(definition) => definition.workflow.clone(),
        None => master.runs.plan(latest.id).await?.spec.workflow.clone(),
    };
    let rows = off_loop(move || {
        let outline = Outline::new(&workflow, &Graph::new(&workflow.tasks), MAX_ROWS);
        Arc::new(Rows { outline, workflow })
    })
    .await?;

    let mut columns = Vec::new();
    let mut budget = MAX_TASKS_READ;
    for run in runs {
        let has_same_tasks = match stored {
            Some(definition) => run.version == Some(definition.version),
            None => run.id == latest.id,
        };
        let all_succeeded = run.counts.succeeded == run.counts.total();
        if has_same_tasks && all_succeeded && !rows.workflow.tasks.is_empty() {
            columns.push(succeeded_column(&rows.outline));
        } else if let Some(left) = budget.checked_sub(run.counts.total()) {
            budget = left;
            let rows = rows.clone();
            columns.push(master.runs.inspect(run.id, move |run| Ok(column(&run, &rows))).await?);
        } else {
            columns.push(Column::new());
        }
    }
    let runs = runs.to_vec();
    off_loop(move || {
        let oldest_first: Vec<_> = runs.iter().zip(columns).rev().collect();
        draw(&rows.outline, &oldest_first)
    })
    .await
}

fn succeeded_column(outline: &Outline) -> Column {
    let sizes = outline.nodes.iter().map(|node| node.tasks.len() as u32);
    sizes.map(|succeeded| Counts { succeeded, ..Counts::default() }).collect()
}

/// Tasks are matched to rows by name, since the run may be of another version.
fn column(inspection: &Inspection, Rows { outline, workflow }: &Rows) -> Column {
    let rows: HashMap<_, _> =
        workflow.indices().map(|task| (&workflow.task(task).name, outline.node_of(task))).collect();
    let run = inspection.run();
    let mut column = vec![Counts::default(); outline.nodes.len()];
    for task in run.plan().spec.workflow.indices() {
        if let Some(&row) = rows.get(&run.plan().task(task).name) {
            *column[row].of(run.shown_state(task.into())) += 1;
        }
    }
    column
}

fn draw(outline: &Outline, columns: &[(&RunSummary, Column)]) -> Markup {
    let length =
        |run: &RunSummary| between(run.clock_start(), run.finished_at.unwrap_or_else(Timestamp::now));
    let longest =
        columns.iter().map(|(run, _)| length(run)).max().unwrap_or_default().max(Duration::from_millis(1));
    let mut successes: Vec<_> = columns
        .iter()
        .filter(|(run, _)| run.state == RunState::Succeeded)
        .map(|(run, _)| length(run))
        .collect();
    successes.sort();
    let median = successes.get(successes.len() / 2).copied();
    let top = |length: Duration| 100.0 - (100.0 * length.div_duration_f64(longest)).max(3.0);

    let tip = |run: &RunSummary| {
        let subject = run.subject.as_ref().map(|subject| format!("{subject}: ")).unwrap_or_default();
        format!("{subject}{}, {}", run.state, format_duration(length(run)))
    };

    let grid = html! {
        .scroll data-scroll="right" id="history" {
            table.grid {
                thead { tr {
                    th scope="col" { span.axis { span { (format_duration(longest)) } span { "Duration" } } }
                    @for (run, _) in columns {
                        th scope="col" {
                            a href=(links::run(run.id)) data-at=(format!("{:.0}", run.created_at)) data-tip=(tip(run)) {
                                svg.trend aria-hidden="true" {
                                    rect.fill.(state_class(run.state)) x="20%" width="60%" y=(percent(top(length(run)))) height="100%" rx="2" {}
                                    @if let Some(y) = median.map(|median| percent(top(median))) { line x2="100%" y1=(y) y2=(y) {} }
                                }
                                (mark(run.state))
                            }
                        }
                    }
                } }
                tbody { @for (row, node) in outline.nodes.iter().enumerate() { tr {
                    th scope="row" title=(node.label) { span { (node.label) @if node.tasks.len() > 1 { small { " ×" (number(node.tasks.len())) } } } }
                    @for (run, column) in columns { td {
                        @if let Some(counts) = column.get(row).filter(|counts| counts.total() > 0) {
                            @let state = overall(counts);
                            @let words = if node.tasks.len() > 1 { tally(counts) } else { state.into() };
                            @let href = if node.tasks.len() > 1 { links::run(run.id) } else { links::task(run.id, &node.label) };
                            // The keyboard stops at failures and at the runs above, and not at a thousand cells.
                            a.cell.(state) href=(href) title=(words) aria-label=(words) tabindex=[(state != "failed").then_some(-1)] { (icon(&format!("cell-{state}"))) }
                        }
                    } }
                } } }
            }
        }
    };
    let legend = html! { small { "Oldest to newest" @if let Some(median) = median { " · the line is the median success, " (format_duration(median)) } } };
    card("History", legend, grid)
}
