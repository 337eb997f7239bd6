//! The leader's lease, as the threads of a master on PostgreSQL share it.

use finback_core::time::Tick;
use finback_engine::LeaderLease;
use finback_store::Store;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone)]
pub(crate) struct SharedLease {
    lease: Arc<Mutex<LeaderLease>>,
    /// How many writes the database held after this master's last one.
    writes: Arc<AtomicU64>,
}

/// A clock that counts through a suspend, as the database's clock does.
pub fn boot_time() -> Tick {
    Tick(nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into())
}

impl SharedLease {
    pub fn begin(asked_at: Tick) -> Self {
        Self { lease: Arc::new(LeaderLease::begin(asked_at).into()), writes: Arc::default() }
    }

    pub fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    pub fn holds(&self) -> bool {
        self.lease().holds(boot_time())
    }

    pub fn end(&self) {
        self.lease().end();
    }

    /// Takes note of what the store has learnt in a write.
    pub fn follow(&self, store: &Store) {
        self.writes.fetch_max(store.writes(), Relaxed);
        if store.is_deposed() {
            self.end();
        }
    }

    pub fn lease(&self) -> MutexGuard<'_, LeaderLease> {
        self.lease.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
