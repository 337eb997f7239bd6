//! Changes to projects, which each part must follow.

use super::Engine;
use crate::placement::Clearance;
use crate::{CommandError, Edit, Now, ProjectEdit, ProjectRecord, Reply};
use finback_workflow::alerts::ClusterAlerts;
use finback_workflow::{Name, Project};

impl Engine {
    pub(super) fn edit_project(
        &mut self,
        name: &Project,
        edit: ProjectEdit,
        now: Now,
    ) -> Result<Reply, CommandError> {
        let record = self.projects.edited(name, edit.clone(), now.wall)?;
        self.check_edit(&record, &edit, now)?;
        if self.projects.get(name) == Some(&record) {
            return Ok(Reply::Done.with_effect(false));
        }
        self.projects.put(record.clone());
        self.registry.set_projects(self.projects.clone());
        match edit {
            ProjectEdit::Add { .. } | ProjectEdit::Limits(_) => self.confine(&record),
            ProjectEdit::Delete => {
                self.confine(&record);
                self.alerts.set(name.clone(), ClusterAlerts::default());
            }
            ProjectEdit::Triggers { are_on } => self.switch_triggers(name, are_on, now),
            ProjectEdit::Variable(..) => self.renew_defaults(name, now),
            ProjectEdit::Share { workflow, .. } => {
                self.await_days_anew(&name.name(&workflow));
                self.periods.reopen_all();
            }
            ProjectEdit::Group(..) => {}
        }
        self.store(Edit::Project(Box::new(record)))
    }

    /// The checks that need more than the projects' records.
    fn check_edit(&self, record: &ProjectRecord, edit: &ProjectEdit, now: Now) -> Result<(), CommandError> {
        let name = &record.name;
        match edit {
            ProjectEdit::Add { force: false } if !self.projects.are_several() => {
                self.check_second(record, now)
            }
            ProjectEdit::Delete => self.check_empty(name),
            ProjectEdit::Share { workflow, is_shared: true, .. } => {
                self.registry.find(&name.name(workflow)).map(drop)
            }
            ProjectEdit::Variable(variable, Some(_)) => {
                let workflows = self.registry.of_project(name).map(|definition| &definition.workflow);
                for workflow in workflows.filter(|workflow| workflow.params.contains_key(variable)) {
                    workflow.check_variables(&record.variables).map_err(CommandError::Invalid)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Refuses a second project that would leave `default` without one of its workers.
    fn check_second(&self, record: &ProjectRecord, now: Now) -> Result<(), CommandError> {
        let mut projects = self.projects.clone();
        projects.put(record.clone());
        for worker in self.fleet.all().filter(|worker| worker.is_listed(now)) {
            if let Some(Clearance::Barred(_)) =
                Clearance::all(&worker.record, &projects).get(&Project::DEFAULT)
            {
                return Err(CommandError::Conflict(format!(
                    "the tasks on the worker {} can read the master's folder, so with a second project it would take no more; \
                     run it as another user, or start it as root with `--allow-user USER` and run \
                     `finback project set default --run-as USER`; or add the project with --force",
                    worker.record.profile.name
                )));
            }
        }
        Ok(())
    }

    fn check_empty(&self, name: &Project) -> Result<(), CommandError> {
        let left = [
            (self.registry.of_project(name).next().is_some(), "workflows"),
            (self.runs.unfinished().any(|run| run.project() == name), "unfinished runs"),
            (!self.secrets(name).is_empty(), "secrets"),
            (!self.pools(name).is_empty(), "pools"),
        ];
        let left: Vec<_> = left.into_iter().filter(|&(is_there, _)| is_there).map(|(_, what)| what).collect();
        if left.is_empty() {
            return Ok(());
        }
        Err(CommandError::Conflict(format!("`{name}` still has {}; remove those first", left.join(" and "))))
    }

    fn confine(&mut self, record: &ProjectRecord) {
        self.runs.placement.set_cap(&record.name, record.max_tasks);
        for worker in self.fleet.set_projects(self.projects.clone()) {
            self.file_watches.review(worker);
        }
    }

    fn switch_triggers(&mut self, project: &Project, are_on: bool, now: Now) {
        self.schedules.switch(project, are_on, &mut self.runs, &mut self.alerts, now);
        for name in self.workflows_of(project) {
            self.plan_triggers(&name);
        }
    }

    /// A version keeps its number, since its file is the same.
    fn renew_defaults(&mut self, project: &Project, now: Now) {
        for name in self.workflows_of(project) {
            let Some(definition) = self.registry.get(&name) else { continue };
            if let Some(renewed) = definition.with_variables(self.projects.variables(project)) {
                self.take_definition(renewed, now);
            }
        }
    }

    fn workflows_of(&self, project: &Project) -> Vec<Name> {
        self.registry.of_project(project).map(|definition| definition.workflow.name.clone()).collect()
    }
}
