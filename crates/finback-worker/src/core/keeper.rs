use super::fence::Fence;
use super::{Attached, Ended, ToAgent, ToKeeper};
use bytes::Bytes;
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit, Incarnation};
use finback_wire::{Assignment, NotStarted, Outcome, Report, StopCause};
use finback_workflow::Variables;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// An attempt that has waited this long for a slot goes back to the master, for which another worker may be idle.
const QUEUE_TIMEOUT: Duration = Duration::from_millis(100);
/// An attempt that ends sooner is never announced as running: its report says it all.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(25);
/// While there is queued work, reports wait this long at most for others to share their trip and their sync.
const WITHHOLD_FOR: Duration = Duration::from_millis(20);
/// Processes that outlive a task's main one get this long to end by themselves, as `> >(gzip > out)` needs.
const LINGER: Duration = Duration::from_secs(2);
/// A kill is repeated, since a process may fork between being listed and being signalled.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Terminate,
    Kill,
}

#[derive(Debug, PartialEq)]
pub enum KeeperAction {
    /// Answered by [`Keeper::spawn_failed`], or by [`Keeper::exited`] and then [`Keeper::gone`].
    Spawn(Box<Assignment>),
    /// For every process of the attempt.
    Signal(AttemptId, Signal),
    /// Write this down, so that it outlives the keeper.
    Record(Box<Ended>),
    /// Delete all that is written down of the attempt.
    Discard(AttemptId),
    Tell(ToAgent),
}

/// What an attempt left when its last process had gone.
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
    /// Why its outputs cannot be used.
    pub fault: Option<String>,
}

/// The attempts on one worker, from their arrival until the master has stored their end.
pub struct Keeper {
    incarnation: Incarnation,
    buried: Vec<Incarnation>,
    slots: usize,
    /// The ids of all that the worker has, whether in use or not.
    gpus: Vec<String>,
    draining: bool,
    renewed_at: Tick,
    queue: VecDeque<Queued>,
    active: BTreeMap<AttemptId, Active>,
    ended: BTreeMap<AttemptId, Ended>,
    withheld: Vec<AttemptId>,
    withheld_until: Option<Tick>,
    actions: VecDeque<KeeperAction>,
}

struct Queued {
    assignment: Box<Assignment>,
    start_by: Tick,
    wait_until: Tick,
}

struct Active {
    started_at: Tick,
    announced: bool,
    timeout_at: Option<Tick>,
    kill_grace: Duration,
    lease: Option<Duration>,
    /// How and when the main process ended.
    exit: Option<(Exit, Tick)>,
    /// Why the main process was told to stop.
    cause: Option<StopCause>,
    /// Set once `Terminate` has been sent.
    kill_at: Option<Tick>,
    fenced_off: bool,
    gpus: Vec<String>,
    artifacts: Vec<String>,
}

impl Keeper {
    /// `ended` is what an earlier keeper left.
    pub fn new(incarnation: Incarnation, buried: Vec<Incarnation>, ended: Vec<Ended>) -> Self {
        Self {
            incarnation,
            buried,
            slots: 0,
            gpus: Vec::new(),
            draining: false,
            renewed_at: Tick::default(),
            queue: VecDeque::new(),
            active: BTreeMap::new(),
            ended: ended.into_iter().map(|ended| (ended.report.id, ended)).collect(),
            withheld: Vec::new(),
            withheld_until: None,
            actions: VecDeque::new(),
        }
    }

