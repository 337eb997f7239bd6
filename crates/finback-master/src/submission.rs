//! From a workflow's text to a stored run.

use crate::event_loop::now;
use crate::storage::off_loop;
use crate::{Error, Handle, Opened};
use finback_engine::{Plan, Run, RunRecord, RunSpec, StoredTasks};
use finback_protocol::api::{RunSummary, Submission};
use finback_protocol::{RunId, random_u64};
use finback_store::{PackedSpec, Reader};
use finback_workflow::limits;
use jiff::fmt::temporal::Pieces;
use jiff::{Timestamp, ZonedDateTime};
use std::sync::Arc;

/// Times may carry annotations of any length, and this one travels with every dispatch.
const LONGEST_TIME: usize = 64;

impl Handle {
    /// Returns when the run is on disk. After an error there is no run.
    pub async fn submit(&self, submission: Submission) -> Result<RunSummary, Error> {
        self.submit_as(RunId::from_bits(random_u64()), submission).await
    }

    /// For a caller that needs the id beforehand. It must be random.
    pub async fn submit_as(&self, id: RunId, submission: Submission) -> Result<RunSummary, Error> {
        let handle = self.clone();
        // A task of its own, so that a client that hangs up cannot leave a run stored but not started.
        tokio::spawn(async move { handle.store_and_adopt(id, submission).await })
            .await
            .map_err(|_| Error::stopped())?
    }

    async fn store_and_adopt(&self, id: RunId, submission: Submission) -> Result<RunSummary, Error> {
        let permit = self.shared.submissions.acquire().await;
        let prepared = off_loop(move || {
            let spec = spec_of(submission)?;
            let record = RunRecord::new(id, &spec, now().wall);
            Ok((
                PackedSpec::new(&spec),
                Run::restore(Arc::new(Plan::new(spec)), record, StoredTasks::default(), now()),
            ))
        });
        let (spec, run) = prepared.await?;
        let run = self
            .shared
            .storage
            .write(move |store| store.insert_run(run.record(), &spec).map(|()| run))
            .await?;
        drop(permit);
        let summary = run.record().summary();
        // If the master is stopping, the next one finds the run in the store.
        let _ = self.with_engine(move |engine, _| engine.adopt(run)).await;
        Ok(summary)
    }
}

impl Opened {
    /// Gives a stored run a new definition, such as one with a mended task. Tasks keep their history by name, and
    /// the run keeps its scheduled time and parameters. Returns whether the workflow differs.
    pub fn redefine(&mut self, id: RunId, mut submission: Submission) -> Result<bool, Error> {
        let before = Reader::open(&self.folder.database())?.spec(id)?.ok_or_else(|| Error::no_run(id))?;
        let declared = parse(&submission)?.params;
        for (name, value) in before.workflow.params.iter().filter(|(name, _)| declared.contains_key(*name)) {
            let value = value.clone().unwrap_or_default();
            if submission.params.insert(name.clone(), value.clone()).is_some_and(|given| given != value) {
                return Err(Error::Conflict(format!(
                    "run {id} began with {name}={value}; for another value, start a new run"
                )));
            }
        }
        if submission
            .at
            .replace(before.scheduled_at.clone())
            .is_some_and(|given| given != before.scheduled_at)
        {
            return Err(Error::Conflict(format!(
                "run {id} is for {}; for another time, start a new run",
                before.scheduled_at
            )));
        }
        let spec = spec_of(submission)?;
        self.store.replace_spec(id, &spec)?;
        Ok(spec.workflow != before.workflow)
    }
}

fn parse(submission: &Submission) -> Result<finback_workflow::Workflow, Error> {
    finback_workflow::parse(&submission.source, submission.default_name.as_deref().unwrap_or("workflow"))
        .map_err(Error::Workflow)
}

fn spec_of(submission: Submission) -> Result<RunSpec, Error> {
    let mut workflow =
        parse(&submission)?.bind(&submission.params).map_err(|error| Error::Invalid(error.to_string()))?;
    if submission.ignore_labels {
        workflow.settings.iter_mut().for_each(|settings| settings.on.clear());
    }
    if submission.dir.as_ref().is_some_and(|dir| dir.len() > limits::PATH_BYTES || dir.contains('\0')) {
        return Err(Error::Invalid(format!("`dir` must be a path of at most {} bytes", limits::PATH_BYTES)));
    }
    let scheduled_at = submission.at.unwrap_or_else(|| ZonedDateTime::now().strftime("%FT%T%:z").to_string());
    let date = scheduled_at.parse::<Timestamp>().and_then(|_| Ok(Pieces::parse(&scheduled_at)?.date()));
    let date = date.ok().filter(|_| scheduled_at.len() <= LONGEST_TIME).ok_or_else(|| {
        Error::Invalid("`at` must be an RFC 3339 time, such as 2026-03-01T02:00:00+01:00".into())
    })?;
    Ok(RunSpec { workflow, dir: submission.dir, scheduled_at, date })
}
