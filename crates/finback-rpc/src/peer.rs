//! The handle that sends on a connection, with its bounded queue and its pending calls.

use crate::calls::Calls;
use crate::{Frame, FrameCodec, FrameError, Message, Options, TypeCode, Version};
use bytes::{Bytes, BytesMut};
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Encoder;

/// Keeps a deadline within what the clock can hold.
const MAX_DEADLINE: Duration = Duration::from_secs(1 << 30);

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
    deadline_moved: Notify,
}

#[derive(Default)]
struct State {
    /// Encoded frames, so that all that queue up during one write leave in the next.
    outgoing: BytesMut,
    calls: Calls,
    closed: bool,
}

/// Withdraws a call that ends without its reply.
struct PendingCall<'a> {
    peer: &'a Peer,
    opaque: Option<i64>,
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        if let Some(opaque) = self.opaque {
            self.peer.state().calls.remove(opaque);
        }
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
            deadline_moved: Notify::new(),
        }))
    }

    /// Queues a message that gets no reply, waiting while the queue is full.
    pub async fn notify(&self, message: Message) -> Result<(), SendError> {
        self.send(&self.frame(0, message)).await
    }

    /// Like [`notify`](Self::notify), but fails with [`SendError::Full`] in place of waiting.
    pub fn try_notify(&self, message: Message) -> Result<(), SendError> {
        self.enqueue(&self.frame(0, message), self.0.queue_limit.load(Ordering::Relaxed))
    }

    /// Sends a message and waits for the body of its reply. The deadline includes time in the queue.
    pub async fn call(&self, message: Message, deadline: Duration) -> Result<Bytes, CallError> {
        let due = Instant::now() + deadline.min(MAX_DEADLINE);
        let (opaque, is_earliest) = self.state().calls.add(due, deadline).ok_or(SendError::Full)?;
        let mut pending = PendingCall { peer: self, opaque: Some(opaque) };
        if is_earliest {
            self.0.deadline_moved.notify_one();
        }
        let frame = self.frame(opaque, message);
        match self.enqueue(&frame, self.0.queue_limit.load(Ordering::Relaxed)) {
            Err(SendError::Full) => Box::pin(timeout_at(due, self.send(&frame)))
                .await
                .map_err(|_| CallError::Deadline(deadline))?,
            queued => queued,
        }?;
        drop(frame);
        let outcome = poll_fn(|context| self.state().calls.poll(opaque, context.waker())).await;
        pending.opaque = None;
        outcome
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
        state.calls.close();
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

    /// Queues the reply to a call. Replies cannot wait for room, or two ends that both stopped reading would
    /// deadlock. They get room beyond the queue's limit, and an end that lets even that fill up is cut off.
    pub(crate) fn send_reply(&self, call: i64, message: Message) {
        let limit =
            self.0.queue_limit.load(Ordering::Relaxed) + 2 * self.0.incoming_limit.load(Ordering::Relaxed);
        let frame = match self.0.options.version {
            Version::Finback => self.frame(-call, message),
            Version::Dolphin if message.type_code == TypeCode::ERROR => return,
            Version::Dolphin => self.frame(call, message),
        };
        match self.enqueue(&frame, limit) {
            Ok(()) | Err(SendError::Closed) => {}
            Err(error) => {
                tracing::warn!("closing a connection that cannot take a reply: {error}");
                self.close();
            }
        }
    }

    fn frame(&self, opaque: i64, message: Message) -> Frame {
        Frame { version: self.0.options.version, opaque, message }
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

    /// Swaps the empty `batch` for all that is queued. Returns false once the connection is closed and drained.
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

    pub(crate) fn complete_call(&self, opaque: i64, reply: Message) {
        self.state().calls.complete(opaque, reply.type_code, reply.body);
    }

    pub(crate) async fn enforce_deadlines(&self) -> Infallible {
        loop {
            let next_deadline = self.state().calls.next_deadline;
            match next_deadline {
                Some(deadline) => {
                    let _ = timeout_at(deadline, self.0.deadline_moved.notified()).await;
                }
                None => self.0.deadline_moved.notified().await,
            }
            self.state().calls.expire(Instant::now());
        }
    }

    pub(crate) fn incoming_codec(&self) -> FrameCodec {
        FrameCodec::new(self.0.incoming_limit.load(Ordering::Relaxed)).only(self.0.options.version)
    }

    pub(crate) fn options(&self) -> Options {
        self.0.options
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
