//! The JSON API. An endpoint's handler is typed, and its parsing, its entry in the OpenAPI document and its audit
//! record all follow from those types.

mod access;
mod alerts;
mod audit;
mod bodies;
mod document;
mod events;
mod projects;
mod resources;
mod runs;
mod workers;
mod workflows;

pub(crate) use audit::record_refusal;
pub(crate) use bodies::read_bytes;
pub use document::openapi;

use crate::error::ApiError;
use crate::route::{Access, Context, Route};
use audit::Audited;
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::Method;
use bodies::{NoBody, Reply, RequestBody};
use document::Schemas;
use finback_core::TokenAction;
use finback_master::Handle;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const PREFIX: &str = "/api/v1/";
pub(crate) const SIGN_OUT_PATH: &str = "/api/v1/me/sign-out";

/// A request with its path's parameters, its query and its body.
struct Call<P = (), Q = NoQuery, B = NoBody> {
    master: Handle,
    context: Context,
    path: P,
    query: Q,
    body: B,
}

type Post<P, B> = Call<P, NoQuery, B>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoQuery {}

trait Parameters: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Parameters for T {}

trait Handler<P, Q, B, R>: Fn(Call<P, Q, B>) -> Self::Reply + Copy + Send + Sync + 'static {
    type Reply: Future<Output = Result<R, ApiError>> + Send + 'static;
}

impl<P, Q, B, R, F, H> Handler<P, Q, B, R> for H
where
    H: Fn(Call<P, Q, B>) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Result<R, ApiError>> + Send + 'static,
{
    type Reply = F;
}

struct Endpoint {
    route: Route,
    summary: &'static str,
    schemas: fn(&mut SchemaGenerator) -> Schemas,
}

pub fn routes() -> impl Iterator<Item = Route> {
    endpoints().map(|endpoint| endpoint.route)
}

fn endpoints() -> impl Iterator<Item = Endpoint> {
    let document = read("GET /api/v1/openapi.json", Access::Anyone, "This document", async |_: Call| {
        crate::off_loop(openapi).await
    });
    let groups = [
        runs::endpoints(),
        workflows::endpoints(),
        events::endpoints(),
        workers::endpoints(),
        resources::endpoints(),
        alerts::endpoints(),
        projects::endpoints(),
        access::endpoints(),
    ];
    groups.into_iter().flatten().chain([document])
}

impl<P: Parameters, Q: Parameters, B: RequestBody> Call<P, Q, B> {
    async fn parse(context: Context, request: Request) -> Result<Self, ApiError> {
        let (mut head, body) = request.into_parts();
        let Path(path) = Path::from_request_parts(&mut head, &()).await?;
        let query = serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(
            head.uri.query().unwrap_or_default().as_bytes(),
        ))
        .map_err(|error| ApiError::invalid(format_args!("the query is not as expected: {error}")))?;
        Ok(Self { master: context.master.clone(), context, path, query, body: B::read(body).await? })
    }
}

impl Endpoint {
    /// Opens the endpoint to tokens that are limited to one of these actions.
    fn allowing(mut self, actions: &'static [TokenAction]) -> Self {
        self.route.token_actions = actions;
        self
    }

    /// `line` is a method and a path, as in `GET /api/v1/runs`.
    fn new(
        line: &'static str,
        summary: &'static str,
        schemas: fn(&mut SchemaGenerator) -> Schemas,
        route: Route,
    ) -> Self {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        Self {
            route: Route { method: method.parse::<Method>().expect("a method"), path, ..route },
            summary,
            schemas,
        }
    }
}

/// An endpoint that leaves no audit record, since it changes nothing that anyone would notice.
fn read<P: Parameters, Q: Parameters, B: RequestBody, R: Reply>(
    line: &'static str,
    access: Access,
    summary: &'static str,
    handler: impl Handler<P, Q, B, R>,
) -> Endpoint {
    let serve = move |context, request| async move {
        let call = Call::parse(context, request).await?;
        let reply = handler(call).await?;
        reply.respond().await
    };
    Endpoint::new(line, summary, Schemas::of::<P, Q, B, R>, Route::get("", access, serve))
}

/// An endpoint whose every use stands in the audit log under `action`.
fn change<P: Parameters, Q: Parameters, B: RequestBody + Audited, R: Reply + Audited>(
    line: &'static str,
    access: Access,
    action: &'static str,
    summary: &'static str,
    handler: impl Handler<P, Q, B, R>,
) -> Endpoint {
    let serve = move |context: Context, request: Request| async move {
        let mut entry = audit::entry(&context, access, action, line, request.uri());
        let call = Call::<P, Q, B>::parse(context.clone(), request).await?;
        if call.body.is_dry_run() {
            entry = None;
        }
        let reply = audit::recorded(context, entry, call.body.note(), handler(call)).await?;
        reply.respond().await
    };
    Endpoint::new(
        line,
        summary,
        Schemas::of::<P, Q, B, R>,
        Route { action: Some(action), ..Route::get("", access, serve) },
    )
}
