//! The panel of the chosen task: why it is in its state, its attempts, and what can be done about it.

use super::details::{ListLength, TEXT_CHARS, artifacts, earlier_attempt, facts, neighbours};
use super::log::LogView;
use super::trend::trend;
use super::{RunQuery, RunView, Tab, actions, tasks};
use crate::console::links;
use crate::console::widgets::*;
use crate::error::ApiError;
use finback_api::{AttemptStatus, TaskStatus};
use finback_core::{Blob, RunId, RunState, TaskState};
use finback_master::{Error, Handle, LogRef, TaskId};
use finback_workflow::Action;
use maud::{Markup, html};

const ATTEMPTS_SHOWN: usize = 10;

/// The parts that are drawn, and between them what must still be read from files or from other runs.
#[derive(Default)]
pub struct Panel {
    /// The address that keeps this task, if the present one leaves the choice to the run's state.
    pin: Option<String>,
    head: Markup,
    /// The run that the task has called, and the task's state.
    call: Option<(RunId, TaskState)>,
    main: Markup,
    log: Option<LogView>,
    facts: Markup,
    artifacts: Option<(Blob, ListLength)>,
    /// The run and the task whose trend is shown.
    trend: Option<(RunId, String)>,
    neighbours: Markup,
}

impl Panel {
    pub async fn finish(self, master: &Handle) -> Result<Markup, ApiError> {
        let log = match self.log {
            Some(log) => log.draw(master).await?,
            None => html! {},
        };
        let artifacts = match self.artifacts {
            Some((blob, length)) => artifacts(master, blob, length).await,
            None => html! {},
        };
        let trend = match self.trend {
            Some((run, task)) => trend(&task, &master.runs.usage(run, task.clone()).await?),
            None => html! {},
        };
        let call = match self.call {
            // An error is ignored, since retention may have deleted the run, or it may be another project's.
            Some((run, state)) => called_run(master, run, state).await.unwrap_or_default(),
            None => html! {},
        };
        Ok(html! {
            section.card.panel #task tabindex="-1" aria-label="The chosen task" data-pin=[self.pin] {
                (self.head)
                (call)
                .parts {
                    div { (self.main) (log) }
                    @if !self.facts.0.is_empty() { div.details { (self.facts) (artifacts) (trend) (self.neighbours) } }
                }
            }
        })
    }
}

pub fn draft(run_view: &mut RunView) -> Result<Panel, Error> {
    let Some(task) = run_view.selected else {
        let missing = format!(
            "This run has no task `{}`.",
            run_view.query.task.as_ref().or(run_view.query.group.as_ref()).map_or("", |name| name)
        );
        return Ok(Panel { main: empty(&missing, html! { "Choose one above." }), ..Panel::default() });
    };
    let RunQuery { state, name, page, .. } = run_view.query.clone();
    if let Some(group) = run_view.query.group.clone() {
        let node = &run_view.outline.nodes[run_view.outline.node_of(task.task)];
        let head = html! { header { h2 { (node.label) } @if let Some(counts) = run_view.counts(&node.tasks) { span.muted { (tally(&counts)) } } } };
        let members = node.tasks.iter().map(|&task| task.into()).collect();
        let here = RunQuery { group: Some(group), state, name, page, ..run_view.same_view() };
        return Ok(Panel { head, main: tasks::filtered(run_view, members, here)?, ..Panel::default() });
    }

    let status = run_view.inspection.statuses([task])?.remove(0);
    let attempt = status
        .attempts
        .iter()
        .find(|it| Some(it.number) == run_view.query.attempt)
        .or(status.attempts.last());
    let culprit = run_view.run().task_record(task).and_then(|record| record.called.as_ref()?.culprit.clone());
    let here = RunQuery { attempt: run_view.query.attempt, ..run_view.choosing(task) };
    let shown = attempt
        .map(|it| LogRef { run: run_view.id, task: status.name.clone(), attempt: it.number })
        .or(culprit.clone());
    let main = if run_view.run().item_counts(task).is_some() && run_view.query.view != Some(Tab::Tasks) {
        tasks::filtered(
            run_view,
            run_view.run().items_of(task.task).collect(),
            RunQuery { state, name, page, ..here.clone() },
        )?
    } else {
        html! {
            @if status.attempts.len() > 1 { (attempts(run_view, task, &status, attempt)) }
            @match (&shown, culprit) {
                (_, Some(LogRef { run, task, .. })) => p.quiet { span { "This is the log of " a href=(links::task(run, &task)) { (task) } ", which failed in the run that it called." } },
                (None, _) if run_view.run().item_counts(task).is_some() => (link_to_items(run_view, &status)),
                (None, _) => (no_log(&status, &run_view.run().plan().task(task.task).action)),
                _ => {}
            }
        }
    };
    let of_failure =
        attempt.filter(|_| status.state != TaskState::Succeeded).and_then(|attempt| attempt.artifacts);
    let blob = earlier_attempt(&status, attempt)
        .map_or(status.artifacts.or(of_failure), |attempt| attempt.artifacts);
    let is_cut_off = run_view.inspection.is_cut_off(task);
    let pinned = RunQuery { task: here.task.clone(), ..run_view.query.clone() };
    Ok(Panel {
        pin: run_view.query.task.is_none().then(|| run_view.href(pinned)),
        head: head(run_view, task, &status),
        call: status.run.filter(|_| status.state != TaskState::Succeeded).map(|run| (run, status.state)),
        main,
        log: shown.map(|log| LogView {
            log,
            page: run_view.id,
            here,
            asked: run_view.query.clone(),
            is_cut_off,
        }),
        facts: facts(run_view, task, &status, attempt),
        trend: attempt.map(|_| (run_view.id, status.name.to_string())),
        artifacts: blob.map(|blob| (blob, ListLength::of(run_view))),
        neighbours: html! {
            (neighbours(run_view, "Needs", &run_view.run().plan().task(task.task).needs))
            (neighbours(run_view, "Needed by", run_view.run().plan().graph().dependants(task.task)))
        },
    })
}

