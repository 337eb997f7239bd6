//! The workers: their connections, what they hold, and how long they have been silent. It knows nothing of runs.

mod worker;

pub use worker::{Claim, Worker};

use crate::clock::Timers;
use crate::outbox::Outbox;
use crate::placement::{Clearance, Placement};
use crate::{
    CommandError, Config, Immediate, Now, Presence, Projects, Served, TaskId, WorkerFilter, WorkerRecord,
};
use finback_core::time::Tick;
use finback_core::{AttemptId, Digest, WorkerAction, WorkerId};
use finback_wire::{Heartbeat, Refusal, Register, ToWorker};
use finback_workflow::{Labels, Project};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;
use worker::Registration;

/// A worker that is gone for this long must show the join token again.
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// One connection of a worker. A connection accepted later must get a larger number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

pub struct Fleet {
    config: Config,
    projects: Projects,
    workers: BTreeMap<WorkerId, Worker>,
    sessions: HashMap<SessionId, Session>,
    /// When each worker's silence must next be looked at.
    reviews: Timers<WorkerId>,
    /// Silence counts from here at the earliest, so that the master's own absence is not held against workers.
    listening_since: Tick,
    /// The workers whose records must be stored.
    changed: BTreeSet<WorkerId>,
    /// The workers of which placement has an outdated view, and whether that includes their profile.
    unpublished: BTreeMap<WorkerId, bool>,
    /// The watches for files that were lost with their workers, and whose tasks have yet to be told.
    lost_watches: Vec<(AttemptId, TaskId)>,
}

/// An authenticated connection.
#[derive(Clone)]
struct Session {
    key: Digest,
    address: String,
    projects: Served,
    sees_master: bool,
}

/// Who has sent a message.
pub enum Sender {
    Registered(WorkerId),
    Unregistered,
    /// The connection has been closed.
    Unknown,
}

impl std::ops::Index<WorkerId> for Fleet {
    type Output = Worker;

    fn index(&self, id: WorkerId) -> &Worker {
        self.get(id).expect("a worker stays in memory while anything refers to it")
    }
}

impl Fleet {
    pub fn new(config: Config, records: Vec<WorkerRecord>, projects: Projects, now: Now) -> Self {
        let mut fleet = Self {
            config,
            projects,
            workers: BTreeMap::new(),
            sessions: HashMap::new(),
            reviews: Timers::new(),
            listening_since: now.tick,
            changed: BTreeSet::new(),
            unpublished: BTreeMap::new(),
            lost_watches: Vec::new(),
        };
        for record in records {
            fleet.review_now(record.id(), now);
            fleet.workers.insert(record.id(), Worker::new(record, &fleet.projects, now));
        }
        fleet
    }

    pub fn get(&self, id: WorkerId) -> Option<&Worker> {
        self.workers.get(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Worker> {
        self.workers.values()
    }

    /// Every change to a worker goes through here, so that placement hears of it.
    pub fn edit(&mut self, id: WorkerId) -> &mut Worker {
        self.unpublished.entry(id).or_default();
        self.workers.get_mut(&id).expect("a worker stays in memory while anything refers to it")
    }

    /// Tells placement what each changed worker can take. This must come before placement decides anything.
    pub fn publish(&mut self, placement: &mut Placement) {
        while let Some((id, has_new_profile)) = self.unpublished.pop_first() {
            // A watch lasts no longer than its connection, and is of no use on a worker that will take no look.
            if let Some(worker) = self.workers.get_mut(&id)
                && (has_new_profile || worker.link.is_none() || !worker.is_in_service())
            {
                self.lost_watches.extend(std::mem::take(&mut worker.watches));
            }
            let worker = self.workers.get(&id).filter(|worker| worker.is_in_service());
            if has_new_profile || worker.is_none() {
                placement.remove_worker(id);
            }
            if let Some(worker) = worker {
                placement.offer(id, &worker.record.profile, &worker.clearances, worker.offer());
            }
        }
    }

    /// Returns the workers that now take some project's tasks on other terms.
    pub fn set_projects(&mut self, projects: Projects) -> Vec<WorkerId> {
        self.projects = projects;
        let mut changed = Vec::new();
        for (&id, worker) in &mut self.workers {
            let clearances = Clearance::all(&worker.record, &self.projects);
            if clearances != worker.clearances {
                worker.clearances = clearances;
                self.unpublished.insert(id, true);
                changed.push(id);
            }
        }
        changed
    }

    pub fn take_lost_watches(&mut self) -> Vec<(AttemptId, TaskId)> {
        std::mem::take(&mut self.lost_watches)
    }

    /// The records to store. `None` removes a worker.
    pub fn take_changes(&mut self) -> Vec<(WorkerId, Option<WorkerRecord>)> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|id| (id, self.get(id).map(|worker| worker.record.clone()))).collect()
    }

