//! Stored workflows: applying, showing and starting them.

use crate::event_loop::now;
use crate::storage::off_loop;
use crate::submission::{check_key, parse};
use crate::{Error, Handle};
use finback_engine::{Definition, RunRecord, backfill};
use finback_protocol::api::{
    Application, Applied, Backfill, Change, RunSummary, RunsQuery, Start, Trigger, Version, WorkflowFile,
    WorkflowStatus,
};
use finback_protocol::{RunId, random_u64};
use finback_store::Reader;
use finback_workflow::Workflow;
use finback_workflow::alerts::Destination;
use finback_workflow::schedule::time_zone;
use jiff::tz::TimeZone;
use std::collections::BTreeMap;
use std::sync::Arc;

/// One workflow of an application, beside the version that is stored.
struct Candidate {
    workflow: Arc<Workflow>,
    version: Version,
    change: Change,
    previous: Option<Version>,
}

impl Handle {
    pub async fn apply(
        &self,
        Application { workflows, timezone, dry_run, by }: Application,
    ) -> Result<Vec<Applied>, Error> {
        self.exclusively(async move |handle| {
            let checker = handle.clone();
            let compare = move |reader: &Reader| {
                let candidates = workflows
                    .into_iter()
                    .map(|file| checker.candidate(file, timezone.as_deref(), dry_run, reader));
                candidates.collect::<Result<Vec<_>, _>>()
            };
            let candidates = handle.shared.storage.read(compare).await?;
            let mut names = BTreeMap::new();
            if let Some(twice) = candidates
                .iter()
                .find(|it| names.insert(it.workflow.name.clone(), it.workflow.clone()).is_some())
            {
                return Err(Error::Invalid(format!(
                    "two workflows are named `{}`; give one another `name`",
                    twice.workflow.name
                )));
            }
            let store = move |engine: &mut finback_engine::Engine, now| {
                let applied =
                    candidates.into_iter().map(|Candidate { workflow, version, change, previous }| {
                        let (name, definition) = (
                            workflow.name.clone(),
                            Definition { version: version.number, workflow: workflow.clone(), files: None },
                        );
                        let mut warnings = engine.unmet_needs(&workflow, |called| names.contains_key(called));
                        warnings.extend(engine.doubts(&workflow, &names));
                        if engine.cluster_alerts().smtp.is_none()
                            && workflow.alerts.iter().any(|it| matches!(it.to, Destination::Email(_)))
                        {
                            warnings.push(
                                "no mail server is set; name one with `finback alerts set FILE`".into(),
                            );
                        }
                        let (paused, schedule) = (
                            engine.workflow(&name, now).is_ok_and(|it| it.paused),
                            definition.schedule_status(now.wall),
                        );
                        if !dry_run && change != Change::Unchanged {
                            engine.define(Version { by: by.clone(), ..version }, workflow, now);
                        }
                        Applied {
                            name,
                            change,
                            version: definition.version,
                            previous,
                            schedule,
                            paused,
                            warnings,
                        }
                    });
                applied.collect()
            };
            handle.decide(store).await
        })
        .await
    }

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
        let workflows = self.with_engine(|engine, now| engine.workflows(now)).await?;
        self.shared
            .storage
            .read(|reader| workflows.into_iter().map(|it| with_last_run(it, reader)).collect())
            .await
    }

    pub async fn workflow(&self, name: String) -> Result<WorkflowStatus, Error> {
        let workflow = self.with_engine(move |engine, now| engine.workflow(&name, now)).await??;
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
        let workflow = self.decide(move |engine, now| engine.set_paused(&name, paused, now)).await??;
        self.shared.storage.read(|reader| with_last_run(workflow, reader)).await
    }

    pub async fn delete_workflow(&self, name: String) -> Result<(), Error> {
        self.exclusively(async move |handle| {
            Ok(handle.decide(move |engine, _| engine.delete_workflow(&name)).await??)
        })
        .await
    }

    pub async fn start(&self, name: String, start: Start) -> Result<RunSummary, Error> {
        let (workflow, key) = (name.clone(), start.key.clone());
        let begin = async move |handle: Handle| {
            let zone = TimeZone::system();
            Ok(handle.decide(move |engine, now| engine.start(&name, start, &zone, now)).await??.summary())
        };
        self.once_per_key(workflow, key, begin).await
    }

    pub async fn backfill(&self, name: String, request: Backfill) -> Result<RunSummary, Error> {
        let definition = self.definition(&name).await?;
        self.check_needs(definition.workflow.clone()).await?;
        let (key, by) = (request.key.clone(), request.by.clone());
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
        self.with_engine(move |engine, _| {
            let doubts = engine.doubts(&workflow, &BTreeMap::new());
            engine.unmet_needs(&workflow, |_| false).into_iter().chain(doubts).collect()
        })
        .await
    }

    pub async fn definition(&self, name: &str) -> Result<Definition, Error> {
        let name = name.to_owned();
        Ok(self.with_engine(move |engine, _| engine.definition(&name).cloned()).await??)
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

    fn candidate(
        &self,
        file: WorkflowFile,
        timezone: Option<&str>,
        dry_run: bool,
        reader: &Reader,
    ) -> Result<Candidate, Error> {
        let mut workflow = parse(&file.source, file.default_name.as_deref())?;
        if let Some(schedule) = workflow.schedule.as_mut().filter(|schedule| schedule.timezone.is_none()) {
            let zone = timezone.map_or_else(|| Ok(TimeZone::system()), time_zone).map_err(Error::Invalid)?;
            let unnamed = || {
                Error::Invalid(format!(
                    "the master's time zone has no name; give `{}` a `timezone`",
                    workflow.name
                ))
            };
            schedule.timezone = Some(zone.iana_name().ok_or_else(unnamed)?.to_owned());
        }
        if let Some(base) = file.replaces {
            check_edit(&workflow, file.default_name.as_deref(), base, reader)?;
        }
        let files = if dry_run { file.files } else { self.check_files(&workflow, file.files)? };
        let timezone = workflow.schedule.as_ref().and_then(|schedule| schedule.timezone.clone());
        let previous = reader.version(&workflow.name, None)?;
        // The same file, saved by another editor, is no new version.
        let lines = |source: &'_ str| source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (change, number) = match &previous {
            None => (Change::Created, reader.last_version(&workflow.name)? + 1),
            Some(it)
                if (lines(&it.source), &it.timezone, it.files) == (lines(&file.source), &timezone, files) =>
            {
                (Change::Unchanged, it.number)
            }
            Some(it) => (Change::Updated, it.number + 1),
        };
        let version =
            Version { number, applied_at: now().wall, by: None, source: file.source, timezone, files };
        Ok(Candidate {
            workflow: Arc::new(workflow),
            version,
            change,
            previous: previous.filter(|_| change == Change::Updated),
        })
    }
}

