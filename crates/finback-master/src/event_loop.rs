//! Drain the waiting events, let the engine decide, commit, and only then send.
//!
//! While one commit is under way the next batch builds up, so a slower disk makes larger batches, and
//! heartbeats are answered all along.

use crate::grants::Grants;
use crate::{Error, Handle};
use finback_core::time::Tick;
use finback_engine::{Batch, Changes, Edit, Engine, Immediate, Lookup, Now, SessionId};
use finback_protocol::Notification;
use finback_rpc::Peer;
use finback_wire::{ToMaster, ToWorker};
use futures_util::future::{BoxFuture, OptionFuture};
use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, LazyLock, PoisonError};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

const HUGE_RUN_TASKS: u32 = 10_000;
const EVENT_QUEUE: usize = 1024;
/// One request can take long, as a cancel of a huge run does. After this, the next waits until workers have been heard.
const REQUEST_TIME_PER_TURN: Duration = Duration::from_millis(10);
const RETRY_COMMIT_AFTER: Duration = Duration::from_millis(250);

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Now {
    Now { tick: Tick(STARTED.elapsed()), wall: jiff::Timestamp::now() }
}

pub struct Senders {
    pub events: mpsc::Sender<Event>,
    pub requests: mpsc::Sender<Request>,
}

/// Workers' events have a queue of their own, so that they never wait behind a pile of requests.
pub struct Inbox {
    events: mpsc::Receiver<Event>,
    requests: mpsc::Receiver<Request>,
}

pub fn channels() -> (Senders, Inbox) {
    let (event_sender, events) = mpsc::channel(EVENT_QUEUE);
    let (request_sender, requests) = mpsc::channel(EVENT_QUEUE);
    (Senders { events: event_sender, requests: request_sender }, Inbox { events, requests })
}

type Work = Box<dyn FnOnce(&mut Engine, Now) + Send>;
type Waiter = oneshot::Sender<Result<(), Error>>;

pub enum Event {
    Opened(SessionId, Peer, Grants),
    Message(SessionId, ToMaster),
    Closed(SessionId),
}

pub struct Request {
    pub work: Work,
    /// It hears when the work's effects are stored.
    pub waiter: Option<Waiter>,
}

/// A batch on its way to disk, with all that waits for it.
struct Pending {
    changes: Arc<Changes>,
    messages: Vec<(SessionId, ToWorker)>,
    lookups: Vec<Lookup>,
    waiters: Vec<Waiter>,
}

pub struct EventLoop {
    engine: Engine,
    handle: Handle,
    peers: HashMap<SessionId, (Peer, Grants)>,
    /// For the next batch.
    waiters: Vec<Waiter>,
    pending: Option<Pending>,
    commit: Option<BoxFuture<'static, Result<(), Error>>>,
    /// Why the pending batch could not be stored. It is tried until it can.
    fault: Option<String>,
}

impl EventLoop {
    pub fn new(engine: Engine, handle: Handle) -> Self {
        Self {
            engine,
            handle,
            peers: HashMap::new(),
            waiters: Vec::new(),
            pending: None,
            commit: None,
            fault: None,
        }
    }

    pub async fn run(mut self, Inbox { mut events, mut requests }: Inbox) {
        let mut alarm = pin!(sleep(Duration::ZERO));
        let mut arrived = Vec::new();
        loop {
            let mut request = None;
            tokio::select! {
                biased;
                Some(outcome) = OptionFuture::from(self.commit.as_mut()) => self.committed(outcome),
                _ = events.recv_many(&mut arrived, EVENT_QUEUE) => {}
                first = requests.recv() => request = first,
                () = &mut alarm => alarm.set(sleep(Duration::MAX)),
            }
            let now = now();
            for event in arrived.drain(..) {
                self.handle(event, now);
            }
            let began = Instant::now();
            while let Some(next) = request.take().or_else(|| requests.try_recv().ok()) {
                self.serve(next, now);
                if began.elapsed() > REQUEST_TIME_PER_TURN {
                    break;
                }
            }
            self.engine.tick(now);
            // A heartbeat's reply renews leases, which only the leader may do.
            if self.handle.shared.storage.lease.as_ref().is_some_and(|lease| !lease.holds()) {
                return;
            }
            for immediate in self.engine.take_immediate() {
                match immediate {
                    Immediate::Send(session, message) => self.send(session, &message),
                    Immediate::Close(session) => {
                        if let Some((peer, _)) = self.peers.remove(&session) {
                            peer.close();
                        }
                    }
                }
            }
            if self.pending.is_none() {
                self.begin_batch(now);
            }
            // An early alarm is harmless, so it is only ever moved forward in the queue.
            let wake = self.engine.next_wake(now).map(|wake| *STARTED + wake.0);
            if let Some(wake) = wake.filter(|&wake| wake < alarm.deadline()) {
                alarm.as_mut().reset(wake);
            }
            // Connections are read and written on this thread, and only while the loop lets go of it.
            if STARTED.elapsed() - now.tick.0 > REQUEST_TIME_PER_TURN {
                tokio::task::yield_now().await;
            }
        }
    }

    fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Opened(session, peer, grants) => drop(self.peers.insert(session, (peer, grants))),
            Event::Message(session, message) => self.engine.receive(session, message, now),
            Event::Closed(session) => {
                self.peers.remove(&session);
                self.engine.disconnect(session, now);
            }
        }
    }

    fn serve(&mut self, Request { work, waiter }: Request, now: Now) {
        match (&self.fault, waiter) {
            (Some(fault), Some(waiter)) => {
                drop(waiter.send(Err(Error::Unavailable(format!("nothing was changed: {fault}")))));
            }
            (_, waiter) => {
                work(&mut self.engine, now);
                self.waiters.extend(waiter);
            }
        }
    }

    fn begin_batch(&mut self, now: Now) {
        let Batch { changes, messages, lookups } = self.engine.take_batch(now);
        let pending = Pending {
            changes: Arc::new(changes),
            messages,
            lookups,
            waiters: std::mem::take(&mut self.waiters),
        };
        // A former leader would kill and acknowledge attempts that it does not know, so the fence must pass these too.
        let needs_fence = self.handle.shared.storage.lease.is_some() && !pending.messages.is_empty();
        if pending.changes.is_empty() && !needs_fence {
            return self.deliver(pending);
        }
        self.start_commit(pending, None);
    }

    fn start_commit(&mut self, pending: Pending, after: Option<Duration>) {
        let handle = self.handle.clone();
        let changes = pending.changes.clone();
        self.pending = Some(pending);
        self.commit = Some(Box::pin(async move {
            OptionFuture::from(after.map(sleep)).await;
            let began = Instant::now();
            handle.shared.storage.write(move |store| store.commit(&changes)).await?;
            let mut commits = handle.shared.commits.lock().unwrap_or_else(PoisonError::into_inner);
            commits.count += 1;
            commits.time += began.elapsed();
            Ok(())
        }));
    }

    fn committed(&mut self, outcome: Result<(), Error>) {
        self.commit = None;
        let Some(mut pending) = self.pending.take() else { return };
        match outcome.map_err(|error| error.to_string()) {
            Ok(()) => {
                if self.fault.take().is_some() {
                    tracing::info!("the database takes writes again");
                }
                self.deliver(pending);
            }
            Err(fault) => {
                if self.fault.as_ref() != Some(&fault) {
                    tracing::error!("tasks run on, but none starts and no result is taken: {fault}");
                }
                for waiter in pending.waiters.drain(..).chain(self.waiters.drain(..)) {
                    let _ = waiter.send(Err(Error::Unavailable(format!(
                        "this is not stored yet, and takes effect once it is: {fault}"
                    ))));
                }
                self.fault = Some(fault);
                self.start_commit(pending, Some(RETRY_COMMIT_AFTER));
            }
        }
    }

    fn deliver(&mut self, Pending { changes, messages, lookups, waiters }: Pending) {
        for (session, message) in &messages {
            self.send(*session, message);
        }
        for waiter in waiters {
            let _ = waiter.send(Ok(()));
        }
        for change in &changes.runs {
            self.handle.shared.watchers.run_changed(change);
        }
        if !changes.is_empty() {
            self.handle.shared.watchers.committed();
        }
        for lookup in lookups {
            tokio::spawn(self.handle.clone().answer(lookup));
        }
        if changes.edits.iter().any(|edit| matches!(edit, Edit::Alert(_))) {
            self.handle.shared.alert_raised.notify_one();
        }
        // Freeing a huge run's plan takes long enough to delay others.
        if changes
            .runs
            .iter()
            .any(|change| !change.record.is_open() && change.record.counts.total() > HUGE_RUN_TASKS)
        {
            tokio::task::spawn_blocking(move || drop(changes));
        }
    }

    /// A message to a connection that is gone or stuck is not lost: the worker's next registration makes up for it.
    fn send(&self, session: SessionId, message: &ToWorker) {
        let Some((peer, grants)) = self.peers.get(&session) else { return };
        grants.note(message);
        if peer.try_notify(message.encode()).is_err() {
            peer.close();
        }
    }
}
