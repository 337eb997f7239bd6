//! The keeper's state machine: the queue for slots and GPUs, the running attempts, and the results that wait for
//! the master.

mod active;

use super::{Attached, Ended, ToAgent, ToKeeper};
use active::ActiveAttempt;
use bytes::Bytes;
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit, Incarnation, LogTimes, Usage};
use finback_wire::{Assignment, NotStarted, Outcome, Report, StopCause};
use finback_workflow::Variables;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// An attempt that has waited this long for a slot goes back to the master, since another worker may be idle.
const QUEUE_TIMEOUT: Duration = Duration::from_millis(100);
/// While work is queued, a report waits at most this long for others, so that they share a trip and a sync.
const BATCH_REPORTS_FOR: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Terminate,
    Kill,
}

#[derive(Debug, PartialEq)]
pub enum KeeperAction {
    /// Start the attempt. Answer with [`Keeper::spawn_failed`], or with [`Keeper::exited`] and then [`Keeper::gone`].
    Spawn(Box<Assignment>),
    /// Send the signal to every process of the attempt.
    Signal(AttemptId, Signal),
    /// Write the result to the journal, so that it outlives the keeper.
    Record(Box<Ended>),
    /// Delete the attempt's result and its log file.
    Discard(AttemptId),
    Tell(ToAgent),
}

/// What the driver finds of an attempt once its last process has gone: its log, its outputs and its files.
#[derive(Debug, Default)]
pub struct Remains {
    pub log_bytes: u64,
    /// The end of the log, which is in no file.
    pub log: Bytes,
    pub folder: Option<String>,
    pub note: Option<String>,
    pub outputs: Variables,
    /// The names of the outputs in which a secret was masked.
    pub masked_outputs: BTreeSet<String>,
    /// Why the attempt's outputs cannot be used.
    pub fault: Option<String>,
    pub usage: Option<Usage>,
    pub log_times: LogTimes,
}

/// The attempts on one worker, from their arrival until the master has stored their end.
pub struct Keeper {
    incarnation: Incarnation,
    /// Earlier incarnations of which no process is left.
    buried: Vec<Incarnation>,
    slots: usize,
    /// The ids of all of the worker's GPUs, whether they are in use or not.
    gpus: Vec<String>,
    is_draining: bool,
    /// When the last heartbeat that the master has answered was sent. Every lease counts from then.
    renewed_at: Tick,
    queue: VecDeque<Queued>,
    active: BTreeMap<AttemptId, ActiveAttempt>,
    ended: BTreeMap<AttemptId, Ended>,
    /// The attempts in `ended` that the agent has not been told of yet, and when it is told at the latest.
    batch: Vec<AttemptId>,
    batch_due: Option<Tick>,
    actions: VecDeque<KeeperAction>,
}

struct Queued {
    assignment: Box<Assignment>,
    /// From this time the attempt is given back even if a slot is free, since the master may have given up on it.
    start_by: Tick,
    /// From this time the attempt is given back if no slot is free.
    wait_until: Tick,
}

impl Keeper {
    /// `ended` holds the results that an earlier keeper left in the journal.
    pub fn new(incarnation: Incarnation, buried: Vec<Incarnation>, ended: Vec<Ended>) -> Self {
        Self {
            incarnation,
            buried,
            slots: 0,
            gpus: Vec::new(),
            is_draining: false,
            renewed_at: Tick::default(),
            queue: VecDeque::new(),
            active: BTreeMap::new(),
            ended: ended.into_iter().map(|ended| (ended.report.id, ended)).collect(),
            batch: Vec::new(),
            batch_due: None,
            actions: VecDeque::new(),
        }
    }

    /// A new agent has connected. From now on, the driver must pass on nothing from the previous agent.
    pub fn attach(&mut self, slots: u32, gpus: Vec<String>) {
        self.slots = slots as usize;
        self.gpus = gpus;
        self.is_draining = false;
        self.batch.clear();
        self.batch_due = None;
        self.actions.retain(|action| !matches!(action, KeeperAction::Tell(_)));
        let queued = self.queue.iter().map(|queued| (queued.assignment.id, queued.assignment.lease));
        let active = self.active.iter().map(|(&id, active)| (id, active.lease));
        let ended = self.ended.keys().map(|&id| (id, None));
        let attached = ToAgent::Attached(Attached {
            incarnation: self.incarnation,
            buried: self.buried.clone(),
            renewed_at: self.renewed_at,
            held: queued.chain(active).chain(ended).collect(),
            protocol: finback_wire::PROTOCOL,
        });
        self.actions.push_back(KeeperAction::Tell(attached));
        for (&id, active) in &self.active {
            if active.is_announced {
                self.actions.push_back(KeeperAction::Tell(ToAgent::Started { id, at: active.started_at }));
            }
        }
        for ended in self.ended.values() {
            self.actions.push_back(KeeperAction::Tell(ToAgent::Ended(Box::new(ended.clone()))));
        }
    }

