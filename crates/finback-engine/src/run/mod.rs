//! One run: which of its tasks wait, may start, or are over. Live events and a restart both go through
//! [`Run::place`], so recovery is the ordinary code path.

mod attempts;

pub(crate) use attempts::Loss;

use crate::pace::Pace;
use crate::{AttemptRecord, Now, Pause, Plan, RunChange, RunRecord, StoredTasks, TaskRecord, Verdict};
use bytes::Bytes;
use finback_protocol::Ticket;
use finback_protocol::api::{Counts, Folder, RunState, TaskState};
use finback_protocol::time::Tick;
use finback_workflow::TaskIndex;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

#[derive(Debug)]
pub struct Run {
    pub(crate) plan: Arc<Plan>,
    pub(crate) record: RunRecord,
    pub(crate) pace: Pace,
    /// Tasks that became ready, until the engine hands them to placement.
    pub(crate) newly_queued: Vec<TaskIndex>,
    slots: Vec<Slot>,
    pauses: BinaryHeap<Reverse<(Tick, TaskIndex)>>,
    changed_tasks: Vec<TaskIndex>,
    small_logs: Vec<(Ticket, Bytes)>,
    known_folders: BTreeSet<Folder>,
    new_folders: Vec<Folder>,
}

#[derive(Clone, Debug)]
struct Slot {
    state: TaskState,
    /// Needs that have not succeeded.
    unmet: u32,
    /// A need failed or was skipped.
    doomed: bool,
    changed: bool,
    /// Its record is then left to the store, so that memory does not grow as the run goes on.
    plain_success: bool,
    record: Option<Box<TaskRecord>>,
}

