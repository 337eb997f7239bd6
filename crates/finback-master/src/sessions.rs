//! Workers' connections, from the handshake to the close.

use crate::blobs::Drafts;
use crate::event_loop::Event;
use crate::grants::Grants;
use crate::{Error, Handle, LeaderState, Relayed};
use finback_core::{AttemptId, WorkerId};
use finback_engine::SessionId;
use finback_protocol::{BlobChunk, LogChunk, Notification, codes, from_json, to_json};
use finback_rpc::{Connection, Message, Options, Peer, Permit, PreAuthLimiter, Processors, Request, tls};
use finback_wire::{BlobRequest, FateQuestion, Hello, Refusal, ToMaster, Versions};
use futures_util::future::OptionFuture;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// What a standby asks for in its handshake, to pass on HTTP requests.
pub const RELAY_NAME: &str = "relay.finback.invalid";
const STANDBY_HOLDS_FOR: Duration = Duration::from_secs(1);
const MAX_STRANGERS: usize = 1024;
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
const STRANGER_FRAME_BYTES: usize = 4096;
/// What a worker can be sent is bounded by its slots; this only has to be above that.
const SEND_QUEUE_BYTES: usize = 1 << 30;
const MAX_CHUNKS_AT_ONCE: usize = 8;
/// A worker has no more logs under way than slots, so more are abandoned ones.
const MAX_OPEN_LOGS: usize = 8192;
const LOCAL_PIPE_BYTES: usize = 256 << 10;

static PROCESSORS: LazyLock<Processors<Arc<Session>>> = LazyLock::new(|| {
    let processors = Processors::new().ordered(codes::HELLO, hello).concurrent(
        codes::LOG_CHUNK,
        MAX_CHUNKS_AT_ONCE,
        log_chunk,
    );
    let processors = [codes::BLOB_GET, codes::BLOB_PUT, codes::RUN_FATES]
        .into_iter()
        .fold(processors, |all, code| all.concurrent(code, MAX_CHUNKS_AT_ONCE, file_call));
    codes::TO_MASTER.into_iter().fold(processors, |all, code| all.ordered(code, forward))
});

struct Session {
    id: SessionId,
    handle: Handle,
    address: String,
    /// `None` for a worker in this process, which needs no join secret.
    permit: Option<Permit>,
    /// Whether each log that the worker is in the middle of sending is its own. The lock keeps chunks in the order of
    /// their arrival.
    open_logs: Mutex<HashMap<AttemptId, bool>>,
    grants: Grants,
    drafts: Mutex<Drafts>,
    /// Set once the worker is let in.
    admitted: OnceLock<WorkerId>,
    /// Set once it has registered.
    name: OnceLock<Arc<str>>,
    let_in: Notify,
}

impl Session {
    fn new(id: SessionId, handle: &Handle, address: String, permit: Option<Permit>) -> Arc<Self> {
        Arc::new(Self {
            id,
            handle: handle.clone(),
            address,
            permit,
            open_logs: Mutex::default(),
            grants: Grants::default(),
            drafts: Mutex::default(),
            admitted: OnceLock::new(),
            name: OnceLock::new(),
            let_in: Notify::new(),
        })
    }

    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite) {
        let connection = Connection::new(stream, Options::default());
        connection.peer().set_limits(STRANGER_FRAME_BYTES, STRANGER_FRAME_BYTES);
        let peer = connection.peer();
        let closed = tokio::select! {
            closed = connection.serve(PROCESSORS.clone(), self.clone()) => closed,
            never = self.tell_of_masters(peer) => match never {},
        };
        match self.name.get() {
            Some(name) => {
                tracing::info!(
                    "worker {} at {} is disconnected: {closed}",
                    name.escape_debug(),
                    self.address
                );
            }
            None => tracing::debug!("connection from {} ended: {closed}", self.address),
        }
    }

    /// So that the worker finds the next leader.
    async fn tell_of_masters(&self, peer: Peer) -> Infallible {
        self.let_in.notified().await;
        let shared = &self.handle.shared;
        if let Some(mut token) =
            shared.gate.get().filter(|_| shared.storage.lease.is_some()).map(|gate| gate.token.subscribe())
        {
            token.mark_changed();
            while token.changed().await.is_ok() {
                let _ = peer
                    .try_notify(Message::new(codes::MASTERS, to_json(&token.borrow_and_update().addresses)));
            }
        }
        std::future::pending().await
    }

    /// Whether this worker was given the attempt, on this connection or an earlier one.
    async fn was_given(&self, id: AttemptId) -> Result<bool, Error> {
        let Some(&worker) = self.admitted.get() else { return Ok(false) };
        if self.grants.has_attempt(id)
            || self.handle.with_engine(move |engine, _| engine.is_held_by(worker, id)).await?
        {
            return Ok(true);
        }
        // The end of a log may follow its result, and an attempt that was given up may still have one.
        self.handle.shared.storage.read(move |reader| Ok(reader.worker_of(id)? == Some(worker))).await
    }

    /// Whether the log that comes with a report may be stored. A repeated report's log is stored already.
    async fn may_store_small_log(&self, id: AttemptId) -> Result<bool, Error> {
        if self.grants.has_attempt(id) {
            return Ok(true);
        }
        let is_stored =
            self.handle.shared.storage.read(move |reader| Ok(reader.small_log(id)?.is_some())).await?;
        Ok(!is_stored && self.was_given(id).await?)
    }

    async fn tell(&self, event: Event) {
        let _ = self.handle.shared.events.send(event).await;
    }
}