    pub fn receive(&mut self, message: ToKeeper, now: Tick) {
        match message {
            ToKeeper::Start { assignment, start_by } => {
                if !self.holds(assignment.id) {
                    self.queue.push_back(Queued { assignment, start_by, wait_until: now + QUEUE_TIMEOUT });
                }
            }
            ToKeeper::Kill(id) => {
                if let Some(active) = self.active.get_mut(&id) {
                    active.stop(StopCause::Killed, now, &mut self.actions);
                } else if let Some(index) = self.queue.iter().position(|queued| queued.assignment.id == id) {
                    self.queue.remove(index);
                    self.not_started(id, NotStarted::GivenBack, now);
                }
            }
            ToKeeper::Refuse(id, why) => {
                if !self.holds(id) {
                    self.not_started(id, why, now);
                }
            }
            ToKeeper::Renew(sent_at) => {
                // A lease that has run out is not renewed, since the master may have started the retry already.
                self.supervise(now);
                self.renewed_at = self.renewed_at.max(sent_at);
                self.actions.push_back(KeeperAction::Tell(ToAgent::Renewed));
            }
            ToKeeper::Forget(id) => {
                if self.ended.remove(&id).is_some() {
                    self.actions.push_back(KeeperAction::Discard(id));
                }
            }
            ToKeeper::Drain => self.is_draining = true,
            ToKeeper::StopAll { force } => {
                self.is_draining = true;
                for active in self.active.values_mut() {
                    active.stop(StopCause::Shutdown, now, &mut self.actions);
                    if force {
                        active.end_grace(now);
                    }
                }
            }
        }
    }

    pub fn spawn_failed(&mut self, id: AttemptId, why: NotStarted, now: Tick) {
        if self.active.remove(&id).is_some() {
            self.not_started(id, why, now);
        }
    }

    /// The attempt's main process has ended.
    pub fn exited(&mut self, id: AttemptId, exit: Exit, now: Tick) {
        if let Some(active) = self.active.get_mut(&id) {
            active.main_process_exited(exit, now);
        }
    }

    /// The attempt's last process has ended.
    pub fn gone(&mut self, id: AttemptId, remains: Remains, now: Tick) {
        if let Some(active) = self.active.remove(&id)
            && let Some(ended) = active.finish(remains, now)
        {
            self.end(ended);
        }
    }

    /// Does what is due. The driver must call this after every batch of events.
    pub fn tick(&mut self, now: Tick) {
        self.supervise(now);
        while let Some(queued) = self.queue.pop_front() {
            let wanted_gpus = queued.assignment.resources.gpus as usize;
            let has_slot =
                self.active.len() < self.slots && self.free_gpus().take(wanted_gpus).count() == wanted_gpus;
            if self.is_draining || now >= queued.start_by || (!has_slot && now >= queued.wait_until) {
                self.not_started(queued.assignment.id, NotStarted::GivenBack, now);
            } else if has_slot {
                self.start(queued.assignment, now);
            } else {
                self.queue.push_front(queued);
                break;
            }
        }
        // Reporting when half of the queue is used up leaves the other half to run until the master has answered.
        if self.batch.len() >= self.queue.len() || self.batch_due.is_some_and(|due| due <= now) {
            self.batch_due = None;
            for id in self.batch.drain(..) {
                if let Some(ended) = self.ended.get(&id) {
                    self.actions.push_back(KeeperAction::Tell(ToAgent::Ended(Box::new(ended.clone()))));
                }
            }
        }
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let active = self.active.values().filter_map(|active| active.next_wake(self.renewed_at));
        let give_back_at = self.queue.front().map(|queued| queued.wait_until);
        active.chain(give_back_at).chain(self.batch_due).min()
    }

    pub fn next_action(&mut self) -> Option<KeeperAction> {
        self.actions.pop_front()
    }

    /// Whether no attempt is running or queued.
    pub fn is_idle(&self) -> bool {
        self.active.is_empty() && self.queue.is_empty()
    }

    pub fn ended(&self) -> impl Iterator<Item = &Ended> {
        self.ended.values()
    }

    fn holds(&self, id: AttemptId) -> bool {
        self.active.contains_key(&id)
            || self.ended.contains_key(&id)
            || self.queue.iter().any(|queued| queued.assignment.id == id)
    }

    fn free_gpus(&self) -> impl Iterator<Item = &String> {
        self.gpus.iter().filter(|gpu| self.active.values().all(|active| !active.gpus.contains(gpu)))
    }

    fn start(&mut self, mut assignment: Box<Assignment>, now: Tick) {
        const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";
        let gpus: Vec<_> = self.free_gpus().take(assignment.resources.gpus as usize).cloned().collect();
        // On a worker with GPUs, a task that asks for none sees none, unless it sets the variable itself.
        let must_hide_gpus = !self.gpus.is_empty() && !assignment.env.contains_key(VISIBLE_GPUS);
        if !gpus.is_empty() || must_hide_gpus {
            assignment.env.insert(VISIBLE_GPUS.into(), gpus.join(","));
        }
        self.active.insert(assignment.id, ActiveAttempt::new(&assignment, gpus, now));
        self.actions.push_back(KeeperAction::Spawn(assignment));
    }

    fn not_started(&mut self, id: AttemptId, why: NotStarted, now: Tick) {
        self.end(Ended {
            report: Report::new(id, Outcome::NotStarted(why), Duration::ZERO),
            at: now,
            artifacts: Vec::new(),
        });
    }

    fn end(&mut self, ended: Ended) {
        let id = ended.report.id;
        let now = ended.at;
        self.actions.push_back(KeeperAction::Record(Box::new(ended.clone())));
        self.ended.insert(id, ended);
        self.batch.push(id);
        self.batch_due.get_or_insert(now + BATCH_REPORTS_FOR);
    }

    fn supervise(&mut self, now: Tick) {
        for active in self.active.values_mut() {
            active.supervise(self.renewed_at, now, &mut self.actions);
        }
    }
}
