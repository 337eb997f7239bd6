//! The master process: the real engine under a driver that follows its documented calling order.

use crate::Time;
use crate::disk::LogFile;
use crate::network::{ConnectionId, Down, Up};
use crate::projects::served_by;
use crate::world::Shared;
use finback_core::Digest;
use finback_core::time::Tick;
use finback_engine::store::{StoreFault, StoreReply, StoreRequest, load_open_run};
use finback_engine::{
    Batch, Command, CommandError, Config, Engine, Immediate, LeaderLease, Now, Reply, RequestId, SessionId,
};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

/// The wall-clock time at which every simulation starts, 20 s before a full hour.
pub const BEGINNING: Timestamp = Timestamp::constant(1_799_999_980, 0);

pub struct Master {
    pub engine: Engine,
    started: Time,
    pub wall_offset: SignedDuration,
    pub frozen_until: Time,
    /// No commit ends before this time, as with a full disk or a locked database.
    pub disk_stuck_until: Time,
    /// No renewal of the lease reaches the database before this time.
    pub cut_off_until: Time,
    pub epoch: u64,
    /// The leader's lease and the time to renew it. A cluster with a single master has none.
    lease: Option<(LeaderLease, Time)>,
    /// Whether this master has found that it no longer leads.
    pub is_deposed: bool,
    /// The batch that is being committed, and the time when the commit ends.
    committing: Option<(Time, Batch)>,
    /// The replies that the store has worked out, each with the time when it reaches the engine.
    store_replies: Vec<(Time, StoreReply)>,
    /// The commands that have no reply yet.
    requests: BTreeMap<RequestId, Command>,
    request_count: u64,
    wake: Option<Time>,
}

pub fn key_of(machine: usize) -> Digest {
    Digest([machine as u8 + 1; 32])
}

fn clock(now: Time, started: Time, wall_offset: SignedDuration) -> Now {
    let wall = BEGINNING + wall_offset + now;
    Now { tick: Tick(now - started), wall }
}

impl Master {
    pub fn start(config: Config, shared: &mut Shared) -> Self {
        let wall_offset = SignedDuration::ZERO;
        let now = clock(shared.now, shared.now, wall_offset);
        let mut engine = Engine::new(config, shared.rng.bits(), shared.disk.store.recover(), now);
        for id in shared.disk.store.open_runs() {
            engine.adopt(load_open_run(&shared.disk.store, id, now).expect("a stored run"));
        }
        shared.disk.epoch += 1;
        let mut lease = None;
        if let Some(expiry) = &mut shared.disk.lead_expires_at {
            *expiry = shared.now + LeaderLease::LENGTH;
            engine.take_over(now);
            shared.checker.count("takeovers");
            lease = Some((LeaderLease::begin(now.tick), shared.now + LeaderLease::RENEW_EVERY));
            shared.disk.forget_unsynced_logs();
        }
        Self {
            engine,
            started: shared.now,
            wall_offset,
            frozen_until: Time::ZERO,
            disk_stuck_until: Time::ZERO,
            cut_off_until: Time::ZERO,
            epoch: shared.disk.epoch,
            lease,
            is_deposed: false,
            committing: None,
            store_replies: Vec::new(),
            requests: BTreeMap::new(),
            request_count: 0,
            wake: Some(shared.now),
        }
    }

    pub fn now(&self, shared: &Shared) -> Now {
        clock(shared.now, self.started, self.wall_offset)
    }

    pub fn crash(self, power_cut: bool, shared: &mut Shared) {
        // A commit that was under way may or may not have reached the disk.
        if let Some((_, batch)) = &self.committing
            && shared.rng.one_in(2)
            && self.may_write(shared)
        {
            shared.checker.commit(&batch.changes, &mut shared.disk);
        }
        for id in self.connections(shared) {
            shared.network.close_master_end(id, !power_cut, shared.now, &mut shared.rng);
        }
        if power_cut && self.lease.is_none() {
            shared.disk.forget_unsynced_logs();
        }
    }

    pub fn execute(&mut self, command: Command, shared: &Shared) {
        self.request_count += 1;
        let request = RequestId(self.request_count);
        self.requests.insert(request, command.clone());
        self.engine.execute(request, command, self.now(shared));
    }

    /// The next time at which the master has something to do.
    pub fn due(&self, shared: &Shared) -> Option<Time> {
        let listening =
            shared.network.connections.values().filter(|it| it.master_listens && it.epoch == self.epoch);
        let commit = self.committing.as_ref().map(|&(at, _)| at.max(self.disk_stuck_until));
        listening
            .filter_map(|connection| connection.up.due())
            .chain(commit)
            .chain(self.wake)
            .chain(self.store_replies.iter().map(|&(at, _)| at))
            .chain(self.lease.map(|(_, renew_at)| renew_at))
            .min()
            .map(|at| at.max(self.frozen_until))
    }

