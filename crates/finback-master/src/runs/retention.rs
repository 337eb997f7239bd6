//! Deleting old runs and making earlier ones searchable, in steps so small that commits pass between them.

use crate::Error;
use crate::driver::EngineClient;
use crate::objects::ObjectStore;
use crate::storage::Storage;
use finback_engine::{Command, Reply, Retention};
use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;

/// A blob is uploaded before anything refers to it, so one that nothing uses is kept for a while.
const UPLOAD_GRACE: Duration = Duration::from_secs(24 * 3600);
const MIN_UPLOAD_GRACE: Duration = Duration::from_secs(10);
const MIN_AUDIT_AGE: Duration = Duration::from_secs(366 * 24 * 3600);
/// A sender may repeat a delivery for days, and its id must be known until then.
const MIN_EVENT_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Sweeper {
    pub retention: Retention,
    pub engine: EngineClient,
    pub storage: Arc<Storage>,
    pub objects: ObjectStore,
}

impl Sweeper {
    pub async fn run(self) {
        let pause = (self.retention.keep_for / 10).clamp(Duration::from_secs(1), Duration::from_secs(600));
        loop {
            if let Err(error) = self.sweep().await {
                tracing::warn!("cannot delete old runs: {error}");
            }
            if let Err(error) = self.add_missing_words().await {
                tracing::warn!("cannot make earlier runs searchable: {error}");
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn add_missing_words(&self) -> Result<(), Error> {
        loop {
            let words = self.storage.read(|reader| reader.snapshot(|| Ok(reader.missing_words()?))).await?;
            if words.is_empty() {
                return Ok(());
            }
            self.storage.write(move |store| store.put_missing_words(&words)).await?;
        }
    }

    async fn sweep(&self) -> Result<(), Error> {
        let retention = self.retention;
        loop {
            // This goes through the engine, which sees to it that no run is deleted while it is being reopened.
            let reply = self.engine.execute(Command::Expire(retention)).await?;
            self.purge().await?;
            if !matches!(reply.value, Reply::Expired { has_more: true }) {
                break;
            }
        }
        let cutoff =
            |least| Timestamp::now().checked_sub(retention.keep_for.max(least)).unwrap_or(Timestamp::MIN);
        let [alerts, audit, events] = [Duration::ZERO, MIN_AUDIT_AGE, MIN_EVENT_AGE].map(cutoff);
        self.storage.write(move |store| store.purge_alerts(alerts)).await?;
        while self.storage.write(move |store| store.purge_audit(audit)).await? {}
        while self.storage.write(move |store| store.purge_events(events)).await? {}
        self.storage.write(move |store| store.purge_uploads(events)).await?;
        let age = retention.keep_for.clamp(MIN_UPLOAD_GRACE, UPLOAD_GRACE);
        self.objects.sweep(age).await
    }

    /// Deletes the logs and rows of expired runs, also of those that a master which crashed had expired.
    async fn purge(&self) -> Result<(), Error> {
        let storage = &self.storage;
        loop {
            let mut runs = storage.read(|reader| Ok(reader.expired_runs()?)).await?;
            if runs.is_empty() {
                return Ok(());
            }
            self.objects.delete_logs(runs.clone()).await?;
            while !runs.is_empty() {
                runs = storage
                    .write(move |store| store.purge_some(&runs).map(|done| runs.split_off(done)))
                    .await?;
            }
        }
    }
}
