//! Authenticates and authorises every request. It judges the head alone, so that the body of an unauthenticated
//! request is never read. Only a webhook's is, since its signature covers that.

use crate::app::App;
use crate::error::ApiError;
use crate::headers::{self, Credential};
use crate::prefix::NamedProject;
use crate::route::{Access, Context, Route};
use crate::server::Connection;
use crate::{api, console, permissions};
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use finback_api::Caller;
use finback_api::ErrorCode;
use finback_core::{Digest, RunId};
use finback_master::{Identified, Projects, Scope};
use finback_workflow::Project;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// Browsers send a cookie to every port of its host, and with other sites' requests. So a change needs this
/// header too, whose value a session's own pages alone can read.
pub const PROOF_HEADER: &str = "finback-proof";
/// How long a stream may outlast the expiry of its credential.
const RECHECK_EVERY: Duration = Duration::from_secs(60);

const SAFETY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn serve(app: Arc<App>, route: Arc<Route>, request: Request) -> Response {
    let connection = request.extensions().get::<Connection>().cloned();
    let is_hook = route.access == Access::Hook;
    let mut credential = None;
    let mut address = None;
    if let Some(site) = &app.site {
        credential = headers::credential(site, request.headers()).filter(|_| !is_hook);
        address = connection.as_ref().map(|it| headers::client_address(site, it.peer, request.headers()));
    }
    let user_agent = request.headers().get(header::USER_AGENT).cloned();
    let mut context =
        Context { app: app.clone(), master: app.master.clone(), caller: None, address, user_agent };
    let named = request.extensions().get::<NamedProject>().map(|named| named.0.clone());
    let uri = request.uri().clone();
    let theme = console::theme(request.headers());
    let watch = request.extensions().get::<console::Watch>().copied();
    let changes = app.master.credentials.changes();

    let outcome = async {
        let identified = match identify(&app, credential).await {
            // A credential that has lapsed must not keep its owner from signing in.
            Err(failure) if route.access == Access::Public && failure.status == StatusCode::UNAUTHORIZED => {
                None
            }
            identified => identified?,
        };
        let (caller, proof) = identified.map(|it| (it.caller, it.proof)).unzip();
        let scope = scope_of(&app, &route, &uri, named.clone(), caller.as_ref()).await?;
        context.caller = caller.map(|caller| in_project(caller, &scope.project, &scope.projects));
        context.master = app.master.within(scope);
        if context.caller.is_some()
            && let Some(connection) = &connection
        {
            connection.permit.admit();
        }
        let is_document = route.is_page && request.method().is_safe() && watch.is_none();
        if is_document && context.master.scope.project != named.clone().unwrap_or_default() {
            return Ok(console::redirect(&context, &uri));
        }
        if let Err(refusal) = permissions::check(&route, context.caller.as_ref(), &context.master.scope) {
            api::record_refusal(&context, &route, &uri).await;
            return Err(refusal);
        }
        let has_token = matches!(credential, Some(Credential::Token(_)));
        if !request.method().is_safe() && app.site.is_some() && !has_token && !is_hook {
            let expected_proof = proof.flatten().filter(|_| route.needs_proof());
            check_origin(request.headers(), expected_proof)?;
        }
        (route.handler)(context.clone(), request).await
    };
    let mut response = match outcome.await {
        // A body of unknown length is a stream, which must end when its credential does.
        Ok(response) if response.body().size_hint().exact().is_none() && credential.is_some() => {
            let revoked = until_revoked(context.clone(), credential, changes, route.is_page).boxed();
            response.map(|body| cut_off(body, revoked))
        }
        Ok(response) => response,
        Err(failure) if route.is_page => {
            console::refusal(&context, named.as_ref(), &uri, theme, watch, &failure)
        }
        Err(failure) => failure.into_response(),
    };

    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    // An unauthenticated connection has only seconds to live, which its next request must not find used up.
    if let Some(connection) = connection.filter(|_| is_hook && response.status().is_success()) {
        connection.permit.admit();
    } else if context.caller.is_none() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    app.replies.get_or_create(&[("status", response.status().as_u16())]).inc();
    response
}

