//! The endpoints for monitoring: health, readiness and metrics. docs/monitoring.md lists them.

use crate::error::ApiError;
use crate::route::{Access, Context, Route, VIEWER};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use finback_api::ErrorCode;
use finback_core::{AttemptState, MasterState, RunState, WorkerState};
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

async fn metrics(Context { app, .. }: Context) -> Result<Response, ApiError> {
    let master = &app.master;
    let census = master.health.census().await?;
    let workers = master.workers.list().await?;
    let pools = master.pools.list().await?;
    let standings = master.workflows.standings().await?;
    let alerts = master.alerts.pending().await?;
    let statistics = master.health.statistics();
    let mut scrape = Scrape(Registry::with_prefix("finback"));
    let alone = |value| [(Labels::new(), value)];
    scrape.0.register("http_responses", "Replies of the API and the console", app.replies.clone());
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
    scrape.gauge(
        "pool_size",
        "Places in a pool",
        pools.iter().map(|it| (label("pool", &it.name), it.size.into())),
    );
    scrape.gauge(
        "pool_used",
        "Places taken in a pool",
        pools.iter().map(|it| (label("pool", &it.name), it.used.into())),
    );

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

    let failing =
        standings.iter().map(|it| (label("workflow", &it.workflow), f64::from(u8::from(it.is_failing))));
    scrape.gauge("workflow_failing", "Whether a stored workflow has a failure that is not cleared", failing);
    let successes =
        || standings.iter().filter_map(|it| Some((label("workflow", &it.workflow), it.success.as_ref()?)));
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
    scrape.counter("commits", "Commits to the database", alone(statistics.commits as f64));
    scrape.counter("commit_seconds", "The time that they took", alone(statistics.commit_time.as_secs_f64()));
    let longest_turn = statistics.longest_turn(tokio::time::Instant::now()).as_secs_f64();
    scrape.gauge(
        "loop_longest_turn_seconds",
        "The event loop's longest turn in the last minute",
        alone(longest_turn),
    );

    let mut text = String::new();
    encode(&mut text, &scrape.0).expect("a string takes all");
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}
