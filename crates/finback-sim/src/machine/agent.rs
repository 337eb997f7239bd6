//! The agent process: the real state machine, driven over the simulated network.

use super::{KeeperSocket, Machine};
use crate::Time;
use crate::events::Mount;
use crate::network::{ConnectionId, Down, Up};
use crate::world::Shared;
use finback_core::time::Tick;
use finback_core::{AttemptId, Blob, BlobId, Digest, DiskState};
use finback_wire::NotStarted;
use finback_worker::core::{Agent, AgentAction, Collected, Mode, Scanned, Signal, Staged, Upload};
use std::collections::{BTreeMap, BTreeSet};

const DIAL_TIMEOUT: Time = Time::from_secs(5);

pub struct AgentProcess {
    pub core: Agent,
    pub frozen_until: Time,
    connection: Option<ConnectionId>,
    /// When to dial, or to give up on a dial.
    dial_at: Option<Time>,
    /// When to connect to the keeper, and to start one if there is none.
    attach_at: Option<Time>,
    chunks_in_flight: Vec<Upload>,
    /// The file transfers under way, each with the time when it ends and its result.
    transfers: BTreeMap<AttemptId, (Time, Transferred)>,
    /// The attempts whose inputs this agent has hashed.
    hashed: BTreeSet<AttemptId>,
    /// When the check for awaited files ends, and what it finds.
    check: Option<(Time, Vec<AttemptId>)>,
    /// The scans for files of triggers, each with the time when it ends.
    scans: Vec<(Time, Scanned)>,
    /// When it was told to shut down, so that it gets a step to act on that.
    poked_at: Option<Time>,
}

enum Transferred {
    Staged(Result<Staged, NotStarted>),
    Collected(Collected),
}

impl AgentProcess {
    pub fn shut_down(&mut self, mode: Mode, tick: Tick, now: Time) {
        self.core.shut_down(mode, tick);
        self.poked_at = Some(now);
    }

    fn hang_up(&mut self, tick: Tick, shared: &mut Shared) {
        if let Some(id) = self.connection.take() {
            shared.network.close_worker_end(id, true, shared.now, &mut shared.rng);
        }
        self.core.disconnected();
        for chunk in std::mem::take(&mut self.chunks_in_flight) {
            self.core.uploaded(chunk, None, tick);
        }
        self.dial_at = Some(shared.now + shared.rng.millis(50.0, 1000.0));
    }

    fn read_master(&mut self, tick: Tick, shared: &mut Shared) {
        while let Some(packet) =
            self.connection.and_then(|id| shared.network.connections.get_mut(&id)?.down.pop(shared.now))
        {
            match packet {
                Down::Welcome => {
                    self.dial_at = None;
                    self.core.connected(tick);
                }
                Down::Message(message) => self.core.on_master(message, tick),
                Down::Stored(chunk, length) => {
                    // Replies come in the order of the chunks.
                    self.chunks_in_flight.remove(0);
                    self.core.uploaded(chunk, Some(length), tick);
                }
                Down::Close => self.hang_up(tick, shared),
            }
        }
    }
}

impl Machine {
    pub(super) fn end_agent(&mut self, sockets_close: bool, restart_at: Time, shared: &mut Shared) {
        if let Some(id) = self.agent.take().and_then(|agent| agent.connection) {
            shared.network.close_worker_end(id, sockets_close, shared.now, &mut shared.rng);
        }
        self.socket.to_keeper.push(shared.now, None);
        self.agent_starts_at = restart_at;
    }

    pub(super) fn agent_due(&self, shared: &Shared) -> Option<Time> {
        let Some(agent) = &self.agent else { return Some(self.agent_starts_at) };
        let from_master = agent.connection.and_then(|id| shared.network.connections.get(&id)?.down.due());
        let wake = agent.core.next_wake().map(|tick| self.clock.when(tick));
        let times =
            [from_master, wake, self.socket.to_agent.due(), agent.dial_at, agent.attach_at, agent.poked_at];
        let transfers =
            agent.transfers.values().map(|&(at, _)| at).chain(agent.check.iter().map(|&(at, _)| at));
        let scans = agent.scans.iter().map(|&(at, _)| at);
        let earliest = times.into_iter().flatten().chain(transfers).chain(scans).min()?;
        Some(earliest.max(agent.frozen_until))
    }

    pub(super) fn step_agent(&mut self, shared: &mut Shared) {
        let now = shared.now;
        let tick = self.clock.read(shared.now);
        let mut agent = self.agent.take().unwrap_or_else(|| AgentProcess {
            core: Agent::new(self.profile.clone()),
            frozen_until: Time::ZERO,
            connection: None,
            dial_at: Some(now),
            attach_at: Some(now),
            chunks_in_flight: Vec::new(),
            transfers: BTreeMap::new(),
            hashed: BTreeSet::new(),
            check: None,
            scans: Vec::new(),
            poked_at: None,
        });
        agent.poked_at = None;
        if agent.attach_at.take_if(|at| *at <= now).is_some() {
            self.socket = KeeperSocket { is_new: true, ..KeeperSocket::default() };
            if self.keeper.is_none() {
                self.start_keeper(shared);
            }
        }
        while let Some(message) = self.socket.to_agent.pop(now) {
            match message {
                Some(message) => agent.core.on_keeper(message, tick),
                None => {
                    agent.core.keeper_detached();
                    agent.attach_at = Some(now + shared.rng.millis(1.0, 100.0));
                }
            }
        }
        for (id, (_, transferred)) in agent.transfers.extract_if(.., |_, (at, _)| *at <= now) {
            shared.checker.count("transfers");
            match transferred {
                Transferred::Staged(staged) => agent.core.staged(id, staged),
                Transferred::Collected(collected) => agent.core.collected(id, collected, tick),
            }
        }
        if let Some((_, found)) = agent.check.take_if(|(at, _)| *at <= now) {
            shared.checker.count("checks for files");
            agent.core.checked(found, tick);
        }
        for (_, scanned) in agent.scans.extract_if(.., |(at, _)| *at <= now) {
            agent.core.scanned(scanned, tick);
        }
        let mut exits = self.act(&mut agent, tick, shared);
        if !exits {
            agent.read_master(tick, shared);
            self.dial(&mut agent, tick, shared);
            exits = self.act(&mut agent, tick, shared);
        }
        self.agent = Some(agent);
        if exits {
            let keeper_is_out = self.keeper.as_ref().is_none_or(|keeper| keeper.frozen_until > now);
            if keeper_is_out && !self.processes.0.is_empty() {
                shared.checker.left_unsupervised(self.number);
            }
            self.end_agent(true, now + shared.rng.millis(10.0, 20_000.0), shared);
        }
    }

