//! Getting one request to wherever the API is.

use super::ClientError;
use crate::arguments::base_url;
use crate::local_runs::LocalRun;
use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Method, Request, Response, Uri, header};
use finback_master::Handle;
use finback_protocol::ClientConfig;
use finback_rpc::tls::{self, Pin};
use futures_util::future::select_ok;
use hyper_util::rt::TokioIo;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsConnector, rustls};
use tower::ServiceExt;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Of each master over the next in the list.
const HEAD_START: Duration = Duration::from_millis(100);
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
/// The deadline grows by a second for each of these in the request.
const MIN_BYTES_PER_SECOND: u64 = 100_000;

#[derive(Clone)]
pub enum Target {
    /// The master that this `client.toml` names. It is read for each request, since a restart may rewrite it.
    Master(PathBuf),
    Given(ClientConfig),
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
                        call(finback_web::private_router(Handle::read_only(run.folder.clone())), request)
                            .await
                    }
                    Err(_) => Err(Self::ended(run)),
                }
            }
            Self::Master(file) => send_to(&read_config(file)?, build(request.uri(path))?, bytes).await,
            Self::Given(config) => send_to(config, build(request.uri(path))?, bytes).await,
        }
    }

    /// Where browsers reach the master.
    pub fn url(&self) -> Result<String, ClientError> {
        let Self::Master(file) = self else {
            return Err(ClientError::NotConfigured("this is no master".into()));
        };
        read_config(file).map(|config| config.console.unwrap_or(config.url))
    }

    pub fn ended(run: &LocalRun) -> ClientError {
        ClientError::NotConfigured(format!(
            "the `finback run` of run {} has exited; go on with `finback run FILE --resume`",
            run.id
        ))
    }
}

pub fn read_config(file: &Path) -> Result<ClientConfig, ClientError> {
    let unusable = |cause: &dyn std::fmt::Display| {
        ClientError::NotConfigured(format!("cannot use {}: {cause}", file.display()))
    };
    let text = std::fs::read_to_string(file).map_err(|error| match error.kind() {
        ErrorKind::NotFound => ClientError::NotConfigured(format!(
            "no master is known, since there is no {}; start one with `finback up`, reach one with `finback login URL`, \
             or name a client.toml with --config or FINBACK_CONFIG",
            file.display()
        )),
        _ => unusable(&error),
    })?;
    // The whole error would quote the line, which may be the token's.
    let config: ClientConfig = toml::from_str(&text)
        .map_err(|error| unusable(&format_args!("it is not a client.toml ({})", error.message().trim())))?;
    let url = base_url(&config.url).map_err(|fault| unusable(&format_args!("in its `url`: {fault}")))?;
    match (url.scheme_str(), config.pin) {
        (Some("http"), Some(_)) => Err(unusable(&"it has a `pin`, so its `url` must start with https://")),
        _ => Ok(config),
    }
}

async fn send_to(
    config: &ClientConfig,
    mut request: Request<Body>,
    bytes: u64,
) -> Result<Response<Body>, ClientError> {
    let url = choose(config).await?;
    let stream = connect(&url, config.pin).await.map_err(|error| unreachable(&url, error))?;
    let authority = url.authority().map_or("", |authority| authority.as_str());
    for (name, value) in
        [(header::HOST, authority), (header::AUTHORIZATION, &format!("Bearer {}", config.token.reveal()))]
    {
        request.headers_mut().insert(name, value.parse().map_err(ClientError::no_answer)?);
    }
    exchange(stream, request, bytes).await
}

/// Any master that is ready will do, since a standby passes requests on. No request goes to two of them.
async fn choose(config: &ClientConfig) -> Result<Uri, ClientError> {
    let urls = [&config.url].into_iter().chain(&config.others).map(|url| base_url(url));
    let urls = urls.collect::<Result<Vec<_>, _>>().map_err(ClientError::NotConfigured)?;
    if let [only] = &urls[..] {
        return Ok(only.clone());
    }
    let probes = (0..).zip(&urls).map(|(place, url)| {
        Box::pin(async move {
            sleep(HEAD_START * place).await;
            check_readiness(url, config.pin).await.map(|_| url.clone())
        })
    });
    select_ok(probes).await.map(|(url, _)| url).map_err(|last| ClientError::Unreachable {
        address: urls.iter().map(shown).collect::<Vec<_>>().join(" or "),
        cause: last.to_string(),
    })
}

/// Gives the head of the master's reply.
pub async fn check_readiness(url: &Uri, pin: Option<Pin>) -> io::Result<HeaderMap> {
    let probe = async {
        let request =
            Request::get("/readyz").header(header::HOST, url.authority().map_or("", |it| it.as_str()));
        let request = request.body(Body::empty()).map_err(io::Error::other)?;
        match exchange(connect(url, pin).await?, request, 0)
            .await
            .map_err(|_| io::Error::other("it hung up"))?
        {
            reply if reply.status().is_success() => Ok(reply.into_parts().0.headers),
            reply => Err(io::Error::other(format!("it is not ready ({}); see its log", reply.status()))),
        }
    };
    timeout(2 * CONNECT_DEADLINE, probe).await.map_err(|_| io::Error::other("no answer"))?
}

fn shown(url: &Uri) -> String {
    url.to_string().trim_end_matches('/').into()
}

/// The pin of the master's own certificate, if no authority vouches for the one that it shows.
pub async fn unvouched_pin(url: &Uri) -> Result<Option<Pin>, ClientError> {
    let is_distrust = |error: &io::Error| {
        matches!(error.get_ref().and_then(|it| it.downcast_ref()), Some(rustls::Error::InvalidCertificate(_)))
    };
    let error = match connect(url, None).await {
        Ok(_) => return Ok(None),
        Err(error) if is_distrust(&error) => connect(url, Some(Pin::NONE)).await.err().unwrap_or(error),
        Err(error) => error,
    };
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(&tls::ConnectError::WrongServer(pin)) => Ok(Some(pin)),
        _ => Err(unreachable(url, error)),
    }
}

fn unreachable(url: &Uri, cause: io::Error) -> ClientError {
    ClientError::Unreachable { address: shown(url), cause: cause.to_string() }
}

async fn connect(url: &Uri, pin: Option<Pin>) -> io::Result<Box<dyn Stream>> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_https = url.scheme_str() == Some("https");
    let address = (host, url.port_u16().unwrap_or(if is_https { 443 } else { 80 }));
    let connecting = async {
        if let Some(pin) = pin {
            return Ok(
                Box::new(tls::connect(address, pin).await.map_err(io::Error::other)?) as Box<dyn Stream>
            );
        }
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        if !is_https {
            return Ok(Box::new(stream) as _);
        }
        let connector =
            TlsConnector::from(Arc::new(finback_tls::web::verifying().map_err(io::Error::other)?));
        Ok(Box::new(connector.connect(host.to_owned().try_into().map_err(io::Error::other)?, stream).await?)
            as _)
    };
    timeout(CONNECT_DEADLINE, connecting).await.map_err(|_| io::Error::other("no answer"))?
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: Request<Body>,
    bytes: u64,
) -> Result<Response<Body>, ClientError> {
    let deadline = REPLY_DEADLINE + Duration::from_secs(bytes / MIN_BYTES_PER_SECOND);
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
