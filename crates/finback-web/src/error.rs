//! The error that handlers return, and its HTTP response.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use finback_api as api;
use finback_api::ErrorCode;
use finback_master::Error;
use std::time::Duration;

/// An error with the status and the JSON body that the client gets.
#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub body: api::Failure,
    retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(code: ErrorCode, error: impl ToString) -> Self {
        Self {
            status: StatusCode::from_u16(code.http_status()).expect("a valid status"),
            body: api::Failure { error: error.to_string(), code, problems: Vec::new() },
            retry_after: None,
        }
    }

    pub fn invalid(error: impl ToString) -> Self {
        Self::new(ErrorCode::InvalidRequest, error)
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn unauthenticated() -> Self {
        let error =
            "the API token is missing or wrong, or has expired or been revoked; get one with `finback login`";
        Self::new(ErrorCode::Unauthenticated, error)
    }

    pub fn stopping() -> Self {
        Self::new(ErrorCode::Unavailable, "the master is stopping")
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body)).into_response();
        let headers = response.headers_mut();
        if let Some(pause) = self.retry_after {
            headers.insert(header::RETRY_AFTER, HeaderValue::from(pause.as_secs()));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let mut failure = Self::new(error.code(), &error);
        match error {
            Error::Workflow(problems) => failure.body.problems = problems,
            Error::Throttled(pause) | Error::TooFast(pause) => failure.retry_after = Some(pause),
            _ => {}
        }
        failure
    }
}

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}
