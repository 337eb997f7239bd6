//! What can be read of the engine. It may be ahead of what is stored.

use super::Engine;
use crate::{CommandError, Definition, Inventory, Maintenance, Now, Run, WorkflowState, view};
use finback_api::{MaintenanceStatus, PoolStatus, RunSummary, WorkerStatus};
use finback_core::{AttemptId, AttemptState, Counts, RunId, RunState, SecretString, Trigger, WorkerId};
use finback_workflow::Workflow;
use finback_workflow::alerts::ClusterAlerts;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

const PERIODS_SHOWN: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Census {
    /// For a final state, how many runs have reached it under this engine. For any other, how many are in it.
    pub runs: BTreeMap<RunState, u64>,
    /// The attempts that have ended under this engine.
    pub attempts: BTreeMap<AttemptState, u64>,
    /// The unfinished tasks.
    pub tasks: Counts,
}

pub struct HeldTask {
    pub run: RunId,
    pub workflow: String,
    pub task: Arc<str>,
}

/// A part of a list of runs, oldest first.
pub struct Oldest {
    pub runs: Vec<RunSummary>,
    pub total: usize,
}

impl Engine {
    /// `None` for a run that is finished or unknown, which only the store can tell apart.
    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(id)
    }

    /// The unfinished runs in which a task runs, or else those in which none does.
    pub fn unfinished_runs(&self, is_busy: bool, places: Range<usize>) -> Oldest {
        let mut records: Vec<_> = self.runs.unfinished().map(Run::record).collect();
        records.retain(|record| is_busy == (record.counts.running > 0 && !record.held));
        records.sort_unstable_by_key(|record| (record.created_at, record.id));
        Oldest {
            runs: records.iter().take(places.end).skip(places.start).map(|record| record.summary()).collect(),
            total: records.len(),
        }
    }

    /// The unfinished runs, each with its own version of its workflow.
    pub fn unfinished_workflows(&self) -> Vec<(RunId, Trigger, Arc<Workflow>)> {
        self.runs
            .unfinished()
            .map(|run| (run.record.id, run.record.trigger, run.plan.spec.workflow.clone()))
            .collect()
    }

    pub fn census(&self) -> Census {
        let (runs, attempts) = self.runs.ended();
        let mut census = Census { runs: runs.clone(), attempts: attempts.clone(), tasks: Counts::default() };
        for record in self.runs.unfinished().map(Run::record) {
            *census.runs.entry(record.state).or_default() += 1;
            let all = &mut census.tasks;
            all.waiting = all.waiting.saturating_add(record.counts.waiting);
            all.queued = all.queued.saturating_add(record.counts.queued);
            all.running = all.running.saturating_add(record.counts.running);
        }
        census
    }

    /// Roughly what the open runs take.
    pub fn memory_bytes(&self) -> usize {
        self.runs.memory().bytes()
    }

    pub fn workers(&self, now: Now) -> Vec<WorkerStatus> {
        self.fleet.all().filter(|worker| worker.is_listed(now)).map(view::worker_status).collect()
    }

    /// What explains why this run or its tasks are queued.
    pub fn cluster(&self, run: RunId, now: Now) -> view::Cluster {
        let holdup = self.runs.get(run).and_then(|it| self.runs.admission.holdup(run, &it.plan.spec));
        view::Cluster::new(self.fleet.all().filter(|worker| worker.is_listed(now)), self.pools(), holdup)
    }

    /// Whether the worker has been given the attempt, and has yet to report on it.
    pub fn is_held_by(&self, worker: WorkerId, attempt: AttemptId) -> bool {
        self.fleet.get(worker).is_some_and(|worker| worker.was_given(attempt))
    }

    pub fn held_tasks(&self, worker: WorkerId) -> impl Iterator<Item = HeldTask> {
        let tasks = self.fleet.get(worker).into_iter().flat_map(|worker| worker.tasks());
        tasks.filter_map(|(id, task)| {
            let run = self.runs.get(id).filter(|run| run.has(task))?;
            Some(HeldTask { run: id, workflow: run.record.workflow.clone(), task: run.name_of(task) })
        })
    }

    pub fn workflows(&self) -> Vec<WorkflowState> {
        self.registry.all().filter_map(|definition| self.state_of(definition)).collect()
    }

    pub fn workflow(&self, name: &str) -> Result<WorkflowState, CommandError> {
        let mut state = self.state_of(self.registry.find(name)?).expect("each stored workflow has a record");
        for start in self.periods.starts(name).rev().take(PERIODS_SHOWN) {
            let question = self.period_question(&(name.to_owned(), start));
            let holdup =
                question.and_then(|it| self.holdup(&it.timetable, &it.times)).map(|holdup| holdup.text);
            state
                .periods
                .push((start, holdup.or(self.maintenance.as_ref().map(|_| "the end of maintenance".into()))));
        }
        Ok(state)
    }

    fn state_of(&self, definition: &Definition) -> Option<WorkflowState> {
        let name = &definition.workflow.name;
        let triggers = definition.workflow.triggers.iter();
        Some(WorkflowState {
            record: self.schedules.record(name)?.clone(),
            definition: definition.clone(),
            timetable: self.registry.timetable(name)?,
            runs_queued: self.runs.admission.counts(name).1,
            events_waiting: self.events.waiting(name),
            watchers: triggers
                .map(|trigger| self.file_watches.watchers(name, trigger, &self.fleet))
                .collect(),
            periods: Vec::new(),
            periods_waiting: self.periods.starts(name).count(),
        })
    }

    /// The latest version of a stored workflow. Unlike [`workflow`](Self::workflow), it is quick for any name.
    pub fn definition(&self, name: &str) -> Option<&Definition> {
        self.registry.get(name)
    }

    pub fn maintenance(&self) -> MaintenanceStatus {
        let mut status =
            MaintenanceStatus { events_waiting: self.events.total(), ..MaintenanceStatus::default() };
        if let Some(Maintenance { since, by, note }) = self.maintenance.clone() {
            status = MaintenanceStatus { since: Some(since), by, note, ..status };
        }
        for run in self.runs.unfinished() {
            match run.record.state {
                RunState::Queued => status.runs_queued += 1,
                _ if run.plan.spec.backfill().is_some() => {}
                _ => status.runs_under_way += 1,
            }
        }
        status
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.maintenance.is_some()
    }

    /// Whether the run has failed, and is neither cleared nor dismissed.
    pub fn is_failing(&self, run: RunId) -> bool {
        self.failures.contains(run)
    }

    pub fn is_paused(&self, name: &str) -> bool {
        self.schedules.is_paused(name)
    }

    pub fn pools(&self) -> Vec<PoolStatus> {
        self.runs.placement.pools()
    }

    pub fn secrets(&self) -> &BTreeMap<String, SecretString> {
        &self.secrets.values
    }

    pub fn cluster_alerts(&self) -> &ClusterAlerts {
        self.alerts.cluster()
    }

    /// A copy of all that a workflow may need.
    pub fn inventory(&self) -> Inventory {
        Inventory {
            workflows: self
                .registry
                .all()
                .map(|it| (it.workflow.name.clone(), it.workflow.clone()))
                .collect(),
            secrets: self.secrets.values.keys().cloned().collect(),
            pools: self.pools().into_iter().map(|pool| pool.name).collect(),
            workers: self.fleet.all().map(|worker| worker.record.profile.clone()).collect(),
            has_mail_server: self.alerts.cluster().smtp.is_some(),
            ..Inventory::default()
        }
    }
}
