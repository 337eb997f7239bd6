//! The connection to the mail server.
//!
//! TLS is set up here, since `lettre` takes no verifier and its own refuses most certificates that a relay makes for itself.

use super::message::{Secrets, reveal};
use super::retry::SendError;
use finback_tls::{Certificates, Check, Options};
use finback_workflow::alerts::{Encryption, MailServer};
use finback_workflow::expression::{Escape, Template};
use lettre::transport::smtp;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, AsyncTokioStream};
use lettre::transport::smtp::commands::Starttls;
use lettre::transport::smtp::extension::ClientId;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::{self, pki_types::ServerName};

/// A server does not greet again after STARTTLS, but a new connection of `lettre` waits for that.
const GREETING_AFTER_STARTTLS: &[u8] = b"220 encrypted\r\n";

#[derive(Debug)]
struct Encrypted {
    /// These bytes are read before any from the stream.
    greeting: &'static [u8],
    stream: TlsStream<TcpStream>,
}

impl From<smtp::Error> for SendError {
    fn from(error: smtp::Error) -> Self {
        if error.is_permanent() { Self::refused(error) } else { Self::transient(error) }
    }
}

pub fn parse_certificate(template: &Template, secrets: &Secrets) -> Result<Certificates, String> {
    let pem = reveal(template, secrets, Escape::None)?;
    finback_tls::parse_certificates(pem.as_bytes())
        .map_err(|error| format!("cannot read `certificate`: {error}"))
}

/// Connects, and logs in if the server has a login.
pub async fn connect(server: &MailServer, secrets: &Secrets) -> Result<AsyncSmtpConnection, SendError> {
    let socket = TcpStream::connect((server.host.as_str(), server.port)).await;
    let socket = socket
        .map_err(|error| SendError::transient(format!("cannot connect to {}: {error}", server.host)))?;
    let stream: Box<dyn AsyncTokioStream> = match server.encryption {
        Encryption::None => Box::new(socket),
        Encryption::Tls => {
            Box::new(Encrypted { greeting: &[], stream: handshake(socket, server, secrets).await? })
        }
        Encryption::Starttls => {
            let stream = handshake(start_tls(socket).await?, server, secrets).await?;
            Box::new(Encrypted { greeting: GREETING_AFTER_STARTTLS, stream })
        }
    };
    let mut connection = AsyncSmtpConnection::connect_with_transport(stream, &ClientId::default()).await?;
    if let Some((user, password)) = &server.login {
        let password = reveal(password, secrets, Escape::None).map_err(SendError::transient)?;
        connection.auth(DEFAULT_MECHANISMS, &Credentials::new(user.clone(), password)).await?;
    }
    Ok(connection)
}

/// `lettre` keeps the socket that it is given, so it gets a duplicate. What it has read ahead is dropped with it, and so
/// cannot pass for a part of the encrypted conversation.
async fn start_tls(socket: TcpStream) -> Result<TcpStream, SendError> {
    let socket = socket.into_std().map_err(SendError::transient)?;
    let duplicate = socket.try_clone().and_then(TcpStream::from_std).map_err(SendError::transient)?;
    let mut plain =
        AsyncSmtpConnection::connect_with_transport(Box::new(duplicate), &ClientId::default()).await?;
    if !plain.can_starttls() {
        return Err(SendError::transient(
            "the mail server offers no STARTTLS; check `port` and `encryption`",
        ));
    }
    plain.command(Starttls).await?;
    drop(plain);
    TcpStream::from_std(socket).map_err(SendError::transient)
}

async fn handshake(
    socket: TcpStream,
    server: &MailServer,
    secrets: &Secrets,
) -> Result<TlsStream<TcpStream>, SendError> {
    let trusted = match &server.certificate {
        Some(template) => parse_certificate(template, secrets).map_err(SendError::transient)?,
        None => tokio::task::spawn_blocking(finback_tls::system_certificates)
            .await
            .map_err(SendError::transient)?,
    };
    let check =
        if server.certificate.is_some() { Check::PinnedOrIssuerAndName } else { Check::IssuerAndName };
    let config = Options { check, trusted, identity: None, needs_tls13: false }
        .build()
        .map_err(SendError::transient)?;
    let name = ServerName::try_from(server.host.clone()).map_err(SendError::transient)?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(|error| {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => SendError::transient(format!(
                "{error}; to trust the server's own, give it as `certificate` under `smtp`"
            )),
            _ => SendError::transient(format!("TLS failed: {error}")),
        }
    })
}

impl AsyncTokioStream for Encrypted {
    fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.stream.get_ref().0.peer_addr()
    }
}

impl AsyncRead for Encrypted {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.greeting.is_empty() {
            Pin::new(&mut self.stream).poll_read(cx, buffer)
        } else {
            Pin::new(&mut self.greeting).poll_read(cx, buffer)
        }
    }
}

impl AsyncWrite for Encrypted {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