/// What the task's own state does not tell: that its run is held up, or has been retried apart from it.
async fn called_run(master: &Handle, id: RunId, state: TaskState) -> Result<Markup, Error> {
    let run = master.runs.summary(id).await?;
    let holdup = if state.is_final() || run.state.is_final() {
        None
    } else {
        let is_idle = run.counts.running == 0;
        master.runs.inspect(id, move |mut it| it.holdup(is_idle)).await?
    };
    Ok(html! {
        @if let Some(TaskStatus { name, reason, .. }) = holdup {
            p.reason.paused {
                "That run is held up by " a href=(links::task(id, &name)) { (name) } ": "
                (prose(&clipped(&reason.unwrap_or_default(), TEXT_CHARS)))
            }
        } @else if state.is_final() && matches!(run.state, RunState::Queued | RunState::Running | RunState::Succeeded) {
            p.reason.paused {
                a href=(links::run(id)) { "That run" } " has been retried since, and "
                @if run.state.is_final() { "has succeeded" } @else { "is running" } ". Retry this one to go on from there."
            }
        }
    })
}

fn link_to_items(run_view: &RunView, status: &TaskStatus) -> Markup {
    let query = RunQuery { task: Some(status.name.to_string()), ..RunQuery::default() };
    empty(
        "Its items do its work.",
        html! { a.button href=(run_view.href(query)) data-soft="task" { "List its items" } },
    )
}

fn no_log(status: &TaskStatus, action: &Action) -> Markup {
    match status.run {
        Some(run) => empty(
            "Its work is a run of its own.",
            html! { a.button href=(links::run(run)) { "Open run " (run) } },
        ),
        None if let Some(source) = status.cached_from => empty(
            "It was reused, so its log is in the run that did the work.",
            html! { a.button href=(links::task(source, &status.name)) { "Open run " (source) } },
        ),
        None if action.only_waits() => empty("It only waits, so it has no log.", html! {}),
        None if status.state.is_final() => empty("It ran no command, so it has no log.", html! {}),
        None => empty("Its log appears here once it starts.", html! {}),
    }
}

fn head(run_view: &RunView, task: TaskId, status: &TaskStatus) -> Markup {
    let tone = if run_view.inspection.is_cut_off(task) { "lost" } else { state_class(status.state) };
    html! {
        header {
            h2 { (status.name) }
            (badge(status.state))
            .actions { (actions::on_task(run_view, task, status)) }
        }
        @if let Some(reason) = &status.reason { p.reason.(tone) tabindex="0" { (prose(&sentence(&clipped(reason, TEXT_CHARS)))) } }
    }
}

fn attempts(run_view: &RunView, task: TaskId, status: &TaskStatus, shown: Option<&AttemptStatus>) -> Markup {
    let number = shown.map_or(0, |attempt| attempt.number as usize);
    let first =
        number.saturating_sub(ATTEMPTS_SHOWN / 2).min(status.attempts.len().saturating_sub(ATTEMPTS_SHOWN));
    html! {
        nav.tabs.attempts aria-label="Attempts" { @for attempt in status.attempts.iter().skip(first).take(ATTEMPTS_SHOWN) {
            // The latest attempt has no number in its address, so that the page moves on to the next one.
            @let pinned = Some(attempt.number).filter(|&it| (it as usize) < status.attempts.len());
            a href=(run_view.href(RunQuery { attempt: pinned, ..run_view.choosing(task) })) data-soft aria-current=[(attempt.number as usize == number).then_some("true")] {
                (mark(attempt.state)) "Attempt " (attempt.number)
            }
        } }
    }
}
