use super::{Alert, RunRecord, SealedSecret, TaskId, TaskRecord, WorkerRecord, WorkflowRecord};
use crate::Plan;
use bytes::Bytes;
use finback_api::Version;
use finback_core::{AttemptId, Folder, TaskState, Ticket, WorkerId};
use finback_workflow::alerts::ClusterAlerts;
use finback_workflow::{TaskIndex, Workflow};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What one transaction stores.
#[derive(Debug, Default)]
pub struct Changes {
    pub runs: Vec<Arc<RunChange>>,
    /// `None` removes the worker.
    pub workers: Vec<(WorkerId, Option<WorkerRecord>)>,
    /// Small logs of attempts that the engine had given up. Their runs may be gone.
    pub late_logs: Vec<(AttemptId, Bytes)>,
    /// In order.
    pub edits: Vec<Edit>,
}

#[derive(Debug)]
pub struct RunChange {
    pub plan: Arc<Plan>,
    pub record: RunRecord,
    /// The engine has made the run, and the store has yet to hear of it.
    pub is_new: bool,
    /// To be carried out in order, before `tasks` are written.
    pub replaced_items: Vec<ReplacedItems>,
    pub tasks: Vec<TaskChange>,
    /// Small logs, which came with their results.
    pub logs: Vec<(Ticket, Bytes)>,
    /// Where tasks have newly left files.
    pub folders: Vec<Folder>,
}

/// A task has other items now. The records of those that are not `kept` are deleted.
#[derive(Debug)]
pub struct ReplacedItems {
    pub task: TaskIndex,
    /// Each item's earlier id, and its present one with its name.
    pub kept: BTreeMap<TaskId, (TaskId, Arc<str>)>,
}

#[derive(Debug)]
pub struct TaskChange {
    pub id: TaskId,
    pub name: Arc<str>,
    /// For those who follow the run; it is not stored.
    pub state: TaskState,
    pub record: TaskRecord,
}

/// `None` removes what is named.
#[derive(Debug)]
pub enum Edit {
    Version(Version, Arc<Workflow>),
    Workflow(String, Option<WorkflowRecord>),
    Pool(String, Option<u32>),
    Secret(String, Option<SealedSecret>),
    ClusterAlerts(ClusterAlerts),
    Failing(String, bool),
    Alert(Box<Alert>),
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.workers.is_empty() && self.late_logs.is_empty() && self.edits.is_empty()
    }
}
