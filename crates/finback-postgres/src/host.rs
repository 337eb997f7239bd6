//! Connects to one server: it tries the server's addresses in turn, with TLS and then perhaps without.

use crate::ConnectError;
use crate::tls::Tls;
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Host {
    /// The server as `HOST:PORT`, for messages.
    pub name: String,
    /// The login, the timeouts and the keepalives. The hosts and the mode of TLS in it are not used.
    pub config: Config,
    pub(crate) endpoint: Endpoint,
    /// The name that the server's certificate must have.
    pub(crate) server_name: String,
    pub(crate) tls: Option<Tls>,
    /// What to do if the server asks for a password and there is none.
    pub(crate) password_advice: String,
}

#[derive(Clone)]
pub(crate) enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

/// One way to a server, which can be taken again to cancel a statement.
#[derive(Clone)]
pub(crate) enum Route {
    Unix(PathBuf),
    Plain(SocketAddr),
    Tls(SocketAddr, Tls),
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// An open connection on which nobody has logged in yet.
pub(crate) struct Transport {
    pub stream: Box<dyn Stream>,
    /// The channel binding, which only an encrypted connection has.
    pub binding: Option<ChannelBinding>,
    pub route: Route,
}

/// A try that failed.
struct Failure {
    error: ConnectError,
    /// TLS failed, or the server turned an encrypted connection away, as it does for a `hostnossl` rule.
    may_be_due_to_tls: bool,
}

impl<E: Into<ConnectError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), may_be_due_to_tls: false }
    }
}

impl Host {
    /// Tries each address of the host until `log_in` succeeds there and `accept` takes the result. One name may stand for
    /// a primary and its standbys.
    pub(crate) async fn connect<T, U>(
        &self,
        log_in: impl AsyncFn(Transport) -> Result<T, tokio_postgres::Error>,
        accept: impl AsyncFn(T) -> Result<U, ConnectError>,
    ) -> Result<U, ConnectError> {
        let timeout = self.config.get_connect_timeout().copied().unwrap_or(DEFAULT_CONNECT_TIMEOUT);
        let routes = self.routes().await.map_err(|error| ConnectError::from(error).at(&self.name))?;
        let mut errors = Vec::new();
        for route in routes {
            let attempt = async { accept(self.try_with_fallback(route, &log_in).await?).await };
            match tokio::time::timeout(timeout, attempt).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) => errors.push(error),
                Err(_) => errors.push(ConnectError::transient("it does not answer")),
            }
        }
        // A refusal says more than an address at which nothing listens.
        let error = errors.into_iter().min_by_key(|error| error.may_pass);
        Err(error.unwrap_or_else(|| ConnectError::transient("its name has no address")).at(&self.name))
    }

    async fn routes(&self) -> io::Result<Vec<Route>> {
        let (name, port) = match &self.endpoint {
            Endpoint::Unix(path) => return Ok(vec![Route::Unix(path.clone())]),
            Endpoint::Tcp(name, port) => (name.as_str(), *port),
        };
        let route_to = |address| match &self.tls {
            Some(tls) => Route::Tls(address, tls.clone()),
            None => Route::Plain(address),
        };
        Ok(tokio::net::lookup_host((name, port)).await?.map(route_to).collect())
    }

    async fn try_with_fallback<T>(
        &self,
        route: Route,
        log_in: &impl AsyncFn(Transport) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, ConnectError> {
        let first = match self.try_route(route.clone(), log_in).await {
            Ok(connected) => return Ok(connected),
            Err(failure) => failure,
        };
        match route {
            Route::Tls(address, tls) if first.may_be_due_to_tls && !tls.is_required => {
                let second = self.try_route(Route::Plain(address), log_in).await;
                second.map_err(|second| first.error.then_without_tls(second.error))
            }
            _ => Err(first.error),
        }
    }

    async fn try_route<T>(
        &self,
        route: Route,
        log_in: &impl AsyncFn(Transport) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Failure> {
        let transport = self.dial(route).await?;
        let is_encrypted = transport.binding.is_some();
        log_in(transport).await.map_err(|error| {
            // The driver gives this case no type of its own.
            if error.source().is_some_and(|cause| cause.to_string() == "password missing") {
                return ConnectError::permanent(format!("it asks for a password; {}", self.password_advice))
                    .into();
            }
            let error = ConnectError::from(error);
            let may_be_due_to_tls = is_encrypted && !error.may_pass;
            Failure { error, may_be_due_to_tls }
        })
    }

    /// Opens another connection by a route that has worked before.
    pub(crate) async fn redial(&self, route: Route) -> Result<Transport, ConnectError> {
        self.dial(route).await.map_err(|failure| failure.error)
    }

    async fn dial(&self, route: Route) -> Result<Transport, Failure> {
        let stream: Box<dyn Stream> = match &route {
            Route::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Route::Plain(address) => Box::new(self.open_socket(*address).await?),
            Route::Tls(address, tls) => return self.dial_tls(*address, tls).await,
        };
        Ok(Transport { stream, binding: None, route })
    }

    async fn dial_tls(&self, address: SocketAddr, tls: &Tls) -> Result<Transport, Failure> {
        let mut socket = self.open_socket(address).await?;
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        match socket.read_u8().await? {
            b'S' => {}
            b'N' if tls.is_required => return Err(ConnectError::permanent("it offers no TLS").into()),
            b'N' => {
                return Ok(Transport {
                    stream: Box::new(socket),
                    binding: None,
                    route: Route::Plain(address),
                });
            }
            _ => return Err(ConnectError::transient("it does not answer as PostgreSQL does").into()),
        }
        let Ok(handshake) =
            MakeTlsConnect::<TcpStream>::make_tls_connect(&mut tls.connector.clone(), &self.server_name);
        let stream = handshake.connect(socket).await;
        let stream = stream.map_err(|error| Failure { error: error.into(), may_be_due_to_tls: true })?;
        let binding = Some(stream.channel_binding());
        Ok(Transport { stream: Box::new(stream), binding, route: Route::Tls(address, tls.clone()) })
    }

    async fn open_socket(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        socket.set_tcp_user_timeout(self.config.get_tcp_user_timeout().copied())?;
        if self.config.get_keepalives() {
            let mut keepalive = TcpKeepalive::new().with_time(self.config.get_keepalives_idle());
            if let Some(interval) = self.config.get_keepalives_interval() {
                keepalive = keepalive.with_interval(interval);
            }
            if let Some(retries) = self.config.get_keepalives_retries() {
                keepalive = keepalive.with_retries(retries);
            }
            socket.set_tcp_keepalive(&keepalive)?;
        }
        Ok(stream)
    }
}
