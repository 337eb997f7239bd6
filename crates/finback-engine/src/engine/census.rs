//! Figures about the engine as a whole.

use super::Engine;
use finback_api::RunSummary;
use finback_core::{AttemptId, AttemptState, Counts, RunId, RunState, Trigger, WorkerId};
use finback_workflow::Workflow;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Census {
    /// For a final state, how many have reached it under this engine; for any other, how many are in it.
    pub runs: BTreeMap<RunState, u64>,
    /// Those that have ended under this engine.
    pub attempts: BTreeMap<AttemptState, u64>,
    /// Only the unfinished ones.
    pub tasks: Counts,
}

pub struct HeldTask {
    pub run: RunId,
    pub workflow: String,
    pub task: Arc<str>,
}

/// The oldest of some runs, in that order.
pub struct Oldest {
    pub runs: Vec<RunSummary>,
    pub total: usize,
}

impl Engine {
    /// A busy one has a task that runs.
    pub fn unfinished_runs(&self, is_busy: bool, most: usize) -> Oldest {
        let records =
            self.runs.values().map(|open| &open.run.record).filter(|record| !record.state.is_final());
        let mut records: Vec<_> =
            records.filter(|it| is_busy == (it.counts.running > 0 && !it.held)).collect();
        records.sort_unstable_by_key(|record| (record.created_at, record.id));
        Oldest {
            runs: records.iter().take(most).map(|record| record.summary()).collect(),
            total: records.len(),
        }
    }

    pub fn census(&self) -> Census {
        let mut census = self.ended.clone();
        for record in
            self.runs.values().map(|open| &open.run.record).filter(|record| !record.state.is_final())
        {
            *census.runs.entry(record.state).or_default() += 1;
            let all = &mut census.tasks;
            let own = record.counts;
            all.waiting = all.waiting.saturating_add(own.waiting);
            all.queued = all.queued.saturating_add(own.queued);
            all.running = all.running.saturating_add(own.running);
        }
        census
    }

    /// The unfinished runs, each with its workflow as it has it.
    pub fn unfinished_workflows(&self) -> Vec<(RunId, Trigger, Arc<Workflow>)> {
        let unfinished = self.runs.values().map(|open| &open.run).filter(|run| !run.record.state.is_final());
        unfinished.map(|run| (run.record.id, run.record.trigger, run.plan.spec.workflow.clone())).collect()
    }

    /// Whether the worker with this id has been given the attempt, and has yet to report on it.
    pub fn is_held_by(&self, worker: WorkerId, attempt: AttemptId) -> bool {
        self.workers.get(&worker).is_some_and(|worker| worker.was_given(attempt))
    }

    pub fn held_tasks(&self, worker: WorkerId) -> impl Iterator<Item = HeldTask> {
        self.workers.get(&worker).into_iter().flat_map(|worker| worker.tasks()).filter_map(|(id, task)| {
            let run = self.run(id).ok().filter(|run| run.has(task))?;
            Some(HeldTask { run: id, workflow: run.record.workflow.clone(), task: run.name_of(task) })
        })
    }
}
