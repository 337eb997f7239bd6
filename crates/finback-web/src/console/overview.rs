//! The overview page: what is failing, running, waiting and due next, and how the workers are.

use super::widgets::*;
use super::{Page, View, links, workers};
use crate::error::ApiError;
use crate::route::OPERATOR;
use finback_api::{RunSummary, RunsQuery, TaskStatus, WorkerStatus, WorkflowStatus};
use finback_core::{RunState, TaskState, Trigger, WorkerState};
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use std::collections::HashSet;

const SHOWN: usize = 8;
/// The search for what holds runs up covers this many idle and this many busy runs, the oldest first.
const RUNS_SEARCHED: usize = 100;
/// The search reads at most this many tasks in all.
const TASKS_SEARCHED: u32 = 50_000;
/// A submitted file may never run again, so its failure does not stay for good.
const SUBMITTED_FAILURES_STAY: SignedDuration = SignedDuration::from_hours(24);

/// A run that needs a person, or in which nothing runs.
struct Stalled {
    run: RunSummary,
    task: Option<TaskStatus>,
}

struct Unfinished {
    running: Vec<RunSummary>,
    stalled: Vec<Stalled>,
    /// The runs that will end as failed.
    failing: Vec<RunSummary>,
    all_running: usize,
    all_stalled: usize,
}

pub async fn page(view: View) -> Result<Page, ApiError> {
    let master = &view.master;
    let workflows = master.workflows.list().await?;
    let workers = master.workers.list().await?;
    let census = master.health.census().await?;
    let mut failing: Vec<_> =
        master.workflows.standings().await?.into_iter().filter_map(|it| it.failure).collect();
    failing.retain(|run| match run.version {
        Some(_) => workflows.binary_search_by(|it| it.name.cmp(&run.workflow)).is_ok(),
        None => {
            run.finished_at.is_some_and(|end| Timestamp::now().duration_since(end) < SUBMITTED_FAILURES_STAY)
        }
    });
    failing.sort_by_key(|run| std::cmp::Reverse(run.finished_at));
    let away = workers.iter().filter(|it| it.state.is_away()).count();
    let Unfinished { running, stalled, failing: doomed, all_running, all_stalled } =
        unfinished(&view, away > 0).await?;
    // Each workflow is listed once, with an unfinished run in preference to a finished one.
    let mut failing: Vec<_> = doomed.into_iter().rev().chain(failing).collect();
    let mut listed = HashSet::new();
    failing.retain(|run| listed.insert((run.workflow.clone(), run.version.is_some())));
    let recent = master.runs.list(RunsQuery { limit: Some(SHOWN as u32), ..RunsQuery::default() }).await?;

    let live = || workers.iter().filter(|worker| worker.state == WorkerState::Live);
    let slots: u32 = live().map(|worker| worker.profile.slots).sum();
    let body = html! {
        (heading("Overview", html! {}))
        .figures {
            (figure("#failing", "Failing", "failed", failing.len(), if failing.len() == 1 { "workflow" } else { "workflows" }))
            (figure("#running", "Running", "running", all_running, &format!("{} on {}", count(census.tasks.running, "task"), count(slots, "slot"))))
            (figure("#waiting", "Waiting", "queued", all_stalled, &format!("{}, with {} queued", if all_stalled == 1 { "run" } else { "runs" }, count(census.tasks.queued, "task"))))
            @if away > 0 {
                (figure("/workers", "Workers away", "lost", away, &format!("{} live", number(live().count()))))
            } @else {
                (figure("/workers", "Workers", "succeeded", live().count(), "live"))
            }
        }
        @if workflows.is_empty() && recent.is_empty() { (welcome(view.may(OPERATOR))) }
        .columns {
            .stack {
                div #failing { (card("Failing", more(failing.len(), "/runs?state=failed"), failures(&failing))) }
                div #waiting { (card("Waiting", more(all_stalled, "/runs?state=running"), stalls(&stalled))) }
                div #running { (card("Running", more(all_running, "/runs?state=running"), run_list(&running, "Nothing is running."))) }
                (card("Latest runs", html! { a href="/runs" { "All runs" } }, run_list(&recent, "Nothing has run yet.")))
            }
            .stack {
                (card("Due next", html! { a href="/workflows" { "All workflows" } }, due_next(&workflows)))
                (card("Workers", html! { a href="/workers" { "All workers" } }, health(&workers)))
            }
        }
    };
    Ok(Page::new(
        if failing.is_empty() { "Overview".into() } else { format!("({}) Overview", failing.len()) },
        body,
    ))
}

async fn unfinished(view: &View, are_workers_away: bool) -> Result<Unfinished, ApiError> {
    let [idle, busy] = view.master.runs.unfinished(RUNS_SEARCHED).await?;
    let mut found = Unfinished {
        running: Vec::new(),
        stalled: Vec::new(),
        failing: Vec::new(),
        all_running: busy.total,
        all_stalled: idle.total,
    };
    let mut budget = TASKS_SEARCHED;
    let idle_runs = idle.runs.into_iter().map(|run| (run, true));
    let busy_runs = busy.runs.into_iter().map(|run| (run, false));
    for (run, is_idle) in idle_runs.chain(busy_runs) {
        let is_worth_reading = is_idle || are_workers_away || run.counts.waiting + run.counts.failed > 0;
        let mut task = None;
        if is_worth_reading && let Some(left) = budget.checked_sub(run.counts.total()) {
            budget = left;
            let inspection = view
                .master
                .runs
                .inspect(run.id, move |mut run| Ok((run.holdup(is_idle)?, run.first_failure())));
            // An error is ignored, since the run may not be stored yet.
            let (holdup, failure) = inspection.await.unwrap_or_default();
            task = holdup;
            if failure.is_some() {
                found.failing.push(RunSummary { failure, ..run.clone() });
            }
        }
        if !is_idle && task.is_some() {
            found.all_running -= 1;
            found.all_stalled += 1;
        }
        if is_idle || task.is_some() {
            found.stalled.push(Stalled { run, task });
        } else {
            found.running.push(run);
        }
    }
    Ok(found)
}

