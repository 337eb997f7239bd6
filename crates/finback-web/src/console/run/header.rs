//! What a run is, and what can be done to it as a whole.

use super::Scene;
use crate::console::forms::{Form, Opener, Weight};
use crate::console::links;
use crate::console::widgets::*;
use finback_api::RunSummary;
use finback_core::{RunState, Trigger};
use finback_master::Error;
use maud::{Markup, html};
use serde_json::json;

const FOLDERS_SHOWN: usize = 3;

pub fn draw(scene: &Scene, newer_version: Option<u32>) -> Markup {
    let run = scene.run().record().summary();
    let spec = &scene.run().plan().spec;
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
            .actions { @if scene.may_steer { (actions(scene, &run, newer_version)) } }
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

pub fn folders(scene: &Scene) -> Result<Markup, Error> {
    let folders = scene.inspection.folders()?;
    Ok(html! {
        @for folder in folders.iter().take(FOLDERS_SHOWN) {
            p.footnote { "Tasks left files on " (folder.worker) ", in " code { (folder.path) } }
        }
        @if let Some(more @ 1..) = folders.len().checked_sub(FOLDERS_SHOWN) {
            p.footnote { "and on " (count(more, "more worker")) }
        }
    })
}

fn again(scene: &Scene, run: &RunSummary) -> Markup {
    let spec = &scene.run().plan().spec;
    let api = format!("/api/v1{}/start", links::workflow(&run.workflow));
    let fields = html! {
        p { "A new run of the latest version starts, with the same parameters and for " (spec.due.date) ". All of its tasks run." }
        input type="hidden" name="key" data-random;
    };
    let form = Form::post(api).body(json!({"params": spec.params, "at": spec.due.at})).then("/runs/{id}");
    Opener::new("again", "Run again", Weight::Ordinary).icon("start").dialog(
        &format!("Run {} again?", run.workflow),
        form.asking("Start the run", Weight::Primary, fields),
    )
}

fn actions(scene: &Scene, run: &RunSummary, newer_version: Option<u32>) -> Markup {
    let record = scene.run().record();
    let call = |verb: &str| Form::post(format!("/api/v1/runs/{}/{verb}", run.id));
    let has_ended_badly = matches!(run.state, RunState::Failed | RunState::Cancelled);
    let can_retry = has_ended_badly || (run.state == RunState::Running && scene.run().has_fatal_failures());
    // A run has no later version itself if only the runs that it calls do.
    let calls = !scene.run().plan().spec.workflow.called().is_empty();
    let latest = newer_version
        .map(|version| format!("Retry with version {version}"))
        .or(calls.then(|| "Retry with the latest versions".into()));
    html! {
        @if record.unsettled > 0 {
            (call("retry?force=true").confirmed(
                Opener::new("force", "Retry anyway", Weight::Ordinary).icon("retry"),
                "Retry, though a task may still be running?",
                "It has stopped; retry",
                html! { "Its worker has not reported. If the task still runs there, it will run twice." },
            ))
        } @else if can_retry {
            @let is_outdated = has_ended_badly && newer_version.is_some();
            @if let Some(label) = latest.filter(|_| has_ended_badly) {
                (call("retry?latest=true").button(&label, Some("retry"), if is_outdated { Weight::Primary } else { Weight::Ordinary }))
            }
            (call("retry").button("Retry", Some("retry"), if is_outdated { Weight::Ordinary } else { Weight::Primary }))
        }
        @if run.state.is_final() && run.version.is_some() { (again(scene, run)) }
        @if run.state == RunState::Held { (call("release").button("Release", Some("start"), Weight::Primary)) }
        @if matches!(run.state, RunState::Running | RunState::Held) {
            (call("cancel").confirmed(
                Opener::new("cancel", "Cancel", Weight::Ordinary).icon("cancelled"),
                "Cancel this run?",
                "Cancel the run",
                html! { "Its tasks are stopped, and no more start but for its clean-up." },
            ))
        } @else if run.state == RunState::Cancelling && !record.skip_cleanup {
            (call("cancel?force=true").confirmed(
                Opener::new("cancel-all", "Stop clean-up too", Weight::Ordinary).icon("cancelled"),
                "Stop its clean-up too?",
                "Stop everything",
                html! { "Tasks with " code { "when: always" } " are stopped, or do not start." },
            ))
        }
    }
}
