//! What the API can do with projects.

use crate::auth::AccessChanges;
use crate::driver::EngineClient;
use crate::scope::Scope;
use crate::storage::{Storage, off_loop, run_to_completion};
use crate::{Error, Performed};
use finback_api::{ProjectStatus, ProjectSummary, Rights};
use finback_core::{Role, RunId};
use finback_engine::{Command, Engine, ProjectEdit, Projects};
use finback_workflow::Project;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::{Mutex, watch};

#[derive(Clone)]
pub struct ProjectService {
    pub(crate) engine: EngineClient,
    pub(crate) storage: Arc<Storage>,
    /// A copy of the engine's projects, since every request needs them.
    pub(crate) current: watch::Sender<Projects>,
    /// The same lock as for applying workflows, since sharing one can close a loop of triggers too.
    pub(crate) editing: Arc<Mutex<()>>,
    pub(crate) access_changes: AccessChanges,
    pub(crate) scope: Arc<Scope>,
}

impl ProjectService {
    pub fn current(&self) -> Projects {
        self.current.borrow().clone()
    }

    /// The project of any run, for the guard to decide on.
    pub async fn of_run(&self, id: RunId) -> Result<Option<Project>, Error> {
        self.storage.read(move |reader| Ok(reader.run_record(id)?.map(|run| run.workflow.project))).await
    }

    /// The projects in which these rights give a role.
    pub async fn list(&self, rights: Rights) -> Result<Vec<ProjectSummary>, Error> {
        let list = move |engine: &Engine, _| {
            let with_role = engine.projects().all().filter_map(|it| Some((it, rights.role_in(&it.name)?)));
            with_role.map(|(it, role)| it.summary(role, engine.tasks_on_workers(&it.name))).collect()
        };
        self.engine.query(list).await
    }

    /// The project of the request. `role` is the caller's.
    pub async fn status(&self, role: Role) -> Result<ProjectStatus, Error> {
        self.status_of(self.scope.project.clone(), role).await
    }

    /// Changes the project of the request.
    pub async fn edit(&self, edit: ProjectEdit) -> Result<Performed<ProjectStatus>, Error> {
        self.edit_any(self.scope.project.clone(), edit).await
    }

    /// Changes a project, for a cluster admin.
    pub async fn edit_any(
        &self,
        name: Project,
        edit: ProjectEdit,
    ) -> Result<Performed<ProjectStatus>, Error> {
        let performed = run_to_completion(self.clone().carry_out(name.clone(), edit)).await?;
        let status = self.status_of(name, Role::Admin).await.map_err(Error::after_change)?;
        Ok(performed.map(|()| status))
    }

    pub async fn delete(&self, name: Project) -> Result<(), Error> {
        run_to_completion(self.clone().carry_out(name, ProjectEdit::Delete)).await.map(drop)
    }

    async fn carry_out(self, name: Project, edit: ProjectEdit) -> Result<Performed<()>, Error> {
        let _editing = self.editing.lock().await;
        if let ProjectEdit::Share { is_shared: true, .. } = edit {
            let mut network = self.engine.query(|engine, _| engine.network()).await?;
            network.projects.put(network.projects.edited(&name, edit.clone(), jiff::Timestamp::now())?);
            let asker = name.clone();
            off_loop(move || network.check(&asker).map_err(Error::Conflict)).await?;
        }
        let reply = self.engine.execute(Command::Project(name, edit)).await;
        // The engine may have taken the change even if its commit is late.
        let projects = self.engine.query(|engine, _| engine.projects().clone()).await;
        self.current.send_replace(projects.map_err(Error::after_change)?);
        self.access_changes.send_replace(());
        Ok(reply?.map(drop))
    }

    async fn status_of(&self, name: Project, role: Role) -> Result<ProjectStatus, Error> {
        let key = name.clone();
        let tasks = self.engine.query(move |engine, _| engine.tasks_on_workers(&key)).await?;
        let projects = self.current();
        let record = projects.find(&name)?;
        let mut shared_with_it = BTreeMap::<_, BTreeSet<_>>::new();
        for workflow in projects.shared_with(&name) {
            shared_with_it.entry(workflow.project.clone()).or_default().insert(workflow.to_string());
        }
        Ok(ProjectStatus {
            summary: record.summary(role, tasks),
            variables: record.variables.clone(),
            shares: record.shares.clone(),
            shared_with_it,
            groups: record.groups.clone(),
        })
    }
}
