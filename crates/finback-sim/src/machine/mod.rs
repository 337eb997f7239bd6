//! One worker machine: the real agent and keeper, each of which can die or freeze apart from the other.

mod agent;
mod keeper;

use crate::Time;
use crate::network::Pipe;
use crate::processes::Processes;
use crate::world::Shared;
use agent::AgentProcess;
use finback_core::time::Tick;
use finback_wire::Profile;
use finback_worker::core::{Mode, ToAgent, ToKeeper};
use keeper::{Journal, KeeperProcess};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    AgentCrash,
    AgentFreeze,
    KeeperCrash,
    KeeperFreeze,
    BothCrash,
    MachineFreeze,
    PowerCut,
    Shutdown(Mode),
}

/// The socket between agent and keeper. A `None` in a pipe means that the sender has closed it.
#[derive(Default)]
struct KeeperSocket {
    /// A new agent has connected, and the keeper has yet to notice.
    is_new: bool,
    to_keeper: Pipe<Option<ToKeeper>>,
    to_agent: Pipe<Option<ToAgent>>,
}

/// The machine's monotonic clock, which starts at boot and runs a little fast or slow.
#[derive(Clone, Copy)]
struct Clock {
    booted: Time,
    rate: f64,
}

impl Clock {
    const AT_BOOT: Time = Time::from_secs(20);

    fn read(self, now: Time) -> Tick {
        Tick(Self::AT_BOOT + now.saturating_sub(self.booted).mul_f64(self.rate))
    }

    /// The true time by which the clock shows `tick`.
    fn when(self, tick: Tick) -> Time {
        self.booted + tick.0.saturating_sub(Self::AT_BOOT).div_f64(self.rate) + Time::from_micros(1)
    }
}

pub struct Machine {
    number: usize,
    profile: Profile,
    clock: Clock,
    agent: Option<AgentProcess>,
    agent_starts_at: Time,
    keeper: Option<KeeperProcess>,
    journal: Journal,
    socket: KeeperSocket,
    processes: Processes,
    processes_frozen_until: Time,
    /// The machine has one fault at a time, so that it is known when both agent and keeper were out.
    faulty_until: Time,
    off_until: Time,
}

impl Machine {
    pub fn new(number: usize, shared: &mut Shared) -> Self {
        let slots = shared.rng.pick(&[1, 2, 4]);
        Self {
            number,
            profile: Profile {
                name: format!("m{number}").into(),
                cpus: 2,
                memory_bytes: 1,
                slots,
                labels: Default::default(),
                gpus: 2,
                users: crate::projects::USERS.map(Into::into).into(),
                protocol: finback_wire::PROTOCOL,
            },
            clock: Clock { booted: Time::ZERO, rate: shared.rng.pick(&[0.999, 1.0, 1.001]) },
            agent: None,
            agent_starts_at: shared.rng.millis(1.0, 3000.0),
            keeper: None,
            journal: Journal::default(),
            socket: KeeperSocket::default(),
            processes: Processes::default(),
            processes_frozen_until: Time::ZERO,
            faulty_until: Time::ZERO,
            off_until: Time::ZERO,
        }
    }

    pub fn name(&self) -> &str {
        &self.profile.name
    }

    pub fn is_off(&self, now: Time) -> bool {
        now < self.off_until
    }

    pub fn holds_nothing(&self) -> bool {
        let agent_is_empty = self.agent.as_ref().is_some_and(|agent| agent.core.outstanding() == (0, 0));
        let keeper_is_empty = self
            .keeper
            .as_ref()
            .is_some_and(|keeper| keeper.core.is_idle() && keeper.core.ended().next().is_none());
        self.processes.0.is_empty() && agent_is_empty && keeper_is_empty
    }

    pub fn inject(&mut self, fault: Fault, until: Time, shared: &mut Shared) {
        if shared.now < self.faulty_until || self.agent.is_none() || self.keeper.is_none() {
            return;
        }
        self.faulty_until = until + Time::from_millis(500);
        if let Fault::BothCrash | Fault::MachineFreeze = fault {
            shared.checker.left_unsupervised(self.number);
        }
        if let Fault::KeeperCrash | Fault::BothCrash | Fault::PowerCut = fault {
            shared.checker.results_may_vanish(self.number);
            self.keeper = None;
            self.socket.to_agent.push(shared.now, None);
        }
        if let Fault::AgentCrash | Fault::BothCrash | Fault::PowerCut = fault {
            self.end_agent(!matches!(fault, Fault::PowerCut), until, shared);
        }
        if let (Fault::AgentFreeze | Fault::MachineFreeze, Some(agent)) = (fault, &mut self.agent) {
            agent.frozen_until = until;
        }
        if let (Fault::KeeperFreeze | Fault::MachineFreeze, Some(keeper)) = (fault, &mut self.keeper) {
            keeper.frozen_until = until;
        }
        match (fault, &mut self.agent) {
            (Fault::MachineFreeze, _) => self.processes_frozen_until = until,
            (Fault::PowerCut, _) => {
                self.processes.kill_all(&mut shared.checker);
                self.journal.lose_unsynced(shared);
                self.clock.booted = until;
                self.off_until = until;
            }
            (Fault::Shutdown(mode), Some(agent)) => {
                agent.shut_down(mode, self.clock.read(shared.now), shared.now);
            }
            _ => {}
        }
    }

    pub fn due(&self, shared: &Shared) -> Option<Time> {
        let processes = self.processes.due().map(|at| at.max(self.processes_frozen_until));
        [processes, self.keeper_due(shared), self.agent_due(shared)].into_iter().flatten().min()
    }

    pub fn step(&mut self, shared: &mut Shared) {
        if self.processes_frozen_until <= shared.now {
            self.processes.advance(shared.now, &mut shared.checker);
        }
        if self.keeper_due(shared).is_some_and(|at| at <= shared.now) {
            self.step_keeper(shared);
        }
        if self.agent_due(shared).is_some_and(|at| at <= shared.now) {
            self.step_agent(shared);
        }
    }
}
