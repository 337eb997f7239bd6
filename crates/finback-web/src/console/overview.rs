//! The overview page: what is failing, running, waiting and due next, and how the workers are.

use super::forms::{ButtonStyle, Form};
use super::widgets::*;
use super::{Page, View, links, maintenance, workers};
use crate::error::ApiError;
use crate::route::{Access, OPERATOR};
use finback_api::{RunSummary, RunsQuery, TaskStatus, WorkerStatus, WorkflowStatus};
use finback_core::{RunState, TaskState, Trigger, WorkerState};
use finback_master::Handle;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};

const SHOWN: usize = 8;
/// The search for what holds runs up covers this many idle and this many busy runs for a page, the oldest first.
const RUNS_SEARCHED: usize = 100;
/// The search reads at most this many tasks in all.
const TASKS_SEARCHED: u32 = 50_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct OverviewQuery {
    /// The list to show whole, in place of the overview.
    list: Option<List>,
    page: Option<usize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum List {
    Failing,
    Waiting,
    Running,
}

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
    has_later_page: bool,
}

pub async fn page(view: View<(), OverviewQuery>) -> Result<Page, ApiError> {
    let master = &view.master;
    let workers = master.workers.serving().await?;
    let away = workers.iter().filter(|it| it.state.is_away()).count();
    if let Some(list) = view.query.list {
        return whole_list(&view, list, away > 0).await;
    }
    let workflows = master.workflows.list().await?;
    let census = master.health.census(Some(master.scope.project.clone())).await?;
    let Unfinished { running, stalled, failing: doomed, all_running, all_stalled, .. } =
        unfinished(master, away > 0, 0).await?;
    let failing = failing(master, doomed).await?;
    let failures = failures(&view, &failing[..failing.len().min(SHOWN)]).await;
    let recent = master.runs.list(RunsQuery { limit: Some(SHOWN as u32), ..RunsQuery::default() }).await?;

    let is_in_maintenance = master.events.maintenance_if_on().await.is_some();
    let live = || workers.iter().filter(|worker| worker.state == WorkerState::Live);
    let slots: u32 = live().map(|worker| worker.profile.slots).sum();
    let body = html! {
        (heading("Overview", html! { @if view.may(Access::Fleet) { (maintenance::button(is_in_maintenance)) } }))
        .figures {
            (figure("#failing", "Failing", "failed", failing.len(), if failing.len() == 1 { "run" } else { "runs" }))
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
                div #failing { (card("Failing", more(failing.len(), SHOWN, List::Failing), failures)) }
                div #waiting { (card("Waiting", more(all_stalled, stalled.len(), List::Waiting), stalls(&stalled[..stalled.len().min(SHOWN)]))) }
                div #running { (card("Running", more(all_running, running.len(), List::Running), run_list(&running[..running.len().min(SHOWN)], "Nothing is running."))) }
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

async fn whole_list(
    view: &View<(), OverviewQuery>,
    list: List,
    are_workers_away: bool,
) -> Result<Page, ApiError> {
    let master = &view.master;
    let page = view.query.page.unwrap_or(1).max(1);
    let href = |page| links::with_query("/", OverviewQuery { list: Some(list), page: Some(page) });
    let skipped = if matches!(list, List::Failing) { 0 } else { (page - 1).saturating_mul(RUNS_SEARCHED) };
    let found = unfinished(master, are_workers_away, skipped).await?;
    let previous = (page > 1).then(|| ("Previous", href(page - 1)));
    let next = found.has_later_page.then(|| ("Next", href(page.saturating_add(1))));
    let (title, content) = match list {
        List::Failing => {
            let all = failing(master, found.failing).await?;
            let (shown, pager) = paged(&all, Some(page), href);
            ("Failing", html! { (failures(view, shown).await) (pager) })
        }
        List::Waiting => ("Waiting", html! { (stalls(&found.stalled)) (pager(previous, next)) }),
        List::Running => {
            ("Running", html! { (run_list(&found.running, "Nothing is running.")) (pager(previous, next)) })
        }
    };
    let body = html! {
        nav.crumbs aria-label="Breadcrumb" { a href="/" { "Overview" } }
        (heading(title, html! { @if matches!(list, List::Failing) && view.may(OPERATOR) {
            a.button href="/runs?failing=true" { "Select several" }
        } }))
        section.card { (content) }
    };
    Ok(Page::new(title, body))
}

/// The runs that will end as failed, and then those that have, each latest first. Every workflow has one near the top,
/// so that one which fails with many parameters hides no other.
async fn failing(master: &Handle, doomed: Vec<RunSummary>) -> Result<Vec<RunSummary>, ApiError> {
    let query = RunsQuery { failing: Some(true), limit: Some(RunsQuery::MAX_PAGE), ..RunsQuery::default() };
    let mut failed = master.runs.list(query).await?;
    failed.sort_by_key(|run| std::cmp::Reverse(run.finished_at.unwrap_or(Timestamp::MAX)));
    let is_doomed: HashSet<_> = doomed.iter().map(|run| run.id).collect();
    // A backfill that is listed stands for its days.
    let listed: HashSet<_> = doomed.iter().chain(&failed).map(|run| run.id).collect();
    let is_stood_for = |run: &RunSummary| {
        run.trigger == Trigger::Backfill && run.parent.is_some_and(|it| listed.contains(&it))
    };
    failed.retain(|run| !is_doomed.contains(&run.id) && !is_stood_for(run));
    let mut counts = HashMap::new();
    let mut ranked = Vec::new();
    for run in doomed.into_iter().rev().chain(failed) {
        let count = counts.entry(run.workflow.clone()).or_insert(0);
        *count += 1;
        ranked.push((*count, run));
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    Ok(ranked.into_iter().map(|(_, run)| run).collect())
}

/// Leaves out the `skipped` oldest of the idle runs, and as many of the busy ones.
async fn unfinished(master: &Handle, are_workers_away: bool, skipped: usize) -> Result<Unfinished, ApiError> {
    let end = skipped.saturating_add(RUNS_SEARCHED);
    let [idle, busy] = master.runs.unfinished(skipped..end).await?;
    let mut found = Unfinished {
        running: Vec::new(),
        stalled: Vec::new(),
        failing: Vec::new(),
        all_running: busy.total,
        all_stalled: idle.total,
        has_later_page: idle.total.max(busy.total) > end,
    };
    let mut budget = TASKS_SEARCHED;
    let idle_runs = idle.runs.into_iter().map(|run| (run, true));
    let busy_runs = busy.runs.into_iter().map(|run| (run, false));
    for (run, is_idle) in idle_runs.chain(busy_runs) {
        let is_worth_reading = is_idle || are_workers_away || run.counts.waiting + run.counts.failed > 0;
        let mut task = None;
        if is_worth_reading && let Some(left) = budget.checked_sub(run.counts.total()) {
            budget = left;
            let inspection =
                master.runs.inspect(run.id, move |mut run| Ok((run.holdup(is_idle)?, run.first_failure())));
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

/// `at_hand` runs of the `total` are known, of which the first few are shown.
fn more(total: usize, at_hand: usize, list: List) -> Markup {
    let href = links::with_query("/", OverviewQuery { list: Some(list), page: None });
    let left_out = total.saturating_sub(at_hand.min(SHOWN));
    html! { @if left_out > 0 { a href=(href) { (number(left_out)) " more" } } }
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

async fn failures(view: &View<(), OverviewQuery>, runs: &[RunSummary]) -> Markup {
    let mut runs = runs.to_vec();
    view.master.runs.tell_apart(&mut runs).await;
    html! {
        @if runs.is_empty() { p.quiet { (mark(RunState::Succeeded)) "Nothing is failing." } }
        .rows { @for run in &runs { (failure(run, view.may(OPERATOR))) } }
    }
}

fn failure(run: &RunSummary, may_dismiss: bool) -> Markup {
    let dismiss =
        Form::post(format!("/api/v1/runs/{}/dismiss", run.id)).done("It no longer counts as failing.");
    html! {
        .row.split id={ "failing-" (run.id) } {
            a.row href=(links::run(run.id)) {
                (mark(RunState::Failed))
                span {
                    b { (run.workflow) } (subject(run))
                    @if run.trigger == Trigger::Submit { " " span.tag { (trigger(run)) } }
                    small { @match (&run.failure, run.state) {
                        (Some(failure), _) => { code { (failure.task) } @if let Some(item) = &failure.item { " " (item) } ": " (prose(&failure.reason)) }
                        (None, RunState::Cancelled) => "It has failed, and its retry was cancelled.",
                        (None, _) => "It has failed, and is being retried.",
                    } }
                }
                small { @match run.finished_at { Some(end) => (relative(end)), None => { "Still " (run.state) } } }
            }
            @if may_dismiss && run.state.is_final() { (dismiss.button("Dismiss", None, ButtonStyle::Small)) }
        }
    }
}

fn stalls(stalled: &[Stalled]) -> Markup {
    html! {
        @if stalled.is_empty() { p.quiet { "No run is waiting." } }
        .rows { @for Stalled { run, task } in stalled {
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
        .rows { @for run in runs {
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
    let mut due: Vec<_> =
        workflows.iter().filter_map(|workflow| Some((workflow.next_firing()?, &workflow.name))).collect();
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
