//! The event loop, which steps the cluster, its users and its faults in the order of true time.

use crate::Time;
use crate::checker::{Checker, Tally, has_taken_all_events};
use crate::disk::Disk;
use crate::events::Folder;
use crate::machine::{Fault, Machine};
use crate::master::{BEGINNING, Master};
use crate::network::Network;
use crate::projects::team;
use crate::rng::Rng;
use crate::workload::{SCHEDULED, first_store, random_plan};
use finback_core::{RunId, WorkerAction};
use finback_engine::{Capacity, Command, Config, RunAction, view};
use finback_wire::Timing;
use finback_worker::core::Mode;
use finback_workflow::{Name, Project};
use jiff::SignedDuration;

const FAULTS_END: Time = Time::from_secs(60);
/// This is far longer than the longest possible run with all its retries.
const SETTLE_TIMEOUT: Time = Time::from_secs(3000);
/// This is less than a watch lasts, so a task that waits for a lost one counts as stuck.
const IDLE_TIMEOUT: Time = Time::from_secs(400);
const MAX_STEPS: usize = 3_000_000;

#[derive(Clone, Copy)]
enum UserAction {
    Drain,
    Forget,
    Cancel,
    Retry,
    RetryWithLatest,
    Rerun,
    Mark,
    Dismiss,
    Submit,
    Deliver,
    WriteFile,
    Maintenance,
}

const USER_ACTIONS: [(UserAction, usize); 12] = [
    (UserAction::Drain, 1),
    (UserAction::Forget, 1),
    (UserAction::Cancel, 1),
    (UserAction::Retry, 3),
    (UserAction::RetryWithLatest, 1),
    (UserAction::Rerun, 1),
    (UserAction::Mark, 1),
    (UserAction::Dismiss, 1),
    (UserAction::Submit, 7),
    (UserAction::Deliver, 3),
    (UserAction::WriteFile, 2),
    (UserAction::Maintenance, 1),
];

#[derive(Clone, Copy)]
enum Incident {
    MasterCrash,
    MasterFreeze,
    StuckDisk,
    ClockJump,
    Partition,
    ConnectionReset,
    OnMachine,
    /// The master is cut off from the database that it shares with others.
    CutOff,
}

/// What every part of the simulation uses.
pub struct Shared {
    pub now: Time,
    pub rng: Rng,
    pub network: Network,
    pub disk: Disk,
    pub folder: Folder,
    pub checker: Checker,
    /// The epochs of the masters that take connections.
    pub masters_up: Vec<u64>,
}

