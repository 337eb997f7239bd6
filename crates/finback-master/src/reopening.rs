//! What can bring a finished run back from the store: retries, rulings, and the engine's own lookups.

use crate::{Error, Handle};
use finback_engine::{Engine, Lookup, Now, Run, RunError, RunRecord, RunSpec};
use finback_protocol::RunId;
use finback_protocol::api::{RetryQuery, Ruling, RunSummary};
use finback_workflow::{check_value, limits};
use std::time::Duration;

const LOOKUP_RETRY_AFTER: Duration = Duration::from_secs(1);

impl Handle {
    pub async fn retry(
        &self,
        id: RunId,
        RetryQuery { force, latest, from }: RetryQuery,
    ) -> Result<RunSummary, Error> {
        self.with_finished_runs(async move |handle| {
            let spec = if latest { handle.latest_spec(id).await? } else { None };
            let needs_its_end = spec.is_some() || from.is_some();
            let in_memory = move |engine: &mut Engine, now| match engine.run(id)? {
                _ if needs_its_end => Err(RunError::Refused(format!(
                    "--from and --latest need a run that has ended, with no task that may still run; see `finback status {id}`"
                ))),
                _ => engine.retry(id, force, latest, &[], now),
            };
            if let Some(record) = handle.unless_closed(id, in_memory).await? {
                return Ok(record.summary());
            }
            if let Some(spec) = spec {
                let names_it = |name: &str| from.as_ref().is_none_or(|from| from == name || from.starts_with(&format!("{name}[")));
                if !spec.workflow.tasks.iter().any(|task| names_it(&task.name)) {
                    return Err(Error::NotFound(format!("the latest version has no task `{}`", from.unwrap_or_default())));
                }
                handle.shared.storage.write(move |store| store.replace_spec(id, &spec)).await?;
            }
            let load = move |mut run: Run, reader: &finback_store::Reader| {
                let also = from.map(|name| run.named(&name).map(|task| run.from_here_down(task))).unwrap_or(Ok(Vec::new()));
                reader.recall(&mut run, also.as_deref().unwrap_or_default())?;
                Ok((run, also))
            };
            // It is adopted even for a task that it lacks, since a new spec has opened it.
            let (run, also) = handle.with_stored_run(id, load).await?;
            handle.adopt_and(run, move |engine, now| engine.retry(id, force, latest, &also?, now)).await
        })
        .await
    }

    pub async fn rule(&self, id: RunId, ruling: Ruling) -> Result<RunSummary, Error> {
        let texts = || ruling.outputs.iter().flat_map(|(name, value)| [name, value]).chain(&ruling.note);
        texts()
            .try_for_each(|text| check_value(text))
            .map_err(|fault| Error::Invalid(format!("a note or an output {fault}")))?;
        if texts().map(String::len).sum::<usize>() > limits::OUTPUT_BYTES {
            return Err(Error::Invalid(format!(
                "the outputs are over the limit of {} MiB",
                limits::OUTPUT_BYTES >> 20
            )));
        }
        self.with_finished_runs(async move |handle| {
            let apply = move |engine: &mut Engine, now| engine.rule(id, &ruling, now);
            match handle.unless_closed(id, apply.clone()).await? {
                Some(record) => Ok(record.summary()),
                None => handle.adopt_and(handle.with_stored_run(id, |run, _| Ok(run)).await?, apply).await,
            }
        })
        .await
    }

    /// Tries until it can, since the engine asks only once.
    pub(crate) async fn answer(self, lookup: Lookup) {
        while let Err(error) = self.try_to_answer(lookup.clone()).await {
            if !self.is_running() {
                return;
            }
            tracing::debug!("cannot look up {lookup:?}: {error}");
            tokio::time::sleep(LOOKUP_RETRY_AFTER).await;
        }
    }

