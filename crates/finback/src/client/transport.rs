//! Getting one request to wherever the API is.

use super::ClientError;
use super::endpoint::{self, CONNECT_DEADLINE, Connection, Endpoint, SendError};
use crate::arguments::{base_url, host_and_port};
use crate::local_runs::LocalRun;
use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, header};
use finback_api::{ErrorCode, Failure};
use finback_master::Handle;
use finback_protocol::ClientConfig;
use finback_rpc::tls::{self, Pin};
use finback_workflow::Project;
use futures_util::future::select_ok;
use http_body_util::BodyExt;
use reqwest::Request;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

/// Each master is probed this much earlier than the next in the list.
const HEAD_START: Duration = Duration::from_millis(100);
const PROBE_DEADLINE: Duration = CONNECT_DEADLINE.saturating_mul(2);
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
/// The deadline for a reply grows by the time that the request's body takes at this rate.
const MIN_BYTES_PER_SECOND: u64 = 100_000;

#[derive(Clone)]
pub enum Target {
    /// The master that this `client.toml` names. The file is read for each request, since a restart may rewrite it.
    Master(PathBuf),
    /// The master of a configuration that is already in memory.
    Given(ClientConfig),
    /// A `finback run`, in progress or over.
    Local(LocalRun),
    /// The master inside this process.
    InProcess(Router),
}

pub struct ApiRequest {
    pub method: Method,
    /// The path and query below `/api/v1/`.
    pub route: String,
    pub body: reqwest::Body,
    pub body_bytes: u64,
    pub connection: Connection,
}

impl Target {
    /// Returns once the head of the reply has arrived. The body follows as a stream.
    pub async fn send(
        &self,
        request: ApiRequest,
        project: Option<&Project>,
    ) -> Result<Response<Body>, ClientError> {
        let deadline = REPLY_DEADLINE + Duration::from_secs(request.body_bytes / MIN_BYTES_PER_SECOND);
        let connection = request.connection;
        let request = request.into_http(project)?;
        match self {
            Self::InProcess(router) => call_router(router.clone(), request).await,
            Self::Local(run) => send_to_local_run(run, request, deadline).await,
            Self::Master(file) => send_to_master(&read_config(file)?, request, connection, deadline).await,
            Self::Given(config) => send_to_master(config, request, connection, deadline).await,
        }
    }

    pub fn config(&self) -> Result<ClientConfig, ClientError> {
        match self {
            Self::Master(file) => read_config(file),
            Self::Given(config) => Ok(config.clone()),
            Self::Local(_) | Self::InProcess(_) => {
                Err(ClientError::NotConfigured("this is no master".into()))
            }
        }
    }

    /// The address at which browsers reach the master.
    pub fn url(&self) -> Result<String, ClientError> {
        self.config().map(|config| config.console.unwrap_or(config.url))
    }

    pub fn ended(run: &LocalRun) -> ClientError {
        ClientError::NotConfigured(format!(
            "the `finback run` of run {} has exited; go on with `finback run FILE --resume`",
            run.id
        ))
    }
}

