//! The runs in memory: taking them on, following their changes, and letting them go.

use super::{Engine, OpenRun, RunError, move_timer};
use crate::run::{Loss, SLOT_BYTES};
use crate::{Now, Plan, Presence, Run, RunRecord, RunSpec, StoredTasks, TaskId};
use finback_core::{AttemptId, RunId, Trigger, WorkerId};
use finback_wire::ToWorker;
use finback_workflow::expression::Json;
use finback_workflow::{Labels, Workflow};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// What a run is taken to need in memory, beside its workflow and its tasks.
const RUN_BYTES: usize = 4 << 10;
/// Making a run and storing it is taken to cost as much as going through this many bytes, beside its own.
const LAUNCH_EFFORT: usize = 8 << 10;

impl Engine {
    /// Refuses a further run if the open ones take all the memory that they may.
    pub fn check_room(&self) -> Result<(), RunError> {
        if self.memory.is_full() { Err(RunError::Full) } else { Ok(()) }
    }

    /// Takes on a stored run that is not in memory, after the run that called it.
    pub fn adopt(&mut self, run: Run) {
        let id = run.record.id;
        for (task, attempt) in run.outstanding() {
            self.hold(
                attempt.worker,
                AttemptId { run: id, ticket: attempt.ticket },
                task,
                run.plan.settings(task.task),
            );
        }
        self.callers.extend(run.live_calls().map(|(task, child)| (child, (id, task))));
        let fixed_bytes = run_bytes(&run.plan.spec.workflow) + spec_bytes(&run.plan.spec);
        self.memory.enter(id, run.record.parent, fixed_bytes);
        self.spend(fixed_bytes);
        let open = OpenRun {
            run,
            classes: HashMap::new(),
            timer: None,
            changed: false,
            was_open: false,
            family: self.memory.place_of(id).0,
            fixed_bytes,
            grown_bytes: 0,
        };
        assert!(self.runs.insert(id, open).is_none(), "run {id} was adopted twice");
        self.change_run(id, |_| {});
    }

    /// Makes a run, which is stored with whatever caused it.
    pub(super) fn launch(
        &mut self,
        spec: RunSpec,
        trigger: Trigger,
        now: Now,
        amend: impl FnOnce(&mut RunRecord),
    ) -> RunId {
        let id = RunId::from_bits(self.dice.u64(..));
        let mut record = RunRecord::new(id, &spec, trigger, now.wall);
        amend(&mut record);
        let mut run = Run::restore(Arc::new(Plan::new(spec)), record, StoredTasks::default(), now);
        run.is_new = true;
        self.adopt(run);
        self.spend(LAUNCH_EFFORT);
        self.touch_day_of(id);
        id
    }

    /// Lets go of a run that has closed.
    pub(super) fn evict(&mut self, id: RunId) {
        self.withdraw(id);
        self.runs.remove(&id);
        self.memory.leave(id);
        self.backlog.unblock();
    }

    pub fn run(&self, id: RunId) -> Result<&Run, RunError> {
        self.runs.get(&id).map(|open| &open.run).ok_or(RunError::NotOpen)
    }

    pub(super) fn lose(&mut self, worker: WorkerId, id: AttemptId, task: TaskId, loss: Loss, now: Now) {
        self.change_run(id.run, |run| run.lose(task, loss, now));
        if !self.runs[&id.run].run.latest_attempt(task).is_some_and(|attempt| attempt.unsettled) {
            let holder = self.worker(worker);
            let is_reachable = holder.link.is_some() && !holder.is_orphan(id);
            self.unhold(worker, id);
            // A worker that is back in time for `retry --force` must not run the attempt beside its successor.
            if is_reachable {
                self.worker(worker).hold(id, None, None);
                self.send_after_commit(worker, ToWorker::Kill(id));
            }
            self.update_offer(worker);
        }
    }

    /// Every change to a run goes through here, so that it is stored and its tasks, timers and effects are picked up.
    pub(super) fn change_run<T>(&mut self, id: RunId, change: impl FnOnce(&mut Run) -> T) -> T {
        let OpenRun { run, classes, timer, changed, was_open, family, fixed_bytes, grown_bytes } =
            self.runs.get_mut(&id).expect("an open run");
        let outcome = change(run);
        if !std::mem::replace(changed, true) {
            self.changed_runs.push(id);
        }
        move_timer(&mut self.run_timers, id, timer, run.next_alarm().filter(|_| run.record.is_open()));
        if *grown_bytes != run.grown_bytes() {
            *grown_bytes = run.grown_bytes();
            self.memory.resize(id, *fixed_bytes + *grown_bytes);
        }
        for task in std::mem::take(&mut run.newly_queued) {
            let mut find_class = || self.placement.class(id, run.demand(task));
            let class = if run.has_own_demand(task) {
                find_class()
            } else {
                *classes.entry(run.plan.class_key(task.task)).or_insert_with(find_class)
            };
            self.placement.enqueue(class, *family, id, task, run.plan.rank(task.task));
        }
        self.effects.extend(run.effects.drain(..).map(|effect| (id, Some(effect))));
        if !run.steps.is_empty() {
            let place = self.memory.place_of(id);
            for step in std::mem::take(&mut run.steps) {
                self.backlog.push(place, step);
            }
        }
        self.effort += run.effort.take() as u64;
        for state in run.ended_attempts.drain(..) {
            *self.ended.attempts.entry(state).or_default() += 1;
        }
        match (std::mem::replace(was_open, run.record.is_open()), *was_open) {
            (false, true) => self.library.run_opened(&run.record),
            (true, false) => self.effects.push_back((id, None)),
            _ => {}
        }
        outcome
    }

    /// For a change after which the run works out afresh which tasks are queued.
    pub(super) fn replan(&mut self, id: RunId, change: impl FnOnce(&mut Run)) {
        self.withdraw(id);
        self.open_run(id).classes.clear();
        self.change_run(id, change);
    }

    /// Forgets all that the run has asked for.
    fn withdraw(&mut self, id: RunId) {
        self.placement.withdraw(id);
        self.backlog.withdraw(self.memory.place_of(id));
        self.watches.withdraw(id);
    }

    /// Of the workers with these labels, present or not, unless an operator has written them off.
    pub(super) fn worker_names(&self, labels: &Labels) -> Vec<Json> {
        let filter = crate::WorkerFilter { labels: labels.clone(), ..Default::default() };
        let records = self.workers.values().map(|worker| &worker.record);
        let wanted = records
            .filter(|it| !it.revoked && it.presence != Presence::Forgotten && filter.has_labels(&it.profile));
        wanted
            .map(|record| &*record.profile.name)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(Into::into)
            .collect()
    }
}

/// Roughly the memory that any run of the workflow takes. After a restart each has a copy of its own.
pub(super) fn run_bytes(workflow: &Workflow) -> usize {
    RUN_BYTES + workflow.bytes() + workflow.tasks.len() * SLOT_BYTES
}

/// What this run takes beyond that.
pub(super) fn spec_bytes(spec: &RunSpec) -> usize {
    let params: usize = spec.params.iter().map(|(name, value)| name.len() + value.len()).sum();
    params + spec.inputs.len() * SLOT_BYTES
}
