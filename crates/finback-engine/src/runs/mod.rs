//! The runs in memory: making them, following their changes, and letting them go.

pub mod admission;
pub mod backlog;
pub mod budget;
mod index;
pub mod memory;
mod turns;

use crate::clock::Timers;
use crate::day::{DayAnswer, Watches};
use crate::pace::{Pace, WorkflowPaces};
use crate::placement::{ClassId, Placement};
use crate::plan::ClassKey;
use crate::run::{Effect, NODE_BYTES, Output};
use crate::{Cause, EventRecord, Queueing};
use crate::{CommandError, Now, Plan, Run, RunChange, RunRecord, RunSpec, SpecChange, StoredTasks, TaskId};
use admission::Admission;
use backlog::{Backlog, Expansion, Step, Turn};
use budget::{Budget, STEP_EFFORT};
use finback_core::time::Tick;
use finback_core::{AttemptState, RunId, RunState, Trigger};
use finback_workflow::{Name, Project, Workflow};
use index::RunIndex;
use jiff::Timestamp;
use memory::{Capacity, FamilyId, Memory};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// What a run is taken to need in memory, beside its workflow and its tasks.
const RUN_BYTES: usize = 4 << 10;
/// Making a run and storing it is taken to cost as much as going through this many bytes, beside its own.
const LAUNCH_EFFORT: usize = 24 << 10;

pub struct Runs {
    /// The runs' queued tasks, and the workers and pools that they wait for.
    pub placement: Placement,
    /// The runs' tasks that wait for other runs.
    pub watches: Watches,
    pub budget: Budget,
    pub admission: Admission,
    open: HashMap<RunId, OpenRun>,
    index: RunIndex,
    memory: Memory,
    backlog: Backlog,
    paces: WorkflowPaces,
    timers: Timers<RunId>,
    effects: VecDeque<(RunId, Effect)>,
    changed: Vec<RunId>,
    ended: BTreeMap<Project, Ended>,
    ids: fastrand::Rng,
}

/// How many runs and attempts have ended in each state under this engine.
#[derive(Default)]
pub struct Ended {
    pub runs: BTreeMap<RunState, u64>,
    pub attempts: BTreeMap<AttemptState, u64>,
}

struct OpenRun {
    run: Run,
    /// The placement class for each of the workflow's settings, once a task has needed it.
    classes: HashMap<ClassKey, ClassId>,
    is_changed: bool,
    was_open: bool,
    family: FamilyId,
    /// Roughly the memory that the run's spec calls for.
    fixed_bytes: usize,
    /// How far beyond that the run was last seen to have grown.
    grown_bytes: usize,
}

/// What has led to a run.
pub struct Origin<'a> {
    pub trigger: Trigger,
    pub id: Option<RunId>,
    pub parent: Option<RunId>,
    pub key: Option<String>,
    pub by: Option<String>,
    /// The index of the schedule.
    pub schedule: usize,
    pub event: Option<&'a EventRecord>,
    pub queueing: Queueing,
    pub no_downstream: bool,
    /// It may have run before a restore, and waits for a release.
    pub held: bool,
}

impl From<Trigger> for Origin<'_> {
    fn from(trigger: Trigger) -> Self {
        Self {
            trigger,
            id: None,
            parent: None,
            key: None,
            by: None,
            schedule: 0,
            event: None,
            queueing: Queueing::NewWork,
            no_downstream: false,
            held: false,
        }
    }
}

impl std::ops::Index<RunId> for Runs {
    type Output = Run;

    fn index(&self, id: RunId) -> &Run {
        self.get(id).expect("a run stays in memory while anything refers to it")
    }
}

