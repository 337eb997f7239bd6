//! The client of the HTTP API.

mod access;
mod choice;
mod endpoint;
mod events;
mod follow;
mod outage;
mod projects;
mod stored;
pub mod transport;

pub use choice::Choice;
pub use transport::Target;

use axum::body::Body;
use axum::http::{Method, StatusCode};
use bytes::Bytes;
use endpoint::Connection;
use finback_api::{
    CancelQuery, Failure, LogMark, LogTimesQuery, MasterStatus, PastUsage, Retried, RetryQuery, RunStatus,
    RunSummary, RunsQuery, StatusQuery, Submission, TaskOverride, UsageQuery, WorkerStatus,
};
use finback_core::{RunId, WorkerAction};
use finback_protocol::to_json;
use finback_workflow::Project;
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use outage::{Contact, Outage};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use transport::ApiRequest;

/// A command that needs a request for each task has so many under way.
pub const REQUESTS_AT_ONCE: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    NotConfigured(String),
    /// The request did not arrive.
    #[error("cannot reach the master at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    /// The request may have arrived, but no usable reply came.
    #[error(
        "the master did not answer ({0}); a request that changes something may or may not have taken effect"
    )]
    NoAnswer(String),
    #[error("{}{}", failure.error, failure.problems.iter().map(|problem| format!("\n{problem}")).collect::<String>())]
    Refused { status: StatusCode, failure: Failure },
}

impl ClientError {
    /// Whether the fault lies in reaching the master or in the credential, and not in what was asked.
    pub fn is_no_access(&self) -> bool {
        match self {
            Self::Refused { status, .. } => {
                !status.is_client_error() || matches!(status.as_u16(), 401 | 403 | 429)
            }
            _ => true,
        }
    }

    /// Whether what was asked for is not there, or is not for this caller to see.
    pub fn is_out_of_sight(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::NOT_FOUND | StatusCode::FORBIDDEN, .. })
    }

    fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::NoAnswer(_)
                | Self::Refused { status: StatusCode::SERVICE_UNAVAILABLE, .. }
        )
    }

    fn no_answer(cause: impl ToString) -> Self {
        Self::NoAnswer(cause.to_string())
    }
}

#[derive(Clone)]
pub struct Client {
    pub target: Target,
    /// `None` leaves the choice to the master.
    pub project: Option<Project>,
    contact: Arc<Contact>,
    waits_out_outages: bool,
}

impl Client {
    pub fn new(target: Target) -> Self {
        Self { target, project: None, contact: Arc::default(), waits_out_outages: false }
    }

    /// Returns a client for a command that follows a run. Once the master has answered, its reads wait out an outage.
    pub fn patient(&self) -> Self {
        Self { waits_out_outages: true, ..self.clone() }
    }

    pub async fn submit(&self, submission: &Submission) -> Result<RunSummary, ClientError> {
        self.post("runs", to_json(submission)).await
    }

    pub async fn runs(&self, query: &RunsQuery) -> Result<Vec<RunSummary>, ClientError> {
        self.read(&with_query("runs", query)).await
    }

    /// Reads page after page, until the query's limit is reached or no run is left.
    pub async fn all_runs(&self, mut query: RunsQuery) -> Result<Vec<RunSummary>, ClientError> {
        let wanted = query.limit.unwrap_or(u32::MAX);
        let mut runs = Vec::new();
        loop {
            query.limit = Some(wanted - runs.len() as u32);
            let page = self.runs(&query).await?;
            let is_last = page.len() < RunsQuery::MAX_PAGE as usize;
            query.before = page.last().map(|run| run.id);
            runs.extend(page);
            if is_last {
                return Ok(runs);
            }
        }
    }

    pub async fn status(&self, run: RunId, query: &StatusQuery) -> Result<RunStatus, ClientError> {
        self.read(&with_query(&format!("runs/{run}"), query)).await
    }

    pub async fn log_times(&self, run: RunId, query: &LogTimesQuery) -> Result<Vec<LogMark>, ClientError> {
        self.read(&with_query(&format!("runs/{run}/log/times"), query)).await
    }

    pub async fn usage(&self, run: RunId, query: &UsageQuery) -> Result<Vec<PastUsage>, ClientError> {
        self.read(&with_query(&format!("runs/{run}/usage"), query)).await
    }

