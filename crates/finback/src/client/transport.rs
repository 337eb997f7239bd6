//! Getting one request to wherever the API is.

use super::ClientError;
use crate::local_runs::LocalRun;
use axum::Router;
use axum::body::Body;
use axum::http::{Method, Request, Response, Uri, header};
use finback_master::Handle;
use finback_protocol::ClientConfig;
use finback_rpc::tls;
use hyper_util::rt::TokioIo;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tower::ServiceExt;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
/// The deadline grows by a second for each of these in the request.
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000;

#[derive(Clone)]
pub enum Target {
    /// The master that this `client.toml` names. It is read for each request, since a restart may rewrite it.
    Master(PathBuf),
    /// A `finback run`, in progress or over.
    Local(LocalRun),
    InProcess(Router),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Target {
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Body,
        bytes: u64,
    ) -> Result<Response<Body>, ClientError> {
        let request = Request::builder().method(method).header(header::CONTENT_TYPE, "application/json");
        let build =
            |request: axum::http::request::Builder| request.body(body).map_err(ClientError::no_answer);
        match self {
            Self::InProcess(router) => call(router.clone(), build(request.uri(path))?).await,
            Self::Local(run) => {
                let request = build(request.uri(path).header(header::HOST, "localhost"))?;
                let stream = run.with_socket(|path| std::os::unix::net::UnixStream::connect(path));
                match stream.and_then(|stream| {
                    stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream))
                }) {
                    Ok(stream) => exchange(Box::new(stream), request, bytes).await,
                    Err(_) if request.method() == Method::GET => {
                        call(finback_web::router(Handle::read_only(run.folder.clone())), request).await
                    }
                    Err(_) => Err(Self::ended(run)),
                }
            }
            Self::Master(file) => {
                let (config, url) = read_config(file)?;
                let authority = url.authority().map_or("", |authority| authority.as_str());
                let unreachable =
                    |cause: String| ClientError::Unreachable { address: config.url.clone(), cause };
                let connecting = timeout(CONNECT_DEADLINE, connect(&config, &url));
                let stream = connecting
                    .await
                    .map_err(|_| unreachable("no answer".into()))?
                    .map_err(|error| unreachable(error.to_string()))?;
                let request = request
                    .uri(format!("{}{path}", url.path().trim_end_matches('/')))
                    .header(header::HOST, authority);
                exchange(
                    stream,
                    build(
                        request.header(header::AUTHORIZATION, format!("Bearer {}", config.token.reveal())),
                    )?,
                    bytes,
                )
                .await
            }
        }
    }

    pub fn ended(run: &LocalRun) -> ClientError {
        ClientError::NotConfigured(format!(
            "the `finback run` of run {} has exited; go on with `finback run FILE --resume`",
            run.id
        ))
    }
}

fn read_config(file: &Path) -> Result<(ClientConfig, Uri), ClientError> {
    let unusable = |cause: &dyn std::fmt::Display| {
        ClientError::NotConfigured(format!("cannot use {}: {cause}", file.display()))
    };
    let text = std::fs::read_to_string(file).map_err(|error| match error.kind() {
        ErrorKind::NotFound => ClientError::NotConfigured(format!(
            "no master is known, since there is no {}; start one with `finback up`, or name a master's client.toml \
             with --config or FINBACK_CONFIG",
            file.display()
        )),
        _ => unusable(&error),
    })?;
    // The whole error would quote the line, which may be the token's.
    let config: ClientConfig = toml::from_str(&text)
        .map_err(|error| unusable(&format_args!("it is not a client.toml ({})", error.message().trim())))?;
    let url = config.url.parse::<Uri>().ok().filter(|url| {
        matches!((url.scheme_str(), config.pin), (Some("http"), None) | (Some("https"), Some(_)))
    });
    Ok((
        config,
        url.ok_or_else(|| {
            unusable(&"its `url` must be https://HOST:PORT with a `pin`, or http://HOST:PORT without")
        })?,
    ))
}

async fn connect(config: &ClientConfig, url: &Uri) -> io::Result<Box<dyn Stream>> {
    let address = format!(
        "{}:{}",
        url.host().unwrap_or_default(),
        url.port_u16().unwrap_or(if config.pin.is_some() { 443 } else { 80 })
    );
    if let Some(pin) = config.pin {
        return Ok(Box::new(tls::connect(address, pin).await.map_err(io::Error::other)?));
    }
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: Request<Body>,
    bytes: u64,
) -> Result<Response<Body>, ClientError> {
    let deadline = REPLY_DEADLINE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(ClientError::no_answer)?;
    // It ends when the response has been read or dropped.
    tokio::spawn(connection);
    let response = timeout(deadline, sender.send_request(request))
        .await
        .map_err(|_| ClientError::no_answer("timed out"))?;
    Ok(response.map_err(ClientError::no_answer)?.map(Body::new))
}

async fn call(router: Router, request: Request<Body>) -> Result<Response<Body>, ClientError> {
    router.oneshot(request).await.map_err(ClientError::no_answer)
}
