//! Drain the waiting events, let the engine decide, commit, and only then send.
//!
//! While one commit is under way the next batch builds up, so a slower disk makes larger batches, and
//! heartbeats are answered all along.

use super::grants::Grants;
use super::inbox::{Event, Inbox, QUEUE_LENGTH, Request};
use super::statistics::Statistics;
use super::store_requests;
use super::watchers::Watchers;
use crate::Error;
use crate::clock::{instant_of, now};
use crate::objects::ObjectStore;
use crate::storage::Storage;
use finback_engine::store::{StoreReply, StoreRequest};
use finback_engine::{
    Batch, Changes, CommandError, Edit, Engine, Immediate, Now, Reply, RequestId, SessionId,
};
use finback_protocol::Notification;
use finback_rpc::Peer;
use finback_store::Write;
use finback_wire::{RecentInputs, ToWorker};
use futures_util::future::{BoxFuture, OptionFuture};
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const HUGE_RUN_TASKS: u32 = 10_000;
/// One request can take long, as a cancel of a huge run does. After this, the next waits until workers have been heard.
const REQUEST_TIME_PER_TURN: Duration = Duration::from_millis(10);
const RETRY_COMMIT_AFTER: Duration = Duration::from_millis(250);

pub struct EventLoop {
    engine: Engine,
    storage: Arc<Storage>,
    objects: ObjectStore,
    watchers: Watchers,
    alert_raised: Arc<Notify>,
    statistics: watch::Sender<Statistics>,
    peers: HashMap<SessionId, Link>,
    waiters: HashMap<RequestId, Waiter>,
    request_count: u64,
    store_requests: JoinSet<StoreReply>,
    pending: Option<Pending>,
    /// It gives the time that it took.
    commit: Option<BoxFuture<'static, Result<Duration, Error>>>,
    /// Why the pending batch could not be stored. It is tried until it can.
    fault: Option<String>,
}

/// A worker's connection.
struct Link {
    peer: Peer,
    grants: Grants,
    recent_inputs: RecentInputs,
}

/// Someone who waits for the reply to a command.
struct Waiter {
    sender: oneshot::Sender<Result<Reply, Error>>,
    bypasses_batches: bool,
}

/// A batch on its way to disk. Its changes are shared with the thread that writes them.
struct Pending {
    changes: Arc<Changes>,
    rest: Batch,
}

impl EventLoop {
    pub fn new(
        engine: Engine,
        storage: Arc<Storage>,
        objects: ObjectStore,
        watchers: Watchers,
        alert_raised: Arc<Notify>,
        statistics: watch::Sender<Statistics>,
    ) -> Self {
        Self {
            engine,
            storage,
            objects,
            watchers,
            alert_raised,
            statistics,
            peers: HashMap::new(),
            waiters: HashMap::new(),
            request_count: 0,
            store_requests: JoinSet::new(),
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
            let mut store_reply = None;
            let mut commit = None;
            tokio::select! {
                biased;
                Some(outcome) = OptionFuture::from(self.commit.as_mut()) => commit = Some(outcome),
                _ = events.recv_many(&mut arrived, QUEUE_LENGTH) => {}
                Some(first) = self.store_requests.join_next() => store_reply = Some(first),
                first = requests.recv() => request = first,
                () = &mut alarm => alarm.set(sleep(Duration::MAX)),
            }
            let began = Instant::now();
            if let Some(outcome) = commit {
                self.committed(outcome);
            }
            let now = now();
            for event in arrived.drain(..) {
                self.handle(event, now);
            }
            self.serve_some(store_reply.and_then(Result::ok), request, &mut requests, now);
            self.engine.tick(now);
            // A heartbeat's reply renews leases, which only the leader may do.
            if self.storage.lease.as_ref().is_some_and(|lease| !lease.holds()) {
                return;
            }
            self.carry_out_immediates();
            if self.pending.is_none() {
                self.begin_batch(now);
            }
            // An early alarm is harmless, so it is only ever moved forward in the queue.
            if let Some(wake) =
                self.engine.next_wake(now).map(instant_of).filter(|&wake| wake < alarm.deadline())
            {
                alarm.as_mut().reset(wake);
            }
            let took = began.elapsed();
            self.statistics.send_modify(|statistics| statistics.note_turn(took, began));
            // Connections are read and written on this thread, and only while the loop lets go of it.
            if took > REQUEST_TIME_PER_TURN {
                tokio::task::yield_now().await;
            }
        }
    }

    fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Hello { session, key, joins_for, address, verdict } => {
                let _ = verdict.send(self.engine.connect(session, key, joins_for, address));
            }
            Event::Opened(session, peer, grants) => {
                self.peers.insert(session, Link { peer, grants, recent_inputs: RecentInputs::default() });
            }
            Event::Message(session, message) => self.engine.receive(session, message, now),
            Event::Closed(session) => {
                self.peers.remove(&session);
                self.engine.disconnect(session, now);
            }
        }
    }

    /// Takes the store's replies and the requests by turns, until there are no more or their time is up.
    fn serve_some(
        &mut self,
        mut first_reply: Option<StoreReply>,
        mut first_request: Option<Request>,
        requests: &mut tokio::sync::mpsc::Receiver<Request>,
        now: Now,
    ) {
        let began = Instant::now();
        loop {
            let reply = first_reply.take().or_else(|| self.store_requests.try_join_next()?.ok());
            let request = first_request.take().or_else(|| requests.try_recv().ok());
            let is_idle = reply.is_none() && request.is_none();
            if let Some(reply) = reply {
                self.engine.store_replied(reply, now);
            }
            if let Some(request) = request {
                self.serve(request, now);
            }
            if is_idle || began.elapsed() > REQUEST_TIME_PER_TURN {
                return;
            }
        }
    }

    fn serve(&mut self, request: Request, now: Now) {
        match (request, &self.fault) {
            (Request::Query(query), _) => query(&self.engine, now),
            (Request::Command(_, sender), Some(fault)) => {
                let _ = sender.send(Err(Error::Unavailable(format!("nothing was changed: {fault}"))));
            }
            (Request::Command(command, sender), None) => {
                self.request_count += 1;
                let id = RequestId(self.request_count);
                self.waiters.insert(id, Waiter { sender, bypasses_batches: command.bypasses_batches() });
                self.engine.execute(id, command, now);
            }
        }
    }

    fn carry_out_immediates(&mut self) {
        for immediate in self.engine.take_immediate() {
            match immediate {
                Immediate::Send(session, message) => self.send(session, message),
                Immediate::Close(session) => {
                    if let Some(link) = self.peers.remove(&session) {
                        link.peer.close();
                    }
                }
                Immediate::Reply(request, reply) => self.reply(request, reply),
                Immediate::Store(request) => self.ask_store(request),
            }
        }
    }

    fn begin_batch(&mut self, now: Now) {
        let mut rest = self.engine.take_batch(now);
        let pending = Pending { changes: Arc::new(std::mem::take(&mut rest.changes)), rest };
        // A former leader would kill and acknowledge attempts that it does not know, so the fence must pass these too.
        let needs_fence = self.storage.lease.is_some() && !pending.rest.messages.is_empty();
        if pending.changes.is_empty() && !needs_fence {
            return self.deliver(pending);
        }
        self.start_commit(pending, None);
    }

    fn start_commit(&mut self, pending: Pending, after: Option<Duration>) {
        let storage = self.storage.clone();
        let changes = pending.changes.clone();
        self.pending = Some(pending);
        self.commit = Some(Box::pin(async move {
            OptionFuture::from(after.map(sleep)).await;
            let began = Instant::now();
            storage.write_along(Write::Changes(changes)).await?;
            Ok(began.elapsed())
        }));
    }

    fn committed(&mut self, outcome: Result<Duration, Error>) {
        self.commit = None;
        let Some(pending) = self.pending.take() else { return };
        match outcome.map_err(|error| error.to_string()) {
            Ok(took) => {
                self.statistics.send_modify(|statistics| {
                    statistics.commits += 1;
                    statistics.commit_time += took;
                });
                if self.fault.take().is_some() {
                    tracing::info!("the database takes writes again");
                }
                self.deliver(pending);
            }
            Err(fault) => {
                if self.fault.as_ref() != Some(&fault) {
                    tracing::error!("tasks run on, but none starts and no result is taken: {fault}");
                }
                for (_, waiter) in self.waiters.extract_if(|_, waiter| !waiter.bypasses_batches) {
                    let error = format!("this is not stored yet, and may take effect once it is: {fault}");
                    let _ = waiter.sender.send(Err(Error::OutcomeUnknown(error)));
                }
                self.fault = Some(fault);
                self.start_commit(pending, Some(RETRY_COMMIT_AFTER));
            }
        }
    }

    /// Acts on a batch whose changes are on disk.
    fn deliver(&mut self, Pending { changes, rest }: Pending) {
        for (session, message) in rest.messages {
            self.send(session, message);
        }
        for (request, reply) in rest.replies {
            self.reply(request, reply);
        }
        for request in rest.store_requests {
            self.ask_store(request);
        }
        for change in &changes.runs {
            self.watchers.run_changed(change);
        }
        if !changes.is_empty() {
            self.watchers.committed();
        }
        if changes.edits.iter().any(|edit| matches!(edit, Edit::Alert(_))) {
            self.alert_raised.notify_one();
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

    fn reply(&mut self, request: RequestId, reply: Result<Reply, CommandError>) {
        if let Some(waiter) = self.waiters.remove(&request) {
            let _ = waiter.sender.send(reply.map_err(Error::from));
        }
    }

    fn ask_store(&mut self, request: StoreRequest) {
        self.store_requests.spawn(store_requests::serve(self.storage.clone(), self.objects.clone(), request));
    }

    /// A message to a connection that is gone or stuck is not lost: the worker's next registration makes up for it.
    fn send(&mut self, session: SessionId, mut message: ToWorker) {
        let Some(Link { peer, grants, recent_inputs }) = self.peers.get_mut(&session) else { return };
        grants.note(&message);
        match &mut message {
            ToWorker::Dispatch(assignment) => recent_inputs.shorten(assignment),
            // This frees the lists of a worker that has become idle.
            ToWorker::HeartbeatReply(_) if !grants.has_any_attempt() => {
                *recent_inputs = RecentInputs::default();
            }
            _ => {}
        }
        if peer.try_notify(message.encode()).is_err() {
            peer.close();
        }
    }
}
