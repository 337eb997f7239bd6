//! What the API can do with stored workflows.

use super::apply::{Checked, Stored, check, parse_all};
use super::merge::merge;
use crate::clock::now;
use crate::driver::EngineClient;
use crate::objects::Blobs;
use crate::scope::Scope;
use crate::storage::{Storage, off_loop, run_to_completion};
use crate::{Error, Performed};
use finback_api::{
    Application, Applied, Backfill, BackfillPlan, CalendarQuery, Change, DayStatus, Dependants, Dependency,
    Draft, Merged, RunSummary, RunsQuery, Start, Version, WorkflowFile, WorkflowStatus,
};
use finback_core::Trigger;
use finback_engine::{
    Command, CommandError, Definition, Engine, Inventory, NewRun, Plan, RunRecord, VersionRecord,
    WorkflowState, backfill, backfill_name, history,
};
use finback_store::Reader;
use finback_workflow::kind::Kind;
use finback_workflow::{Name, Project, Workflow, limits};
use jiff::tz::TimeZone;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use tokio::sync::Mutex;

/// Comparing two texts can take as long as the product of their lengths.
pub const MAX_EDITED_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Workflows {
    pub(crate) scope: Arc<Scope>,
    pub(crate) engine: EngineClient,
    pub(crate) storage: Arc<Storage>,
    pub(crate) blobs: Blobs,
    pub(crate) kinds: &'static [Kind],
    /// Held from reading a workflow's latest version until its next one is stored.
    pub(crate) editing: Arc<Mutex<()>>,
}

/// How the runs of a stored workflow have ended lately.
pub struct Standing {
    pub workflow: Name,
    pub success: Option<RunSummary>,
    pub is_failing: bool,
}

impl Workflows {
    pub(crate) fn within(&self, scope: &Arc<Scope>) -> Self {
        Self { scope: scope.clone(), blobs: self.blobs.within(scope), ..self.clone() }
    }

    /// Stores all of the workflows, or none.
    pub async fn apply(&self, application: Application) -> Result<Vec<Applied>, Error> {
        if application.workflows.len() > limits::WORKFLOWS_PER_APPLY {
            let limit = limits::WORKFLOWS_PER_APPLY;
            return Err(Error::Invalid(format!(
                "that is more than the limit of {limit} workflows; apply them in parts"
            )));
        }
        run_to_completion(self.clone().apply_exclusively(application)).await
    }

    async fn apply_exclusively(self, application: Application) -> Result<Vec<Applied>, Error> {
        let Self { engine, storage, blobs, kinds, editing, scope } = self;
        let _editing = editing.lock().await;
        engine.sync().await?;
        let dry_run = application.dry_run;
        let project = scope.project.clone();
        let folders: Vec<_> = application.prune.iter().cloned().map(Into::into).collect();
        let copy = move |engine: &Engine, _| Stored {
            inventory: engine.inventory(&project),
            network: engine.network(),
            prunable: engine.applied_from(&project, &folders),
        };
        let stored = engine.query(copy).await?;
        let project = scope.project.clone();
        let parsed = off_loop(move || parse_all(application, &scope.project, &blobs, kinds)).await?;
        let Checked { versions, pruned, mut outcomes } =
            storage.read(move |reader| check(parsed, stored, reader)).await?;

        let sources: Vec<_> =
            versions.iter().map(|it| it.provenance.as_ref().map(|it| it.source.clone())).collect();
        let complete = move |engine: &Engine, _| {
            for (applied, source) in outcomes.iter_mut().zip(sources) {
                let name = project.name(&applied.name);
                applied.paused = engine.is_paused(&name);
                applied.triggers_off = engine.projects().has_triggers_off(&project);
                if let Some(before) =
                    engine.provenance(&name).filter(|it| source.is_some_and(|new| new != it.source))
                {
                    applied
                        .warnings
                        .push(format!("it was last applied from {} in {}", before.path, before.source));
                }
            }
            for applied in outcomes.iter_mut().filter(|it| it.change == Change::Pruned) {
                applied.origin = engine.provenance(&project.name(&applied.name)).cloned().map(Into::into);
            }
            outcomes
        };
        let outcomes = engine.query(complete).await?;
        if !dry_run {
            engine.execute(Command::Define { versions, pruned }).await?;
        }
        Ok(outcomes)
    }

    /// Stores an earlier version as the next one, with the files and the time zone that it had.
    pub async fn restore(
        &self,
        name: String,
        number: u32,
        by: Option<String>,
    ) -> Result<Vec<Applied>, Error> {
        let Version { source, timezone, files, commit, .. } = self.version(name.clone(), number).await?;
        let file = WorkflowFile { source, default_name: Some(name), files, replaces: None, origin: None };
        self.apply(Application { workflows: vec![file], timezone, commit, by, ..Application::default() })
            .await
    }