impl ApiRequest {
    fn into_http(self, project: Option<&Project>) -> Result<Request, ClientError> {
        let project = project.map(|name| format!("/projects/{name}")).unwrap_or_default();
        let path = format!("{project}/api/v1/{}", self.route);
        let url = endpoint::local_url(&path);
        // A URL drops the segments `.` and `..` even when they are escaped, so the request would go to another route.
        if path.split('?').next() != Some(url.path()) {
            let error = "`.` and `..` cannot be used as names".into();
            let failure = Failure { error, code: ErrorCode::InvalidRequest, problems: Vec::new() };
            return Err(ClientError::Refused { status: StatusCode::BAD_REQUEST, failure });
        }
        let mut request = Request::new(self.method, url);
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(self.body);
        Ok(request)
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

async fn send_to_master(
    config: &ClientConfig,
    mut request: Request,
    connection: Connection,
    deadline: Duration,
) -> Result<Response<Body>, ClientError> {
    let endpoint = Endpoint { url: choose_master(config).await?, pin: config.pin };
    let mut bearer =
        HeaderValue::try_from(format!("Bearer {}", config.token.reveal())).map_err(ClientError::no_answer)?;
    bearer.set_sensitive(true);
    request.headers_mut().insert(header::AUTHORIZATION, bearer);
    match timeout(deadline, endpoint.send(request, connection)).await {
        Ok(Ok(response)) => Ok(into_streaming(response)),
        Ok(Err(SendError::Connect { cause, .. })) => Err(unreachable(&endpoint.url, cause)),
        Ok(Err(SendError::Broken(cause))) => Err(ClientError::NoAnswer(cause)),
        Err(_) => Err(ClientError::no_answer("timed out")),
    }
}

/// Asks the `finback run` on its socket. Once that has exited, reads are answered from the run's database.
async fn send_to_local_run(
    run: &LocalRun,
    request: Request,
    deadline: Duration,
) -> Result<Response<Body>, ClientError> {
    let read = if request.method() == Method::GET { request.try_clone() } else { None };
    if let Ok(socket) = run.socket() {
        let client = endpoint::unix_client(&socket.path).map_err(ClientError::no_answer)?;
        match timeout(deadline, client.execute(request)).await {
            Ok(Ok(response)) => return Ok(into_streaming(response)),
            Ok(Err(error)) if error.is_connect() => {}
            Ok(Err(error)) => return Err(ClientError::NoAnswer(endpoint::describe(&error))),
            Err(_) => return Err(ClientError::no_answer("timed out")),
        }
    }
    let Some(read) = read else { return Err(Target::ended(run)) };
    call_router(finback_web::private_router(Handle::read_only(run.folder.clone())), read).await
}

async fn call_router(router: Router, request: Request) -> Result<Response<Body>, ClientError> {
    let request = axum::http::Request::<reqwest::Body>::try_from(request).map_err(ClientError::no_answer)?;
    router.oneshot(request).await.map_err(ClientError::no_answer)
}

fn into_streaming(response: reqwest::Response) -> Response<Body> {
    Response::<reqwest::Body>::from(response)
        .map(|body| Body::new(body.map_err(|error| endpoint::describe(&error))))
}

/// Picks the first master that is ready. Any will do, since a standby passes requests on. Only the probes go to several
/// masters, and never the request itself.
async fn choose_master(config: &ClientConfig) -> Result<Uri, ClientError> {
    let urls = [&config.url].into_iter().chain(&config.others).map(|url| base_url(url));
    let urls = urls.collect::<Result<Vec<_>, _>>().map_err(ClientError::NotConfigured)?;
    if let [only] = &urls[..] {
        return Ok(only.clone());
    }
    let probes = (0..).zip(&urls).map(|(position, url)| {
        Box::pin(async move {
            sleep(HEAD_START * position).await;
            check_readiness(url, config.pin).await.map(|_| url.clone())
        })
    });
    select_ok(probes).await.map(|(url, _)| url).map_err(|last| ClientError::Unreachable {
        address: urls.iter().map(display_url).collect::<Vec<_>>().join(" or "),
        cause: last.to_string(),
    })
}

/// Asks the master whether it is ready, and returns the headers of its reply if so.
pub async fn check_readiness(url: &Uri, pin: Option<Pin>) -> io::Result<HeaderMap> {
    let cause = match timeout(PROBE_DEADLINE, probe(url, pin)).await {
        Ok(Ok(reply)) if reply.status().is_success() => return Ok(reply.headers().clone()),
        Ok(Ok(reply)) => format!("it is not ready ({}); see its log", reply.status()),
        Ok(Err(SendError::Connect { cause, .. })) => cause,
        Ok(Err(SendError::Broken(_))) => "it hung up".into(),
        Err(_) => "no answer".into(),
    };
    Err(io::Error::other(cause))
}

async fn probe(url: &Uri, pin: Option<Pin>) -> Result<reqwest::Response, SendError> {
    let request = Request::new(Method::GET, endpoint::local_url("/readyz"));
    Endpoint { url: url.clone(), pin }.send(request, Connection::Pooled).await
}

/// Returns the pin of the master's own certificate, if no authority vouches for the one that it shows.
pub async fn unvouched_pin(url: &Uri) -> Result<Option<Pin>, ClientError> {
    // Only the handshake matters here. Connecting has a shorter deadline, so a probe that times out got past it.
    let Ok(Err(SendError::Connect { cause, is_untrusted })) = timeout(PROBE_DEADLINE, probe(url, None)).await
    else {
        return Ok(None);
    };
    if !is_untrusted {
        return Err(unreachable(url, cause));
    }
    match timeout(CONNECT_DEADLINE, tls::connect(host_and_port(url), Pin::NONE)).await {
        Ok(Err(tls::ConnectError::WrongServer(pin))) => Ok(Some(pin)),
        Ok(Err(error)) => Err(unreachable(url, error)),
        Ok(Ok(_)) => Err(unreachable(url, cause)),
        Err(_) => Err(unreachable(url, "no answer")),
    }
}

fn display_url(url: &Uri) -> String {
    url.to_string().trim_end_matches('/').into()
}

fn unreachable(url: &Uri, cause: impl ToString) -> ClientError {
    ClientError::Unreachable { address: display_url(url), cause: cause.to_string() }
}