/// Only the leader answers. A standby keeps the caller waiting for a moment, in case it is about to lead.
pub async fn accept(
    listener: TcpListener,
    acceptor: tls::Acceptor,
    leader_state: watch::Receiver<LeaderState>,
    relay: mpsc::Sender<Relayed>,
) {
    let limiter = PreAuthLimiter::new(MAX_STRANGERS, STRANGER_TIMEOUT);
    let mut sessions = JoinSet::new();
    loop {
        let (stream, address) = tokio::select! {
            accepted = finback_rpc::accept(&listener) => accepted,
            Some(_) = sessions.join_next() => continue,
        };
        let id = next_id();
        let permit = limiter.enter().await;
        let acceptor = acceptor.clone();
        let mut leader_state = leader_state.clone();
        let relay = relay.clone();
        sessions.spawn(async move {
            let greet = async {
                let leads =
                    leader_state.wait_for(|leader_state| matches!(leader_state, LeaderState::Here(_)));
                let LeaderState::Here(handle) = timeout(STANDBY_HOLDS_FOR, leads).await.ok()?.ok()?.clone()
                else {
                    return None;
                };
                Some((handle, Box::pin(acceptor.accept(stream)).await.ok().map(Box::new)?))
            };
            let (handle, stream) = tokio::select! {
                greeted = greet => greeted?,
                () = permit.evicted() => return None,
            };
            if stream.get_ref().1.server_name() == Some(RELAY_NAME) {
                return relay.send(Relayed { stream, permit }).await.ok();
            }
            let session = Session::new(id, &handle, address.to_string(), Some(permit));
            tokio::select! {
                () = session.clone().serve(stream) => {}
                () = handle.shared.events.closed() => {}
                Some(()) = OptionFuture::from(session.permit.as_ref().map(Permit::evicted)) => {}
            }
            session.tell(Event::Closed(session.id)).await;
            Some(())
        });
    }
}

fn next_id() -> SessionId {
    static OPENED: AtomicU64 = AtomicU64::new(0);
    SessionId(OPENED.fetch_add(1, Ordering::Relaxed))
}

impl Handle {
    /// A connection for a worker in this process. Its session ends when the stream is dropped.
    pub fn connect_worker(&self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(LOCAL_PIPE_BYTES);
        let session = Session::new(next_id(), self, "this process".into(), None);
        tokio::spawn(async move {
            session.clone().serve(near).await;
            session.tell(Event::Closed(session.id)).await;
        });
        far
    }
}

async fn hello(session: Arc<Session>, Request { message, responder }: Request) {
    let peer = responder.peer().clone();
    let hello: Hello = match from_json(&message.body) {
        Ok(hello) if session.admitted.get().is_none() => hello,
        _ => {
            responder.refuse("expected one hello, with versions, a key and a join secret");
            return peer.close();
        }
    };
    let has_secret = session.permit.is_none()
        || session.handle.shared.gate.get().is_some_and(|gate| gate.accepts(&hello.join_secret));
    let id = session.id;
    let key = hello.key.digest();
    let address = session.address.clone();
    let Ok(known) =
        session.handle.with_engine(move |engine, _| engine.connect(id, key, has_secret, address)).await
    else {
        return;
    };
    // Versions come second, so that a stranger learns nothing.
    let master = Versions::ours();
    let verdict = known.and_then(|()| {
        master.agree(&hello.versions).ok_or(Refusal::Versions { master, worker: hello.versions })
    });
    responder.reply(to_json(&verdict));
    if let Err(refusal) = verdict {
        tracing::warn!("refused a worker at {}: {refusal}", session.address);
        return peer.close();
    }
    session.admitted.get_or_init(|| key.worker_id());
    if let Some(permit) = &session.permit {
        permit.admit();
    }
    peer.set_limits(Options::default().max_frame_bytes, SEND_QUEUE_BYTES);
    session.let_in.notify_one();
    session.tell(Event::Opened(id, peer, session.grants.clone())).await;
}