    /// The names of the project's workers with these labels, present or not, unless an operator has written them off.
    pub fn names_with(&self, project: &Project, labels: &Labels) -> BTreeSet<&str> {
        let filter =
            WorkerFilter { project: project.clone(), labels: labels.clone(), ..WorkerFilter::default() };
        let wanted = self.all().filter(|worker| {
            !worker.is_written_off() && filter.has_labels(&worker.record.profile, &worker.clearances)
        });
        wanted.map(|worker| &*worker.record.profile.name).collect()
    }

    /// Sends the message once the next batch is stored. If the worker is away, its next registration makes up for that.
    pub fn send(&self, worker: WorkerId, message: ToWorker, outbox: &mut Outbox) {
        if let Some(link) = self.get(worker).and_then(|worker| worker.link.as_ref()) {
            outbox.batch.messages.push((link.session, message));
        }
    }

    /// Lets in a connection that showed `key`, if the master knows that key or it has shown a valid join token.
    pub fn connect(
        &mut self,
        session: SessionId,
        key: Digest,
        joins_for: Option<Served>,
        address: String,
    ) -> Result<(), Refusal> {
        let known = self.get(key.worker_id()).map(|worker| &worker.record);
        let projects = match (known, joins_for) {
            (Some(known), _) if known.key != key => return Err(Refusal::Token),
            (Some(known), _) if known.revoked => return Err(Refusal::Revoked),
            (None, None) => return Err(Refusal::Token),
            // Only a connection within the master's process serves all projects.
            (Some(known), None) if known.projects == Served::All => Served::default(),
            (Some(known), None) => known.projects.clone(),
            (Some(known), Some(wanted)) if !may_change(&known.projects, &wanted) => {
                return Err(Refusal::OtherProjects);
            }
            (_, Some(wanted)) => wanted,
        };
        self.sessions.insert(session, Session { key, address, projects, sees_master: false });
        Ok(())
    }

    pub fn note_sees_master(&mut self, session: SessionId) {
        if let Some(session) = self.sessions.get_mut(&session) {
            session.sees_master = true;
        }
    }

    pub fn sender(&self, session: SessionId) -> Sender {
        let Some(id) = self.sessions.get(&session).map(|session| session.key.worker_id()) else {
            return Sender::Unknown;
        };
        match self.get(id).and_then(|worker| worker.link.as_ref()) {
            Some(link) if link.session == session => Sender::Registered(id),
            _ => Sender::Unregistered,
        }
    }

    /// A closed connection is no proof of death: the worker gets no work, but keeps its attempts for their lease.
    pub fn disconnect(&mut self, session: SessionId, now: Now) {
        if let Sender::Registered(id) = self.sender(session) {
            self.edit(id).link = None;
            self.review_now(id, now);
        }
        self.sessions.remove(&session);
    }

    pub fn close(&mut self, session: SessionId, outbox: &mut Outbox, now: Now) {
        outbox.immediate.push(Immediate::Close(session));
        self.disconnect(session, now);
    }

