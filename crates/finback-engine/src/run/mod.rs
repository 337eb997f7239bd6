//! One run: which of its tasks wait, may start, or are over. Live events and a restart both go through
//! [`Run::place`], so recovery is the ordinary code path.

mod assignment;
mod attempts;
mod calls;
mod demand;
mod inputs;
mod items;
mod reruns;
mod scope;
mod steering;
mod waits;

pub(crate) use attempts::Loss;
pub(crate) use calls::CallOutcome;

use crate::backlog::Step;
use crate::memory::Growth;
use crate::pace::Pace;
use crate::{
    AttemptRecord, Now, Plan, ReplacedItems, RunChange, RunRecord, StoredTasks, TaskChange, TaskId,
    TaskRecord, Verdict,
};
use bytes::Bytes;
use finback_core::time::Tick;
use finback_core::{AttemptState, Counts, Folder, RunState, TaskState, Ticket};
use finback_workflow::{TaskIndex, When};
use items::Items;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use waits::Alarm;

/// What a task or an item is taken to need in memory, beside its text: its slot, its place in a queue, and at times a
/// record.
pub(crate) const SLOT_BYTES: usize = 256;
/// Placing a task is taken to cost as much as going through this many bytes.
const PLACING_EFFORT: usize = 32;

#[derive(Debug)]
pub struct Run {
    pub(crate) plan: Arc<Plan>,
    pub(crate) record: RunRecord,
    pub(crate) pace: Pace,
    pub(crate) is_new: bool,
    /// Roughly the bytes that its expressions and its bookkeeping have gone through, until the engine takes them into account.
    pub(crate) effort: Cell<usize>,
    /// A task that asks for resources has left the queue without being dispatched.
    pub(crate) must_requeue: bool,
    /// Tasks that became ready, until the engine hands them to placement.
    pub(crate) newly_queued: Vec<TaskId>,
    pub(crate) effects: Vec<Effect>,
    /// Until the engine has put them into its backlog.
    pub(crate) steps: Vec<Step>,
    /// Until the engine has counted them.
    pub(crate) ended_attempts: Vec<AttemptState>,
    slots: Vec<TaskNode>,
    items: BTreeMap<TaskIndex, Items>,
    /// Failed tasks without `allow_failure`.
    grave_failures: u32,
    output_bytes: usize,
    item_count: usize,
    item_bytes: usize,
    alarms: BinaryHeap<Reverse<(Tick, Alarm)>>,
    changed_tasks: Vec<TaskId>,
    replaced_items: Vec<ReplacedItems>,
    small_logs: Vec<(Ticket, Bytes)>,
    known_folders: BTreeSet<Folder>,
    new_folders: Vec<Folder>,
}

/// What the engine must do in the same commit as the change that calls for it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    Overdue,
    Ended,
}

/// What a task that is over means to those that need it, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    #[default]
    Good,
    /// Skipped, with no failure behind that.
    Bypassed,
    Cancelled,
    Bad,
}

#[derive(Clone, Debug)]
struct TaskNode {
    state: TaskState,
    /// Needs that are not over. For an item, 1 until `parallel` admits it.
    unmet: u32,
    /// Of the needs that are over.
    worst: Ending,
    /// Some task above it has been started, so there may be something to clean up.
    after_work: bool,
    /// It has `when: failure` or `always`, or lies below a task that has. So it may have run although something above it
    /// has failed, and is due again when that is.
    is_cleanup: bool,
    /// Its dependants count it as over.
    passed_on: bool,
    /// It waits for nothing but what it is there to do: its `if`, an approval, or another run.
    is_due: bool,
    /// An alarm is set for its time limit.
    is_armed: bool,
    /// Its items stand for it in the run's counts.
    is_group: bool,
    changed: bool,
    /// Its record is then left to the store, so that memory does not grow as the run goes on.
    plain_success: bool,
    record: Option<Box<TaskRecord>>,
}

impl TaskNode {
    const NEW: Self = Self {
        state: TaskState::Waiting,
        unmet: 0,
        worst: Ending::Good,
        after_work: false,
        is_cleanup: false,
        passed_on: false,
        is_due: false,
        is_armed: false,
        is_group: false,
        changed: false,
        plain_success: false,
        record: None,
    };

    /// Forgets all that was derived.
    fn clear(&mut self, unmet: u32) {
        *self = Self {
            unmet,
            is_cleanup: self.is_cleanup,
            changed: self.changed,
            plain_success: self.plain_success,
            record: self.record.take(),
            ..Self::NEW
        };
    }

