use crate::{AttemptRecord, RunSpec};
use finback_protocol::wire::Assignment;
use finback_protocol::{AttemptId, RunId};
use finback_workflow::{Graph, Settings, Task, TaskIndex, Variables};
use std::path::Path;

/// A run's definition with what follows from it. It never changes, so the engine and readers share it.
#[derive(Debug)]
pub struct Plan {
    pub spec: RunSpec,
    pub(crate) graph: Graph,
    /// The number of tasks on the longest path below each task.
    ranks: Vec<u32>,
}

impl Plan {
    pub fn new(spec: RunSpec) -> Self {
        let graph = Graph::new(&spec.workflow.tasks);
        let mut ranks = vec![0; spec.workflow.tasks.len()];
        for &task in graph.order().iter().rev() {
            ranks[task.get()] =
                graph.dependants(task).iter().map(|next| ranks[next.get()] + 1).max().unwrap_or(0);
        }
        Self { spec, graph, ranks }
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

    pub(crate) fn assignment(
        &self,
        run: RunId,
        index: TaskIndex,
        number: usize,
        attempt: &AttemptRecord,
    ) -> Assignment {
        let (task, settings) = (self.task(index), self.settings(index));
        let mut env = Variables::new();
        env.extend(self.spec.workflow.variables(settings).map(|(name, value)| (name.clone(), value.clone())));
        env.extend([
            ("FINBACK_RUN".into(), run.to_string()),
            ("FINBACK_TASK".into(), task.name.to_string()),
            ("FINBACK_ATTEMPT".into(), number.to_string()),
            ("FINBACK_WORKER".into(), attempt.worker_name.to_string()),
            ("FINBACK_SCHEDULED_AT".into(), self.spec.scheduled_at.clone()),
            ("FINBACK_DATE".into(), self.spec.date.to_string()),
        ]);
        let dir = match (&self.spec.dir, &settings.dir) {
            (Some(base), Some(own)) if !Path::new(own).starts_with("~") => {
                Some(Path::new(base).join(own).display().to_string())
            }
            (base, own) => own.as_ref().or(base.as_ref()).cloned(),
        };
        Assignment {
            id: AttemptId { run, ticket: attempt.ticket },
            run: task.run.clone(),
            shell: settings.shell.clone(),
            env,
            dir,
            timeout: settings.timeout,
            kill_grace: settings.kill_grace,
            lease: attempt.fenced.then_some(attempt.lease),
        }
    }
}
