//! What users do to runs, in the steps that the real master takes for them.

use crate::master::Master;
use crate::world::Shared;
use finback_api::TaskOverride;
use finback_core::{RunId, TaskAction, TaskState};
use finback_engine::{Now, Retry, Run, TaskId};

impl Master {
    pub fn retry(&mut self, id: RunId, force: bool, shared: &mut Shared) {
        self.retry_from(id, force, None, shared);
    }

    /// Reruns a random task and all below it, if the run has closed.
    pub fn rerun(&mut self, id: RunId, shared: &mut Shared) {
        if self.engine.run(id).is_err() {
            let tasks: Vec<_> = shared.disk.runs[&id].load(self.now(shared)).tasks().collect();
            self.retry_from(id, false, Some(shared.dice.pick(&tasks)), shared);
        }
    }

    /// Marks a task as succeeded: mostly a failed one, and at times one whose turn has not come.
    pub fn mark(&mut self, id: RunId, shared: &mut Shared) {
        let run = shared.disk.runs[&id].load(self.now(shared));
        let wanted = shared.dice.pick(&[TaskState::Failed, TaskState::Failed, TaskState::Waiting]);
        let tasks: Vec<_> = run.tasks().filter(|&task| run.state_of(task) == wanted).collect();
        if !tasks.is_empty() {
            let task = run.name_of(shared.dice.pick(&tasks));
            self.rule(id, &task, TaskAction::MarkSucceeded, shared);
        }
    }

    pub fn answer_approvals(&mut self, shared: &mut Shared) {
        let open = shared.disk.runs.keys().filter_map(|&id| self.engine.run(id).ok());
        let asking = open.flat_map(|run| {
            let tasks = run.tasks().filter(|&task| run.asks_approval(task));
            tasks.map(|task| (run.record().id, run.name_of(task)))
        });
        for (id, task) in asking.collect::<Vec<_>>() {
            let action = if shared.dice.one_in(6) { TaskAction::Reject } else { TaskAction::Approve };
            self.rule(id, &task, action, shared);
        }
    }

    fn rule(&mut self, id: RunId, task: &str, action: TaskAction, shared: &mut Shared) {
        let ruling =
            TaskOverride { task: task.into(), action, note: None, outputs: Default::default(), by: None };
        let now = self.now(shared);
        if self.bring_back(id, None, shared).is_some() && self.engine.rule(id, &ruling, now).is_ok() {
            if action == TaskAction::MarkSucceeded {
                shared.ledger.reopening_asked(id, false, &shared.disk);
            }
            shared.ledger.count(action.as_str());
        }
    }

    fn retry_from(&mut self, id: RunId, force: bool, from: Option<TaskId>, shared: &mut Shared) {
        let now = self.now(shared);
        let Some(also) = self.bring_back(id, from, shared) else { return };
        let Ok(retried) = self.engine.retry(id, &Retry { force, latest: false, also }, now) else { return };
        shared.ledger.reopening_asked(id, from.is_some(), &shared.disk);
        shared.ledger.count(if from.is_some() { "reruns" } else { "retries by users" });
        if !retried.callers.is_empty() {
            shared.ledger.count("callers that followed");
        }
    }

    /// Has the engine adopt the run and those above it, and returns the tasks from `from` down. As the real master
    /// does, it loads a run only once all about it is stored.
    fn bring_back(&mut self, id: RunId, from: Option<TaskId>, shared: &Shared) -> Option<Vec<TaskId>> {
        let now = self.now(shared);
        let chain: Vec<_> =
            std::iter::successors(Some(id), |run| shared.disk.runs[run].record.parent).collect();
        let mut also = Vec::new();
        for (index, &run) in chain.iter().enumerate().rev() {
            if self.engine.run(run).is_ok() {
                continue;
            }
            if self.is_committing() {
                return None;
            }
            let wanted = |run: &Run| match index.checked_sub(1) {
                Some(below) => run.caller_of(chain[below]).map(|task| run.built_on(task)),
                None => from.map(|task| run.from_here_down(task)),
            };
            let (loaded, recalled) = load_with(run, wanted, now, shared);
            if index == 0 {
                also = recalled;
            }
            self.engine.adopt(loaded);
        }
        Some(also)
    }
}

fn load_with(
    id: RunId,
    wanted: impl FnOnce(&Run) -> Option<Vec<TaskId>>,
    now: Now,
    shared: &Shared,
) -> (Run, Vec<TaskId>) {
    let stored = &shared.disk.runs[&id];
    let mut run = stored.load(now);
    let tasks = wanted(&run).unwrap_or_default();
    stored.recall(&mut run, &tasks);
    (run, tasks)
}
