//! The master's disk.

use crate::dice::Time;
use finback_core::{AttemptId, RunId, WorkerId};
use finback_engine::day::{Day, RunOfDay, StoredDay};
use finback_engine::{
    Changes, Edit, Now, Plan, Recovered, Run, RunRecord, StoredTasks, TaskId, TaskRecord, WorkerRecord,
};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct StoredRun {
    pub plan: Arc<Plan>,
    pub record: RunRecord,
    pub tasks: BTreeMap<TaskId, TaskRecord>,
}

#[derive(Clone, Copy, Default)]
pub struct LogFile {
    pub length: u64,
    pub synced: u64,
}

#[derive(Default)]
pub struct Disk {
    pub runs: BTreeMap<RunId, StoredRun>,
    pub workers: BTreeMap<WorkerId, WorkerRecord>,
    /// Without the workers.
    pub library: Recovered,
    pub logs: BTreeMap<AttemptId, LogFile>,
    /// Only the master that started last can write.
    pub epoch: u64,
    /// With several masters.
    pub lead_expires_at: Option<Time>,
}

impl StoredRun {
    pub fn load(&self, now: Now) -> Run {
        let mut tasks = StoredTasks::default();
        for (&task, record) in &self.tasks {
            if record.is_plain_success() {
                tasks.plain_successes.push(task);
            } else {
                tasks.others.push((task, record.clone()));
            }
        }
        let mut run = Run::restore(self.plan.clone(), self.record.clone(), tasks, now);
        let cleanup = run.cleanup_tasks();
        self.recall(&mut run, &cleanup);
        run
    }

    pub fn recall(&self, run: &mut Run, tasks: &[TaskId]) {
        for &task in tasks {
            if run.must_recall(task) {
                run.recall(task, self.tasks[&task].clone());
            }
        }
    }
}

impl Disk {
    pub fn recover(&self) -> Recovered {
        Recovered { workers: self.workers.values().cloned().collect(), ..self.library.clone() }
    }

    pub fn day(&self, day: &Day) -> StoredDay {
        let is_of_day =
            |run: &&StoredRun| run.record.workflow == day.workflow && run.plan.spec.due.date == day.date;
        let runs = self.runs.values().filter(is_of_day).map(|run| RunOfDay {
            id: run.record.id,
            scheduled_at: run.record.scheduled_at.parse().expect("a time"),
            state: run.record.state,
            overrides_defaults: false,
        });
        StoredDay { runs: runs.collect(), applied_at: None }
    }

    pub fn forget_unsynced_logs(&mut self) {
        for log in self.logs.values_mut() {
            log.length = log.synced;
        }
    }

    pub fn commit(&mut self, changes: &Changes) {
        for (id, record) in &changes.workers {
            match record {
                Some(record) => self.workers.insert(*id, record.clone()),
                None => self.workers.remove(id),
            };
        }
        for edit in &changes.edits {
            if let Edit::Workflow(name, Some(record)) = edit {
                for (it, _) in self.library.workflows.iter_mut().filter(|(it, _)| it.name == *name) {
                    *it = record.clone();
                }
            }
        }
        for change in &changes.runs {
            let id = change.record.id;
            let record = change.record.clone();
            assert_eq!(
                change.is_new,
                !self.runs.contains_key(&id),
                "a run is stored once, and before it changes"
            );
            let run = self.runs.entry(id).or_insert(StoredRun {
                plan: change.plan.clone(),
                record: record.clone(),
                tasks: BTreeMap::new(),
            });
            run.record = record;
            for replaced in &change.replaced_items {
                let earlier: Vec<_> =
                    run.tasks.extract_if(.., |id, _| id.task == replaced.task && id.item.is_some()).collect();
                run.tasks.extend(
                    earlier.into_iter().filter_map(|(id, record)| Some((replaced.kept.get(&id)?.0, record))),
                );
            }
            run.tasks.extend(change.tasks.iter().map(|task| (task.id, task.record.clone())));
        }
    }
}
