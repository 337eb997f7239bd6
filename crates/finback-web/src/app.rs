//! What all requests share.

use finback_core::{Digest, Secret};
use finback_master::Handle;
use finback_rpc::tls::Pin;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// So that viewers leave some of the store's readers, and of the cores, to the master's own work.
const MAX_PAGES_AT_ONCE: usize = 3;

/// How a master is reached over the network.
pub struct Site {
    /// That of the token in the master's own `client.toml`.
    pub owner_token: Digest,
    /// Tells its cookie from that of another master on the same host.
    pub id: String,
    /// Browsers see HTTPS, whether it is ours or a proxy's.
    pub is_secure: bool,
    pub is_behind_proxy: bool,
    /// By these, masters know each other.
    pub pin: Pin,
    pub relay_key: Secret,
}

pub(crate) struct App {
    pub master: Handle,
    /// Without one, only the owner can connect, and there is no console and no audit log.
    pub site: Option<Arc<Site>>,
    pub replies: Family<[(&'static str, u16); 1], Counter>,
    pub page_permits: Semaphore,
}

impl App {
    pub fn new(master: Handle, site: Option<Arc<Site>>) -> Self {
        Self { master, site, replies: Family::default(), page_permits: Semaphore::new(MAX_PAGES_AT_ONCE) }
    }
}

impl Site {
    pub(crate) fn cookie_name(&self) -> String {
        format!("{}finback-{}", if self.is_secure { "__Host-" } else { "" }, self.id)
    }

    /// It is `Lax`, so that a link in an alert opens signed in.
    pub(crate) fn cookie(&self, value: &str, seconds: i64) -> String {
        let secure = if self.is_secure { "; Secure" } else { "" };
        format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", self.cookie_name())
    }
}
