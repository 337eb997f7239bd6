//! Draws a page, once or as a stream of events that keeps it current.

use super::{Page, Refresh, assets, error_page, frame};
use crate::app::App;
use crate::error::ApiError;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use finback_master::Changes;
use futures_util::future::BoxFuture;
use futures_util::stream;
use serde_json::json;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const MIN_PAUSE: Duration = Duration::from_millis(250);
/// The pause after a page is this many times what it took to draw, which bounds what one viewer can cost.
const PAUSE_PER_WORK: u32 = 8;
/// A large page also lengthens the pause, so that a stream sends no more than this.
const BYTES_PER_SECOND: f64 = 400_000.0;
/// A page is drawn at least this often, since some things, such as heartbeats, change without a commit.
const REDRAW_EVERY: Duration = Duration::from_secs(3);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);

type Draw = Box<dyn Fn() -> BoxFuture<'static, Result<Page, ApiError>> + Send + Sync>;

pub struct Renderer {
    app: Arc<App>,
    draw: Draw,
}

/// The state of one viewer's event stream.
struct LiveStream {
    renderer: Renderer,
    /// The subscription starts before the first drawing, so that no change is missed.
    changes: Changes,
    refresh: Option<Refresh>,
    sent: String,
    pause: Duration,
}

impl Renderer {
    pub fn new(
        app: Arc<App>,
        draw: impl Fn() -> BoxFuture<'static, Result<Page, ApiError>> + Send + Sync + 'static,
    ) -> Self {
        Self { app, draw: Box::new(draw) }
    }

    pub async fn render(&self) -> Result<Page, ApiError> {
        let _permit = self.app.page_permits.acquire().await;
        (self.draw)().await
    }

    pub fn stream(self) -> Response {
        let changes = self.app.master.changes();
        let live =
            LiveStream { renderer: self, changes, refresh: None, sent: String::new(), pause: Duration::ZERO };
        let events =
            stream::unfold(live, |mut live| async { Some((Ok::<_, Infallible>(live.next().await), live)) });
        ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
    }
}

impl LiveStream {
    async fn next(&mut self) -> Event {
        let nothing_new = Event::default().comment("");
        sleep(self.pause).await;
        match self.refresh {
            None => {}
            Some(Refresh::OnRequest | Refresh::Never) => {
                sleep(KEEP_ALIVE_EVERY).await;
                return nothing_new;
            }
            Some(Refresh::WithRun { is_over: true, .. }) => {
                let _ = timeout(KEEP_ALIVE_EVERY, self.changes.next()).await;
            }
            Some(_) => {
                let _ = timeout(REDRAW_EVERY, self.changes.next()).await;
            }
        }

        let began = Instant::now();
        let Page { title, body, refresh } =
            self.renderer.render().await.unwrap_or_else(|failure| error_page(&failure));
        self.pause = MIN_PAUSE.max(began.elapsed() * PAUSE_PER_WORK);
        if let Refresh::WithRun { id, .. } = refresh {
            self.changes.narrow_to(id);
        }
        self.refresh = Some(refresh);
        if body.0 == self.sent {
            return nothing_new;
        }
        self.pause = self.pause.max(Duration::from_secs_f64(body.0.len() as f64 / BYTES_PER_SECOND));
        self.sent = body.0;
        let update = json!({"title": frame::title(&title), "html": self.sent, "edition": assets::edition()});
        Event::default().data(update.to_string())
    }
}
