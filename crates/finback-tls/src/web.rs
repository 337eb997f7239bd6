//! TLS toward other people's web servers.

use rustls::{ClientConfig, RootCertStore};

/// Returns a configuration that trusts the machine's certificate authorities, or those of `SSL_CERT_FILE`.
pub fn verifying() -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(crate::system_certificates());
    Ok(ClientConfig::builder_with_provider(crate::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

pub fn http_client() -> anyhow::Result<reqwest::ClientBuilder> {
    let agent = concat!("finback/", env!("CARGO_PKG_VERSION"));
    Ok(reqwest::Client::builder().tls_backend_preconfigured(verifying()?).user_agent(agent))
}
