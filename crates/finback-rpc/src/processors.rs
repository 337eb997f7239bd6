//! The registry of processors by message type, and the routing of requests to them.

use crate::{Message, Peer, TypeCode, Version};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// A notification or a call, as its processor gets it.
pub struct Request {
    /// What was sent.
    pub message: Message,
    /// The way to answer, now or later.
    pub responder: Responder,
}

/// Answers one call; for a notification it does nothing. Dropped unused, it refuses the call.
pub struct Responder {
    peer: Peer,
    type_code: TypeCode,
    call: Option<i64>,
}

impl Responder {
    /// The end that sent the request.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Completes the call with this body.
    pub fn reply(mut self, body: impl Into<Bytes>) {
        self.send(Message::new(self.type_code, body));
    }

    /// Completes the call with a message of another type, as [`Version::Dolphin`] does.
    pub fn reply_with(mut self, message: Message) {
        self.send(message);
    }

    /// Fails the call with [`CallError::Refused`](crate::CallError::Refused).
    pub fn refuse(mut self, reason: impl ToString) {
        self.send(Message::new(TypeCode::ERROR, reason.to_string()));
    }

    fn send(&mut self, message: Message) {
        if let Some(call) = self.call.take() {
            self.peer.send_reply(call, message);
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if self.call.is_some() {
            self.send(Message::new(TypeCode::ERROR, "the call was dropped without a reply"));
        }
    }
}

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;
type Handler<S> = Arc<dyn Fn(S, Request) -> Work + Send + Sync>;

#[derive(Clone)]
struct Processor<S> {
    handler: Handler<S>,
    /// How many may run at once on a connection; `None` runs them in the order of arrival.
    concurrency: Option<usize>,
}

/// One processor per message type. `S` is the state of a connection, cloned for each request.
///
/// A call of any other type is refused, and a notification of any other type is ignored, so that either end
/// can learn new types first.
#[derive(Clone)]
pub struct Processors<S>(Arc<BTreeMap<TypeCode, Processor<S>>>);

impl<S: Clone> Default for Processors<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Clone> Processors<S> {
    /// An empty registry. Clones are cheap, so one can serve every connection.
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Registers a quick processor, such as one that hands the message to a channel. The connection awaits
    /// it before reading on, which keeps the order across types and pushes back on the sender. It must not
    /// await a call on the same connection.
    pub fn ordered<F, W>(self, type_code: TypeCode, handler: F) -> Self
    where
        F: Fn(S, Request) -> W + Send + Sync + 'static,
        W: Future<Output = ()> + Send + 'static,
    {
        self.register(type_code, None, handler)
    }

    /// Registers a slow processor, which runs beside the connection and holds up no other. With `limit` of
    /// them running on a connection, a further call is refused and a further notification waits its turn,
    /// which pushes back on the sender.
    pub fn concurrent<F, W>(self, type_code: TypeCode, limit: usize, handler: F) -> Self
    where
        F: Fn(S, Request) -> W + Send + Sync + 'static,
        W: Future<Output = ()> + Send + 'static,
    {
        self.register(type_code, Some(limit), handler)
    }

    fn register<F, W>(mut self, type_code: TypeCode, concurrency: Option<usize>, handler: F) -> Self
    where
        F: Fn(S, Request) -> W + Send + Sync + 'static,
        W: Future<Output = ()> + Send + 'static,
    {
        assert!(type_code != TypeCode::PING && type_code != TypeCode::ERROR, "{type_code:?} is reserved");
        let handler: Handler<S> = Arc::new(move |state, request| Box::pin(handler(state, request)));
        Arc::make_mut(&mut self.0).insert(type_code, Processor { handler, concurrency });
        self
    }
}

/// Hands one connection's requests to their processors, and owns those that run beside it.
pub(crate) struct Router<S> {
    processors: Processors<S>,
    state: S,
    peer: Peer,
    permits: BTreeMap<TypeCode, Arc<Semaphore>>,
    running: JoinSet<()>,
}

impl<S: Clone> Router<S> {
    pub fn new(processors: Processors<S>, state: S, peer: Peer) -> Self {
        Self { processors, state, peer, permits: BTreeMap::new(), running: JoinSet::new() }
    }

    pub async fn route(&mut self, call: Option<i64>, message: Message) {
        let type_code = message.type_code;
        let responder = Responder { peer: self.peer.clone(), type_code, call };
        let Some(Processor { handler, concurrency }) = self.processors.0.get(&type_code) else {
            return responder.refuse(format_args!("unknown message type {}", type_code.0));
        };
        let Some(limit) = *concurrency else {
            return handler(self.state.clone(), Request { message, responder }).await;
        };

        let permits = self.permits.entry(type_code).or_insert_with(|| Arc::new(Semaphore::new(limit)));
        let can_refuse = call.is_some() && self.peer.options().version == Version::Finback;
        if can_refuse && permits.available_permits() == 0 {
            return responder.refuse(format_args!("busy with {limit} calls of type {}", type_code.0));
        }
        let permit = permits.clone().acquire_owned().await;
        let work = handler(self.state.clone(), Request { message, responder });
        while self.running.try_join_next().is_some() {}
        self.running.spawn(async move {
            work.await;
            drop(permit);
        });
    }
}
