//! One run: which of its tasks wait, may start, or are over. Live events and a restart both go through
//! [`Run::recompute_state`], so recovery is the ordinary code path.

mod assignment;
mod attempts;
mod backfill;
mod cache;
mod cache_keys;
mod calls;
mod demand;
mod inputs;
mod item_names;
mod items;
mod node;
mod pins;
mod reruns;
mod retries;
mod returns;
mod scope;
mod states;
mod steering;
mod waits;

pub(crate) use attempts::Loss;
pub(crate) use calls::CallOutcome;
pub use items::item_text;

use crate::CacheEntry;
use crate::pace::Pace;
use crate::runs::backlog::Step;
use crate::{
    AttemptRecord, Now, Plan, ReplacedItems, RunChange, RunRecord, StoredTasks, TaskChange, TaskId,
    TaskRecord, Verdict,
};
use crate::{Reason, ResolvedBy, SpecChange};
use bytes::Bytes;
use cache_keys::KnownHashes;
use finback_core::LogTimes;
use finback_core::time::Tick;
use finback_core::{AttemptState, BlobId, Folder, TaskState, Ticket};
use finback_workflow::expression::Cache;
use finback_workflow::{Project, TaskIndex, When};
use inputs::RecentListings;
use items::Items;
use node::{Phase, TaskNode};
use pins::Pins;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use waits::Timer;

/// What a task or an item is taken to need in memory, beside its text: its node, its place in a queue, and at times a
/// record.
pub(crate) const NODE_BYTES: usize = 256;

#[derive(Debug)]
pub struct Run {
    pub(crate) plan: Arc<Plan>,
    pub(crate) record: RunRecord,
    pub(crate) pace: Pace,
    /// Roughly the bytes that the run's expressions and bookkeeping have gone through, until the engine counts them.
    pub(crate) effort: Cell<usize>,
    output: Output,
    /// A task that asks for resources has left the queue without being dispatched.
    must_requeue: bool,
    nodes: Vec<TaskNode>,
    items: BTreeMap<TaskIndex, Items>,
    /// How many tasks without `allow_failure` have failed.
    fatal_failures: u32,
    output_bytes: usize,
    item_count: usize,
    item_bytes: usize,
    timers: BinaryHeap<Reverse<(Tick, Timer)>>,
    known_folders: BTreeSet<Folder>,
    pins: Pins,
    unstored: Unstored,
    derived: Derived,
}

/// What has been worked out from tasks that are over, and is kept for the next task that wants it.
#[derive(Debug, Default)]
struct Derived {
    expressions: Cache,
    listings: RecentListings,
    hashes: KnownHashes,
}

/// What a run asks of the engine after a change.
#[derive(Debug, Default)]
pub(crate) struct Output {
    /// The tasks that now wait for a worker.
    pub queued: Vec<TaskId>,
    pub effects: Vec<Effect>,
    /// Work that may wait for a later batch.
    pub steps: Vec<Step>,
    pub ended_attempts: Vec<AttemptState>,
}

/// What the engine must follow up in the same commit as the change that has caused it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    /// The run has passed its deadline.
    Overdue,
    /// The run has reached a final state.
    Ended,
    /// The run needs nothing more, and leaves memory with the next batch.
    Closed,
    /// The run is new, and its `concurrency` has it take the place of others.
    Replaces,
}

/// What the next batch must store of a run, beside its record.
#[derive(Debug, Default)]
struct Unstored {
    spec: SpecChange,
    tasks: Vec<TaskId>,
    replaced_items: Vec<ReplacedItems>,
    small_logs: Vec<(Ticket, Bytes)>,
    small_archives: Vec<(BlobId, Bytes)>,
    folders: Vec<Folder>,
    log_times: Vec<(Ticket, LogTimes)>,
    cache_entries: Vec<CacheEntry>,
}

