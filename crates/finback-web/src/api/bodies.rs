//! The kinds of body that requests and replies can have, with their parsing and their OpenAPI schemas.

use crate::error::ApiError;
use crate::off_loop;
use axum::Json;
use axum::body::{Body, HttpBody};
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use finback_api::*;
use finback_master::Performed;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::marker::PhantomData;

/// This fits parameters or outputs at their limit, with room for JSON's escapes.
const ORDINARY_BYTES: usize = 8 << 20;
const CREDENTIAL_BYTES: usize = 16 << 10;
/// A smaller body is parsed in less time than a hand-over to another thread takes.
const SMALL_BYTES: usize = 16 << 10;
/// By default nginx holds a stream back until it has filled a buffer.
const UNBUFFERED: (HeaderName, &str) = (HeaderName::from_static("x-accel-buffering"), "no");

pub trait RequestBody: Sized + Send + 'static {
    fn read(body: Body) -> impl Future<Output = Result<Self, ApiError>> + Send;

    /// OpenAPI's `requestBody`.
    fn describe(generator: &mut SchemaGenerator) -> Option<Value>;
}

pub trait Reply: Send + 'static {
    fn respond(self) -> impl Future<Output = Result<Response, ApiError>> + Send;

    /// The status, and OpenAPI's `content`.
    fn describe(generator: &mut SchemaGenerator) -> (StatusCode, Value);
}

pub struct NoBody;

/// Bytes that go to disk as they come, and so have no limit.
pub struct Upload(pub Body);

pub struct Created<T>(pub T);

/// The reply to a request that may have found nothing to do, which the audit log then says.
pub struct WithEffect<T>(pub Performed<T>);

/// A reply, and the value of its `Set-Cookie` header.
pub struct WithCookie<T>(pub T, pub String);

