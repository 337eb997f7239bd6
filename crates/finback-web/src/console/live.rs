//! Keeping a page current.

use super::{Page, Refresh, assets, error_page, frame};
use crate::app::App;
use crate::failure::Failure;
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
const REST_PER_WORK: u32 = 8;
const BYTES_PER_SECOND: f64 = 400_000.0;
/// For what changes without a commit, such as heartbeats.
const LOOK_EVERY: Duration = Duration::from_secs(3);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);

type Draw = Box<dyn Fn() -> BoxFuture<'static, Result<Page, Failure>> + Send + Sync>;

pub struct Painter {
    app: Arc<App>,
    draw: Draw,
}

struct Follower {
    painter: Painter,
    /// Watched since before the last drawing, so that none is missed.
    changes: Changes,
    refresh: Option<Refresh>,
    sent: String,
    rest: Duration,
}

impl Painter {
    pub fn new(
        app: Arc<App>,
        draw: impl Fn() -> BoxFuture<'static, Result<Page, Failure>> + Send + Sync + 'static,
    ) -> Self {
        Self { app, draw: Box::new(draw) }
    }

    pub async fn paint(&self) -> Result<Page, Failure> {
        let _permit = self.app.page_permits.acquire().await;
        (self.draw)().await
    }

    pub fn stream(self) -> Response {
        let changes = self.app.master.changes();
        let follower =
            Follower { painter: self, changes, refresh: None, sent: String::new(), rest: Duration::ZERO };
        let events = stream::unfold(follower, |mut follower| async {
            Some((Ok::<_, Infallible>(follower.next().await), follower))
        });
        ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
    }
}

impl Follower {
    async fn next(&mut self) -> Event {
        let nothing_new = Event::default().comment("");
        sleep(self.rest).await;
        match self.refresh {
            None => {}
            Some(Refresh::OnRequest | Refresh::Never) => {
                sleep(KEEP_ALIVE_EVERY).await;
                return nothing_new;
            }
            Some(Refresh::WithRun { is_over: true, .. }) => {
                let _ = timeout(KEEP_ALIVE_EVERY, self.changes.next()).await;
            }
            Some(_) => drop(timeout(LOOK_EVERY, self.changes.next()).await),
        }

        let began = Instant::now();
        let Page { title, body, refresh } =
            self.painter.paint().await.unwrap_or_else(|failure| error_page(&failure));
        self.rest = MIN_PAUSE.max(began.elapsed() * REST_PER_WORK);
        if let Refresh::WithRun { id, .. } = refresh {
            self.changes.narrow_to(id);
        }
        self.refresh = Some(refresh);
        if body.0 == self.sent {
            return nothing_new;
        }
        self.rest = self.rest.max(Duration::from_secs_f64(body.0.len() as f64 / BYTES_PER_SECOND));
        self.sent = body.0;
        Event::default().data(
            json!({"title": frame::title(&title), "html": self.sent, "edition": assets::edition()})
                .to_string(),
        )
    }
}