    pub fn step(&mut self, shared: &mut Shared) {
        let now = self.now(shared);
        self.renew(now, shared);
        if self.is_deposed {
            return;
        }
        if let Some((_, batch)) =
            self.committing.take_if(|(at, _)| self.disk_stuck_until.max(*at) <= shared.now)
        {
            if !self.may_write(shared) {
                self.is_deposed = true;
                shared.checker.count("fenced commits");
                return;
            }
            shared.checker.commit(&batch.changes, &mut shared.disk);
            self.send(batch, shared);
        }
        // A master that wakes may see its timers before its sockets.
        if !shared.rng.one_in(10) {
            for id in self.connections(shared) {
                self.read(id, now, shared);
            }
        }
        for (_, reply) in self.store_replies.extract_if(.., |(at, _)| *at <= shared.now) {
            self.engine.store_replied(reply, now);
        }
        self.engine.tick(now);
        for immediate in self.engine.take_immediate() {
            match immediate {
                Immediate::Send(session, message) => shared.network.send_down(
                    ConnectionId(session.0),
                    Down::Message(message),
                    shared.now,
                    &mut shared.rng,
                ),
                Immediate::Reply(request, reply) => {
                    self.note_reply(request, &reply, shared);
                    if let Ok(reply) = &reply {
                        crate::users::note_answer(reply, shared);
                    }
                }
                Immediate::Store(request) => self.ask_store(request, shared),
                Immediate::Close(session) => shared.network.close_master_end(
                    ConnectionId(session.0),
                    true,
                    shared.now,
                    &mut shared.rng,
                ),
            }
        }
        if self.committing.is_none() {
            let batch = self.engine.take_batch(now);
            // A command may take effect even if the master dies before it replies.
            for (request, reply) in &batch.replies {
                self.note_reply(*request, reply, shared);
            }
            // With several masters, even a batch of only messages must pass the fence before it is sent.
            let needs_commit =
                !batch.changes.is_empty() || (self.lease.is_some() && !batch.messages.is_empty());
            if needs_commit {
                self.committing = Some((shared.now + shared.rng.millis(0.1, 15.0), batch));
            } else {
                self.send(batch, shared);
            }
        }
        self.wake = self.engine.next_wake(now).map(|wake| self.started + wake.0);
    }

    pub fn is_idle(&self) -> bool {
        self.committing.is_none() && self.store_replies.is_empty() && self.requests.is_empty()
    }

    fn may_write(&self, shared: &Shared) -> bool {
        self.epoch == shared.disk.epoch
    }

    fn connections(&self, shared: &Shared) -> Vec<ConnectionId> {
        let own = shared.network.connections.iter().filter(|(_, connection)| connection.epoch == self.epoch);
        own.map(|(&id, _)| id).collect()
    }

    fn renew(&mut self, now: Now, shared: &mut Shared) {
        let may_write = self.may_write(shared);
        let Some((lease, renew_at)) = &mut self.lease else { return };
        if *renew_at <= shared.now {
            *renew_at = shared.now + LeaderLease::RENEW_EVERY;
            if self.cut_off_until <= shared.now && lease.holds(now.tick) {
                if may_write {
                    shared.disk.lead_expires_at = Some(shared.now + LeaderLease::LENGTH);
                    lease.confirm(now.tick, now.tick);
                } else {
                    lease.end();
                }
            }
        }
        self.is_deposed |= !lease.holds(now.tick);
    }

    fn read(&mut self, id: ConnectionId, now: Now, shared: &mut Shared) {
        let session = SessionId(id.0);
        while let Some(connection) =
            shared.network.connections.get_mut(&id).filter(|connection| connection.master_listens)
        {
            let reply = match connection.up.pop(shared.now) {
                None => return,
                Some(Up::Hello) => {
                    self.engine
                        .connect(
                            session,
                            key_of(connection.machine),
                            Some(served_by(connection.machine)),
                            String::new(),
                        )
                        .expect("nobody is revoked");
                    Down::Welcome
                }
                Some(Up::Message(message)) => {
                    self.engine.receive(session, message, now);
                    continue;
                }
                // A former leader's write waits at the fence, and no later chunk is answered before it.
                Some(Up::Chunk(_)) if self.epoch != shared.disk.epoch => continue,
                Some(Up::Chunk(chunk)) => {
                    let LogFile { length, synced } = shared.disk.logs.entry(chunk.id).or_default();
                    if chunk.offset <= *length {
                        *length = (chunk.offset + chunk.length).max(*length);
                        if chunk.last {
                            *synced = *length;
                        }
                    }
                    Down::Stored(chunk, *length)
                }
                Some(Up::Close) => {
                    self.engine.disconnect(session, now);
                    shared.network.close_master_end(id, true, shared.now, &mut shared.rng);
                    return;
                }
            };
            shared.network.send_down(id, reply, shared.now, &mut shared.rng);
        }
    }

    /// The store acts at once, and its reply takes a while, in which the engine moves on.
    fn ask_store(&mut self, request: StoreRequest, shared: &mut Shared) {
        let fault = |message: &str| StoreFault { message: message.into(), may_have_written: false };
        let reply = match request {
            StoreRequest::Insert { record, .. } if !self.may_write(shared) || shared.rng.one_in(50) => {
                StoreReply::Inserted(record.id, Err(fault("the write has failed")))
            }
            StoreRequest::Read(question) if shared.rng.one_in(20) => {
                shared.checker.count("failed reads");
                StoreReply::Answer(question.fail(fault("the read has failed")))
            }
            request => {
                shared.checker.count("requests to the store");
                let now = self.now(shared);
                shared.disk.store.serve(request, now)
            }
        };
        self.store_replies.push((shared.now + shared.rng.millis(0.1, 30.0), reply));
    }

    fn note_reply(&mut self, request: RequestId, reply: &Result<Reply, CommandError>, shared: &mut Shared) {
        let command = self.requests.remove(&request).expect("a command gets one reply");
        if let Ok(reply) = reply {
            crate::users::note_success(&command, reply, shared);
        }
    }

    fn send(&mut self, batch: Batch, shared: &mut Shared) {
        for reply in batch.replies.iter().flat_map(|(_, reply)| reply) {
            crate::users::note_answer(reply, shared);
        }
        for request in batch.store_requests {
            self.ask_store(request, shared);
        }
        for (session, message) in batch.messages {
            let id = ConnectionId(session.0);
            if shared.network.connections.get(&id).is_some_and(|connection| connection.master_listens) {
                shared.network.send_down(id, Down::Message(message), shared.now, &mut shared.rng);
            }
        }
    }
}
