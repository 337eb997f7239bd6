//! The top of a run's page: what the run is, and what can be done to it as a whole.

use super::RunView;
use crate::console::forms::{ButtonStyle, DialogButton, Form};
use crate::console::links;
use crate::console::widgets::*;
use finback_api::RunSummary;
use finback_core::{RunState, Trigger};
use finback_master::Error;
use maud::{Markup, html};
use serde_json::json;

const FOLDERS_SHOWN: usize = 3;

pub fn draw(run_view: &RunView, newer_version: Option<u32>) -> Markup {
    let run = run_view.run().record().summary();
    let spec = &run_view.run().plan().spec;
    // A backfill stands under the workflow that it runs.
    let is_backfill = run.trigger == Trigger::Backfill && run.parent.is_none();
    let workflow = spec.workflow.called().first().copied().filter(|_| is_backfill).unwrap_or(&run.workflow);
    html! {
        nav.crumbs aria-label="Breadcrumb" {
            a href="/runs" { "Runs" }
            a href=(links::workflow(workflow)) { (workflow) }
            span.id { (run.id) }
        }
        header.heading {
            h1 { (run.workflow) }
            span #run-state role="status" { (badge(run.state)) }
            .actions { @if run_view.may_steer { (actions(run_view, &run, newer_version)) } }
        }
        dl.summary {
            div { dt { "Started" } dd { (date_time(run.created_at)) } }
            div { dt { @if run.state.is_final() { "Took" } @else { "So far" } } dd { (took(&run)) } }
            div { dt { "Tasks" } dd { (tally(&run.counts)) } }
            div { dt { "Trigger" } dd {
                @match run.parent { Some(parent) => a href=(links::run(parent)) { (trigger(&run)) " by " (parent) }, None => (trigger(&run)) }
            } }
            div { dt { "For" } dd title=(run.scheduled_at) {
                @match run.subject.as_ref().filter(|_| is_backfill) { Some(days) => (days), None => (spec.due.date) }
            } }
            @if let Some(version) = run.version {
                div { dt { "Version" } dd { a href={ (links::workflow(&run.workflow)) "?view=source&version=" (version) } { (version) } } }
            }
            @for (name, value) in &spec.params { div { dt.literal { (name) } dd { code title=(clipped(value, 2000)) { (clipped(value, 60)) } } } }
        }
        @if run.state == RunState::Held {
            p.banner { (icon("paused")) "This run comes from a backup, and may have gone on since. Check what really ran, and then release or cancel it." }
        }
    }
}

pub fn folders(run_view: &RunView) -> Result<Markup, Error> {
    let folders = run_view.inspection.folders()?;
    Ok(html! {
        @for folder in folders.iter().take(FOLDERS_SHOWN) {
            p.footnote { "Tasks left files on " (folder.worker) ", in " code { (folder.path) } }
        }
        @if let Some(more @ 1..) = folders.len().checked_sub(FOLDERS_SHOWN) {
            p.footnote { "and on " (count(more, "more worker")) }
        }
    })
}

fn again(run_view: &RunView, run: &RunSummary) -> Markup {
    let spec = &run_view.run().plan().spec;
    let api = format!("/api/v1{}/start", links::workflow(&run.workflow));
    let fields = html! {
        p { "A new run of the latest version starts, with the same parameters and for " (spec.due.date) ". All of its tasks run." }
        input type="hidden" name="key" data-random;
    };
    let form = Form::post(api).body(json!({"params": spec.params, "at": spec.due.at})).then("/runs/{id}");
    DialogButton::new("again", "Run again", ButtonStyle::Ordinary).icon("start").dialog(
        &format!("Run {} again?", run.workflow),
        form.asking("Start the run", ButtonStyle::Primary, fields),
    )
}

fn actions(run_view: &RunView, run: &RunSummary, newer_version: Option<u32>) -> Markup {
    let record = run_view.run().record();
    let call = |verb: &str| Form::post(format!("/api/v1/runs/{}/{verb}", run.id));
    let has_ended_badly = matches!(run.state, RunState::Failed | RunState::Cancelled);
    let can_retry =
        has_ended_badly || (run.state == RunState::Running && run_view.run().has_fatal_failures());
    // The runs that it calls may have later versions even if the run itself has none.
    let calls = !run_view.run().plan().spec.workflow.called().is_empty();
    let latest = newer_version
        .map(|version| format!("Retry with version {version}"))
        .or(calls.then(|| "Retry with the latest versions".into()));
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
        @if run.state.is_final() && run.version.is_some() { (again(run_view, run)) }
        @if run.state == RunState::Held { (call("release").button("Release", Some("start"), ButtonStyle::Primary)) }
        @if matches!(run.state, RunState::Running | RunState::Held) {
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
