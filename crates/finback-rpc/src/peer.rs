use crate::{Frame, FrameCodec, FrameError, Message, Options, TypeCode, Version};
use bytes::{Bytes, BytesMut};
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{Notify, oneshot};
use tokio_util::codec::Encoder;

/// Why a message was not queued.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The connection has ended.
    #[error("the connection is closed")]
    Closed,
    /// The send queue is at its limit.
    #[error("the send queue is full")]
    Full,
    /// The message is too large for a frame.
    #[error(transparent)]
    Frame(#[from] FrameError),
}

/// Why a call has no reply. Only after `Refused` or `Send` is it known what the other end did.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The call never left.
    #[error(transparent)]
    Send(#[from] SendError),
    /// The connection ended before the reply.
    #[error("the connection closed before the reply")]
    Closed,
    /// The deadline passed.
    #[error("no reply within {0:?}")]
    Deadline(Duration),
    /// The other end answered with an error.
    #[error("{0}")]
    Refused(String),
}

/// The sending side of a [`Connection`](crate::Connection). Clones share one queue.
#[derive(Clone)]
pub struct Peer(Arc<Shared>);

struct Shared {
    options: Options,
    incoming_limit: AtomicUsize,
    queue_limit: AtomicUsize,
    state: Mutex<State>,
    queued: Notify,
    drained: Notify,
    closing: Notify,
}

#[derive(Default)]
struct State {
    /// Encoded frames, so that all that queue up during one write leave in the next.
    outgoing: BytesMut,
    calls: HashMap<i64, oneshot::Sender<Message>>,
    last_opaque: i64,
    closed: bool,
}

/// Withdraws a call whose future timed out or was dropped.
struct PendingCall<'a>(&'a Peer, i64);

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.0.state().calls.remove(&self.1);
    }
}

impl Peer {
    pub(crate) fn new(options: Options) -> Self {
        Self(Arc::new(Shared {
            options,
            incoming_limit: AtomicUsize::new(options.max_frame_bytes),
            queue_limit: AtomicUsize::new(options.send_queue_bytes),
            state: Mutex::default(),
            queued: Notify::new(),
            drained: Notify::new(),
            closing: Notify::new(),
        }))
    }

    /// Queues a message that gets no reply, waiting while the queue is full.
    pub async fn notify(&self, message: Message) -> Result<(), SendError> {
        self.send(&Frame::notification(message)).await
    }

    /// Like [`notify`](Self::notify), but fails with [`SendError::Full`] in place of waiting.
    pub fn try_notify(&self, message: Message) -> Result<(), SendError> {
        self.enqueue(&Frame::notification(message), self.0.queue_limit.load(Ordering::Relaxed))
    }

    /// Sends a message and waits for the body of its reply. The deadline includes time in the queue.
    pub async fn call(&self, message: Message, deadline: Duration) -> Result<Bytes, CallError> {
        let (sender, receiver) = oneshot::channel();
        let opaque = {
            let mut state = self.state();
            state.last_opaque += 1;
            let opaque = state.last_opaque;
            state.calls.insert(opaque, sender);
            opaque
        };
        let _pending = PendingCall(self, opaque);
        let exchange = async {
            self.send(&Frame { version: Version::Finback, opaque, message }).await?;
            receiver.await.map_err(|_| CallError::Closed)
        };
        let reply =
            tokio::time::timeout(deadline, exchange).await.map_err(|_| CallError::Deadline(deadline))??;
        match reply.type_code {
            TypeCode::ERROR => Err(CallError::Refused(String::from_utf8_lossy(&reply.body).into_owned())),
            _ => Ok(reply.body),
        }
    }

    /// Sets the largest frame accepted and the size of the send queue, so that a server can keep both low until
    /// the other end has authenticated. They start as in [`Options`].
    pub fn set_limits(&self, incoming_frame_bytes: usize, send_queue_bytes: usize) {
        self.0.incoming_limit.store(incoming_frame_bytes, Ordering::Relaxed);
        self.0.queue_limit.store(send_queue_bytes, Ordering::Relaxed);
    }

    /// Ends the connection. Pending calls fail; what is already queued gets a moment to leave.
    pub fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        state.calls.clear();
        drop(state);
        self.0.queued.notify_one();
        self.0.drained.notify_waiters();
        self.0.closing.notify_waiters();
    }

    /// Waits until the connection has ended or been told to.
    pub async fn closed(&self) {
        let closing = self.0.closing.notified();
        if !self.state().closed {
            closing.await;
        }
    }

    async fn send(&self, frame: &Frame) -> Result<(), SendError> {
        loop {
            let drained = self.0.drained.notified();
            match self.enqueue(frame, self.0.queue_limit.load(Ordering::Relaxed)) {
                Err(SendError::Full) => drained.await,
                outcome => return outcome,
            }
        }
    }

    /// Replies cannot wait for room, or two ends that both stopped reading would deadlock. They get room
    /// beyond the queue's limit, and an end that lets even that fill up is cut off.
    pub(crate) fn send_reply(&self, call: i64, message: Message) {
        let limit =
            self.0.queue_limit.load(Ordering::Relaxed) + 2 * self.0.incoming_limit.load(Ordering::Relaxed);
        let frame = Frame { version: Version::Finback, opaque: -call, message };
        match self.enqueue(&frame, limit) {
            Ok(()) | Err(SendError::Closed) => {}
            Err(error) => {
                tracing::warn!("closing a connection that cannot take a reply: {error}");
                self.close();
            }
        }
    }

    fn enqueue(&self, frame: &Frame, limit: usize) -> Result<(), SendError> {
        let mut state = self.state();
        if state.closed {
            return Err(SendError::Closed);
        }
        if state.outgoing.len() >= limit {
            return Err(SendError::Full);
        }
        let was_empty = state.outgoing.is_empty();
        FrameCodec::new(self.0.options.max_frame_bytes).encode(frame, &mut state.outgoing)?;
        drop(state);
        if was_empty {
            self.0.queued.notify_one();
        }
        Ok(())
    }

    /// Swaps the empty `batch` for all that is queued. False once the connection is closed and drained.
    pub(crate) async fn next_batch(&self, batch: &mut BytesMut) -> bool {
        loop {
            {
                let mut state = self.state();
                if !state.outgoing.is_empty() {
                    std::mem::swap(&mut state.outgoing, batch);
                    self.0.drained.notify_waiters();
                    return true;
                }
                if state.closed {
                    return false;
                }
            }
            self.0.queued.notified().await;
        }
    }

    /// A reply that comes after its deadline finds no call, and is dropped.
    pub(crate) fn complete_call(&self, opaque: i64, reply: Message) {
        if let Some(caller) = self.state().calls.remove(&opaque) {
            let _ = caller.send(reply);
        }
    }

    pub(crate) fn incoming_codec(&self) -> FrameCodec {
        FrameCodec::new(self.0.incoming_limit.load(Ordering::Relaxed)).only(Version::Finback)
    }

    pub(crate) fn options(&self) -> Options {
        self.0.options
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
