//! Checks the list of failing runs against the runs themselves.

use super::Checker;
use crate::disk::Disk;
use crate::workload::TRIGGERED;
use finback_core::{RunId, RunState};
use finback_engine::store::MemoryRun;

impl Checker {
    pub fn dismissal_asked(&mut self, run: RunId, disk: &Disk) {
        self.dismissed.insert(disk.store.runs[&run].record.workflow.clone());
    }

    pub(super) fn audit_failures(&mut self, disk: &Disk) {
        let store = &disk.store;
        for id in store.failures.keys() {
            assert_ne!(store.runs[id].record.state, RunState::Succeeded, "run {id} counts as failing");
            self.count("open failures");
        }
        for failed in store.runs.values().filter(|run| run.record.state == RunState::Failed) {
            let may_have_cleared = |other: &MemoryRun| {
                let has_succeeded =
                    other.record.state == RunState::Succeeded || !other.record.breaks.is_empty();
                other.record.id != failed.record.id
                    && has_succeeded
                    && other.record.created_at >= failed.record.created_at
            };
            let mut alike = store.runs.values().filter(|other| is_alike(failed, other));
            assert!(
                alike.any(|other| store.failures.contains_key(&other.record.id) || may_have_cleared(other))
                    || self.dismissed.contains(&failed.record.workflow),
                "run {} has failed, and nothing with its parameters counts as failing",
                failed.record.id
            );
        }
    }
}

fn is_alike(run: &MemoryRun, other: &MemoryRun) -> bool {
    let is_filled = *run.record.workflow.local == *TRIGGERED;
    run.record.workflow == other.record.workflow
        && (is_filled || run.plan.spec.params == other.plan.spec.params)
}
