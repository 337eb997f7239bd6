//! TLS 1.3 without a certificate authority: the server makes its own [`Identity`], and clients know it by
//! its [`Pin`]. Host names and dates play no part, so a server can move and clocks can be wrong.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_rustls::TlsConnector;

pub use tokio_rustls::TlsAcceptor as Acceptor;
pub use tokio_rustls::client::TlsStream as ClientStream;
pub use tokio_rustls::server::TlsStream as ServerStream;

/// Every generated certificate is made out to this name.
const SERVER_NAME: &str = "finback";
/// [`connect`] asks for this server name, so that a server with several certificates knows to show the pinned one.
pub const PINNED_NAME: &str = "pinned.finback.invalid";

/// Why an [`Identity`] cannot be made or used.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    /// The key or the certificate could not be made.
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    /// The text does not hold a certificate and a key.
    #[error("not a PEM certificate and key: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    /// The key does not fit the certificate.
    #[error(transparent)]
    Unusable(#[from] rustls::Error),
}

/// Why [`connect`] failed.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// Another server answered, with a certificate that has this pin.
    #[error("its certificate is not the pinned one")]
    WrongServer(Pin),
    /// The network or the handshake failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The SHA-256 of a server's certificate, written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pin(#[serde(with = "hex")] [u8; 32]);

impl Pin {
    /// No certificate has this pin, so [`connect`] fails with the pin of the one that was shown.
    pub const NONE: Self = Self([0; 32]);

    fn of(certificate: &CertificateDer) -> Self {
        let mut pin = [0; 32];
        pin.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, certificate).as_ref());
        Self(pin)
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl std::str::FromStr for Pin {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// A server's certificate and key.
#[derive(Clone)]
pub struct Identity {
    pin: Pin,
    config: Arc<ServerConfig>,
}

impl Identity {
    /// Makes a new self-signed certificate and its key, as PEM to be stored and kept secret.
    pub fn generate_pem() -> Result<String, IdentityError> {
        // With rcgen's default, P-384, a handshake takes so long that a large fleet cannot reconnect at once.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = rcgen::CertificateParams::new([SERVER_NAME.to_owned()])?.self_signed(&key)?;
        Ok(certificate.pem() + &key.serialize_pem())
    }

    /// Reads a certificate, any others of its chain, and its key.
    pub fn from_pem(pem: &str) -> Result<Self, IdentityError> {
        let pin = Pin::of(&CertificateDer::from_pem_slice(pem.as_bytes())?);
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        // Connections are long-lived, so resumption would only cost memory.
        config.send_tls13_tickets = 0;
        Ok(Self { pin, config: Arc::new(config) })
    }

    /// What clients must know to trust this server.
    pub fn pin(&self) -> Pin {
        self.pin
    }

    /// Runs the server's side of handshakes.
    pub fn acceptor(&self) -> Acceptor {
        self.config.clone().into()
    }
}

/// Connects to the server that has this pin, with `TCP_NODELAY` set.
pub async fn connect(address: impl ToSocketAddrs, pin: Pin) -> Result<ClientStream<TcpStream>, ConnectError> {
    connect_by_name(address, pin, PINNED_NAME).await
}

/// Like [`connect`], but asks for this name, by which a server can tell kinds of client apart.
pub async fn connect_by_name(
    address: impl ToSocketAddrs,
    pin: Pin,
    name: &'static str,
) -> Result<ClientStream<TcpStream>, ConnectError> {
    let verifier = Arc::new(PinVerifier::new(pin));
    let config = client_config(verifier.clone()).map_err(io::Error::other)?;
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(|error| {
        match (error.get_ref().and_then(|cause| cause.downcast_ref()), verifier.rejected.get()) {
            (Some(rustls::Error::InvalidCertificate(_)), Some(&shown)) => ConnectError::WrongServer(shown),
            _ => error.into(),
        }
    })
}

/// Settings that trust only the certificate with this pin, for a client that makes its own connections. They can serve
/// any number of connections. The client should ask for [`PINNED_NAME`].
pub fn pinned_config(pin: Pin) -> Result<ClientConfig, rustls::Error> {
    client_config(Arc::new(PinVerifier::new(pin)))
}

fn client_config(verifier: Arc<PinVerifier>) -> Result<ClientConfig, rustls::Error> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug)]
struct PinVerifier {
    pin: Pin,
    /// The pin of the first certificate that was refused. It is kept only to be reported.
    rejected: OnceLock<Pin>,
    provider: Arc<CryptoProvider>,
}

impl PinVerifier {
    fn new(pin: Pin) -> Self {
        Self { pin, rejected: OnceLock::new(), provider: provider() }
    }
}

impl ServerCertVerifier for PinVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let shown = Pin::of(certificate);
        if shown == self.pin {
            return Ok(ServerCertVerified::assertion());
        }
        self.rejected.get_or_init(|| shown);
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verifier_that_is_used_again_checks_each_certificate() {
        let right = CertificateDer::from(vec![1]);
        let wrong = CertificateDer::from(vec![2]);
        let verifier = PinVerifier::new(Pin::of(&right));
        let name = ServerName::try_from(PINNED_NAME).expect("a valid name");
        let accepts = |shown| verifier.verify_server_cert(shown, &[], &name, &[], UnixTime::now()).is_ok();
        assert_eq!([&right, &wrong, &right].map(accepts), [true, false, true]);
    }
}
