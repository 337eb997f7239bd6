//! The state that all requests share.

use finback_core::{Digest, Secret};
use finback_master::Handle;
use finback_rpc::tls::Pin;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// The limit keeps viewers from taking all of the store's readers, or all cores, from the master's own work.
const MAX_PAGES_AT_ONCE: usize = 3;
const MAX_LARGE_DELIVERIES: usize = 16;

/// How a master is reached over the network.
pub struct Site {
    /// The digest of the token in the master's own `client.toml`.
    pub owner_token: Digest,
    /// Tells this master's cookie from that of another master on the same host.
    pub id: String,
    /// Whether browsers see HTTPS, be it ours or a proxy's.
    pub is_secure: bool,
    pub is_behind_proxy: bool,
    /// The path under which a proxy serves the master, such as `/finback`. It is empty if there is none.
    pub prefix: String,
    /// The address at which people reach the console.
    pub url: String,
    /// The pin of the certificate by which a standby knows the leader.
    pub pin: Pin,
    /// The key by which the leader knows a standby.
    pub relay_key: Secret,
}

pub(crate) struct App {
    pub master: Handle,
    /// Without a site, only the owner can connect, and there is no console and no audit log.
    pub site: Option<Arc<Site>>,
    pub replies: Family<[(&'static str, u16); 1], Counter>,
    pub page_permits: Semaphore,
    pub large_delivery_permits: Semaphore,
}

impl App {
    pub fn new(master: Handle, site: Option<Arc<Site>>) -> Self {
        Self {
            master,
            site,
            replies: Family::default(),
            page_permits: Semaphore::new(MAX_PAGES_AT_ONCE),
            large_delivery_permits: Semaphore::new(MAX_LARGE_DELIVERIES),
        }
    }

    pub fn prefix(&self) -> &str {
        self.site.as_ref().map_or("", |site| &site.prefix)
    }
}

impl Site {
    pub(crate) fn cookie_name(&self) -> String {
        format!("{}finback-{}", if self.is_secure { "__Host-" } else { "" }, self.id)
    }

    /// The value of `Set-Cookie`. The cookie is `Lax`, so that a link in an alert opens signed in.
    pub(crate) fn cookie(&self, name: &str, value: &str, seconds: i64) -> String {
        let secure = if self.is_secure { "; Secure" } else { "" };
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}
