//! Dialling the master, being let in, and dialling again.

use super::Event;
use anyhow::Context;
use finback_protocol::wire::{Hello, Refusal, ToWorker, Versions, codes, from_json, to_json};
use finback_protocol::{JoinToken, Secret};
use finback_rpc::{Backoff, Closed, Connection, Message, Options, Processors, Request, tls};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

const DIAL_DEADLINE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Until a master has named its heartbeat interval, which then takes this place.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Room for the reports of every attempt that a worker can hold. Logs have a far smaller window of their own.
const SEND_QUEUE_BYTES: usize = 256 << 20;

pub enum MasterAddress {
    /// `addresses`, if any, are tried in turn in place of the token's.
    Remote { token: TokenSource, addresses: Vec<String> },
    /// A master in this process, which asks for no join secret.
    Local(Box<dyn Fn() -> DuplexStream + Send + Sync>),
}

pub enum TokenSource {
    Given(JoinToken),
    /// Read anew for each try, so that a replaced file takes effect without a restart.
    File(PathBuf),
}

/// Why the worker gave up on joining.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("the master refused this worker: {0}")]
    Refused(Refusal),
    #[error(
        "{0} is not the master that issued this join token; check the address, or copy its current `join-token`"
    )]
    WrongMaster(String),
}

impl TokenSource {
    fn read(&self) -> anyhow::Result<JoinToken> {
        match self {
            Self::Given(token) => Ok(token.clone()),
            Self::File(path) => {
                let read = || std::fs::read_to_string(path)?.parse().map_err(anyhow::Error::msg);
                read().with_context(|| format!("cannot use the join file {}", path.display()))
            }
        }
    }
}

enum Failure {
    Fatal(anyhow::Error),
    /// A mistake at start-up, but later more likely to pass.
    FatalAtFirst(anyhow::Error),
    Passing(String),
}

#[derive(Clone)]
struct Link {
    events: mpsc::Sender<Event>,
    heartbeat_millis: Arc<AtomicU64>,
}

pub(super) async fn maintain(master: MasterAddress, key: Secret, events: mpsc::Sender<Event>) {
    let link = Link { events, heartbeat_millis: Arc::new((LONGEST_PAUSE.as_millis() as u64).into()) };
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
    let (mut has_joined, mut last_fault) = (false, String::new());
    for round in 0.. {
        let began = Instant::now();
        let fault = match link.dial(&master, &key, round).await {
            Ok(closed) => {
                has_joined = true;
                let longest =
                    Duration::from_millis(link.heartbeat_millis.load(Ordering::Relaxed)).min(LONGEST_PAUSE);
                if began.elapsed() > longest / 4 || round == 0 {
                    backoff = Backoff::new(FIRST_PAUSE, longest);
                }
                last_fault.clear();
                format!("lost the master ({closed})")
            }
            Err(Failure::FatalAtFirst(error)) if has_joined => format!("{error:#}"),
            Err(Failure::Fatal(error) | Failure::FatalAtFirst(error)) => {
                return drop(link.events.send(Event::Fatal(error)).await);
            }
            Err(Failure::Passing(fault)) => fault,
        };
        backoff.wait().await;
        if fault != last_fault {
            tracing::warn!("{fault}; tasks run on, and the worker keeps trying");
            last_fault = fault;
        }
    }
}

impl Link {
    /// Returns when a connection that the master had let in has ended.
    async fn dial(&self, master: &MasterAddress, key: &Secret, round: usize) -> Result<Closed, Failure> {
        let hello = |join_secret| Hello { versions: Versions::ours(), key: key.clone(), join_secret };
        let (token, addresses) = match master {
            MasterAddress::Remote { token, addresses } => {
                (token.read().map_err(Failure::FatalAtFirst)?, addresses)
            }
            MasterAddress::Local(connect) => return self.converse(connect(), hello(Secret::random())).await,
        };
        let address = addresses.get(round % addresses.len().max(1)).unwrap_or(&token.address);
        let unreachable = |cause: &dyn std::fmt::Display| {
            Failure::Passing(format!("cannot reach the master at {address}: {cause}"))
        };
        match timeout(DIAL_DEADLINE, tls::connect(address, token.pin)).await {
            Ok(Ok(stream)) => self.converse(stream, hello(token.secret)).await,
            Ok(Err(tls::ConnectError::WrongServer(_))) => {
                Err(Failure::FatalAtFirst(JoinError::WrongMaster(address.clone()).into()))
            }
            Ok(Err(error)) => Err(unreachable(&error)),
            Err(_) => Err(unreachable(&"no answer")),
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite, hello: Hello) -> Result<Closed, Failure> {
        let connection =
            Connection::new(stream, Options { send_queue_bytes: SEND_QUEUE_BYTES, ..Options::default() });
        let peer = connection.peer();
        let processors = codes::TO_WORKER
            .into_iter()
            .fold(Processors::new(), |all, code| all.ordered(code, Self::forward));
        let mut serving = pin!(connection.serve(processors, self.clone()));
        let mut calling = pin!(peer.call(Message::new(codes::HELLO, to_json(&hello)), DIAL_DEADLINE));
        // A refusal arrives together with the close, and is then waiting in the call.
        let (reply, closed) = tokio::select! {
            reply = &mut calling => (reply, None),
            closed = &mut serving => (calling.await, Some(closed)),
        };
        let no_answer = |cause: &dyn std::fmt::Display| {
            Failure::Passing(format!("the master did not let this worker in: {cause}"))
        };
        let verdict: Result<u32, Refusal> =
            from_json(&reply.map_err(|error| no_answer(&error))?).map_err(|error| no_answer(&error))?;
        verdict.map_err(|refusal| Failure::Fatal(JoinError::Refused(refusal).into()))?;
        if let Some(closed) = closed {
            return Ok(closed);
        }
        let _ = self.events.send(Event::MasterConnected(peer.clone())).await;
        let closed = serving.await;
        let _ = self.events.send(Event::MasterClosed).await;
        Ok(closed)
    }

    async fn forward(self, Request { message, responder }: Request) {
        match ToWorker::decode(&message) {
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
