//! The commands that simulated users send to the master: submissions, retries, marks and approvals.

use crate::master::Master;
use crate::workload::next_version;
use crate::world::Shared;
use finback_api::{RetryQuery, TaskOverride};
use finback_core::{RunId, TaskAction, TaskState, Trigger};
use finback_engine::{Command, NewRun, Plan, Reply, RunAction};
use std::sync::Arc;

impl Master {
    /// At times the command comes twice with one key, as from a client that has missed the first reply.
    pub fn submit(&mut self, plan: Plan, shared: &mut Shared) {
        let key = shared.rng.one_in(4).then(|| shared.rng.bits().to_string());
        let count = if key.is_some() { 2 } else { 1 };
        let needs_of = plan.spec.workflow.clone();
        let run =
            NewRun { id: None, plan: Arc::new(plan), needs_of, trigger: Trigger::Submit, key, by: None };
        for _ in 0..count {
            self.execute(Command::Submit(Box::new(run.clone())), shared);
        }
    }

    pub fn steer(&mut self, run: RunId, action: RunAction, shared: &Shared) {
        self.execute(Command::Steer { run, action }, shared);
    }

    pub fn retry(&mut self, id: RunId, force: bool, shared: &Shared) {
        self.steer(id, RunAction::Retry(RetryQuery { force, ..RetryQuery::default() }), shared);
    }

    /// Applies the run's workflow anew, if that is a stored one, and retries the run with the latest versions.
    pub fn retry_with_latest(&mut self, id: RunId, shared: &Shared) {
        let name = &shared.disk.store.runs[&id].record.workflow;
        if let Ok(workflow) = self.engine.workflow(name) {
            let (version, workflow) = next_version(workflow.definition(), self.now(shared).wall);
            self.execute(Command::define(version, workflow), shared);
        }
        self.steer(id, RunAction::Retry(RetryQuery { latest: true, ..RetryQuery::default() }), shared);
    }

    /// Reruns a random task and all below it.
    pub fn rerun(&mut self, id: RunId, shared: &mut Shared) {
        let run = shared.disk.store.runs[&id].load(self.now(shared));
        let tasks: Vec<_> = run.tasks().collect();
        let from = Some(run.name_of(shared.rng.pick(&tasks)).to_string());
        self.steer(id, RunAction::Retry(RetryQuery { from, ..RetryQuery::default() }), shared);
    }

    /// Marks a task as succeeded: mostly a failed one, and at times one whose turn has not come.
    pub fn mark(&mut self, id: RunId, shared: &mut Shared) {
        let run = shared.disk.store.runs[&id].load(self.now(shared));
        let wanted = shared.rng.pick(&[TaskState::Failed, TaskState::Failed, TaskState::Waiting]);
        let tasks: Vec<_> = run.tasks().filter(|&task| run.state_of(task) == wanted).collect();
        if !tasks.is_empty() {
            let task = run.name_of(shared.rng.pick(&tasks));
            self.override_task(id, &task, TaskAction::MarkSucceeded, shared);
        }
    }

    pub fn answer_approvals(&mut self, shared: &mut Shared) {
        let open = shared.disk.store.runs.keys().filter_map(|&id| self.engine.run(id));
        let asking = open.flat_map(|run| {
            let tasks = run.tasks().filter(|&task| run.asks_approval(task));
            tasks.map(|task| (run.record().id, run.name_of(task)))
        });
        for (id, task) in asking.collect::<Vec<_>>() {
            let action = if shared.rng.one_in(6) { TaskAction::Reject } else { TaskAction::Approve };
            self.override_task(id, &task, action, shared);
        }
    }

    fn override_task(&mut self, id: RunId, task: &str, action: TaskAction, shared: &Shared) {
        let order =
            TaskOverride { task: task.into(), action, note: None, outputs: Default::default(), by: None };
        self.steer(id, RunAction::Override(order), shared);
    }
}

/// Tells the checker what a command that the engine has accepted allows from now on.
pub fn note_success(command: &Command, reply: &Reply, shared: &mut Shared) {
    match (command, reply) {
        (_, Reply::NoEffect(reply)) => note_success(command, reply, shared),
        (Command::Dismiss(_), _) => shared.checker.count("dismissals"),
        (Command::Submit(new), Reply::Run(run)) => {
            shared.checker.acknowledged(run.id);
            let with_key =
                shared.disk.store.runs.values().filter(|it| new.key.is_some() && it.record.key == new.key);
            assert!(with_key.count() <= 1, "one key has started two runs");
        }
        (Command::Steer { run, action: RunAction::Retry(query) }, Reply::Retried(retried)) => {
            shared.checker.reopening_asked(*run, query.from.is_some(), &shared.disk);
            shared.checker.count(match query {
                RetryQuery { from: Some(_), .. } => "reruns",
                RetryQuery { latest: true, .. } => "retries with the latest version",
                _ => "retries by users",
            });
            if !retried.callers.is_empty() {
                shared.checker.count("callers that followed");
            }
        }
        (Command::Steer { run, action: RunAction::Override(order) }, _) => {
            if order.action == TaskAction::MarkSucceeded {
                shared.checker.reopening_asked(*run, false, &shared.disk);
            }
            shared.checker.count(order.action.as_str());
        }
        _ => {}
    }
}

/// Tells the checker what a user has really been told.
pub fn note_answer(reply: &Reply, shared: &mut Shared) {
    match reply {
        Reply::NoEffect(reply) => note_answer(reply, shared),
        Reply::Event(event) => shared.checker.answered(event.id),
        _ => {}
    }
}
