//! What names mean in a run's expressions.

use super::Run;
use crate::TaskId;
use finback_core::{Exit, SecretString, TaskState};
use finback_workflow::expression::{Cache, Cost, Escape, Fault, Json, Reference, Scope, Template, Value};
use finback_workflow::{TaskIndex, Variables, limits, nearest, quoted};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

/// Looking at an item, or comparing a name for a hint, is taken to cost as much as this many bytes.
const LOOK_BYTES: usize = 32;

pub(crate) struct TaskScope<'a> {
    run: &'a Run,
    task: Option<TaskId>,
    secrets: Option<&'a BTreeMap<String, SecretString>>,
    /// Those that expressions have named so far.
    pub secrets_used: RefCell<Vec<SecretString>>,
    /// The size of the values that expressions have gone through so far.
    bytes: Cell<usize>,
}

impl Run {
    pub(crate) fn scope(&self, task: TaskId) -> TaskScope<'_> {
        TaskScope::new(self, Some(task))
    }

    /// The tasks that must be [recalled](Self::recall) for the run's outputs.
    pub fn tasks_in_outputs(&self) -> Vec<TaskId> {
        let workflow = &self.plan.spec.workflow;
        let references = workflow.outputs.values().flat_map(Template::references);
        let named = references.filter_map(|reference| match reference {
            Reference::Output { task, .. } | Reference::Result(task) => {
                workflow.mentioned.get(&task).copied()
            }
            _ => None,
        });
        named
            .flat_map(|task| self.with_items(task))
            .filter(|&task| self.task_record(task).is_some())
            .collect()
    }

    /// What the workflow gives to its caller, and to those that run after it.
    pub(crate) fn outputs(&self) -> Result<Variables, String> {
        TaskScope::new(self, None)
            .render_all(&self.plan.spec.workflow.outputs)
            .map_err(|fault| format!("its `outputs` fail {fault}"))
    }
}

impl<'a> TaskScope<'a> {
    fn new(run: &'a Run, task: Option<TaskId>) -> Self {
        Self { run, task, secrets: None, secrets_used: RefCell::default(), bytes: Cell::new(0) }
    }

    pub fn with_secrets(self, secrets: &'a BTreeMap<String, SecretString>) -> Self {
        Self { secrets: Some(secrets), ..self }
    }

    /// `what` names the value in an error.
    pub fn render(&self, what: &str, template: &Template, escape: Escape) -> Result<String, String> {
        template.render(self, escape).map_err(|fault| format!("in {}: {fault}", quoted(what)))
    }

    pub fn render_all<'t>(
        &self,
        templates: impl IntoIterator<Item = (&'t String, &'t Template)>,
    ) -> Result<Variables, String> {
        let mut values = Variables::new();
        let mut bytes = 0;
        for (name, template) in templates {
            let value = self.render(name, template, Escape::None)?;
            bytes += name.len() + value.len();
            if bytes > limits::ENV_BYTES {
                return Err(format!(
                    "at {}, the values are over the limit of {} MiB together; pass them in files",
                    quoted(name),
                    limits::ENV_BYTES >> 20
                ));
            }
            values.insert(name.clone(), value);
        }
        Ok(values)
    }

    fn output(&self, task: TaskIndex, name: &str) -> Result<Value, Fault> {
        let outputs_of = |id| self.run.task_record(id).map(|record| &record.outputs);
        let looks = self.run.items_of(task).count() + outputs_of(task.into()).map_or(0, Variables::len);
        self.spend(Cost { bytes: 0, effort: looks * LOOK_BYTES })?;
        self.refuse_masked(task.into(), name)?;
        if self.run.has_items(task) {
            let succeeded =
                self.run.items_of(task).filter(|&item| self.run.state_of(item) == TaskState::Succeeded);
            for item in succeeded.clone() {
                self.refuse_masked(item, name)?;
            }
            check_items_size(succeeded.clone().filter_map(|item| outputs_of(item)?.get(name)))?;
            let values: Vec<Json> = succeeded.filter_map(|item| self.run.typed_output(item, name)).collect();
            let is_misspelt = values.is_empty()
                && self.run.items_of(task).any(|item| self.run.state_of(item) == TaskState::Succeeded);
            if !is_misspelt {
                return Ok(values.into());
            }
        }
        let outputs = outputs_of(task.into());
        self.run.typed_output(task.into(), name).map(Value::Json).ok_or_else(|| {
            let hint = match nearest(
                name,
                outputs.into_iter().flat_map(|outputs| outputs.keys().map(String::as_str)),
            ) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "have it write that to $FINBACK_OUTPUT, or use `| default(…)`".into(),
            };
            Fault::Missing(format!(
                "task {} has no output {}; {hint}",
                quoted(&self.run.plan.task(task).name),
                quoted(name)
            ))
        })
    }

    /// What the task's function has returned. Items give a list.
    fn result(&self, task: TaskIndex) -> Result<Value, Fault> {
        let parts = || {
            self.run.with_items(task).filter(|&id| {
                self.run.state_of(id) == TaskState::Succeeded && self.run.item_counts(id).is_none()
            })
        };
        self.spend(Cost { bytes: 0, effort: self.run.items_of(task).count() * LOOK_BYTES })?;
        let records = || parts().filter_map(|id| Some((id, self.run.task_record(id)?)));
        check_items_size(records().flat_map(|(_, record)| record.outputs.values()))?;
        for (id, record) in records() {
            for name in &record.masked_outputs {
                self.refuse_masked(id, name)?;
            }
        }
        let mut results = parts().map(|id| self.run.returned(id));
        if self.run.has_items(task) {
            return Ok(Value::Json(results.collect()));
        }
        let name = quoted(&self.run.plan.task(task).name);
        let missing = || {
            Fault::Missing(format!("task {name} has not succeeded, so it has no result; use `| default(…)`"))
        };
        results.next().map(Value::Json).ok_or_else(missing)
    }

    /// That of the task's latest attempt, where a signal counts as it does in a shell. Items give a list.
    fn exit_code(&self, task: TaskIndex) -> Result<Value, Fault> {
        let code_of = |id| match self.run.task_record(id) {
            None => (self.run.state_of(id) == TaskState::Succeeded).then_some(0),
            Some(record) if record.cached_from().is_some() => Some(0),
            Some(record) => match record.attempts.last()?.exit? {
                Exit::Code(code) => Some(i128::from(code)),
                Exit::Signal(signal) => Some(128 + i128::from(signal)),
            },
        };
        if self.run.has_items(task) {
            self.spend(Cost { bytes: 0, effort: self.run.items_of(task).count() * LOOK_BYTES })?;
            return Ok(Vec::from_iter(self.run.items_of(task).filter_map(code_of)).into());
        }
        let name = quoted(&self.run.plan.task(task).name);
        let missing = || {
            Fault::Missing(format!(
                "task {name} has no exit code, since no process of it has ended; use `| default(…)`"
            ))
        };
        code_of(task.into()).map(Value::from).ok_or_else(missing)
    }

    /// `default` does not catch this, since the output is there, and only its value is unknown.
    fn refuse_masked(&self, id: TaskId, name: &str) -> Result<(), Fault> {
        if !self.run.task_record(id).is_some_and(|record| record.masked_outputs.contains(name)) {
            return Ok(());
        }
        Err(Fault::Invalid(format!(
            "the output {} of task {} holds the text of a secret, which was masked, so its value is not known; \
             name the secret in this task instead, or if the match is chance, give the secret a stronger value",
            quoted(name),
            quoted(&self.run.name_of(id))
        )))
    }
}

