//! Drives one byte stream: it reads and routes frames, writes the queued ones, and pings when idle.

use crate::processors::Router;
use crate::{FrameError, Peer, Processors, TypeCode, Version};
use bytes::BytesMut;
use std::pin::pin;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::Decoder;

const MIN_READ: usize = 2048;
const MAX_READ_AHEAD: usize = 64 << 10;
/// How long queued frames get to leave after [`Peer::close`].
const CLOSE_GRACE: Duration = Duration::from_secs(1);

/// The limits and timers of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The version that both ends speak. Default: Finback's.
    pub version: Version,
    /// The largest frame sent or accepted. Default: 16 MiB.
    pub max_frame_bytes: usize,
    /// Senders wait while this much is queued. Default: 256 KiB.
    pub send_queue_bytes: usize,
    /// A ping goes out when nothing was written for this long. Default: 15 s.
    pub ping_after: Duration,
    /// The connection closes when nothing was read for this long. Default: 45 s.
    pub close_after: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            version: Version::Finback,
            max_frame_bytes: 16 << 20,
            send_queue_bytes: 256 << 10,
            ping_after: Duration::from_secs(15),
            close_after: Duration::from_secs(45),
        }
    }
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub enum Closed {
    /// This end called [`Peer::close`].
    #[error("closed by this end")]
    Here,
    /// The other end closed it, between frames.
    #[error("closed by the other end")]
    There,
    /// Nothing arrived for [`Options::close_after`].
    #[error("nothing received for {0:?}")]
    Idle(Duration),
    /// The stream failed, or carried something that is not a frame.
    #[error(transparent)]
    Broken(#[from] FrameError),
}

/// A byte stream with RPC on it. Nothing moves until [`serve`](Self::serve) is polled.
pub struct Connection<T> {
    stream: T,
    peer: CloseOnDrop,
}

struct CloseOnDrop(Peer);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<T: AsyncRead + AsyncWrite> Connection<T> {
    /// Wraps a stream that is already connected.
    pub fn new(stream: T, options: Options) -> Self {
        Self { stream, peer: CloseOnDrop(Peer::new(options)) }
    }

    /// The handle for sending to the other end.
    pub fn peer(&self) -> Peer {
        self.peer.0.clone()
    }

    /// Reads, processes and writes until the connection ends. Processors still running then are cancelled.
    pub async fn serve<S: Clone>(self, processors: Processors<S>, state: S) -> Closed {
        let Self { stream, peer } = self;
        let peer = &peer.0;
        let (reader, writer) = tokio::io::split(stream);
        let mut writing = pin!(write_frames(writer, peer));
        let reading = read_frames(reader, peer, Router::new(processors, state, peer.clone()));
        tokio::select! {
            // Reading first lets the replies to a whole burst leave in one write.
            biased;
            closed = reading => closed.unwrap_or_else(Closed::Broken),
            written = &mut writing => written.map_or_else(|error| Closed::Broken(error.into()), |()| Closed::Here),
            never = peer.enforce_deadlines() => match never {},
            () = peer.closed() => {
                let _ = timeout(CLOSE_GRACE, writing).await;
                Closed::Here
            }
        }
    }
}

async fn read_frames<S: Clone>(
    mut reader: impl AsyncRead + Unpin,
    peer: &Peer,
    mut router: Router<S>,
) -> Result<Closed, FrameError> {
    let close_after = peer.options().close_after;
    let mut idle = pin!(sleep(close_after));
    let mut input = BytesMut::new();
    let mut last_read = 0;
    loop {
        while let Some(frame) = peer.incoming_codec().decode(&mut input)? {
            match frame.opaque {
                opaque if frame.version == Version::Dolphin => {
                    if frame.message.type_code.is_dolphin_reply() {
                        peer.complete_call(opaque, frame.message);
                    } else {
                        router.route(Some(opaque), frame.message).await;
                    }
                }
                ..0 => peer.complete_call(frame.opaque.wrapping_neg(), frame.message),
                _ if frame.message.type_code == TypeCode::PING => {}
                0 => router.route(None, frame.message).await,
                call => router.route(Some(call), frame.message).await,
            }
        }
        // The buffer grows with the bytes that have really come, and never with a length that is only announced.
        if input.capacity() - input.len() < (2 * last_read).clamp(MIN_READ, MAX_READ_AHEAD) {
            input.reserve(input.len().max((4 * last_read).clamp(2 * MIN_READ, MAX_READ_AHEAD)));
        }
        // The timer is moved only when it fires, which spares a timer operation per read.
        let waiting_since = Instant::now();
        last_read = loop {
            tokio::select! {
                biased;
                read = reader.read_buf(&mut input) => break match read {
                    // TLS gives this error when the other process has died. Frames have lengths, so a cut-off frame
                    // shows even without it.
                    Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => 0,
                    read => read?,
                },
                () = &mut idle => match close_after.checked_sub(waiting_since.elapsed()) {
                    Some(left) => idle.set(sleep(left.max(Duration::from_millis(1)))),
                    None => return Ok(Closed::Idle(close_after)),
                },
            }
        };
        if last_read == 0 {
            return peer.incoming_codec().decode_eof(&mut input).map(|_| Closed::There);
        }
    }
}

async fn write_frames(mut writer: impl AsyncWrite + Unpin, peer: &Peer) -> std::io::Result<()> {
    let ping_after = peer.options().ping_after;
    let mut idle = pin!(sleep(ping_after));
    let mut last_write = Instant::now();
    let mut batch = BytesMut::new();
    loop {
        tokio::select! {
            biased;
            open = peer.next_batch(&mut batch) => {
                if !open {
                    return writer.shutdown().await;
                }
                writer.write_all(&batch).await?;
                writer.flush().await?;
                last_write = Instant::now();
                let written = batch.len();
                batch.clear();
                // A large buffer is kept only while the traffic needs its size, so that idle connections stay small.
                if batch.capacity() > 8 * written.max(MIN_READ) {
                    batch = BytesMut::new();
                }
            }
            () = &mut idle => {
                let left = ping_after.saturating_sub(last_write.elapsed());
                if left.is_zero() {
                    // This fails only if there is something else to write, or no connection left.
                    let _ = peer.try_notify(peer.options().version.ping());
                }
                idle.set(sleep(if left.is_zero() { ping_after } else { left }));
            }
        }
    }
}
