//! The master's disk.

use crate::Time;
use finback_core::AttemptId;
use finback_engine::store::MemoryStore;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub struct LogFile {
    pub length: u64,
    pub synced: u64,
}

#[derive(Default)]
pub struct Disk {
    pub store: MemoryStore,
    pub logs: BTreeMap<AttemptId, LogFile>,
    /// The epoch of the master that started last, which is the only one that can write.
    pub epoch: u64,
    /// When the leader's lease ends. It is `None` in a cluster with a single master.
    pub lead_expires_at: Option<Time>,
}

impl Disk {
    pub fn forget_unsynced_logs(&mut self) {
        for log in self.logs.values_mut() {
            log.length = log.synced;
        }
    }
}
