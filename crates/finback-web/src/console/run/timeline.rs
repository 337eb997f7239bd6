//! Shows when each task ran, and the critical path.

use super::{RunView, critical_path};
use crate::console::widgets::*;
use finback_master::{Error, Period, TaskId};
use finback_workflow::{TaskIndex, format_duration};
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

    fn add_to(self, so_far: &mut Option<Self>) {
        *so_far = Some(so_far.map_or(self, |earlier| earlier.join(self)));
    }
}

/// What has run, in the run's own time, from which the time between its end and a retry is cut out.
struct History {
    now: Timestamp,
    /// For each task, all that it and its items have done.
    whole: Vec<Option<Extent>>,
    /// For each task, the part that its present state comes from, which is what the graph shows.
    present: Vec<Option<Extent>>,
    /// The periods of each node that is one task without items.
    periods: Vec<Vec<Period>>,
}

impl History {
    fn read(run_view: &RunView) -> Result<Self, Error> {
        let run = run_view.run();
        let outline = &run_view.outline;
        let record = run.record();
        let shift = |time: Timestamp| time.checked_sub(record.idle_before(time)).unwrap_or(time);
        let now = shift(record.finished_at.unwrap_or_else(Timestamp::now));
        let none = vec![None; run.plan().spec.workflow.tasks.len()];
        let mut history =
            Self { now, whole: none.clone(), present: none, periods: vec![Vec::new(); outline.nodes.len()] };
        run_view.inspection.each_period(|task, period, is_latest| {
            let state = run.state_of(task);
            let mut period = Period { start: shift(period.start), end: period.end.map(shift), ..period };
            // A wait that a cancel has cut short has no end of its own.
            if period.end.is_none() && state.is_final() {
                period.state = state;
            }
            let end = period.end.unwrap_or(now);
            let extent = Extent { start: period.start, end, last_task: task, last_start: period.start };
            extent.add_to(&mut history.whole[task.task.get()]);
            if is_latest && (period.state == state || period.end.is_none()) {
                extent.add_to(&mut history.present[task.task.get()]);
            }
            let node = outline.node_of(task.task);
            if task.item.is_none() && outline.nodes[node].tasks.len() == 1 {
                history.periods[node].push(period);
            }
        })?;
        Ok(history)
    }
}

fn extent_of(tasks: &[TaskIndex], extents: &[Option<Extent>]) -> Option<Extent> {
    tasks.iter().filter_map(|task| extents[task.get()]).reduce(Extent::join)
}

pub fn draw(run_view: &RunView) -> Result<Markup, Error> {
    let run = run_view.run();
    let outline = &run_view.outline;
    let record = run.record();
    let History { now, whole: extents, present, periods } = History::read(run_view)?;
    let Some(whole) = extents.iter().flatten().copied().reduce(Extent::join) else {
        return Ok(empty("No task has started yet.", html! {}));
    };
    let end_of = |task: TaskIndex| present[task.get()].map(|it| it.end);
    let path = critical_path::find(&run.plan().spec.workflow, run.plan().graph(), end_of);
    let path: Vec<_> = path.into_iter().filter_map(|task| present[task.get()]).collect();
    let mut rows: Vec<_> =
        outline.nodes.iter().map(|node| extent_of(&node.tasks, &extents)).zip(0..).collect();
    rows.sort_by_key(|(extent, _): &(Option<Extent>, usize)| extent.map_or(Timestamp::MAX, |it| it.start));
    let mut critical: Vec<Option<Extent>> = vec![None; outline.nodes.len()];
    for extent in &path {
        let last_period = Extent { start: extent.last_start, ..*extent };
        last_period.add_to(&mut critical[outline.node_of(extent.last_task.task)]);
    }

    let origin = record.created_at.min(whole.start);
    let length = between(origin, whole.end.max(now)).max(Duration::from_millis(1));
    let share = |time| 100.0 * between(origin, time).div_duration_f64(length);
    let bar = |class: &str, start, end| {
        let left = share(start).min(99.7);
        html! {
            rect class=(class) x=(percent(left)) y="6" width=(percent((share(end) - left).max(0.3))) height="14" rx="3" {
                title { (format_duration(between(start, end))) }
            }
        }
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
                    small { @if let Some(extent) = extent_of(&node.tasks, &present) { (format_duration(between(extent.start, extent.end))) } }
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
