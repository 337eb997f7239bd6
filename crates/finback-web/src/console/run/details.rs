//! The column beside the chosen task's log: its settings, command, outputs, artifacts and neighbours.

use super::{RunQuery, RunView};
use crate::console::widgets::*;
use crate::console::{links, workers};
use finback_api::{AttemptStatus, TaskStatus};
use finback_core::Blob;
use finback_master::{Handle, TaskId, item_text};
use finback_workflow::{Action, TaskIndex, format_duration};
use maud::{Markup, html};

const ENTRIES_SHOWN: usize = 20;
const ENTRIES_SHOWN_ON_REQUEST: usize = 2000;
pub const TEXT_CHARS: usize = 2000;

/// How many outputs, artifacts and neighbours are listed.
pub struct ListLength {
    shown: usize,
    /// The address at which more are.
    longer: Option<String>,
}

impl ListLength {
    pub fn of(run_view: &RunView) -> Self {
        let query = &run_view.query;
        if query.more == Some(true) {
            return Self { shown: ENTRIES_SHOWN_ON_REQUEST, longer: None };
        }
        let task = run_view.selected.map(|task| run_view.run().name_of(task).to_string());
        let longer = run_view.href(RunQuery { more: Some(true), task, ..query.clone() });
        Self { shown: ENTRIES_SHOWN, longer: Some(longer) }
    }

    /// Stands below a list of at least this many entries, if some are left out.
    fn rest(&self, total: usize) -> Markup {
        html! { @if total > self.shown {
            p.quiet { @match &self.longer {
                Some(href) => a href=(href) data-soft { "Show more" },
                None => { "These are the first " (number(self.shown)) "." }
            } }
        } }
    }
}

/// The chosen attempt, unless that is the latest, for which the task's own results stand.
pub fn earlier_attempt<'a>(
    status: &TaskStatus,
    attempt: Option<&'a AttemptStatus>,
) -> Option<&'a AttemptStatus> {
    attempt.filter(|attempt| (attempt.number as usize) < status.attempts.len())
}

pub fn facts(
    run_view: &RunView,
    task: TaskId,
    status: &TaskStatus,
    attempt: Option<&AttemptStatus>,
) -> Markup {
    let plan = run_view.run().plan();
    let settings = run_view.run().plan().settings(task.task);
    let definition = plan.task(task.task);
    let record = run_view.run().task_record(task);
    let revision =
        attempt.and_then(|attempt| Some(record?.attempts.get(attempt.number as usize - 1)?.revision));
    let earlier_command = match revision {
        Some(revision) => plan.spec.earlier_command(&definition.name, revision),
        None => Some(status.command.as_str()).filter(|_| status.changed),
    };
    let command = match (earlier_command, &definition.action) {
        (Some(command), _) => command.to_owned(),
        (None, Action::Script(script)) => clipped(script.trim(), TEXT_CHARS),
        (None, action) => action.headline(),
    };
    let outputs = earlier_attempt(status, attempt).map_or(&status.outputs, |attempt| &attempt.outputs);
    let length = ListLength::of(run_view);
    html! {
        dl.facts {
            @if let Some(attempt) = attempt {
                dt { "Attempt " (attempt.number) } dd { (prose(&sentence(&clipped(attempt.reason.as_deref().unwrap_or(attempt.state.as_str()), TEXT_CHARS)))) }
                @if let Some(version) = attempt.version.filter(|_| plan.spec.revision > 0) { dt { "Version" } dd { (version) } }
                dt { "Worker" } dd { a href=(workers::link(&attempt.worker)) { (attempt.worker) } }
                @if let Some(start) = attempt.started_at {
                    dt { "Started" } dd { (date_time(start)) }
                    @if let Some(took) = attempt.seconds { dt { "Took" } dd { (format_duration(took)) } }
                    @else if !attempt.state.is_final() { dt { "So far" } dd { (elapsed(start, None)) } }
                }
                @if let Some(cpu) = attempt.cpu_seconds { dt { "CPU time" } dd { (format_duration(cpu)) } }
                @if let Some(bytes) = attempt.peak_memory_bytes { dt { "Peak memory" } dd { (size(bytes)) } }
                @if let Some(result) = &attempt.late_result { dt { "Late result" } dd { (result) } }
            }
            @if let Some(run) = status.run { dt { "Run" } dd { a href=(links::run(run)) { (run) } } }
            @if let Some(run) = status.cached_from { dt { "Cached from" } dd { a href=(links::task(run, &status.name)) { (run) } } }
            @if let Some(item) = &status.item {
                dt { "Item of" } dd { a href=(run_view.task_href(task.task.into())) data-soft="task" { (plan.task(task.task).name) } }
                dt { "Item" } dd { code { (clipped(&item_text(item), TEXT_CHARS)) } }
            }
            @if let Some(image) = &settings.image { dt { "Image" } dd { code { (image.source()) } } }
            @if settings.retries > 0 { dt { "Retries" } dd { "Up to " (settings.retries) } }
            @if let Some(timeout) = settings.timeout { dt { "Timeout" } dd { (format_duration(timeout)) } }
            @if let Some(pool) = &settings.pool { dt { "Pool" } dd { a href="/pools" { (pool) } } }
            @if !settings.on.is_empty() { dt { "On" } dd { span.tags { @for (key, value) in &settings.on { span.tag { (key) "=" (value) } } } } }
        }
        @if !status.earlier_decisions.is_empty() {
            h3 { "Earlier decisions" }
            .rows #decisions { @for decision in status.earlier_decisions.iter().rev() {
                .row.tight { span {
                    (sentence(&decision.reason))
                    @if let Some(time) = decision.at { small { (date_time(time)) } }
                } }
            } }
        }
        h3 { "Command" }
        pre { (command) }
        @if earlier_command.is_some() { p.quiet { "This is the first line that it had then. The task has changed since." } }
        @if !outputs.is_empty() {
            h3 { "Outputs" }
            dl.facts { @for (name, value) in outputs.iter().take(length.shown) { dt { (name) } dd { code { (clipped(value, TEXT_CHARS)) } } } }
            (length.rest(outputs.len()))
        }
    }
}

pub async fn artifacts(master: &Handle, blob: Blob, length: ListLength) -> Markup {
    let api = format!("/api/v1/blobs/{}", blob.id);
    html! {
        h3 { "Artifacts" }
        @match master.blobs.files(blob.id, length.shown + 1).await {
            Ok(files) => .rows {
                @for file in files.iter().take(length.shown) {
                    a.row.tight href=(links::with_query(&api, [("file", &file.path)])) { (icon("download")) span { (file.path) } small { (size(file.bytes)) } }
                }
                (length.rest(files.len()))
                @if files.len() != 1 { a.row.tight href=(api) { (icon("download")) span { "All, as a tar archive" } small { (size(blob.bytes)) } } }
            },
            Err(error) => p.quiet { (sentence(&error.to_string())) },
        }
    }
}

pub fn neighbours(run_view: &RunView, title: &str, tasks: &[TaskIndex]) -> Markup {
    let mut tasks: Vec<TaskId> = tasks.iter().map(|&task| task.into()).collect();
    tasks.sort_by_cached_key(|&task| super::urgency(run_view.run(), task));
    let length = ListLength::of(run_view);
    html! { @if !tasks.is_empty() {
        h3 { (title) }
        .rows { @for &task in tasks.iter().take(length.shown) {
            a.row.tight href=(run_view.task_href(task)) data-soft="task" { (mark(run_view.run().shown_state(task))) span { (run_view.run().name_of(task)) } }
        } }
        (length.rest(tasks.len()))
    } }
}