fn figure(href: &str, label: &str, state_class: &str, amount: usize, detail: &str) -> Markup {
    html! {
        a.figure.(if amount > 0 { state_class } else { "calm" }) href=(href) {
            span { (icon(state_class)) (label) }
            b { (number(amount)) }
            small { (detail) }
        }
    }
}

fn more(amount: usize, href: &str) -> Markup {
    html! { @if amount > SHOWN { a href=(href) { (number(amount - SHOWN)) " more" } } }
}

fn welcome(may_write: bool) -> Markup {
    card(
        "Get started",
        html! {},
        html! {
            .steps {
                div { h3 { "Run a command" } (command("finback exec -- uname -a")) }
                div { h3 { "Store a workflow" } (command("finback apply nightly.yaml")) }
                div { h3 { "Bring your cron jobs" } (command("crontab -l | finback import crontab - --out jobs")) }
                @if may_write { div { h3 { "Or begin here" } a.button.primary href="/new-workflow" { (icon("add")) "Write a workflow" } } }
            }
        },
    )
}

fn failures(runs: &[RunSummary]) -> Markup {
    html! {
        @if runs.is_empty() { p.quiet { (mark(RunState::Succeeded)) "Nothing is failing." } }
        .rows { @for run in runs.iter().take(SHOWN) {
            a.row href=(links::run(run.id)) {
                (mark(RunState::Failed))
                span {
                    b { (run.workflow) } (subject(run))
                    @if run.trigger == Trigger::Submit { " " span.tag { (trigger(run)) } }
                    @if let Some(failure) = &run.failure { small { code { (failure.task) } ": " (prose(&failure.reason)) } }
                }
                small { @match run.finished_at { Some(end) => (relative(end)), None => { "Still " (run.state) } } }
            }
        } }
    }
}

fn stalls(stalled: &[Stalled]) -> Markup {
    html! {
        @if stalled.is_empty() { p.quiet { "No run is waiting." } }
        .rows { @for Stalled { run, task } in stalled.iter().take(SHOWN) {
            a.row href=(task.as_ref().map_or(links::run(run.id), |task| links::task(run.id, &task.name))) {
                (mark(task.as_ref().map_or(TaskState::Queued, |task| task.state)))
                span {
                    b { (run.workflow) } (subject(run))
                    small { @match task {
                        Some(task) => { code { (task.name) } ": " (prose(&clipped(task.reason.as_deref().unwrap_or_default(), 300))) }
                        None => (tally(&run.counts)),
                    } }
                }
                small { (took(run)) }
            }
        } }
    }
}

fn run_list(runs: &[RunSummary], none: &str) -> Markup {
    html! {
        @if runs.is_empty() { p.quiet { (none) } }
        .rows { @for run in runs.iter().take(SHOWN) {
            a.row href=(links::run(run.id)) {
                (mark(run.state))
                span { b { (run.workflow) } (subject(run)) small { (trigger(run)) " · " (relative(run.created_at)) } }
                span.wide { (progress(&run.counts)) }
                small { (took(run)) }
            }
        } }
    }
}

fn due_next(workflows: &[WorkflowStatus]) -> Markup {
    let next =
        |workflow: &WorkflowStatus| workflow.schedule.as_ref()?.next.first()?.parse::<Timestamp>().ok();
    let mut due: Vec<_> =
        workflows.iter().filter_map(|workflow| Some((next(workflow)?, &workflow.name))).collect();
    due.sort();
    html! {
        @if due.is_empty() { p.quiet { span { "Nothing is scheduled. Give a workflow a " code { "schedule" } "." } } }
        .rows { @for &(time, name) in due.iter().take(SHOWN) {
            a.row href=(links::workflow(name)) { span { b { (name) } small { (date_time(time)) } } small { (relative(time)) } }
        } }
    }
}

fn health(workers: &[WorkerStatus]) -> Markup {
    let mut workers: Vec<_> = workers.iter().collect();
    workers.sort_by_key(|worker| !workers::is_troubled(worker));
    html! {
        @if workers.is_empty() { p.quiet { span { "No worker has joined, so nothing can run. " a href="/workers" { "Add one" } "." } } }
        .rows { @for worker in workers.iter().take(SHOWN) {
            a.row href=(workers::link(&worker.profile.name)) {
                (mark(worker.state))
                span {
                    b { (worker.profile.name) }
                    @if workers::is_troubled(worker) { small { (prose(worker.reason.as_deref().unwrap_or(worker.state.as_str()))) } }
                }
                (meter(worker.running, worker.profile.slots))
            }
        } }
    }
}