/// The request's project is that of the run which it names, or else the one in its address, or else that of its token.
async fn scope_of(
    app: &App,
    route: &Route,
    uri: &Uri,
    named: Option<Project>,
    caller: Option<&Caller>,
) -> Result<Scope, ApiError> {
    let projects = app.master.projects.current();
    let is_named = named.is_some();
    let Some(Caller { rights, limits, .. }) = caller else {
        let project = named.unwrap_or_default();
        return Ok(Scope { project, is_named, is_cluster_admin: false, workflow: None, projects });
    };
    let mut of_run = None;
    if projects.are_several()
        && let Some(run) = run_in(route.path, uri)
    {
        of_run = app.master.projects.of_run(run).await?;
        of_run =
            of_run.filter(|project| rights.role_in(project).is_some() && projects.get(project).is_some());
    }
    // A person who is not in `default` is shown their first project. A command must name it.
    let is_outside_default = route.is_page && rights.role_in(&Project::DEFAULT).is_none();
    let first = || rights.projects.keys().next().filter(|_| is_outside_default).cloned();
    let project = of_run.or(named).or(limits.project.clone()).or_else(first).unwrap_or_default();
    Ok(Scope {
        is_named: is_named || !project.is_default(),
        project,
        is_cluster_admin: rights.is_cluster_admin(),
        workflow: limits.workflow.clone(),
        projects,
    })
}

fn run_in(pattern: &str, uri: &Uri) -> Option<RunId> {
    pattern.split('/').zip(uri.path().split('/')).find(|&(part, _)| part == "{run}")?.1.parse().ok()
}

fn in_project(caller: Caller, project: &Project, projects: &Projects) -> Caller {
    Caller { role: caller.rights.role_in(project).filter(|_| projects.get(project).is_some()), ..caller }
}

async fn identify(app: &App, credential: Option<Credential>) -> Result<Option<Identified>, ApiError> {
    let owner = || Some(Identified { caller: Caller::owner(), proof: None });
    Ok(match (&app.site, credential) {
        (None, _) => owner(),
        (Some(site), Some(Credential::Token(digest))) if digest == site.owner_token => owner(),
        (_, Some(Credential::Token(digest))) => {
            app.master.credentials.authenticate(digest).await?.filter(|it| it.proof.is_none())
        }
        (_, Some(Credential::Cookie(digest))) => {
            app.master.credentials.authenticate(digest).await?.filter(|it| it.proof.is_some())
        }
        (_, None) => None,
    })
}

/// Resolves when the credential no longer has a role in the project. Any role may read a stream, but a page also shows
/// what the role allows, so it ends on any change to its caller.
async fn until_revoked(
    context: Context,
    credential: Option<Credential>,
    mut changes: watch::Receiver<()>,
    is_page: bool,
) {
    loop {
        let _ = tokio::time::timeout(RECHECK_EVERY, changes.changed()).await;
        let caller = match identify(&context.app, credential).await {
            Ok(Some(Identified { caller, .. })) => {
                in_project(caller, &context.master.scope.project, &context.master.projects.current())
            }
            Err(failure) if failure.status != StatusCode::UNAUTHORIZED => continue,
            Ok(None) | Err(_) => return,
        };
        let has_ended =
            if is_page { Some(&caller) != context.caller.as_ref() } else { caller.role.is_none() };
        if has_ended {
            return;
        }
    }
}

/// Ends the body with an error once `revoked` resolves. After a clean end, the client would take a part for the whole.
pub fn cut_off(body: Body, revoked: BoxFuture<'static, ()>) -> Body {
    Body::from_stream(stream::unfold(Some((body.into_data_stream(), revoked)), |state| async {
        let (mut body, mut revoked) = state?;
        tokio::select! {
            biased;
            () = &mut revoked => Some((Err(axum::Error::new("the stream was cut off")), None)),
            next = body.next() => Some((next?, Some((body, revoked)))),
        }
    }))
}

/// Defends against cross-site requests: no other site can make a browser send JSON here, or know the proof.
fn check_origin(headers: &HeaderMap, proof: Option<Digest>) -> Result<(), ApiError> {
    let is_json = headers::text(headers, "content-type").is_some_and(|it| it.starts_with("application/json"));
    let is_cross_site = headers::text(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin");
    if !is_json || is_cross_site {
        let error = "without a token, a request must be `application/json` and come from no other site";
        return Err(ApiError::new(ErrorCode::Forbidden, error));
    }
    let given_proof = headers::text(headers, PROOF_HEADER).and_then(headers::digest);
    if proof.is_some() && given_proof != proof {
        let error = "this browser has lost a part of its session; sign in again";
        return Err(ApiError::new(ErrorCode::Unauthenticated, error));
    }
    Ok(())
}
