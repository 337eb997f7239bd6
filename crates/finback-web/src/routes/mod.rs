mod cluster;
mod workflows;

use crate::failure::Failure;
use axum::body::Body;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use finback_master::Handle;
use finback_protocol::RunId;
use finback_protocol::api::{
    CancelQuery, LogQuery, ProgressQuery, REQUEST_BYTES, RetryQuery, RunsQuery, StatusQuery,
};
use finback_protocol::wire::to_json;
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::convert::Infallible;

type Reply = Result<Response, Failure>;
type Id = Result<Path<RunId>, PathRejection>;
type Name = Result<Path<String>, PathRejection>;
type Options<T> = Result<Query<T>, QueryRejection>;
type Content = Result<Bytes, BytesRejection>;

/// Every route. It checks no credential: that is the server's part.
pub fn router(master: Handle) -> Router {
    let routes = Router::new()
        .route("/runs", get(runs).post(submit))
        .route("/runs/{id}", get(status))
        .route("/runs/{id}/progress", get(progress))
        .route("/runs/{id}/log", get(log))
        .route("/runs/{id}/cancel", post(cancel))
        .route("/runs/{id}/retry", post(retry))
        .route("/runs/{id}/release", post(release))
        .route("/runs/{id}/tasks", post(rule))
        .route("/workers", get(workers).post(command_worker))
        .route("/join-token/rotate", post(rotate_join_token))
        .merge(workflows::routes())
        .merge(cluster::routes());
    Router::new()
        .nest("/api/v1", routes)
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "no such route; they start with /api/v1/"))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(master)
}

/// Bodies can be as large as a run, so they are read and written off the master's thread.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}

async fn parse<T: DeserializeOwned + Send + 'static>(content: Content) -> Result<T, Failure> {
    let content = content?;
    let parsed = aside(move || serde_json::from_slice(&content)).await?;
    parsed.map_err(|error| {
        Failure::new(StatusCode::BAD_REQUEST, format_args!("the body is not the JSON expected: {error}"))
    })
}

async fn large_json(value: impl Serialize + Send + 'static) -> Reply {
    aside(move || Json(value).into_response()).await
}

async fn submit(State(master): State<Handle>, content: Content) -> Reply {
    Ok((StatusCode::CREATED, Json(master.submit(parse(content).await?).await?)).into_response())
}

async fn runs(State(master): State<Handle>, query: Options<RunsQuery>) -> Reply {
    large_json(master.runs(query?.0).await?).await
}

async fn status(State(master): State<Handle>, id: Id, query: Options<StatusQuery>) -> Reply {
    large_json(master.status(id?.0, query?.0).await?).await
}

async fn progress(State(master): State<Handle>, id: Id, query: Options<ProgressQuery>) -> Reply {
    let lines = master
        .progress(id?.0, query?.0)
        .await?
        .map(|progress| Ok::<_, Infallible>([&to_json(&progress)[..], b"\n"].concat()));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn log(State(master): State<Handle>, id: Id, query: Options<LogQuery>) -> Reply {
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(master.log(id?.0, query?.0).await?)).into_response())
}

async fn cancel(State(master): State<Handle>, id: Id, query: Options<CancelQuery>) -> Reply {
    Ok(Json(master.cancel(id?.0, query?.0).await?).into_response())
}

async fn rule(State(master): State<Handle>, id: Id, content: Content) -> Reply {
    Ok(Json(master.rule(id?.0, parse(content).await?).await?).into_response())
}

async fn retry(State(master): State<Handle>, id: Id, query: Options<RetryQuery>) -> Reply {
    Ok(Json(master.retry(id?.0, query?.0).await?).into_response())
}

async fn release(State(master): State<Handle>, id: Id) -> Reply {
    Ok(Json(master.release(id?.0).await?).into_response())
}

async fn workers(State(master): State<Handle>) -> Reply {
    large_json(master.workers().await?).await
}

async fn command_worker(State(master): State<Handle>, content: Content) -> Reply {
    Ok(Json(master.command_worker(parse(content).await?).await?).into_response())
}

async fn rotate_join_token(State(master): State<Handle>) -> Reply {
    Ok(Json(master.rotate_join_token().await?.reveal()).into_response())
}
