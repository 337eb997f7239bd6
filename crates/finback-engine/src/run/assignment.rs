//! What is sent to a worker for one attempt.

use super::Run;
use super::items::item_text;
use crate::{AttemptRecord, TaskId};
use finback_core::{AttemptId, SecretString, Ticket};
use finback_wire::{Assignment, Work};
use finback_workflow::expression::{Escape, Template};
use finback_workflow::{Action, check_value, limits, quoted};
use std::collections::BTreeMap;
use std::path::{Component, Path};

impl Run {
    /// All that does not depend on the attempt or its worker, which [`name_attempt`](Self::name_attempt) adds. It fails if an
    /// expression does.
    pub(super) fn assignment(
        &self,
        id: TaskId,
        secrets: &BTreeMap<String, SecretString>,
    ) -> Result<Assignment, String> {
        let spec = &self.plan.spec;
        let task = self.plan.task(id.task);
        let settings = self.plan.settings(id.task);
        let scope = self.scope(id).with_secrets(secrets);
        let shared = spec.workflow.env.iter().filter(|(name, _)| !settings.env.contains_key(*name));
        let mut env = scope.render_all(shared.chain(&settings.env))?;
        for (name, value) in &env {
            check_value(value).map_err(|fault| format!("{} {fault}", quoted(name)))?;
        }
        for (name, value) in &spec.params {
            env.entry(name.clone()).or_insert_with(|| value.clone());
        }

        env.extend([
            ("FINBACK_TASK".into(), self.name_of(id).to_string()),
            ("FINBACK_SCHEDULED_AT".into(), spec.due.at.clone()),
            ("FINBACK_DATE".into(), spec.due.date.to_string()),
        ]);
        env.extend(self.item(id).map(|item| ("FINBACK_ITEM".into(), item_text(item))));
        env.extend(spec.dir.clone().map(|dir| ("FINBACK_RUN_DIR".into(), dir)));

        let own_dir = settings.dir.as_ref().map(|dir| scope.render("dir", dir, Escape::None)).transpose()?;
        let folders_to_make = match &own_dir {
            Some(dir) if self.plan.has_artifacts_in_shared_folder() => depth_inside_run_dir(dir),
            _ => 0,
        };
        let dir = match (&spec.dir, own_dir) {
            (_, Some(own)) if own.len() > limits::PATH_BYTES => {
                return Err("`dir` is too long for a path".into());
            }
            (Some(base), Some(own)) if !Path::new(&own).starts_with("~") => {
                Some(Path::new(base).join(own).display().to_string())
            }
            (base, own) => own.or(base.clone()),
        };
        let inputs = self.inputs(id)?;
        let run = match &task.action {
            Action::Script(script) => Work::Script(script.clone()),
            Action::Argv(words) => Work::Argv(words.clone()),
            Action::Function(function) => {
                let args = function.args.render(&scope).map_err(|fault| format!("in `args`: {fault}"))?;
                Work::Function { target: function.target.clone(), args: SecretString(args) }
            }
            Action::Kind(job) => {
                let fields = job.render(&scope).map_err(|fault| format!("in `{}`: {fault}", job.kind))?;
                if job.polls && self.plan.has_own_folder(&inputs) {
                    check_file_can_arrive(&job.kind, &fields, dir.as_deref())?;
                }
                Work::Kind { name: job.kind.clone(), fields: SecretString(fields) }
            }
            Action::Call(_) | Action::WaitForRun(_) | Action::Approval(_) => {
                unreachable!("these are never queued")
            }
        };
        let patterns = self.artifact_patterns(id)?;
        let on_failure = self.patterns(id, "artifacts_on_failure", &task.flow().artifacts_on_failure)?;
        let secrets = scope.secrets_used.into_inner();
        if secrets.iter().map(|secret| secret.0.len()).sum::<usize>() > limits::ENV_BYTES {
            return Err(format!(
                "its secrets are over the limit of {} MiB together",
                limits::ENV_BYTES >> 20
            ));
        }
        Ok(Assignment {
            id: AttemptId { run: self.record.id, ticket: Ticket::from_bits(0) },
            run,
            shell: settings.shell.clone(),
            env,
            dir,
            folders_to_make,
            timeout: settings.timeout,
            kill_grace: settings.kill_grace,
            lease: None,
            user: settings.user.clone(),
            is_confined: false,
            resources: settings.resources,
            secrets,
            workspace: self.workspace(id, &patterns, &inputs)?,
            inputs,
            inputs_start: None,
            discarded: self.discarded_attempts()?,
            artifacts: if spec.dir.is_none() { patterns } else { Vec::new() },
            keep_files: spec.workflow.keep_files.filter(|_| spec.dir.is_none()),
            artifacts_on_failure: if spec.dir.is_none() { on_failure } else { Vec::new() },
            runtime: self.runtime(id)?,
            disk_check: None,
        })
    }

    pub(super) fn name_attempt(&self, id: TaskId, attempt: &AttemptRecord, assignment: &mut Assignment) {
        let number = self.task_record(id).map_or(0, |record| record.attempts.len()) + 1;
        assignment.id.ticket = attempt.ticket;
        assignment.lease = attempt.fenced.then_some(attempt.lease);
        assignment.env.extend([
            ("FINBACK_RUN".into(), self.record.id.to_string()),
            ("FINBACK_ATTEMPT".into(), number.to_string()),
            ("FINBACK_WORKER".into(), attempt.worker_name.to_string()),
        ]);
    }

    pub(super) fn artifact_patterns(&self, id: TaskId) -> Result<Vec<String>, String> {
        self.patterns(id, "artifacts", &self.plan.task(id.task).flow().artifacts)
    }

    fn patterns(&self, id: TaskId, what: &str, templates: &[Template]) -> Result<Vec<String>, String> {
        let scope = self.scope(id);
        let mut patterns = Vec::new();
        for template in templates {
            let pattern = scope.render(what, template, Escape::Pattern)?;
            if pattern.len() > limits::PATH_BYTES {
                return Err("an artifact's path is too long".into());
            }
            patterns.push(pattern);
        }
        Ok(patterns)
    }
}

fn starts_in_run_dir(path: &str) -> bool {
    Path::new(path).is_relative() && !Path::new(path).starts_with("~")
}

/// How many folders `dir` lies below `$FINBACK_RUN_DIR`, or 0 if it may lie elsewhere.
fn depth_inside_run_dir(dir: &str) -> usize {
    let parts = || Path::new(dir).components();
    if !starts_in_run_dir(dir) || parts().any(|part| part == Component::ParentDir) {
        return 0;
    }
    parts().filter(|&part| part != Component::CurDir).count()
}

/// Nothing arrives in an attempt's own folder, so a kind that polls for a `path` there would never end.
fn check_file_can_arrive(kind: &str, fields: &str, dir: Option<&str>) -> Result<(), String> {
    let fields: serde_json::Value = serde_json::from_str(fields).unwrap_or_default();
    match fields["path"].as_str() {
        Some(path) if starts_in_run_dir(path) && dir.is_none_or(starts_in_run_dir) => Err(format!(
            "no file can arrive at a relative path, since each attempt of a workflow with artifacts has a folder \
             of its own; give `{kind}` an absolute path or `dir`, or set `same_worker: true`"
        )),
        _ => Ok(()),
    }
}
