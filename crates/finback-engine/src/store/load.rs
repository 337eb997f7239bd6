//! Reading a finished run back from the store, with all that reopening it takes. Nothing is changed here.

use super::{RunStore, StoreFault};
use crate::{CommandError, Now, Plan, Run, RunRecord, RunSpec, SpecChange, TaskId};
use finback_core::RunId;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct Load {
    pub run: RunId,
    /// The record is enough, since the action does nothing to a finished run.
    pub only_record: bool,
    /// The runs that have taken its result must follow it.
    pub with_callers: bool,
    /// The run is to go on with the latest version of its workflow.
    pub latest: bool,
    /// This task and all below it are to run again.
    pub from: Option<String>,
}

pub(crate) enum Loaded {
    Record(Box<RunRecord>),
    /// The run was in the engine's memory when it was read.
    Open {
        has_later_version: bool,
        callers: Vec<Caller>,
    },
    Closed(Box<ClosedRun>),
}

pub(crate) struct ClosedRun {
    pub run: Run,
    /// The runs above it, innermost first.
    pub callers: Vec<Caller>,
    /// The tasks that `from` names.
    pub reruns: Vec<TaskId>,
    pub upgrade: Upgrade,
}

pub(crate) enum Caller {
    Open(RunId),
    Closed(Box<Run>),
}

/// How the latest version differs from the one that the run had.
#[derive(Default)]
pub(crate) struct Upgrade {
    pub has_other_spec: bool,
    pub has_other_files: bool,
    pub kept_defaults: Vec<String>,
}

/// Reads a run that a new engine must adopt.
pub fn load_open_run(store: &impl RunStore, id: RunId, now: Now) -> Result<Run, CommandError> {
    let record = store.record(id)?.ok_or(CommandError::NoRun(id))?;
    let spec = store.spec(id)?.ok_or(CommandError::NoRun(id))?;
    Ok(restore(store, record, spec, now)?)
}

impl Load {
    pub fn read(&self, store: &impl RunStore, now: Now) -> Result<Loaded, CommandError> {
        let mut record = store.record(self.run)?.ok_or(CommandError::NoRun(self.run))?;
        if self.only_record {
            return Ok(Loaded::Record(Box::new(record)));
        }
        let spec = store.spec(self.run)?.ok_or(CommandError::NoRun(self.run))?;
        let later = if self.latest { later_spec(store, self.run, &spec)? } else { None };
        // A run that has ended stays open while one of its attempts may be running, and its callers need not.
        let has_callers = self.with_callers && record.state.is_final();
        let callers = if has_callers { load_callers(store, &record, now)? } else { Vec::new() };
        if record.is_open() {
            return Ok(Loaded::Open { has_later_version: later.is_some(), callers });
        }

        let mut upgrade = Upgrade::default();
        let mut run = match later {
            None => restore(store, record, spec, now)?,
            Some(later) => {
                self.check_from(&later)?;
                upgrade.has_other_spec = true;
                upgrade.has_other_files = spec.files != later.files;
                upgrade.kept_defaults = later.outdated_defaults(&spec);
                record.version = later.version;
                record.revision = later.revision;
                let tasks = store.tasks(self.run, Some(&later.workflow))?;
                let mut run = Run::restore(Arc::new(Plan::new(later)), record, tasks, now);
                run.store_spec(SpecChange::Replaced);
                recall_cleanup(store, &mut run)?;
                run
            }
        };
        let reruns = match &self.from {
            Some(name) => run.from_here_down(run.named(name)?),
            None => Vec::new(),
        };
        store.recall(&mut run, &reruns)?;
        Ok(Loaded::Closed(Box::new(ClosedRun { run, callers, reruns, upgrade })))
    }

    fn check_from(&self, later: &RunSpec) -> Result<(), CommandError> {
        let Some(from) = &self.from else { return Ok(()) };
        let names_it = |name: &str| from == name || from.starts_with(&format!("{name}["));
        if later.workflow.tasks.iter().any(|task| names_it(&task.name)) {
            Ok(())
        } else {
            Err(CommandError::NoTaskInLatest(from.clone()))
        }
    }
}

fn restore(store: &impl RunStore, record: RunRecord, spec: RunSpec, now: Now) -> Result<Run, StoreFault> {
    let tasks = store.tasks(record.id, spec.later_workflow())?;
    let mut run = Run::restore(Arc::new(Plan::new(spec)), record, tasks, now);
    recall_cleanup(store, &mut run)?;
    Ok(run)
}

/// A run in an engine keeps the records of its clean-up tasks, since a retry may have to reset them.
fn recall_cleanup(store: &impl RunStore, run: &mut Run) -> Result<(), StoreFault> {
    let cleanup = run.cleanup_tasks();
    store.recall(run, &cleanup)
}

/// The run's spec with its workflow's latest version, if that makes a difference.
fn later_spec(store: &impl RunStore, id: RunId, before: &RunSpec) -> Result<Option<RunSpec>, CommandError> {
    if before.version.is_none() {
        // A backfill has no versions, but the runs that it calls do.
        let has_calls = !before.workflow.called().is_empty();
        return if has_calls { Ok(None) } else { Err(CommandError::NoLaterVersion(id)) };
    }
    let name = &before.workflow.name;
    let definition = store.definition(name)?.ok_or_else(|| CommandError::no_workflow(name, &name.project))?;
    let definition = definition.with_variables(&store.variables(&name.project)?).unwrap_or(definition);
    let mut params = before.params.clone();
    params.retain(|name, _| definition.workflow.params.contains_key(name));
    let RunSpec { workflow, version, params, files, concurrency_key, .. } =
        definition.spec(&params, before.due.clone()).map_err(CommandError::LatestVersion)?;
    let spec = RunSpec { workflow, version, params, files, concurrency_key, ..before.clone() };
    Ok((spec != *before).then(|| spec.replacing(before)))
}

/// The runs above this one that may have taken its result, innermost first.
fn load_callers(store: &impl RunStore, record: &RunRecord, now: Now) -> Result<Vec<Caller>, StoreFault> {
    let mut callers = Vec::new();
    let mut child = record.id;
    let mut parent = record.parent;
    // Retention may have deleted a caller.
    while let Some(id) = parent
        && let Some(record) = store.record(id)?
    {
        parent = record.parent;
        if record.is_open() {
            callers.push(Caller::Open(id));
        } else {
            let Some(spec) = store.spec(id)? else { break };
            let mut run = restore(store, record, spec, now)?;
            let Some(call) = run.caller_of(child) else { break };
            let built_on = run.built_on(call);
            store.recall(&mut run, &built_on)?;
            callers.push(Caller::Closed(Box::new(run)));
        }
        child = id;
    }
    Ok(callers)
}
