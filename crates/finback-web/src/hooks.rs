//! The route to which webhooks' senders post. Its only credential is the workflow's own secret.

use crate::api::read_bytes;
use crate::error::ApiError;
use crate::route::{Access, Context, Route};
use axum::Json;
use axum::body::HttpBody;
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use finback_master::Delivery;
use finback_workflow::limits;
use futures_util::future::OptionFuture;
use std::collections::BTreeMap;

/// A body is read before its sender is known, so only a few that are larger than this are in memory at once.
const SMALL_BODY_BYTES: u64 = 64 << 10;

pub fn route() -> Route {
    Route { method: Method::POST, ..Route::get("/hooks/{name}", Access::Hook, deliver) }
}

async fn deliver(
    Context { app, master, address, .. }: Context,
    request: Request,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let Path(name) = Path::from_request_parts(&mut head, &()).await?;
    let is_large = body.size_hint().upper().is_none_or(|bytes| bytes > SMALL_BODY_BYTES);
    let _permit = OptionFuture::from(is_large.then(|| app.large_delivery_permits.acquire())).await;
    let body = read_bytes(body, limits::WEBHOOK_BYTES).await?;

    let mut headers = BTreeMap::new();
    for name in head.headers.keys().filter(|&name| name != crate::relay::RELAY_HEADER) {
        let values: Vec<_> = head
            .headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        headers.insert(name.to_string(), values.join(", "));
    }
    let query = head.uri.query().unwrap_or_default().to_owned();
    let receipt = master.events.deliver(name, Delivery { address, headers, query, body }).await?;
    Ok((if receipt.is_repeat { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(receipt)).into_response())
}
