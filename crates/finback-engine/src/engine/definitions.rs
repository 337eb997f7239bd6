//! Changes to stored workflows and to maintenance, which each part must follow.

use super::Engine;
use crate::{CommandError, Definition, Edit, Maintenance, Now, Reply, VersionRecord};
use finback_workflow::{Workflow, limits};
use std::sync::Arc;

impl Engine {
    pub(super) fn define(&mut self, versions: Vec<(VersionRecord, Arc<Workflow>)>, now: Now) {
        for (version, workflow) in versions {
            let name = &workflow.name;
            let definition =
                Definition { version: version.number, workflow: workflow.clone(), files: version.files };
            let per = |workflow: &Workflow| workflow.periodic().map(|(_, per)| per);
            if self.registry.get(name).is_some_and(|before| per(&before.workflow) != per(&workflow)) {
                self.periods.remove_workflow(name);
            }
            self.schedules.define(definition.clone(), &mut self.runs, &mut self.alerts, now);
            self.register_workflow(definition);
            self.await_days_anew(name);
            self.outbox.batch.changes.edits.push(Edit::Version(version, workflow));
        }
        self.periods.reopen_all();
    }

    /// The workflow must have its schedules already.
    pub(super) fn register_workflow(&mut self, definition: Definition) {
        let workflow = definition.workflow.clone();
        self.file_watches.define(&workflow.name, &workflow.triggers);
        self.registry.insert(definition);
        self.runs.admission.define(&workflow.name, Some(workflow.concurrency.as_ref().map(|it| it.limit)));
        self.plan_deadline(&workflow.name);
    }

    pub(super) fn delete_workflow(&mut self, name: String) -> Result<Reply, CommandError> {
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

    pub(super) fn set_paused(&mut self, name: &str, paused: bool, now: Now) -> Result<Reply, CommandError> {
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
    fn await_days_anew(&mut self, name: &str) {
        if self.runs.watches.is_empty() {
            return;
        }
        for name in self.registry.with_all_followers(name) {
            self.runs.await_days_anew(&name);
        }
    }
}
