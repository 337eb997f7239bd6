//! The top of a run's page: what the run is.

use super::{RunQuery, RunView, actions};
use crate::console::links;
use crate::console::widgets::*;
use finback_api::{Cancelled, RunSummary};
use finback_core::{RunId, RunState, Trigger};
use finback_master::Error;
use maud::{Markup, html};

const FOLDERS_SHOWN: usize = 3;
const PARAMS_SHOWN: usize = 8;
const PARAM_CHARS: usize = 60;

pub fn draw(run_view: &mut RunView) -> Result<Markup, Error> {
    let (outputs, outputs_fault) = run_view.inspection.outputs()?;
    let is_queued = run_view.run().record().state == RunState::Queued;
    let holdup =
        if is_queued { run_view.inspection.holdup(true)?.and_then(|task| task.reason) } else { None };
    let run = run_view.run().record().summary();
    let spec = &run_view.run().plan().spec;
    // A backfill stands under the workflow that it runs.
    let is_backfill = run.trigger == Trigger::Backfill && run.parent.is_none();
    let workflow = spec
        .workflow
        .called()
        .first()
        .copied()
        .filter(|_| is_backfill)
        .map_or(&*run.workflow, |name| &name.local);
    let wants_more = run_view.query.more == Some(true);
    let (params_shown, chars) = if wants_more { (usize::MAX, 2000) } else { (PARAMS_SHOWN, PARAM_CHARS) };
    let is_cut = [&spec.params, &outputs].iter().any(|values| {
        values.len() > PARAMS_SHOWN || values.values().any(|it| it.chars().nth(PARAM_CHARS).is_some())
    });
    Ok(html! {
        nav.crumbs aria-label="Breadcrumb" {
            a href="/runs" { "Runs" }
            a href=(links::workflow(workflow)) { (workflow) }
            span.id { (run.id) }
        }
        header.heading {
            h1 { (run.workflow) }
            span #run-state role="status" { (badge(run.state)) }
            .actions { (actions::on_run(run_view, &run)) }
        }
        dl.summary {
            div { dt { "Started" } dd { (date_time(run.created_at)) } }
            div { dt { @if run.state.is_final() { "Took" } @else { "So far" } } dd { (took(&run)) } }
            div { dt { "Tasks" } dd { (tally(&run.counts)) } }
            div { dt { "Trigger" } dd {
                (cause(&run))
            } }
            div { dt { "For" } dd title=(run.scheduled_at) {
                @match run.subject.as_ref().filter(|_| is_backfill) { Some(days) => (days), None => (spec.due.date) }
            } }
            @if let Some(version) = run.version {
                div { dt { "Version" } dd { a href={ (links::workflow(&run.workflow)) "?view=source&version=" (version) } { (version) } } }
            }
            @if let Some(cause) = &run.cancelled { div { dt { "Cancelled" } dd { (cancelled(run.id, cause)) } } }
            @for (name, value) in spec.params.iter().take(params_shown) { (param(name, value, chars)) }
            @for (name, value) in outputs.iter().take(params_shown) { (param(&format!("outputs.{name}"), value, chars)) }
            @if is_cut && !wants_more {
                div { dt { "Parameters" } dd {
                    a href=(run_view.href(RunQuery { more: Some(true), ..run_view.query.clone() })) data-soft { "Show all" }
                } }
            }
        }
        @if run.state == RunState::Held {
            p.banner { (icon("paused")) "This run comes from a backup, and may have gone on since. Check what really ran, and then release or cancel it." }
        }
        @for text in holdup.iter().chain(&outputs_fault) { p.banner { (icon("paused")) span { (prose(&sentence(text))) "." } } }
    })
}

fn cause(run: &RunSummary) -> Markup {
    html! {
        @match (run.parent, run.event) {
            (Some(parent), _) if matches!(run.trigger, Trigger::Backfill | Trigger::Workflow) => a href=(links::run(parent)) { (trigger(run)) " by " (parent) },
            (Some(backfill), _) => { (trigger(run)) ", and rerun by " a href=(links::run(backfill)) { (backfill) } }
            (None, Some(event)) => {
                a href=(links::event(&run.workflow, event)) { (trigger(run)) }
                @if let Some(source) = run.source { ", run " a href=(links::run(source)) { (source) } }
            }
            (None, None) => (trigger(run)),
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

fn cancelled(id: RunId, Cancelled { by, run, replaced }: &Cancelled) -> Markup {
    html! {
        @match by {
            Some(user) if *run == id => { "By " (user) }
            Some(user) => { "By " (user) ", with run " a href=(links::run(*run)) { (run) } }
            None if *replaced => { "Replaced by run " a href=(links::run(*run)) { (run) } }
            None => { "By a timeout in run " a href=(links::run(*run)) { (run) } }
        }
    }
}

fn param(name: &str, value: &str, chars: usize) -> Markup {
    html! { div { dt.literal { (name) } dd { code title=(clipped(value, 2000)) { (clipped(value, chars)) } } } }
}
