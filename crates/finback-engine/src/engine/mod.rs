mod alerts;
mod calls;
mod census;
mod days;
mod dispatch;
mod library;
mod liveness;
mod membership;
mod reports;
mod runs;
mod schedules;
mod shared;
mod steering;
mod turns;

pub use census::{Census, HeldTask, Oldest};
pub use library::{WorkflowError, WorkflowState};
pub use membership::WorkerError;
pub use steering::{Retry, RunError};

use crate::backlog::Backlog;
use crate::day::{DayQuestion, Watches};
use crate::memory::{Capacity, FamilyId, Memory};
use crate::placement::{ClassId, Placement};
use crate::plan::ClassKey;
use crate::run::Effect;
use crate::worker::Worker;
use crate::{Changes, Edit, Now, Recovered, Run, TaskId};
use bytes::Bytes;
use finback_core::time::Tick;
use finback_core::{AttemptId, Digest, RunId, SecretString, WorkerId};
use finback_wire::{Timing, ToMaster, ToWorker};
use finback_workflow::alerts::ClusterAlerts;
use jiff::Timestamp;
use library::WorkflowRegistry;
use runs::spec_bytes;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub timing: Timing,
    /// For tasks that set none.
    pub lease: Duration,
}

/// One connection of a worker. A connection accepted later must get a larger number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// What depends on nothing being stored, and so must not wait for a slow commit.
#[derive(Debug, PartialEq)]
pub enum Immediate {
    Send(SessionId, ToWorker),
    Close(SessionId),
}

/// The outcome of one turn. No message may leave before these changes and all earlier ones are on disk.
#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Changes,
    pub messages: Vec<(SessionId, ToWorker)>,
    /// To be answered once the changes are on disk.
    pub lookups: Vec<Lookup>,
}

/// A question about finished runs, which only the store knows.
#[derive(Clone, Debug)]
pub enum Lookup {
    /// Read the day's runs, and give [`Engine::settle_day`] the question's answer.
    Day(Box<DayQuestion>),
    /// Adopt this run, with its workflow's latest version if asked, and tell [`Engine::resume_called`]; or else
    /// [`Engine::give_up_called`].
    Run { id: RunId, latest: bool },
}

/// The master's state.
///
/// After [`new`](Self::new), [`adopt`](Self::adopt) each open run. Then, in a loop:
///
/// 1. Feed it events, and call [`tick`](Self::tick).
/// 2. Carry out [`take_immediate`](Self::take_immediate).
/// 3. Unless a commit is under way, [`take_batch`](Self::take_batch), commit it, and then send its messages
///    and answer its lookups.
/// 4. Sleep until an event, the end of the commit, or [`next_wake`](Self::next_wake).
pub struct Engine {
    config: Config,
    runs: HashMap<RunId, OpenRun>,
    workers: BTreeMap<WorkerId, Worker>,
    sessions: HashMap<SessionId, Session>,
    placement: Placement,
    library: WorkflowRegistry,
    secrets: BTreeMap<String, SecretString>,
    alerts: ClusterAlerts,
    failing: BTreeSet<String>,
    /// The task that waits for each called run.
    callers: HashMap<RunId, (RunId, TaskId)>,
    /// The task that has asked for each run that is being loaded.
    resuming: HashMap<RunId, (RunId, TaskId)>,
    watches: Watches,
    memory: Memory,
    backlog: Backlog,
    /// `None` says that the run has closed.
    effects: VecDeque<(RunId, Option<Effect>)>,
    /// All that has been spent, and how much that was when the last batch was taken.
    effort: u64,
    effort_at_batch: u64,
    /// What alarms and firings have spent since then.
    timer_effort: u64,
    /// The last batch left work undone, and no commit follows it whose end would wake the driver.
    wants_turn: bool,
    started_at: Timestamp,
    took_over: bool,
    ended: Census,
    dice: fastrand::Rng,
    run_timers: BTreeSet<(Tick, RunId)>,
    worker_timers: BTreeSet<(Tick, WorkerId)>,
    /// Silence counts from here at the earliest: the master's own absence is not held against workers.
    listening_since: Tick,
    promised_wake: Option<Tick>,
    next_ticket: u64,
    changed_runs: Vec<RunId>,
    changed_workers: BTreeSet<WorkerId>,
    late_logs: Vec<(AttemptId, Bytes)>,
    edits: Vec<Edit>,
    lookups: Vec<Lookup>,
    after_commit: Vec<(SessionId, ToWorker)>,
    immediate: Vec<Immediate>,
}

struct OpenRun {
    run: Run,
    /// The class for each of the workflow's settings, once a task has needed it.
    classes: HashMap<ClassKey, ClassId>,
    timer: Option<Tick>,
    changed: bool,
    was_open: bool,
    family: FamilyId,
    /// Roughly the memory that its spec calls for, and how far beyond that it was last seen to have grown.
    fixed_bytes: usize,
    grown_bytes: usize,
}

/// An authenticated connection.
struct Session {
    key: Digest,
    address: String,
}

