//! Telling those who follow a run what has been stored of it.

use crate::Handle;
use finback_core::RunId;
use finback_engine::RunChange;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::{Notify, watch};

/// A watcher that falls this many commits behind is cut off, and must start again from the store.
const MAX_UNREAD: usize = 16_384;

type Registry = Arc<Mutex<HashMap<RunId, Vec<Arc<Inbox>>>>>;

#[derive(Clone, Default)]
pub struct Watchers(Registry, watch::Sender<()>);

/// Tells of any commit, or of what happens to one run and its logs.
pub struct Changes {
    registry: Watchers,
    all: watch::Receiver<()>,
    run: Option<Watcher>,
}

impl Handle {
    pub fn changes(&self) -> Changes {
        let registry = self.shared.watchers.clone();
        Changes { all: registry.1.subscribe(), registry, run: None }
    }
}

impl Changes {
    /// Returns at once if something has happened since the last call.
    pub async fn next(&mut self) {
        match &self.run {
            Some(watcher) => watcher.changed().await,
            None => drop(self.all.changed().await),
        }
    }

    pub fn narrow_to(&mut self, run: RunId) {
        if self.run.is_none() {
            let watcher = self.run.insert(self.registry.watch(run, false));
            if self.all.has_changed().unwrap_or_default() {
                watcher.inbox.changed.notify_one();
            }
        }
    }
}

struct Inbox {
    /// `None` if changes are not wanted, or too many went unread.
    changes: Mutex<Option<Vec<Arc<RunChange>>>>,
    wants_changes: bool,
    changed: Notify,
    finished: Notify,
}

pub struct Watcher {
    registry: Registry,
    run: RunId,
    inbox: Arc<Inbox>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watchers {
    /// With `wants_changes` it collects commits. Without, it is only woken, by commits and by logs.
    pub fn watch(&self, run: RunId, wants_changes: bool) -> Watcher {
        let changes = Mutex::new(wants_changes.then(Vec::new));
        let inbox =
            Arc::new(Inbox { changes, wants_changes, changed: Notify::new(), finished: Notify::new() });
        lock(&self.0).entry(run).or_default().push(inbox.clone());
        Watcher { registry: self.0.clone(), run, inbox }
    }

    pub fn run_changed(&self, change: &Arc<RunChange>) {
        for inbox in lock(&self.0).get(&change.record.id).into_iter().flatten() {
            let mut changes = lock(&inbox.changes);
            changes.take_if(|unread| unread.len() >= MAX_UNREAD);
            for unread in changes.iter_mut() {
                unread.push(change.clone());
            }
            inbox.changed.notify_one();
            if change.record.state.is_final() {
                inbox.finished.notify_one();
            }
        }
    }

    pub fn committed(&self) {
        self.1.send_replace(());
    }

    pub fn log_grew(&self, run: RunId) {
        for inbox in lock(&self.0).get(&run).into_iter().flatten().filter(|inbox| !inbox.wants_changes) {
            inbox.changed.notify_one();
        }
    }
}

impl Watcher {
    /// Returns at once if something has happened since the last call.
    pub async fn changed(&self) {
        self.inbox.changed.notified().await;
    }

    pub async fn finished(&self) {
        self.inbox.finished.notified().await;
    }

    /// `None` if the watcher was cut off.
    pub fn take_changes(&self) -> Option<Vec<Arc<RunChange>>> {
        lock(&self.inbox.changes).as_mut().map(std::mem::take)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut registry = lock(&self.registry);
        let inboxes = registry.entry(self.run).or_default();
        inboxes.retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
        if inboxes.is_empty() {
            registry.remove(&self.run);
        }
    }
}