    fn is_skipped(&self, when: When) -> bool {
        match when {
            When::Success => self.worst == Ending::Bad || (self.unmet == 0 && self.worst == Ending::Bypassed),
            When::NoFailure => self.worst == Ending::Bad,
            When::Failure => self.unmet == 0 && self.worst < Ending::Cancelled,
            When::Always => false,
        }
    }
}

impl Run {
    /// Builds a run from what is stored of it, which for a new one is no task at all.
    pub fn restore(plan: Arc<Plan>, record: RunRecord, tasks: StoredTasks, now: Now) -> Self {
        let mut run = Self {
            slots: vec![TaskNode::NEW; plan.spec.workflow.tasks.len()],
            plan,
            record,
            pace: Pace::default(),
            is_new: false,
            effort: Cell::new(0),
            must_requeue: false,
            newly_queued: Vec::new(),
            effects: Vec::new(),
            steps: Vec::new(),
            ended_attempts: Vec::new(),
            items: BTreeMap::new(),
            grave_failures: 0,
            output_bytes: tasks.others.iter().map(|(_, record)| record.output_bytes()).sum(),
            item_count: 0,
            item_bytes: 0,
            alarms: BinaryHeap::new(),
            changed_tasks: Vec::new(),
            replaced_items: Vec::new(),
            small_logs: Vec::new(),
            known_folders: BTreeSet::new(),
            new_folders: Vec::new(),
        };
        run.find_cleanup();
        for (id, record) in &tasks.others {
            if let Some(values) = &record.items {
                run.make_items(id.task, values.clone());
            }
        }
        // Items are left over if a later version has dropped their `foreach`.
        for id in tasks.plain_successes {
            if let Some(slot) = run.find_slot(id) {
                slot.plain_success = true;
            }
        }
        for (id, record) in tasks.others {
            if let Some(slot) = run.find_slot(id) {
                slot.record = Some(Box::new(record));
            }
        }
        if run.record.held {
            for task in run.outstanding().map(|(task, _)| task).collect::<Vec<_>>() {
                if let Some(attempt) = run.edit(task).attempts.last_mut() {
                    attempt.restored = true;
                }
            }
        }
        run.place_all(now);
        run
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn record(&self) -> &RunRecord {
        &self.record
    }

    /// Roughly the memory that it takes beyond what its spec calls for.
    pub(crate) fn grown_bytes(&self) -> usize {
        self.item_count * SLOT_BYTES + self.item_bytes + self.output_bytes
    }

    /// Every task, each followed by its items.
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.plan.spec.workflow.indices().flat_map(|task| self.with_items(task))
    }

    pub fn find(&self, name: &str) -> Option<TaskId> {
        let mut tasks =
            self.plan.spec.workflow.indices().filter(|&task| name.starts_with(&*self.plan.task(task).name));
        tasks.find_map(|task| self.with_items(task).find(|&id| *self.name_of(id) == *name))
    }

    pub fn state_of(&self, task: TaskId) -> TaskState {
        self.slot(task).state
    }

    pub fn task_record(&self, task: TaskId) -> Option<&TaskRecord> {
        self.slot(task).record.as_deref()
    }

    /// Whether the run has left the task's record to the store.
    pub fn must_recall(&self, task: TaskId) -> bool {
        self.slot(task).plain_success && self.slot(task).record.is_none()
    }

    /// Brings such a record back, so that it can be shown.
    pub fn recall(&mut self, task: TaskId, record: TaskRecord) {
        self.slot_mut(task).record = Some(Box::new(record));
    }

    /// The attempts that workers may hold. Each is its task's latest.
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = (TaskId, &AttemptRecord)> {
        let latest = self.tasks().filter_map(|task| Some((task, self.latest_attempt(task)?)));
        latest.filter(|(_, attempt)| attempt.is_outstanding())
    }

    pub(crate) fn latest_attempt(&self, task: TaskId) -> Option<&AttemptRecord> {
        self.task_record(task)?.attempts.last()
    }

    /// Whether a cancel holds for the task. Clean-up is spared, unless nothing ran that could need it.
    pub(crate) fn stops(&self, TaskId { task, .. }: TaskId) -> bool {
        let slot = &self.slots[task.get()];
        let cleans_up =
            || self.plan.task(task).flow().when == When::Always && (slot.unmet > 0 || slot.after_work);
        self.record.cancel_requested && (self.record.skip_cleanup || !cleans_up())
    }

    /// Whether the task and all above it have ended.
    pub(crate) fn is_over(&self, task: TaskIndex) -> bool {
        self.slots[task.get()].passed_on
    }

    pub(crate) fn is_due(&self, task: TaskId) -> bool {
        self.has(task) && self.slot(task).is_due
    }

