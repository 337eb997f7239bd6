//! Lists of a run's tasks, with the pressing ones first.

use super::{Choice, Scene, urgency};
use crate::console::widgets::*;
use finback_core::TaskState;
use finback_master::{Error, TaskId};
use finback_workflow::format_duration;
use maud::{Markup, html};

pub fn all(scene: &mut Scene) -> Result<Markup, Error> {
    let choice = Choice { task: scene.choice.task.clone(), ..scene.same_view() };
    filtered(scene, scene.run().tasks().collect(), choice)
}

/// `here` is the address that the filter and the pager start from.
pub fn filtered(scene: &mut Scene, mut tasks: Vec<TaskId>, here: Choice) -> Result<Markup, Error> {
    let run = scene.run();
    let Choice { state, name, page, .. } = here.clone();
    tasks.retain(|&task| {
        state.is_none_or(|state| state == run.shown_state(task))
            && (name.is_none() || matches(&run.name_of(task), name.as_deref()))
    });
    tasks.sort_by_cached_key(|&task| urgency(run, task));
    let (shown, pager) = paged(&tasks, page, |page| scene.href(Choice { page: Some(page), ..here.clone() }));
    let statuses = scene.inspection.statuses(shown.iter().copied())?;

    let rows = html! { @for (&task, status) in shown.iter().zip(&statuses) {
        @let latest = status.attempts.last();
        tr aria-current=[(scene.selected == Some(task) && scene.choice.group.is_none()).then_some("true")] {
            td.main {
                a.name href=(scene.task_href(task)) data-soft="task" { (status.name) }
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
            (kept(Choice { state: None, name: None, page: None, ..here }))
            (search_field("name", "Find a task", name.as_deref()))
            (choice("state", "Any state", state.map(TaskState::as_str), TaskState::ALL.iter().map(|it| it.as_str())))
            span.muted { (count(tasks.len(), "task")) }
        }
        .pane {
            @if shown.is_empty() { (empty("No task matches.", html! {})) } @else { (table(&["Task", "State", "-Worker", "-Attempt", "Took"], rows)) }
            (pager)
        }
    })
}

/// SecretString fields that keep a form on the present view.
pub fn kept(choice: Choice) -> Markup {
    let query = serde_urlencoded::to_string(choice).expect("queries are flat");
    let pairs: Vec<(String, String)> = serde_urlencoded::from_str(&query).expect("what was just written");
    html! { @for (name, value) in pairs { input type="hidden" name=(name) value=(value); } }
}
