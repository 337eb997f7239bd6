//! Workers' connections, from the handshake to the close.

use super::join_tokens::JoinTokens;
use crate::Error;
use crate::driver::{EngineClient, Event, Grants, Watchers};
use crate::objects::{Blobs, Drafts, ObjectStore};
use crate::storage::Storage;
use finback_core::RunState;
use finback_core::{AttemptId, WorkerId};
use finback_engine::{RunRecord, Served, SessionId};
use finback_protocol::{BlobChunk, LogChunk, Notification, codes, from_json, to_json};
use finback_rpc::{Connection, Message, Options, Peer, Permit, Processors, Request};
use finback_store::Reader;
use finback_wire::Fate;
use finback_wire::{
    BlobRequest, FateQuestion, Hello, LiveLogTimes, Refusal, Report, SMALL_ARCHIVE_BYTES, ToMaster, Versions,
};
use futures_util::future::OptionFuture;
use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::sync::oneshot;
use tokio::sync::{Mutex, Notify};

const STRANGER_FRAME_BYTES: usize = 4096;
/// What a worker can be sent is bounded by its slots; this only has to be above that.
const SEND_QUEUE_BYTES: usize = 1 << 30;
const MAX_CHUNKS_AT_ONCE: usize = 8;
/// A worker has no more logs under way than slots, so more are abandoned ones.
const MAX_OPEN_LOGS: usize = 8192;
const LOCAL_PIPE_BYTES: usize = 256 << 10;

static PROCESSORS: LazyLock<Processors<Arc<Session>>> = LazyLock::new(|| {
    let processors = Processors::new()
        .ordered(codes::HELLO, hello)
        .ordered(codes::LOG_TIMES, log_times)
        .ordered(codes::KEY_PATH, key_path)
        .concurrent(codes::LOG_CHUNK, MAX_CHUNKS_AT_ONCE, log_chunk);
    let processors = [codes::BLOB_GET, codes::BLOB_PUT, codes::RUN_FATES]
        .into_iter()
        .fold(processors, |all, code| all.concurrent(code, MAX_CHUNKS_AT_ONCE, file_call));
    codes::TO_MASTER.into_iter().fold(processors, |all, code| all.ordered(code, forward))
});

/// What the sessions of one leader share.
pub struct Sessions {
    pub engine: EngineClient,
    pub storage: Arc<Storage>,
    pub objects: ObjectStore,
    pub blobs: Blobs,
    pub watchers: Watchers,
    /// Where the cluster's key is, which no task may be able to read once there are several projects.
    pub key_path: PathBuf,
    /// `None` if the master takes only the worker in its own process.
    pub join_tokens: Option<Arc<JoinTokens>>,
    /// How long finished runs are kept.
    pub retention: Duration,
}

impl Sessions {
    /// Serves a worker until its connection ends, or the master stops, or the worker takes too long to be let in.
    pub async fn serve(
        self: Arc<Self>,
        id: SessionId,
        stream: impl AsyncRead + AsyncWrite,
        address: String,
        permit: Permit,
    ) {
        let session = Session::new(id, &self, address, Some(permit));
        tokio::select! {
            () = session.clone().serve(stream) => {}
            () = self.engine.stopped() => {}
            Some(()) = OptionFuture::from(session.permit.as_ref().map(Permit::evicted)) => {}
        }
        session.tell(Event::Closed(id)).await;
    }

    pub fn connect_local(self: &Arc<Self>) -> DuplexStream {
        let (near, far) = tokio::io::duplex(LOCAL_PIPE_BYTES);
        let session = Session::new(next_session_id(), self, "this process".into(), None);
        tokio::spawn(async move {
            session.clone().serve(near).await;
            session.tell(Event::Closed(session.id)).await;
        });
        far
    }

    /// Tells a worker what has become of runs, so that it knows when to delete their files.
    async fn fates(&self, FateQuestion { runs, worker, removed }: FateQuestion) -> Result<Vec<Fate>, Error> {
        if !removed.is_empty() {
            self.storage.write(move |store| store.forget_folders(&removed, &worker)).await?;
        }
        let retention = self.retention;
        let fate = move |record: Option<RunRecord>| match record {
            Some(ref record @ RunRecord { state: RunState::Succeeded, finished_at: Some(end), .. })
                if !record.is_open() =>
            {
                Fate::Succeeded {
                    ago: jiff::Timestamp::now().duration_since(end).try_into().unwrap_or_default(),
                }
            }
            Some(_) => Fate::Kept,
            None => Fate::Unknown { retention },
        };
        let read =
            move |reader: &Reader| runs.into_iter().map(|run| Ok(fate(reader.run_record(run)?))).collect();
        self.storage.read(read).await
    }
}

