//! Changes to stored workflows and to maintenance, which each part must follow.

use super::Engine;
use crate::{CommandError, Definition, Edit, Maintenance, NewVersion, Now, Reply};
use finback_workflow::{Name, limits};

impl Engine {
    pub(super) fn define(&mut self, versions: Vec<NewVersion>, pruned: Vec<Name>, now: Now) {
        for name in pruned {
            // One that is gone already needs no deleting.
            let _ = self.delete_workflow(name);
        }
        for NewVersion { workflow, record, provenance } in versions {
            if let Some(version) = record {
                let definition =
                    Definition { version: version.number, workflow: workflow.clone(), files: version.files };
                let variables = self.projects.variables(workflow.project());
                self.take_definition(definition.with_variables(variables).unwrap_or(definition), now);
                self.outbox.batch.changes.edits.push(Edit::Version(version, workflow.clone()));
            }
            if let Some(provenance) = provenance {
                self.schedules.set_provenance(&workflow.name, provenance);
            }
        }
        self.periods.reopen_all();
    }

    pub(super) fn take_definition(&mut self, definition: Definition, now: Now) {
        let name = definition.workflow.name.clone();
        let per = |definition: &Definition| definition.workflow.periodic().map(|(_, per)| per);
        if self.registry.get(&name).is_some_and(|before| per(before) != per(&definition)) {
            self.periods.remove_workflow(&name);
        }
        self.schedules.define(definition.clone(), &mut self.runs, &mut self.alerts, now);
        self.register_workflow(definition);
        self.await_days_anew(&name);
    }

    /// The workflow must have its schedules already.
    pub(super) fn register_workflow(&mut self, definition: Definition) {
        let workflow = definition.workflow.clone();
        self.registry.insert(definition);
        self.runs.admission.define(&workflow.name, Some(workflow.concurrency.as_ref().map(|it| it.limit)));
        self.plan_triggers(&workflow.name);
    }

    /// Begins or ends the workflow's watches and its deadline.
    pub(super) fn plan_triggers(&mut self, name: &Name) {
        let definition = self.registry.get(name).filter(|_| !self.projects.has_triggers_off(&name.project));
        self.file_watches.define(name, definition.map_or(&[], |it| &it.workflow.triggers));
        self.plan_deadline(name);
    }

    pub(super) fn delete_workflow(&mut self, name: Name) -> Result<Reply, CommandError> {
        self.registry.find(&name)?;
        self.file_watches.define(&name, &[]);
        self.registry.remove(&name);
        self.schedules.remove(&name);
        self.runs.admission.define(&name, None);
        self.events.remove(&name);
        self.periods.remove_workflow(&name);
        self.periods.reopen_all();
        self.deadlines.remove(&name);
        self.failures.workflow_deleted(&name);
        self.await_days_anew(&name);
        self.store(Edit::Workflow(name, None))
    }

    pub(super) fn set_paused(&mut self, name: &Name, paused: bool, now: Now) -> Result<Reply, CommandError> {
        self.registry.find(name)?;
        let had_effect = self.schedules.is_paused(name) != paused;
        self.schedules.set_paused(name, paused, &mut self.runs, &mut self.alerts, now);
        self.events.wake(name);
        self.periods.release(name);
        self.plan_deadline(name);
        Ok(Reply::Done.with_effect(had_effect))
    }

    pub(super) fn set_maintenance(
        &mut self,
        is_on: bool,
        note: Option<String>,
        by: Option<String>,
        now: Now,
    ) -> Result<Reply, CommandError> {
        if note.as_ref().is_some_and(|note| note.len() > limits::PATH_BYTES) {
            return Err(CommandError::Invalid(format!("a note has at most {} bytes", limits::PATH_BYTES)));
        }
        let maintenance = match self.maintenance.clone() {
            _ if !is_on => None,
            Some(earlier) => Some(Maintenance { note: note.or(earlier.note), ..earlier }),
            None => Some(Maintenance { since: now.wall, by, note }),
        };
        if maintenance == self.maintenance {
            return Ok(Reply::Done.with_effect(false));
        }
        self.schedules.hold(maintenance.as_ref().map(|it| it.since));
        self.runs.admission.set_maintenance(is_on);
        self.maintenance.clone_from(&maintenance);
        self.store(Edit::Maintenance(maintenance))
    }

    /// The workflow and all that run after it may have other firings now.
    pub(super) fn await_days_anew(&mut self, name: &Name) {
        if self.runs.watches.is_empty() {
            return;
        }
        for name in self.registry.with_all_followers(name) {
            self.runs.await_days_anew(&name);
        }
    }
}
