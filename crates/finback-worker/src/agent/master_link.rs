//! Keeps the agent connected: dials the master, says hello, and dials again whenever the connection ends.

use super::dialling::{
    DIAL_TIMEOUT, DialError, FIRST_PAUSE, JoinError, MAX_PAUSE, MasterAddress, candidates, connect_to_any,
};
use super::driver::Event;
use anyhow::Context;
use finback_core::Secret;
use finback_files::write_private;
use finback_protocol::{Notification, codes, from_json, to_json};
use finback_rpc::{Backoff, Closed, Connection, Message, Options, Peer, Processors, Request};
use finback_wire::{Hello, MAX_MASTERS, PROTOCOL, RecentInputs, Refusal, ToMaster, ToWorker, Versions};
use nix::unistd::{AccessFlags, access};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::Instant;

/// This leaves room for the reports of every attempt that a worker can hold. Logs have a far smaller window of their
/// own.
const SEND_QUEUE_BYTES: usize = 256 << 20;

#[derive(Clone)]
struct MasterConnection {
    events: mpsc::Sender<Event>,
    heartbeat_millis: Arc<AtomicU64>,
    /// The file that holds the addresses that the last leader named, one on each line.
    known_masters: PathBuf,
    recent_inputs: Arc<Mutex<RecentInputs>>,
}

pub(super) async fn maintain(
    master: MasterAddress,
    key: Secret,
    known_masters: PathBuf,
    events: mpsc::Sender<Event>,
) {
    let link = MasterConnection {
        events,
        known_masters,
        recent_inputs: Arc::default(),
        heartbeat_millis: Arc::new((MAX_PAUSE.as_millis() as u64).into()),
    };
    let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE);
    let mut has_joined = false;
    let mut last_fault = String::new();
    for round in 0.. {
        let began = Instant::now();
        let fault = match link.dial(&master, &key).await {
            Ok(closed) => {
                has_joined = true;
                let longest =
                    Duration::from_millis(link.heartbeat_millis.load(Ordering::Relaxed)).min(MAX_PAUSE);
                if began.elapsed() > longest / 4 || round == 0 {
                    backoff = Backoff::new(FIRST_PAUSE, longest);
                }
                last_fault.clear();
                format!("lost the master ({closed})")
            }
            Err(DialError::FatalAtFirst(error)) if has_joined => format!("{error:#}"),
            Err(DialError::Fatal(error) | DialError::FatalAtFirst(error)) => {
                let _ = link.events.send(Event::Fatal(error)).await;
                return;
            }
            Err(DialError::NoLeader(fault)) => {
                backoff.reset();
                fault
            }
            Err(failure) => failure.describe(),
        };
        backoff.wait().await;
        if fault != last_fault {
            tracing::warn!("{fault}; tasks run on, and the worker keeps trying");
            last_fault = fault;
        }
    }
}

impl MasterConnection {
    /// Connects and serves the connection. Returns `Ok` when a connection that the master had let in has ended.
    async fn dial(&self, master: &MasterAddress, key: &Secret) -> Result<Closed, DialError> {
        let hello = |join_secret, projects| Hello {
            versions: Versions::ours(),
            key: key.clone(),
            join_secret,
            projects,
        };
        let (token, addresses) = match master {
            MasterAddress::Remote { token, addresses } => {
                (token.read().map_err(DialError::FatalAtFirst)?, addresses)
            }
            MasterAddress::Local(connect) => {
                return self.run_session(connect(), hello(Secret::random(), Default::default())).await;
            }
        };
        let stream =
            connect_to_any(&candidates(&token, addresses, Some(&self.known_masters)), token.pin).await?;
        self.run_session(stream, hello(token.secret, token.projects)).await
    }

    async fn run_session(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        hello: Hello,
    ) -> Result<Closed, DialError> {
        let connection =
            Connection::new(stream, Options { send_queue_bytes: SEND_QUEUE_BYTES, ..Options::default() });
        let peer = connection.peer();
        let mut processors = Processors::new().ordered(codes::MASTERS, Self::remember_masters);
        for code in codes::TO_WORKER {
            processors = processors.ordered(code, Self::forward);
        }
        let mut serving =
            pin!(connection.serve(processors, Self { recent_inputs: Arc::default(), ..self.clone() }));
        let mut calling = pin!(peer.call(Message::new(codes::HELLO, to_json(&hello)), DIAL_TIMEOUT));
        // A refusal arrives together with the close. If the close is seen first, the call still has the refusal.
        let (reply, closed) = tokio::select! {
            reply = &mut calling => (reply, None),
            closed = &mut serving => (calling.await, Some(closed)),
        };
        let no_answer = |cause: &dyn std::fmt::Display| {
            DialError::Transient(format!("the master did not let this worker in: {cause}"))
        };
        let verdict: Result<u32, Refusal> =
            from_json(&reply.map_err(|error| no_answer(&error))?).map_err(|error| no_answer(&error))?;
        let protocol = verdict.map_err(|refusal| DialError::Fatal(JoinError::Refused(refusal).into()))?;
        // Such a master would drop the archives that come with reports.
        if protocol < PROTOCOL {
            return Err(DialError::Transient("the master is of an earlier release; upgrade it first".into()));
        }
        if let Some(closed) = closed {
            return Ok(closed);
        }
        tokio::select! {
            told = tell_if_master_is_seen(&peer) => told.map_err(|error| no_answer(&error))?,
            closed = &mut serving => return Ok(closed),
        }
        let _ = self.events.send(Event::MasterConnected(peer.clone())).await;
        let closed = serving.await;
        let _ = self.events.send(Event::MasterClosed).await;
        Ok(closed)
    }

    async fn remember_masters(self, Request { message, .. }: Request) {
        let Ok(addresses) = from_json::<Vec<String>>(&message.body) else { return };
        let text =
            addresses.iter().take(MAX_MASTERS).map(|address| format!("{address}\n")).collect::<String>();
        tokio::task::spawn_blocking(move || {
            let is_unchanged = std::fs::read_to_string(&self.known_masters).is_ok_and(|known| known == text);
            if !is_unchanged && let Err(error) = write_private(&self.known_masters, &text) {
                tracing::warn!("cannot note the masters' addresses: {error}");
            }
        });
    }

    fn decode(&self, message: &Message) -> anyhow::Result<ToWorker> {
        let mut message = ToWorker::decode(message)?;
        if let ToWorker::Dispatch(assignment) = &mut message {
            let mut recent = self.recent_inputs.lock().unwrap_or_else(PoisonError::into_inner);
            recent.restore(assignment).context("it refers to inputs that it has not sent")?;
        }
        Ok(message)
    }

    async fn forward(self, Request { message, responder }: Request) {
        match self.decode(&message) {
            Ok(message) => {
                if let ToWorker::Registered(timing) = message {
                    self.heartbeat_millis.store(timing.heartbeat.as_millis() as u64, Ordering::Relaxed);
                }
                let _ = self.events.send(Event::Master(message)).await;
            }
            Err(error) => {
                tracing::warn!("cannot understand the master: {error}");
                responder.peer().close();
            }
        }
    }
}

/// Tasks can read whatever this process can. The master must know if that includes its key, before it gives out any.
async fn tell_if_master_is_seen(peer: &Peer) -> anyhow::Result<()> {
    let path = peer.call(Message::new(codes::KEY_PATH, Vec::new()), DIAL_TIMEOUT).await?;
    if access(OsStr::from_bytes(&path), AccessFlags::R_OK).is_ok() {
        peer.try_notify(ToMaster::SeesMaster.encode())?;
    }
    Ok(())
}
