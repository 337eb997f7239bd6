//! The endpoints for monitoring: health, readiness and metrics. docs/monitoring.md lists them.

use crate::app::App;
use crate::error::ApiError;
use crate::route::{Access, Context, Route, VIEWER};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use finback_api::ErrorCode;
use finback_core::{AttemptState, MasterState, RunState, WorkerState};
use finback_master::Scope;
use finback_workflow::Project;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use std::sync::atomic::AtomicU64;

type Labels = Vec<(&'static str, String)>;

pub fn routes() -> [Route; 3] {
    [
        Route::get("/healthz", Access::Public, |context, _| async move {
            context.app.master.health.check_liveness().await?;
            Ok("ok\n".into_response())
        }),
        Route::get("/readyz", Access::Public, |context, _| async move {
            // Anyone may ask, so the reply names no cause.
            let unready =
                |_| ApiError::new(ErrorCode::Unavailable, "the master cannot store changes; see its log");
            context.app.master.health.check_readiness().await.map_err(unready)?;
            Ok("ok\n".into_response())
        }),
        Route::get("/metrics", VIEWER, |context, _| metrics(context)),
    ]
}

/// The metrics of one scrape.
struct Scrape(Registry);

impl Scrape {
    fn gauge(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            _ = family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (labels, value) in values {
            _ = family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

/// Names in `default` have no label for their project.
fn name_labels(kind: &'static str, project: &Project, name: impl ToString) -> Labels {
    let mut labels = label(kind, name);
    if !project.is_default() {
        labels.push(("project", project.to_string()));
    }
    labels
}

/// A scrape is of the request's project. Where none is named, one with a role in all projects gets them all.
async fn metrics(Context { app, master, caller, .. }: Context) -> Result<Response, ApiError> {
    let sees_all = caller.is_some_and(|caller| caller.rights.cluster_role.is_some());
    let master = master.within(Scope { is_cluster_admin: sees_all, ..Scope::clone(&master.scope) });
    let project = master.scope.narrowed_to().cloned();
    let census = master.health.census(project.clone()).await?;
    let workers = master.workers.list().await?;
    let pools = master.pools.list_widely().await?;
    let pools = || {
        pools.iter().flat_map(|(project, pools)| {
            pools.iter().map(move |it| (name_labels("pool", project, &it.name), it))
        })
    };
    let standings = master.workflows.standings(project.clone()).await?;
    let alerts = master.alerts.pending().await?;
    let mut scrape = Scrape(Registry::with_prefix("finback"));
    let alone = |value| [(Labels::new(), value)];
    scrape.gauge("build_info", "The master's release", [(label("version", env!("CARGO_PKG_VERSION")), 1.0)]);

    let masters = master.workers.masters();
    let masters_in = |state| masters.iter().filter(|master| master.state == state).count() as f64;
    scrape.gauge(
        "masters",
        "Masters by state",
        MasterState::ALL.iter().map(|&state| (label("state", state), masters_in(state))),
    );
    let workers_in = |state| workers.iter().filter(move |worker| worker.state == state);
    let states =
        WorkerState::ALL.iter().map(|&state| (label("state", state), workers_in(state).count() as f64));
    scrape.gauge("workers", "Workers by state", states);
    let slots = workers_in(WorkerState::Live).map(|worker| f64::from(worker.profile.slots)).sum();
    scrape.gauge("slots", "The slots of live workers", alone(slots));
    scrape.gauge("pool_size", "Places in a pool", pools().map(|(labels, it)| (labels, it.size.into())));
    scrape.gauge("pool_used", "Places taken in a pool", pools().map(|(labels, it)| (labels, it.used.into())));

    let runs = |wants_final| {
        let states = RunState::ALL.iter().filter(move |state| state.is_final() == wants_final);
        states.map(|state| (label("state", state), census.runs.get(state).map_or(0.0, |&count| count as f64)))
    };
    scrape.gauge("runs", "Unfinished runs by state", runs(false));
    scrape.counter("runs_finished", "Runs that have ended", runs(true));
    let tasks = [
        ("waiting", census.tasks.waiting),
        ("queued", census.tasks.queued),
        ("running", census.tasks.running),
    ];
    scrape.gauge(
        "tasks",
        "Unfinished tasks by state",
        tasks.map(|(state, count)| (label("state", state), count.into())),
    );
    let attempts = AttemptState::ALL.iter().filter(|state| state.is_final());
    let attempts = attempts
        .map(|state| (label("state", state), census.attempts.get(state).map_or(0.0, |&count| count as f64)));
    scrape.counter("attempts_finished", "Attempts that have ended", attempts);

    let failing = standings.iter().map(|it| {
        (name_labels("workflow", &it.workflow.project, &it.workflow), f64::from(u8::from(it.is_failing)))
    });
    scrape.gauge("workflow_failing", "Whether a stored workflow has a failure that is not cleared", failing);
    let successes = || {
        standings.iter().filter_map(|it| {
            Some((name_labels("workflow", &it.workflow.project, &it.workflow), it.success.as_ref()?))
        })
    };
    let ends = successes().filter_map(|(name, run)| Some((name, run.finished_at?.as_second() as f64)));
    scrape.gauge("workflow_last_success_timestamp_seconds", "When its latest successful run ended", ends);
    let lengths = successes().filter_map(|(name, run)| {
        Some((name, run.finished_at?.duration_since(run.clock_start()).as_secs_f64()))
    });
    scrape.gauge("workflow_last_success_duration_seconds", "How long that run took", lengths);

    let maintenance = master.events.maintenance().await?;
    scrape.gauge(
        "maintenance",
        "Whether all new work is held",
        alone(f64::from(u8::from(maintenance.since.is_some()))),
    );
    scrape.gauge(
        "events_waiting",
        "Events that wait to start a run",
        alone(maintenance.events_waiting as f64),
    );
    scrape.gauge("alerts_pending", "Alerts that are not yet delivered", alone(alerts.into()));
    if project.is_none() || !master.scope.projects.are_several() {
        master_metrics(&mut scrape, &app);
    }

    let mut text = String::new();
    encode(&mut text, &scrape.0).expect("a string takes all");
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}

/// What the master as a whole is doing, which tells of every project's work.
fn master_metrics(scrape: &mut Scrape, app: &App) {
    let statistics = app.master.health.statistics();
    let alone = |value| [(Labels::new(), value)];
    scrape.0.register("http_responses", "Replies of the API and the console", app.replies.clone());
    scrape.counter("commits", "Commits to the database", alone(statistics.commits as f64));
    scrape.counter("commit_seconds", "The time that they took", alone(statistics.commit_time.as_secs_f64()));
    let longest_turn = statistics.longest_turn(tokio::time::Instant::now()).as_secs_f64();
    scrape.gauge(
        "loop_longest_turn_seconds",
        "The event loop's longest turn in the last minute",
        alone(longest_turn),
    );
}
