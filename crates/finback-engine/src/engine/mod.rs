mod alerts;
mod calls;
mod census;
mod dispatch;
mod library;
mod liveness;
mod membership;
mod reports;
mod runs;
mod shared;

pub(crate) use calls::awaited_day;
pub use census::{Census, HeldTask, Oldest};
pub use library::WorkflowError;
pub use membership::WorkerError;
pub use runs::RunError;

use crate::placement::{ClassId, Placement};
use crate::run::Chore;
use crate::worker::Worker;
use crate::{Changes, Edit, Now, Recovered, Run, TaskId};
use bytes::Bytes;
use finback_protocol::time::Tick;
use finback_protocol::wire::{Timing, ToMaster, ToWorker};
use finback_protocol::{AttemptId, Digest, Hidden, RunId, WorkerId};
use finback_workflow::alerts::ClusterAlerts;
use jiff::Timestamp;
use jiff::civil::Date;
use library::Library;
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
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// Has the workflow succeeded for this day? If so, tell [`Engine::day_succeeded`].
    Day { workflow: String, date: Date },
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
    library: Library,
    secrets: BTreeMap<String, Hidden>,
    alerts: ClusterAlerts,
    failing: BTreeSet<String>,
    /// The task that waits for each called run.
    callers: HashMap<RunId, (RunId, TaskId)>,
    day_waiters: BTreeMap<(String, Date), BTreeSet<(RunId, TaskId)>>,
    /// `None` says that the run has closed.
    chores: VecDeque<(RunId, Option<Chore>)>,
    effort: usize,
    /// Tasks that are still to be opened.
    put_off: VecDeque<(RunId, TaskId)>,
    started_at: Timestamp,
    took_over: bool,
    ended: Census,
    dice: fastrand::Rng,
    timers: BTreeSet<(Tick, Timer)>,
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
    classes: HashMap<u32, ClassId>,
    timer: Option<Tick>,
    changed: bool,
    was_open: bool,
    /// It may be among the `day_waiters`.
    has_waited: bool,
}

/// An authenticated connection.
struct Session {
    key: Digest,
    address: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Worker(WorkerId),
    Run(RunId),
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
            library: Library::default(),
            secrets,
            alerts,
            failing,
            callers: HashMap::new(),
            day_waiters: BTreeMap::new(),
            chores: VecDeque::new(),
            effort: 0,
            put_off: VecDeque::new(),
            started_at: now.wall,
            took_over: false,
            ended: Census::default(),
            dice: fastrand::Rng::with_seed(seed),
            timers: BTreeSet::new(),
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
        pools.into_iter().for_each(|(name, size)| engine.placement.set_pool(&name, Some(size)));
        workflows.into_iter().for_each(|(record, definition)| engine.library.insert(record, definition));
        engine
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
        self.resume_put_off(now);
        loop {
            self.do_chores(now);
            self.dispatch(now);
            if self.chores.is_empty() {
                break;
            }
        }
        let (late_logs, mut edits) = (std::mem::take(&mut self.late_logs), std::mem::take(&mut self.edits));
        edits.extend(self.library.take_edits());
        let mut changes = Changes { late_logs, edits, ..Changes::default() };
        for id in std::mem::take(&mut self.changed_runs) {
            let open = self.open_run(id);
            open.changed = false;
            changes.runs.push(Arc::new(open.run.take_change()));
            if !open.run.record.is_open() {
                if self.runs.remove(&id).is_some_and(|open| open.has_waited) {
                    self.day_waiters.retain(|_, waiters| {
                        waiters.retain(|&(run, _)| run != id);
                        !waiters.is_empty()
                    });
                }
                self.placement.withdraw(id);
            }
        }
        for id in std::mem::take(&mut self.changed_workers) {
            changes.workers.push((id, self.workers.get(&id).map(|worker| worker.record.clone())));
        }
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

fn move_timer(
    timers: &mut BTreeSet<(Tick, Timer)>,
    timer: Timer,
    entry: &mut Option<Tick>,
    to: Option<Tick>,
) {
    if *entry != to {
        entry.map(|from| timers.remove(&(from, timer)));
        timers.extend(to.map(|to| (to, timer)));
        *entry = to;
    }
}
