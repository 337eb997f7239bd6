//! The master's HTTP port: its options, and how it is secured.

use super::worker::address;
use crate::arguments::base_url;
use anyhow::ensure;
use axum::http::Uri;
use finback_master::{DataFolder, Reception};
use finback_protocol::ClientConfig;
use finback_web::{Certificates, Site};
use std::net::SocketAddr;
use std::path::PathBuf;
use tokio::net::TcpListener;

#[derive(clap::Args)]
pub struct Port {
    /// Where the console and the API listen; beyond loopback they speak HTTPS
    #[arg(long, env = "FINBACK_HTTP", value_name = "HOST:PORT", default_value = "127.0.0.1:7471", value_parser = address)]
    pub http: String,
    /// Speak HTTPS with this PEM certificate chain, in place of the master's own; it is reread when it changes
    #[arg(long, env = "FINBACK_HTTP_CERT", value_name = "FILE", conflicts_with = "behind_proxy")]
    http_cert: Option<PathBuf>,
    /// Its key [default: in the same file]
    #[arg(long, env = "FINBACK_HTTP_KEY", value_name = "FILE", requires = "http_cert")]
    http_key: Option<PathBuf>,
    /// Speak plain HTTP, since a proxy in front speaks HTTPS and sets X-Forwarded-For
    #[arg(long, env = "FINBACK_BEHIND_PROXY", requires = "url", value_parser = clap::builder::BoolishValueParser::new())]
    behind_proxy: bool,
    /// The address at which people reach the console, with the path that a proxy gives it, if any [default: from --http and --advertise]
    #[arg(long, env = "FINBACK_URL", value_parser = base_url)]
    url: Option<Uri>,
}

/// Holds all that is needed to serve the port. It is checked before the master starts anything.
pub struct Prepared {
    site: Site,
    certificates: Option<Certificates>,
    /// Commands on this machine reach the master with this configuration.
    pub client: ClientConfig,
}

impl Port {
    /// Checks the options. `advertised` is the host from `--advertise`, and `host_name` is this machine's own name.
    pub fn prepare(
        self,
        folder: &DataFolder,
        address: SocketAddr,
        advertised: Option<&str>,
        host_name: &str,
    ) -> anyhow::Result<Prepared> {
        let is_https_url = self.url.as_ref().is_some_and(|url| url.scheme_str() == Some("https"));
        ensure!(is_https_url || !self.behind_proxy, "with --behind-proxy, --url must start with https://");
        let prefix = self.url.as_ref().map_or("", |url| url.path().trim_end_matches('/')).to_owned();
        ensure!(
            !finback_web::is_own_path(&prefix),
            "the path of --url begins like one of the console's own; choose another, such as /finback"
        );
        let speaks_tls = !self.behind_proxy && (self.http_cert.is_some() || !address.ip().is_loopback());
        let scheme = if speaks_tls { "https" } else { "http" };
        let url_at = |host: &str| {
            if address.ip().is_unspecified() {
                format!("{scheme}://{host}:{}", address.port())
            } else {
                format!("{scheme}://{address}")
            }
        };
        let identity = folder.tls_identity()?;
        let token = folder.api_token()?;
        let console = self.url.map_or_else(
            || url_at(advertised.unwrap_or(host_name)),
            |url| url.to_string().trim_end_matches('/').into(),
        );
        let loopback = if address.is_ipv4() { "127.0.0.1" } else { "[::1]" };
        // Without TLS, commands use loopback, since a token must not cross the network in the clear.
        let url = match advertised {
            Some(host) if speaks_tls => url_at(host),
            _ => url_at(loopback),
        };
        let client = ClientConfig {
            console: Some(console).filter(|it| *it != url),
            url,
            others: Vec::new(),
            pin: speaks_tls.then(|| identity.pin()),
            token,
            project: None,
        };
        let site = Site {
            owner_token: client.token.digest(),
            id: format!("{:.8}", identity.pin().to_string()),
            is_secure: speaks_tls || self.behind_proxy,
            is_behind_proxy: self.behind_proxy,
            prefix,
            url: client.console.clone().unwrap_or(client.url.clone()),
            pin: identity.pin(),
            relay_key: folder.relay_key()?,
        };
        let files = self.http_cert.map(|chain| [chain.clone(), self.http_key.unwrap_or(chain)]);
        let certificates = if speaks_tls { Some(Certificates::new(identity, files)?) } else { None };
        Ok(Prepared { site, certificates, client })
    }
}

impl Prepared {
    pub async fn serve(self, listener: TcpListener, reception: Reception) {
        finback_web::serve(listener, self.certificates, self.site, reception).await;
    }
}
