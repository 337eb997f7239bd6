//! The chosen task: why it is as it is, what it made, and what can be done about it.

use super::log::LogView;
use super::{Choice, Scene, Tab, tasks};
use crate::console::forms::{Form, Opener, Weight, optional_field};
use crate::console::widgets::*;
use crate::console::{links, workers};
use crate::failure::Failure;
use finback_api::{AttemptStatus, TaskStatus};
use finback_core::{Blob, RunId, RunState, TaskState};
use finback_master::{Error, Handle, LogRef, TaskId};
use finback_workflow::{Action, TaskIndex, format_duration};
use maud::{Markup, html};
use serde_json::json;

const ATTEMPTS_SHOWN: usize = 10;
const NEIGHBOURS_SHOWN: usize = 10;
const OUTPUTS_SHOWN: usize = 50;
const FILES_SHOWN: usize = 20;
const TEXT_CHARS: usize = 2000;

/// What is still to be read from files stands between the parts that are drawn.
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
    artifacts: Option<Blob>,
    neighbours: Markup,
}

impl Panel {
    pub async fn finish(self, master: &Handle) -> Result<Markup, Failure> {
        let log = match self.log {
            Some(log) => log.draw(master).await?,
            None => html! {},
        };
        let artifacts = match self.artifacts {
            Some(blob) => artifacts(master, blob).await,
            None => html! {},
        };
        let call = match self.call {
            // Retention may have deleted it.
            Some((run, state)) => called_run(master, run, state).await.unwrap_or_default(),
            None => html! {},
        };
        Ok(html! {
            section.card.panel #task tabindex="-1" aria-label="The chosen task" data-pin=[self.pin] {
                (self.head)
                (call)
                .parts {
                    div { (self.main) (log) }
                    @if !self.facts.0.is_empty() { div.details { (self.facts) (artifacts) (self.neighbours) } }
                }
            }
        })
    }
}

pub fn draft(scene: &mut Scene) -> Result<Panel, Error> {
    let Some(task) = scene.selected else {
        let missing = format!(
            "This run has no task `{}`.",
            scene.choice.task.as_ref().or(scene.choice.group.as_ref()).map_or("", |name| name)
        );
        return Ok(Panel { main: empty(&missing, html! { "Choose one above." }), ..Panel::default() });
    };
    let Choice { state, name, page, .. } = scene.choice.clone();
    if let Some(group) = scene.choice.group.clone() {
        let node = &scene.outline.nodes[scene.outline.node_of(task.task)];
        let head = html! { header { h2 { (node.label) } @if let Some(counts) = scene.counts(&node.tasks) { span.muted { (tally(&counts)) } } } };
        let members = node.tasks.iter().map(|&task| task.into()).collect();
        let here = Choice { group: Some(group), state, name, page, ..scene.same_view() };
        return Ok(Panel { head, main: tasks::filtered(scene, members, here)?, ..Panel::default() });
    }

    let status = scene.inspection.statuses([task])?.remove(0);
    let attempt =
        status.attempts.iter().find(|it| Some(it.number) == scene.choice.attempt).or(status.attempts.last());
    let culprit = scene.run().task_record(task).and_then(|record| record.called.as_ref()?.culprit.clone());
    let here = Choice { attempt: scene.choice.attempt, ..scene.choosing(task) };
    let shown = attempt
        .map(|it| LogRef { run: scene.id, task: status.name.clone(), attempt: it.number })
        .or(culprit.clone());
    let main = if scene.run().item_counts(task).is_some() && scene.choice.view != Some(Tab::Tasks) {
        tasks::filtered(
            scene,
            scene.run().items_of(task.task).collect(),
            Choice { state, name, page, ..here.clone() },
        )?
    } else {
        html! {
            @if status.attempts.len() > 1 { (attempts(scene, task, &status, attempt)) }
            @match (&shown, culprit) {
                (_, Some(LogRef { run, task, .. })) => p.quiet { span { "This is the log of " a href=(links::task(run, &task)) { (task) } ", which failed in the run that it called." } },
                (None, _) => (no_log(&status, &scene.run().plan().task(task.task).action)),
                _ => {}
            }
        }
    };
    let is_cut_off = scene.inspection.is_cut_off(task);
    let pinned = Choice { task: here.task.clone(), ..scene.choice.clone() };
    Ok(Panel {
        pin: scene.choice.task.is_none().then(|| scene.href(pinned)),
        head: head(scene, task, &status),
        call: status.run.filter(|_| status.state != TaskState::Succeeded).map(|run| (run, status.state)),
        main,
        log: shown.map(|log| LogView { log, page: scene.id, here, asked: scene.choice.clone(), is_cut_off }),
        facts: facts(scene, task, &status, attempt),
        artifacts: earlier_attempt(&status, attempt).map_or(status.artifacts, |attempt| attempt.artifacts),
        neighbours: html! {
            (neighbours(scene, "Needs", &scene.run().plan().task(task.task).needs))
            (neighbours(scene, "Needed by", scene.run().plan().graph().dependants(task.task)))
        },
    })
}

