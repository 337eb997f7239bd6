use super::{Content, Name, Reply, large_json, parse};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use finback_master::Handle;

pub fn routes() -> Router<Handle> {
    Router::new()
        .route("/workflows", get(list).post(apply))
        .route("/workflows/{name}", get(show).delete(delete))
        .route("/workflows/{name}/versions", get(versions))
        .route("/workflows/{name}/versions/{number}", get(version))
        .route("/workflows/{name}/pause", post(pause))
        .route("/workflows/{name}/resume", post(resume))
        .route("/workflows/{name}/start", post(start))
        .route("/workflows/{name}/backfill", post(backfill))
}

async fn list(State(master): State<Handle>) -> Reply {
    large_json(master.workflows().await?).await
}

async fn apply(State(master): State<Handle>, content: Content) -> Reply {
    large_json(master.apply(parse(content).await?).await?).await
}

async fn show(State(master): State<Handle>, name: Name) -> Reply {
    large_json(master.workflow(name?.0).await?).await
}

async fn delete(State(master): State<Handle>, name: Name) -> Reply {
    Ok(Json(master.delete_workflow(name?.0).await?).into_response())
}

async fn versions(State(master): State<Handle>, name: Name) -> Reply {
    large_json(master.versions(name?.0).await?).await
}

async fn version(State(master): State<Handle>, path: Result<Path<(String, u32)>, PathRejection>) -> Reply {
    let (name, number) = path?.0;
    large_json(master.version(name, number).await?).await
}

async fn pause(State(master): State<Handle>, name: Name) -> Reply {
    large_json(master.set_paused(name?.0, true).await?).await
}

async fn resume(State(master): State<Handle>, name: Name) -> Reply {
    large_json(master.set_paused(name?.0, false).await?).await
}

async fn start(State(master): State<Handle>, name: Name, content: Content) -> Reply {
    Ok((StatusCode::CREATED, Json(master.start(name?.0, parse(content).await?).await?)).into_response())
}

async fn backfill(State(master): State<Handle>, name: Name, content: Content) -> Reply {
    Ok((StatusCode::CREATED, Json(master.backfill(name?.0, parse(content).await?).await?)).into_response())
}