/// An edit of the stored text must undo nobody else's, and comes with no files of its own.
fn check_edit(edited: &Workflow, name: Option<&str>, base: u32, reader: &Reader) -> Result<(), Error> {
    let stored = reader.version(&edited.name, None)?;
    let refusal = match (base, &stored) {
        (1.., _) if name.is_some_and(|name| name != edited.name) => {
            "an edit cannot change the `name`; make a new workflow for that".into()
        }
        (1.., None) => {
            format!("`{}` has been deleted meanwhile; copy your text into a new workflow", edited.name)
        }
        (0, Some(_)) => format!("there is a workflow `{}` already; choose another `name`", edited.name),
        (_, Some(latest)) if latest.number != base => {
            format!("version {} was saved meanwhile, and this would undo it", latest.number)
        }
        _ if stored
            .as_ref()
            .map(|it| parse(&it.source, name))
            .and_then(Result::ok)
            .map(|it| it.files)
            .unwrap_or_default()
            != edited.files =>
        {
            "`files` can change only through `finback apply`, which uploads them".into()
        }
        _ => return Ok(()),
    };
    Err(Error::Conflict(refusal))
}

fn with_last_run(workflow: WorkflowStatus, reader: &Reader) -> Result<WorkflowStatus, Error> {
    let query = RunsQuery {
        workflow: Some(workflow.name.clone()),
        stored: Some(true),
        limit: Some(1),
        ..RunsQuery::default()
    };
    Ok(WorkflowStatus { last_run: reader.runs(&query)?.first().map(RunRecord::summary), ..workflow })
}
