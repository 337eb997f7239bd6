//! What can be read of the engine. It may be ahead of what is stored.

use super::Engine;
use crate::{
    CommandError, Definition, Inventory, Maintenance, Network, Now, Projects, Provenance, Run, WorkflowState,
    view,
};
use finback_api::{MaintenanceStatus, PoolStatus, RunSummary, WorkerStatus};
use finback_core::{AttemptId, AttemptState, Counts, RunId, RunState, SecretString, Trigger, WorkerId};
use finback_workflow::alerts::ClusterAlerts;
use finback_workflow::{Name, Project, Workflow};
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
    pub fn unfinished_runs(&self, project: &Project, is_busy: bool, places: Range<usize>) -> Oldest {
        let mut records: Vec<_> = self.runs.unfinished().map(Run::record).collect();
        records.retain(|record| record.workflow.project == *project);
        records.retain(|record| is_busy == (record.counts.running > 0 && !record.held));
        records.sort_unstable_by_key(|record| (record.created_at, record.id));
        Oldest {
            runs: records.iter().take(places.end).skip(places.start).map(|record| record.summary()).collect(),
            total: records.len(),
        }
    }

    /// The unfinished runs, each with its own version of its workflow.
    pub fn unfinished_workflows(&self, project: &Project) -> Vec<(RunId, Trigger, Arc<Workflow>)> {
        self.runs
            .unfinished()
            .filter(|run| run.project() == project)
            .map(|run| (run.record.id, run.record.trigger, run.plan.spec.workflow.clone()))
            .collect()
    }

    /// Of one project, or of all.
    pub fn census(&self, project: Option<&Project>) -> Census {
        let counts = |name: &Project| project.is_none_or(|wanted| wanted == name);
        let mut census = Census::default();
        for (_, ended) in self.runs.ended().iter().filter(|(name, _)| counts(name)) {
            for (&state, count) in &ended.runs {
                *census.runs.entry(state).or_default() += count;
            }
            for (&state, count) in &ended.attempts {
                *census.attempts.entry(state).or_default() += count;
            }
        }
        for record in self.runs.unfinished().filter(|run| counts(run.project())).map(Run::record) {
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

    /// The workers that serve the project, or all.
    pub fn workers(&self, project: Option<&Project>, now: Now) -> Vec<WorkerStatus> {
        let listed = self.fleet.all().filter(|worker| worker.is_listed(now));
        let Some(project) = project else { return listed.map(view::worker_status).collect() };
        let serving = listed.filter(|worker| worker.record.projects.includes(project));
        serving.map(|worker| view::worker_status_in(worker, project)).collect()
    }

    /// What explains why this run of the project, or its tasks, are queued.
    pub fn cluster(&self, project: &Project, run: RunId, now: Now) -> view::Cluster {
        let holdup = self.runs.get(run).and_then(|it| self.runs.admission.holdup(run, &it.plan.spec));
        let workers = self.fleet.all().filter(|it| it.is_listed(now) && it.record.projects.includes(project));
        view::Cluster::new(workers, self.pools(project), self.runs.placement.reached_cap(project), holdup)
    }

    pub fn projects(&self) -> &Projects {
        &self.projects
    }

    /// How many of the project's tasks are on workers.
    pub fn tasks_on_workers(&self, project: &Project) -> u32 {
        self.runs.placement.used_by(project)
    }

    /// Whether the worker has been given the attempt, and has yet to report on it.
    pub fn is_held_by(&self, worker: WorkerId, attempt: AttemptId) -> bool {
        self.fleet.get(worker).is_some_and(|worker| worker.was_given(attempt))
    }

    pub fn held_tasks(&self, project: &Project, worker: WorkerId) -> impl Iterator<Item = HeldTask> {
        let tasks = self.fleet.get(worker).into_iter().flat_map(|worker| worker.tasks());
        tasks.filter_map(move |(id, task)| {
            let run = self.runs.get(id).filter(|run| run.has(task) && run.project() == project)?;
            Some(HeldTask { run: id, workflow: run.record.workflow.to_string(), task: run.name_of(task) })
        })
    }

    pub fn workflows(&self, project: &Project) -> Vec<WorkflowState> {
        self.registry.of_project(project).filter_map(|definition| self.state_of(definition)).collect()
    }

    pub fn workflow(&self, name: &Name) -> Result<WorkflowState, CommandError> {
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
            triggers_off: self.projects.has_triggers_off(&name.project),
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
    pub fn definition(&self, name: &Name) -> Option<&Definition> {
        self.registry.get(name)
    }

    /// Its counts are those of one project, or of all.
    pub fn maintenance(&self, project: Option<&Project>) -> MaintenanceStatus {
        let counts = |name: &Project| project.is_none_or(|wanted| wanted == name);
        let mut status =
            MaintenanceStatus { events_waiting: self.events.total(counts), ..MaintenanceStatus::default() };
        if let Some(Maintenance { since, by, note }) = self.maintenance.clone() {
            status = MaintenanceStatus { since: Some(since), by, note, ..status };
        }
        for run in self.runs.unfinished().filter(|run| counts(run.project())) {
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

    pub fn provenance(&self, name: &Name) -> Option<&Provenance> {
        self.schedules.record(name)?.provenance.as_ref()
    }

    pub fn is_paused(&self, name: &Name) -> bool {
        self.schedules.is_paused(name)
    }

    pub fn pools(&self, project: &Project) -> Vec<PoolStatus> {
        self.runs.placement.pools(project)
    }

    pub fn secrets(&self, project: &Project) -> &BTreeMap<String, SecretString> {
        &self.secrets.of(project).values
    }

    pub fn alerts(&self, project: &Project) -> &ClusterAlerts {
        self.alerts.of(project)
    }

    /// A copy of all that a workflow of the project may need.
    pub fn inventory(&self, project: &Project) -> Inventory {
        let shared = self.projects.shared_with(project).filter_map(|name| self.registry.get(&name));
        let workers = self.fleet.all().filter(|worker| worker.record.projects.includes(project));
        Inventory {
            project: project.clone(),
            workflows: self.registry.of_project(project).chain(shared).map(by_name).collect(),
            secrets: self.secrets(project).keys().cloned().collect(),
            pools: self.pools(project).into_iter().map(|pool| pool.name).collect(),
            workers: workers.map(|it| (it.record.profile.clone(), it.clearances.clone())).collect(),
            has_mail_server: self.alerts.of(project).smtp.is_some(),
            ..Inventory::default()
        }
    }

    pub fn network(&self) -> Network {
        Network { workflows: self.registry.all().map(by_name).collect(), projects: self.projects.clone() }
    }

    /// The project's workflows that were last applied from in or below one of these folders.
    pub fn applied_from(&self, project: &Project, folders: &[Provenance]) -> Vec<Definition> {
        let is_within = |definition: &&Definition| {
            let provenance = self.provenance(&definition.workflow.name);
            provenance.is_some_and(|file| folders.iter().any(|folder| file.is_within(folder)))
        };
        self.registry.of_project(project).filter(is_within).cloned().collect()
    }
}

fn by_name(definition: &Definition) -> (Name, Arc<Workflow>) {
    (definition.workflow.name.clone(), definition.workflow.clone())
}