    /// A new agent has connected. Nothing more may be read from the one before.
    pub fn attach(&mut self, slots: u32, gpus: Vec<String>) {
        self.slots = slots as usize;
        self.gpus = gpus;
        self.draining = false;
        self.withheld = Vec::new();
        self.withheld_until = None;
        self.actions.retain(|action| !matches!(action, KeeperAction::Tell(_)));
        let queued = self.queue.iter().map(|queued| (queued.assignment.id, queued.assignment.lease));
        let active = self.active.iter().map(|(&id, active)| (id, active.lease));
        let held = queued.chain(active).chain(self.ended.keys().map(|&id| (id, None))).collect();
        let attached = ToAgent::Attached(Attached {
            incarnation: self.incarnation,
            buried: self.buried.clone(),
            renewed_at: self.renewed_at,
            held,
            protocol: finback_wire::PROTOCOL,
        });
        let announced = self.active.iter().filter(|(_, active)| active.announced);
        let started = announced.map(|(&id, active)| ToAgent::Started { id, at: active.started_at });
        let ended = self.ended.values().map(|ended| ToAgent::Ended(Box::new(ended.clone())));
        self.actions.extend([attached].into_iter().chain(started).chain(ended).map(KeeperAction::Tell));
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
                    active.stop(id, StopCause::Killed, now, &mut self.actions);
                } else if let Some(place) = self.queue.iter().position(|queued| queued.assignment.id == id) {
                    self.queue.remove(place);
                    self.not_started(id, NotStarted::GivenBack, now);
                }
            }
            ToKeeper::Refuse(id, why) => {
                if !self.holds(id) {
                    self.not_started(id, why, now);
                }
            }
            ToKeeper::Renew(sent_at) => {
                // A lease that has run out stays so: the master may have started the retry already.
                self.supervise(now);
                self.renewed_at = self.renewed_at.max(sent_at);
                self.actions.push_back(KeeperAction::Tell(ToAgent::Renewed));
            }
            ToKeeper::Forget(id) => {
                self.actions.extend(self.ended.remove(&id).map(|_| KeeperAction::Discard(id)));
            }
            ToKeeper::Drain => self.draining = true,
            ToKeeper::StopAll { force } => {
                self.draining = true;
                for (&id, active) in &mut self.active {
                    active.stop(id, StopCause::Shutdown, now, &mut self.actions);
                    active.kill_at = if force { Some(now) } else { active.kill_at };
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
            active.exit = Some((exit, now));
        }
    }

    /// The attempt's last process has ended.
    pub fn gone(
        &mut self,
        id: AttemptId,
        Remains { log_bytes, log, folder, note, outputs, masked_outputs, fault }: Remains,
        now: Tick,
    ) {
        let Some(Active { exit: Some((exit, _)), cause, started_at, kill_at, mut artifacts, .. }) =
            self.active.remove(&id)
        else {
            return;
        };
        let outcome = cause.map_or(Outcome::Finished(exit), |cause| Outcome::Stopped(cause, exit));
        let leftovers = (cause.is_none() && kill_at.is_some())
            .then(|| "it left processes running, which were stopped".to_owned());
        let note =
            [leftovers, note].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
        artifacts.retain(|_| outcome == Outcome::Finished(Exit::Code(0)) && fault.is_none());
        let report = Report {
            log_bytes,
            log,
            folder,
            note,
            outputs,
            masked_outputs,
            fault,
            ..Report::new(id, outcome, now.since(started_at))
        };
        self.end(Ended { report, at: now, artifacts });
    }

    /// Follows every batch of events.
    pub fn tick(&mut self, now: Tick) {
        self.supervise(now);
        while let Some(queued) = self.queue.pop_front() {
            let wanted_gpus = queued.assignment.resources.gpus as usize;
            let has_slot =
                self.active.len() < self.slots && self.free_gpus().take(wanted_gpus).count() == wanted_gpus;
            if self.draining || now >= queued.start_by || (!has_slot && now >= queued.wait_until) {
                self.not_started(queued.assignment.id, NotStarted::GivenBack, now);
            } else if has_slot {
                self.start(queued.assignment, now);
            } else {
                self.queue.push_front(queued);
                break;
            }
        }
        // Reporting when half of the queue is used leaves the other half to cover the master's answer.
        if self.withheld.len() >= self.queue.len() || self.withheld_until.is_some_and(|until| until <= now) {
            self.withheld_until = None;
            let ended = self.withheld.drain(..).filter_map(|id| self.ended.get(&id));
            self.actions
                .extend(ended.map(|ended| KeeperAction::Tell(ToAgent::Ended(Box::new(ended.clone())))));
        }
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let active = self.active.values().filter_map(|active| active.next_wake(self.renewed_at));
        active.chain(self.queue.front().map(|queued| queued.wait_until)).chain(self.withheld_until).min()
    }

    pub fn next_action(&mut self) -> Option<KeeperAction> {
        self.actions.pop_front()
    }

    /// Whether nothing runs or waits to.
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
        // A task that asks for none sees none, unless it says so itself.
        if !gpus.is_empty() || !(self.gpus.is_empty() || assignment.env.contains_key(VISIBLE_GPUS)) {
            assignment.env.insert(VISIBLE_GPUS.into(), gpus.join(","));
        }
        let active = Active {
            started_at: now,
            announced: false,
            timeout_at: assignment.timeout.map(|timeout| now + timeout),
            kill_grace: assignment.kill_grace,
            lease: assignment.lease,
            exit: None,
            cause: None,
            kill_at: None,
            fenced_off: false,
            gpus,
            artifacts: assignment.artifacts.clone(),
        };
        self.active.insert(assignment.id, active);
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
        self.withheld.push(id);
        self.withheld_until.get_or_insert(now + WITHHOLD_FOR);
    }

    fn supervise(&mut self, now: Tick) {
        for (&id, active) in &mut self.active {
            active.supervise(id, self.renewed_at, now, &mut self.actions);
        }
    }
}

