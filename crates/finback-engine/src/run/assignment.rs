//! What is sent to a worker for one attempt, and which workers may get it.

use super::Run;
use super::items::text_of;
use crate::placement::{Demand, Filter};
use crate::{AttemptRecord, TaskId};
use finback_protocol::api::TaskState;
use finback_protocol::wire::{Assignment, Input, Work};
use finback_protocol::{AttemptId, Hidden, TaskKey};
use finback_workflow::expression::Escape;
use finback_workflow::{Action, Fan, TaskIndex, check_value, limits, quoted};
use std::collections::BTreeMap;
use std::path::Path;

/// So many fit one frame beside the rest.
const MOST_INPUTS: usize = 50_000;

impl Run {
    /// Whether its demand differs from that of other tasks with its settings.
    pub(crate) fn has_own_demand(&self, id: TaskId) -> bool {
        self.is_for_one_worker(id)
            || self.task_record(id).is_some_and(|record| !record.passed_over.is_empty())
    }

    pub(crate) fn demand(&self, id: TaskId) -> Demand {
        let settings = self.plan.settings(id.task);
        let mut filter = self.plan.common_filter.clone().unwrap_or_else(|| Filter::of(settings));
        filter.only = self.record.pinned.as_ref().map(|&(worker, _)| worker);
        filter.except = self.task_record(id).map(|record| record.passed_over.clone()).unwrap_or_default();
        filter.except.sort_unstable();
        let is_for_one_worker = self.is_for_one_worker(id);
        filter
            .labels
            .extend(self.item(id).filter(|_| is_for_one_worker).map(|name| ("worker".into(), text_of(name))));
        Demand {
            gives_up: is_for_one_worker || !filter.except.is_empty(),
            filter,
            resources: settings.resources,
            pool: settings.pool.clone(),
            priority: settings.priority,
        }
    }

    pub(crate) fn is_for_one_worker(&self, id: TaskId) -> bool {
        id.item.is_some() && self.plan.task(id.task).flow().fan == Some(Fan::EveryWorker)
    }

