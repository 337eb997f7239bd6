//! What the engine hands to its driver.

use crate::store::StoreRequest;
use crate::{Changes, CommandError, Reply, RequestId, SessionId};
use finback_wire::ToWorker;

/// What depends on no commit, and so must not wait for a slow one.
#[derive(Debug)]
pub enum Immediate {
    Send(SessionId, ToWorker),
    Close(SessionId),
    Reply(RequestId, Result<Reply, CommandError>),
    Store(StoreRequest),
}

/// The outcome of one turn. Nothing else in it may be acted on before its changes and all earlier ones are on disk.
#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Changes,
    pub messages: Vec<(SessionId, ToWorker)>,
    pub replies: Vec<(RequestId, Result<Reply, CommandError>)>,
    pub store_requests: Vec<StoreRequest>,
}

/// Collects what the engine's parts have decided until the driver takes it.
#[derive(Default)]
pub(crate) struct Outbox {
    pub batch: Batch,
    pub immediate: Vec<Immediate>,
}

impl Outbox {
    pub fn reply(&mut self, request: RequestId, reply: Result<Reply, CommandError>) {
        self.batch.replies.push((request, reply));
    }
}
