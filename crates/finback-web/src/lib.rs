//! The HTTP API and the console, over the master's handle. docs/api.md and docs/console.md describe them.

mod api;
mod app;
mod certificates;
mod console;
mod failure;
mod front;
mod guard;
mod monitoring;
mod route;
mod server;

pub use api::openapi;
pub use app::Site;
pub use certificates::Certificates;
pub use console::sign_in_link;
pub use route::private_router;
pub use server::{serve, serve_owner};

/// For work that grows with a run or a log, and so must keep off the master's thread.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, failure::Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|_| failure::Failure::stopping())
}
