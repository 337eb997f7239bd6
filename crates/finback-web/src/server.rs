//! Accepts connections, and speaks TLS and HTTP on them.

use crate::dispatcher::Dispatcher;
use crate::error::ApiError;
use crate::{Certificates, Site};
use axum::Router;
use axum::body::Body;
use axum::http::{Request, header};
use axum::response::{IntoResponse, Response};
use finback_master::{Reception, Relayed};
use finback_rpc::{Permit, PreAuthLimiter};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;
use tower::ServiceExt;

const MAX_UNAUTHENTICATED: usize = 256;
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(10);
/// This also limits the size of a request's head.
const BUFFER_BYTES: usize = 128 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

/// The connection that a request came over, kept in the request's extensions.
#[derive(Clone)]
pub(crate) struct Connection {
    pub peer: IpAddr,
    pub permit: Arc<Permit>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Serves the API and the console, over HTTPS if there are certificates.
pub async fn serve(
    listener: TcpListener,
    certificates: Option<Certificates>,
    site: Site,
    reception: Reception,
) {
    let Reception { leader_state, mut relayed } = reception;
    let limiter = PreAuthLimiter::new(MAX_UNAUTHENTICATED, UNAUTHENTICATED_TIMEOUT);
    let (dispatcher, follow) = Dispatcher::new(site, leader_state);
    let certificates = certificates.map(Arc::new);
    let mut connections = JoinSet::new();
    connections.spawn(follow);
    loop {
        let (stream, peer) = tokio::select! {
            accepted = finback_rpc::accept(&listener) => accepted,
            Some(relayed) = relayed.recv() => {
                connections.spawn(serve_standby(relayed, dispatcher.clone()));
                continue;
            }
            Some(_) = connections.join_next() => continue,
        };
        let permit = Arc::new(limiter.enter().await);
        let certificates = certificates.clone();
        let dispatcher = dispatcher.clone();
        connections.spawn(async move {
            let connection = Connection { peer: peer.ip(), permit: permit.clone() };
            let serve = async {
                let stream = match certificates {
                    Some(certificates) => secure(stream, &certificates).await?,
                    None => Box::new(stream),
                };
                serve_connection(stream, |request| dispatcher.clone().serve(request, connection.clone()))
                    .await;
                Some(())
            };
            tokio::select! {
                _ = serve => {}
                () = permit.evicted() => {}
            }
        });
    }
}

async fn serve_standby(Relayed { stream, permit }: Relayed, dispatcher: Dispatcher) {
    let permit = Arc::new(permit);
    tokio::select! {
        () = serve_connection(stream, |request| dispatcher.clone().serve_relayed(request, permit.clone())) => {}
        () = permit.evicted() => {}
    }
}

/// Serves a socket in a folder that only its owner can enter, so that connecting is the credential.
pub async fn serve_owner(listener: UnixListener, router: Router) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let router = router.clone();
        connections.spawn(serve_connection(Box::new(stream), move |request| {
            router.clone().oneshot(request).map(IntoResponse::into_response)
        }));
    }
}

/// Performs the TLS handshake. A client that does not speak TLS is told so, and gets nothing else.
async fn secure(stream: TcpStream, certificates: &Certificates) -> Option<Box<dyn Stream>> {
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    if first != [TLS_HANDSHAKE] {
        let explain = async |_| {
            let failure = ApiError::invalid("this port speaks HTTPS; start the address with https://");
            ([(header::CONNECTION, "close")], failure).into_response()
        };
        serve_connection(Box::new(stream), explain).await;
        return None;
    }
    let handshake = LazyConfigAcceptor::new(Default::default(), stream).await.ok()?;
    let name = handshake.client_hello().server_name().map(str::to_owned);
    let acceptor = certificates.for_name(name).await.acceptor();
    Some(Box::new(handshake.into_stream(acceptor.config().clone()).await.ok()?))
}

async fn serve_connection<F: Future<Output = Response>>(
    stream: Box<dyn Stream>,
    answer: impl Fn(Request<Body>) -> F,
) {
    let service =
        service_fn(|request: Request<Incoming>| answer(request.map(Body::new)).map(Ok::<_, Infallible>));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).max_buf_size(BUFFER_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}