impl Run {
    /// Builds a run from what is stored of it, which for a new one is no task at all.
    pub fn restore(plan: Arc<Plan>, record: RunRecord, tasks: StoredTasks, now: Now) -> Self {
        let mut run = Self {
            nodes: vec![TaskNode::NEW; plan.spec.workflow.tasks.len()],
            plan,
            record,
            pace: Pace::default(),
            effort: Cell::new(0),
            output: Output::default(),
            must_requeue: false,
            items: BTreeMap::new(),
            fatal_failures: 0,
            output_bytes: tasks.others.iter().map(|(_, record)| record.output_bytes()).sum(),
            item_count: 0,
            item_bytes: 0,
            timers: BinaryHeap::new(),
            known_folders: BTreeSet::new(),
            pins: Pins::default(),
            unstored: Unstored::default(),
            derived: Derived::default(),
        };
        run.find_cleanup();
        for (id, record) in &tasks.others {
            run.pins.restore(&record.pins);
            if let Some(values) = &record.items {
                run.make_items(id.task, values.clone());
            }
        }
        // Items are left over if a later version has dropped their `foreach`.
        for id in tasks.plain_successes {
            if let Some(node) = run.find_node(id) {
                node.plain_success = true;
            }
        }
        for (id, record) in tasks.others {
            if let Some(node) = run.find_node(id) {
                node.record = Some(Box::new(record));
            }
        }
        if run.record.held {
            for task in run.outstanding().map(|(task, _)| task).collect::<Vec<_>>() {
                if let Some(attempt) = run.edit(task).attempts.last_mut() {
                    attempt.restored = true;
                }
            }
        }
        run.recompute_all(now);
        run
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn project(&self) -> &Project {
        &self.record.workflow.project
    }

    pub fn record(&self) -> &RunRecord {
        &self.record
    }

    /// Roughly the memory that it takes beyond what its spec calls for.
    pub(crate) fn grown_bytes(&self) -> usize {
        self.item_count * NODE_BYTES + self.item_bytes + self.output_bytes + self.derived.expressions.bytes()
    }

    /// Every task, each followed by its items.
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.plan.spec.workflow.indices().flat_map(|task| self.with_items(task))
    }

    pub fn find(&self, name: &str) -> Option<TaskId> {
        self.plan.spec.workflow.indices().find_map(|task| {
            match name.strip_prefix(&*self.plan.task(task).name)? {
                "" => Some(task.into()),
                rest => self.find_item(task, rest.strip_prefix('[')?.strip_suffix(']')?),
            }
        })
    }

    pub fn state_of(&self, task: TaskId) -> TaskState {
        self.node(task).state()
    }

    pub fn task_record(&self, task: TaskId) -> Option<&TaskRecord> {
        self.node(task).record.as_deref()
    }

    /// Whether the run has left the task's record to the store, or its outputs.
    pub fn must_recall(&self, task: TaskId) -> bool {
        let node = self.node(task);
        node.record.as_ref().map_or(node.plain_success, |record| record.outputs_apart.is_some())
    }

    /// Brings back a record that the run had left to the store, so that it can be shown or reset.
    pub fn recall(&mut self, task: TaskId, record: TaskRecord) {
        self.node_mut(task).record = Some(Box::new(record));
    }

    /// The attempts that workers may hold. Each is its task's latest.
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = (TaskId, &AttemptRecord)> {
        let latest = self.tasks().filter_map(|task| Some((task, self.latest_attempt(task)?)));
        latest.filter(|(_, attempt)| attempt.is_outstanding())
    }

    pub(crate) fn latest_attempt(&self, task: TaskId) -> Option<&AttemptRecord> {
        self.task_record(task)?.attempts.last()
    }

    /// Whether the run's cancel applies to the task. Clean-up is spared, unless nothing ran that could need it.
    pub(crate) fn stops(&self, TaskId { task, .. }: TaskId) -> bool {
        let node = &self.nodes[task.get()];
        let cleans_up =
            || self.plan.task(task).flow().when == When::Always && (node.unmet > 0 || node.after_work);
        self.record.cancel_requested && (self.record.skip_cleanup || !cleans_up())
    }

