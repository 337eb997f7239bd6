//! What one connection of a worker may touch: the attempts that it was sent, their inputs, and what it has uploaded.

use finback_core::{AttemptId, Blob, BlobId, Input};
use finback_wire::ToWorker;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

/// More than a worker can have attempts whose reports are on their way.
const MAX_UPLOADS: usize = 16_384;

/// Shared by the event loop, which sends, and the connection's task, which checks.
#[derive(Clone, Default)]
pub struct Grants(Arc<Mutex<Granted>>);

#[derive(Default)]
struct Granted {
    attempts: HashMap<AttemptId, Arc<Inputs>>,
    /// The latest attempt's inputs, which the next is likely to share.
    latest: Weak<Inputs>,
    /// The blobs whose bytes the worker has shown that it has. Knowing a hash gives no right to a blob.
    uploads: HashSet<Blob>,
    upload_order: VecDeque<Blob>,
}

struct Inputs {
    list: Arc<[Input]>,
    blobs: OnceLock<HashSet<BlobId>>,
}

impl Inputs {
    /// A worker mostly lacks only the last inputs, so the set of all is seldom made.
    fn has(&self, id: BlobId) -> bool {
        const SEARCHED: usize = 64;
        let ids = || self.list.iter().rev().map(|input| input.blob.id);
        ids().take(SEARCHED).any(|other| other == id)
            || (self.list.len() > SEARCHED && self.blobs.get_or_init(|| ids().collect()).contains(&id))
    }
}

impl Grants {
    /// Must hear of each message before it is sent.
    pub fn note(&self, message: &ToWorker) {
        match message {
            ToWorker::Dispatch(assignment) => self.grant(assignment.id, &assignment.inputs),
            ToWorker::ReportAck(id) => drop(self.lock().attempts.remove(id)),
            _ => {}
        }
    }

    pub fn has_attempt(&self, id: AttemptId) -> bool {
        self.lock().attempts.contains_key(&id)
    }

    pub fn has_any_attempt(&self) -> bool {
        !self.lock().attempts.is_empty()
    }

    pub fn has_blob(&self, id: BlobId) -> bool {
        self.lock().attempts.values().any(|inputs| inputs.has(id))
    }

    pub fn has_uploaded(&self, blob: Blob) -> bool {
        self.lock().uploads.contains(&blob)
    }

    pub fn note_upload(&self, blob: Blob) {
        let mut granted = self.lock();
        if granted.uploads.insert(blob) {
            granted.upload_order.push_back(blob);
        }
        if granted.upload_order.len() > MAX_UPLOADS
            && let Some(oldest) = granted.upload_order.pop_front()
        {
            granted.uploads.remove(&oldest);
        }
    }

    fn grant(&self, id: AttemptId, list: &Arc<[Input]>) {
        let mut granted = self.lock();
        let latest = granted.latest.upgrade().filter(|latest| Arc::ptr_eq(&latest.list, list));
        let inputs =
            latest.unwrap_or_else(|| Arc::new(Inputs { list: list.clone(), blobs: OnceLock::new() }));
        granted.latest = Arc::downgrade(&inputs);
        granted.attempts.insert(id, inputs);
    }

    fn lock(&self) -> MutexGuard<'_, Granted> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
