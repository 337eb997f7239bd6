//! Shows when each task ran, and the critical path.

use super::{RunView, critical_path};
use crate::console::widgets::*;
use finback_master::{Error, Period, TaskId};
use finback_workflow::format_duration;
use jiff::Timestamp;
use maud::{Markup, html};
use std::time::Duration;

const PERIODS_SHOWN: usize = 50;
const PATH_SHOWN: usize = 12;

/// The time from the first start of a task or its items to the last end.
#[derive(Clone, Copy)]
struct Extent {
    start: Timestamp,
    end: Timestamp,
    /// The task or item that ended last.
    last_task: TaskId,
    /// When the last period of that task or item began.
    last_start: Timestamp,
}

impl Extent {
    fn join(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), ..if other.end >= self.end { other } else { self } }
    }
}

pub fn draw(run_view: &RunView) -> Result<Markup, Error> {
    let run = run_view.run();
    let outline = &run_view.outline;
    let now = Timestamp::now();
    let workflow = &run.plan().spec.workflow;
    let record = run.record();
    // The time between the run's end and a retry is cut out.
    let shift = |time: Timestamp| time.checked_sub(record.idle_before(time)).unwrap_or(time);
    let now = shift(record.finished_at.unwrap_or(now));
    let mut extents: Vec<Option<Extent>> = vec![None; workflow.tasks.len()];
    let mut periods: Vec<Vec<Period>> = vec![Vec::new(); outline.nodes.len()];
    run_view.inspection.each_period(|task, period| {
        let period = Period { start: shift(period.start), end: period.end.map(shift), ..period };
        let node = outline.node_of(task.task);
        let extent = Extent {
            start: period.start,
            end: period.end.unwrap_or(now),
            last_task: task,
            last_start: period.start,
        };
        let so_far = &mut extents[task.task.get()];
        *so_far = Some(so_far.map_or(extent, |earlier| earlier.join(extent)));
        if task.item.is_none() && outline.nodes[node].tasks.len() == 1 {
            periods[node].push(period);
        }
    })?;

    let path = critical_path::find(workflow, run.plan().graph(), |task| extents[task.get()].map(|it| it.end));
    let path: Vec<_> = path.into_iter().filter_map(|task| extents[task.get()]).collect();
    let Some(whole) = extents.iter().flatten().copied().reduce(Extent::join) else {
        return Ok(empty("No task has started yet.", html! {}));
    };
    let mut rows = Vec::new();
    for (index, node) in outline.nodes.iter().enumerate() {
        let extent = node.tasks.iter().filter_map(|task| extents[task.get()]).reduce(Extent::join);
        rows.push((extent, index));
    }
    rows.sort_by_key(|(extent, _)| extent.map_or(Timestamp::MAX, |it| it.start));
    let mut critical: Vec<Option<Extent>> = vec![None; outline.nodes.len()];
    for extent in &path {
        let last_period = Extent { start: extent.last_start, ..*extent };
        let so_far = &mut critical[outline.node_of(extent.last_task.task)];
        *so_far = Some(so_far.map_or(last_period, |earlier| earlier.join(last_period)));
    }

    let origin = record.created_at.min(whole.start);
    let length = between(origin, whole.end.max(now)).max(Duration::from_millis(1));
    let share = |time| 100.0 * between(origin, time).div_duration_f64(length);
    let bar = |class: &str, start, end| {
        let left = share(start).min(99.7);
        html! { rect class=(class) x=(percent(left)) y="6" width=(percent((share(end) - left).max(0.3))) height="14" rx="3" {} }
    };
    Ok(html! {
        .pane id="timeline" { .timeline {
            .axis aria-hidden="true" { span {} svg { @for (x, label) in ticks(length) { text x=(percent(x)) dx="4" y="14" { (label) } } } span {} }
            @for (extent, index) in rows {
                @let node = &outline.nodes[index];
                @let state = run_view.state_of(&node.tasks);
                a.critical[critical[index].is_some()] href=(run_view.node_href(index)) data-soft="task" aria-current=[(run_view.selected_node() == Some(index)).then_some("true")] {
                    span title=(node.label) {
                        (mark(state))
                        span { (node.label) }
                        @if let Some(counts) = run_view.counts(&node.tasks) { small { "×" (number(counts.total())) } }
                        @if critical[index].is_some() { span.diamond role="img" aria-label="on the critical path" { (icon("critical")) } }
                    }
                    svg aria-hidden="true" {
                        @for (x, _) in ticks(length) { line x1=(percent(x)) x2=(percent(x)) y2="100%" {} }
                        @if let Some(extent) = extent.filter(|_| periods[index].is_empty()) {
                            (bar(&format!("fill many {}", state_class(state)), extent.start, extent.end))
                            @if let Some(part) = critical[index] { (bar(&format!("fill {}", state_class(state)), part.start, part.end)) }
                        }
                        @for period in periods[index].iter().rev().take(PERIODS_SHOWN) {
                            (bar(&format!("fill {}", state_class(period.state)), period.start, period.end.unwrap_or(now)))
                        }
                    }
                    small { @if let Some(extent) = extent { (format_duration(between(extent.start, extent.end))) } }
                }
            }
        } }
        p.path {
            b { (icon("critical")) "Critical path" }
            @if let Some(earlier @ 1..) = path.len().checked_sub(PATH_SHOWN) { span { (count(earlier, "earlier task")) } }
            @for Extent { end, last_task: task, last_start: start, .. } in &path[path.len().saturating_sub(PATH_SHOWN)..] {
                span { a href=(run_view.task_href(*task)) data-soft="task" { (clipped(&run.name_of(*task), 40)) } " " small { (format_duration(between(*start, *end))) } }
            }
        }
    })
}

/// Round offsets from the run's start, each with its place in percent.
fn ticks(length: Duration) -> impl Iterator<Item = (f64, String)> {
    const MILLIS: [u64; 9] = [1, 2, 5, 10, 20, 50, 100, 200, 500];
    const SECONDS: [u64; 16] =
        [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21_600, 43_200];
    let days = (0..16).map(|power| Duration::from_secs(86_400 << power));
    let mut steps =
        MILLIS.map(Duration::from_millis).into_iter().chain(SECONDS.map(Duration::from_secs)).chain(days);
    let step = steps.find(|&step| step * 5 >= length).unwrap_or(length);
    let places = (0..5).map(move |count| (100.0 * (step * count).div_duration_f64(length), step * count));
    places
        .filter(|&(x, _)| x < 90.0)
        .map(|(x, offset)| (x, if offset.is_zero() { "0".into() } else { format_duration(offset) }))
}
