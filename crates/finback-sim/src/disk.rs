//! The master's disk.

use crate::dice::Time;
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
    /// Only the master that started last can write.
    pub epoch: u64,
    /// When the leader's lease ends, if there are several masters.
    pub lead_expires_at: Option<Time>,
}

impl Disk {
    pub fn forget_unsynced_logs(&mut self) {
        for log in self.logs.values_mut() {
            log.length = log.synced;
        }
    }
}