impl Engine {
    /// `seed` must be random, so that no ticket or run id of an earlier master is used again.
    pub fn new(config: Config, seed: u64, recovered: Recovered, now: Now) -> Self {
        let Recovered { workers, workflows, pools, secrets, alerts, failing } = recovered;
        let mut engine = Self {
            config,
            runs: HashMap::new(),
            workers: workers.into_iter().map(|record| (record.id(), Worker::new(record, now))).collect(),
            sessions: HashMap::new(),
            placement: Placement::default(),
            library: WorkflowRegistry::default(),
            secrets,
            alerts,
            failing,
            callers: HashMap::new(),
            resuming: HashMap::new(),
            watches: Watches::default(),
            memory: Memory::default(),
            backlog: Backlog::default(),
            effects: VecDeque::new(),
            effort: 0,
            effort_at_batch: 0,
            timer_effort: 0,
            wants_turn: false,
            started_at: now.wall,
            took_over: false,
            ended: Census::default(),
            dice: fastrand::Rng::with_seed(seed),
            run_timers: BTreeSet::new(),
            worker_timers: BTreeSet::new(),
            listening_since: now.tick,
            promised_wake: None,
            next_ticket: seed,
            changed_runs: Vec::new(),
            changed_workers: BTreeSet::new(),
            late_logs: Vec::new(),
            edits: Vec::new(),
            lookups: Vec::new(),
            after_commit: Vec::new(),
            immediate: Vec::new(),
        };
        for id in engine.workers.keys().copied().collect::<Vec<_>>() {
            engine.review_at(id, Some(now.tick));
        }
        for (name, size) in pools {
            engine.placement.set_pool(&name, Some(size));
        }
        for (record, definition) in workflows {
            engine.library.insert(record, definition);
        }
        engine
    }

    pub fn set_capacity(&mut self, limits: Capacity) {
        self.memory.limits = limits;
    }

    /// Roughly what the open runs take.
    pub fn memory_bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub fn receive(&mut self, session: SessionId, message: ToMaster, now: Now) {
        let Some(id) = self.sessions.get(&session).map(|session| session.key.worker_id()) else { return };
        let link = self.workers.get(&id).and_then(|worker| worker.link.as_ref());
        match (message, link.is_some_and(|link| link.session == session)) {
            (ToMaster::Register(register), false) => self.register(session, *register, now),
            (ToMaster::Heartbeat(heartbeat), true) => self.heartbeat(id, session, heartbeat, now),
            (ToMaster::Running(running), true) => self.running(id, running, now),
            (ToMaster::Report(report), true) => self.report(id, *report, now),
            (ToMaster::Leave, true) => self.leave(id, now),
            // A repeat. Its list of attempts is out of date by now.
            (ToMaster::Register(_), true) => {}
            (_, false) => self.close(session, now),
        }
    }

    pub fn take_immediate(&mut self) -> Vec<Immediate> {
        std::mem::take(&mut self.immediate)
    }

    /// Places what can be placed, and hands over all that was decided since the last batch.
    pub fn take_batch(&mut self, now: Now) -> Batch {
        self.apply_effects(now);
        self.work_off_backlog(now);
        let has_dispatched_all = self.dispatch(now);
        self.apply_effects(now);
        let late_logs = std::mem::take(&mut self.late_logs);
        let mut edits = std::mem::take(&mut self.edits);
        edits.extend(self.library.take_edits());
        let mut changes = Changes { late_logs, edits, ..Changes::default() };
        for id in std::mem::take(&mut self.changed_runs) {
            let open = self.open_run(id);
            open.changed = false;
            changes.runs.push(Arc::new(open.run.take_change()));
            if !open.run.record.is_open() {
                self.evict(id);
            }
        }
        for id in std::mem::take(&mut self.changed_workers) {
            changes.workers.push((id, self.workers.get(&id).map(|worker| worker.record.clone())));
        }
        self.ask_about_days();
        self.effort_at_batch = self.effort;
        self.timer_effort = 0;
        self.wants_turn = changes.is_empty() && (self.backlog.has_turns() || !has_dispatched_all);
        Batch {
            changes,
            messages: std::mem::take(&mut self.after_commit),
            lookups: std::mem::take(&mut self.lookups),
        }
    }

    fn send_after_commit(&mut self, worker: WorkerId, message: ToWorker) {
        if let Some(link) = self.workers.get(&worker).and_then(|worker| worker.link.as_ref()) {
            self.after_commit.push((link.session, message));
        }
    }

    fn open_run(&mut self, id: RunId) -> &mut OpenRun {
        self.runs.get_mut(&id).expect("a run stays in memory while anything refers to it")
    }

    fn worker(&mut self, id: WorkerId) -> &mut Worker {
        self.workers.get_mut(&id).expect("a worker stays in memory while anything refers to it")
    }
}

fn move_timer<T: Copy + Ord>(
    timers: &mut BTreeSet<(Tick, T)>,
    owner: T,
    entry: &mut Option<Tick>,
    to: Option<Tick>,
) {
    if *entry == to {
        return;
    }
    if let Some(from) = *entry {
        timers.remove(&(from, owner));
    }
    if let Some(to) = to {
        timers.insert((to, owner));
    }
    *entry = to;
}
