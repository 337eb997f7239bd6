//! The one event stream that keeps all of a browser's pages current. `assets/hub.js` is its other end.
//!
//! A browser has only six connections to a host over HTTP/1, so its pages cannot have one each.

use super::assets;
use super::live::{Watch, event, event_stream};
use crate::error::ApiError;
use crate::prefix;
use crate::route::{Access, Context, Route};
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower::ServiceExt;

const MAX_PAGES: usize = 100;
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// Something is sent at least this often, so that the browser can tell a silent master from a quiet page.
const BEAT_EVERY: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct WantedPage {
    address: String,
    #[serde(flatten)]
    watch: Watch,
}

/// The addresses come in the body of a POST, since together they may be too long for a URL. Each is then asked of
/// `pages`, so the guard decides on it as on any request.
pub fn route(pages: Router) -> Route {
    let route =
        Route::get("/live", Access::Anyone, move |context, request| serve(pages.clone(), context, request));
    Route { method: Method::POST, is_page: true, ..route }
}

async fn serve(pages: Router, context: Context, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, MAX_REQUEST_BYTES).await.map_err(ApiError::invalid)?;
    let wanted: Vec<WantedPage> = serde_json::from_slice(&body).map_err(ApiError::invalid)?;
    if wanted.len() > MAX_PAGES {
        return Err(ApiError::invalid(format_args!("one stream keeps at most {MAX_PAGES} pages current")));
    }
    let (sender, receiver) = mpsc::channel(1);
    // Each page has a task, so that a browser that stops reading cannot halt a drawing that others wait behind.
    let mut tasks = JoinSet::new();
    for page in wanted {
        tasks.spawn(forward(
            pages.clone(),
            page.request(&head.headers, context.app.prefix())?,
            sender.clone(),
        ));
    }

    let greeting = event(&json!({"edition": assets::edition()}));
    // The stream owns the tasks, and so ends them. It owns a sender too, and so outlasts them.
    let updates = stream::unfold((receiver, sender, tasks), |(mut receiver, sender, tasks)| async {
        let update = timeout(BEAT_EVERY, receiver.recv()).await.ok().flatten();
        Some((update.unwrap_or_else(|| event(&json!({}))), (receiver, sender, tasks)))
    });
    Ok(event_stream(stream::iter([greeting]).chain(updates)))
}

impl WantedPage {
    fn request(self, headers: &HeaderMap, prefix: &str) -> Result<Request, ApiError> {
        let mut uri: Uri = self.address.parse().map_err(ApiError::invalid)?;
        prefix::strip(prefix, &mut uri);
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = uri;
        *request.headers_mut() = headers.clone();
        request.extensions_mut().insert(self.watch);
        Ok(request)
    }
}

/// Passes on a page's events. Each piece of its body is a whole one.
async fn forward(pages: Router, request: Request, sender: mpsc::Sender<Bytes>) {
    let Ok(response) = pages.oneshot(request).await;
    if !response.status().is_success() {
        return;
    }
    let mut events = response.into_body().into_data_stream();
    while let Some(Ok(event)) = events.next().await {
        if sender.send(event).await.is_err() {
            return;
        }
    }
}
