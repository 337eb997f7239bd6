//! Stored workflows: showing, starting and deleting them.

use crate::event_loop::now;
use crate::storage::off_loop;
use crate::submission::check_key;
use crate::{Error, Handle};
use finback_api::{Backfill, Dependants, RunSummary, RunsQuery, Start, Version, WorkflowStatus};
use finback_core::{RunId, Trigger, random_u64};
use finback_engine::{Definition, Engine, RunRecord, WorkflowState, backfill};
use finback_store::Reader;
use finback_workflow::Workflow;
use jiff::tz::TimeZone;
use std::collections::HashMap;
use std::sync::Arc;

impl Handle {
    /// For `finback run`: a workflow that its tasks call. It is never scheduled.
    pub async fn lend_workflow(&self, workflow: Workflow) -> Result<(), Error> {
        let version = Version {
            number: 1,
            applied_at: now().wall,
            by: None,
            source: String::new(),
            timezone: None,
            files: None,
        };
        let workflow = Arc::new(Workflow { schedule: None, ..workflow });
        self.with_engine(|engine, now| engine.define(version, workflow, now)).await
    }

    pub async fn workflows(&self) -> Result<Vec<WorkflowStatus>, Error> {
        let workflows = self.with_engine(|engine, _| engine.workflows()).await?;
        self.shared
            .storage
            .read(|reader| workflows.into_iter().map(|it| with_last_run(it, reader)).collect())
            .await
    }

    pub async fn workflow(&self, name: String) -> Result<WorkflowStatus, Error> {
        let workflow = self.with_engine(move |engine, _| engine.workflow(&name)).await??;
        self.shared.storage.read(|reader| with_last_run(workflow, reader)).await
    }

    /// Newest first, and without their sources.
    pub async fn versions(&self, name: String) -> Result<Vec<Version>, Error> {
        self.definition(&name).await?;
        self.shared.storage.read(move |reader| Ok(reader.versions(&name)?)).await
    }

    pub async fn version(&self, name: String, number: u32) -> Result<Version, Error> {
        self.definition(&name).await?;
        let missing = Error::NotFound(format!("`{name}` has no version {number}; `finback show` lists them"));
        self.shared.storage.read(move |reader| reader.version(&name, Some(number))?.ok_or(missing)).await
    }

    pub async fn set_paused(&self, name: String, paused: bool) -> Result<WorkflowStatus, Error> {
        let set = move |engine: &mut Engine, now| {
            engine.set_paused(&name, paused, now)?;
            engine.workflow(&name)
        };
        let workflow = self.decide(set).await??;
        self.shared.storage.read(|reader| with_last_run(workflow, reader)).await
    }

    pub async fn dependants(&self, name: String) -> Result<Dependants, Error> {
        let own_name = name.clone();
        let copy = move |engine: &mut Engine, _| {
            engine.workflow(&own_name).map(|own| (own, engine.workflows(), engine.unfinished_workflows()))
        };
        let (own, stored, unfinished) = self.with_engine(copy).await??;
        off_loop(move || {
            let name = name.as_str();
            let mut dependants = Dependants { owed: own.owed_firings() as u32, ..Dependants::default() };
            for workflow in
                stored.iter().map(|state| &state.definition().workflow).filter(|it| it.name != name)
            {
                if workflow.called().contains(name) {
                    dependants.callers.push(workflow.name.clone());
                }
                if workflow.awaited().contains(name) {
                    dependants.waiters.push(workflow.name.clone());
                }
            }
            // Thousands of runs may share one workflow.
            let mut names_it = HashMap::new();
            for (id, trigger, workflow) in &unfinished {
                let look = || workflow.called().contains(name) || workflow.awaited().contains(name);
                if !*names_it.entry(Arc::as_ptr(workflow)).or_insert_with(look) {
                    continue;
                }
                if *trigger == Trigger::Backfill && workflow.name == backfill::name_for(name) {
                    dependants.backfills.push(*id);
                } else {
                    dependants.runs += 1;
                }
            }
            Ok(dependants)
        })
        .await
    }

    pub async fn delete_workflow(&self, name: String) -> Result<(), Error> {
        self.exclusively(async move |handle| {
            Ok(handle.decide(move |engine, _| engine.delete_workflow(&name)).await??)
        })
        .await
    }

    pub async fn start(&self, name: String, start: Start) -> Result<RunSummary, Error> {
        let workflow = name.clone();
        let key = start.key.clone();
        let begin = async move |handle: Handle| {
            let zone = TimeZone::system();
            let start = move |engine: &mut Engine, now| {
                engine.check_room()?;
                Ok::<_, Error>(engine.start(&name, start, &zone, now)?)
            };
            Ok(handle.decide(start).await??.summary())
        };
        self.once_per_key(workflow, key, begin).await
    }

    pub async fn backfill(&self, name: String, request: Backfill) -> Result<RunSummary, Error> {
        let definition = self.definition(&name).await?;
        self.check_needs(definition.workflow.clone()).await?;
        let key = request.key.clone();
        let by = request.by.clone();
        let spec = off_loop(move || {
            backfill::spec(&definition, &request, &TimeZone::system(), now().wall).map_err(Error::Invalid)
        })
        .await?;
        let record = RunRecord {
            key,
            by,
            ..RunRecord::new(RunId::from_bits(random_u64()), &spec, Trigger::Backfill, now().wall)
        };
        self.store_and_adopt(spec, record).await
    }

    /// What the workflow needs that the cluster does not have.
    pub async fn warnings(&self, workflow: Arc<Workflow>) -> Result<Vec<String>, Error> {
        let inventory = self.with_engine(|engine, _| engine.inventory()).await?;
        off_loop(move || Ok(inventory.warnings(&workflow, now().wall))).await
    }

    pub async fn definition(&self, name: &str) -> Result<Definition, Error> {
        let name = name.to_owned();
        Ok(self.with_engine(move |engine, _| engine.workflow(&name)).await??.definition().clone())
    }

    /// Returns the run that has the key, or else the one that `begin` makes.
    pub(crate) async fn once_per_key<F>(
        &self,
        workflow: String,
        key: Option<String>,
        begin: impl FnOnce(Handle) -> F + Send + 'static,
    ) -> Result<RunSummary, Error>
    where
        F: Future<Output = Result<RunSummary, Error>> + Send + 'static,
    {
        let Some(key) = key else { return self.to_the_end(begin).await };
        check_key(&key)?;
        self.exclusively(async move |handle| {
            match handle.shared.storage.read(move |reader| Ok(reader.run_with_key(&workflow, &key)?)).await? {
                Some(record) => Ok(record.summary()),
                None => begin(handle).await,
            }
        })
        .await
    }
}

fn with_last_run(state: WorkflowState, reader: &Reader) -> Result<WorkflowStatus, Error> {
    let workflow = state.status(now().wall);
    let query = RunsQuery {
        workflow: Some(workflow.name.clone()),
        stored: Some(true),
        limit: Some(1),
        ..RunsQuery::default()
    };
    Ok(WorkflowStatus { last_run: reader.runs(&query)?.first().map(RunRecord::summary), ..workflow })
}
