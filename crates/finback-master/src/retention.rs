//! Deleting old runs, in steps so small that commits pass between them.

use crate::{Error, Handle};
use finback_store::Retention;
use jiff::Timestamp;
use std::time::Duration;

/// A blob is uploaded before anything refers to it, so one that nothing uses is kept for a while.
const UPLOAD_GRACE: Duration = Duration::from_secs(24 * 3600);
const MIN_UPLOAD_GRACE: Duration = Duration::from_secs(10);
const MIN_AUDIT_AGE: Duration = Duration::from_secs(366 * 24 * 3600);

pub async fn enforce(retention: Retention, handle: Handle) {
    let pause = (retention.keep_for / 10).clamp(Duration::from_secs(1), Duration::from_secs(600));
    loop {
        if let Err(error) = sweep(retention, &handle).await {
            tracing::warn!("cannot delete old runs: {error}");
        }
        tokio::time::sleep(pause).await;
    }
}

async fn sweep(retention: Retention, handle: &Handle) -> Result<(), Error> {
    loop {
        let exclusive = handle.shared.finished_runs.lock().await;
        // A retry that was decided but not yet stored must not look like a finished run.
        handle.decide(|_, _| ()).await?;
        let more =
            handle.shared.storage.write(move |store| store.expire_some(retention, Timestamp::now())).await?;
        drop(exclusive);
        purge(handle).await?;
        if !more {
            break;
        }
    }
    let cutoff = Timestamp::now().checked_sub(retention.keep_for).unwrap_or(Timestamp::MIN);
    handle.shared.storage.write(move |store| store.purge_alerts(cutoff)).await?;
    let cutoff =
        Timestamp::now().checked_sub(retention.keep_for.max(MIN_AUDIT_AGE)).unwrap_or(Timestamp::MIN);
    while handle.shared.storage.write(move |store| store.purge_audit(cutoff)).await? {}
    let age = retention.keep_for.clamp(MIN_UPLOAD_GRACE, UPLOAD_GRACE);
    handle.shared.objects.sweep(age, &handle.shared.storage).await
}

/// Also finishes what a master that crashed had begun.
async fn purge(handle: &Handle) -> Result<(), Error> {
    let storage = &handle.shared.storage;
    loop {
        let mut runs = storage.read(|reader| Ok(reader.expired_runs()?)).await?;
        if runs.is_empty() {
            return Ok(());
        }
        handle.shared.objects.delete_logs(runs.clone()).await?;
        while !runs.is_empty() {
            runs =
                storage.write(move |store| store.purge_some(&runs).map(|done| runs.split_off(done))).await?;
        }
    }
}
