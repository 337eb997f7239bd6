//! The keeper process: the real state machine, driven over the simulated processes and journal.

use super::Machine;
use crate::Time;
use crate::world::Shared;
use finback_core::{AttemptId, Incarnation};
use finback_wire::{NotStarted, Outcome};
use finback_worker::core::{Ended, Keeper, KeeperAction, Remains, ToAgent};
use std::collections::BTreeMap;

pub struct KeeperProcess {
    pub core: Keeper,
    pub frozen_until: Time,
    has_agent: bool,
}

/// The keeper's journal, which outlasts its process.
#[derive(Default)]
pub struct Journal {
    /// The entries in the order written. A `None` discards the attempt's earlier entry.
    entries: Vec<(AttemptId, Option<Ended>)>,
    /// The incarnation of the last keeper, if it exited cleanly in this boot.
    closed_by: Option<Incarnation>,
    /// Every incarnation so far, the present one last.
    incarnations: Vec<Incarnation>,
}

impl Journal {
    pub fn lose_unsynced(&mut self, shared: &mut Shared) {
        self.entries.truncate(shared.rng.below(self.entries.len() + 1));
        self.closed_by = None;
        if shared.rng.one_in(4) {
            *self = Self::default();
            shared.checker.count("journals lost whole");
        }
    }
}

impl Machine {
    pub(super) fn start_keeper(&mut self, shared: &mut Shared) {
        self.processes.kill_all(&mut shared.checker);
        let incarnation =
            self.journal.closed_by.take().unwrap_or_else(|| Incarnation::from_bits(shared.rng.bits()));
        let latest: BTreeMap<_, _> = std::mem::take(&mut self.journal.entries).into_iter().collect();
        self.journal.entries = latest.into_iter().filter(|(_, ended)| ended.is_some()).collect();
        self.journal.incarnations.retain(|&earlier| earlier != incarnation);
        let buried = self.journal.incarnations.clone();
        self.journal.incarnations.push(incarnation);
        let ended = self.journal.entries.iter().filter_map(|(_, ended)| ended.clone()).collect();
        self.keeper = Some(KeeperProcess {
            core: Keeper::new(incarnation, buried, ended),
            frozen_until: Time::ZERO,
            has_agent: true,
        });
    }

    pub(super) fn keeper_due(&self, shared: &Shared) -> Option<Time> {
        let keeper = self.keeper.as_ref()?;
        let at_once = (self.socket.is_new || self.processes.have_exits()).then_some(shared.now);
        let wake = keeper.core.next_wake().map(|tick| self.clock.when(tick));
        let earliest = [at_once, wake, self.socket.to_keeper.due()].into_iter().flatten().min()?;
        Some(earliest.max(keeper.frozen_until))
    }

    pub(super) fn step_keeper(&mut self, shared: &mut Shared) {
        let Some(KeeperProcess { core, has_agent, .. }) = &mut self.keeper else { return };
        let now = shared.now;
        let tick = self.clock.read(shared.now);
        if std::mem::take(&mut self.socket.is_new) {
            *has_agent = true;
            core.attach(self.profile.slots, (0..self.profile.gpus).map(|gpu| gpu.to_string()).collect());
        }
        while let Some(message) = self.socket.to_keeper.pop(now) {
            match message {
                Some(message) => core.receive(message, tick),
                None => *has_agent = false,
            }
        }
        for (&id, process) in &mut self.processes.0 {
            if let Some(exit) = process.exit.take() {
                core.exited(id, exit, tick);
            }
        }
        for (id, process) in self.processes.0.extract_if(.., |_, process| !process.is_alive) {
            core.gone(
                id,
                Remains { log_bytes: process.log_bytes, outputs: process.outputs, ..Remains::default() },
                tick,
            );
        }

        core.tick(tick);
        while let Some(action) = core.next_action() {
            let mut tell =
                |message| self.socket.to_agent.push(now + shared.rng.millis(0.01, 1.0), Some(message));
            match action {
                KeeperAction::Tell(_) if !*has_agent => {}
                KeeperAction::Tell(message @ ToAgent::Started { id, .. }) => {
                    tell(message);
                    if let Some(process) = self.processes.0.get(&id) {
                        tell(ToAgent::Spooled {
                            id,
                            bytes: process.log_bytes / 2,
                            times: Default::default(),
                        });
                    }
                }
                KeeperAction::Tell(message) => tell(message),
                KeeperAction::Spawn(assignment) if shared.network.is_faulty && shared.rng.one_in(60) => {
                    let fault =
                        shared.rng.pick(&[NotStarted::WorkerFault as fn(_) -> _, NotStarted::TaskFault]);
                    core.spawn_failed(assignment.id, fault("simulated".into()), tick);
                    core.tick(tick);
                }
                KeeperAction::Spawn(assignment) => {
                    shared.checker.started(self.number, &assignment, &shared.disk);
                    self.processes.start(&assignment, now, &mut shared.rng);
                    assert!(
                        self.processes.0.len() <= self.profile.slots as usize,
                        "more tasks run than there are slots"
                    );
                }
                KeeperAction::Signal(id, signal) => self.processes.signal(id, signal, now, &mut shared.rng),
                KeeperAction::Record(ended) => {
                    if ended.report.outcome == Outcome::NotStarted(NotStarted::GivenBack) {
                        shared.checker.count("given back");
                    }
                    self.journal.entries.push((ended.report.id, Some(*ended)));
                }
                KeeperAction::Discard(id) => self.journal.entries.push((id, None)),
            }
        }
        if !*has_agent && core.is_idle() {
            self.keeper = None;
            self.journal.closed_by = self.journal.incarnations.last().copied();
        }
    }
}
