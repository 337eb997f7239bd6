//! Which tasks are due again when others run again: clean-up, and all that was built on it.

use super::Run;
use crate::{CacheUse, MissReason};
use crate::{CommandError, Now, Pause, TaskId, TaskRecord};
use finback_core::TaskState;
use finback_workflow::{Action, TaskIndex};

/// What becomes of the run that a task has called, when that task is due again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnReset {
    /// The run goes on where it stopped, unless the call has changed.
    ResumeCall,
    CallAnew,
}

impl Run {
    /// The task and all that is below it.
    pub fn from_here_down(&self, start: TaskId) -> Vec<TaskId> {
        let mut tasks = if start.item.is_none() { self.parts_of(start.task).collect() } else { vec![start] };
        tasks.extend(self.below(start));
        tasks
    }

    /// The tasks whose records must be [recalled](Self::recall) before an engine adopts the run.
    pub fn cleanup_tasks(&self) -> Vec<TaskId> {
        let cleanup = self.plan.spec.workflow.indices().filter(|&task| self.is_cleanup(task));
        cleanup.flat_map(|task| self.parts_of(task)).collect()
    }

    /// Refuses if one of these tasks is clean-up that may be running, since what it cleans up after must not start
    /// beside it.
    pub(crate) fn check_no_cleanup(
        &self,
        tasks: impl IntoIterator<Item = TaskId>,
    ) -> Result<(), CommandError> {
        match tasks.into_iter().find(|&id| self.is_cleanup(id.task) && self.is_busy(id)) {
            None => Ok(()),
            Some(task) => Err(CommandError::CleanupRunning(self.name_of(task))),
        }
    }

    /// The tasks below those that a retry runs again.
    pub(crate) fn below_failures(&self) -> Vec<TaskId> {
        self.below_any(|task| match self.state_of(task.into()) {
            TaskState::Failed => !self.plan.settings(task).allow_failure,
            state => state == TaskState::Cancelled,
        })
    }

    pub(super) fn below(&self, start: TaskId) -> Vec<TaskId> {
        self.below_any(|task| task == start.task)
    }

    fn below_any(&self, is_start: impl Fn(TaskIndex) -> bool) -> Vec<TaskId> {
        let mut is_below = vec![false; self.nodes.len()];
        let mut tasks = Vec::new();
        for &task in self.plan.graph.order() {
            if self.plan.task(task).needs.iter().any(|&need| is_start(need) || is_below[need.get()]) {
                is_below[task.get()] = true;
                tasks.extend(self.parts_of(task));
            }
        }
        tasks
    }

    pub(super) fn find_cleanup(&mut self) {
        for &index in self.plan.graph.order() {
            let task = self.plan.task(index);
            self.nodes[index.get()].is_cleanup =
                task.flow().when.cleans_up() || task.needs.iter().any(|&need| self.is_cleanup(need));
        }
    }

    /// Whether the task handled a failure, and would be skipped if it were looked at now. A mark is a person's word
    /// that its dependants shall go, and stands.
    pub(super) fn has_lost_its_failure(&self, task: TaskIndex) -> bool {
        let node = &self.nodes[task.get()];
        node.is_cleanup && node.is_skipped(self.plan.task(task).flow().when) && !self.is_marked(task)
    }

    pub(super) fn is_busy(&self, id: TaskId) -> bool {
        self.state_of(id).is_on_a_worker() || self.latest_attempt(id).is_some_and(|attempt| attempt.unsettled)
    }

    /// Makes the task due again, and keeps its history.
    pub(super) fn reset(&mut self, task: TaskId, on_reset: OnReset) {
        let has_record = self.find_node(task).is_some_and(|node| node.record.is_some());
        if !has_record {
            return;
        }
        // A rerun that a person has asked for is owed until it has succeeded.
        let is_rerun_owed = self.task_record(task).is_some_and(|record| {
            record.verdict() != Some(crate::Verdict::Succeeded)
                && matches!(&record.cache, Some(CacheUse::Miss(miss)) if miss.reason == MissReason::Rerun)
        });
        self.clear_results(task);
        self.change_outputs(task, |record| record.cache = None);
        self.edit(task).shelve_end();
        let TaskRecord { attempts, earlier_ends, items, called, revision, pins, .. } =
            std::mem::take(self.edit(task));
        let resumes = on_reset == OnReset::ResumeCall;
        let called = called.filter(|called| resumes && called.fingerprint == self.call_fingerprint(task));
        let pause = if attempts.is_empty() { Pause::NotBegun } else { Pause::Over };
        let can_be_cached = self.plan.settings(task.task).cache.is_some()
            || matches!(self.plan.task(task.task).action, Action::Call(_));
        let cache = (can_be_cached && (!resumes || is_rerun_owed)).then(|| CacheUse::miss(MissReason::Rerun));
        *self.edit(task) = TaskRecord {
            pause,
            attempts,
            earlier_ends,
            items,
            called,
            revision,
            pins,
            cache,
            ..TaskRecord::default()
        };
        self.node_mut(task).plain_success = false;

        // The task as a whole goes on as the present spec has it, unless its list of items is still the earlier one's.
        let group = TaskId::from(task.task);
        let is_behind = |record: &TaskRecord| {
            record.revision != self.plan.spec.revision
                && record.fingerprint.is_some_and(|fingerprint| fingerprint == self.fingerprint(group))
        };
        if task.item.is_some() && self.task_record(group).is_some_and(is_behind) {
            self.stamp_revision(group);
        }
    }

    /// Works out all states afresh. Clean-up that has run or begun is due again if something above it is to run again.
    pub(super) fn reopen(&mut self, now: Now) {
        let state_before = self.record.state;
        let finished_at = self.record.finished_at;
        let breaks = self.record.breaks.len();
        let plan = self.plan.clone();
        // A mark that was given ahead of its task's turn is meant for that turn.
        let is_marked_ahead = |task| self.is_marked(task) && !self.is_over(task);
        let cleanup = plan.graph.order().iter().copied().filter(|&task| self.is_cleanup(task));
        let cleanup: Vec<_> = cleanup.filter(|&task| !is_marked_ahead(task)).collect();

        self.recompute_all(now);
        let mut has_reset = false;
        for task in cleanup {
            let parts = self.parts_of(task);
            if self.nodes[task.get()].unmet > 0 && !parts.clone().any(|id| self.is_busy(id)) {
                for id in parts {
                    has_reset |= self.task_record(id).is_some();
                    self.reset(id, OnReset::CallAnew);
                }
            }
        }
        if has_reset {
            self.recompute_all(now);
        }
        if self.record.state == state_before {
            self.record.finished_at = finished_at;
            self.record.breaks.truncate(breaks);
        }
    }

    fn is_cleanup(&self, task: TaskIndex) -> bool {
        self.nodes[task.get()].is_cleanup
    }

    /// An approval that has asked its question has been answered, however that was put.
    fn is_marked(&self, task: TaskIndex) -> bool {
        self.task_record(task.into())
            .is_some_and(|record| record.is_manual_success() && record.question.is_none())
    }
}
