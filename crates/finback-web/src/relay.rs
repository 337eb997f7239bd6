//! How a standby passes a request on to the leader, and how the leader recognises such a request.

use crate::Site;
use crate::server::Connection;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::response::Response;
use finback_core::Secret;
use finback_rpc::tls;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use std::net::IpAddr;
use std::time::Duration;
use tokio::time::sleep;

/// Proves that a request comes from a standby, and gives its client's address.
pub const RELAY_HEADER: &str = "finback-relay";
const DIAL_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// If a request, such as an upload, has no answer by then, the standby has the leader check its credentials.
/// Otherwise its connection would count as unauthenticated, and time out.
const VOUCH_AFTER: Duration = Duration::from_secs(1);

pub async fn dial_until_connected(address: &str, site: &Site) -> SendRequest<Body> {
    loop {
        if let Some(sender) = dial(address, site).await {
            return sender;
        }
        sleep(DIAL_AGAIN_AFTER).await;
    }
}

/// Only a master that leads finishes the handshake, so a failed dial has sent nothing.
async fn dial(address: &str, site: &Site) -> Option<SendRequest<Body>> {
    let stream = tls::connect_by_name(address, site.pin, finback_master::RELAY_NAME).await.ok()?;
    let (sender, connection) = handshake(TokioIo::new(stream)).await.ok()?;
    // The task ends when the response has been read or dropped.
    tokio::spawn(connection);
    Some(sender)
}

fn sign(headers: &mut HeaderMap, site: &Site, peer: IpAddr) {
    let value = format!("{} {peer}", site.relay_key.reveal());
    headers.insert(RELAY_HEADER, value.parse().expect("hex digits and an address"));
}

/// The address of the client, if a standby has signed the request.
pub fn client_address(headers: &HeaderMap, site: &Site) -> Option<IpAddr> {
    let (key, peer) = headers.get(RELAY_HEADER)?.to_str().ok()?.split_once(' ')?;
    if key.parse::<Secret>().ok()?.digest() != site.relay_key.digest() {
        return None;
    }
    peer.parse().ok()
}

/// Returns the leader's response, or `None` if it did not answer.
pub async fn forward(
    site: &Site,
    leader: &str,
    mut sender: SendRequest<Body>,
    mut request: Request,
    connection: Connection,
) -> Option<Response> {
    let client = crate::headers::client_address(site, connection.peer, request.headers());
    request.headers_mut().remove("x-forwarded-for");
    sign(request.headers_mut(), site, client);
    let mut question = Request::get("/api/v1/me").body(Body::empty()).expect("a fixed address");
    let credentials =
        [header::HOST, header::AUTHORIZATION, header::COOKIE, header::HeaderName::from_static(RELAY_HEADER)];
    for (name, value) in request.headers() {
        if credentials.contains(name) {
            question.headers_mut().append(name, value.clone());
        }
    }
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
        reply = sender.send_request(request) => reply.ok()?,
        never = vouch => never,
    };
    // The leader answers an unauthenticated request with `Connection: close`.
    if reply.headers().get(header::CONNECTION).is_none() {
        connection.permit.admit();
    }
    Some(reply.map(Body::new))
}
