//! The port for workers, on which standbys also pass on HTTP requests.

use super::leader_state::LeaderState;
use crate::workers::next_session_id;
use finback_rpc::{Permit, PreAuthLimiter, tls};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// The server name that a standby asks for in its TLS handshake, to pass on HTTP requests.
pub const RELAY_NAME: &str = "relay.finback.invalid";
const STANDBY_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_UNAUTHENTICATED: usize = 1024;
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection on which a standby passes on requests of its HTTP port.
pub struct Relayed {
    pub stream: Box<finback_rpc::tls::ServerStream<TcpStream>>,
    pub permit: Permit,
}

/// Only the leader answers. A standby keeps the caller waiting for a moment, in case it is about to lead.
pub async fn accept(
    listener: TcpListener,
    acceptor: tls::Acceptor,
    leader_state: watch::Receiver<LeaderState>,
    relay: mpsc::Sender<Relayed>,
) {
    let limiter = PreAuthLimiter::new(MAX_UNAUTHENTICATED, UNAUTHENTICATED_TIMEOUT);
    let mut sessions = JoinSet::new();
    loop {
        let (stream, address) = tokio::select! {
            accepted = finback_rpc::accept(&listener) => accepted,
            Some(_) = sessions.join_next() => continue,
        };
        let id = next_session_id();
        let permit = limiter.enter().await;
        let acceptor = acceptor.clone();
        let mut leader_state = leader_state.clone();
        let relay = relay.clone();
        sessions.spawn(async move {
            let greet = async {
                let leads =
                    leader_state.wait_for(|leader_state| matches!(leader_state, LeaderState::Here(_)));
                let LeaderState::Here(handle) = timeout(STANDBY_TIMEOUT, leads).await.ok()?.ok()?.clone()
                else {
                    return None;
                };
                Some((handle, Box::pin(acceptor.accept(stream)).await.ok().map(Box::new)?))
            };
            let (handle, stream) = tokio::select! {
                greeted = greet => greeted?,
                () = permit.evicted() => return None,
            };
            if stream.get_ref().1.server_name() == Some(RELAY_NAME) {
                return relay.send(Relayed { stream, permit }).await.ok();
            }
            handle.workers.sessions.clone().serve(id, stream, address.to_string(), permit).await;
            Some(())
        });
    }
}
