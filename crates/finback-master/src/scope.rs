//! What one request may see of the master.

use crate::Error;
use finback_core::RunId;
use finback_engine::{CommandError, Projects, RunRecord, backfill_name};
use finback_store::Reader;
use finback_workflow::{Name, Project};

/// Each part that holds users' work is given one, and shows and changes nothing outside of it.
#[derive(Clone)]
pub struct Scope {
    pub project: Project,
    /// The request has named the project. If it has not, a cluster admin's may be about the whole cluster.
    pub is_named: bool,
    pub is_cluster_admin: bool,
    /// The one workflow that a limited token is for.
    pub workflow: Option<String>,
    /// All projects, as of the request's start.
    pub projects: Projects,
}

impl Scope {
    /// That of the master's own work. It knows of no other project, and so checks none.
    pub(crate) fn unchecked() -> Self {
        Self {
            project: Project::DEFAULT,
            is_named: false,
            is_cluster_admin: true,
            workflow: None,
            projects: Projects::default(),
        }
    }

    /// `None` if the request is about the whole cluster.
    pub fn narrowed_to(&self) -> Option<&Project> {
        (self.is_named || !self.is_cluster_admin).then_some(&self.project)
    }

    pub fn no_project(&self) -> Error {
        CommandError::NoProject(self.project.clone()).into()
    }

    pub(crate) fn workflow_name(&self, name: &str) -> Result<Name, Error> {
        match &self.workflow {
            Some(only) if only != name => {
                Err(Error::Forbidden(format!("this token is only for the workflow `{only}`")))
            }
            _ => Ok(self.project.name(name)),
        }
    }

    pub(crate) fn has_all_runs(&self) -> bool {
        self.workflow.is_none() && self.projects.has_only_had_default()
    }

    /// A run outside of the scope gives the error of one that does not exist.
    pub(crate) fn run(&self, reader: &Reader, id: RunId) -> Result<RunRecord, Error> {
        match reader.run_record(id)? {
            Some(record) if self.has_all_runs() || self.includes(reader, &record)? => Ok(record),
            _ => Err(Error::no_run(id)),
        }
    }

    fn includes(&self, reader: &Reader, record: &RunRecord) -> Result<bool, Error> {
        let Some(only) = &self.workflow else { return Ok(record.workflow.project == self.project) };
        let only = self.project.name(only);
        let mut next = Some(record.clone());
        while let Some(run) = next.filter(|run| run.workflow.project == self.project) {
            if (run.workflow == only && run.version.is_some()) || run.workflow == backfill_name(&only) {
                return Ok(true);
            }
            next = run.parent.map(|id| reader.run_record(id)).transpose()?.flatten();
        }
        Ok(false)
    }
}