    /// Makes this connection the worker's, unless it is refused. The caller must then reconcile what the worker holds,
    /// and only after that let the worker [`hear`](Worker::hear) the heartbeat.
    pub fn register(
        &mut self,
        session: SessionId,
        register: &Register,
        outbox: &mut Outbox,
        now: Now,
    ) -> Option<WorkerId> {
        let mut profile = register.profile.clone();
        if let Err(fault) = profile.check() {
            self.refuse(session, Refusal::Profile(fault), outbox, now);
            return None;
        }
        profile.labels.insert("worker".into(), profile.name.to_string());
        let Session { key, address, projects, sees_master } = self.sessions[&session].clone();
        let id = key.worker_id();

        let worker = self.workers.entry(id).or_insert_with(|| {
            let record = WorkerRecord {
                key,
                profile: profile.clone(),
                projects: projects.clone(),
                sees_master,
                presence: Presence::Left,
                drained: false,
                revoked: false,
                last_heartbeat: now.wall,
            };
            Worker::new(record, &self.projects, now)
        });
        match &worker.link {
            _ if worker.record.revoked => {
                self.refuse(session, Refusal::Revoked, outbox, now);
                return None;
            }
            _ if worker.newest_session > Some(session) => {
                self.close(session, outbox, now);
                return None;
            }
            // Taking this keeper would declare the other's attempts stopped while they run.
            Some(link) if link.incarnation != register.incarnation => {
                self.refuse(session, Refusal::Duplicate, outbox, now);
                return None;
            }
            Some(link) => {
                let replaced = link.session;
                self.close(replaced, outbox, now);
            }
            None => {}
        }

        let all_projects = self.projects.clone();
        let worker = self.edit(id);
        let buried = register.buried.clone();
        worker.link = Some(Registration { session, incarnation: register.incarnation, buried, address });
        worker.newest_session = Some(session);
        worker.record.profile = profile;
        worker.record.projects = projects;
        worker.record.sees_master = sees_master;
        worker.clearances = Clearance::all(&worker.record, &all_projects);
        worker.record.presence = Presence::Expected;
        self.changed.insert(id);
        self.unpublished.insert(id, true);
        self.review_now(id, now);
        outbox.immediate.push(Immediate::Send(session, ToWorker::Registered(self.config.timing)));
        Some(id)
    }

    pub fn heartbeat(
        &mut self,
        id: WorkerId,
        session: SessionId,
        heartbeat: Heartbeat,
        outbox: &mut Outbox,
        now: Now,
    ) {
        outbox.immediate.push(Immediate::Send(session, ToWorker::HeartbeatReply(heartbeat.number)));
        self.edit(id).hear(heartbeat, now);
    }

    pub fn leave(&mut self, id: WorkerId, session: SessionId, outbox: &mut Outbox, now: Now) {
        self.edit(id).record.presence = Presence::Left;
        self.changed.insert(id);
        self.close(session, outbox, now);
    }

    /// Carries out an operator's action. After `Forget`, the caller must give up the worker's attempts.
    /// Returns the worker, and whether the command has changed it.
    pub fn command(
        &mut self,
        name_or_id: &str,
        action: WorkerAction,
        outbox: &mut Outbox,
        now: Now,
    ) -> Result<(WorkerId, bool), CommandError> {
        let id = self.find(name_or_id, now)?;
        let worker = self.edit(id);
        let before = worker.record.clone();
        let session = worker.link.as_ref().map(|link| link.session);
        match action {
            WorkerAction::Drain => worker.record.drained = true,
            WorkerAction::Undrain => worker.record.drained = false,
            WorkerAction::Forget if session.is_some() => {
                return Err(CommandError::WorkerConnected(name_or_id.to_owned()));
            }
            WorkerAction::Forget => {
                worker.record.presence = Presence::Forgotten;
                worker.record.drained = false;
            }
            WorkerAction::Revoke => {
                worker.record.revoked = true;
                if let Some(session) = session {
                    self.refuse(session, Refusal::Revoked, outbox, now);
                }
            }
        }
        self.changed.insert(id);
        Ok((id, self[id].record != before))
    }

    /// Holds no silence before this time against any worker.
    pub fn listen_from(&mut self, time: Tick) {
        self.listening_since = self.listening_since.max(time);
    }

    pub fn review_now(&mut self, id: WorkerId, now: Now) {
        self.reviews.set(id, Some(now.tick));
    }

    pub fn next_review(&self) -> Option<Tick> {
        self.reviews.next()
    }

