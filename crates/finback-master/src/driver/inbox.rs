//! What reaches the event loop.

use super::grants::Grants;
use crate::Error;
use finback_core::Digest;
use finback_engine::{Command, Engine, Now, Reply, Served, SessionId};
use finback_rpc::Peer;
use finback_wire::{Refusal, ToMaster};
use tokio::sync::{mpsc, oneshot};

pub const QUEUE_LENGTH: usize = 1024;

/// Workers' events have a queue of their own, so that they never wait behind a pile of requests.
pub struct Inbox {
    pub events: mpsc::Receiver<Event>,
    pub requests: mpsc::Receiver<Request>,
}

/// Something that has happened on a worker's connection.
pub enum Event {
    /// The worker has shown its key, and waits to hear whether it is let in.
    Hello {
        session: SessionId,
        key: Digest,
        joins_for: Option<Served>,
        address: String,
        verdict: oneshot::Sender<Result<(), Refusal>>,
    },
    Opened(SessionId, Peer, Grants),
    Message(SessionId, ToMaster),
    Closed(SessionId),
}

pub type Query = Box<dyn FnOnce(&Engine, Now) + Send>;

pub enum Request {
    Command(Command, oneshot::Sender<Result<Reply, Error>>),
    Query(Query),
}