    fn dial(&self, agent: &mut AgentProcess, tick: Tick, shared: &mut Shared) {
        if agent.dial_at.is_none_or(|at| shared.now < at) {
            return;
        }
        if agent.connection.is_some() || shared.masters_up.is_empty() {
            agent.hang_up(tick, shared);
            return;
        }
        let id = shared.network.open(self.number, shared.rng.pick(&shared.masters_up));
        shared.network.send_up(id, Up::Hello, shared.now, &mut shared.rng);
        agent.connection = Some(id);
        agent.dial_at = Some(shared.now + DIAL_TIMEOUT);
    }

    /// Carries out the agent's actions, and returns whether it exits.
    fn act(&mut self, agent: &mut AgentProcess, tick: Tick, shared: &mut Shared) -> bool {
        agent.core.tick(tick);
        while let Some(action) = agent.core.next_action() {
            let now = shared.now;
            match (action, agent.connection) {
                (AgentAction::ToMaster(message), Some(id)) => {
                    shared.network.send_up(id, Up::Message(message), now, &mut shared.rng);
                }
                (AgentAction::ToMaster(_), None) => {}
                (AgentAction::Upload(chunk), Some(id)) => {
                    agent.chunks_in_flight.push(chunk);
                    shared.network.send_up(id, Up::Chunk(chunk), now, &mut shared.rng);
                }
                (AgentAction::Upload(chunk), None) => agent.core.uploaded(chunk, None, tick),
                (AgentAction::ToKeeper(message), _) => {
                    self.socket.to_keeper.push(now + shared.rng.millis(0.01, 1.0), Some(message));
                }
                (AgentAction::Stage(staging), _) => {
                    let must_wait = !staging.is_alone && shared.rng.one_in(4);
                    let mut staged = Ok(if must_wait { Staged::MustBeAlone } else { Staged::Ready(None) });
                    if let Some(check) = &staging.disk_check {
                        agent.hashed.insert(staging.id);
                        if check.unchanged.is_some() && !shared.rng.one_in(3) {
                            shared.checker.count("unchanged folders");
                            staged = Err(NotStarted::Unchanged);
                        }
                    }
                    let longest = if staging.inputs.is_empty() { 5.0 } else { 2000.0 };
                    let end = now + shared.rng.millis(1.0, longest);
                    agent.transfers.insert(staging.id, (end, Transferred::Staged(staged)));
                }
                (AgentAction::Collect(collecting), _) => {
                    let has_artifacts = !collecting.patterns.is_empty();
                    let artifacts = has_artifacts.then_some(Blob { id: BlobId([0; 32]), bytes: 1 });
                    let state = DiskState { inputs: Digest([0; 32]), artifacts: Digest([0; 32]) };
                    let disk = agent.hashed.remove(&collecting.id).then_some(Ok(state));
                    let collected = Collected { artifacts, disk, ..Collected::default() };
                    let end = now + shared.rng.millis(1.0, if has_artifacts { 2000.0 } else { 5.0 });
                    agent.transfers.insert(collecting.id, (end, Transferred::Collected(collected)));
                }
                (AgentAction::Check(awaited), _) => {
                    let found = awaited.iter().map(|file| file.id).filter(|_| shared.rng.one_in(3)).collect();
                    let hangs = shared.network.is_faulty && shared.rng.one_in(30);
                    agent.check =
                        Some((now + shared.rng.millis(0.1, if hangs { 40_000.0 } else { 5.0 }), found));
                }
                (AgentAction::Scan(scan), _) => {
                    let hangs = shared.network.is_faulty && shared.rng.one_in(30);
                    let end = now + shared.rng.millis(0.1, if hangs { 40_000.0 } else { 5.0 });
                    agent.scans.push((end, scan.run(&Mount(&shared.folder, tick))));
                }
                (AgentAction::Release(_) | AgentAction::ReleaseAllBut(_), _) => {}
                (AgentAction::Abandon(id), _) => _ = agent.transfers.remove(&id),
                (AgentAction::Disconnect, _) => agent.hang_up(tick, shared),
                (AgentAction::Kill(_, id), _) => {
                    shared.checker.count("kills by the agent");
                    self.processes.signal(id, Signal::Kill, now, &mut shared.rng);
                }
                (AgentAction::ReplaceKeeper, _) => unreachable!("every simulated keeper is of this release"),
                (AgentAction::Exit, _) => return true,
            }
        }
        false
    }
}
