//! What can be done to a run as a whole, and to the chosen task.

use super::RunView;
use crate::console::forms::{ButtonStyle, Content, DialogButton, Form, field, optional_field, text_area};
use crate::console::widgets::*;
use crate::console::{launch, links};
use finback_api::{RunSummary, TaskStatus};
use finback_core::{RunState, TaskAction, TaskState};
use finback_master::TaskId;
use maud::{Markup, html};
use serde_json::json;

pub fn on_run(run_view: &RunView, run: &RunSummary) -> Markup {
    let Some(steering) = &run_view.steering else { return html! {} };
    let newer_version = run_view.newer_version();
    let spec = &run_view.run().plan().spec;
    let record = run_view.run().record();
    let call = |verb: &str| Form::post(format!("/api/v1/runs/{}/{verb}", run.id));
    let has_ended_badly = matches!(run.state, RunState::Failed | RunState::Cancelled);
    let can_retry =
        has_ended_badly || (run.state == RunState::Running && run_view.run().has_fatal_failures());
    let latest = latest_versions(run_view).map(|which| format!("Retry with {which}"));
    html! {
        @if record.unsettled > 0 {
            (call("retry?force=true").confirmed(
                DialogButton::new("force", "Retry anyway", ButtonStyle::Ordinary).icon("retry"),
                "Retry, though a task may still be running?",
                "It has stopped; retry",
                html! { "Its worker has not reported. If the task still runs there, it will run twice." },
            ))
        } @else if can_retry {
            @let is_outdated = has_ended_badly && newer_version.is_some();
            @if let Some(label) = latest.filter(|_| has_ended_badly) {
                (call("retry?latest=true").button(&label, Some("retry"), if is_outdated { ButtonStyle::Primary } else { ButtonStyle::Ordinary }))
            }
            (call("retry").button("Retry", Some("retry"), if is_outdated { ButtonStyle::Ordinary } else { ButtonStyle::Primary }))
        }
        @if let Some(latest) = steering.latest.as_ref().filter(|_| run.state.is_final()) {
            (launch::again(&latest.workflow, &spec.params, &spec.due.at, spec.due.date))
        }
        @if steering.is_failing && run.state.is_final() {
            (call("dismiss").done("It no longer counts as failing.").button("Dismiss", None, ButtonStyle::Ordinary))
        }
        @if run.state == RunState::Held { (call("release").button("Release", Some("start"), ButtonStyle::Primary)) }
        @if run.state.can_be_cancelled() {
            (call("cancel").confirmed(
                DialogButton::new("cancel", "Cancel", ButtonStyle::Ordinary).icon("cancelled"),
                "Cancel this run?",
                "Cancel the run",
                html! { "Its tasks are stopped, and no more start but for its clean-up." },
            ))
        } @else if run.state == RunState::Cancelling && !record.skip_cleanup {
            (call("cancel?force=true").confirmed(
                DialogButton::new("cancel-all", "Stop clean-up too", ButtonStyle::Ordinary).icon("cancelled"),
                "Stop its clean-up too?",
                "Stop everything",
                html! { "Tasks with " code { "when: always" } " are stopped, or do not start." },
            ))
        }
    }
}

/// What a retry can go on with in place of the run's own version. The runs that it calls may have later versions even
/// if it has none itself.
fn latest_versions(run_view: &RunView) -> Option<String> {
    let run = run_view.run();
    let was_deleted = run.record().version.is_some() && run_view.steering.as_ref()?.latest.is_none();
    match run_view.newer_version() {
        Some(version) => Some(format!("version {version}")),
        None if was_deleted || run.plan().spec.workflow.called().is_empty() => None,
        None => Some("the latest versions".into()),
    }
}

pub fn on_task(run_view: &RunView, task: TaskId, status: &TaskStatus) -> Markup {
    if run_view.steering.is_none() {
        return html! {};
    }
    let run = run_view.run();
    let asks = run.asks_approval(task)
        || (task.item.is_none() && run.items_of(task.task).any(|item| run.asks_approval(item)));
    let question = run.task_record(task).and_then(|record| record.question.as_deref());
    let question = question.unwrap_or("This holds for each item that asks.");
    html! {
        @if asks {
            (decision(run_view, &status.name, TaskAction::Approve, question))
            (decision(run_view, &status.name, TaskAction::Reject, question))
        } @else if status.state != TaskState::Succeeded && !status.state.is_on_a_worker() {
            (decision(run_view, &status.name, TaskAction::MarkSucceeded, effect_of_mark(run_view, task)))
        }
        @if !run.record().is_open() { (rerun(run_view, &status.name)) }
    }
}

fn effect_of_mark(run_view: &RunView, task: TaskId) -> &'static str {
    let run = run_view.run();
    if run.plan().graph().dependants(task.task).is_empty() {
        "It counts as succeeded, and does not run."
    } else if run.record().cancel_requested {
        "It counts as succeeded, and does not run. The run was cancelled, so the tasks that need it go on only if you retry it."
    } else if run.has_unfinished_above(task) {
        "It counts as succeeded, and will not run. The tasks that need it still wait until those above it have ended."
    } else {
        "It counts as succeeded, and does not run. The tasks that need it go on, unless they also need one that has not succeeded."
    }
}

fn decision(run_view: &RunView, task: &str, action: TaskAction, explanation: &str) -> Markup {
    let (label, style, title) = match action {
        TaskAction::Approve => ("Approve", ButtonStyle::Primary, format!("Approve {task}?")),
        TaskAction::Reject => ("Reject", ButtonStyle::Ordinary, format!("Reject {task}?")),
        TaskAction::MarkSucceeded => {
            ("Mark as succeeded", ButtonStyle::Small, format!("Mark {task} as succeeded?"))
        }
    };
    let outputs = text_area("outputs", "", Content::Pairs);
    let fields = html! {
        p { (explanation) }
        (optional_field("Note", "note", None, Some("Optional. It is kept with the task.")))
        @if action != TaskAction::Reject {
            (field("Outputs", Some("Optional. One NAME=VALUE on each line, for the tasks below it."), outputs))
        }
    };
    let form = Form::post(format!("/api/v1/runs/{}/tasks", run_view.id))
        .body(json!({"task": task, "action": action}));
    let submit = if action == TaskAction::Approve { ButtonStyle::Primary } else { ButtonStyle::Danger };
    DialogButton::new(id(action.as_str(), task), label, style)
        .dialog(&title, form.asking(label, submit, fields))
}

fn rerun(run_view: &RunView, task: &str) -> Markup {
    let mut path = links::with_query(&format!("/api/v1/runs/{}/retry", run_view.id), [("from", task)]);
    let mut choice = html! {};
    if let Some(latest) = latest_versions(run_view) {
        path += "&latest={latest}";
        let is_outdated = run_view.newer_version().is_some();
        let own = match run_view.run().record().version {
            Some(version) if is_outdated => format!("Version {version}, which the run has"),
            _ => "The versions that it has".into(),
        };
        let select = html! { select name="latest" {
            option value="false" { (own) }
            option value="true" selected[is_outdated] { (sentence(&latest)) @if is_outdated { ", the latest" } }
        } };
        choice = field("Go on with", None, select);
    }
    let fields = html! {
        p { "This task and all below it run again, even if they succeeded. So does any other that did not succeed." }
        (choice)
    };
    let button = DialogButton::new(id("rerun", task), "Rerun from here", ButtonStyle::Small).icon("retry");
    button
        .dialog(&format!("Rerun from {task}?"), Form::post(path).asking("Rerun", ButtonStyle::Danger, fields))
}
