//! Sends a request to this master's router if it leads, and otherwise to the master that does.

use crate::Site;
use crate::error::ApiError;
use crate::guard::cut_off;
use crate::route::site_router;
use crate::server::Connection;
use crate::{prefix, relay};
use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use finback_api::ErrorCode;
use finback_master::LeaderState;
use finback_rpc::Permit;
use futures_util::FutureExt;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tower::ServiceExt;

/// How long a request waits for a leader: longer than a takeover, and shorter than an unauthenticated connection lives.
const LEADER_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub enum Target {
    Here(Router),
    Leader(String),
    Nobody { reaches_database: bool },
}

#[derive(Clone)]
pub struct Dispatcher {
    site: Arc<Site>,
    target: watch::Receiver<Target>,
}

fn unavailable(error: &str) -> Response {
    closing(ApiError::new(ErrorCode::Unavailable, error))
}

fn outcome_unknown(cause: &str) -> Response {
    closing(ApiError::new(
        ErrorCode::OutcomeUnknown,
        format!("{cause}, so a change may or may not have taken effect"),
    ))
}

fn closing(failure: ApiError) -> Response {
    ([(header::CONNECTION, "close")], failure).into_response()
}

impl Dispatcher {
    /// The returned future follows the changes of leader, and must be polled for as long as requests are served.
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
                LeaderState::Vacant => Target::Nobody { reaches_database: true },
                LeaderState::Unknown => Target::Nobody { reaches_database: false },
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
        prefix::strip(&self.site.prefix, request.uri_mut());
        let deadline = Instant::now() + LEADER_TIMEOUT;
        loop {
            let target = self.target.borrow_and_update().clone();
            let leader = match (target, request.uri().path()) {
                (Target::Here(router), _) => {
                    request.extensions_mut().insert(connection);
                    return self.until_change(router.oneshot(request).map(IntoResponse::into_response)).await;
                }
                (Target::Nobody { reaches_database: false }, "/readyz") => {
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
                (address, relay::dial_until_connected(address, &site).await)
            };
            tokio::select! {
                dialled = timeout_at(deadline, dial) => return match dialled {
                    Ok((address, sender)) => {
                        let response = async {
                            let reply = relay::forward(&site, address, sender, request, connection).await;
                            reply.unwrap_or_else(|| outcome_unknown("the master that leads did not answer"))
                        };
                        self.until_change(response).await
                    }
                    Err(_) if leader.is_some() => unavailable("nothing was changed: this master cannot reach the one that leads"),
                    Err(_) => unavailable("nothing was changed: no master leads now; see the masters' logs"),
                },
                () = changed => {}
            }
        }
    }

    /// Serves a request that a standby has passed on. Such a request is never passed further.
    pub async fn serve_relayed(mut self, mut request: Request, permit: Arc<Permit>) -> Response {
        let Some(peer) = relay::client_address(request.headers(), &self.site) else {
            return ([(header::CONNECTION, "close")], ApiError::unauthenticated()).into_response();
        };
        let Target::Here(router) = self.target.borrow_and_update().clone() else {
            return unavailable("nothing was changed: the lead is passing to another master; try again");
        };
        request.extensions_mut().insert(Connection { peer, permit });
        self.until_change(router.oneshot(request).map(IntoResponse::into_response)).await
    }

    /// Gives up on the response when the lead changes, since a former or frozen leader would leave the client waiting.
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

    /// Resolves when the target changes.
    fn change(&self) -> impl Future<Output = ()> + use<> {
        let mut target = self.target.clone();
        async move {
            if target.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}
