//! TLS toward other people's servers. Servers on the [web] have certificates from authorities, but the certificates
//! of databases and mail relays are often made by hand with OpenSSL.
//!
//! The web's rules refuse three kinds that OpenSSL's clients accept: certificates of version 1, those that name their
//! host only in the common name, and those that are marked as an authority. This crate checks these itself, and leaves
//! all others to `rustls`.

mod chain;
mod names;
mod signature;
mod verifier;
pub mod web;

use anyhow::{Context, ensure};
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use std::sync::Arc;
use verifier::Verifier;

pub type Certificates = Vec<CertificateDer<'static>>;

/// What is asked of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
    /// A certificate that is itself among the trusted ones may have any name.
    PinnedOrIssuerAndName,
}

/// A client's own certificate and key.
pub struct Identity(CertifiedKey);

pub struct Options {
    pub check: Check,
    pub trusted: Certificates,
    pub identity: Option<Identity>,
    pub needs_tls13: bool,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Loads the machine's certificate authorities, or those of `SSL_CERT_FILE`.
pub fn system_certificates() -> Certificates {
    rustls_native_certs::load_native_certs().certs
}

pub fn parse_certificates(pem: &[u8]) -> anyhow::Result<Certificates> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Certificates, _>>()?;
    ensure!(!certificates.is_empty(), "it has no line `-----BEGIN CERTIFICATE-----`");
    Ok(certificates)
}

impl Identity {
    pub fn new(chain: Certificates, key_pem: &[u8]) -> anyhow::Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(key_pem).context("it holds no key without a passphrase")?;
        // `CertifiedKey::from_der` would refuse a certificate of version 1.
        Ok(Self(CertifiedKey::new(chain, provider().key_provider.load_private_key(key)?)))
    }
}

impl Options {
    pub fn build(self) -> anyhow::Result<ClientConfig> {
        let versions =
            if self.needs_tls13 { &[&rustls::version::TLS13][..] } else { rustls::DEFAULT_VERSIONS };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::new(self.check, self.trusted)));
        Ok(match self.identity {
            Some(Identity(key)) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        })
    }
}
