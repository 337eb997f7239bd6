//! What the engine asks the store to write.

use super::{
    Alert, CacheEntry, ProjectRecord, RunRecord, SealedSecret, TaskId, TaskRecord, WorkerRecord,
    WorkflowRecord,
};
use super::{EventRecord, Maintenance, OpenFailure, VersionRecord};
use crate::Plan;
use bytes::Bytes;
use finback_core::{AttemptId, BlobId, Digest, Folder, LogTimes, RunId, TaskState, Ticket, WorkerId};
use finback_workflow::alerts::ClusterAlerts;
use finback_workflow::expression::Json;
use finback_workflow::{Name, Project, TaskIndex, Workflow};
use jiff::Timestamp;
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
    pub spec: SpecChange,
    /// To be carried out in order, before `tasks` are written.
    pub replaced_items: Vec<ReplacedItems>,
    pub tasks: Vec<TaskChange>,
    /// Small logs, which came with their results.
    pub logs: Vec<(Ticket, Bytes)>,
    /// Small archives of artifacts, which came with their results too.
    pub archives: Vec<(BlobId, Bytes)>,
    /// Where tasks have newly left files.
    pub folders: Vec<Folder>,
    pub log_times: Vec<(Ticket, LogTimes)>,
    pub cache_entries: Vec<CacheEntry>,
}

/// What the store must do about a run's spec, before the rest of the change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SpecChange {
    #[default]
    Unchanged,
    /// The engine has made the run, and the store has yet to hear of it.
    New,
    /// A retry has brought another version. The stored tasks go on under their names.
    Replaced,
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
    /// This is for those who follow the run, and is not stored.
    pub state: TaskState,
    pub record: TaskRecord,
}

/// `None` removes what is named.
#[derive(Debug)]
pub enum Edit {
    Version(VersionRecord, Arc<Workflow>),
    /// A removal also drops the events that wait for the workflow.
    Workflow(Name, Option<Box<WorkflowRecord>>),
    Pool(Name, Option<u32>),
    Secret(Name, Option<SealedSecret>),
    Project(Box<ProjectRecord>),
    Alerts(Project, ClusterAlerts),
    Failure(RunId, Option<Box<OpenFailure>>),
    Alert(Box<Alert>),
    /// An event with its payload.
    NewEvent(Box<EventRecord>, Arc<Json>),
    /// What has become of an event that was waiting.
    Event(Box<EventRecord>),
    /// These versions of files have become events.
    SeenFiles(Vec<Digest>),
    /// A workflow's period by its start, with the time of the latest success in it.
    Period(Name, Timestamp, Option<Timestamp>),
    Maintenance(Option<Maintenance>),
}

impl RunChange {
    /// Roughly the memory that it takes, beside its plan.
    pub fn bytes(&self) -> usize {
        let tasks = self.tasks.iter().map(|task| size_of::<TaskChange>() + task.record.output_bytes());
        let logs = self.logs.iter().map(|(_, log)| log.len());
        let archives = self.archives.iter().map(|(_, archive)| archive.len());
        size_of::<Self>() + tasks.chain(logs).chain(archives).sum::<usize>()
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.workers.is_empty() && self.late_logs.is_empty() && self.edits.is_empty()
    }
}
