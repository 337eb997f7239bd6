//! Records what really happened, and checks the scheduler's promises against it. This file has those about attempts.

mod cache;
mod events;
mod failures;
mod projects;
mod runs;
mod steering;

pub use events::has_taken_all_events;

use crate::disk::Disk;
use crate::workload::POOL;
use finback_core::{AttemptId, AttemptState, EventId, Exit, RunId};
use finback_engine::store::MemoryRun;
use finback_engine::{Changes, Now, TaskId, Verdict};
use finback_wire::{Assignment, Work};
use finback_workflow::{Fan, Name, Project, TaskIndex, Variables, When};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use steering::Interventions;

/// How often each thing of interest happened, which shows that the faults reach it.
pub type Tally = BTreeMap<&'static str, u64>;

/// An attempt whose process really started.
struct Execution {
    machine: usize,
    task: TaskId,
    project: Project,
    is_in_pool: bool,
    gpus: Option<String>,
    is_alive: bool,
    /// How it ended, unless it still runs or a signal ended it.
    exit: Option<Exit>,
    /// What the tasks that it needs had left when it started, and what it has left.
    above: cache::Results,
    outputs: Variables,
    /// Its agent and keeper were both dead or frozen at some point, which is the stated limit of the promises.
    unsupervised: bool,
    /// Its result may be gone with its keeper or machine, or an operator gave it up.
    may_vanish: bool,
}

#[derive(Default)]
pub struct Checker {
    pub tally: Tally,
    acknowledged: BTreeSet<RunId>,
    /// The events of which a sender has been told.
    answered: BTreeSet<EventId>,
    /// What users have asked for, by the outermost run of each family.
    interventions: BTreeMap<RunId, Interventions>,
    /// For each approval that is given, how many attempts the tasks above it had by then.
    approved_after: BTreeMap<(RunId, TaskId), usize>,
    executions: BTreeMap<AttemptId, Execution>,
    by_task: BTreeMap<(RunId, TaskId), Vec<AttemptId>>,
    calls: BTreeMap<(RunId, TaskId), RunId>,
    final_states: BTreeMap<AttemptId, AttemptState>,
    /// The versions that each run's tasks have had, by the packages asked for.
    pins: BTreeMap<(RunId, Vec<String>), String>,
    /// The hits that have been checked, each with its source.
    hits: BTreeMap<(RunId, TaskId), AttemptId>,
    /// The workflows of which a user has asked to dismiss a run.
    dismissed: BTreeSet<Name>,
}

impl Checker {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn acknowledged(&mut self, run: RunId) {
        self.acknowledged.insert(run);
    }

    /// Checks that the attempt may start now, and records that it has.
    pub fn started(&mut self, machine: usize, assignment: &Assignment, disk: &Disk) {
        if assignment.run == Work::Resolve {
            return self.count("probes");
        }
        let id = assignment.id;
        let name = &assignment.env["FINBACK_TASK"];
        let run = &disk.store.runs[&id.run];
        let stored =
            run.tasks.iter().find(|(_, record)| record.attempts.iter().any(|it| it.ticket == id.ticket));
        let Some((&task, _)) = stored else { panic!("{id} started, but is not on the master's disk") };
        let definition = run.plan.task(task.task);
        let settings = run.plan.settings(task.task);

        for &need in &definition.needs {
            self.check_need(run, need, definition.flow().when, assignment);
        }
        self.check_failure_handler(run, task, name);
        check_inputs(run, assignment);
        let project = &run.record.workflow.project;
        self.check_walls(machine, project, assignment, disk);
        self.check_pin(assignment);
        self.check_rivals(run, disk);
        if definition.action.polls() {
            self.count("looks for a file");
        }
        let earlier = || self.executions_of(id.run, task);
        assert!(
            earlier().all(|earlier| !earlier.is_alive || earlier.unsupervised),
            "{name} started beside an earlier attempt"
        );
        if settings.retries == 0 && !definition.action.polls() {
            let asked = self.interventions_in(id.run, disk).reopenings;
            assert!(earlier().count() <= asked, "{name} has no retries, and started twice");
        }

        let alive =
            || self.executions.iter().filter(|(_, execution)| execution.is_alive && !execution.unsupervised);
        let is_in_pool = settings.pool.is_some();
        let in_pool = alive().filter(|(_, it)| it.is_in_pool && it.project == *project);
        assert!(
            !is_in_pool || in_pool.count() < disk.store.pools[&project.name(POOL)] as usize,
            "{name} overfills its pool"
        );
        let siblings = alive().filter(|(other, it)| {
            other.run == id.run && it.task.task == task.task && !self.final_states.contains_key(other)
        });
        assert!(
            definition.flow().parallel.is_none_or(|limit| siblings.count() < limit as usize),
            "{name} is beyond its `parallel`"
        );
        let gpus = assignment.env.get("CUDA_VISIBLE_DEVICES").filter(|gpus| !gpus.is_empty()).cloned();
        assert_eq!(gpus.is_some(), settings.resources.gpus > 0, "{name} has the wrong number of GPUs");
        assert!(
            gpus.is_none() || alive().all(|(_, it)| it.machine != machine || it.gpus != gpus),
            "{name} shares a GPU"
        );

        self.by_task.entry((id.run, task)).or_default().push(id);
        let execution = Execution {
            machine,
            task,
            project: project.clone(),
            is_in_pool,
            gpus,
            is_alive: true,
            exit: None,
            above: cache::results_above(run, task),
            outputs: Variables::new(),
            unsupervised: false,
            may_vanish: false,
        };
        let earlier_start = self.executions.insert(id, execution);
        assert!(earlier_start.is_none(), "{id} started twice");
        self.count("starts");
        if task.item.is_some() {
            self.count("items");
        }
        if settings.pool.is_some() {
            self.count("starts in a pool");
        }
    }

