//! Who may let a run past an approval that names its approvers.

use super::Engine;
use crate::{CommandError, Run};
use finback_api::{Caller, TaskOverride};
use finback_core::{RunId, TaskAction, TaskState};
use finback_workflow::{Action, Approvers, Task, TaskIndex};
use std::collections::HashSet;

impl Engine {
    /// A mark lets the tasks below it run, so it counts as giving each approval that it passes over.
    pub(super) fn check_approver(&self, id: RunId, order: &TaskOverride) -> Result<(), CommandError> {
        let run = &self.runs[id];
        let named = run.named(&order.task)?.task;
        let passed = match order.action {
            TaskAction::Reject => Vec::new(),
            TaskAction::Approve => vec![run.plan.task(named)],
            TaskAction::MarkSucceeded => self.with_called(run, with_unmet_above(run, named)),
        };
        let user = order.by.as_deref().unwrap_or(Caller::OWNER);
        let mut with_callers = std::iter::successors(Some(run), |run| self.runs.get(run.record.parent?));
        let is_starter = with_callers.any(|run| run.record.starter() == Some(user));
        for task in passed {
            let Approvers { users, excludes_starter } = &task.flow().approvers;
            if !users.is_empty() && !users.contains(user) {
                let users = users.iter().cloned().collect();
                return Err(CommandError::NoApprover { task: task.name.to_string(), users });
            } else if *excludes_starter && is_starter {
                return Err(CommandError::OwnRun(task.name.to_string()));
            }
        }
        Ok(())
    }

    /// Adds the tasks of the project's own workflows that these call.
    fn with_called<'a>(&'a self, run: &Run, mut tasks: Vec<&'a Task>) -> Vec<&'a Task> {
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(&task) = tasks.get(next) {
            next += 1;
            if let Action::Call(call) = &task.action
                && call.workflow.project == *run.project()
                && seen.insert(&call.workflow)
                && let Some(definition) = self.registry.get(&call.workflow)
            {
                tasks.extend(&definition.workflow.tasks);
            }
        }
        tasks
    }
}

/// The task, and those above it that no success lies between.
fn with_unmet_above(run: &Run, task: TaskIndex) -> Vec<&Task> {
    let mut seen = HashSet::new();
    let mut tasks = vec![run.plan.task(task)];
    let mut next = 0;
    while let Some(&task) = tasks.get(next) {
        next += 1;
        let is_unmet =
            |&&need: &&TaskIndex| seen.insert(need) && run.state_of(need.into()) != TaskState::Succeeded;
        tasks.extend(task.needs.iter().filter(is_unmet).map(|&need| run.plan.task(need)));
    }
    tasks
}