struct Session {
    id: SessionId,
    master: Arc<Sessions>,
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
    fn new(id: SessionId, master: &Arc<Sessions>, address: String, permit: Option<Permit>) -> Arc<Self> {
        Arc::new(Self {
            id,
            master: master.clone(),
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
        self.master.objects.live_times.closed(self.id);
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

    /// Keeps the worker told of all masters, so that it finds the next leader.
    async fn tell_of_masters(&self, peer: Peer) -> Infallible {
        self.let_in.notified().await;
        let master = &self.master;
        if let Some(mut token) = master
            .join_tokens
            .as_ref()
            .filter(|_| master.storage.lease.is_some())
            .map(|join_tokens| join_tokens.token.subscribe())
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
            || self.master.engine.query(move |engine, _| engine.is_held_by(worker, id)).await?
        {
            return Ok(true);
        }
        // The end of a log may follow its result, and an attempt that was given up may still have one.
        self.master.storage.read(move |reader| Ok(reader.worker_of(id)? == Some(worker))).await
    }

    /// Whether the log that comes with a report may be stored. A repeated report's log is stored already.
    async fn may_store_small_log(&self, id: AttemptId) -> Result<bool, Error> {
        if self.grants.has_attempt(id) {
            return Ok(true);
        }
        let is_stored = self.master.storage.read(move |reader| Ok(reader.small_log(id)?.is_some())).await?;
        Ok(!is_stored && self.was_given(id).await?)
    }

    /// Knowing an archive's hash gives no right to it, so the worker must have sent its bytes.
    fn has_shown_artifacts(&self, report: &Report) -> bool {
        match (report.artifacts, &report.archive[..]) {
            (None, _) => true,
            (Some(blob), []) => self.grants.has_uploaded(blob),
            (Some(blob), bytes) => {
                bytes.len() as u64 <= SMALL_ARCHIVE_BYTES
                    && finback_files::hash_of(bytes).is_ok_and(|found| found == blob)
            }
        }
    }

    async fn tell(&self, event: Event) {
        self.master.engine.tell(event).await;
    }
}

pub fn next_session_id() -> SessionId {
    static OPENED: AtomicU64 = AtomicU64::new(0);
    SessionId(OPENED.fetch_add(1, Ordering::Relaxed))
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
    let joins_for = match (&session.permit, &session.master.join_tokens) {
        (None, _) => Some(Served::All),
        (Some(_), join_tokens) => {
            join_tokens.as_ref().and_then(|it| it.verify(&hello.join_secret, hello.projects))
        }
    };
    let id = session.id;
    let key = hello.key.digest();
    let address = session.address.clone();
    let (verdict, known) = oneshot::channel();
    session.tell(Event::Hello { session: id, key, joins_for, address, verdict }).await;
    let Ok(known) = known.await else { return };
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
    if let ToMaster::Report(report) = &message
        && report.spooled_bytes() > 0
    {
        session.master.objects.live_times.reported(report.id);
    }
    if let ToMaster::Report(report) = &mut message
        && !session.has_shown_artifacts(report)
    {
        report.artifacts = None;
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

async fn key_path(session: Arc<Session>, Request { responder, .. }: Request) {
    if session.admitted.get().is_none() {
        return responder.peer().close();
    }
    responder.reply(session.master.key_path.as_os_str().as_encoded_bytes().to_vec());
}

async fn log_times(session: Arc<Session>, Request { message, responder }: Request) {
    let Ok(LiveLogTimes { id, times }) = from_json(&message.body) else { return responder.peer().close() };
    let Some(&worker) = session.admitted.get() else { return responder.peer().close() };
    let master = &session.master;
    let is_held = async || master.engine.query(move |engine, _| engine.is_held_by(worker, id)).await;
    if session.grants.has_attempt(id) || is_held().await.unwrap_or_default() {
        master.objects.live_times.add(session.id, id, times);
    }
}

async fn file_call(session: Arc<Session>, Request { message, responder }: Request) {
    if session.admitted.get().is_none() {
        return responder.peer().close();
    }
    let master = &session.master;
    let answer = async {
        anyhow::Ok(match message.type_code {
            codes::BLOB_GET => {
                let request: BlobRequest = from_json(&message.body)?;
                // The answer is that for a blob which the master lacks, so it tells nothing.
                if !session.grants.has_blob(request.id) {
                    return Ok(Default::default());
                }
                match master.blobs.read_piece(request).await {
                    Err(Error::NotFound(_)) => Default::default(),
                    piece => piece?,
                }
            }
            codes::BLOB_PUT => to_json(
                &master
                    .blobs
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
                to_json(&master.fates(question).await?)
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
    match session.master.objects.write_log(chunk).await {
        Ok(length) => {
            responder.reply(to_json(&length));
            session.master.watchers.log_grew(run);
        }
        Err(error) => responder.refuse(error),
    }
}
