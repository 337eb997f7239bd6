//! The JSON API. An endpoint's handler is typed, and its parsing, its entry in the OpenAPI document and its audit
//! record all follow from those types.

mod access;
mod audit;
mod bodies;
mod cluster;
mod document;
mod runs;
mod workflows;

pub(crate) use audit::record_refusal;
pub use document::openapi;

use crate::failure::Failure;
use crate::route::{Need, Route, VIEWER, Visit};
use audit::Noted;
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::Method;
use bodies::{Content, NoBody, Reply};
use document::Shapes;
use finback_master::Handle;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const PREFIX: &str = "/api/v1/";

/// A request with its path's parameters, its query and its body.
struct Call<P = (), Q = NoQuery, B = NoBody> {
    master: Handle,
    visit: Visit,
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
    type Reply: Future<Output = Result<R, Failure>> + Send + 'static;
}

impl<P, Q, B, R, F, H> Handler<P, Q, B, R> for H
where
    H: Fn(Call<P, Q, B>) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Result<R, Failure>> + Send + 'static,
{
    type Reply = F;
}

struct Endpoint {
    route: Route,
    summary: &'static str,
    shapes: fn(&mut SchemaGenerator) -> Shapes,
}

pub fn routes() -> impl Iterator<Item = Route> {
    endpoints().map(|endpoint| endpoint.route)
}

fn endpoints() -> impl Iterator<Item = Endpoint> {
    let document = read("GET /api/v1/openapi.json", VIEWER, "This document", async |_: Call| {
        crate::aside(openapi).await
    });
    [runs::endpoints(), workflows::endpoints(), cluster::endpoints(), access::endpoints(), vec![document]]
        .into_iter()
        .flatten()
}

impl<P: Parameters, Q: Parameters, B: Content> Call<P, Q, B> {
    async fn parse(visit: Visit, request: Request) -> Result<Self, Failure> {
        let (mut head, body) = request.into_parts();
        let Path(path) = Path::from_request_parts(&mut head, &()).await?;
        let Query(query) = Query::try_from_uri(&head.uri)?;
        Ok(Self { master: visit.app.master.clone(), visit, path, query, body: B::read(body).await? })
    }
}

impl Endpoint {
    fn new(
        line: &'static str,
        summary: &'static str,
        shapes: fn(&mut SchemaGenerator) -> Shapes,
        route: Route,
    ) -> Self {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        Self {
            route: Route { method: method.parse::<Method>().expect("a method"), path, ..route },
            summary,
            shapes,
        }
    }
}

/// An endpoint that leaves no audit record, since it changes nothing that anyone would notice.
fn read<P: Parameters, Q: Parameters, B: Content, R: Reply>(
    line: &'static str,
    need: Need,
    summary: &'static str,
    handler: impl Handler<P, Q, B, R>,
) -> Endpoint {
    let serve = move |visit, request| async move {
        handler(Call::parse(visit, request).await?).await?.respond().await
    };
    Endpoint::new(line, summary, Shapes::of::<P, Q, B, R>, Route::get("", need, serve))
}

/// An endpoint whose every use stands in the audit log under `action`.
fn change<P: Parameters, Q: Parameters, B: Content + Noted, R: Reply + Noted>(
    line: &'static str,
    need: Need,
    action: &'static str,
    summary: &'static str,
    handler: impl Handler<P, Q, B, R>,
) -> Endpoint {
    let serve = move |visit: Visit, request: Request| async move {
        let mut entry = audit::entry(&visit, action, line, request.uri());
        let call = Call::<P, Q, B>::parse(visit.clone(), request).await?;
        entry.take_if(|_| call.body.is_trial());
        let reply = audit::recorded(visit, entry, call.body.note(), handler(call)).await?;
        reply.respond().await
    };
    Endpoint::new(
        line,
        summary,
        Shapes::of::<P, Q, B, R>,
        Route { action: Some(action), ..Route::get("", need, serve) },
    )
}
