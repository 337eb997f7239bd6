//! The endpoints for stored workflows and their versions.

use super::bodies::{Created, Download, WithEffect};
use super::{Call, Endpoint, Post, change, read};
use crate::error::ApiError;
use crate::route::{OPERATOR, VIEWER};
use finback_api::*;
use finback_core::TokenAction;
use futures_util::{future, stream};

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        read("GET /api/v1/workflows", VIEWER, "List stored workflows", list),
        change("POST /api/v1/workflows", OPERATOR, "apply", "Store workflows: all, or none", apply)
            .allowing(&[TokenAction::Apply]),
        read("GET /api/v1/workflows/{name}", VIEWER, "Show a workflow", show),
        change(
            "DELETE /api/v1/workflows/{name}",
            OPERATOR,
            "delete workflow",
            "Delete a workflow; its runs stay",
            delete,
        ),
        read("GET /api/v1/workflows/{name}/dependants", VIEWER, "List what needs a workflow", dependants),
        read(
            "GET /api/v1/workflows/{name}/versions",
            VIEWER,
            "List its versions, without their sources",
            versions,
        ),
        read("GET /api/v1/workflows/{name}/versions/{number}", VIEWER, "Show a version", version),
        read(
            "GET /api/v1/workflows/{name}/versions/{number}/source",
            VIEWER,
            "Download a version's file",
            source,
        ),
        change(
            "POST /api/v1/workflows/{name}/versions/{number}/restore",
            OPERATOR,
            "restore",
            "Store a version again, with its files and its time zone",
            restore,
        ),
        read("POST /api/v1/workflows/{name}/merge", OPERATOR, "Merge an edit with later versions", merge),
        change(
            "POST /api/v1/workflows/{name}/pause",
            OPERATOR,
            "pause",
            "Stop its schedules, and hold its events",
            |call| set_paused(call, true),
        )
        .allowing(&[TokenAction::Pause]),
        change(
            "POST /api/v1/workflows/{name}/resume",
            OPERATOR,
            "resume",
            "Let it start by itself again",
            |call| set_paused(call, false),
        )
        .allowing(&[TokenAction::Pause]),
        change("POST /api/v1/workflows/{name}/start", OPERATOR, "start", "Start a run", start)
            .allowing(&[TokenAction::Start]),
        change(
            "POST /api/v1/workflows/{name}/backfill",
            OPERATOR,
            "backfill",
            "Run its past firings",
            backfill,
        )
        .allowing(&[TokenAction::Backfill]),
        read(
            "POST /api/v1/workflows/{name}/backfill/plan",
            VIEWER,
            "List what a backfill would run",
            backfill_plan,
        ),
        read("GET /api/v1/workflows/{name}/calendar", VIEWER, "Show which of its days are whole", calendar),
        read("GET /api/v1/dependencies", VIEWER, "List how workflows depend on each other", dependencies),
    ]
}

async fn list(call: Call<(), WorkflowsQuery>) -> Result<Vec<WorkflowStatus>, ApiError> {
    let mut workflows = call.master.workflows.list().await?;
    workflows.retain(|workflow| call.query.matches(workflow));
    Ok(workflows)
}

async fn apply(call: Post<(), Application>) -> Result<Vec<Applied>, ApiError> {
    Ok(call.master.workflows.apply(Application { by: call.context.author()?, ..call.body }).await?)
}

async fn show(call: Call<String>) -> Result<WorkflowStatus, ApiError> {
    Ok(call.master.workflows.status(call.path).await?)
}

async fn delete(call: Call<String>) -> Result<(), ApiError> {
    Ok(call.master.workflows.delete(call.path).await?)
}

async fn dependants(call: Call<String>) -> Result<Dependants, ApiError> {
    Ok(call.master.workflows.dependants(call.path).await?)
}

async fn versions(call: Call<String>) -> Result<Vec<Version>, ApiError> {
    Ok(call.master.workflows.versions(call.path).await?)
}

async fn version(call: Call<(String, u32)>) -> Result<Version, ApiError> {
    let (name, number) = call.path;
    Ok(call.master.workflows.version(name, number).await?)
}

async fn source(call: Call<(String, u32)>) -> Result<Download, ApiError> {
    let (name, number) = call.path;
    let source = call.master.workflows.version(name.clone(), number).await?.source;
    let length = source.len() as u64;
    Ok(Download::new(format!("{name}.yaml"), Some(length), stream::once(future::ok(source.into()))))
}

async fn restore(call: Call<(String, u32)>) -> Result<Vec<Applied>, ApiError> {
    let (name, number) = call.path;
    Ok(call.master.workflows.restore(name, number, call.context.author()?).await?)
}

async fn merge(call: Post<String, Draft>) -> Result<Merged, ApiError> {
    Ok(call.master.workflows.merge(call.path, call.body).await?)
}

async fn set_paused(call: Call<String>, paused: bool) -> Result<WithEffect<WorkflowStatus>, ApiError> {
    Ok(WithEffect(call.master.workflows.set_paused(call.path, paused).await?))
}

async fn start(call: Post<String, Start>) -> Result<WithEffect<Created<RunSummary>>, ApiError> {
    let start = Start { by: call.context.author()?, ..call.body };
    Ok(WithEffect(call.master.workflows.start(call.path, start).await?.map(Created)))
}

async fn backfill(call: Post<String, Backfill>) -> Result<WithEffect<Created<RunSummary>>, ApiError> {
    let backfill = Backfill { by: call.context.author()?, ..call.body };
    Ok(WithEffect(call.master.workflows.backfill(call.path, backfill).await?.map(Created)))
}

async fn backfill_plan(call: Post<String, Backfill>) -> Result<BackfillPlan, ApiError> {
    Ok(call.master.workflows.backfill_plan(call.path, call.body).await?)
}

async fn calendar(call: Call<String, CalendarQuery>) -> Result<Vec<DayStatus>, ApiError> {
    Ok(call.master.workflows.calendar(call.path, call.query).await?)
}

async fn dependencies(call: Call) -> Result<Vec<Dependency>, ApiError> {
    Ok(call.master.workflows.dependencies().await?)
}
