//! Telling those who follow a run what has been stored of it.

use finback_core::RunId;
use finback_engine::RunChange;
use serde_json::value::RawValue;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use tokio::sync::{Notify, watch};

/// A watcher that falls this far behind is cut off, and must start again from the store.
const MAX_UNREAD_BYTES: usize = 16 << 20;

type Registry = Arc<Mutex<HashMap<RunId, Vec<Arc<Unread>>>>>;

#[derive(Clone, Default)]
pub struct Watchers {
    by_run: Registry,
    any_commit: watch::Sender<()>,
}

/// Tells of any commit, or of what happens to one run and its logs.
pub struct Changes {
    registry: Watchers,
    all: watch::Receiver<()>,
    run: Option<Watcher>,
}

impl Changes {
    /// Returns at once if something has happened since the last call.
    pub async fn next(&mut self) {
        match &self.run {
            Some(watcher) => watcher.changed().await,
            None => {
                let _ = self.all.changed().await;
            }
        }
    }

    pub fn narrow_to(&mut self, run: RunId) {
        if self.run.is_none() {
            let watcher = self.run.insert(self.registry.watch(run, false));
            if self.all.has_changed().unwrap_or_default() {
                watcher.unread.changed.notify_one();
            }
        }
    }
}

/// What one commit has stored of a run. All of the run's watchers share it.
pub struct Commit {
    pub change: Arc<RunChange>,
    pub bytes: usize,
    encoded: [OnceLock<Vec<Box<RawValue>>>; 4],
}

/// How much a watcher is told.
#[derive(Clone, Copy)]
pub struct Detail {
    /// Otherwise only the tasks that have had a failure are told of.
    pub has_all_tasks: bool,
    pub has_outputs: bool,
}

impl Commit {
    /// The JSON of its tasks, which only the first watcher to ask has to `encode`.
    pub fn encoded(&self, detail: Detail, encode: impl FnOnce() -> Vec<Box<RawValue>>) -> &[Box<RawValue>] {
        self.encoded[2 * usize::from(detail.has_all_tasks) + usize::from(detail.has_outputs)]
            .get_or_init(encode)
    }
}

#[derive(Default)]
struct Backlog {
    commits: Vec<Arc<Commit>>,
    bytes: usize,
}

struct Unread {
    /// `None` if changes are not wanted, or too many went unread.
    changes: Mutex<Option<Backlog>>,
    wants_changes: bool,
    changed: Notify,
    finished: Notify,
}

pub struct Watcher {
    registry: Registry,
    run: RunId,
    unread: Arc<Unread>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watchers {
    pub fn changes(&self) -> Changes {
        Changes { all: self.any_commit.subscribe(), registry: self.clone(), run: None }
    }

    /// With `wants_changes` it collects commits. Without, it is only woken, by commits and by logs.
    pub fn watch(&self, run: RunId, wants_changes: bool) -> Watcher {
        let changes = Mutex::new(wants_changes.then(Backlog::default));
        let unread =
            Arc::new(Unread { changes, wants_changes, changed: Notify::new(), finished: Notify::new() });
        lock(&self.by_run).entry(run).or_default().push(unread.clone());
        Watcher { registry: self.by_run.clone(), run, unread }
    }

    pub fn run_changed(&self, change: &Arc<RunChange>) {
        let registry = lock(&self.by_run);
        let Some(watchers) = registry.get(&change.record.id) else { return };
        let commit =
            Arc::new(Commit { change: change.clone(), bytes: change.bytes(), encoded: Default::default() });
        for unread in watchers {
            let mut changes = lock(&unread.changes);
            changes.take_if(|backlog| backlog.bytes > MAX_UNREAD_BYTES);
            if let Some(backlog) = &mut *changes {
                backlog.bytes += commit.bytes;
                backlog.commits.push(commit.clone());
            }
            unread.changed.notify_one();
            if change.record.state.is_final() {
                unread.finished.notify_one();
            }
        }
    }

    pub fn committed(&self) {
        self.any_commit.send_replace(());
    }

    pub fn log_grew(&self, run: RunId) {
        for unread in
            lock(&self.by_run).get(&run).into_iter().flatten().filter(|unread| !unread.wants_changes)
        {
            unread.changed.notify_one();
        }
    }
}

impl Watcher {
    /// Returns at once if something has happened since the last call.
    pub async fn changed(&self) {
        self.unread.changed.notified().await;
    }

    pub async fn finished(&self) {
        self.unread.finished.notified().await;
    }

    /// `None` if the watcher was cut off.
    pub fn take_changes(&self) -> Option<Vec<Arc<Commit>>> {
        lock(&self.unread.changes).as_mut().map(|backlog| std::mem::take(backlog).commits)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut registry = lock(&self.registry);
        let watchers = registry.entry(self.run).or_default();
        watchers.retain(|unread| !Arc::ptr_eq(unread, &self.unread));
        if watchers.is_empty() {
            registry.remove(&self.run);
        }
    }
}
