//! Lets the driver log in over a connection that is already open, and perhaps encrypted.

use bytes::Bytes;
use std::cell::Cell;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{Client, Config, Connection, Error};

/// Stands in for the driver's handshake, and tells it the channel binding of the real one.
struct CompletedHandshake(Option<ChannelBinding>);

pub struct BoundStream<S> {
    stream: S,
    binding: Cell<Option<ChannelBinding>>,
}

/// The message that cancels a session's statement. It holds the key that the server announced at the login.
#[derive(Clone)]
pub struct CancelRequest(pub Bytes);

pub async fn log_in<S: AsyncRead + AsyncWrite + Unpin>(
    config: &Config,
    stream: S,
    binding: Option<ChannelBinding>,
) -> Result<(Client, Connection<S, BoundStream<S>>), Error> {
    let mut config = config.clone();
    // With these two settings, the driver sends nothing before its handshake.
    config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    config.connect_raw(stream, CompletedHandshake(binding)).await
}

impl CancelRequest {
    /// Captures the client's cancel message, since the driver shows the key only by writing that.
    pub async fn of(client: &Client) -> Result<Self, Error> {
        let mut message = Vec::new();
        let stream = tokio::io::join(tokio::io::empty(), &mut message);
        client.cancel_token().cancel_query_raw(stream, CompletedHandshake(None)).await?;
        Ok(Self(message.into()))
    }

    /// Returns the server's process id, which follows the message's length and code.
    pub fn process_id(&self) -> Option<i32> {
        Some(i32::from_be_bytes(self.0.get(8..12)?.try_into().ok()?))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsConnect<S> for CompletedHandshake {
    type Stream = BoundStream<S>;
    type Error = Infallible;
    type Future = Ready<Result<BoundStream<S>, Infallible>>;

    fn connect(self, stream: S) -> Self::Future {
        ready(Ok(BoundStream { stream, binding: Cell::new(self.0) }))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream for BoundStream<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BoundStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BoundStream<S> {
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
