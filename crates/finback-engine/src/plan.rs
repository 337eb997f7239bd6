use crate::RunSpec;
use crate::placement::Filter;
use finback_workflow::{Graph, Settings, Task, TaskIndex};
use std::collections::BTreeSet;

/// A run's definition with what follows from it. It never changes, so the engine and readers share it.
#[derive(Debug)]
pub struct Plan {
    pub spec: RunSpec,
    pub(crate) graph: Graph,
    /// The number of tasks on the longest path below each task.
    ranks: Vec<u32>,
    /// For each task, how far from the top it is, if it or a task above it has artifacts.
    artifact_depths: Vec<Option<u32>>,
    /// Under `same_worker`, the workers that can take every task.
    pub(crate) common_filter: Option<Filter>,
}

impl Plan {
    pub fn new(spec: RunSpec) -> Self {
        let workflow = &spec.workflow;
        let graph = Graph::new(&workflow.tasks);
        let mut ranks = vec![0; workflow.tasks.len()];
        for &task in graph.order().iter().rev() {
            ranks[task.get()] =
                graph.dependants(task).iter().map(|next| ranks[next.get()] + 1).max().unwrap_or(0);
        }

        let mut artifact_depths = Vec::new();
        if spec.dir.is_none() && workflow.tasks.iter().any(Task::may_have_artifacts) {
            artifact_depths.resize(workflow.tasks.len(), None);
            for &index in graph.order() {
                let task = workflow.task(index);
                let below_needs = task
                    .needs
                    .iter()
                    .filter_map(|need| artifact_depths[need.get()])
                    .max()
                    .map(|depth| depth + 1);
                artifact_depths[index.get()] = below_needs.or(task.may_have_artifacts().then_some(0));
            }
        }

        let on_workers = || {
            let used: BTreeSet<_> = workflow
                .tasks
                .iter()
                .filter(|task| task.action.needs_worker())
                .map(|task| task.settings)
                .collect();
            used.into_iter().map(|settings| Filter::of(&workflow.settings[settings as usize]))
        };
        let common_filter = workflow.same_worker.then(|| on_workers().fold(Filter::default(), Filter::and));
        Self { spec, graph, ranks, artifact_depths, common_filter }
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn task(&self, task: TaskIndex) -> &Task {
        self.spec.workflow.task(task)
    }

    pub fn settings(&self, task: TaskIndex) -> &Settings {
        self.spec.workflow.settings_of(task)
    }

    /// Tasks with a higher rank go first, which keeps the longest path moving.
    pub(crate) fn rank(&self, task: TaskIndex) -> u32 {
        self.ranks[task.get()]
    }

    /// Whether a later task may get what this one has.
    pub(crate) fn passes_artifacts_on(&self, task: TaskIndex) -> bool {
        self.spec.dir.is_none()
            && self.task(task).may_have_artifacts()
            && !self.graph.dependants(task).is_empty()
    }

    /// The tasks whose artifacts this one gets, each after those above it.
    pub(crate) fn artifact_sources(&self, task: TaskIndex) -> Vec<TaskIndex> {
        if self.artifact_depths.is_empty() {
            return Vec::new();
        }
        let chosen = self.task(task).flow().artifacts_from.as_deref();
        let (mut open, mut found) = (chosen.unwrap_or(&self.task(task).needs).to_vec(), BTreeSet::new());
        while let Some(next) = open.pop() {
            if self.artifact_depths[next.get()].is_some_and(|depth| found.insert((depth, next)))
                && chosen.is_none()
            {
                open.extend(&self.task(next).needs);
            }
        }
        found.into_iter().map(|(_, source)| source).collect()
    }
}
