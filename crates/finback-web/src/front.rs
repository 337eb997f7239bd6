//! Where a request goes: to this master if it leads, and otherwise to the one that does.

use crate::Site;
use crate::failure::Failure;
use crate::guard::cut_off;
use crate::route::site_router;
use crate::server::Connection;
use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use finback_api::ErrorCode;
use finback_core::Secret;
use finback_master::LeaderState;
use finback_rpc::{Permit, tls};
use futures_util::FutureExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tower::ServiceExt;

/// Shows that a request comes from a standby, and names its client.
const RELAY_HEADER: &str = "finback-relay";
/// Longer than a takeover, and shorter than a stranger's connection lives.
const LEADER_TIMEOUT: Duration = Duration::from_secs(8);
const DIAL_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// A request that has no answer by then, such as an upload, must show that it is no stranger's.
const VOUCH_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Target {
    Here(Router),
    Leader(String),
    Nobody { knows_why: bool },
}

#[derive(Clone)]
pub struct Front {
    site: Arc<Site>,
    target: watch::Receiver<Target>,
}

fn unavailable(error: &str) -> Response {
    closing(Failure::new(ErrorCode::Unavailable, error))
}

fn outcome_unknown(cause: &str) -> Response {
    closing(Failure::new(
        ErrorCode::OutcomeUnknown,
        format!("{cause}, so a change may or may not have taken effect"),
    ))
}

fn closing(failure: Failure) -> Response {
    ([(header::CONNECTION, "close")], failure).into_response()
}

impl Front {
    /// The future keeps it current.
    pub fn new(
        site: Site,
        mut leader_state: watch::Receiver<LeaderState>,
    ) -> (Self, impl Future<Output = ()>) {
        let site = Arc::new(site);
        let target_of = {
            let site = site.clone();
            move |leader_state: &LeaderState| match leader_state {
                LeaderState::Here(master) => Target::Here(site_router(master.clone(), site.clone())),
                LeaderState::Elsewhere { address, .. } => Target::Leader(address.clone()),
                LeaderState::Vacant | LeaderState::Unknown => {
                    Target::Nobody { knows_why: *leader_state == LeaderState::Vacant }
                }
            }
        };
        let (sender, target) = watch::channel(target_of(&leader_state.borrow_and_update()));
        let follow = async move {
            while leader_state.changed().await.is_ok() {
                sender.send_replace(target_of(&leader_state.borrow_and_update()));
            }
        };
        (Self { site, target }, follow)
    }

    pub async fn serve(mut self, mut request: Request, connection: Connection) -> Response {
        let deadline = Instant::now() + LEADER_TIMEOUT;
        loop {
            let target = self.target.borrow_and_update().clone();
            let leader = match (target, request.uri().path()) {
                (Target::Here(router), _) => {
                    request.extensions_mut().insert(connection);
                    return self.until_change(router.oneshot(request).map(IntoResponse::into_response)).await;
                }
                (Target::Nobody { knows_why: false }, "/readyz") => {
                    return unavailable("the master cannot reach its database");
                }
                (_, "/healthz" | "/readyz") => {
                    return ([(header::CONNECTION, "close")], "ok\n").into_response();
                }
                (Target::Leader(address), _) => Some(address),
                (Target::Nobody { .. }, _) => None,
            };
            let site = self.site.clone();
            let changed = self.change();
            let dial = async {
                let Some(address) = &leader else { return std::future::pending().await };
                loop {
                    match dial(address, &site).await {
                        Some(sender) => return (address, sender),
                        None => sleep(DIAL_AGAIN_AFTER).await,
                    }
                }
            };
            tokio::select! {
                dialled = timeout_at(deadline, dial) => return match dialled {
                    Ok((address, sender)) => self.until_change(relay(&site, address, sender, request, connection)).await,
                    Err(_) if leader.is_some() => unavailable("nothing was changed: this master cannot reach the one that leads"),
                    Err(_) => unavailable("nothing was changed: no master leads now; see the masters' logs"),
                },
                () = changed => {}
            }
        }
    }

    /// For a request that a standby has passed on. It is passed no further.
    pub async fn serve_relayed(mut self, mut request: Request, permit: Arc<Permit>) -> Response {
        let claim =
            request.headers().get(RELAY_HEADER).and_then(|value| value.to_str().ok()?.split_once(' '));
        let is_genuine =
            |key: &str| key.parse::<Secret>().is_ok_and(|key| key.digest() == self.site.relay_key.digest());
        let Some(peer) = claim.filter(|(key, _)| is_genuine(key)).and_then(|(_, peer)| peer.parse().ok())
        else {
            return ([(header::CONNECTION, "close")], Failure::unauthenticated()).into_response();
        };
        let Target::Here(router) = self.target.borrow_and_update().clone() else {
            return unavailable("nothing was changed: the lead is passing to another master; try again");
        };
        request.extensions_mut().insert(Connection { peer, permit });
        self.until_change(router.oneshot(request).map(IntoResponse::into_response)).await
    }

    /// A former leader, or a frozen one, would leave the client waiting.
    async fn until_change(self, response: impl Future<Output = Response>) -> Response {
        tokio::select! {
            biased;
            response = response => match response.body().size_hint().exact() {
                Some(_) => response,
                None => response.map(|body| cut_off(body, self.change().boxed())),
            },
            () = self.change() => outcome_unknown("the lead has passed to another master"),
        }
    }

    fn change(&self) -> impl Future<Output = ()> + use<> {
        let mut target = self.target.clone();
        async move {
            if target.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

/// Only a master that leads finishes the handshake, so until then nothing has been sent.
async fn dial(address: &str, site: &Site) -> Option<SendRequest<Body>> {
    let stream = tls::connect_by_name(address, site.pin, finback_master::RELAY_NAME).await.ok()?;
    let (sender, connection) = handshake(TokioIo::new(stream)).await.ok()?;
    // It ends when the response has been read or dropped.
    tokio::spawn(connection);
    Some(sender)
}

fn sign(headers: &mut HeaderMap, site: &Site, peer: IpAddr) {
    let value = format!("{} {peer}", site.relay_key.reveal());
    headers.insert(RELAY_HEADER, value.parse().expect("hex digits and an address"));
}

async fn relay(
    site: &Site,
    leader: &str,
    mut sender: SendRequest<Body>,
    mut request: Request,
    connection: Connection,
) -> Response {
    let client = crate::guard::address(site, connection.peer, request.headers());
    request.headers_mut().remove("x-forwarded-for");
    sign(request.headers_mut(), site, client);
    let mut question = Request::get("/api/v1/me").body(Body::empty()).expect("a fixed address");
    let credentials =
        [header::HOST, header::AUTHORIZATION, header::COOKIE, header::HeaderName::from_static(RELAY_HEADER)];
    let shown = request.headers().iter().filter(|(name, _)| credentials.contains(name));
    question.headers_mut().extend(shown.map(|(name, value)| (name.clone(), value.clone())));
    let vouch = async {
        sleep(VOUCH_AFTER).await;
        if let Some(mut sender) = dial(leader, site).await
            && sender.send_request(question).await.is_ok_and(|reply| reply.status().is_success())
        {
            connection.permit.admit();
        }
        std::future::pending().await
    };
    let reply = tokio::select! {
        reply = sender.send_request(request) => reply,
        never = vouch => never,
    };
    let Ok(reply) = reply else {
        return outcome_unknown("the master that leads did not answer");
    };
    // The leader tells a stranger that the connection closes.
    if reply.headers().get(header::CONNECTION).is_none() {
        connection.permit.admit();
    }
    reply.map(Body::new)
}