    async fn try_to_answer(&self, lookup: Lookup) -> Result<(), Error> {
        match lookup {
            Lookup::Day { workflow, date } => {
                let name = workflow.clone();
                match self.shared.storage.read(move |reader| Ok(reader.succeeded_on(&name, date)?)).await? {
                    Some(run) => {
                        self.with_engine(move |engine, now| engine.day_succeeded(&workflow, date, run, now))
                            .await
                    }
                    None => Ok(()),
                }
            }
            Lookup::Run { id, latest } => {
                let fault = match self
                    .with_finished_runs(async move |handle| handle.resume_called(id, latest).await)
                    .await
                {
                    outcome @ (Ok(()) | Err(Error::Unavailable(_))) => return outcome,
                    Err(Error::NotFound(_)) if matches!(self.record(id).await, Err(Error::NotFound(_))) => {
                        None
                    }
                    Err(error) => Some(format!("run {id} cannot go on: {error}")),
                };
                self.with_engine(move |engine, now| engine.give_up_called(id, fault, now)).await
            }
        }
    }

    async fn resume_called(&self, id: RunId, latest: bool) -> Result<(), Error> {
        let resume = move |engine: &mut Engine, now| {
            engine.resume_called(id, now).and_then(|()| Ok(engine.run(id)?.record().clone()))
        };
        if self.decide(resume).await?.is_ok() {
            return Ok(());
        }
        if latest && let Some(spec) = self.latest_spec(id).await? {
            self.shared.storage.write(move |store| store.replace_spec(id, &spec)).await?;
        }
        self.adopt_and(self.with_stored_run(id, |run, _| Ok(run)).await?, resume).await.map(drop)
    }

    /// The run's spec with its workflow's latest version, if that is another.
    async fn latest_spec(&self, id: RunId) -> Result<Option<RunSpec>, Error> {
        let plan = self.plan(id).await?;
        let before = &plan.spec;
        if before.version.is_none() {
            // A backfill has no versions, but the runs that it calls do.
            let refusal = || {
                Error::Invalid(format!(
                    "run {id} is of no stored workflow, so there is no later version; leave out --latest"
                ))
            };
            return if before.workflow.called().is_empty() { Err(refusal()) } else { Ok(None) };
        }
        let definition = self.definition(&before.workflow.name).await?;
        let mut params = before.params.clone();
        params.retain(|name, _| definition.workflow.params.contains_key(name));
        let latest = definition
            .spec(&params, before.due.clone())
            .map_err(|fault| Error::Conflict(format!("in the latest version, {fault}")))?;
        let spec = RunSpec {
            workflow: latest.workflow,
            version: latest.version,
            params: latest.params,
            files: latest.files,
            ..before.clone()
        };
        Ok((spec != *before).then(|| RunSpec { revision: before.revision + 1, ..spec }))
    }

    /// `None` comes only once all about the run is stored, so what is loaded then is current.
    async fn unless_closed(
        &self,
        id: RunId,
        change: impl FnOnce(&mut Engine, Now) -> Result<RunRecord, RunError> + Send + 'static,
    ) -> Result<Option<RunRecord>, Error> {
        match self.decide(change).await? {
            Err(RunError::NotOpen) => match self.record(id).await? {
                // It was submitted a moment ago, and is on its way to the engine.
                record if record.is_open() => Err(RunError::Unfinished(record.state).into()),
                _ => Ok(None),
            },
            record => Ok(Some(record?)),
        }
    }

    async fn adopt_and(
        &self,
        run: Run,
        change: impl FnOnce(&mut Engine, Now) -> Result<RunRecord, RunError> + Send + 'static,
    ) -> Result<RunSummary, Error> {
        // Not `decide`, which would refuse while the disk is full, and leave a run with a new spec to nobody.
        let adopted = self.with_engine(move |engine, now| {
            engine.adopt(run);
            change(engine, now)
        });
        let record = adopted.await??;
        self.decide(|_, _| ()).await?;
        Ok(record.summary())
    }

    async fn with_finished_runs<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Handle) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.to_the_end(async move |handle| {
            let _exclusive = handle.shared.finished_runs.lock().await;
            work(handle.clone()).await
        })
        .await
    }
}
