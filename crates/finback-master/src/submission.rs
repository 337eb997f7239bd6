//! From a workflow's text to a stored run.

use crate::event_loop::now;
use crate::storage::off_loop;
use crate::{Error, Handle, Opened};
use finback_api::{RunSummary, Submission};
use finback_core::{RunId, Trigger, random_u64};
use finback_engine::{Due, Plan, Run, RunRecord, RunSpec, StoredTasks};
use finback_store::{Packed, Reader};
use finback_workflow::schedule::time_zone;
use finback_workflow::{Workflow, limits};
use jiff::tz::TimeZone;
use std::sync::Arc;

impl Handle {
    /// Returns when the run is on disk. After an error there is no run.
    pub async fn submit(&self, submission: Submission) -> Result<RunSummary, Error> {
        self.submit_as(RunId::from_bits(random_u64()), submission).await
    }

    /// For a caller that needs the id beforehand. It must be random.
    pub async fn submit_as(&self, id: RunId, submission: Submission) -> Result<RunSummary, Error> {
        let _permit = self.shared.submissions.acquire().await;
        let handle = self.clone();
        let key = submission.key.clone();
        let by = submission.by.clone();
        let (spec, has_needs) = off_loop(move || {
            let mut spec =
                spec_of(parse(&submission.source, submission.default_name.as_deref())?, &submission)?;
            if spec.dir.is_none() {
                spec.files = handle.check_files(&spec.workflow, submission.files)?;
            }
            let workflow = &spec.workflow;
            let has_needs =
                !(workflow.secrets.is_empty() && workflow.pools().is_empty() && workflow.called().is_empty());
            Ok((spec, has_needs))
        })
        .await?;
        if has_needs {
            self.check_needs(spec.workflow.clone()).await?;
        }
        let record = RunRecord { key, by, ..RunRecord::new(id, &spec, Trigger::Submit, now().wall) };
        self.store_and_adopt(spec, record).await
    }

    pub(crate) async fn check_needs(&self, workflow: Arc<Workflow>) -> Result<(), Error> {
        self.with_engine(move |engine, _| engine.check_needs(&workflow)).await?.map_err(Error::Invalid)
    }

    pub(crate) async fn store_and_adopt(
        &self,
        spec: RunSpec,
        record: RunRecord,
    ) -> Result<RunSummary, Error> {
        self.once_per_key(record.workflow.clone(), record.key.clone(), async move |handle| {
            handle.with_engine(|engine, _| engine.check_room()).await??;
            let prepare = move || {
                Ok((
                    Packed::new(&spec),
                    Run::restore(Arc::new(Plan::new(spec)), record, StoredTasks::default(), now()),
                ))
            };
            let (packed, run) = off_loop(prepare).await?;
            let run = handle
                .shared
                .storage
                .write(move |store| store.insert_run(run.record(), &run.plan().spec, &packed).map(|()| run))
                .await?;
            let summary = run.record().summary();
            // If the master is stopping, the next one finds the run in the store.
            let _ = handle.with_engine(move |engine, _| engine.adopt(run)).await;
            Ok(summary)
        })
        .await
    }
}

impl Opened {
    /// Gives a stored run a new definition, such as one with a mended task. Tasks keep their history by name, and
    /// the run keeps its scheduled time and parameters. Returns whether the workflow differs.
    pub fn redefine(&mut self, id: RunId, mut submission: Submission) -> Result<bool, Error> {
        let before = Reader::open(&self.folder.database())?.spec(id)?.ok_or_else(|| Error::no_run(id))?;
        let workflow = parse(&submission.source, submission.default_name.as_deref())?;
        for (name, value) in before.params.iter().filter(|(name, _)| workflow.params.contains_key(*name)) {
            if submission.params.insert(name.clone(), value.clone()).is_some_and(|given| given != *value) {
                return Err(Error::Conflict(format!(
                    "run {id} began with {name}={value}; for another value, start a new run"
                )));
            }
        }
        let spec = spec_of(workflow, &submission)?;
        if submission.at.is_some() && spec.due.at != before.due.at {
            return Err(Error::Conflict(format!(
                "run {id} is for {}; for another time, start a new run",
                before.due.at
            )));
        }
        let spec = RunSpec { due: before.due.clone(), ..spec }.replacing(&before);
        self.store.replace_spec(id, &spec)?;
        Ok(spec.workflow != before.workflow)
    }
}

pub(crate) fn parse(source: &str, default_name: Option<&str>) -> Result<Workflow, Error> {
    finback_workflow::parse(
        source,
        default_name.unwrap_or("workflow"),
        &finback_kinds::builtins().collect::<Vec<_>>(),
    )
    .map_err(Error::Workflow)
}

pub(crate) fn check_key(key: &str) -> Result<(), Error> {
    match key.chars().count() {
        1..=limits::NAME_CHARS => Ok(()),
        _ => Err(Error::Invalid(format!("a key has 1 to {} characters", limits::NAME_CHARS))),
    }
}

fn spec_of(mut workflow: Workflow, submission: &Submission) -> Result<RunSpec, Error> {
    let params = workflow.bind(&submission.params).map_err(|error| Error::Invalid(error.to_string()))?;
    if submission.ignore_labels {
        workflow.accept_any_worker();
    }
    if submission.dir.as_ref().is_some_and(|dir| dir.len() > limits::PATH_BYTES || dir.contains('\0')) {
        return Err(Error::Invalid(format!("`dir` must be a path of at most {} bytes", limits::PATH_BYTES)));
    }
    let named = workflow.schedule.as_ref().and_then(|schedule| time_zone(schedule.timezone.as_ref()?).ok());
    let zone = named.unwrap_or_else(TimeZone::system);
    let due = match &submission.at {
        Some(at) => Due::parse(at, &zone).map_err(Error::Invalid)?,
        None => Due::new(now().whole_second(), &zone),
    };
    Ok(RunSpec {
        dir: submission.dir.clone(),
        quiet: submission.quiet,
        ..RunSpec::new(Arc::new(workflow), params, due)
    })
}
