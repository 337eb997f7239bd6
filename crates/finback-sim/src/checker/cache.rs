//! The promises about what tasks take from other runs: results, and versions of packages.

use super::Checker;
use crate::disk::Disk;
use finback_core::{AttemptId, Exit};
use finback_engine::store::MemoryRun;
use finback_engine::{Changes, TaskId};
use finback_wire::{Assignment, Runtime};
use finback_workflow::Variables;

pub type Results = Vec<(TaskId, Variables)>;

/// The outputs of the tasks that this one needs.
pub fn results_above(run: &MemoryRun, task: TaskId) -> Results {
    let needs = &run.plan.task(task.task).needs;
    let above =
        run.tasks.iter().filter(|(id, record)| needs.contains(&id.task) && !record.outputs.is_empty());
    above.map(|(&id, record)| (id, record.outputs.clone())).collect()
}

impl Checker {
    pub(super) fn check_pin(&mut self, assignment: &Assignment) {
        let Some(Runtime::Python { python, lock }) = assignment.runtime.as_deref() else { return };
        let lock = lock.as_deref().expect("a task starts without the versions of its packages");
        let asked = (assignment.id.run, python.environment.packages.clone());
        assert_eq!(
            self.pins.entry(asked).or_insert(lock.into()),
            lock,
            "one run has two versions of a package"
        );
    }

    /// A hit stands for a process that has really succeeded, after the same results above it.
    pub(super) fn check_hits(&mut self, changes: &Changes, disk: &Disk) {
        for (change, task) in
            changes.runs.iter().flat_map(|run| run.tasks.iter().map(move |task| (run, task)))
        {
            let Some(source) = task.record.cached_from() else { continue };
            let source = AttemptId { run: source.run, ticket: source.ticket };
            if self.hits.insert((change.record.id, task.id), source) == Some(source) {
                continue;
            }
            let name = &task.name;
            let run = &disk.store.runs[&change.record.id];
            let execution = self.executions.get(&source).filter(|it| it.exit == Some(Exit::Code(0)));
            let execution = execution.unwrap_or_else(|| panic!("{name} reuses what has not succeeded"));
            assert!(
                (execution.task, &execution.outputs) == (task.id, &task.record.outputs),
                "{name} reuses the result of something else"
            );
            // A retry makes clean-up due again, even if what followed it is under way.
            let has_clean_up = run.plan.spec.workflow.tasks.iter().any(|task| task.flow().when.cleans_up());
            assert!(
                has_clean_up || execution.above == results_above(run, task.id),
                "{name} reuses a result that rests on other outputs"
            );
            self.count("cache hits");
        }
    }
}