/// A stream of lines, each of which is the JSON of a `T`.
pub struct Lines<T>(pub BoxStream<'static, Bytes>, pub PhantomData<T>);

/// Bytes that a browser saves under this name, and never shows.
pub struct Download {
    name: String,
    length: Option<u64>,
    body: Body,
}

/// Pieces that each follow their length, as four bytes with the highest first. An empty one marks the end, since a
/// proxy can make a stream that broke off look complete.
pub struct Frames(pub BoxStream<'static, Result<Bytes, finback_master::Error>>);

pub trait JsonBody: DeserializeOwned + JsonSchema + Send + 'static {
    const MAX_BYTES: usize;
    /// If so, the parser's error is not passed on, since it may quote the body.
    const HOLDS_SECRET: bool;
}

macro_rules! json_bodies {
    ($($bytes:expr, $holds_secret:literal => $($name:ty),*;)*) => {
        $($(impl JsonBody for $name {
            const MAX_BYTES: usize = $bytes;
            const HOLDS_SECRET: bool = $holds_secret;
        })*)*
    };
}

json_bodies! {
    REQUEST_BYTES, false => Submission, Application;
    ORDINARY_BYTES, false => Start, Backfill, TaskOverride, PoolSize, AlertsFile, Draft, VariableValue, ProjectLimits;
    ORDINARY_BYTES, true => SecretValue, RouteSettings, MailSettings, SignOnSettings;
    CREDENTIAL_BYTES, false => NewToken, MaintenanceChange, NewProject, TriggerSwitch, GroupRole;
    CREDENTIAL_BYTES, true => SignIn, Login, NewUser, UserChange, PasswordChange;
}

impl<T: JsonBody> RequestBody for T {
    async fn read(body: Body) -> Result<Self, ApiError> {
        let bytes = collect(body, T::MAX_BYTES).await?;
        let is_small = bytes.len() < SMALL_BYTES;
        let parse = move || serde_json::from_slice(&bytes);
        let parsed = if is_small { parse() } else { off_loop(parse).await? };
        parsed.map_err(|error| parse_error(&error, T::HOLDS_SECRET))
    }

    fn describe(generator: &mut SchemaGenerator) -> Option<Value> {
        let required = serde_json::from_str::<T>("{}").is_err();
        Some(
            json!({"required": required, "content": {"application/json": {"schema": generator.subschema_for::<T>()}}}),
        )
    }
}

pub async fn read_bytes(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let too_large = || {
        let limit =
            if limit < 1 << 20 { format!("{} KiB", limit >> 10) } else { format!("{} MiB", limit >> 20) };
        ApiError::invalid(format_args!("the request is over the limit of {limit}"))
            .with_status(StatusCode::PAYLOAD_TOO_LARGE)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    axum::body::to_bytes(body, limit).await.map_err(|_| too_large())
}

/// Reads the bytes of what should be a JSON object. An empty body counts as an empty object.
async fn collect(body: Body, limit: usize) -> Result<Bytes, ApiError> {
    let bytes = read_bytes(body, limit).await?;
    match bytes.trim_ascii_start().first() {
        None => Ok("{}".into()),
        Some(b'{') => Ok(bytes),
        Some(_) => Err(ApiError::invalid("the body is not the JSON expected, which is an object")),
    }
}

fn parse_error(error: &serde_json::Error, holds_secret: bool) -> ApiError {
    let cause = match error.to_string() {
        cause if !holds_secret || cause.starts_with("missing field") => cause,
        _ => format!("see line {}, column {}", error.line(), error.column()),
    };
    ApiError::invalid(format_args!("the body is not the JSON expected: {cause}"))
}

impl RequestBody for NoBody {
    async fn read(_: Body) -> Result<Self, ApiError> {
        Ok(Self)
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        None
    }
}

fn binary() -> Value {
    json!({"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}})
}

impl RequestBody for Upload {
    async fn read(body: Body) -> Result<Self, ApiError> {
        Ok(Self(body))
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({"content": binary()}))
    }
}

impl<T: Serialize + JsonSchema + Send + 'static> Reply for T {
    async fn respond(self) -> Result<Response, ApiError> {
        off_loop(move || Json(self).into_response()).await
    }

    fn describe(generator: &mut SchemaGenerator) -> (StatusCode, Value) {
        (StatusCode::OK, json!({"application/json": {"schema": generator.subschema_for::<T>()}}))
    }
}

impl<T: Serialize + JsonSchema + Send + 'static> Reply for Created<T> {
    async fn respond(self) -> Result<Response, ApiError> {
        Ok((StatusCode::CREATED, Json(self.0)).into_response())
    }

    fn describe(generator: &mut SchemaGenerator) -> (StatusCode, Value) {
        (StatusCode::CREATED, <T as Reply>::describe(generator).1)
    }
}

impl<T: Reply> Reply for WithEffect<T> {
    async fn respond(self) -> Result<Response, ApiError> {
        self.0.value.respond().await
    }

    fn describe(generator: &mut SchemaGenerator) -> (StatusCode, Value) {
        T::describe(generator)
    }
}

impl<T: Reply> Reply for WithCookie<T> {
    async fn respond(self) -> Result<Response, ApiError> {
        Ok(([(header::SET_COOKIE, self.1)], self.0.respond().await?).into_response())
    }

    fn describe(generator: &mut SchemaGenerator) -> (StatusCode, Value) {
        T::describe(generator)
    }
}

impl<T: Serialize + JsonSchema + Send + 'static> Reply for Lines<T> {
    async fn respond(self) -> Result<Response, ApiError> {
        let lines = self.0.map(Ok::<_, std::convert::Infallible>);
        Ok(([(header::CONTENT_TYPE, "application/x-ndjson"), UNBUFFERED], Body::from_stream(lines))
            .into_response())
    }

    fn describe(generator: &mut SchemaGenerator) -> (StatusCode, Value) {
        (StatusCode::OK, json!({"application/x-ndjson": {"x-item-schema": generator.subschema_for::<T>()}}))
    }
}

impl Download {
    pub fn new(
        name: String,
        length: Option<u64>,
        bytes: impl Stream<Item = Result<Bytes, finback_master::Error>> + Send + 'static,
    ) -> Self {
        Self { name, length, body: Body::from_stream(bytes) }
    }
}

impl Reply for Download {
    async fn respond(self) -> Result<Response, ApiError> {
        let disposition =
            format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(&self.name, NON_ALPHANUMERIC));
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream"),
            (header::CONTENT_DISPOSITION, &disposition),
            UNBUFFERED,
        ];
        // Behind a proxy that speaks HTTP/1.0 to the master, only the length shows that a download is whole.
        let length = self.length.map(|length| [(header::CONTENT_LENGTH, length)]);
        Ok((headers, length, self.body).into_response())
    }

    fn describe(_: &mut SchemaGenerator) -> (StatusCode, Value) {
        (StatusCode::OK, binary())
    }
}

impl Reply for Frames {
    async fn respond(self) -> Result<Response, ApiError> {
        let pieces = self.0.try_filter(|piece| future::ready(!piece.is_empty()));
        // The body breaks off at the first error, and so never gets to its end mark.
        let end = stream::once(future::ok(Bytes::new()));
        let frames =
            pieces.chain(end).map_ok(|piece| [&(piece.len() as u32).to_be_bytes()[..], &piece].concat());
        let headers = [(header::CONTENT_TYPE, "application/octet-stream"), UNBUFFERED];
        Ok((headers, Body::from_stream(frames)).into_response())
    }

    fn describe(_: &mut SchemaGenerator) -> (StatusCode, Value) {
        (StatusCode::OK, binary())
    }
}