    pub async fn cancel(&self, run: RunId, query: &CancelQuery) -> Result<RunSummary, ClientError> {
        self.post(&with_query(&format!("runs/{run}/cancel"), query), "").await
    }

    pub async fn rule(&self, run: RunId, decision: &TaskOverride) -> Result<RunSummary, ClientError> {
        self.post(&format!("runs/{run}/tasks"), to_json(decision)).await
    }

    pub async fn dismiss(&self, run: RunId) -> Result<RunSummary, ClientError> {
        self.post(&format!("runs/{run}/dismiss"), "").await
    }

    pub async fn release(&self, run: RunId) -> Result<RunSummary, ClientError> {
        self.post(&format!("runs/{run}/release"), "").await
    }

    pub async fn retry(&self, run: RunId, query: &RetryQuery) -> Result<Retried, ClientError> {
        self.post(&with_query(&format!("runs/{run}/retry"), query), "").await
    }

    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, ClientError> {
        self.read("workers").await
    }

    pub async fn masters(&self) -> Result<Vec<MasterStatus>, ClientError> {
        self.read("masters").await
    }

    pub async fn command_worker(
        &self,
        worker: &str,
        action: WorkerAction,
    ) -> Result<WorkerStatus, ClientError> {
        self.post(&format!("{}/{action}", stored::named("workers", worker)), "").await
    }

    pub async fn rotate_join_token(&self) -> Result<String, ClientError> {
        self.post("join-token/rotate", "").await
    }

    async fn read<T: DeserializeOwned>(&self, route: &str) -> Result<T, ClientError> {
        parse(&self.fetch(route).await?)
    }

    async fn fetch(&self, route: &str) -> Result<Bytes, ClientError> {
        let mut outage = Outage::default();
        loop {
            match self.get(route, Connection::Pooled).and_then(read_body).await {
                Err(error) => outage.wait_to_retry(self, error).await?,
                reply => return reply,
            }
        }
    }

    /// Opens a reply that is read as a stream.
    async fn open(&self, route: &str) -> Result<Body, ClientError> {
        self.get(route, Connection::New).await
    }

    async fn get(&self, route: &str, connection: Connection) -> Result<Body, ClientError> {
        let body = reqwest::Body::default();
        self.send(ApiRequest { method: Method::GET, route: route.into(), body, body_bytes: 0, connection })
            .await
    }

    async fn post<T: DeserializeOwned>(&self, route: &str, body: impl Into<Bytes>) -> Result<T, ClientError> {
        self.change(Method::POST, route, body).await
    }

    /// Sends a request that changes something. It is sent once, whatever becomes of it.
    async fn change<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: impl Into<Bytes>,
    ) -> Result<T, ClientError> {
        let body: Bytes = body.into();
        let body_bytes = body.len() as u64;
        let request = ApiRequest {
            method,
            route: route.into(),
            body: body.into(),
            body_bytes,
            connection: Connection::New,
        };
        json(self.send(request).await?).await
    }

    async fn send(&self, request: ApiRequest) -> Result<Body, ClientError> {
        let response = self.target.send(request, self.project.as_ref()).await?;
        let status = response.status();
        if status.is_success() {
            self.contact.answered();
            return Ok(response.into_body());
        }
        let failure: Failure =
            json(response.into_body()).await.map_err(|_| ClientError::no_answer(status))?;
        Err(ClientError::Refused {
            status,
            failure: Failure { error: self.hinted(&failure.error), ..failure },
        })
    }
}

fn with_query(route: &str, query: &impl Serialize) -> String {
    format!("{route}?{}", serde_html_form::to_string(query).expect("queries are flat"))
}

async fn read_body(body: Body) -> Result<Bytes, ClientError> {
    Ok(body.collect().await.map_err(ClientError::no_answer)?.to_bytes())
}

async fn json<T: DeserializeOwned>(body: Body) -> Result<T, ClientError> {
    parse(&read_body(body).await?)
}

fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, ClientError> {
    serde_json::from_slice(reply)
        .map_err(|error| ClientError::no_answer(format_args!("its reply is not Finback's: {error}")))
}