async fn forward(session: Arc<Session>, Request { message, responder }: Request) {
    if session.admitted.get().is_none() {
        return responder.peer().close();
    }
    let mut message = match ToMaster::decode(&message) {
        Ok(message) => message,
        Err(error) => {
            tracing::warn!("cannot understand the worker at {}: {error}", session.address);
            return responder.peer().close();
        }
    };
    if let ToMaster::Report(report) = &mut message
        && report.artifacts.take_if(|blob| !session.grants.has_uploaded(*blob)).is_some()
    {
        report.fault = Some("its worker named artifacts that it has not uploaded".into());
    }
    match &mut message {
        ToMaster::Register(register) => {
            let name = session.name.get_or_init(|| register.profile.name.clone());
            let slots = register.profile.slots;
            tracing::info!(
                "worker {} at {} registers with {slots} slots",
                name.escape_debug(),
                session.address
            );
        }
        ToMaster::Report(report) if !report.log.is_empty() => {
            match session.may_store_small_log(report.id).await {
                Ok(true) => {}
                Ok(false) => report.log.clear(),
                // The worker sends the report again on its next connection.
                Err(_) => return responder.peer().close(),
            }
        }
        _ => {}
    }
    session.tell(Event::Message(session.id, message)).await;
}

async fn file_call(session: Arc<Session>, Request { message, responder }: Request) {
    if session.admitted.get().is_none() {
        return responder.peer().close();
    }
    let handle = &session.handle;
    let answer = async {
        anyhow::Ok(match message.type_code {
            codes::BLOB_GET => {
                let request: BlobRequest = from_json(&message.body)?;
                // The answer is that for a blob which the master lacks, so it tells nothing.
                if !session.grants.has_blob(request.id) {
                    return Ok(Default::default());
                }
                match handle.blob_piece(request).await {
                    Err(Error::NotFound(_)) => Default::default(),
                    piece => piece?,
                }
            }
            codes::BLOB_PUT => to_json(
                &handle
                    .take_chunk(
                        &mut *session.drafts.lock().await,
                        &session.grants,
                        BlobChunk::decode(message)?,
                    )
                    .await?,
            ),
            _ => {
                let mut question: FateQuestion = from_json(&message.body)?;
                // It can speak only of its own folders.
                if session.name.get().is_none_or(|name| *name != question.worker) {
                    question.removed.clear();
                }
                to_json(&handle.fates(question).await?)
            }
        })
    };
    match answer.await {
        Ok(reply) => responder.reply(reply),
        Err(error) => responder.refuse(error),
    }
}

async fn log_chunk(session: Arc<Session>, Request { message, responder }: Request) {
    if session.admitted.get().is_none() {
        return responder.peer().close();
    }
    let chunk = match LogChunk::decode(message) {
        Ok(chunk) => chunk,
        Err(error) => return responder.refuse(error),
    };
    let mut open_logs = session.open_logs.lock().await;
    let is_its_own = match open_logs.remove(&chunk.id) {
        Some(known) => known,
        None => match session.was_given(chunk.id).await {
            Ok(found) => found,
            Err(error) => return responder.refuse(error),
        },
    };
    if open_logs.len() >= MAX_OPEN_LOGS {
        open_logs.clear();
    }
    if !chunk.last {
        open_logs.insert(chunk.id, is_its_own);
    }
    // An honest worker has such a log once its run is deleted, and would send it for ever if it were refused.
    if !is_its_own {
        return responder.reply(to_json(&chunk.offset.saturating_add(chunk.bytes.len() as u64)));
    }
    let run = chunk.id.run;
    match session.handle.shared.objects.write_log(chunk).await {
        Ok(length) => {
            responder.reply(to_json(&length));
            session.handle.shared.watchers.log_grew(run);
        }
        Err(error) => responder.refuse(error),
    }
}