    pub async fn merge(&self, name: String, Draft { base, source }: Draft) -> Result<Merged, Error> {
        let latest = self.version(name.clone(), self.definition(&name).await?.version).await?;
        let name = self.scope.workflow_name(&name)?;
        // Without the version that the edit began with, nothing tells who has changed what.
        let base = self.storage.read(move |reader| Ok(reader.version(&name, Some(base))?)).await?;
        let base = base.map(|version| version.source).unwrap_or_default();
        if [&base, &source, &latest.source].iter().any(|text| text.len() > MAX_EDITED_BYTES) {
            let limit = MAX_EDITED_BYTES >> 10;
            return Err(Error::Invalid(format!(
                "texts over {limit} KiB are not merged; use `finback apply`"
            )));
        }
        off_loop(move || {
            let (source, conflicts) = merge(&base, &source, &latest.source);
            Ok(Merged { source, conflicts, latest })
        })
        .await
    }

    /// Defines a workflow that the tasks of a `finback run` call. Nothing else starts it.
    pub async fn lend(&self, workflow: Workflow) -> Result<(), Error> {
        let version = VersionRecord {
            number: 1,
            applied_at: now().wall,
            by: None,
            commit: None,
            source: String::new(),
            timezone: None,
            files: None,
        };
        let workflow =
            Arc::new(Workflow { schedules: Vec::new(), triggers: Vec::new(), due_by: None, ..workflow });
        self.engine.execute(Command::define(version, workflow)).await?;
        Ok(())
    }

    pub async fn delete(&self, name: String) -> Result<(), Error> {
        let _editing = self.editing.lock().await;
        self.engine.execute(Command::DeleteWorkflow(self.scope.workflow_name(&name)?)).await?;
        Ok(())
    }

    pub async fn set_paused(&self, name: String, paused: bool) -> Result<Performed<WorkflowStatus>, Error> {
        let performed = self
            .engine
            .execute(Command::SetPaused { workflow: self.scope.workflow_name(&name)?, paused })
            .await?;
        let status = self.status(name).await.map_err(Error::after_change)?;
        Ok(performed.map(|_| status))
    }

    pub async fn start(&self, workflow: String, request: Start) -> Result<Performed<RunSummary>, Error> {
        let workflow = self.scope.workflow_name(&workflow)?;
        self.engine.execute_for_run(Command::Start { workflow, request, zone: TimeZone::system() }).await
    }

    pub async fn backfill(&self, name: String, request: Backfill) -> Result<Performed<RunSummary>, Error> {
        let needs_of = self.definition(&name).await?.workflow;
        let Backfill { key, by, .. } = request.clone();
        // A repeat of a backfill that has filled all holes gets its run, and not a refusal.
        let earlier = key.clone().map(|key| (backfill_name(&needs_of.name), key));
        let find = |reader: &Reader| {
            Ok(earlier.map(|(name, key)| reader.run_with_key(&name, &key)).transpose()?.flatten())
        };
        if let Some(record) = self.storage.read(find).await? {
            return Ok(Performed { value: record.summary(), had_effect: false });
        }
        let spec = self.plan_backfill(name, request).await?.spec.map_err(Error::Invalid)?;
        let plan = off_loop(|| Ok(Arc::new(Plan::new(spec)))).await?;
        let run = NewRun { id: None, plan, needs_of, trigger: Trigger::Backfill, key, by };
        self.engine.execute_for_run(Command::Submit(Box::new(run))).await
    }

    pub async fn backfill_plan(&self, name: String, request: Backfill) -> Result<BackfillPlan, Error> {
        Ok(self.plan_backfill(name, request).await?.plan)
    }

    async fn plan_backfill(&self, name: String, request: Backfill) -> Result<backfill::Planned, Error> {
        self.read_days(name, move |state, reader| {
            backfill::plan(state, &request, &TimeZone::system(), reader, now())
        })
        .await
    }

    pub async fn calendar(&self, name: String, query: CalendarQuery) -> Result<Vec<DayStatus>, Error> {
        self.read_days(name, move |state, reader| history::calendar(state, &query, reader, now().wall)).await
    }

