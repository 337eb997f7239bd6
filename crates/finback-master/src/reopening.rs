//! What can bring a finished run back from the store: retries and rulings.

use crate::storage::off_loop;
use crate::{Error, Handle};
use finback_api::{Retried, RetryQuery, RunSummary, TaskNames, TaskOverride};
use finback_core::RunId;
use finback_engine::{Engine, Now, Retry, Run, RunError, RunSpec, view};
use finback_store::Reader;
use finback_workflow::{check_value, limits};

impl Handle {
    pub async fn retry(&self, id: RunId, query: RetryQuery) -> Result<Retried, Error> {
        let mut retried = self.with_finished_runs(async move |handle| handle.reopen(id, query).await).await?;
        retried.changed = self.changed_successes(id).await?;
        Ok(retried)
    }

    pub async fn rule(&self, id: RunId, ruling: TaskOverride) -> Result<RunSummary, Error> {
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
            if let Some(record) = handle.unless_closed(id, apply.clone()).await? {
                return Ok(record.summary());
            }
            let callers = handle.load_callers(id).await?;
            Ok(handle.adopt_and(callers, handle.load_for_engine(id).await?, apply).await?.summary())
        })
        .await
    }

    async fn reopen(
        &self,
        id: RunId,
        RetryQuery { force, latest, from }: RetryQuery,
    ) -> Result<Retried, Error> {
        let spec = if latest { self.latest_spec(id).await? } else { None };
        let needs_its_end = spec.is_some() || from.is_some();
        let in_memory = move |engine: &mut Engine, now| {
            engine.run(id)?;
            if needs_its_end {
                return Err(RunError::Refused(format!(
                    "--from and --latest need a run that has ended, with no task that may still run; see `finback status {id}`"
                )));
            }
            engine.retry(id, &Retry { force, latest, also: Vec::new() }, now)
        };
        if let Some(retried) = self.unless_closed(id, in_memory).await? {
            return Ok(retried);
        }
        self.with_engine(|engine, _| engine.check_room()).await??;

        let callers = self.load_callers(id).await?;
        let mut has_other_files = false;
        let mut kept_defaults = Vec::new();
        if let Some(spec) = spec {
            let names_it = |name: &str| {
                from.as_ref().is_none_or(|from| from == name || from.starts_with(&format!("{name}[")))
            };
            if !spec.workflow.tasks.iter().any(|task| names_it(&task.name)) {
                return Err(Error::NotFound(format!(
                    "the latest version has no task `{}`",
                    from.unwrap_or_default()
                )));
            }
            // A new spec cannot be taken back, so what would refuse the retry is asked first.
            check_callers(id, &callers)?;
            let before = self.plan(id).await?;
            has_other_files = before.spec.files != spec.files;
            kept_defaults = spec.outdated_defaults(&before.spec);
            self.shared.storage.write(move |store| store.replace_spec(id, &spec)).await?;
        }
        let load = move |mut run: Run, reader: &Reader| {
            let also = from
                .map(|name| run.named(&name).map(|task| run.from_here_down(task)))
                .unwrap_or(Ok(Vec::new()));
            reader.recall(&mut run, also.as_deref().unwrap_or_default())?;
            reader.recall_cleanup(&mut run)?;
            Ok((run, also))
        };
        // It is adopted even for a task that it lacks, since a new spec has opened it.
        let (run, also) = self.with_stored_run(id, load).await?;
        let retry =
            move |engine: &mut Engine, now| engine.retry(id, &Retry { force, latest, also: also? }, now);
        let mut retried = self.adopt_and(callers, run, retry).await?;
        retried.has_other_files = has_other_files && retried.run.counts.succeeded > 0;
        retried.kept_defaults = kept_defaults;
        Ok(retried)
    }

    async fn changed_successes(&self, id: RunId) -> Result<TaskNames, Error> {
        if self.record(id).await?.revision == 0 {
            return Ok(TaskNames::default());
        }
        let find = |mut run: Run, reader: &Reader| {
            let tasks = view::may_have_changed(&run);
            reader.recall(&mut run, &tasks)?;
            Ok(view::changed_successes(&run, tasks))
        };
        self.with_stored_run(id, find).await
    }

    /// The run's spec with its workflow's latest version, if that is another.
    pub(crate) async fn latest_spec(&self, id: RunId) -> Result<Option<RunSpec>, Error> {
        let plan = self.plan(id).await?;
        if plan.spec.version.is_none() {
            // A backfill has no versions, but the runs that it calls do.
            let refusal = || {
                Error::Invalid(format!(
                    "run {id} is of no stored workflow, so there is no later version; leave out --latest"
                ))
            };
            return if plan.spec.workflow.called().is_empty() { Err(refusal()) } else { Ok(None) };
        }
        let name = plan.spec.workflow.name.clone();
        let definition = self.with_engine(move |engine, _| engine.definition(&name).cloned()).await??;
        off_loop(move || {
            let before = &plan.spec;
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
            Ok((spec != *before).then(|| spec.replacing(before)))
        })
        .await
    }

    /// `None` comes only once all about the run is stored, so what is loaded then is current.
    async fn unless_closed<T: Send + 'static>(
        &self,
        id: RunId,
        change: impl FnOnce(&mut Engine, Now) -> Result<T, RunError> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let record = self.record(id).await?;
        // A run that has ended stays open while one of its attempts may be running, and its caller need not.
        let has_ended = record.state.is_final() && record.is_open();
        let callers = if has_ended { self.load_callers(id).await? } else { Vec::new() };
        let change = move |engine: &mut Engine, now| {
            engine.run(id)?;
            adopt_callers(engine, callers)?;
            change(engine, now)
        };
        match self.decide(change).await? {
            Err(RunError::NotOpen) => match self.record(id).await? {
                // It was submitted a moment ago, and is on its way to the engine.
                record if record.is_open() => Err(RunError::Unfinished(record.state).into()),
                _ => Ok(None),
            },
            outcome => Ok(Some(outcome?)),
        }
    }

    /// The runs above this one that have taken its result, innermost first, as they are stored.
    async fn load_callers(&self, id: RunId) -> Result<Vec<Run>, Error> {
        let mut callers = Vec::new();
        let mut record = self.record(id).await?;
        while let Some(parent) = record.parent {
            let child = record.id;
            let load = move |mut run: Run, reader: &Reader| {
                let Some(task) = run.caller_of(child) else { return Ok(None) };
                if !run.record().is_open() {
                    let built_on = run.built_on(task);
                    reader.recall(&mut run, &built_on)?;
                }
                reader.recall_cleanup(&mut run)?;
                Ok(Some(run))
            };
            let caller = match self.with_stored_run(parent, load).await {
                Ok(Some(caller)) => caller,
                // Retention may have deleted it.
                Ok(None) | Err(Error::NotFound(_)) => break,
                Err(error) => return Err(error),
            };
            record = caller.record().clone();
            callers.push(caller);
        }
        Ok(callers)
    }

    pub(crate) async fn load_for_engine(&self, id: RunId) -> Result<Run, Error> {
        let load = |mut run: Run, reader: &Reader| {
            reader.recall_cleanup(&mut run)?;
            Ok(run)
        };
        self.with_stored_run(id, load).await
    }

    pub(crate) async fn adopt_and<T: Send + 'static>(
        &self,
        callers: Vec<Run>,
        run: Run,
        change: impl FnOnce(&mut Engine, Now) -> Result<T, RunError> + Send + 'static,
    ) -> Result<T, Error> {
        // Not `decide`, which would refuse while the disk is full, and leave a run with a new spec to nobody.
        let adopted = self.with_engine(move |engine, now| {
            let with_callers = adopt_callers(engine, callers);
            engine.adopt(run);
            with_callers.and_then(|()| change(engine, now))
        });
        let outcome = adopted.await?;
        // The next to load one of these runs must find it as it is now, even after a refusal.
        self.decide(|_, _| ()).await?;
        Ok(outcome?)
    }

    pub(crate) async fn with_finished_runs<T: Send + 'static, F>(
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

fn check_callers(mut child: RunId, callers: &[Run]) -> Result<(), RunError> {
    for caller in callers {
        if let Some(task) = caller.caller_of(child) {
            caller.check_can_follow(task)?;
        }
        child = caller.record().id;
    }
    Ok(())
}

/// A run that was closed when it was loaded is still so, since nobody else may reopen one.
fn adopt_callers(engine: &mut Engine, callers: Vec<Run>) -> Result<(), RunError> {
    for caller in callers.into_iter().rev() {
        let id = caller.record().id;
        match (engine.run(id).is_ok(), caller.record().is_open()) {
            (true, _) => {}
            (false, false) => engine.adopt(caller),
            (false, true) => {
                return Err(RunError::Refused(format!(
                    "run {id}, which called it, has just ended; try again"
                )));
            }
        }
    }
    Ok(())
}