    pub(crate) fn take_change(&mut self) -> RunChange {
        let tasks = std::mem::take(&mut self.changed_tasks).into_iter().filter_map(|id| {
            // A retry may have to run such a task again, even in a run that is still open.
            let must_keep = self.slots.get(id.task.get())?.is_cleanup;
            let slot = self.find_slot(id).filter(|slot| slot.changed)?;
            slot.changed = false;
            slot.plain_success = slot.record.as_ref()?.is_plain_success();
            let record =
                *if slot.plain_success && !must_keep { slot.record.take() } else { slot.record.clone() }?;
            Some(TaskChange { id, name: self.name_of(id), state: self.shown_state(id), record })
        });
        RunChange {
            tasks: tasks.collect(),
            plan: self.plan.clone(),
            record: self.record.clone(),
            is_new: std::mem::take(&mut self.is_new),
            replaced_items: std::mem::take(&mut self.replaced_items),
            logs: std::mem::take(&mut self.small_logs),
            folders: std::mem::take(&mut self.new_folders),
        }
    }

    pub fn shown_state(&self, task: TaskId) -> TaskState {
        match self.state_of(task) {
            state if state.is_on_a_worker() && self.stops(task) => TaskState::Cancelling,
            state => state,
        }
    }

    /// Ends a task that is on no worker.
    pub(crate) fn decide(&mut self, task: TaskId, verdict: Verdict, reason: String, now: Now) {
        self.end_wait(task, now);
        self.stamp_revision(task);
        let record = self.edit(task);
        record.verdict = Some(verdict);
        record.reason = Some(reason);
        self.place_and_propagate(task, now);
    }

    fn slot(&self, id: TaskId) -> &TaskNode {
        id.place().map_or_else(|| &self.slots[id.task.get()], |place| &self.items[&id.task].slots[place])
    }

    fn find_slot(&mut self, id: TaskId) -> Option<&mut TaskNode> {
        match id.place() {
            None => self.slots.get_mut(id.task.get()),
            Some(place) => self.items.get_mut(&id.task)?.slots.get_mut(place),
        }
    }

    fn slot_mut(&mut self, id: TaskId) -> &mut TaskNode {
        self.find_slot(id).expect("a task of this run")
    }

    /// The task's record, which will be stored with the next batch.
    fn edit(&mut self, task: TaskId) -> &mut TaskRecord {
        if !std::mem::replace(&mut self.slot_mut(task).changed, true) {
            self.changed_tasks.push(task);
        }
        self.slot_mut(task).record.get_or_insert_default()
    }

    /// Notes that what the task does now, it does as the present spec has it.
    fn stamp_revision(&mut self, id: TaskId) {
        let revision = self.plan.spec.revision;
        if self.task_record(id).map_or(0, |record| record.revision) != revision {
            self.edit(id).revision = revision;
        }
    }

    /// Works out every task's state afresh.
    fn place_all(&mut self, now: Now) {
        let plan = self.plan.clone();
        self.newly_queued.clear();
        self.alarms.clear();
        self.steps.clear();
        if self.record.owes_result {
            self.steps.push(Step::TellCaller);
        }
        self.record.counts = Counts { waiting: self.slots.len() as u32, ..Counts::default() };
        self.grave_failures = 0;
        for (slot, task) in self.slots.iter_mut().zip(&plan.spec.workflow.tasks) {
            slot.clear(task.needs.len() as u32);
        }
        for items in self.items.values_mut() {
            items.are_placed = false;
        }
        for &task in plan.graph.order() {
            self.place(task.into(), now);
            self.pass_on(task, |_| {});
        }
        self.record.unsettled = self.outstanding().filter(|(_, attempt)| attempt.unsettled).count() as u32;
        self.delay_overdue_limits(now);
        self.arm_deadline(now);
        self.update_state(now);
    }