fn check_items_size<'a>(outputs: impl Iterator<Item = &'a String>) -> Result<(), String> {
    if outputs.map(String::len).sum::<usize>() > limits::EXPRESSION_BYTES {
        return Err(format!(
            "the items' outputs are over the limit of {} MiB",
            limits::EXPRESSION_BYTES >> 20
        ));
    }
    Ok(())
}

impl Scope for TaskScope<'_> {
    fn cache(&self) -> Option<&Cache> {
        Some(&self.run.derived.expressions)
    }

    fn spend(&self, cost: Cost) -> Result<(), Fault> {
        self.run.effort.update(|effort| effort + cost.effort);
        self.bytes.update(|bytes| bytes + cost.bytes);
        if self.bytes.get() > limits::TASK_EXPRESSION_BYTES {
            return Err(Fault::Invalid(format!(
                "the task's expressions are over the limit of {} MiB of values together; pass large values in files",
                limits::TASK_EXPRESSION_BYTES >> 20
            )));
        }
        Ok(())
    }

    fn get(&self, reference: &Reference) -> Result<Value, Fault> {
        let spec = &self.run.plan.spec;
        let task = |name| spec.workflow.mentioned.get(name).copied();
        let value = match reference {
            Reference::Param(name) => spec.params.get(name).map(|text| spec.workflow.param_value(name, text)),
            Reference::Output { task: named, name } => {
                task(named).map(|task| self.output(task, name)).transpose()?
            }
            Reference::Result(named) => task(named).map(|task| self.result(task)).transpose()?,
            Reference::State(named) => task(named).map(|task| self.run.state_of(task.into()).as_str().into()),
            Reference::ExitCode(named) => task(named).map(|task| self.exit_code(task)).transpose()?,
            Reference::Event(_) => None,
            Reference::Item => self.task.and_then(|task| self.run.item(task)).cloned().map(Value::Json),
            Reference::ScheduledAt => spec.due.time().map(Value::Time),
            Reference::Run => Some(self.run.record.id.to_string().into()),
            Reference::Secret(name) => {
                let secret = self.secrets.and_then(|secrets| secrets.get(name));
                let secret = secret.ok_or_else(|| {
                    format!("there is no secret `{name}`; set it with `finback secret set {name}`")
                })?;
                if !self.secrets_used.borrow().contains(secret) {
                    self.secrets_used.borrow_mut().push(secret.clone());
                }
                Some(secret.0.as_str().into())
            }
        };
        value.ok_or_else(|| Fault::Invalid(format!("{reference:?} has no value here")))
    }
}
