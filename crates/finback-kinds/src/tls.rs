//! TLS toward other people's servers.

use anyhow::Context;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier,
};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// What is asked of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

fn store_of(certificates: Vec<CertificateDer>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

fn builder() -> anyhow::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?)
}

/// Trusts the machine's certificate authorities, or those of `SSL_CERT_FILE`.
pub fn verifying() -> anyhow::Result<ClientConfig> {
    Ok(builder()?
        .with_root_certificates(store_of(rustls_native_certs::load_native_certs().certs))
        .with_no_client_auth())
}

/// With PostgreSQL's degrees of trust. `identity` is the files of a client's chain and key.
pub(crate) fn checking(
    check: Check,
    roots: Option<&Path>,
    identity: Option<[PathBuf; 2]>,
) -> anyhow::Result<ClientConfig> {
    let read = |path: &Path| {
        let certificates =
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        certificates.with_context(|| format!("cannot read the certificates in {}", path.display()))
    };
    let trusted = match roots {
        Some(path) => read(path)?,
        None if check == Check::Nothing => Vec::new(),
        None => rustls_native_certs::load_native_certs().certs,
    };
    let verifier = Verifier { check, roots: store_of(trusted.clone()), trusted, provider: provider() };
    let builder = builder()?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some([chain, key]) = identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_file(&key)
        .with_context(|| format!("cannot read the key in {}", key.display()))?;
    Ok(builder.with_client_auth_cert(read(&chain)?, key)?)
}

pub fn http_client() -> anyhow::Result<reqwest::ClientBuilder> {
    let agent = concat!("finback/", env!("CARGO_PKG_VERSION"));
    Ok(reqwest::Client::builder().tls_backend_preconfigured(verifying()?).user_agent(agent))
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        // PostgreSQL's manual makes one certificate that is its own authority, which no chain may end in.
        if self.check != Check::Nothing && !self.trusted.contains(certificate) {
            let algorithms = self.provider.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &certificate.try_into()?,
                &self.roots,
                chain,
                now,
                algorithms,
            )?;
        }
        if self.check == Check::IssuerAndName {
            verify_server_name(&certificate.try_into()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        text: &[u8],
        by: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(text, by, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        by: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(text, by, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