    fn check_need(&self, run: &MemoryRun, need: TaskIndex, when: When, assignment: &Assignment) {
        let name = &assignment.env["FINBACK_TASK"];
        let needed = run.plan.task(need);
        // A retry makes clean-up due again, even if what followed it is under way.
        if needed.flow().when.cleans_up() {
            return;
        }
        let mut parts = run.tasks.iter().filter(|(task, _)| task.task == need).peekable();
        assert!(
            when != When::Success || parts.peek().is_some(),
            "{name} started before its dependency {}",
            needed.name
        );
        for (&part, record) in
            parts.filter(|(_, record)| record.items.is_none() && !record.is_manual_success())
        {
            let has_succeeded = record.verdict() == Some(Verdict::Succeeded)
                && (record.called.is_some()
                    || record.cached_from().is_some()
                    || self.executions_of(run.record.id, part).any(|it| it.exit == Some(Exit::Code(0))));
            let may_have_failed = when != When::Success
                || run.plan.settings(need).allow_failure
                || record.verdict() == Some(Verdict::Skipped);
            assert!(
                has_succeeded || may_have_failed,
                "{name} started before its dependency {} had succeeded",
                needed.name
            );
            assert!(
                record.attempts.last().is_none_or(|it| it.state.is_final()),
                "{name} started before its dependency {} had ended",
                needed.name
            );
            let is_input = |ticket| {
                assignment
                    .inputs
                    .iter()
                    .any(|input| input.maker.is_some_and(|(_, made_by)| made_by == ticket))
            };
            let has_artifacts = record.source(run.record.id).is_some_and(|source| is_input(source.ticket));
            assert!(
                !has_succeeded || needed.flow().artifacts.is_empty() || has_artifacts,
                "{name} lacks the artifacts of {}",
                needed.name
            );
        }
    }

    /// A probe is no execution, here and in `died`.
    pub fn exited_by_itself(&mut self, id: AttemptId, exit: Exit, outputs: &Variables) {
        if let Some(execution) = self.executions.get_mut(&id) {
            execution.exit = Some(exit);
            execution.outputs = outputs.clone();
        }
    }

    pub fn died(&mut self, id: AttemptId) {
        if let Some(execution) = self.executions.get_mut(&id) {
            execution.is_alive = false;
        }
    }

    pub fn left_unsupervised(&mut self, machine: usize) {
        for execution in self.on(machine).filter(|execution| execution.is_alive) {
            execution.unsupervised = true;
        }
    }

    pub fn results_may_vanish(&mut self, machine: usize) {
        for execution in self.on(machine) {
            execution.may_vanish = true;
        }
    }