/// The chosen attempt, unless that is the latest, for which the task's own results stand.
fn earlier_attempt<'a>(status: &TaskStatus, attempt: Option<&'a AttemptStatus>) -> Option<&'a AttemptStatus> {
    attempt.filter(|attempt| (attempt.number as usize) < status.attempts.len())
}

/// What the task's own state does not tell: that its run is held up, or has been retried apart from it.
async fn called_run(master: &Handle, id: RunId, state: TaskState) -> Result<Markup, Error> {
    let run = master.runs.summary(id).await?;
    let holdup = if state.is_final() || run.state.is_final() {
        None
    } else {
        master
            .runs
            .inspect(id, move |mut it| Ok((it.holdup(run.counts.running == 0)?, it.first_failure())))
            .await?
            .0
    };
    Ok(html! {
        @if let Some(TaskStatus { name, reason, .. }) = holdup {
            p.reason.paused {
                "That run is held up by " a href=(links::task(id, &name)) { (name) } ": "
                (prose(&clipped(&reason.unwrap_or_default(), TEXT_CHARS)))
            }
        } @else if state.is_final() && matches!(run.state, RunState::Running | RunState::Succeeded) {
            p.reason.paused {
                a href=(links::run(id)) { "That run" } " has been retried since, and "
                @if run.state.is_final() { "has succeeded" } @else { "is running" } ". Retry this one to go on from there."
            }
        }
    })
}

fn no_log(status: &TaskStatus, action: &Action) -> Markup {
    match status.run {
        Some(run) => empty(
            "Its work is a run of its own.",
            html! { a.button href=(links::run(run)) { "Open run " (run) } },
        ),
        None if action.only_waits() => empty("It only waits, so it has no log.", html! {}),
        None if status.state.is_final() => empty("It ran no command, so it has no log.", html! {}),
        None => empty("Its log appears here once it starts.", html! {}),
    }
}

fn head(scene: &Scene, task: TaskId, status: &TaskStatus) -> Markup {
    let tone = if scene.inspection.is_cut_off(task) { "lost" } else { look(status.state) };
    html! {
        header {
            h2 { (status.name) }
            (badge(status.state))
            .actions { @if scene.may_steer { (actions(scene, task, status)) } }
        }
        @if let Some(reason) = &status.reason { p.reason.(tone) { (prose(&sentence(&clipped(reason, TEXT_CHARS)))) } }
    }
}

fn actions(scene: &Scene, task: TaskId, status: &TaskStatus) -> Markup {
    let run = scene.run();
    let name = &*status.name;
    let rule = |action: &str, label: &str, weight, question: &str, explanation: Markup| {
        let form = Form::post(format!("/api/v1/runs/{}/tasks", scene.id))
            .body(json!({"task": name, "action": action}));
        let fields = html! { p { (explanation) } (optional_field("Note", "note", Some("Optional. It is kept with the task."))) };
        let submit = if weight == Weight::Primary { weight } else { Weight::Danger };
        Opener::new(crate::console::shared::id(action, name), label, weight)
            .dialog(question, form.asking(label, submit, fields))
    };
    let asks = run.asks_approval(task)
        || (task.item.is_none() && run.items_of(task.task).any(|item| run.asks_approval(item)));
    let question = html! { (run.task_record(task).and_then(|record| record.question.as_deref()).unwrap_or("This holds for each item that asks.")) };
    html! {
        @if asks {
            (rule("approve", "Approve", Weight::Primary, &format!("Approve {name}?"), question.clone()))
            (rule("reject", "Reject", Weight::Ordinary, &format!("Reject {name}?"), question))
        } @else if status.state != TaskState::Succeeded && !status.state.is_on_a_worker() {
            (rule("mark_succeeded", "Mark as succeeded", Weight::Small, &format!("Mark {name} as succeeded?"), html! { "It does not run, and the tasks that need it go on." }))
        }
        @if !run.record().is_open() {
            (Form::post(links::with_query(&format!("/api/v1/runs/{}/retry", scene.id), [("from", name)])).confirmed(
                Opener::new(crate::console::shared::id("rerun", name), "Rerun from here", Weight::Small).icon("retry"),
                &format!("Rerun from {name}?"),
                "Rerun",
                html! { "This task and all below it run again, even if they succeeded. So does any other that did not succeed." },
            ))
        }
    }
}