pub struct World {
    shared: Shared,
    config: Config,
    master: Option<Master>,
    /// A master that has lost the lead, and does not know it yet.
    former: Option<Master>,
    master_starts_at: Time,
    machines: Vec<Machine>,
    /// The mean time between faults. Some seeds have no faults, to check that nothing is lost without them.
    fault_gap: Option<Time>,
    next_fault: Option<Time>,
    next_user: Time,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        // With so little capacity, most calls and items wait for room, and most work is left to a later batch.
        let tiny =
            Capacity { effort: 2000, called_runs: 12_000, busy: 40_000, small_family: 6000, full: 200_000 };
        let capacity = rng.pick(&[Capacity::default(), Capacity::default(), tiny]);
        let mut shared = Shared {
            now: Time::ZERO,
            rng,
            network: Network::default(),
            disk: Disk::default(),
            folder: Folder::default(),
            checker: Checker::default(),
            masters_up: Vec::new(),
        };
        let timing = Timing { heartbeat: Time::from_secs(1), unreachable_after: Time::from_secs(2) };
        let config = Config { timing, capacity, lease: Time::from_secs(shared.rng.pick(&[3, 6, 12])) };
        let machines: Vec<_> =
            (0..=shared.rng.below(3)).map(|number| Machine::new(number, &mut shared)).collect();
        shared.disk.store = first_store(machines.len(), BEGINNING, &mut shared.rng);
        let fault_gap = (!shared.rng.one_in(20)).then(|| shared.rng.millis(700.0, 10_000.0));
        shared.network.is_faulty = fault_gap.is_some();
        shared.disk.lead_expires_at = shared.rng.one_in(2).then_some(Time::ZERO);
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
        let mut busy_at = FAULTS_END;
        for _ in 0..MAX_STEPS {
            self.step();
            if !self.machines.iter().all(Machine::holds_nothing) {
                busy_at = busy_at.max(self.shared.now);
            }
            if self.shared.now > FAULTS_END && self.is_settled() {
                return self.audit();
            }
            assert!(
                self.shared.now < (FAULTS_END + SETTLE_TIMEOUT).min(busy_at + IDLE_TIMEOUT),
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
        let others_due = [master_due, former_due, takeover, self.next_fault].into_iter().flatten();
        let next = machines_due.chain(others_due).fold(self.next_user, Time::min);
        shared.now = shared.now.max(next);
        let now = shared.now;

        let takes_over = takeover.is_some_and(|at| at <= now);
        if takes_over {
            if let Some(older) = self.former.take() {
                older.crash(false, shared);
            }
            self.former = self.master.take();
        }
        if takes_over || master_due.is_some_and(|at| at <= now) {
            self.master.get_or_insert_with(|| Master::start(self.config, shared)).step(shared);
        }
        if let Some(former) = &mut self.former
            && former_due.is_some_and(|at| at <= now)
        {
            former.step(shared);
            shared.checker.count("steps of a former leader");
        }
        for slot in [&mut self.master, &mut self.former] {
            if let Some(master) = slot.take_if(|master| master.is_deposed) {
                master.crash(false, shared);
            }
        }
        shared.masters_up = self.master.iter().chain(&self.former).map(|master| master.epoch).collect();
        for machine in &mut self.machines {
            machine.step(shared);
        }
        if self.next_user <= now {
            self.next_user = now + self.shared.rng.up_to(Time::from_secs(5));
            self.act_as_user();
        }
        if self.next_fault.is_some_and(|at| at <= now) {
            let gap = self.fault_gap.filter(|_| now < FAULTS_END);
            self.next_fault = gap.map(|gap| now + self.shared.rng.up_to(2 * gap));
            self.shared.network.is_faulty = gap.is_some();
            self.inject_fault();
        }
    }

    fn act_as_user(&mut self) {
        let shared = &mut self.shared;
        let Some(master) = &mut self.master else { return };
        if master.is_deposed || shared.now < master.frozen_until.max(master.cut_off_until) {
            return;
        }
        let now = master.now(shared);
        let runs: Vec<RunId> = shared.disk.store.runs.keys().copied().collect();
        let has_failures = |run: &&RunId| shared.disk.store.runs[run].record.counts.failed > 0;
        let mut unsuccessful: Vec<_> = runs.iter().filter(has_failures).copied().collect();
        if unsuccessful.is_empty() || shared.rng.one_in(3) {
            unsuccessful.clone_from(&runs);
        }
        let number = shared.rng.below(self.machines.len());
        let machine = &self.machines[number];
        if shared.now > FAULTS_END {
            master
                .execute(Command::SetPaused { workflow: Name::in_default(SCHEDULED), paused: true }, shared);
            master.execute(Command::SetMaintenance { is_on: false, note: None, by: None }, shared);
        }
        if shared.rng.one_in(2) {
            master.answer_approvals(shared);
        }
        let command = |action| Command::Worker { worker: machine.name().into(), action };
        match shared.rng.weighted(&USER_ACTIONS) {
            // Only an operator can settle what a worker without its journal may have run.
            UserAction::Drain | UserAction::Retry
                if shared.now > 3 * FAULTS_END
                    && shared.checker.tally.contains_key("journals lost whole") =>
            {
                if let Some(&run) = runs.iter().find(|run| shared.disk.store.runs[run].record.unsettled > 0) {
                    master.retry(run, true, shared);
                }
            }
            _ if shared.now > FAULTS_END => master.execute(command(WorkerAction::Undrain), shared),
            UserAction::Deliver => master.deliver(shared),
            UserAction::WriteFile => shared.write_file(),
            UserAction::Maintenance => {
                let is_on = !master.engine.is_in_maintenance() && shared.rng.one_in(2);
                master.execute(Command::SetMaintenance { is_on, note: None, by: None }, shared);
            }
            UserAction::Drain => {
                let action = shared.rng.pick(&[WorkerAction::Drain, WorkerAction::Undrain]);
                master.execute(command(action), shared);
            }
            // An operator forgets only a machine that is really off.
            UserAction::Forget if machine.is_off(shared.now) => {
                master.execute(command(WorkerAction::Forget), shared);
            }
            UserAction::Cancel if !runs.is_empty() => {
                let force = shared.rng.one_in(3);
                master.steer(shared.rng.pick(&runs), RunAction::Cancel { force, by: None }, shared);
            }
            UserAction::RetryWithLatest if !runs.is_empty() => {
                master.retry_with_latest(shared.rng.pick(&unsuccessful), shared);
            }
            UserAction::Retry if !runs.is_empty() => {
                master.retry(shared.rng.pick(&unsuccessful), false, shared);
            }
            UserAction::Rerun if !runs.is_empty() => master.rerun(shared.rng.pick(&runs), shared),
            UserAction::Mark if !runs.is_empty() => master.mark(shared.rng.pick(&unsuccessful), shared),
            UserAction::Dismiss if !runs.is_empty() => {
                let run = shared.rng.pick(&unsuccessful);
                shared.checker.dismissal_asked(run, &shared.disk);
                master.execute(Command::Dismiss(run), shared);
            }
            _ => {
                let is_for_team = shared.disk.store.projects.contains_key(&team()) && shared.rng.one_in(2);
                let project = if is_for_team { team() } else { Project::DEFAULT };
                master.submit(random_plan(&project, self.machines.len(), now.wall, &mut shared.rng), shared);
                // Bursts of tiny tasks are over in moments, and random times would seldom hit one.
                if shared.rng.one_in(3)
                    && let Some(next_fault) = &mut self.next_fault
                {
                    *next_fault = shared.now + shared.rng.millis(1.0, 100.0);
                }
            }
        }
        master.step(shared);
    }

    fn inject_fault(&mut self) {
        let shared = &mut self.shared;
        let number = shared.rng.below(self.machines.len());
        let until = shared.now + shared.rng.millis(100.0, 30_000.0);
        let has_standby = shared.disk.lead_expires_at.is_some();
        let incident = shared.rng.weighted(&[
            (Incident::MasterCrash, 2),
            (Incident::MasterFreeze, 1),
            (Incident::StuckDisk, 1),
            (Incident::ClockJump, 1),
            (Incident::Partition, 2),
            (Incident::ConnectionReset, 1),
            (Incident::OnMachine, 4),
            (Incident::CutOff, if has_standby { 2 } else { 0 }),
        ]);
        match (incident, &mut self.master) {
            (Incident::MasterCrash, master) => {
                if let Some(master) = master.take() {
                    master.crash(shared.rng.one_in(2), shared);
                }
                // Mostly a standby is there, and after a clean stop it need not wait.
                self.master_starts_at = match shared.disk.lead_expires_at {
                    Some(expiry) => shared.rng.pick(&[expiry, expiry, shared.now, until]),
                    None => until,
                };
            }
            (Incident::CutOff, Some(master)) => {
                master.cut_off_until = until;
                master.disk_stuck_until = until;
                // The database's clock may jump ahead, which ends the lease at once.
                if let Some(expiry) = &mut shared.disk.lead_expires_at {
                    *expiry = shared.rng.pick(&[*expiry, shared.now]);
                }
            }
            (Incident::MasterFreeze, Some(master)) => master.frozen_until = until,
            (Incident::StuckDisk, Some(master)) => master.disk_stuck_until = until,
            (Incident::ClockJump, Some(master)) => {
                master.wall_offset = SignedDuration::from_mins(shared.rng.pick(&[-600, -1, 1, 600]));
            }
            (Incident::Partition, _) => shared.network.partition(number, until, &mut shared.rng),
            (Incident::ConnectionReset, _) => shared.network.reset(number, shared.now, &mut shared.rng),
            _ => {
                use Fault::*;
                let shutdown = Shutdown(shared.rng.pick(&[Mode::Draining, Mode::Stopping, Mode::Killing]));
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
                self.machines[number].inject(shared.rng.pick(&faults), until, shared);
            }
        }
    }

    /// Whether the faults have stopped, every run has ended, and nothing holds a resource.
    fn is_settled(&self) -> bool {
        let no_slot_is_taken = |master: &Master| {
            master.engine.workers(None, master.now(&self.shared)).iter().all(|worker| worker.running == 0)
                && [Project::DEFAULT, team()]
                    .iter()
                    .flat_map(|project| master.engine.pools(project))
                    .all(|pool| pool.used == 0)
                && master.engine.memory_bytes() == 0
        };
        self.next_fault.is_none()
            && self.shared.disk.store.workflows.values().any(|record| record.paused)
            && self.shared.disk.store.runs.values().all(|run| !run.record.is_open())
            && has_taken_all_events(&self.shared.disk, &self.shared.folder)
            && self.machines.iter().all(Machine::holds_nothing)
            && self.master.as_ref().is_some_and(|master| master.is_idle() && no_slot_is_taken(master))
    }

    /// Describes the unfinished tasks, for the message about a stuck run.
    fn unfinished(&self) -> Vec<String> {
        let Some(master) = &self.master else { return Vec::new() };
        let now = master.now(&self.shared);
        let runs =
            self.shared.disk.store.runs.values().filter(|run| run.record.is_open()).map(|run| run.load(now));
        let tasks = runs.flat_map(|run| {
            let cluster = master.engine.cluster(run.project(), run.record().id, now);
            view::run_status(&run, view::choose(&run, &Default::default()), &cluster, Vec::new()).tasks
        });
        tasks
            .filter(|task| !task.state.is_final())
            .map(|task| format!("{} is {}: {:?}", task.name, task.state, task.reason))
            .collect()
    }

    fn audit(self) -> Tally {
        let now = self.master.as_ref().expect("a settled world has its master").now(&self.shared);
        let Shared { mut checker, disk, .. } = self.shared;
        checker.audit(&disk, BEGINNING, now);
        assert!(
            self.fault_gap.is_some() || !checker.tally.contains_key("lost"),
            "an attempt was lost with no fault at all"
        );
        checker.tally
    }
}
