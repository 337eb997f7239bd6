//! A workflow's backfills, on its page.

use super::forms::{ButtonStyle, DialogButton, Form};
use super::links;
use super::widgets::*;
use crate::error::ApiError;
use finback_api::{RunSummary, RunsQuery};
use finback_core::Trigger;
use finback_master::{Handle, backfill_name};
use maud::{Markup, html};

const SEARCHED: u32 = 100;
const FINISHED_SHOWN: usize = 3;

/// Those that are unfinished, and the latest few that have ended.
pub async fn list(master: &Handle, workflow: &str, may_cancel: bool) -> Result<Markup, ApiError> {
    let name = backfill_name(&master.scope.project.name(workflow)).to_string();
    let all = links::with_query("/runs", [("workflow", &name)]);
    let query = RunsQuery {
        workflow: Some(name),
        trigger: Some(Trigger::Backfill),
        limit: Some(SEARCHED),
        ..RunsQuery::default()
    };
    let runs = master.runs.list(query).await?;
    if runs.is_empty() {
        return Ok(html! {});
    }
    let (finished, unfinished): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.state.is_final());
    let shown = unfinished.into_iter().chain(finished.into_iter().take(FINISHED_SHOWN));
    let rows = html! { .rows #backfills { @for run in shown { (row(run, may_cancel)) } } };
    Ok(card("Backfills", html! { a href=(all) { "All its backfills" } }, rows))
}

fn row(run: &RunSummary, may_cancel: bool) -> Markup {
    let range = run.subject.as_deref().unwrap_or_default();
    html! {
        .row.split id={ "backfill-" (run.id) } {
            a.row href=(links::run(run.id)) {
                (mark(run.state))
                span { b { (range) } small { (sentence(run.state.as_str())) " · " (trigger(run)) " · " (relative(run.created_at)) } }
                (progress(&run.counts))
            }
            @if may_cancel && run.state.can_be_cancelled() {
                (Form::post(format!("/api/v1/runs/{}/cancel", run.id)).confirmed(
                    DialogButton::new(format!("cancel-{}", run.id), "Cancel", ButtonStyle::Small),
                    &format!("Cancel the backfill of {range}?"),
                    "Cancel the backfill",
                    html! { "Its runs that are under way are stopped, and no more start. A retry goes on from there." },
                ))
            }
        }
    }
}
