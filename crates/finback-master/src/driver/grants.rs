//! What one connection of a worker may touch: the attempts that it was sent, their inputs, and what it has uploaded.

use finback_core::{AttemptId, Blob, BlobId};
use finback_wire::ToWorker;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// More than a worker can have attempts whose reports are on their way.
const MAX_UPLOADS: usize = 16_384;

/// Shared by the event loop, which sends, and the connection's task, which checks.
#[derive(Clone, Default)]
pub struct Grants(Arc<Mutex<Granted>>);

#[derive(Default)]
struct Granted {
    attempts: HashMap<AttemptId, Vec<BlobId>>,
    /// For each blob, how many of those attempts have it as an input.
    blobs: HashMap<BlobId, usize>,
    /// The blobs whose bytes the worker has shown that it has. Knowing a hash gives no right to a blob.
    uploads: HashSet<Blob>,
    upload_order: VecDeque<Blob>,
}

impl Grants {
    /// Must hear of each message before it is sent.
    pub fn note(&self, message: &ToWorker) {
        match message {
            ToWorker::Dispatch(assignment) => {
                self.grant(assignment.id, assignment.inputs.iter().map(|input| input.blob.id).collect());
            }
            ToWorker::ReportAck(id) => self.revoke(*id),
            _ => {}
        }
    }

    pub fn has_attempt(&self, id: AttemptId) -> bool {
        self.lock().attempts.contains_key(&id)
    }

    pub fn has_blob(&self, id: BlobId) -> bool {
        self.lock().blobs.contains_key(&id)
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

    fn grant(&self, id: AttemptId, blobs: Vec<BlobId>) {
        let mut granted = self.lock();
        for &blob in &blobs {
            *granted.blobs.entry(blob).or_default() += 1;
        }
        granted.attempts.insert(id, blobs);
    }

    fn revoke(&self, id: AttemptId) {
        let mut granted = self.lock();
        for blob in granted.attempts.remove(&id).unwrap_or_default() {
            if let Entry::Occupied(mut users) = granted.blobs.entry(blob) {
                *users.get_mut() -= 1;
                if *users.get() == 0 {
                    users.remove();
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Granted> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