    async fn read_days<T: Send + 'static>(
        &self,
        name: String,
        read: impl FnOnce(&WorkflowState, &Reader) -> Result<T, CommandError> + Send + 'static,
    ) -> Result<T, Error> {
        let state = self.state(&name).await?;
        let _turn = self.storage.long_read().await;
        self.storage.read(move |reader| reader.snapshot(|| Ok(read(&state, reader)?))).await
    }

    /// How the stored workflows use each other, and workflows that are not stored.
    pub async fn dependencies(&self) -> Result<Vec<Dependency>, Error> {
        let inventory = self.inventory().await?;
        off_loop(move || Ok(inventory.dependencies())).await
    }

    pub async fn list(&self) -> Result<Vec<WorkflowStatus>, Error> {
        let project = self.scope.project.clone();
        let workflows = self.engine.query(move |engine, _| engine.workflows(&project)).await?;
        self.storage.read(move |reader| workflows.iter().map(|it| with_last_run(it, reader)).collect()).await
    }

    pub async fn status(&self, name: String) -> Result<WorkflowStatus, Error> {
        let workflow = self.state(&name).await?;
        let read = move |reader: &Reader| {
            let periods = workflow.waiting_periods(reader, now().wall).map_err(CommandError::from)?;
            Ok(WorkflowStatus { periods, ..with_last_run(&workflow, reader)? })
        };
        self.storage.read(read).await
    }

    pub async fn definition(&self, name: &str) -> Result<Definition, Error> {
        Ok(self.state(name).await?.definition().clone())
    }

    async fn state(&self, name: &str) -> Result<WorkflowState, Error> {
        let name = self.scope.workflow_name(name)?;
        Ok(self.engine.query(move |engine, _| engine.workflow(&name)).await??)
    }

    async fn inventory(&self) -> Result<Inventory, Error> {
        let project = self.scope.project.clone();
        self.engine.query(move |engine, _| engine.inventory(&project)).await
    }

    /// The workflow's versions, newest first and without their sources.
    pub async fn versions(&self, name: String) -> Result<Vec<Version>, Error> {
        let name = self.definition(&name).await?.workflow.name.clone();
        self.storage
            .read(move |reader| Ok(reader.versions(&name)?.into_iter().map(Into::into).collect()))
            .await
    }

    pub async fn version(&self, name: String, number: u32) -> Result<Version, Error> {
        let name = self.definition(&name).await?.workflow.name.clone();
        let missing = Error::NotFound(format!("`{name}` has no version {number}; `finback show` lists them"));
        self.storage
            .read(move |reader| reader.version(&name, Some(number))?.map(Into::into).ok_or(missing))
            .await
    }

    /// What the workflow needs that its project does not have.
    pub async fn warnings(&self, workflow: Arc<Workflow>) -> Result<Vec<String>, Error> {
        let inventory = self.inventory().await?;
        off_loop(move || Ok(inventory.warnings(&workflow, now().wall))).await
    }

    pub async fn dependants(&self, name: String) -> Result<Dependants, Error> {
        let name = self.scope.workflow_name(&name)?;
        let shared_with = self.scope.projects.sharers(&name).into_iter().flatten().cloned().collect();
        let own_name = name.clone();
        let copy = move |engine: &Engine, _| {
            engine.workflow(&own_name).map(|own| {
                (own, engine.workflows(&own_name.project), engine.unfinished_workflows(&own_name.project))
            })
        };
        let (own, stored, unfinished) = self.engine.query(copy).await??;
        off_loop(move || {
            let name = &name;
            let mut dependants = Dependants {
                owed: own.owed_firings() as u32,
                events: own.events_waiting(),
                shared_with,
                ..Dependants::default()
            };
            for workflow in
                stored.iter().map(|state| &state.definition().workflow).filter(|it| it.name != *name)
            {
                if workflow.called().contains(name) {
                    dependants.callers.push(workflow.name.to_string());
                }
                if workflow.sources().contains(name) {
                    dependants.followers.push(workflow.name.to_string());
                }
                if workflow.awaited().contains(name) {
                    dependants.waiters.push(workflow.name.to_string());
                }
            }
            // Thousands of runs may share one workflow.
            let mut names_it = HashMap::new();
            for (id, trigger, workflow) in &unfinished {
                let look = || workflow.called().contains(name) || workflow.awaited().contains(name);
                if !*names_it.entry(Arc::as_ptr(workflow)).or_insert_with(look) {
                    continue;
                }
                if *trigger == Trigger::Backfill && workflow.name == backfill_name(name) {
                    dependants.backfills.push(*id);
                } else {
                    dependants.runs += 1;
                }
            }
            Ok(dependants)
        })
        .await
    }

    /// Of one project, or of all.
    pub async fn standings(&self, project: Option<Project>) -> Result<Vec<Standing>, Error> {
        let list = move |reader: &Reader| {
            let failing: HashSet<_> = reader.failing_workflows()?.into_iter().collect();
            let mut standings = Vec::new();
            for workflow in reader.stored_names(project.as_ref())? {
                let success = reader.latest_success(&workflow)?.map(|record| record.summary());
                standings.push(Standing { is_failing: failing.contains(&workflow), success, workflow });
            }
            Ok(standings)
        };
        self.storage.read(list).await
    }
}

fn with_last_run(state: &WorkflowState, reader: &Reader) -> Result<WorkflowStatus, Error> {
    let workflow = state.status(now().wall);
    let query = RunsQuery {
        workflow: Some(workflow.name.clone()),
        stored: Some(true),
        limit: Some(1),
        ..RunsQuery::default()
    };
    Ok(WorkflowStatus {
        last_run: reader.runs(state.definition().workflow.project(), &query)?.first().map(RunRecord::summary),
        ..workflow
    })
}
