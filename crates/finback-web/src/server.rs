//! Connections, and who may use them.

use crate::failure::Failure;
use axum::Router;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use finback_protocol::api::REQUEST_BYTES;
use finback_protocol::{Digest, Secret};
use finback_rpc::{Lobby, Seat, tls};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;
use tower::ServiceExt;

const MOST_STRANGERS: usize = 256;
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
/// Also the most that a request's head may be.
const BUFFER_BYTES: usize = 128 << 10;

/// Serves those who show the token whose digest this is.
pub async fn serve(listener: TcpListener, tls: Option<tls::Acceptor>, token: Digest, router: Router) {
    let lobby = Lobby::new(MOST_STRANGERS, STRANGER_PATIENCE);
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = tokio::select! {
            accepted = finback_rpc::accept(&listener) => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let (seat, tls, router) = (lobby.enter().await, tls.clone(), router.clone());
        connections.spawn(async move {
            let guard = Some((token, &seat));
            let serve = async {
                match tls {
                    None => serve_connection(stream, guard, router).await,
                    Some(tls) => {
                        if let Ok(stream) = tls.accept(stream).await {
                            serve_connection(stream, guard, router).await;
                        }
                    }
                }
            };
            tokio::select! {
                () = serve => {}
                () = seat.evicted() => {}
            }
        });
    }
}

/// Serves a socket in a folder that only its owner can enter, which stands for the credential.
pub async fn serve_owner(listener: UnixListener, router: Router) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(serve_connection(stream, None, router.clone()));
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    guard: Option<(Digest, &Seat)>,
    router: Router,
) {
    let service = service_fn(|request| {
        let (refusal, router) = (refusal(&request, guard), router.clone());
        async move {
            match refusal {
                Some(refusal) => Ok::<_, Infallible>(refusal),
                None => router.oneshot(request).await,
            }
        }
    });
    let mut http = http1::Builder::new();
    if let Err(error) = http
        .timer(TokioTimer::new())
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await
    {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}

/// Decided on the head alone, so that no stranger's body is read.
fn refusal(request: &Request<Incoming>, guard: Option<(Digest, &Seat)>) -> Option<Response> {
    if let Some((token, seat)) = guard {
        if request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(bearer)
            .is_none_or(|shown| shown.digest() != token)
        {
            let failure = Failure::new(
                StatusCode::UNAUTHORIZED,
                "the API token is missing or wrong; it is in the master's client.toml",
            );
            return Some(
                ([(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")], failure)
                    .into_response(),
            );
        }
        seat.admit();
    }
    // Only blobs stream to disk.
    let is_blob = request.uri().path().starts_with("/api/v1/blobs/");
    (!is_blob && request.body().size_hint().lower() > REQUEST_BYTES as u64)
        .then(|| Failure::too_large().into_response())
}

fn bearer(value: &HeaderValue) -> Option<Secret> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    token.trim().parse().ok().filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}
