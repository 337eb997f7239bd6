//! What really happened, and the promises that are checked against it.

use crate::disk::Disk;
use finback_engine::{Changes, Now, Verdict};
use finback_protocol::api::AttemptState;
use finback_protocol::wire::{Assignment, Exit};
use finback_protocol::{AttemptId, RunId};
use std::collections::{BTreeMap, BTreeSet};

/// How often each thing of interest happened, which shows that the faults reach it.
pub type Tally = BTreeMap<&'static str, u64>;

struct Execution {
    machine: usize,
    task: String,
    is_alive: bool,
    /// Set if it ended by itself.
    exit: Option<Exit>,
    /// Its agent and keeper were both dead or frozen at some point, which is the stated limit of the promises.
    unsupervised: bool,
    /// Its result may be gone with its keeper or machine, or an operator gave it up.
    may_vanish: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub tally: Tally,
    acknowledged: BTreeSet<RunId>,
    retries_asked: BTreeMap<RunId, usize>,
    executions: BTreeMap<AttemptId, Execution>,
    by_task: BTreeMap<(RunId, String), Vec<AttemptId>>,
    final_states: BTreeMap<AttemptId, AttemptState>,
}

impl Ledger {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn acknowledged(&mut self, run: RunId) {
        self.acknowledged.insert(run);
    }

    pub fn retry_asked(&mut self, run: RunId) {
        *self.retries_asked.entry(run).or_default() += 1;
    }

    pub fn started(&mut self, machine: usize, assignment: &Assignment, disk: &Disk) {
        let (id, name) = (assignment.id, assignment.env["FINBACK_TASK"].clone());
        let run = &disk.runs[&id.run];
        let workflow = &run.plan.spec.workflow;
        let task =
            workflow.indices().find(|&task| *workflow.task(task).name == name).expect("a task of the run");
        let attempts = run.tasks.get(&name).into_iter().flat_map(|record| &record.attempts);
        assert!(
            attempts.into_iter().any(|attempt| attempt.ticket == id.ticket),
            "{id} started, but is not on the master's disk"
        );

        for need in workflow.task(task).needs.iter().map(|&need| workflow.task(need).name.to_string()) {
            let is_stored =
                run.tasks.get(&need).is_some_and(|record| record.verdict == Some(Verdict::Succeeded));
            let is_true =
                self.executions_of(id.run, &need).any(|execution| execution.exit == Some(Exit::Code(0)));
            assert!(is_stored && is_true, "{name} started before its dependency {need} had succeeded");
        }
        let earlier = || self.executions_of(id.run, &name);
        assert!(
            earlier().all(|earlier| !earlier.is_alive || earlier.unsupervised),
            "{name} started beside an earlier attempt"
        );
        if workflow.settings_of(task).retries == 0 {
            assert!(
                earlier().count() <= self.retries_asked.get(&id.run).copied().unwrap_or(0),
                "{name} has no retries, and started twice"
            );
        }

        self.by_task.entry((id.run, name.clone())).or_default().push(id);
        let execution = Execution {
            machine,
            task: name,
            is_alive: true,
            exit: None,
            unsupervised: false,
            may_vanish: false,
        };
        assert!(self.executions.insert(id, execution).is_none(), "{id} started twice");
        self.count("starts");
    }

    pub fn exited_by_itself(&mut self, id: AttemptId, exit: Exit) {
        self.execution(id).exit = Some(exit);
    }

    pub fn died(&mut self, id: AttemptId) {
        self.execution(id).is_alive = false;
    }

    pub fn left_unsupervised(&mut self, machine: usize) {
        self.on(machine)
            .filter(|execution| execution.is_alive)
            .for_each(|execution| execution.unsupervised = true);
    }

    pub fn results_may_vanish(&mut self, machine: usize) {
        self.on(machine).for_each(|execution| execution.may_vanish = true);
    }

    /// What is stored must match what happened, and once final must stay so.
    pub fn committed(&mut self, changes: &Changes) {
        for change in &changes.runs {
            for attempt in change
                .tasks
                .iter()
                .flat_map(|(_, record)| &record.attempts)
                .filter(|attempt| attempt.state.is_final())
            {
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

    pub fn audit(&mut self, disk: &Disk, now: Now) {
        assert!(
            self.acknowledged.iter().all(|run| disk.runs.contains_key(run)),
            "an acknowledged run is lost"
        );
        for run in disk.runs.values() {
            assert_eq!(run.load(now).record(), &run.record, "the run reads back as something else");
        }
        let mut late_results = 0;
        for (id, execution) in &self.executions {
            let attempts = &disk.runs[&id.run].tasks[&execution.task].attempts;
            let attempt = attempts.iter().find(|attempt| attempt.ticket == id.ticket);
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

    fn execution(&mut self, id: AttemptId) -> &mut Execution {
        self.executions.get_mut(&id).expect("an attempt that started")
    }

    fn executions_of(&self, run: RunId, task: &str) -> impl Iterator<Item = &Execution> + use<'_> {
        self.by_task.get(&(run, task.to_owned())).into_iter().flatten().map(|id| &self.executions[id])
    }

    fn on(&mut self, machine: usize) -> impl Iterator<Item = &mut Execution> {
        self.executions.values_mut().filter(move |execution| execution.machine == machine)
    }
}