    /// Takes the next worker whose silence must be looked at, and closes its connection if that has lasted too long.
    /// The caller must end its leases, and then call [`end_review`](Self::end_review).
    ///
    /// Heartbeats move no timer. A review finds out afterwards that they came.
    pub fn begin_review(&mut self, outbox: &mut Outbox, now: Now) -> Option<WorkerId> {
        let id = self.reviews.first_due(now)?;
        if let Some(link) = self[id].link.as_ref().filter(|_| self.unreachable_at(id) <= now.tick) {
            self.close(link.session, outbox, now);
        }
        Some(id)
    }

    /// When the lease of a held attempt began to run out. `None` while the worker answers for the attempt.
    pub fn lease_start(&self, id: WorkerId, attempt: AttemptId) -> Option<Tick> {
        match self[id].orphaned_at(attempt) {
            Some(time) => Some(time.max(self.listening_since)),
            None => self[id].link.is_none().then(|| self.silent_since(id)),
        }
    }

    /// Sets the time of the worker's next review, which is no later than `lease_end`. Returns the worker's record if
    /// it has just been found to be lost.
    pub fn end_review(&mut self, id: WorkerId, lease_end: Option<Tick>, now: Now) -> Option<WorkerRecord> {
        let unreachable_at = self.unreachable_at(id);
        let lost_at = self.silent_since(id) + self.config.lease;
        let worker = self.edit(id);
        worker.suspension.take_if(|suspension| suspension.until <= now.tick);
        let suspension_end = worker.suspension.as_ref().map(|suspension| suspension.until);
        let is_expected = worker.record.presence == Presence::Expected;

        let mut newly_lost = None;
        let next = if worker.link.is_some() {
            Some(unreachable_at)
        } else if is_expected && now.tick < lost_at {
            Some(lost_at)
        } else {
            if is_expected {
                worker.record.presence = Presence::Lost;
                newly_lost = Some(worker.record.clone());
            }
            let must_keep = worker.record.revoked || worker.record.drained || !worker.holds_nothing();
            let is_remembered = must_keep || now.since(worker.record.last_heartbeat) < REMEMBERED_FOR;
            is_remembered.then(|| now.tick + REMEMBERED_FOR / 30)
        };
        if next.is_none() {
            self.workers.remove(&id);
        }
        if next.is_none() || newly_lost.is_some() {
            self.changed.insert(id);
        }
        self.reviews.set(
            id,
            next.map(|next| [lease_end, suspension_end].into_iter().flatten().fold(next, Tick::min)),
        );
        newly_lost
    }

    fn silent_since(&self, id: WorkerId) -> Tick {
        self[id].last_heard.max(self.listening_since)
    }

    fn unreachable_at(&self, id: WorkerId) -> Tick {
        self.silent_since(id) + self.config.timing.unreachable_after
    }

    fn refuse(&mut self, session: SessionId, refusal: Refusal, outbox: &mut Outbox, now: Now) {
        outbox.immediate.push(Immediate::Send(session, ToWorker::Refused(refusal)));
        self.close(session, outbox, now);
    }

    fn find(&self, name_or_id: &str, now: Now) -> Result<WorkerId, CommandError> {
        if let Some(id) = name_or_id.parse().ok().filter(|id| self.workers.contains_key(id)) {
            return Ok(id);
        }
        let named = || self.all().filter(|worker| &*worker.record.profile.name == name_or_id);
        // Workers that are off the list count only if none on it has the name.
        let any_listed = named().any(|worker| worker.is_listed(now));
        let ids: Vec<_> = named()
            .filter(|worker| worker.is_listed(now) == any_listed)
            .map(|worker| worker.record.id())
            .collect();
        match ids[..] {
            [] => Err(CommandError::NoWorker(name_or_id.to_owned())),
            [id] => Ok(id),
            _ => Err(CommandError::AmbiguousWorker(name_or_id.to_owned(), ids)),
        }
    }
}

/// The tasks on one project's own worker may have read its key, and have left their files open to whatever runs there
/// next. Those of `default` could read the master's own keys under `up`, so that worker loses nothing by a change.
fn may_change(before: &Served, after: &Served) -> bool {
    let is_the_masters_own = |pair: [&Served; 2]| pair == [&Served::All, &Served::default()];
    before == after
        || !(before.is_for_one() || after.is_for_one())
        || is_the_masters_own([before, after])
        || is_the_masters_own([after, before])
}
