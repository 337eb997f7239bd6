//! Answering what the engine asks of the store.

use crate::{Error, Handle};
use finback_core::RunId;
use finback_engine::day::DayQuestion;
use finback_engine::{Engine, Lookup};
use std::time::Duration;

const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Handle {
    /// Tries until it can, since the engine asks only once.
    pub(crate) async fn answer(self, lookup: Lookup) {
        loop {
            let outcome = match lookup.clone() {
                Lookup::Day(question) => self.answer_day(*question).await,
                Lookup::Run { id, latest } => self.answer_run(id, latest).await,
            };
            match outcome {
                Err(error) if self.is_running() => tracing::debug!("cannot look up {lookup:?}: {error}"),
                _ => return,
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn answer_day(&self, question: DayQuestion) -> Result<(), Error> {
        let read = move |reader: &finback_store::Reader| {
            let stored = reader.day(&question.day)?;
            Ok(question.answer(&stored))
        };
        let answer = self.shared.storage.read(read).await?;
        self.with_engine(move |engine, _| engine.settle_day(answer)).await
    }

    async fn answer_run(&self, id: RunId, latest: bool) -> Result<(), Error> {
        let resumed =
            self.with_finished_runs(async move |handle| handle.resume_called(id, latest).await).await;
        let fault = match resumed {
            Ok(()) | Err(Error::Unavailable(_)) => return resumed,
            Err(Error::NotFound(_)) if matches!(self.record(id).await, Err(Error::NotFound(_))) => None,
            Err(error) => Some(format!("run {id} cannot go on: {error}")),
        };
        self.with_engine(move |engine, now| engine.give_up_called(id, fault, now)).await
    }

    async fn resume_called(&self, id: RunId, latest: bool) -> Result<(), Error> {
        let resume = move |engine: &mut Engine, now| engine.resume_called(id, now);
        if self.decide(resume).await?.is_ok() {
            return Ok(());
        }
        if latest && let Some(spec) = self.latest_spec(id).await? {
            self.shared.storage.write(move |store| store.replace_spec(id, &spec)).await?;
        }
        self.adopt_and(Vec::new(), self.load_for_engine(id).await?, resume).await
    }
}