impl Active {
    fn supervise(
        &mut self,
        id: AttemptId,
        renewed_at: Tick,
        now: Tick,
        actions: &mut VecDeque<KeeperAction>,
    ) {
        if !self.announced && now >= self.started_at + ANNOUNCE_AFTER {
            self.announced = true;
            actions.push_back(KeeperAction::Tell(ToAgent::Started { id, at: self.started_at }));
        }
        if self.patience_ends().is_some_and(|end| end <= now) {
            self.stop(id, StopCause::Timeout, now, actions);
        }
        if let Some(fence) = self.fence(renewed_at).filter(|fence| fence.terminate_at <= now) {
            self.stop(id, StopCause::Lease, now, actions);
            self.kill_at = self.kill_at.min(Some(fence.kill_at));
            self.fenced_off = true;
        }
        if self.kill_at.is_some_and(|kill_at| kill_at <= now) {
            self.kill_at = Some(now + KILL_AGAIN_AFTER);
            actions.push_back(KeeperAction::Signal(id, Signal::Kill));
        }
    }

    /// A main process that had ended by itself keeps its own result, whatever stops its leftovers.
    fn stop(&mut self, id: AttemptId, cause: StopCause, now: Tick, actions: &mut VecDeque<KeeperAction>) {
        if self.kill_at.is_none() {
            self.cause = self.exit.is_none().then_some(cause);
            self.kill_at = Some(now + self.kill_grace);
            actions.push_back(KeeperAction::Signal(id, Signal::Terminate));
        }
    }

    /// The timeout, or for leftovers the end of their time to linger.
    fn patience_ends(&self) -> Option<Tick> {
        let linger_end = self.exit.map(|(_, at)| at + LINGER);
        self.timeout_at.into_iter().chain(linger_end).min().filter(|_| self.kill_at.is_none())
    }

    fn fence(&self, renewed_at: Tick) -> Option<Fence> {
        self.lease.filter(|_| !self.fenced_off).map(|lease| Fence::new(renewed_at, lease))
    }

    fn next_wake(&self, renewed_at: Tick) -> Option<Tick> {
        let announce_at = (!self.announced).then(|| self.started_at + ANNOUNCE_AFTER);
        let fence_at = self.fence(renewed_at).map(|fence| fence.terminate_at);
        [announce_at, self.patience_ends(), fence_at, self.kill_at].into_iter().flatten().min()
    }
}
