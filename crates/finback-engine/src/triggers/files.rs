//! Which workers watch for which files, and what they have reported that the store has yet to be asked of.

use super::MAX_QUESTIONS;
use crate::fleet::Fleet;
use crate::outbox::Outbox;
use crate::placement::Clearances;
use crate::{SessionId, WorkerFilter};
use finback_api::Watcher;
use finback_core::{Digest, WatchId, WorkerId};
use finback_wire::{Arrivals, FileVersion, MAX_ARRIVALS, Profile, ToWorker, WatchOrder};
use finback_workflow::triggers::{FileWatch, Trigger};
use finback_workflow::{Name, Project, limits};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

const ORDERS_PER_MESSAGE: usize = 1000;
const FAULT_CHARS: usize = 500;

#[derive(Default)]
pub struct FileWatches {
    watches: BTreeMap<WatchId, Watch>,
    /// Each workflow's watches. One that ends and begins again gets a new id, so no late message is taken for its own.
    by_workflow: HashMap<Name, Vec<WatchId>>,
    last_id: u64,
    /// Each connection's watches.
    links: BTreeMap<WorkerId, (SessionId, BTreeMap<WatchId, Given>)>,
    /// The workers whose watches must be worked out again.
    outdated: BTreeSet<WorkerId>,
    /// By workflow. Each watch of a connection has one at most.
    arrived: BTreeMap<Name, VecDeque<Arrived>>,
    /// The workflows of which the store has been asked. A second question could find the same file to be new.
    asked: BTreeSet<Name>,
}

struct Watch {
    workflow: Name,
    file: FileWatch,
}

/// A watch that a worker has been told of.
struct Given {
    user: Option<String>,
    /// What it has last reported that it cannot look into.
    fault: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Arrived {
    pub workflow: Name,
    pub pattern: String,
    pub worker: Arc<str>,
    pub session: SessionId,
    pub watch: WatchId,
    pub files: Vec<FileVersion>,
}

pub fn can_watch(profile: &Profile, clearances: &Clearances, project: &Project, file: &FileWatch) -> bool {
    let filter = WorkerFilter {
        project: project.clone(),
        labels: file.on.clone(),
        needs_current_worker: true,
        ..WorkerFilter::default()
    };
    filter.has_labels(profile, clearances) && filter.lack(profile, clearances).is_none()
}

impl Arrived {
    /// It is the same whichever worker or pattern has found the file.
    pub fn digest(&self, file: &FileVersion) -> Digest {
        let FileVersion { modified: (seconds, nanoseconds), path, bytes, .. } = file;
        Digest::of(format!("{}\0{path}\0{bytes}\0{seconds}.{nanoseconds}", self.workflow.stored()).as_bytes())
    }
}

impl FileWatches {
    /// Gives a workflow the watches of these triggers. Those that it had already go on undisturbed.
    pub fn define(&mut self, workflow: &Name, triggers: &[Trigger]) {
        let mut ids = Vec::new();
        for file in triggers.iter().filter_map(Trigger::file) {
            let id = self.id_of(workflow, file).unwrap_or_else(|| {
                self.last_id += 1;
                WatchId::from_bits(self.last_id)
            });
            self.watches.insert(id, Watch { workflow: workflow.to_owned(), file: file.clone() });
            ids.push(id);
        }
        let earlier = self.by_workflow.remove(workflow).unwrap_or_default();
        for id in earlier.iter().filter(|id| !ids.contains(id)) {
            self.watches.remove(id);
        }
        if earlier != ids {
            self.outdated.extend(self.links.keys());
        }
        if !ids.is_empty() {
            self.by_workflow.insert(workflow.to_owned(), ids);
        }
    }

    fn id_of(&self, workflow: &Name, file: &FileWatch) -> Option<WatchId> {
        self.by_workflow.get(workflow)?.iter().copied().find(|id| self.watches[id].file == *file)
    }

    /// A worker has no watches when it registers.
    pub fn registered(&mut self, worker: WorkerId, session: SessionId) {
        if let Some((earlier, _)) = self.links.insert(worker, (session, BTreeMap::new())) {
            for queue in self.arrived.values_mut() {
                queue.retain(|arrived| arrived.session != earlier);
            }
            self.arrived.retain(|_, queue| !queue.is_empty());
        }
        self.outdated.insert(worker);
    }

    /// The worker takes some project's work on other terms now.
    pub fn review(&mut self, worker: WorkerId) {
        self.outdated.insert(worker);
    }