impl Runs {
    pub fn new(capacity: Capacity, seed: u64) -> Self {
        Self {
            placement: Placement::default(),
            watches: Watches::default(),
            budget: Budget::new(capacity.effort),
            open: HashMap::new(),
            admission: Admission::default(),
            index: RunIndex::default(),
            memory: Memory::new(capacity),
            backlog: Backlog::default(),
            paces: WorkflowPaces::default(),
            timers: Timers::new(),
            effects: VecDeque::new(),
            changed: Vec::new(),
            ended: BTreeMap::new(),
            ids: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn get(&self, id: RunId) -> Option<&Run> {
        self.open.get(&id).map(|open| &open.run)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Run> {
        self.open.values().map(|open| &open.run).filter(|run| !run.record.state.is_final())
    }

    /// The open runs that a firing of this workflow would overlap.
    pub fn of_workflow(&self, name: &Name) -> impl Iterator<Item = &Run> + use<'_> {
        self.index.overlapping(name).map(|id| &self[id])
    }

    /// An open run or backfill of the workflow that has yet to finish its work for one of these times.
    pub fn unfinished_within(&self, name: &Name, times: &Range<Timestamp>) -> Option<&Run> {
        let mut backfills = self.index.backfills(name).map(|id| &self[id]);
        backfills
            .find(|run| run.has_yet_to_fill(times))
            .or_else(|| self.get(self.index.first_within(name, times)?))
    }

    /// How quick the run's next task is likely to be.
    pub fn pace(&self, id: RunId) -> Pace {
        let run = &self[id];
        self.paces.of_run(&run.record.workflow, run.pace)
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Refuses a further run if the open ones take all the memory that they may.
    pub fn check_room(&self) -> Result<(), CommandError> {
        if self.memory.is_full() { Err(CommandError::Full) } else { Ok(()) }
    }

    pub fn ended(&self) -> &BTreeMap<Project, Ended> {
        &self.ended
    }

    /// The one place where a run is made. It must be stored, and then adopted.
    pub fn create(&mut self, plan: Arc<Plan>, origin: Origin, now: Now) -> Run {
        let Origin { trigger, id, parent, key, by, schedule, event, queueing, no_downstream, held } = origin;
        let id = id.unwrap_or_else(|| RunId::from_bits(self.ids.u64(..)));
        let mut record = RunRecord {
            parent,
            key,
            by,
            schedule,
            held,
            ..RunRecord::new(id, &plan.spec, trigger, now.wall)
        };
        record.no_downstream |= no_downstream;
        record.queued = self.admission.must_queue(&plan.spec, queueing).then_some(queueing);
        record.event = event.map(|event| event.id);
        if let Some(&Cause::Success { run, .. }) = event.map(|event| &event.cause) {
            record.source = Some(run);
        }
        Run::restore(plan, record, StoredTasks::default(), now)
    }

    /// Makes a run that is stored in the same commit as its cause.
    pub fn launch(&mut self, spec: RunSpec, origin: Origin, now: Now) -> RunId {
        let mut run = self.create(Arc::new(Plan::new(spec)), origin, now);
        let id = run.record.id;
        run.store_spec(SpecChange::New);
        self.adopt(run);
        self.budget.spend(LAUNCH_EFFORT);
        self.touch_day_of(id);
        id
    }

    /// Takes a run into memory, after the run that called it.
    pub fn adopt(&mut self, run: Run) {
        let id = run.record.id;
        let fixed_bytes = run.plan.bytes();
        self.memory.enter(id, run.record.parent, fixed_bytes);
        self.budget.spend(fixed_bytes);
        let open = OpenRun {
            run,
            classes: HashMap::new(),
            is_changed: false,
            was_open: false,
            family: self.memory.place_of(id).0,
            fixed_bytes,
            grown_bytes: 0,
        };
        assert!(self.open.insert(id, open).is_none(), "run {id} was adopted twice");
        self.change(id, |_| {});
    }

    /// Counts the memory of a called run that is about to be loaded.
    pub fn reserve(&mut self, id: RunId, caller: RunId, bytes: usize) {
        self.memory.enter(id, Some(caller), bytes);
    }

    /// Undoes [`reserve`](Self::reserve), unless the run has arrived.
    pub fn unreserve(&mut self, id: RunId) {
        if !self.open.contains_key(&id) {
            self.memory.leave(id);
            self.backlog.unblock();
        }
    }

    /// Every change to a run goes through here, so that it is stored, and what the run asks for is picked up.
    pub fn change<T>(&mut self, id: RunId, change: impl FnOnce(&mut Run) -> T) -> T {
        let open = self.open.get_mut(&id).expect("a run in memory");
        let run = &mut open.run;
        let outcome = change(run);
        if !open.is_changed {
            open.is_changed = true;
            self.changed.push(id);
        }
        self.timers.set(id, run.next_timer().filter(|_| run.record.is_open()));
        if open.grown_bytes != run.grown_bytes() {
            open.grown_bytes = run.grown_bytes();
            self.memory.resize(id, open.fixed_bytes + open.grown_bytes);
        }
        self.budget.spend(run.effort.take());

        let Output { queued, effects, steps, ended_attempts } = run.take_output();
        for task in queued {
            let mut find_class = || self.placement.class(id, run.demand(task));
            let class = if run.has_own_demand(task) {
                find_class()
            } else {
                *open.classes.entry(run.plan.class_key(task.task)).or_insert_with(find_class)
            };
            self.placement.enqueue(class, open.family, id, task, run.plan.rank(task.task));
        }
        self.effects.extend(effects.into_iter().map(|effect| (id, effect)));
        for step in steps {
            self.backlog.push(self.memory.place_of(id), step);
        }
        for state in ended_attempts {
            *self.ended.entry(run.project().clone()).or_default().attempts.entry(state).or_default() += 1;
        }

        match (self.admission.has(id), run.record.is_active()) {
            (false, true) => {
                self.admission.enter(id, &run.plan.spec, run.record.queued);
                self.memory.set_queued(id, run.record.queued.is_some());
                if run.record.queued.is_some() {
                    self.backlog.unblock();
                }
            }
            (true, true) => {}
            (_, false) => {
                self.admission.leave(id);
                run.record.queued = None;
            }
        }
        match (open.was_open, run.record.is_open()) {
            (false, true) => self.index.insert(run),
            (true, false) => {
                self.index.remove(run);
                self.effects.push_back((id, Effect::Closed));
            }
            _ => {}
        }
        open.was_open = run.record.is_open();
        outcome
    }

    /// Makes a change after which the run works out afresh all that it asks for.
    pub fn replan(&mut self, id: RunId, change: impl FnOnce(&mut Run)) {
        self.withdraw(id);
        self.steer(id, change);
    }

    /// Makes a change for a person, whose reply must say why the run has failed if this ends it.
    pub fn steer(&mut self, id: RunId, change: impl FnOnce(&mut Run)) {
        self.change(id, |run| {
            change(run);
            note_failure(run);
        });
    }

    /// Counts the effort that reading the run has cost, as evaluating its expressions does.
    pub fn charge(&mut self, id: RunId) {
        let effort = self[id].effort.take();
        self.budget.spend(effort);
    }

    pub fn next_effect(&mut self) -> Option<(RunId, Effect)> {
        self.effects.pop_front()
    }

    /// Notes a run's end for lists, for metrics and for the tasks that wait for it.
    pub fn note_end(&mut self, id: RunId) {
        let run = &self.open[&id].run;
        self.paces.note(&run.record.workflow, run.pace);
        *self.ended.entry(run.project().clone()).or_default().runs.entry(run.record.state).or_default() += 1;
        self.change(id, note_failure);
        self.touch_day_of(id);
    }

    pub fn next_timer(&self) -> Option<Tick> {
        self.timers.next()
    }

    /// Fires some timers of the run that has been due for longest. False if none is due.
    pub fn fire_timers(&mut self, now: Now) -> bool {
        let Some(id) = self.timers.first_due(now) else { return false };
        let count = self.change(id, |run| run.fire_timers(now));
        self.budget.spend(count * STEP_EFFORT);
        if self.change(id, |run| run.take_requeue(now)) {
            self.replan(id, |run| run.requeue(now));
        }
        true
    }

    pub fn has_steps(&self) -> bool {
        self.backlog.has_turns()
    }

    pub fn next_step(&mut self) -> Option<Turn> {
        self.backlog.next(&mut self.memory)
    }

    /// Returns an expansion to the backlog, since it needs more memory than there was room for.
    pub fn put_back(&mut self, id: RunId, expansion: Expansion) {
        self.backlog.put_back(self.memory.place_of(id), expansion);
    }

    /// Lets the next item of a task start its call ahead of others, since the task has no run under way.
    pub fn promote(&mut self, id: RunId, task: TaskId) {
        self.backlog.promote(self.memory.place_of(id), task.task);
    }

    /// A worker has stopped watching for the file of this task, whose run may have ended long ago.
    pub fn end_watch(&mut self, id: RunId, task: TaskId) {
        if self.open.contains_key(&id) {
            self.backlog.push(self.memory.place_of(id), Step::EndWatch(task));
        }
    }

    /// Tells the tasks that wait for a day what the store knows of it.
    pub fn settle_day(&mut self, answer: DayAnswer) {
        for (run, task, finding) in self.watches.settle(answer) {
            self.backlog.push(self.memory.place_of(run), Step::Settle(task, finding));
        }
    }

    /// The workflow has another schedule, or none, so the tasks that wait for it may now mean another day.
    pub fn await_days_anew(&mut self, workflow: &Name) {
        for (run, task) in self.watches.take_waiters(workflow) {
            self.backlog.push(self.memory.place_of(run), Step::WaitForRun(task));
        }
    }

    /// Hands over what must be stored, and lets go of the runs that have closed.
    pub fn take_changes(&mut self) -> Vec<Arc<RunChange>> {
        let mut changes = Vec::with_capacity(self.changed.len());
        for id in std::mem::take(&mut self.changed) {
            let open = self.open.get_mut(&id).expect("a changed run is in memory");
            open.is_changed = false;
            note_failure(&mut open.run);
            changes.push(Arc::new(open.run.take_change()));
            if !open.run.record.is_open() {
                self.withdraw(id);
                self.open.remove(&id);
                self.unreserve(id);
            }
        }
        changes
    }

    /// Has the tasks that wait for this run's day look again, since the run has begun or ended.
    fn touch_day_of(&mut self, id: RunId) {
        let spec = &self.open[&id].run.plan.spec;
        if spec.version.is_some() {
            self.watches.touch(&spec.workflow.name, spec.due.date..=spec.due.date);
        }
    }

    /// Forgets all that the run has asked for.
    fn withdraw(&mut self, id: RunId) {
        self.placement.withdraw(id);
        self.backlog.withdraw(self.memory.place_of(id));
        self.watches.withdraw(id);
        if let Some(open) = self.open.get_mut(&id) {
            open.classes.clear();
        }
    }
}

/// Keeps what lists say of a run that has ended in step with its tasks, which a late result or a mark may yet change.
fn note_failure(run: &mut Run) {
    if run.record.state.is_final() {
        run.record.failure = crate::view::failure_record(run);
    }
}

/// Roughly the memory that any run of the workflow takes. After a restart each has a copy of its own.
pub fn run_bytes(workflow: &Workflow) -> usize {
    RUN_BYTES + workflow.bytes() + workflow.tasks.len() * NODE_BYTES
}

/// What a run takes beyond that, for its parameters and inputs.
pub fn spec_bytes(spec: &RunSpec) -> usize {
    let params: usize = spec.params.iter().map(|(name, value)| name.len() + value.len()).sum();
    params + spec.inputs.len() * NODE_BYTES
}
