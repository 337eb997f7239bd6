//! What the master knows of one worker.

use crate::pace::Pace;
use crate::placement::{Clearance, Clearances, Fill, Offer, Room};
use crate::{Now, Presence, Projects, SessionId, TaskId, WorkerRecord};
use finback_core::time::Tick;
use finback_core::{AttemptId, Incarnation, RunId};
use finback_wire::Heartbeat;
use finback_workflow::{Name, Project};
use std::collections::BTreeMap;
use std::time::Duration;

const FIRST_SUSPENSION: Duration = Duration::from_secs(1);
const MAX_SUSPENSION: Duration = Duration::from_secs(30);
/// How long a lost worker that holds nothing stays on the list.
const LISTED_FOR: Duration = Duration::from_secs(24 * 3600);

pub struct Worker {
    pub record: WorkerRecord,
    pub clearances: Clearances,
    pub link: Option<Registration>,
    /// Keeps a delayed registration from undoing a later one.
    pub newest_session: Option<SessionId>,
    pub last_heard: Tick,
    pub heartbeat: Heartbeat,
    pub pace: Pace,
    pub suspension: Option<Suspension>,
    /// The looks for a file after which the worker has gone on watching for it.
    pub watches: BTreeMap<AttemptId, TaskId>,
    next_suspension: Duration,
    held: BTreeMap<AttemptId, Hold>,
    /// How many of `held` have run long enough to be announced.
    long_running: u32,
    /// What the held attempts take beyond one slot each.
    extra: Room,
}

/// What an attempt that the master has placed counts against.
pub struct Claim {
    /// What it takes beyond one slot.
    pub extra: Room,
    pub pool: Option<Name>,
    pub project: Project,
    /// The worker served several projects when it got the attempt.
    pub is_shared: bool,
}

/// A registered connection.
pub struct Registration {
    pub session: SessionId,
    pub incarnation: Incarnation,
    pub buried: Vec<Incarnation>,
    pub address: String,
}

/// The worker gets no tasks for a while, after a fault that would have failed any task.
pub struct Suspension {
    pub until: Tick,
    pub fault: String,
}

pub struct Hold {
    /// `None` for an attempt that the master has given up or never knew. It takes a slot until it is dead.
    pub task: Option<TaskId>,
    /// Set while the worker's key is shown by a keeper that cannot answer for the attempt, as a clone's cannot.
    /// Its lease then counts from when its own keeper was last heard.
    orphaned_at: Option<Tick>,
    pub claim: Option<Claim>,
    announced: bool,
}

impl Worker {
    pub fn new(record: WorkerRecord, projects: &Projects, now: Now) -> Self {
        Self {
            clearances: Clearance::all(&record, projects),
            record,
            link: None,
            newest_session: None,
            last_heard: now.tick,
            heartbeat: Heartbeat::default(),
            pace: Pace::default(),
            suspension: None,
            watches: BTreeMap::new(),
            next_suspension: FIRST_SUSPENSION,
            held: BTreeMap::new(),
            long_running: 0,
            extra: Room::default(),
        }
    }

    pub fn hear(&mut self, heartbeat: Heartbeat, now: Now) {
        self.heartbeat = heartbeat;
        self.last_heard = now.tick;
        self.record.last_heartbeat = now.wall;
    }

    pub fn hold(&mut self, id: AttemptId, task: Option<TaskId>, claim: Option<Claim>) {
        let hold = self.held.entry(id).or_insert_with(|| {
            if let Some(claim) = &claim {
                self.extra = self.extra.plus(claim.extra);
            }
            Hold { task, orphaned_at: None, claim, announced: false }
        });
        hold.orphaned_at = None;
    }

    /// False for an attempt that the worker only says it has.
    pub fn was_given(&self, id: AttemptId) -> bool {
        self.held.get(&id).is_some_and(|hold| hold.task.is_some())
    }

    /// Notes that an attempt is running. Returns its task the first time.
    pub fn announce(&mut self, id: AttemptId) -> Option<TaskId> {
        let hold = self.held.get_mut(&id).filter(|hold| !hold.announced)?;
        hold.announced = true;
        self.long_running += 1;
        self.next_suspension = FIRST_SUSPENSION;
        hold.task
    }

    pub fn release(&mut self, id: AttemptId) -> Option<Hold> {
        let hold = self.held.remove(&id)?;
        self.long_running -= u32::from(hold.announced);
        if let Some(claim) = &hold.claim {
            self.extra = self.extra.less(claim.extra);
        }
        Some(hold)
    }

    pub fn orphan(&mut self, id: AttemptId) {
        if let Some(hold) = self.held.get_mut(&id) {
            hold.orphaned_at.get_or_insert(self.last_heard);
        }
    }

    pub fn orphaned_at(&self, id: AttemptId) -> Option<Tick> {
        self.held.get(&id)?.orphaned_at
    }

    /// Each attempt that the worker holds, with its task if the master is waiting for it.
    pub fn held(&self) -> Vec<(AttemptId, Option<TaskId>)> {
        self.held.iter().map(|(&id, hold)| (id, hold.task)).collect()
    }

    pub fn tasks(&self) -> impl Iterator<Item = (RunId, TaskId)> {
        self.held.iter().filter_map(|(id, hold)| Some((id.run, hold.task?)))
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    pub fn finished_one(&mut self, took: Duration) {
        self.pace.record(took);
        self.next_suspension = FIRST_SUSPENSION;
    }

    pub fn suspend(&mut self, fault: String, now: Now) {
        if self.suspension.is_none() {
            self.suspension = Some(Suspension { until: now.tick + self.next_suspension, fault });
            self.next_suspension = (self.next_suspension * 2).min(MAX_SUSPENSION);
        }
    }

    /// Whether the worker is worth waiting for, even if it can take nothing now.
    pub fn is_in_service(&self) -> bool {
        let WorkerRecord { presence, drained, revoked, .. } = self.record;
        presence == Presence::Expected && !drained && !revoked && !self.heartbeat.draining
    }

    /// What the worker can take now. Behind short tasks it can take more than it has slots, but not beside a task
    /// that takes several slots, since its keeper would count that as one.
    pub fn offer(&self) -> Option<Offer> {
        let slots = self.record.profile.slots;
        let taken = self.held.len() as u32 + self.extra.slots;
        let queue_depth = if self.extra.slots == 0 { self.pace.queue_depth() } else { 0 };
        let capacity = slots + slots.saturating_sub(self.long_running) * queue_depth;
        let is_fit = self.link.is_some() && self.heartbeat.unfit.is_none() && self.suspension.is_none();
        is_fit.then(|| Offer {
            fill: (taken < capacity).then(|| Fill::new(taken, slots)),
            free: Room::all_of(&self.record.profile).less(Room { slots: taken, ..self.extra }),
        })
    }

    /// Whether an operator has written the worker off.
    pub fn is_written_off(&self) -> bool {
        self.record.revoked || self.record.presence == Presence::Forgotten
    }

    pub fn is_listed(&self, now: Now) -> bool {
        !self.holds_nothing()
            || match self.record.presence {
                _ if self.record.revoked => false,
                Presence::Expected => true,
                Presence::Lost => now.since(self.record.last_heartbeat) < LISTED_FOR,
                Presence::Left | Presence::Forgotten => false,
            }
    }
}