    /// Tells workers of the changes to their watches.
    pub fn send_orders(&mut self, fleet: &Fleet, outbox: &mut Outbox) {
        for id in std::mem::take(&mut self.outdated) {
            let Some(worker) = fleet.get(id).filter(|worker| worker.link.is_some()) else {
                self.links.remove(&id);
                continue;
            };
            let Some((_, given)) = self.links.get_mut(&id) else { continue };
            // The user with whose rights the worker is to watch, if it is to do so at all.
            let terms = |Watch { workflow: Name { project, .. }, file }: &Watch| {
                can_watch(&worker.record.profile, &worker.clearances, project, file)
                    .then(|| worker.clearances[project].default_user())
            };
            let ended = given
                .extract_if(.., |id, it| self.watches.get(id).and_then(terms).as_ref() != Some(&it.user));
            let ended: Vec<_> = ended.map(|(id, _)| id).collect();
            let mut orders = Vec::new();
            for (&id, watch) in &self.watches {
                if !given.contains_key(&id)
                    && let Some(user) = terms(watch)
                {
                    given.insert(id, Given { user: user.clone(), fault: None });
                    orders.push(WatchOrder {
                        id,
                        pattern: watch.file.path.clone(),
                        stable_for: watch.file.stable_for,
                        user,
                    });
                }
            }
            let ends = ended.chunks(ORDERS_PER_MESSAGE).map(|ids| ToWorker::Unwatch(ids.to_vec()));
            for message in
                ends.chain(orders.chunks(ORDERS_PER_MESSAGE).map(|orders| ToWorker::Watch(orders.to_vec())))
            {
                fleet.send(id, message, outbox);
            }
        }
    }

    pub fn take_in(&mut self, worker: WorkerId, name: Arc<str>, arrivals: Arrivals, outbox: &mut Outbox) {
        let Arrivals { watch, mut files, fault } = arrivals;
        let Some((session, given)) = self.links.get_mut(&worker) else { return };
        let Some(Given { fault: last_fault, .. }) = given.get_mut(&watch) else { return };
        *last_fault = fault.map(|fault| fault.chars().take(FAULT_CHARS).collect());
        files.truncate(MAX_ARRIVALS);
        files.retain(|file| file.path.len() <= 4 * limits::PATH_BYTES);
        let session = *session;
        let Some(Watch { workflow, file }) = self.watches.get(&watch).filter(|_| !files.is_empty()) else {
            return outbox.batch.messages.push((session, ToWorker::ArrivalsAck(watch)));
        };
        let queue = self.arrived.entry(workflow.clone()).or_default();
        if !queue.iter().any(|other| (other.session, other.watch) == (session, watch)) {
            queue.push_back(Arrived {
                workflow: workflow.clone(),
                pattern: file.path.clone(),
                worker: name,
                session,
                watch,
                files,
            });
        }
    }

    /// Takes files to ask of, for a workflow that `has_room`. They must be [`answered`](Self::answered).
    pub fn take_arrived(&mut self, has_room: impl Fn(&Name) -> bool) -> Option<Arrived> {
        if self.asked.len() >= MAX_QUESTIONS {
            return None;
        }
        let (name, queue) =
            self.arrived.iter_mut().find(|(name, _)| !self.asked.contains(*name) && has_room(name))?;
        self.asked.insert(name.clone());
        let arrived = queue.pop_front()?;
        if queue.is_empty() {
            self.arrived.remove(&arrived.workflow);
        }
        Some(arrived)
    }

    /// Returns whether the watch is still there.
    pub fn answered(&mut self, arrived: &Arrived) -> bool {
        self.asked.remove(&arrived.workflow);
        self.watches.contains_key(&arrived.watch)
    }

    pub fn ask_again(&mut self, arrived: Arrived) {
        self.arrived.entry(arrived.workflow.clone()).or_default().push_front(arrived);
    }

    /// The connected workers that watch for this trigger.
    pub fn watchers(&self, workflow: &Name, trigger: &Trigger, fleet: &Fleet) -> Vec<Watcher> {
        let Some(id) = trigger.file().and_then(|file| self.id_of(workflow, file)) else { return Vec::new() };
        let watcher = |(worker, (_, given)): (&WorkerId, &(_, BTreeMap<_, Given>))| {
            let worker = fleet.get(*worker).filter(|worker| worker.link.is_some())?;
            Some(Watcher { worker: worker.record.profile.name.clone(), fault: given.get(&id)?.fault.clone() })
        };
        self.links.iter().filter_map(watcher).collect()
    }
}
