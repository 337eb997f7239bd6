//! The master process: the real engine under a driver that follows its documented calling order.

use crate::dice::Time;
use crate::disk::{LogFile, StoredRun};
use crate::network::{ConnectionId, Down, Up};
use crate::world::Shared;
use finback_core::time::Tick;
use finback_core::{Digest, RunId, Trigger};
use finback_engine::{
    Batch, Config, Engine, Immediate, LeaderLease, Lookup, Now, Plan, RunRecord, SessionId,
};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

pub const BEGINNING: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub struct Master {
    pub engine: Engine,
    started: Time,
    pub wall_offset: SignedDuration,
    pub frozen_until: Time,
    /// A full disk or a locked database: no commit ends before this.
    pub disk_stuck_until: Time,
    /// Nor does a renewal arrive before this.
    pub cut_off_until: Time,
    pub epoch: u64,
    /// With several masters, and when to renew it.
    tenure: Option<(LeaderLease, Time)>,
    /// It has found that it no longer leads.
    pub is_deposed: bool,
    committing: Option<(Time, Batch)>,
    lookups: Vec<Lookup>,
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
        let mut engine = Engine::new(config, shared.dice.bits(), shared.disk.recover(), now);
        engine.set_capacity(shared.capacity);
        // The real store gives them in the order of their making, in which callers come first.
        let mut open: Vec<_> = shared.disk.runs.values().filter(|run| run.record.is_open()).collect();
        open.sort_by_key(|run| run.plan.spec.callers.len());
        for run in open {
            engine.adopt(run.load(now));
        }
        shared.disk.epoch += 1;
        let tenure = shared.disk.lead_expires_at.as_mut().map(|expiry| {
            *expiry = shared.now + LeaderLease::LENGTH;
            engine.succeed(now);
            shared.ledger.count("takeovers");
            (LeaderLease::begin(now.tick), shared.now + LeaderLease::RENEW_EVERY)
        });
        if tenure.is_some() {
            shared.disk.forget_unsynced_logs();
        }
        let (frozen_until, disk_stuck_until, cut_off_until) = Default::default();
        Self {
            engine,
            started: shared.now,
            wall_offset,
            frozen_until,
            disk_stuck_until,
            cut_off_until,
            epoch: shared.disk.epoch,
            tenure,
            is_deposed: false,
            committing: None,
            lookups: Vec::new(),
            wake: Some(shared.now),
        }
    }

    pub fn now(&self, shared: &Shared) -> Now {
        clock(shared.now, self.started, self.wall_offset)
    }

    pub fn crash(self, power_cut: bool, shared: &mut Shared) {
        // A commit that was under way may or may not have reached the disk.
        if let Some((_, batch)) =
            self.committing.as_ref().filter(|_| shared.dice.one_in(2) && self.may_write(shared))
        {
            shared.ledger.commit(&batch.changes, &mut shared.disk);
        }
        for id in self.connections(shared) {
            shared.network.close_master_end(id, !power_cut, shared.now, &mut shared.dice);
        }
        if power_cut && self.tenure.is_none() {
            shared.disk.forget_unsynced_logs();
        }
    }

    pub fn submit(&mut self, plan: Plan, shared: &mut Shared) {
        let id = RunId::from_bits(shared.dice.bits());
        let now = self.now(shared);
        let run = StoredRun {
            record: RunRecord::new(id, &plan.spec, Trigger::Submit, now.wall),
            plan: Arc::new(plan),
            tasks: Default::default(),
        };
        self.engine.adopt(run.load(now));
        shared.disk.runs.insert(id, run);
        shared.ledger.acknowledged(id);
    }

    pub fn due(&self, shared: &Shared) -> Option<Time> {
        let listening =
            shared.network.connections.values().filter(|it| it.master_listens && it.epoch == self.epoch);
        let commit = self.committing.as_ref().map(|&(at, _)| at.max(self.disk_stuck_until));
        listening
            .filter_map(|connection| connection.up.due())
            .chain(commit)
            .chain(self.wake)
            .chain(self.tenure.map(|(_, renew_at)| renew_at))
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
                return shared.ledger.count("fenced commits");
            }
            shared.ledger.commit(&batch.changes, &mut shared.disk);
            self.send(batch, shared);
        }
        // A master that wakes may see its timers before its sockets.
        if !shared.dice.one_in(10) {
            for id in self.connections(shared) {
                self.read(id, now, shared);
            }
        }
        self.engine.tick(now);
        for immediate in self.engine.take_immediate() {
            match immediate {
                Immediate::Send(session, message) => shared.network.send_down(
                    ConnectionId(session.0),
                    Down::Message(message),
                    shared.now,
                    &mut shared.dice,
                ),
                Immediate::Close(session) => shared.network.close_master_end(
                    ConnectionId(session.0),
                    true,
                    shared.now,
                    &mut shared.dice,
                ),
            }
        }
        if self.committing.is_none() {
            self.answer_lookups(now, shared);
            match self.engine.take_batch(now) {
                batch if batch.changes.is_empty() && (self.tenure.is_none() || batch.messages.is_empty()) => {
                    self.send(batch, shared);
                }
                batch => self.committing = Some((shared.now + shared.dice.span(0.1, 15.0), batch)),
            }
        }
        self.wake = self.engine.next_wake(now).map(|wake| self.started + wake.0);
        if self.committing.is_none() && !self.lookups.is_empty() {
            self.wake = Some(shared.now);
        }
    }

    pub fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.committing.is_none() && self.lookups.is_empty()
    }

    fn may_write(&self, shared: &Shared) -> bool {
        self.epoch == shared.disk.epoch
    }

    fn connections(&self, shared: &Shared) -> Vec<ConnectionId> {
        shared
            .network
            .connections
            .iter()
            .filter(|(_, it)| it.epoch == self.epoch)
            .map(|(&id, _)| id)
            .collect()
    }

    fn renew(&mut self, now: Now, shared: &mut Shared) {
        let may_write = self.may_write(shared);
        let Some((tenure, renew_at)) = &mut self.tenure else { return };
        if *renew_at <= shared.now {
            *renew_at = shared.now + LeaderLease::RENEW_EVERY;
            match may_write {
                _ if shared.now < self.cut_off_until || !tenure.holds(now.tick) => {}
                true => {
                    shared.disk.lead_expires_at = Some(shared.now + LeaderLease::LENGTH);
                    tenure.confirm(now.tick, now.tick);
                }
                false => tenure.end(),
            }
        }
        self.is_deposed |= !tenure.holds(now.tick);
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
                        .connect(session, key_of(connection.machine), true, String::new())
                        .expect("nobody is revoked");
                    Down::Welcome
                }
                Some(Up::Message(message)) => {
                    self.engine.receive(session, message, now);
                    continue;
                }
                // Its write waits at the fence, and no later chunk is answered before it.
                Some(Up::Chunk(_)) if self.epoch != shared.disk.epoch => continue,
                Some(Up::Chunk(chunk)) => {
                    let LogFile { length, synced } = shared.disk.logs.entry(chunk.id).or_default();
                    if chunk.offset <= *length {
                        *length = (chunk.offset + chunk.length).max(*length);
                        *synced = if chunk.last { *length } else { *synced };
                    }
                    Down::Stored(chunk, *length)
                }
                Some(Up::Close) => {
                    self.engine.disconnect(session, now);
                    return shared.network.close_master_end(id, true, shared.now, &mut shared.dice);
                }
            };
            shared.network.send_down(id, reply, shared.now, &mut shared.dice);
        }
    }

    /// Needs all that was decided of finished runs to be stored.
    fn answer_lookups(&mut self, now: Now, shared: &mut Shared) {
        for lookup in std::mem::take(&mut self.lookups) {
            match lookup {
                Lookup::Run { id, .. } => {
                    if self.engine.run(id).is_err() {
                        self.engine.adopt(shared.disk.runs[&id].load(now));
                    }
                    self.engine.resume_called(id, now).expect("a run in memory");
                    shared.ledger.count("calls resumed");
                }
                Lookup::Day(question) => {
                    let stored = shared.disk.day(&question.day);
                    self.engine.settle_day(question.answer(&stored));
                    shared.ledger.count("days looked up");
                }
            }
        }
    }

    fn send(&mut self, batch: Batch, shared: &mut Shared) {
        self.lookups.extend(batch.lookups);
        for (session, message) in batch.messages {
            let id = ConnectionId(session.0);
            if shared.network.connections.get(&id).is_some_and(|connection| connection.master_listens) {
                shared.network.send_down(id, Down::Message(message), shared.now, &mut shared.dice);
            }
        }
    }
}
