//! The promises about what users do to runs: approvals, marks, retries and reruns.

use super::Checker;
use crate::disk::Disk;
use finback_core::time::Tick;
use finback_core::{RunId, RunState, TaskState};
use finback_engine::store::MemoryRun;
use finback_engine::{Now, RunChange, TaskId, TaskRecord, Verdict};
use finback_workflow::{Action, TaskIndex, When};
use std::collections::BTreeSet;

/// What users have done to a run and to all that it has called.
#[derive(Clone, Copy, Default)]
pub struct Interventions {
    /// How often a run was reopened. Each time may let a task start once more.
    pub reopenings: usize,
    /// Whether a reopening may have rerun tasks that had succeeded.
    pub has_rerun: bool,
}

/// The run's caller, that run's caller, and so on.
fn callers_of(run: RunId, disk: &Disk) -> impl Iterator<Item = RunId> {
    let parent_of = |run: &RunId| disk.store.runs[run].record.parent;
    std::iter::successors(parent_of(&run), parent_of)
}

fn root_of(run: RunId, disk: &Disk) -> RunId {
    callers_of(run, disk).last().unwrap_or(run)
}

fn ancestors(run: &MemoryRun, task: TaskIndex) -> BTreeSet<TaskIndex> {
    let mut found = BTreeSet::new();
    let mut open = vec![task];
    while let Some(next) = open.pop() {
        for &need in &run.plan.task(next).needs {
            if found.insert(need) {
                open.push(need);
            }
        }
    }
    found
}

/// Whether the task has `when: failure`, or runs only after a task that has.
fn handles_failure(run: &MemoryRun, task: TaskIndex) -> bool {
    let task = run.plan.task(task);
    let follows_one = || task.needs.iter().any(|&need| handles_failure(run, need));
    task.flow().when == When::Failure || (task.flow().when == When::Success && follows_one())
}

fn attempts_above(run: &MemoryRun, task: TaskIndex) -> usize {
    let above = ancestors(run, task);
    run.tasks.iter().filter(|(id, _)| above.contains(&id.task)).map(|(_, record)| record.attempts.len()).sum()
}

impl Checker {
    pub fn reopening_asked(&mut self, run: RunId, is_rerun: bool, disk: &Disk) {
        let asked = self.interventions.entry(root_of(run, disk)).or_default();
        asked.reopenings += 1;
        asked.has_rerun |= is_rerun;
    }

    /// A call with a retry may reopen its run once for each time that it starts, which counts too.
    pub(super) fn interventions_in(&self, run: RunId, disk: &Disk) -> Interventions {
        let mut asked = self.interventions.get(&root_of(run, disk)).copied().unwrap_or_default();
        for caller in callers_of(run, disk) {
            let workflow = &disk.store.runs[&caller].plan.spec.workflow;
            let mut calls =
                workflow.indices().filter(|&task| matches!(workflow.task(task).action, Action::Call(_)));
            if calls.any(|task| workflow.settings_of(task).retries > 0) {
                asked.reopenings = 2 * asked.reopenings + 1;
            }
        }
        asked
    }

    /// Checks the approvals and calls of a change that is on the disk already.
    pub(super) fn check_steering(&mut self, change: &RunChange, disk: &Disk) {
        let run = &disk.store.runs[&change.record.id];
        for task in &change.tasks {
            let key = (run.record.id, task.id);
            if task.record.question.is_some() && task.record.is_manual_success() {
                self.approved_after.entry(key).or_insert_with(|| attempts_above(run, task.id.task));
            } else {
                self.approved_after.remove(&key);
            }
            let Some(called) = task.record.called.as_ref().filter(|called| !called.is_live()) else {
                continue;
            };
            let retries_by_itself = task.record.verdict().is_none() && task.record.failures > 0;
            let was_cancelled = disk.store.runs[&called.run].record.state == RunState::Cancelled;
            assert!(
                !(retries_by_itself && was_cancelled) || run.plan.settings(task.id.task).timeout.is_some(),
                "{} restarts a run that a person has cancelled",
                task.name
            );
        }
    }

    /// A task that handles a failure starts only while there is one, and only on an approval that was given for it.
    pub(super) fn check_failure_handler(&mut self, stored: &MemoryRun, task: TaskId, name: &str) {
        if !stored.plan.spec.workflow.tasks.iter().any(|task| task.flow().when == When::Failure) {
            return;
        }
        let run = stored.load(Now { tick: Tick::default(), wall: stored.record.created_at });
        // An attempt that was given up may start long after its run has gone on.
        if !handles_failure(stored, task.task) || !run.state_of(task).is_on_a_worker() {
            return;
        }
        let is_cause = |above: TaskIndex| {
            let is_marked = |it: &TaskRecord| it.is_manual_success() && it.question.is_none();
            matches!(run.state_of(above.into()), TaskState::Failed | TaskState::Cancelled)
                || stored.tasks.get(&above.into()).is_some_and(is_marked)
        };
        assert!(
            ancestors(stored, task.task).into_iter().any(is_cause),
            "{name} handles a failure that is mended"
        );
        for &need in &stored.plan.task(task.task).needs {
            let approved_after = self.approved_after.get(&(stored.record.id, need.into()));
            if let Some(&attempts) = approved_after.filter(|_| handles_failure(stored, need)) {
                assert!(
                    attempts_above(stored, need) <= attempts,
                    "{name} runs on an approval from before a retry"
                );
            }
        }
        self.count("failures handled");
    }

    /// No calling task keeps a result that its called run no longer has.
    pub(super) fn audit_calls(&self, disk: &Disk) {
        for run in disk.store.runs.values() {
            for (id, record) in run.tasks.iter().filter(|(_, record)| !record.is_manual_success()) {
                let task = run.plan.task(id.task);
                if let (Action::Call(_), Some(called), Some(verdict)) =
                    (&task.action, &record.called, record.verdict())
                {
                    let state = disk.store.runs[&called.run].record.state;
                    assert_eq!(
                        verdict == Verdict::Succeeded,
                        state == RunState::Succeeded,
                        "{} keeps a stale result of its run",
                        task.name
                    );
                }
            }
        }
    }
}
