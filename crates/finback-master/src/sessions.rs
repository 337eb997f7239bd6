//! Workers' connections, from the handshake to the close.

use crate::blobs::Drafts;
use crate::event_loop::Event;
use crate::{Error, Handle, Office, Relayed};
use finback_engine::SessionId;
use finback_protocol::wire::{
    BlobChunk, Hello, LogChunk, Refusal, ToMaster, Versions, codes, from_json, to_json,
};
use finback_rpc::{Connection, Lobby, Message, Options, Peer, Processors, Request, Seat, tls};
use futures_util::future::OptionFuture;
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
const MOST_STRANGERS: usize = 1024;
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
const STRANGER_FRAME_BYTES: usize = 4096;
/// What a worker can be sent is bounded by its slots; this only has to be above that.
const SEND_QUEUE_BYTES: usize = 1 << 30;
const MOST_CHUNKS_AT_ONCE: usize = 8;
const LOCAL_PIPE_BYTES: usize = 256 << 10;

static PROCESSORS: LazyLock<Processors<Arc<Session>>> = LazyLock::new(|| {
    let processors = Processors::new().ordered(codes::HELLO, hello).concurrent(
        codes::LOG_CHUNK,
        MOST_CHUNKS_AT_ONCE,
        log_chunk,
    );
    let processors = [codes::BLOB_GET, codes::BLOB_PUT, codes::RUN_FATES]
        .into_iter()
        .fold(processors, |all, code| all.concurrent(code, MOST_CHUNKS_AT_ONCE, file_call));
    codes::TO_MASTER.into_iter().fold(processors, |all, code| all.ordered(code, forward))
});

struct Session {
    id: SessionId,
    handle: Handle,
    address: String,
    /// `None` for a worker in this process, which needs no join secret.
    seat: Option<Seat>,
    /// Keeps log chunks in the order of their arrival.
    log_turn: Mutex<()>,
    drafts: Mutex<Drafts>,
    /// Set once the worker is let in: its name when it has registered, for the master's log.
    admitted: OnceLock<OnceLock<Arc<str>>>,
    let_in: Notify,
}

impl Session {
    fn new(id: SessionId, handle: &Handle, address: String, seat: Option<Seat>) -> Arc<Self> {
        Arc::new(Self {
            id,
            handle: handle.clone(),
            address,
            seat,
            log_turn: Mutex::new(()),
            drafts: Mutex::default(),
            admitted: OnceLock::new(),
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
        match self.admitted.get().and_then(OnceLock::get) {
            Some(name) => {
                tracing::info!("worker {} at {} is disconnected: {closed}", name.escape_debug(), self.address)
            }
            None => tracing::debug!("connection from {} ended: {closed}", self.address),
        }
    }

    /// So that the worker finds the next leader.
    async fn tell_of_masters(&self, peer: Peer) -> Infallible {
        self.let_in.notified().await;
        let shared = &self.handle.shared;
        if let Some(mut token) =
            shared.gate.get().filter(|_| shared.storage.mandate.is_some()).map(|gate| gate.token.subscribe())
        {
            token.mark_changed();
            while token.changed().await.is_ok() {
                let _ = peer
                    .try_notify(Message::new(codes::MASTERS, to_json(&token.borrow_and_update().addresses)));
            }
        }
        std::future::pending().await
    }

    async fn tell(&self, event: Event) {
        let _ = self.handle.shared.events.send(event).await;
    }
}

/// Only the leader answers. A standby keeps the caller waiting for a moment, in case it is about to lead.
pub async fn accept(
    listener: TcpListener,
    acceptor: tls::Acceptor,
    office: watch::Receiver<Office>,
    relay: mpsc::Sender<Relayed>,
) {
    let lobby = Lobby::new(MOST_STRANGERS, STRANGER_PATIENCE);
    let mut sessions = JoinSet::new();
    loop {
        let (stream, address) = tokio::select! {
            accepted = finback_rpc::accept(&listener) => accepted,
            Some(_) = sessions.join_next() => continue,
        };
        let (id, seat) = (next_id(), lobby.enter().await);
        let (acceptor, mut office, relay) = (acceptor.clone(), office.clone(), relay.clone());
        sessions.spawn(async move {
            let greet = async {
                let leads = office.wait_for(|office| matches!(office, Office::Here(_)));
                let Office::Here(handle) = timeout(STANDBY_HOLDS_FOR, leads).await.ok()?.ok()?.clone() else {
                    return None;
                };
                Some((handle, Box::pin(acceptor.accept(stream)).await.ok().map(Box::new)?))
            };
            let (handle, stream) = tokio::select! {
                greeted = greet => greeted?,
                () = seat.evicted() => return None,
            };
            if stream.get_ref().1.server_name() == Some(RELAY_NAME) {
                return relay.send(Relayed { stream, seat }).await.ok();
            }
            let session = Session::new(id, &handle, address.to_string(), Some(seat));
            tokio::select! {
                () = session.clone().serve(stream) => {}
                () = handle.shared.events.closed() => {}
                Some(()) = OptionFuture::from(session.seat.as_ref().map(Seat::evicted)) => {}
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
    let has_secret = session.seat.is_none()
        || session.handle.shared.gate.get().is_some_and(|gate| gate.accepts(&hello.join_secret));
    let (id, key, address) = (session.id, hello.key.digest(), session.address.clone());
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
    session.admitted.get_or_init(OnceLock::new);
    session.seat.iter().for_each(Seat::admit);
    peer.set_limits(Options::default().max_frame_bytes, SEND_QUEUE_BYTES);
    session.let_in.notify_one();
    session.tell(Event::Opened(id, peer)).await;
}

async fn forward(session: Arc<Session>, Request { message, responder }: Request) {
    let Some(name) = session.admitted.get() else { return responder.peer().close() };
    match ToMaster::decode(&message) {
        Ok(message) => {
            if let ToMaster::Register(register) = &message {
                let name = name.get_or_init(|| register.profile.name.clone());
                tracing::info!(
                    "worker {} at {} registers with {} slots",
                    name.escape_debug(),
                    session.address,
                    register.profile.slots
                );
            }
            session.tell(Event::Message(session.id, message)).await;
        }
        Err(error) => {
            tracing::warn!("cannot understand the worker at {}: {error}", session.address);
            responder.peer().close();
        }
    }
}

async fn file_call(session: Arc<Session>, Request { message, responder }: Request) {
    if session.admitted.get().is_none() {
        return responder.peer().close();
    }
    let handle = &session.handle;
    let answer = async {
        anyhow::Ok(match message.type_code {
            codes::BLOB_GET => match handle.blob_piece(from_json(&message.body)?).await {
                Err(Error::NotFound(_)) => Default::default(),
                piece => piece?,
            },
            codes::BLOB_PUT => to_json(
                &handle.take_chunk(&mut *session.drafts.lock().await, BlobChunk::decode(message)?).await?,
            ),
            _ => to_json(&handle.fates(from_json(&message.body)?).await?),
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
    let _turn = session.log_turn.lock().await;
    let run = chunk.id.run;
    match session.handle.shared.vault.write_log(chunk).await {
        Ok(length) => {
            responder.reply(to_json(&length));
            session.handle.shared.watchers.log_grew(run);
        }
        Err(error) => responder.refuse(error),
    }
}
