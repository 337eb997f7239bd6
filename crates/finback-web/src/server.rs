//! Connections.

use crate::failure::Failure;
use crate::route::site_router;
use crate::{Certificates, Site};
use axum::Router;
use axum::http::{Request, header};
use finback_master::Handle;
use finback_rpc::{Lobby, Seat};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;
use tower::ServiceExt;

const MOST_STRANGERS: usize = 256;
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
/// Also the most that a request's head may be.
const BUFFER_BYTES: usize = 128 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

/// Comes with each request from the network.
#[derive(Clone)]
pub(crate) struct Connection {
    pub peer: IpAddr,
    pub seat: Arc<Seat>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Serves the API and the console, over HTTPS if there are certificates.
pub async fn serve(listener: TcpListener, certificates: Option<Certificates>, site: Site, master: Handle) {
    let (lobby, router) = (Lobby::new(MOST_STRANGERS, STRANGER_PATIENCE), site_router(master, site));
    let (certificates, mut connections) = (certificates.map(Arc::new), JoinSet::new());
    loop {
        let (stream, peer) = tokio::select! {
            accepted = finback_rpc::accept(&listener) => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let (seat, certificates, router) =
            (Arc::new(lobby.enter().await), certificates.clone(), router.clone());
        connections.spawn(async move {
            let connection = Connection { peer: peer.ip(), seat: seat.clone() };
            let serve = async {
                let (stream, router) = match certificates {
                    Some(certificates) => secure(stream, &certificates, router).await?,
                    None => (Box::new(stream) as _, router),
                };
                serve_connection(stream, Some(connection), router).await;
                io::Result::Ok(())
            };
            tokio::select! {
                _ = serve => {}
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
        connections.spawn(serve_connection(Box::new(stream), None, router.clone()));
    }
}

async fn secure(
    stream: TcpStream,
    certificates: &Certificates,
    router: Router,
) -> io::Result<(Box<dyn Stream>, Router)> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first != [TLS_HANDSHAKE] {
        let explain = async || {
            (
                [(header::CONNECTION, "close")],
                Failure::invalid("this port speaks HTTPS; start the address with https://"),
            )
        };
        return Ok((Box::new(stream), Router::new().fallback(explain)));
    }
    let handshake = LazyConfigAcceptor::new(Default::default(), stream).await?;
    let name = handshake.client_hello().server_name().map(str::to_owned);
    let acceptor = certificates.for_name(name).await.acceptor();
    Ok((Box::new(handshake.into_stream(acceptor.config().clone()).await?), router))
}

async fn serve_connection(stream: Box<dyn Stream>, connection: Option<Connection>, router: Router) {
    let service = service_fn(|mut request: Request<Incoming>| {
        connection.clone().map(|connection| request.extensions_mut().insert(connection));
        router.clone().oneshot(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).max_buf_size(BUFFER_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}