fn attempts(scene: &Scene, task: TaskId, status: &TaskStatus, shown: Option<&AttemptStatus>) -> Markup {
    let number = shown.map_or(0, |attempt| attempt.number as usize);
    let first =
        number.saturating_sub(ATTEMPTS_SHOWN / 2).min(status.attempts.len().saturating_sub(ATTEMPTS_SHOWN));
    html! {
        nav.tabs.attempts aria-label="Attempts" { @for attempt in status.attempts.iter().skip(first).take(ATTEMPTS_SHOWN) {
            // The latest has no number in its address, so that the page goes on to the next.
            @let pinned = Some(attempt.number).filter(|&it| (it as usize) < status.attempts.len());
            a href=(scene.href(Choice { attempt: pinned, ..scene.choosing(task) })) data-soft aria-current=[(attempt.number as usize == number).then_some("true")] {
                (mark(attempt.state)) "Attempt " (attempt.number)
            }
        } }
    }
}

fn facts(scene: &Scene, task: TaskId, status: &TaskStatus, attempt: Option<&AttemptStatus>) -> Markup {
    let plan = scene.run().plan();
    let settings = scene.run().plan().settings(task.task);
    let definition = plan.task(task.task);
    let record = scene.run().task_record(task);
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
                @if let Some(result) = &attempt.late_result { dt { "Late result" } dd { (result) } }
            }
            @if let Some(run) = status.run { dt { "Run" } dd { a href=(links::run(run)) { (run) } } }
            @if let Some(item) = &status.item {
                dt { "Item of" } dd { a href=(scene.task_href(task.task.into())) data-soft="task" { (plan.task(task.task).name) } }
                dt { "Item" } dd { code { (clipped(&item.as_str().map_or_else(|| item.to_string(), str::to_owned), TEXT_CHARS)) } }
            }
            @if settings.retries > 0 { dt { "Retries" } dd { "Up to " (settings.retries) } }
            @if let Some(timeout) = settings.timeout { dt { "Timeout" } dd { (format_duration(timeout)) } }
            @if let Some(pool) = &settings.pool { dt { "Pool" } dd { a href="/pools" { (pool) } } }
            @if !settings.on.is_empty() { dt { "On" } dd { span.tags { @for (key, value) in &settings.on { span.tag { (key) "=" (value) } } } } }
        }
        h3 { "Command" }
        pre { (command) }
        @if earlier_command.is_some() { p.quiet { "This is the first line that it had then. The task has changed since." } }
        @if !outputs.is_empty() {
            h3 { "Outputs" }
            dl.facts { @for (name, value) in outputs.iter().take(OUTPUTS_SHOWN) { dt { (name) } dd { code { (clipped(value, TEXT_CHARS)) } } } }
            @if let Some(more @ 1..) = outputs.len().checked_sub(OUTPUTS_SHOWN) { p.quiet { "and " (number(more)) " more" } }
        }
    }
}

async fn artifacts(master: &Handle, blob: Blob) -> Markup {
    let api = format!("/api/v1/blobs/{}", blob.id);
    html! {
        h3 { "Artifacts" }
        @match master.blobs.files(blob.id, FILES_SHOWN + 1).await {
            Ok(files) => .rows {
                @for file in files.iter().take(FILES_SHOWN) {
                    a.row.tight href=(links::with_query(&api, [("file", &file.path)])) { (icon("download")) span { (file.path) } small { (size(file.bytes)) } }
                }
                @if files.len() != 1 { a.row.tight href=(api) { (icon("download")) span { "All, as a tar archive" } small { (size(blob.bytes)) } } }
            },
            Err(error) => p.quiet { (sentence(&error.to_string())) },
        }
    }
}

fn neighbours(scene: &Scene, title: &str, tasks: &[TaskIndex]) -> Markup {
    let mut tasks: Vec<TaskId> = tasks.iter().map(|&task| task.into()).collect();
    tasks.sort_by_cached_key(|&task| super::urgency(scene.run(), task));
    html! { @if !tasks.is_empty() {
        h3 { (title) }
        .rows { @for &task in tasks.iter().take(NEIGHBOURS_SHOWN) {
            a.row.tight href=(scene.task_href(task)) data-soft="task" { (mark(scene.run().shown_state(task))) span { (scene.run().name_of(task)) } }
        } }
        @if let Some(more @ 1..) = tasks.len().checked_sub(NEIGHBOURS_SHOWN) { p.quiet { "and " (number(more)) " more" } }
    } }
}