    /// Fails if an expression does.
    pub(super) fn assignment(
        &self,
        id: TaskId,
        attempt: &AttemptRecord,
        secrets: &BTreeMap<String, Hidden>,
    ) -> Result<Assignment, String> {
        let (spec, task, settings) = (&self.plan.spec, self.plan.task(id.task), self.plan.settings(id.task));
        let scope = self.scope(id).with_secrets(secrets);
        let shared = spec.workflow.env.iter().filter(|(name, _)| !settings.env.contains_key(*name));
        let mut env = scope.render_all(shared.chain(&settings.env))?;
        env.iter().try_for_each(|(name, value)| {
            check_value(value).map_err(|fault| format!("{} {fault}", quoted(name)))
        })?;
        for (name, value) in &spec.params {
            env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        let number = self.task_record(id).map_or(0, |record| record.attempts.len()) + 1;
        env.extend([
            ("FINBACK_RUN".into(), self.record.id.to_string()),
            ("FINBACK_TASK".into(), self.name_of(id).to_string()),
            ("FINBACK_ATTEMPT".into(), number.to_string()),
            ("FINBACK_WORKER".into(), attempt.worker_name.to_string()),
            ("FINBACK_SCHEDULED_AT".into(), spec.due.at.clone()),
            ("FINBACK_DATE".into(), spec.due.date.to_string()),
        ]);
        env.extend(self.item(id).map(|item| ("FINBACK_ITEM".into(), text_of(item))));
        env.extend(spec.dir.clone().map(|dir| ("FINBACK_RUN_DIR".into(), dir)));

        let own_dir = settings.dir.as_ref().map(|dir| scope.render("dir", dir, Escape::None)).transpose()?;
        let dir = match (&spec.dir, own_dir) {
            (_, Some(own)) if own.len() > limits::PATH_BYTES => {
                return Err("`dir` is too long for a path".into());
            }
            (Some(base), Some(own)) if !Path::new(&own).starts_with("~") => {
                Some(Path::new(base).join(own).display().to_string())
            }
            (base, own) => own.or(base.clone()),
        };
        let run = match &task.action {
            Action::Script(script) => Work::Script(script.clone()),
            Action::Argv(words) => Work::Argv(words.clone()),
            Action::Kind(job) => {
                let fields = job.render(&scope).map_err(|fault| format!("in `{}`: {fault}", job.kind))?;
                Work::Kind { name: job.kind.clone(), fields: Hidden(fields) }
            }
            Action::Call(_) | Action::WaitForRun(_) | Action::Approval(_) => {
                unreachable!("these are never queued")
            }
        };
        let patterns = task.flow().artifacts.iter().filter(|_| spec.dir.is_none());
        let artifacts = patterns.map(|pattern| {
            let pattern = scope.render("artifacts", pattern, Escape::Pattern)?;
            if pattern.len() > limits::PATH_BYTES {
                Err("an artifact's path is too long".to_owned())
            } else {
                Ok(pattern)
            }
        });
        let artifacts = artifacts.collect::<Result<_, _>>()?;
        let secrets = scope.secrets_used.into_inner();
        if secrets.iter().map(|secret| secret.0.len()).sum::<usize>() > limits::ENV_BYTES {
            return Err(format!(
                "its secrets are over the limit of {} MiB together",
                limits::ENV_BYTES >> 20
            ));
        }
        Ok(Assignment {
            id: AttemptId { run: self.record.id, ticket: attempt.ticket },
            run,
            shell: settings.shell.clone(),
            env,
            dir,
            timeout: settings.timeout,
            kill_grace: settings.kill_grace,
            lease: attempt.fenced.then_some(attempt.lease),
            user: settings.user.clone(),
            resources: settings.resources,
            secrets,
            inputs: self.inputs(id)?,
            artifacts,
            keep_files: spec.workflow.keep_files.filter(|_| spec.dir.is_none()),
        })
    }

    /// What the run that this task calls starts with.
    pub(crate) fn artifacts_for_call(&self, id: TaskId) -> Result<Vec<Input>, String> {
        match self.plan.task(id.task).flow().artifacts_from {
            Some(_) => self.bounded(self.exported(self.plan.artifact_sources(id.task))),
            None => Ok(Vec::new()),
        }
    }

    /// What the task that called this run passes on.
    pub(crate) fn artifacts_for_caller(&self) -> Result<Vec<Input>, String> {
        self.bounded(self.exported(self.plan.graph.order().to_vec()))
    }

    /// Under keys that no task of another run has.
    fn exported(&self, tasks: Vec<TaskIndex>) -> Vec<Input> {
        let rekey = |(key, ticket)| (TaskKey::of(&format!("{}\0{key}", self.record.id)), ticket);
        self.artifacts_of(tasks).map(|input| Input { maker: input.maker.map(rekey), ..input }).collect()
    }

    fn artifacts_of(&self, tasks: Vec<TaskIndex>) -> impl Iterator<Item = Input> {
        let makers =
            tasks.into_iter().flat_map(|task| std::iter::once(task.into()).chain(self.items_of(task)));
        let succeeded = makers.filter(|&maker| self.state_of(maker) == TaskState::Succeeded);
        succeeded.filter_map(|maker| Some((maker, self.task_record(maker)?))).flat_map(|(maker, record)| {
            let own = record.artifacts.as_deref().zip(record.attempts.last()).map(|(&blob, attempt)| Input {
                blob,
                maker: Some((TaskKey::of(&self.name_of(maker)), attempt.ticket)),
            });
            own.into_iter().chain(record.called.iter().flat_map(|called| called.artifacts.iter().copied()))
        })
    }

    fn inputs(&self, id: TaskId) -> Result<Vec<Input>, String> {
        let spec = &self.plan.spec;
        let shipped =
            spec.files.map(|blob| Input { blob, maker: None }).into_iter().chain(spec.inputs.iter().copied());
        let artifacts = self.artifacts_of(self.plan.artifact_sources(id.task));
        self.bounded(shipped.filter(|_| spec.dir.is_none()).chain(artifacts).collect())
    }

    fn bounded(&self, inputs: Vec<Input>) -> Result<Vec<Input>, String> {
        self.effort.update(|effort| effort + 4 * size_of_val(&inputs[..]));
        if inputs.len() > MOST_INPUTS {
            return Err(format!(
                "it would get the artifacts of more than {MOST_INPUTS} tasks; choose some with `artifacts_from`"
            ));
        }
        Ok(inputs)
    }
}
