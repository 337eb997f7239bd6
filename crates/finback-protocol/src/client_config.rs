//! The file that tells a client where its masters are, and how to authenticate.

use finback_api::MasterStatus;
use finback_core::Secret;
use finback_rpc::tls::Pin;
use finback_workflow::Project;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::net::SocketAddr;

/// The content of `client.toml`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientConfig {
    pub url: String,
    /// The URLs of the other masters, for when this one is not ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
    pub token: Secret,
    /// The certificate to trust when `url` is `https`; without one, the machine's authorities decide.
    pub pin: Option<Pin>,
    /// Where browsers reach the master, if not at `url`.
    pub console: Option<String>,
    /// The project of commands that name none.
    pub project: Option<Project>,
}

impl ClientConfig {
    /// Takes the other masters' URLs, but none by which the token would cross a network in the clear.
    pub fn learn_of(&mut self, masters: &[MasterStatus]) {
        let is_here =
            |address: &str| address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
        let is_safe = |master: &&MasterStatus| match master.url.strip_prefix("http://") {
            Some(address) => self.pin.is_none() && is_here(address) && is_here(&master.address),
            None => true,
        };
        let mut urls: BTreeSet<_> = masters.iter().filter(is_safe).map(|master| &master.url).collect();
        urls.remove(&self.url);
        self.others = urls.into_iter().take(finback_wire::MAX_MASTERS).cloned().collect();
    }
}
