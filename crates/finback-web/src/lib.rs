//! The HTTP API and the console, over the master's handle. docs/api.md and docs/console.md describe them.

mod api;
mod app;
mod certificates;
mod console;
mod dispatcher;
mod error;
mod guard;
mod headers;
mod hooks;
mod monitoring;
mod permissions;
mod prefix;
mod relay;
mod route;
mod server;
mod sign_on;

pub use api::openapi;
pub use app::Site;
pub use certificates::Certificates;
pub use console::sign_in_link;
pub use route::{all_routes, is_own_path, private_router};
pub use server::{serve, serve_owner};
pub use sign_on::begin_url as sign_on_url;

/// Runs work on another thread. Whatever grows with a run or a log must keep off the master's thread.
async fn off_loop<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, error::ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| error::ApiError::stopping())
}
