//! The endpoints for runs, their tasks and their logs.

use super::bodies::{Created, Download, Frames, Lines, WithEffect};
use super::{Call, Endpoint, Post, change, read};
use crate::error::ApiError;
use crate::route::{OPERATOR, VIEWER};
use finback_api::*;
use finback_core::{RunId, TaskAction, TokenAction};
use futures_util::StreamExt;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        read("GET /api/v1/runs", VIEWER, "List runs, newest first", runs),
        change("POST /api/v1/runs", OPERATOR, "submit", "Start a run of a workflow file", submit)
            .allowing(&[TokenAction::Submit]),
        read("GET /api/v1/runs/{run}", VIEWER, "Show a run and its tasks", status),
        read("GET /api/v1/runs/{run}/progress", VIEWER, "Follow a run to its end", progress),
        read("GET /api/v1/runs/{run}/log", VIEWER, "Read an attempt's log", log),
        read(
            "GET /api/v1/runs/{run}/log/frames",
            VIEWER,
            "Read an attempt's log with its end marked",
            log_frames,
        ),
        read(
            "GET /api/v1/runs/{run}/log/times",
            VIEWER,
            "Show when the parts of a log were written",
            log_times,
        ),
        read(
            "GET /api/v1/runs/{run}/usage",
            VIEWER,
            "Show what a task has used in the latest 30 runs up to this one",
            usage,
        ),
        change("POST /api/v1/runs/{run}/cancel", OPERATOR, "cancel", "Stop a run", cancel)
            .allowing(&[TokenAction::Cancel]),
        change("POST /api/v1/runs/{run}/retry", OPERATOR, "retry", "Rerun what did not succeed", retry)
            .allowing(&[TokenAction::Retry]),
        change(
            "POST /api/v1/runs/{run}/dismiss",
            OPERATOR,
            "dismiss",
            "Stop counting a run as failing",
            dismiss,
        ),
        change("POST /api/v1/runs/{run}/release", OPERATOR, "release", "Let a restored run go on", release),
        change(
            "POST /api/v1/runs/{run}/tasks",
            OPERATOR,
            "rule on task",
            "Approve, reject or mark a task",
            override_task,
        )
        .allowing(&[TokenAction::Approve]),
    ]
}

async fn runs(call: Call<(), RunsQuery>) -> Result<Vec<RunSummary>, ApiError> {
    let mut runs = call.master.runs.list(call.query).await?;
    call.master.runs.tell_apart(&mut runs).await;
    Ok(runs)
}

async fn submit(call: Post<(), Submission>) -> Result<WithEffect<Created<RunSummary>>, ApiError> {
    let submission = Submission { by: call.context.author()?, ..call.body };
    Ok(WithEffect(call.master.runs.submit(None, submission).await?.map(Created)))
}

async fn status(call: Call<RunId, StatusQuery>) -> Result<RunStatus, ApiError> {
    Ok(call.master.runs.status(call.path, call.query).await?)
}

async fn progress(call: Call<RunId, ProgressQuery>) -> Result<Lines<Progress>, ApiError> {
    Ok(Lines(call.master.runs.progress(call.path, call.query).await?.boxed(), std::marker::PhantomData))
}

async fn log(call: Call<RunId, LogQuery>) -> Result<Download, ApiError> {
    let name = format!("{}-{}.log", call.query.task, call.path);
    let log = call.master.logs.stream(call.path, call.query).await?;
    Ok(Download::new(name, log.length, log))
}

async fn log_frames(call: Call<RunId, LogQuery>) -> Result<Frames, ApiError> {
    Ok(Frames(call.master.logs.stream(call.path, call.query).await?.boxed()))
}

async fn log_times(call: Call<RunId, LogTimesQuery>) -> Result<Vec<LogMark>, ApiError> {
    Ok(call.master.logs.times(call.path, call.query).await?)
}

async fn usage(call: Call<RunId, UsageQuery>) -> Result<Vec<PastUsage>, ApiError> {
    Ok(call.master.runs.usage(call.path, call.query.task).await?)
}

async fn cancel(call: Call<RunId, CancelQuery>) -> Result<WithEffect<RunSummary>, ApiError> {
    Ok(WithEffect(call.master.runs.cancel(call.path, call.query, call.context.author()?).await?))
}

async fn retry(call: Call<RunId, RetryQuery>) -> Result<WithEffect<Retried>, ApiError> {
    Ok(WithEffect(call.master.runs.retry(call.path, call.query).await?))
}

async fn dismiss(call: Call<RunId>) -> Result<RunSummary, ApiError> {
    Ok(call.master.runs.dismiss(call.path).await?)
}

async fn release(call: Call<RunId>) -> Result<WithEffect<RunSummary>, ApiError> {
    Ok(WithEffect(call.master.runs.release(call.path).await?))
}

async fn override_task(call: Post<RunId, TaskOverride>) -> Result<WithEffect<RunSummary>, ApiError> {
    let limits = &call.context.caller()?.limits;
    if call.body.action == TaskAction::MarkSucceeded && !limits.actions.is_empty() {
        return Err(ApiError::new(ErrorCode::Forbidden, format!("this token acts only {limits}")));
    }
    let request = TaskOverride { by: call.context.author()?, ..call.body };
    Ok(WithEffect(call.master.runs.override_task(call.path, request).await?))
}
