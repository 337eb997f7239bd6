//! The master's disk.

use finback_engine::{Changes, Now, Plan, Run, RunRecord, StoredTasks, TaskRecord, WorkerRecord};
use finback_protocol::{AttemptId, RunId, WorkerId};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub struct StoredRun {
    pub plan: Arc<Plan>,
    pub record: RunRecord,
    pub tasks: HashMap<String, TaskRecord>,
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
    pub logs: BTreeMap<AttemptId, LogFile>,
}

impl StoredRun {
    pub fn load(&self, now: Now) -> Run {
        let mut tasks = StoredTasks::default();
        for task in self.plan.spec.workflow.indices() {
            match self.tasks.get(&*self.plan.task(task).name) {
                Some(record) if record.is_plain_success() => tasks.plain_successes.push(task),
                record => tasks.others.extend(record.map(|record| (task, record.clone()))),
            }
        }
        Run::restore(self.plan.clone(), self.record.clone(), tasks, now)
    }
}

impl Disk {
    pub fn commit(&mut self, changes: &Changes) {
        for (id, record) in &changes.workers {
            match record {
                Some(record) => self.workers.insert(*id, record.clone()),
                None => self.workers.remove(id),
            };
        }
        for change in &changes.runs {
            let run = self.runs.get_mut(&change.record.id).expect("a run is stored before it changes");
            run.record = change.record.clone();
            run.tasks.extend(
                change
                    .tasks
                    .iter()
                    .map(|(task, record)| (change.plan.task(*task).name.to_string(), record.clone())),
            );
        }
    }
}
