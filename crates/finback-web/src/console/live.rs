//! Draws a page, once or as a stream of events that keeps it current.

use super::{Page, Refresh, error_page, frame, maintenance};
use crate::error::ApiError;
use crate::route::Context;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use finback_api::Caller;
use finback_master::Changes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, stream};
use maud::html;
use serde::Deserialize;
use serde_json::{Value, json};
use std::convert::Infallible;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const MIN_PAUSE: Duration = Duration::from_millis(250);
/// Of a page that nobody sees, only the title matters.
const MIN_PAUSE_WHEN_HIDDEN: Duration = Duration::from_secs(2);
/// The pause after a page is this many times what it took to draw, which bounds what one viewer can cost.
const PAUSE_PER_WORK: u32 = 8;
/// A large page also lengthens the pause, so that a stream sends no more than this.
const BYTES_PER_SECOND: f64 = 400_000.0;
/// A page is drawn at least this often, since some things, such as heartbeats, change without a commit.
const REDRAW_EVERY: Duration = Duration::from_secs(3);
const REDRAW_FINISHED_RUN_EVERY: Duration = Duration::from_secs(15);

type Draw = Box<dyn Fn() -> BoxFuture<'static, Result<Page, ApiError>> + Send + Sync>;

pub struct Renderer {
    context: Context,
    draw: Draw,
}

/// Marks the request of a page that is open in a browser already, and wants events in place of a document.
#[derive(Clone, Copy, Deserialize)]
pub struct Watch {
    /// Tells the browser which of its pages an event is for.
    id: u64,
    is_hidden: bool,
}

/// The state of one page's stream.
struct LiveStream {
    renderer: Renderer,
    watch: Watch,
    /// The subscription starts before the first drawing, so that no change is missed.
    changes: Changes,
    refresh: Option<Refresh>,
    /// The title and the content that were last sent.
    sent: (String, String),
    pause: Duration,
}

impl Renderer {
    pub fn new(
        context: Context,
        draw: impl Fn() -> BoxFuture<'static, Result<Page, ApiError>> + Send + Sync + 'static,
    ) -> Self {
        Self { context, draw: Box::new(draw) }
    }

    pub async fn render(&self) -> Result<Page, ApiError> {
        let _permit = self.context.app.page_permits.acquire().await;
        let mut page = (self.draw)().await?;
        if let Some(status) = self.context.master.events.maintenance_if_on().await {
            page.body = html! { (maintenance::banner(&status)) (page.body) };
        }
        Ok(page)
    }

    pub fn stream(self, watch: Watch) -> Result<Response, ApiError> {
        let side = watch.side(&self.context, self.context.caller()?);
        let changes = self.context.master.changes();
        let live = LiveStream {
            renderer: self,
            watch,
            changes,
            refresh: None,
            sent: Default::default(),
            pause: Duration::ZERO,
        };
        let drawings = stream::unfold(live, |mut live| async { Some((live.next().await?, live)) });
        Ok(event_stream(stream::iter([side]).chain(drawings)))
    }
}

impl Watch {
    /// A stream with one drawing, which then stays as it is.
    pub fn once(self, page: &Page, context: &Context, caller: &Caller) -> Response {
        event_stream(stream::iter([self.side(context, caller), self.event(page, context)]))
    }

    /// A stream ends when its viewer's role changes, so each begins with the navigation.
    fn side(self, context: &Context, caller: &Caller) -> Bytes {
        let side = context.base().add_to(frame::side(caller, &context.master.scope, None));
        event(&json!({"id": self.id, "side": side}))
    }

    fn event(self, page: &Page, context: &Context) -> Bytes {
        event(&json!({
            "id": self.id,
            "title": frame::title(&page.title, &context.master.scope.project),
            "html": (!self.is_hidden).then(|| context.base().add_to(page.body.clone())),
            "is_last": page.refresh == Refresh::OnRequest,
        }))
    }
}

impl LiveStream {
    /// The next drawing that differs, or `None` if the page is not drawn again.
    async fn next(&mut self) -> Option<Bytes> {
        loop {
            sleep(self.pause).await;
            let longest_wait = match self.refresh {
                None => Duration::ZERO,
                Some(Refresh::OnRequest | Refresh::Never) => return None,
                Some(Refresh::WithRun { is_over: true, .. }) => REDRAW_FINISHED_RUN_EVERY,
                Some(_) => REDRAW_EVERY,
            };
            if !longest_wait.is_zero() {
                let _ = timeout(longest_wait, self.changes.next()).await;
            }
            if let Some(event) = self.draw().await {
                return Some(event);
            }
        }
    }

    async fn draw(&mut self) -> Option<Bytes> {
        let began = Instant::now();
        let mut page = self.renderer.render().await.unwrap_or_else(|failure| error_page(&failure));
        let shortest = if self.watch.is_hidden { MIN_PAUSE_WHEN_HIDDEN } else { MIN_PAUSE };
        self.pause = shortest.max(began.elapsed() * PAUSE_PER_WORK);
        if let Refresh::WithRun { id, .. } = page.refresh {
            self.changes.narrow_to(id);
        }
        self.refresh = Some(page.refresh);
        if self.watch.is_hidden {
            page.body.0.clear();
        }
        if page.title == self.sent.0 && page.body.0 == self.sent.1 {
            return None;
        }
        self.pause = self.pause.max(Duration::from_secs_f64(page.body.0.len() as f64 / BYTES_PER_SECOND));
        let event = self.watch.event(&page, &self.renderer.context);
        self.sent = (page.title, page.body.0);
        Some(event)
    }
}

/// One server-sent event. JSON has no line ends, so it takes one line.
pub fn event(data: &Value) -> Bytes {
    format!("data: {data}\n\n").into()
}

pub fn event_stream(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = Body::from_stream(events.map(Ok::<_, Infallible>));
    ([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], body).into_response()
}