    /// The one place where a task changes state.
    fn place(&mut self, id: TaskId, now: Now) {
        self.effort.update(|effort| effort + PLACING_EFFORT);
        self.slot_mut(id).is_due = false;
        let slot = self.slot(id);
        let flow = || self.plan.task(id.task).flow();
        let state = match slot.record.as_ref().and_then(|record| record.own_state()) {
            Some(TaskState::Running) if slot.record.as_ref().is_some_and(|it| it.called.is_some()) => {
                self.watch_call(id, now)
            }
            Some(state) => state,
            None if slot.plain_success => TaskState::Succeeded,
            None if id.item.is_none() && self.has_items(id.task) => self.place_items(id.task, now),
            None if self.slots[id.task.get()].is_skipped(flow().when) => TaskState::Skipped,
            None if self.stops(id) => TaskState::Cancelled,
            // The run goes on for the sake of a called run that was retried, but what was cancelled stays so.
            None if slot.worst == Ending::Cancelled
                && flow().when != When::Always
                && !self.record.cancel_requested =>
            {
                TaskState::Cancelled
            }
            None if slot.unmet > 0 || self.record.held => TaskState::Waiting,
            None if self.must_open(id) && id.item.is_none() && flow().fan.is_some() => {
                self.await_engine(id, Step::expand(id, Growth::Items))
            }
            None if self.must_open(id) => self.await_engine(id, Step::Open(id)),
            None => self.pause_or_begin(id, now),
        };
        let before = std::mem::replace(&mut self.slot_mut(id).state, state);
        let is_group = id.item.is_none() && self.items_of(id.task).next().is_some();
        let was_group = std::mem::replace(&mut self.slot_mut(id).is_group, is_group);
        *self.record.counts.of(before) -= u32::from(!was_group);
        *self.record.counts.of(state) += u32::from(!is_group);
        if (before == TaskState::Failed) != (state == TaskState::Failed)
            && !self.plan.settings(id.task).allow_failure
        {
            self.grave_failures =
                if state == TaskState::Failed { self.grave_failures + 1 } else { self.grave_failures - 1 };
        }
        if id.item.is_some() {
            self.item_moved(id, before, state);
        }
    }

    fn await_engine(&mut self, task: TaskId, step: Step) -> TaskState {
        self.slot_mut(task).is_due = true;
        self.steps.push(step);
        TaskState::Waiting
    }

    /// Places a task to which something has happened, and then the tasks that this frees or dooms.
    fn place_and_propagate(&mut self, id: TaskId, now: Now) {
        self.place(id, now);
        if id.item.is_some() {
            self.place(id.task.into(), now);
        }
        let mut affected = Vec::new();
        self.pass_on(id.task, |dependant| affected.push(dependant));
        while let Some(task) = affected.pop() {
            // Several of its needs may have listed it.
            let slot = &self.slots[task.get()];
            if !slot.passed_on && slot.state != TaskState::Queued && !slot.is_due {
                self.place(task.into(), now);
                self.pass_on(task, |dependant| affected.push(dependant));
            }
        }
        self.update_state(now);
    }

    /// Tells a task's dependants that it is over, once it and all above it are. Clean-up must not start beside
    /// a task that still runs, just because the tasks between them are skipped already.
    fn pass_on(&mut self, task: TaskIndex, mut affected: impl FnMut(TaskIndex)) {
        let slot = &self.slots[task.get()];
        if slot.passed_on || slot.unmet > 0 || !slot.state.is_final() {
            return;
        }
        let record = slot.record.as_deref();
        let ending = match slot.state {
            TaskState::Failed if !self.plan.settings(task).allow_failure => Ending::Bad,
            TaskState::Cancelled => Ending::Cancelled,
            TaskState::Skipped if record.is_some_and(|record| record.verdict.is_some()) => Ending::Bypassed,
            TaskState::Skipped => slot.worst.max(Ending::Bypassed),
            // The failure that it handled has been mended since, so the rest of its branch must not run.
            TaskState::Succeeded if self.has_lost_its_failure(task) => slot.worst.max(Ending::Bypassed),
            _ => Ending::Good,
        };
        let has_worked =
            record.is_some_and(|it| !it.attempts.is_empty() || it.called.is_some() || it.items.is_some());
        let after_work = slot.after_work || slot.plain_success || has_worked;
        self.slots[task.get()].passed_on = true;
        for &dependant in self.plan.graph.dependants(task) {
            let slot = &mut self.slots[dependant.get()];
            let is_doomed_now = ending == Ending::Bad && slot.worst != Ending::Bad;
            slot.unmet -= 1;
            slot.worst = slot.worst.max(ending);
            slot.after_work = slot.after_work || after_work;
            if slot.unmet == 0 || is_doomed_now {
                affected(dependant);
            }
        }
    }

    fn update_state(&mut self, now: Now) {
        let RunRecord { counts, cancel_requested, held, created_at, state: before, .. } = self.record;
        self.record.state = match counts.finished() == counts.total() {
            false if cancel_requested => RunState::Cancelling,
            false if held => RunState::Held,
            false => RunState::Running,
            true if counts.cancelled > 0 => RunState::Cancelled,
            true if self.grave_failures > 0 => RunState::Failed,
            true => RunState::Succeeded,
        };
        if self.record.state != before {
            self.record.breaks.extend(self.record.finished_at.take().map(|end| (end, now.wall.max(end))));
        }
        let finished_at = self.record.finished_at.unwrap_or(now.wall.max(created_at));
        self.record.finished_at = self.record.state.is_final().then_some(finished_at);
        if self.record.state.is_final() && self.record.state != before {
            self.effects.push(Effect::Ended);
        }
    }
}
