//! The cluster, its users and its faults, in the order of true time.

use crate::dice::{Dice, Time};
use crate::disk::Disk;
use crate::ledger::{Ledger, Tally};
use crate::machine::{Fault, Machine};
use crate::master::{BEGINNING, Master};
use crate::network::Network;
use crate::workload::{SCHEDULED, first_store, random_plan};
use finback_core::{RunId, WorkerAction};
use finback_engine::{Capacity, Command, Config, RunAction, view};
use finback_wire::Timing;
use finback_worker::core::Mode;
use jiff::SignedDuration;

const FAULTS_LAST: Time = Time::from_secs(60);
/// Far more than the longest possible run with all its retries.
const SETTLING_LASTS: Time = Time::from_secs(3000);
const MAX_STEPS: usize = 3_000_000;

/// What every part of the simulation uses.
pub struct Shared {
    pub now: Time,
    pub dice: Dice,
    pub network: Network,
    pub disk: Disk,
    pub ledger: Ledger,
    /// The epochs of the masters that take connections.
    pub masters_up: Vec<u64>,
}

pub struct World {
    shared: Shared,
    config: Config,
    master: Option<Master>,
    /// One that has lost the lead, and does not know it yet.
    former: Option<Master>,
    master_starts_at: Time,
    machines: Vec<Machine>,
    /// The mean time between faults; none in a seed that checks that nothing is lost without them.
    fault_gap: Option<Time>,
    next_fault: Option<Time>,
    next_user: Time,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (network, disk, ledger) = Default::default();
        let mut dice = Dice::new(seed);
        // With so little, most calls and items wait for room, and most work is left to a later batch.
        let tiny =
            Capacity { effort: 2000, called_runs: 12_000, busy: 40_000, small_family: 6000, full: 200_000 };
        let capacity = dice.pick(&[Capacity::default(), Capacity::default(), tiny]);
        let mut shared = Shared { now: Time::ZERO, dice, network, disk, ledger, masters_up: Vec::new() };
        let timing = Timing { heartbeat: Time::from_secs(1), unreachable_after: Time::from_secs(2) };
        let config = Config { timing, capacity, lease: Time::from_secs(shared.dice.pick(&[3, 6, 12])) };
        let machines: Vec<_> =
            (0..=shared.dice.below(3)).map(|number| Machine::new(number, &mut shared)).collect();
        shared.disk.store = first_store(machines.len(), BEGINNING, &mut shared.dice);
        let fault_gap = (!shared.dice.one_in(20)).then(|| shared.dice.span(700.0, 10_000.0));
        shared.network.is_faulty = fault_gap.is_some();
        shared.disk.lead_expires_at = shared.dice.one_in(2).then_some(Time::ZERO);
        Self {
            shared,
            config,
            master: None,
            former: None,
            master_starts_at: Time::ZERO,
            machines,
            fault_gap,
            next_fault: fault_gap,
            next_user: Time::ZERO,
        }
    }

    pub fn run(mut self) -> Tally {
        for _ in 0..MAX_STEPS {
            self.step();
            if self.shared.now > FAULTS_LAST && self.is_settled() {
                return self.audit();
            }
            assert!(
                self.shared.now < FAULTS_LAST + SETTLING_LASTS,
                "the faults have stopped, but a run or a slot is stuck: {:#?}",
                self.unfinished()
            );
        }
        panic!("time stands still at {:?}", self.shared.now);
    }

    fn step(&mut self) {
        let shared = &mut self.shared;
        let master_due =
            self.master.as_ref().map_or(Some(self.master_starts_at), |master| master.due(shared));
        let former_due = self.former.as_ref().and_then(|former| former.due(shared));
        let takeover = shared.disk.lead_expires_at.filter(|_| self.master.is_some());
        let machines_due = self.machines.iter().filter_map(|machine| machine.due(shared));
        let next = machines_due
            .chain([master_due, former_due, takeover, self.next_fault].into_iter().flatten())
            .fold(self.next_user, Time::min);
        shared.now = shared.now.max(next);
        let now = shared.now;

        let takes_over = takeover.is_some_and(|at| at <= now);
        if takes_over {
            for older in std::mem::replace(&mut self.former, self.master.take()).into_iter() {
                older.crash(false, shared);
            }
        }
        if takes_over || master_due.is_some_and(|at| at <= now) {
            self.master.get_or_insert_with(|| Master::start(self.config, shared)).step(shared);
        }
        if let Some(former) = self.former.as_mut().filter(|_| former_due.is_some_and(|at| at <= now)) {
            former.step(shared);
            shared.ledger.count("steps of a former leader");
        }
        for seat in [&mut self.master, &mut self.former] {
            if let Some(master) = seat.take_if(|master| master.is_deposed) {
                master.crash(false, shared);
            }
        }
        shared.masters_up = self.master.iter().chain(&self.former).map(|master| master.epoch).collect();
        for machine in &mut self.machines {
            machine.step(shared);
        }
        if self.next_user <= now {
            self.next_user = now + self.shared.dice.up_to(Time::from_secs(5));
            self.act_as_user();
        }
        if self.next_fault.is_some_and(|at| at <= now) {
            let gap = self.fault_gap.filter(|_| now < FAULTS_LAST);
            self.next_fault = gap.map(|gap| now + self.shared.dice.up_to(2 * gap));
            self.shared.network.is_faulty = gap.is_some();
            self.inject_fault();
        }
    }

    fn act_as_user(&mut self) {
        let shared = &mut self.shared;
        let Some(master) = self
            .master
            .as_mut()
            .filter(|it| it.frozen_until.max(it.cut_off_until) <= shared.now && !it.is_deposed)
        else {
            return;
        };
        let (now, runs): (_, Vec<RunId>) =
            (master.now(shared), shared.disk.store.runs.keys().copied().collect());
        let has_failures = |run: &&RunId| shared.disk.store.runs[run].record.counts.failed > 0;
        let mut unsuccessful: Vec<_> = runs.iter().filter(has_failures).copied().collect();
        if unsuccessful.is_empty() || shared.dice.one_in(3) {
            unsuccessful.clone_from(&runs);
        }
        let number = shared.dice.below(self.machines.len());
        let machine = &self.machines[number];
        if shared.now > FAULTS_LAST {
            master.execute(Command::SetPaused { workflow: SCHEDULED.into(), paused: true }, shared);
        }
        if shared.dice.one_in(2) {
            master.answer_approvals(shared);
        }
        let command = |action| Command::Worker { worker: machine.name().into(), action };
        match shared.dice.below(16) {
            // Only an operator can settle what a worker without its journal may have run.
            0 if shared.now > 3 * FAULTS_LAST && shared.ledger.tally.contains_key("journals lost whole") => {
                if let Some(&run) = runs.iter().find(|run| shared.disk.store.runs[run].record.unsettled > 0) {
                    master.retry(run, true, shared);
                }
            }
            _ if shared.now > FAULTS_LAST => master.execute(command(WorkerAction::Undrain), shared),
            0 => master
                .execute(command(shared.dice.pick(&[WorkerAction::Drain, WorkerAction::Undrain])), shared),
            // An operator forgets only a machine that is really off.
            1 if machine.is_off(shared.now) => master.execute(command(WorkerAction::Forget), shared),
            2 if !runs.is_empty() => {
                let force = shared.dice.one_in(3);
                master.steer(shared.dice.pick(&runs), RunAction::Cancel { force }, shared);
            }
            6 if !runs.is_empty() => master.retry_with_latest(shared.dice.pick(&unsuccessful), shared),
            3..=5 if !runs.is_empty() => master.retry(shared.dice.pick(&unsuccessful), false, shared),
            7 if !runs.is_empty() => master.rerun(shared.dice.pick(&runs), shared),
            8 if !runs.is_empty() => master.mark(shared.dice.pick(&unsuccessful), shared),
            _ => {
                master.submit(random_plan(self.machines.len(), now.wall, &mut shared.dice), shared);
                // Bursts of tiny tasks are over in moments, and random times would seldom hit one.
                if shared.dice.one_in(3) {
                    self.next_fault = self.next_fault.map(|_| shared.now + shared.dice.span(1.0, 100.0));
                }
            }
        }
        master.step(shared);
    }

    fn inject_fault(&mut self) {
        let shared = &mut self.shared;
        let number = shared.dice.below(self.machines.len());
        let until = shared.now + shared.dice.span(100.0, 30_000.0);
        match (
            shared.dice.below(if shared.disk.lead_expires_at.is_some() { 14 } else { 12 }),
            &mut self.master,
        ) {
            (0 | 1, master) => {
                if let Some(master) = master.take() {
                    master.crash(shared.dice.one_in(2), shared);
                }
                // Mostly a standby is there, and after a clean stop it need not wait.
                let takeover = shared
                    .disk
                    .lead_expires_at
                    .map(|expiry| shared.dice.pick(&[expiry, expiry, shared.now, until]));
                self.master_starts_at = takeover.unwrap_or(until);
            }
            (12 | 13, Some(master)) => {
                master.cut_off_until = until;
                master.disk_stuck_until = until;
                // The database's clock jumps ahead.
                shared.disk.lead_expires_at =
                    shared.disk.lead_expires_at.map(|expiry| shared.dice.pick(&[expiry, shared.now]));
            }
            (2, Some(master)) => master.frozen_until = until,
            (3, Some(master)) => master.disk_stuck_until = until,
            (4, Some(master)) => {
                master.wall_offset = SignedDuration::from_mins(shared.dice.pick(&[-600, -1, 1, 600]));
            }
            (5 | 6, _) => shared.network.partition(number, until, &mut shared.dice),
            (7, _) => shared.network.reset(number, shared.now, &mut shared.dice),
            _ => {
                use Fault::*;
                let shutdown = Shutdown(shared.dice.pick(&[Mode::Draining, Mode::Stopping, Mode::Killing]));
                let faults = [
                    AgentCrash,
                    AgentFreeze,
                    KeeperCrash,
                    KeeperFreeze,
                    BothCrash,
                    MachineFreeze,
                    PowerCut,
                    PowerCut,
                    shutdown,
                ];
                self.machines[number].suffer(shared.dice.pick(&faults), until, shared);
            }
        }
    }

    fn is_settled(&self) -> bool {
        let no_slot_is_taken = |master: &Master| {
            master.engine.workers(master.now(&self.shared)).iter().all(|worker| worker.running == 0)
                && master.engine.pools().iter().all(|pool| pool.used == 0)
                && master.engine.memory_bytes() == 0
        };
        self.next_fault.is_none()
            && self.shared.disk.store.workflows.values().any(|record| record.paused)
            && self.shared.disk.store.runs.values().all(|run| !run.record.is_open())
            && self.machines.iter().all(Machine::holds_nothing)
            && self.master.as_ref().is_some_and(|master| master.is_idle() && no_slot_is_taken(master))
    }

    fn unfinished(&self) -> Vec<String> {
        let Some(master) = &self.master else { return Vec::new() };
        let now = master.now(&self.shared);
        let cluster = master.engine.cluster(now);
        let runs =
            self.shared.disk.store.runs.values().filter(|run| run.record.is_open()).map(|run| run.load(now));
        let tasks = runs.flat_map(|run| {
            view::run_status(&run, view::choose(&run, &Default::default()), &cluster, Vec::new()).tasks
        });
        tasks
            .filter(|task| !task.state.is_final())
            .map(|task| format!("{} is {}: {:?}", task.name, task.state, task.reason))
            .collect()
    }

    fn audit(self) -> Tally {
        let now = self.master.as_ref().expect("a settled world has its master").now(&self.shared);
        let Shared { mut ledger, disk, .. } = self.shared;
        ledger.audit(&disk, BEGINNING, now);
        assert!(
            self.fault_gap.is_some() || !ledger.tally.contains_key("lost"),
            "an attempt was lost with no fault at all"
        );
        ledger.tally
    }
}