    /// Whether the task and all above it have ended.
    pub(crate) fn is_over(&self, task: TaskIndex) -> bool {
        self.nodes[task.get()].passed_on
    }

    pub fn has_unfinished_above(&self, task: TaskId) -> bool {
        self.nodes[task.task.get()].unmet > 0
    }

    pub(crate) fn is_due(&self, task: TaskId) -> bool {
        self.has(task) && self.node(task).phase == Phase::Due
    }

    pub(crate) fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// Has the next batch store the run's spec too.
    pub(crate) fn store_spec(&mut self, change: SpecChange) {
        self.unstored.spec = change;
    }

    pub(crate) fn take_change(&mut self) -> RunChange {
        let Unstored {
            spec,
            tasks,
            replaced_items,
            small_logs,
            small_archives,
            folders,
            log_times,
            cache_entries,
        } = std::mem::take(&mut self.unstored);
        RunChange {
            tasks: tasks.into_iter().filter_map(|id| self.take_task_change(id)).collect(),
            plan: self.plan.clone(),
            record: self.record.clone(),
            spec,
            replaced_items,
            logs: small_logs,
            archives: small_archives,
            folders,
            log_times,
            cache_entries,
        }
    }

    fn take_task_change(&mut self, id: TaskId) -> Option<TaskChange> {
        // A retry may have to run clean-up again, even in a run that is still open, and needs its record for that.
        let must_keep = self.nodes.get(id.task.get())?.is_cleanup;
        let node = self.find_node(id).filter(|node| node.changed)?;
        node.changed = false;
        node.plain_success = node.record.as_ref()?.is_plain_success();
        let record =
            if node.plain_success && !must_keep { node.record.take()? } else { node.record.clone()? };
        Some(TaskChange { id, name: self.name_of(id), state: self.shown_state(id), record: *record })
    }

    pub fn shown_state(&self, task: TaskId) -> TaskState {
        match self.state_of(task) {
            state if state.is_on_a_worker() && self.stops(task) => TaskState::Cancelling,
            state => state,
        }
    }

    /// Ends a task that is on no worker.
    pub(crate) fn resolve(&mut self, task: TaskId, verdict: Verdict, reason: Reason, now: Now) {
        self.end_wait(task, now);
        self.stamp_revision(task);
        self.edit(task).resolve(verdict, ResolvedBy::Scheduler(Box::new(reason)));
        self.recompute_and_propagate(task, now);
    }

    pub(crate) fn fail(&mut self, task: TaskId, reason: Reason, now: Now) {
        self.resolve(task, Verdict::Failed, reason, now);
    }

    fn node(&self, id: TaskId) -> &TaskNode {
        id.place().map_or_else(|| &self.nodes[id.task.get()], |place| &self.items[&id.task].nodes[place])
    }

    fn find_node(&mut self, id: TaskId) -> Option<&mut TaskNode> {
        match id.place() {
            None => self.nodes.get_mut(id.task.get()),
            Some(place) => self.items.get_mut(&id.task)?.nodes.get_mut(place),
        }
    }

    fn node_mut(&mut self, id: TaskId) -> &mut TaskNode {
        self.find_node(id).expect("a task of this run")
    }

    /// The task's record, which will be stored with the next batch.
    fn edit(&mut self, task: TaskId) -> &mut TaskRecord {
        if self.is_over(task.task) {
            self.derived = Derived::default();
        }
        if !std::mem::replace(&mut self.node_mut(task).changed, true) {
            self.unstored.tasks.push(task);
        }
        self.node_mut(task).record.get_or_insert_default()
    }

    /// Notes that the task now acts under the present revision of the run's spec.
    fn stamp_revision(&mut self, id: TaskId) {
        let revision = self.plan.spec.revision;
        if self.task_record(id).map_or(0, |record| record.revision) != revision {
            self.edit(id).revision = revision;
        }
    }
}