    /// Stores the changes, and checks that they match what happened and that no final state changes.
    pub fn commit(&mut self, changes: &Changes, disk: &mut Disk) {
        disk.store.commit(changes);
        self.check_runs(changes, disk);
        self.check_admission(changes, disk);
        self.check_hits(changes, disk);
        for change in &changes.runs {
            let attempts = change.tasks.iter().flat_map(|task| &task.record.attempts);
            for attempt in attempts.filter(|attempt| attempt.state.is_final()) {
                let id = AttemptId { run: change.record.id, ticket: attempt.ticket };
                let execution = self.executions.get(&id);
                let is_stopped =
                    execution.is_none_or(|execution| !execution.is_alive || execution.unsupervised);
                assert!(
                    is_stopped || attempt.unsettled,
                    "{id} is stored as {}, but is running",
                    attempt.state
                );
                let claims_success = attempt.state == AttemptState::Succeeded
                    || attempt.late.as_ref().is_some_and(|late| late.succeeded);
                assert!(
                    !claims_success || execution.is_some_and(|it| it.exit == Some(Exit::Code(0))),
                    "{id} did not succeed"
                );
                match self.final_states.insert(id, attempt.state) {
                    Some(before) => assert_eq!(before, attempt.state, "{id} changed its final state"),
                    None => self.count(attempt.state.as_str()),
                }
            }
        }
    }

    /// Checks, once all has settled, that no run, result or log is lost.
    pub fn audit(&mut self, disk: &Disk, began: Timestamp, now: Now) {
        self.audit_schedule(disk, began);
        self.audit_calls(disk);
        self.audit_failures(disk);
        self.audit_events(disk);
        assert!(
            self.acknowledged.iter().all(|run| disk.store.runs.contains_key(run)),
            "an acknowledged run is lost"
        );
        for run in disk.store.runs.values() {
            assert_eq!(run.load(now).record(), &run.record, "the run reads back as something else");
        }
        let mut late_results = 0;
        for (id, execution) in &self.executions {
            let run = &disk.store.runs[&id.run];
            let mut attempts = run.tasks.get(&execution.task).into_iter().flat_map(|record| &record.attempts);
            let attempt = attempts.find(|attempt| attempt.ticket == id.ticket);
            // A task that is due again on other workers has other items, and a look in vain is no attempt.
            let task = run.plan.task(execution.task.task);
            if attempt.is_none() && (task.flow().fan == Some(Fan::EveryWorker) || task.action.polls()) {
                continue;
            }
            let attempt = attempt.unwrap_or_else(|| panic!("{id} ran, but is not in the history"));
            late_results += u64::from(attempt.late.is_some());
            if !execution.may_vanish {
                let is_recorded = attempt.exit.is_some() || attempt.late.is_some();
                assert!(is_recorded || attempt.fenced, "the result of {id} is lost");
                let stored = disk.logs.get(id).map_or(0, |log| log.synced);
                assert!(
                    attempt.log_bytes.is_none_or(|bytes| bytes == stored),
                    "the log of {id} is incomplete"
                );
            }
        }
        *self.tally.entry("late results").or_default() += late_results;
    }

    fn executions_of(&self, run: RunId, task: TaskId) -> impl Iterator<Item = &Execution> + use<'_> {
        self.by_task.get(&(run, task)).into_iter().flatten().map(|id| &self.executions[id])
    }

    fn on(&mut self, machine: usize) -> impl Iterator<Item = &mut Execution> {
        self.executions.values_mut().filter(move |execution| execution.machine == machine)
    }
}

/// No input is from an attempt that a later one has replaced.
fn check_inputs(run: &MemoryRun, assignment: &Assignment) {
    let tickets: Vec<_> = assignment.inputs.iter().filter_map(|input| Some(input.maker?.1)).collect();
    // A retry makes clean-up due again, even if what followed it is under way.
    if tickets.is_empty() || run.plan.spec.workflow.tasks.iter().any(|task| task.flow().when.cleans_up()) {
        return;
    }
    let mut replaced = run.tasks.values().flat_map(|record| record.attempts.iter().rev().skip(1));
    assert!(!replaced.any(|attempt| tickets.contains(&attempt.ticket)), "{} has stale inputs", assignment.id);
}
