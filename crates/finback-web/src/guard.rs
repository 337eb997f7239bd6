//! Who is asking, and whether they may. Every page and every call passes here, and is judged on its head alone,
//! so that no stranger's body is read.

use crate::app::{App, Site};
use crate::failure::Failure;
use crate::route::{Need, Route, Visit};
use crate::server::Connection;
use crate::{api, console};
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use finback_api::Caller;
use finback_api::ErrorCode;
use finback_core::{Digest, Role, Secret};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use std::net::IpAddr;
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

/// The secret that a request shows.
#[derive(Clone, Copy)]
enum Shown {
    Token(Digest),
    Cookie(Digest),
}

pub async fn serve(app: Arc<App>, route: Arc<Route>, request: Request) -> Response {
    let connection = request.extensions().get::<Connection>().cloned();
    let shown = app.site.as_ref().and_then(|site| shown(site, request.headers()));
    let address = app
        .site
        .as_ref()
        .zip(connection.as_ref())
        .map(|(site, it)| address(site, it.peer, request.headers()));
    let mut visit = Visit { app: app.clone(), caller: None, address };
    let uri = request.uri().clone();
    let theme = console::theme(request.headers());
    let changes = app.master.credentials.changes();

    let outcome = async {
        let (caller, proof) = identify(&app, shown).await?.unzip();
        visit.caller = caller;
        if visit.caller.is_some()
            && let Some(connection) = &connection
        {
            connection.permit.admit();
        }
        if let Err(refusal) = permits(route.need, visit.caller.as_ref()) {
            api::record_refusal(&visit, route.action, route.path, &uri).await;
            return Err(refusal);
        }
        if !request.method().is_safe() && app.site.is_some() && !matches!(shown, Some(Shown::Token(_))) {
            check_origin(request.headers(), proof.flatten().filter(|_| route.need != Need::Nothing))?;
        }
        (route.handler)(visit.clone(), request).await
    };
    let mut response = match outcome.await {
        Ok(response) if response.body().size_hint().exact().is_none() && shown.is_some() => {
            let revoked = until_revoked(visit.clone(), shown, changes, route.is_page).boxed();
            response.map(|body| cut_off(body, revoked))
        }
        Ok(response) => response,
        Err(failure) if route.is_page => console::refusal(&visit, &uri, theme, &failure),
        Err(failure) => failure.into_response(),
    };

    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    // A stranger's connection has only seconds to live, which its next request must not find used up.
    if visit.caller.is_none() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    app.replies.get_or_create(&[("status", response.status().as_u16())]).inc();
    response
}

/// Pages ask this too, to offer only what would be allowed.
pub fn permits(need: Need, caller: Option<&Caller>) -> Result<(), Failure> {
    let forbidden = |why: String| Err(Failure::new(ErrorCode::Forbidden, why));
    match (need, caller) {
        (Need::Nothing, _) => Ok(()),
        (_, None) => Err(Failure::unauthenticated()),
        (Need::Role(needed), Some(Caller { user, role, token, .. })) if *role < needed => {
            let holder = token.as_ref().map_or(user.clone(), |token| format!("the token `{token}`"));
            forbidden(format!("this needs the role {needed}, and {holder} has the role {role}; ask an admin"))
        }
        (Need::Person, Some(Caller { token: Some(_), role, .. })) if *role < Role::Admin => forbidden(
            "a token cannot manage passwords and tokens; use `finback login`, or the console".into(),
        ),
        _ => Ok(()),
    }
}

/// The caller, and for a session the digest of its proof.
async fn identify(app: &App, shown: Option<Shown>) -> Result<Option<(Caller, Option<Digest>)>, Failure> {
    Ok(match (&app.site, shown) {
        (None, _) => Some((Caller::owner(), None)),
        (Some(site), Some(Shown::Token(digest))) if digest == site.owner_token => {
            Some((Caller::owner(), None))
        }
        (_, Some(Shown::Token(digest))) => {
            app.master.credentials.authenticate(digest).await?.filter(|(_, proof)| proof.is_none())
        }
        (_, Some(Shown::Cookie(digest))) => {
            app.master.credentials.authenticate(digest).await?.filter(|(_, proof)| proof.is_some())
        }
        (_, None) => None,
    })
}

/// Any role may read what streams, but a page also shows what the role allows.
async fn until_revoked(visit: Visit, shown: Option<Shown>, mut changes: watch::Receiver<()>, is_page: bool) {
    loop {
        let _ = tokio::time::timeout(RECHECK_EVERY, changes.changed()).await;
        match identify(&visit.app, shown).await {
            Ok(None) => return,
            Ok(Some((caller, _))) if is_page && Some(&caller) != visit.caller.as_ref() => return,
            _ => {}
        }
    }
}

/// It breaks the connection, since a clean end would pass a part for the whole.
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

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn digest(secret: &str) -> Option<Digest> {
    secret.trim().parse::<Secret>().ok().map(|secret| secret.digest())
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // Another program on this host may have set one that is not ASCII.
    let pairs =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('=')).next()
}

fn shown(site: &Site, headers: &HeaderMap) -> Option<Shown> {
    match text(headers, "authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => digest(token).map(Shown::Token),
        _ => digest(cookie(headers, &site.cookie_name())?).map(Shown::Cookie),
    }
}

/// A proxy appends the address that it saw, so all before the last is the client's own claim.
pub fn address(site: &Site, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let forwarded = || {
        headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()?
            .to_str()
            .ok()?
            .rsplit(',')
            .next()?
            .trim()
            .parse()
            .ok()
    };
    site.is_behind_proxy.then(forwarded).flatten().unwrap_or(peer).to_canonical()
}

/// No other site can make a browser send JSON here, or know the proof.
fn check_origin(headers: &HeaderMap, proof: Option<Digest>) -> Result<(), Failure> {
    let is_json = text(headers, "content-type").is_some_and(|it| it.starts_with("application/json"));
    if !is_json || text(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin") {
        let error = "without a token, a request must be `application/json` and come from no other site";
        return Err(Failure::new(ErrorCode::Forbidden, error));
    }
    match proof {
        Some(proof) if text(headers, PROOF_HEADER).and_then(digest) != Some(proof) => Err(Failure::new(
            ErrorCode::Unauthenticated,
            "this browser has lost a part of its session; sign in again",
        )),
        _ => Ok(()),
    }
}
