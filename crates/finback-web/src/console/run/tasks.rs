//! Lists of a run's tasks, with the pressing ones first.

use super::{RunQuery, RunView, urgency};
use crate::console::widgets::*;
use finback_api::TaskStatus;
use finback_core::TaskState;
use finback_master::{Error, TaskId, item_text, retain_matches};
use finback_workflow::format_duration;
use maud::{Markup, html};

pub fn all(run_view: &mut RunView) -> Result<Markup, Error> {
    let query = RunQuery { task: run_view.query.task.clone(), ..run_view.same_view() };
    filtered(run_view, run_view.run().tasks().collect(), query)
}

/// `here` is the address that the filter and the pager start from.
pub fn filtered(run_view: &mut RunView, mut tasks: Vec<TaskId>, here: RunQuery) -> Result<Markup, Error> {
    let run = run_view.run();
    let RunQuery { state, name, page, .. } = here.clone();
    retain_matches(run, &mut tasks, state, name.as_deref());
    tasks.sort_by_cached_key(|&task| urgency(run, task));
    let (shown, pager) =
        paged(&tasks, page, |page| run_view.href(RunQuery { page: Some(page), ..here.clone() }));
    let statuses = run_view.inspection.statuses(shown.iter().copied())?;

    let rows = html! { @for (&task, status) in shown.iter().zip(&statuses) {
        @let latest = status.attempts.last();
        tr aria-current=[(run_view.selected == Some(task) && run_view.query.group.is_none()).then_some("true")] {
            td.main {
                a.name href=(run_view.task_href(task)) data-soft="task" { (status.name) }
                @if let Some(value) = unnamed_value(status) { " " code { (clipped(&value, 300)) } }
                @if let Some(reason) = &status.reason { small { (prose(&clipped(reason, 200))) } }
            }
            td { (badge(status.state)) }
            td.wide { @if let Some(attempt) = latest { (attempt.worker) } }
            td.wide { @if let Some(attempt) = latest { (attempt.number) } }
            td { @match latest.map(|it| (it.seconds, it.started_at.filter(|_| !it.state.is_final()))) {
                Some((Some(took), _)) => (format_duration(took)),
                Some((None, Some(start))) => (elapsed(start, None)),
                _ => {}
            } }
        }
    } };
    Ok(html! {
        form.filters data-soft {
            (hidden_fields(RunQuery { state: None, name: None, page: None, ..here }))
            (search_field("name", "Find a task or an item", name.as_deref()))
            (choice("state", "Any state", state.map(TaskState::as_str), TaskState::ALL.iter().map(|it| it.as_str())))
            span.muted { (count(tasks.len(), "task")) }
        }
        .pane {
            @if shown.is_empty() { (empty("No task matches.", html! {})) } @else { (table(&["Task", "State", "-Worker", "-Attempt", "Took"], rows)) }
            (pager)
        }
    })
}

/// An item's value, unless its name has that already.
fn unnamed_value(status: &TaskStatus) -> Option<String> {
    status.item.as_ref().map(item_text).filter(|value| !status.name.ends_with(&format!("[{value}]")))
}

/// Hidden fields that keep a form on the present view.
pub fn hidden_fields(query: RunQuery) -> Markup {
    let query = serde_html_form::to_string(query).expect("queries are flat");
    let pairs: Vec<(String, String)> = serde_html_form::from_str(&query).expect("what was just written");
    html! { @for (name, value) in pairs { input type="hidden" name=(name) value=(value); } }
}