impl Run {
    /// Builds a run from what is stored of it, which for a new one is no task at all.
    pub fn restore(plan: Arc<Plan>, record: RunRecord, tasks: StoredTasks, now: Now) -> Self {
        let slot = Slot {
            state: TaskState::Waiting,
            unmet: 0,
            doomed: false,
            changed: false,
            plain_success: false,
            record: None,
        };
        let mut slots = vec![slot; plan.spec.workflow.tasks.len()];
        tasks.plain_successes.into_iter().for_each(|task| slots[task.get()].plain_success = true);
        tasks.others.into_iter().for_each(|(task, record)| slots[task.get()].record = Some(Box::new(record)));
        let mut run = Self {
            slots,
            known_folders: BTreeSet::new(),
            new_folders: Vec::new(),
            plan,
            record,
            pace: Pace::default(),
            newly_queued: Vec::new(),
            pauses: BinaryHeap::new(),
            changed_tasks: Vec::new(),
            small_logs: Vec::new(),
        };
        if run.record.held {
            for task in run.outstanding().map(|(task, _)| task).collect::<Vec<_>>() {
                run.edit(task).attempts.last_mut().into_iter().for_each(|attempt| attempt.restored = true);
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

    pub fn state_of(&self, task: TaskIndex) -> TaskState {
        self.slots[task.get()].state
    }

    pub fn task_record(&self, task: TaskIndex) -> Option<&TaskRecord> {
        self.slots[task.get()].record.as_deref()
    }

    /// Brings back the records of these tasks that the run has left to the store, so that they can be shown.
    pub fn recall<E>(
        &mut self,
        tasks: impl IntoIterator<Item = TaskIndex>,
        mut read: impl FnMut(&str) -> Result<Option<TaskRecord>, E>,
    ) -> Result<(), E> {
        for task in tasks {
            if self.slots[task.get()].plain_success {
                self.slots[task.get()].record = read(&self.plan.task(task).name)?.map(Box::new);
            }
        }
        Ok(())
    }

    /// The attempts that workers may hold. Each is its task's latest.
    pub(crate) fn outstanding(&self) -> impl Iterator<Item = (TaskIndex, &AttemptRecord)> {
        let latest =
            self.plan.spec.workflow.indices().filter_map(|task| Some((task, self.latest_attempt(task)?)));
        latest.filter(|(_, attempt)| attempt.is_outstanding())
    }

    pub(crate) fn latest_attempt(&self, task: TaskIndex) -> Option<&AttemptRecord> {
        self.task_record(task)?.attempts.last()
    }

    pub(crate) fn cancel(&mut self, now: Now) {
        self.record.cancel_requested = true;
        self.place_all(now);
    }

    pub(crate) fn release(&mut self, now: Now) {
        self.record.held = false;
        self.place_all(now);
    }

    /// Gives every task that ended without success a fresh start. No attempt may be unsettled.
    pub(crate) fn retry(&mut self, now: Now) {
        for task in self.plan.spec.workflow.indices() {
            if self.task_record(task).is_some()
                && matches!(self.state_of(task), TaskState::Failed | TaskState::Cancelled)
            {
                let attempts = std::mem::take(&mut self.edit(task).attempts);
                let late = attempts.last().and_then(|attempt| attempt.late.as_ref());
                *self.edit(task) = TaskRecord {
                    verdict: late.filter(|late| late.succeeded).map(|_| Verdict::Succeeded),
                    pause: if attempts.is_empty() { Pause::NotBegun } else { Pause::Over },
                    attempts,
                    ..TaskRecord::default()
                };
            }
        }
        self.record.cancel_requested = false;
        self.record.held &= !self.record.state.is_final();
        self.record.finished_at = None;
        self.place_all(now);
    }

    /// Lets a queued task go to the workers on which it could not start, since no other is left.
    pub(crate) fn end_detour(&mut self, task: TaskIndex, now: Now) {
        let record = self.edit(task);
        (record.passed_over, record.start_fault) = (Vec::new(), None);
        self.place(task, now);
    }

    pub(crate) fn next_pause_end(&self) -> Option<Tick> {
        self.pauses.peek().map(|&Reverse((end, _))| end)
    }

    pub(crate) fn end_pauses(&mut self, now: Now) {
        while let Some(&Reverse((_, task))) = self.pauses.peek().filter(|Reverse((end, _))| *end <= now.tick)
        {
            self.pauses.pop();
            self.edit(task).pause = Pause::Over;
            self.place(task, now);
        }
    }

    pub(crate) fn take_change(&mut self) -> RunChange {
        let tasks = self.changed_tasks.drain(..).filter_map(|task| {
            let slot = &mut self.slots[task.get()];
            slot.changed = false;
            slot.plain_success = slot.record.as_ref()?.is_plain_success();
            Some((task, *if slot.plain_success { slot.record.take() } else { slot.record.clone() }?))
        });
        let tasks = tasks.collect();
        RunChange {
            plan: self.plan.clone(),
            record: self.record.clone(),
            tasks,
            logs: std::mem::take(&mut self.small_logs),
            folders: std::mem::take(&mut self.new_folders),
        }
    }

    /// The task's record, which will be stored with the next batch.
    fn edit(&mut self, task: TaskIndex) -> &mut TaskRecord {
        let slot = &mut self.slots[task.get()];
        if !std::mem::replace(&mut slot.changed, true) {
            self.changed_tasks.push(task);
        }
        slot.record.get_or_insert_default()
    }

    /// Works out every task's state afresh.
    fn place_all(&mut self, now: Now) {
        let plan = self.plan.clone();
        self.newly_queued.clear();
        self.pauses.clear();
        self.record.counts = Counts { waiting: self.slots.len() as u32, ..Counts::default() };
        for &task in plan.graph.order() {
            let needs = || plan.task(task).needs.iter().map(|&need| self.state_of(need));
            let unmet = needs().filter(|&state| state != TaskState::Succeeded).count() as u32;
            let doomed = needs().any(|state| matches!(state, TaskState::Failed | TaskState::Skipped));
            let slot = &mut self.slots[task.get()];
            (slot.state, slot.unmet, slot.doomed) = (TaskState::Waiting, unmet, doomed);
            self.place(task, now);
        }
        self.record.unsettled = self.outstanding().filter(|(_, attempt)| attempt.unsettled).count() as u32;
        self.update_state(now);
    }

    /// The one place where a task changes state.
    fn place(&mut self, task: TaskIndex, now: Now) {
        let slot = &self.slots[task.get()];
        let state = match slot.record.as_ref().and_then(|record| record.own_state()) {
            Some(state) => state,
            None if slot.plain_success => TaskState::Succeeded,
            None if slot.doomed => TaskState::Skipped,
            None if self.record.cancel_requested => TaskState::Cancelled,
            None if slot.unmet > 0 || self.record.held => TaskState::Waiting,
            None => self.pause_or_queue(task, now),
        };
        let before = std::mem::replace(&mut self.slots[task.get()].state, state);
        *self.record.counts.of(before) -= 1;
        *self.record.counts.of(state) += 1;
    }

    fn pause_or_queue(&mut self, task: TaskIndex, now: Now) -> TaskState {
        let settings = self.plan.settings(task);
        let (pause, failures) =
            self.task_record(task).map_or((Pause::NotBegun, 0), |record| (record.pause, record.failures));
        let whole_pause = if failures == 0 { settings.delay } else { settings.pause_after(failures) };
        let left = match pause {
            Pause::NotBegun if !whole_pause.is_zero() => {
                self.edit(task).pause = Pause::Until(now.wall_in(whole_pause));
                whole_pause
            }
            // A clock that was set back must not stretch the pause.
            Pause::Until(end) => now.until(end).min(whole_pause),
            Pause::NotBegun | Pause::Over => {
                self.newly_queued.push(task);
                return TaskState::Queued;
            }
        };
        self.pauses.push(Reverse((now.tick + left, task)));
        TaskState::Waiting
    }

    /// Places a task whose attempt has ended, and then the tasks that this frees or dooms.
    fn place_and_propagate(&mut self, task: TaskIndex, now: Now) {
        let plan = self.plan.clone();
        self.place(task, now);
        let mut ended = vec![task];
        while let Some(task) = ended.pop() {
            let succeeded = match self.state_of(task) {
                TaskState::Succeeded => true,
                TaskState::Failed | TaskState::Skipped => false,
                _ => continue,
            };
            for &dependant in plan.graph.dependants(task) {
                let slot = &mut self.slots[dependant.get()];
                if succeeded {
                    slot.unmet -= 1
                } else {
                    slot.doomed = true
                }
                if slot.state == TaskState::Waiting && (slot.doomed || slot.unmet == 0) {
                    self.place(dependant, now);
                    ended.push(dependant);
                }
            }
        }
        self.update_state(now);
    }

    fn update_state(&mut self, now: Now) {
        let RunRecord { counts, cancel_requested, held, created_at, .. } = self.record;
        self.record.state = match counts.finished() == counts.total() {
            false if cancel_requested => RunState::Cancelling,
            false if held => RunState::Held,
            false => RunState::Running,
            true if counts.cancelled > 0 => RunState::Cancelled,
            true if counts.failed > 0 => RunState::Failed,
            true => RunState::Succeeded,
        };
        let finished_at = self.record.finished_at.unwrap_or(now.wall.max(created_at));
        self.record.finished_at = self.record.state.is_final().then_some(finished_at);
    }
}
