//! What runs share: pools, secrets, alerts and files.

use super::{Content, Name, Options, Reply, large_json, parse};
use crate::failure::Failure;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use finback_master::Handle;
use finback_protocol::BlobId;
use finback_protocol::api::{AlertsFile, AlertsTest, PoolSize, SecretValue};

type Hash = Result<Path<BlobId>, PathRejection>;

pub fn routes() -> Router<Handle> {
    Router::new()
        .route("/pools", get(pools))
        .route("/pools/{name}", put(set_pool).delete(delete_pool))
        .route("/secrets", get(secrets))
        .route("/secrets/{name}", put(set_secret).delete(delete_secret))
        .route("/alerts", get(alerts).put(set_alerts))
        .route("/alerts/test", post(test_alerts))
        .route("/blobs/{id}", get(blob).put(put_blob))
        .route("/blobs/{id}/refresh", post(refresh_blob))
}

async fn pools(State(master): State<Handle>) -> Reply {
    large_json(master.pools().await?).await
}

async fn set_pool(State(master): State<Handle>, name: Name, content: Content) -> Reply {
    let PoolSize { size } = parse(content).await?;
    Ok(Json(master.set_pool(name?.0, size).await?).into_response())
}

async fn delete_pool(State(master): State<Handle>, name: Name) -> Reply {
    Ok(Json(master.delete_pool(name?.0).await?).into_response())
}

async fn secrets(State(master): State<Handle>) -> Reply {
    large_json(master.secrets().await?).await
}

async fn set_secret(State(master): State<Handle>, name: Name, content: Content) -> Reply {
    // The parser's own error would quote the body.
    let malformed = |_| Failure::new(StatusCode::BAD_REQUEST, r#"the body must be {"value": "TEXT"}"#);
    let SecretValue { value } = parse(content).await.map_err(malformed)?;
    Ok(Json(master.set_secret(name?.0, value).await?).into_response())
}

async fn delete_secret(State(master): State<Handle>, name: Name) -> Reply {
    Ok(Json(master.delete_secret(name?.0).await?).into_response())
}

async fn alerts(State(master): State<Handle>) -> Reply {
    large_json(master.alerts().await?).await
}

async fn set_alerts(State(master): State<Handle>, content: Content) -> Reply {
    let AlertsFile { source } = parse(content).await?;
    large_json(master.set_alerts(source).await?).await
}

async fn test_alerts(State(master): State<Handle>, query: Options<AlertsTest>) -> Reply {
    Ok(Json(master.test_alerts(query?.0.workflow).await?).into_response())
}

async fn blob(State(master): State<Handle>, id: Hash) -> Reply {
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], Body::from_stream(master.blob(id?.0).await?))
        .into_response())
}

async fn put_blob(State(master): State<Handle>, id: Hash, body: Body) -> Reply {
    Ok(Json(master.put_blob(id?.0, body.into_data_stream()).await?).into_response())
}

async fn refresh_blob(State(master): State<Handle>, id: Hash) -> Reply {
    Ok(Json(master.has_blob(id?.0).await?).into_response())
}
