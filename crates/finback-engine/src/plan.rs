//! A run's spec, with its graph and all else that follows from it.

mod lineage;

pub(crate) use lineage::{Lineage, NodeId, Walk};

use crate::placement::WorkerFilter;
use crate::{PinKey, RunSpec};
use finback_core::{Digest, Input};
use finback_workflow::expression::Template;
use finback_workflow::{Action, Graph, Settings, Task, TaskIndex, Workflow};
use std::collections::{BTreeMap, HashMap};

/// A run's definition with what follows from it. It never changes, so the engine and readers share it.
#[derive(Debug)]
pub struct Plan {
    pub spec: RunSpec,
    pub(crate) graph: Graph,
    /// The number of tasks on the longest path below each task.
    ranks: Vec<u32>,
    /// For each of the workflow's settings, the first that asks the same of a worker.
    first_alike: Vec<u32>,
    /// For each of the workflow's settings, what its Python environment is pinned under.
    python_keys: Vec<Option<PinKey>>,
    pub(crate) lineage: Lineage,
    /// Roughly the memory that any run of the workflow takes.
    run_bytes: usize,
    has_attempt_folders: bool,
    has_artifacts: bool,
    /// A worker of the first protocol would run all of its tasks wrongly. Such a worker shares one folder among them,
    /// replaces files under running tasks, and knows of no conflicts or removals.
    needs_current_worker: bool,
    /// Under `same_worker`, the workers that can take every task.
    pub(crate) common_filter: Option<WorkerFilter>,
}

/// Tasks of one run that agree on this ask the same of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClassKey {
    settings: u32,
    is_kind: bool,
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

        let lineage = Lineage::new(&workflow.tasks, &graph);
        let has_artifacts = !spec.inputs.is_empty() || workflow.tasks.iter().any(Task::names_artifacts);
        let has_attempt_folders = has_artifacts && spec.dir.is_none() && !workflow.same_worker;
        // Whether a called run returns artifacts is not known until it has ended.
        let passes_on =
            |index| workflow.task(index).may_have_artifacts() && !graph.dependants(index).is_empty();
        let needs_current_worker = has_artifacts || (spec.dir.is_none() && workflow.indices().any(passes_on));

        let shares_a_secret = workflow.env.values().any(Template::names_secret);
        let needs_current_worker = needs_current_worker || shares_a_secret || uses_later_keys(workflow);
        let mut plan = Self {
            run_bytes: crate::runs::run_bytes(workflow),
            first_alike: first_alike(&workflow.settings),
            python_keys: workflow.settings.iter().map(|settings| python_key(&spec, settings)).collect(),
            spec,
            graph,
            ranks,
            lineage,
            has_artifacts,
            has_attempt_folders,
            needs_current_worker,
            common_filter: None,
        };
        if plan.spec.workflow.same_worker {
            let on_workers =
                plan.spec.workflow.indices().filter(|&task| plan.task(task).action.needs_worker());
            let one_of_each: BTreeMap<_, _> = on_workers.map(|task| (plan.class_key(task), task)).collect();
            let filters = one_of_each.into_values().map(|task| plan.filter(task));
            plan.common_filter = filters.reduce(WorkerFilter::and);
        }
        plan
    }

    /// Roughly the memory that a run of it takes at its start.
    pub fn bytes(&self) -> usize {
        self.run_bytes + crate::runs::spec_bytes(&self.spec)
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

    /// Whether an attempt with these inputs works in a folder of its own, and not in the one that the run's tasks share.
    /// Without artifacts of its own, a run has such attempts below a call that has returned some.
    pub(crate) fn has_own_folder(&self, inputs: &[Input]) -> bool {
        let gets_artifacts = || inputs.iter().any(|input| input.maker.is_some());
        self.has_attempt_folders || (!self.spec.workflow.same_worker && gets_artifacts())
    }

    /// Whether the run has artifacts, and yet its tasks share a folder.
    pub(crate) fn has_artifacts_in_shared_folder(&self) -> bool {
        self.has_artifacts && !self.has_attempt_folders
    }

    /// The workers that could take the task, were it not for `same_worker`.
    pub(crate) fn filter(&self, task: TaskIndex) -> WorkerFilter {
        let settings = self.settings(task);
        // A worker of the first protocol lets secrets through and reports the built-in kinds' work untruly.
        let needs_current_worker =
            self.needs_current_worker || self.class_key(task).is_kind || names_secret(settings);
        WorkerFilter { needs_current_worker, ..WorkerFilter::of(self.spec.workflow.project(), settings) }
    }

    pub(crate) fn class_key(&self, task: TaskIndex) -> ClassKey {
        let task = self.task(task);
        ClassKey {
            settings: self.first_alike[task.settings as usize],
            is_kind: matches!(task.action, Action::Kind(_)),
        }
    }

    pub(crate) fn python_key(&self, task: TaskIndex) -> Option<PinKey> {
        self.python_keys[self.task(task).settings as usize]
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
}

/// Whether the workflow asks for something that a worker of the first protocol would leave out.
fn uses_later_keys(workflow: &Workflow) -> bool {
    let is_later = |it: &Settings| it.python.is_some() || it.image.is_some() || it.cache.is_some();
    let has_later = |task: &Task| {
        matches!(task.action, Action::Function(_)) || !task.flow().artifacts_on_failure.is_empty()
    };
    workflow.settings.iter().any(is_later) || workflow.tasks.iter().any(has_later)
}

fn python_key(spec: &RunSpec, settings: &Settings) -> Option<PinKey> {
    let environment = &settings.python.as_ref().filter(|python| python.environment.is_built())?.environment;
    // These choose the index, among other things.
    let variables = spec.workflow.env.iter().chain(&settings.env).filter(|(name, _)| name.starts_with("UV_"));
    // The master cannot tell when a file in the user's own folder has changed.
    let is_lasting = !environment.reads_files() || spec.files.is_some();
    let files = spec.files.filter(|_| environment.reads_files());
    let revision = Some(spec.revision).filter(|_| !is_lasting);
    let all =
        serde_json::json!([spec.workflow.name, environment, Vec::from_iter(variables), files, revision]);
    Some(PinKey { digest: Digest::of(all.to_string().as_bytes()), is_lasting })
}

fn names_secret(settings: &Settings) -> bool {
    settings.env.values().any(Template::names_secret)
}

fn first_alike(all: &[Settings]) -> Vec<u32> {
    let mut firsts = HashMap::new();
    let first_of = |(index, settings)| {
        *firsts.entry((Settings::demand(settings), names_secret(settings))).or_insert(index)
    };
    (0..).zip(all).map(first_of).collect()
}
