//! Authenticates and authorises every request. It judges the head alone, so that the body of an unauthenticated
//! request is never read. Only a webhook's is, since its signature covers that.

use crate::app::App;
use crate::error::ApiError;
use crate::headers::{self, Credential};
use crate::route::{Access, Context, Route};
use crate::server::Connection;
use crate::{api, console};
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use finback_api::Caller;
use finback_api::ErrorCode;
use finback_core::{Digest, Role};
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
    let mut context = Context { app: app.clone(), caller: None, address, user_agent };
    let uri = request.uri().clone();
    let theme = console::theme(request.headers());
    let watch = request.extensions().get::<console::Watch>().copied();
    let changes = app.master.credentials.changes();

    let outcome = async {
        let (caller, proof) = identify(&app, credential).await?.unzip();
        context.caller = caller;
        if context.caller.is_some()
            && let Some(connection) = &connection
        {
            connection.permit.admit();
        }
        if let Err(refusal) = permits(route.access, context.caller.as_ref()) {
            api::record_refusal(&context, route.action, route.path, &uri).await;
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
        Err(failure) if route.is_page => console::refusal(&context, &uri, theme, watch, &failure),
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

/// Checks the caller's role. Pages call this too, to offer only what would be allowed.
pub fn permits(access: Access, caller: Option<&Caller>) -> Result<(), ApiError> {
    let forbidden = |why: String| Err(ApiError::new(ErrorCode::Forbidden, why));
    match (access, caller) {
        (Access::Public | Access::Hook, _) => Ok(()),
        (_, None) => Err(ApiError::unauthenticated()),
        (Access::Role(needed), Some(Caller { user, role, token, .. })) if *role < needed => {
            let holder = token.as_ref().map_or(user.clone(), |token| format!("the token `{token}`"));
            forbidden(format!("this needs the role {needed}, and {holder} has the role {role}; ask an admin"))
        }
        (Access::Person, Some(Caller { token: Some(_), role, .. })) if *role < Role::Admin => forbidden(
            "a token cannot manage passwords and tokens; use `finback login`, or the console".into(),
        ),
        _ => Ok(()),
    }
}

/// Finds the caller, and for a browser's session the digest of its proof.
async fn identify(
    app: &App,
    credential: Option<Credential>,
) -> Result<Option<(Caller, Option<Digest>)>, ApiError> {
    Ok(match (&app.site, credential) {
        (None, _) => Some((Caller::owner(), None)),
        (Some(site), Some(Credential::Token(digest))) if digest == site.owner_token => {
            Some((Caller::owner(), None))
        }
        (_, Some(Credential::Token(digest))) => {
            app.master.credentials.authenticate(digest).await?.filter(|(_, proof)| proof.is_none())
        }
        (_, Some(Credential::Cookie(digest))) => {
            app.master.credentials.authenticate(digest).await?.filter(|(_, proof)| proof.is_some())
        }
        (_, None) => None,
    })
}

/// Resolves when the credential is no longer valid. Any role may read a stream, but a page also shows what the role
/// allows, so it ends on any change to its caller.
async fn until_revoked(
    context: Context,
    credential: Option<Credential>,
    mut changes: watch::Receiver<()>,
    is_page: bool,
) {
    loop {
        let _ = tokio::time::timeout(RECHECK_EVERY, changes.changed()).await;
        match identify(&context.app, credential).await {
            Ok(None) => return,
            Ok(Some((caller, _))) if is_page && Some(&caller) != context.caller.as_ref() => return,
            _ => {}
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
