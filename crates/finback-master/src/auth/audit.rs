//! The log of who has changed what.

use crate::Error;
use crate::storage::Storage;
use finback_api::{AuditEntry, AuditQuery};
use finback_core::AuditOutcome;
use finback_store::Write;
use finback_workflow::Project;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tokio::sync::OnceCell;

const MAX_FIELD_BYTES: usize = 2000;

#[derive(Clone)]
pub struct Audit {
    storage: Arc<Storage>,
    /// The number of the latest entry, once it has been read.
    last_number: Arc<OnceCell<AtomicU64>>,
}

impl Audit {
    pub(crate) fn new(storage: Arc<Storage>) -> Self {
        Self { storage, last_number: Arc::default() }
    }

    pub async fn list(&self, project: Option<Project>, query: AuditQuery) -> Result<Vec<AuditEntry>, Error> {
        self.storage.read(move |reader| Ok(reader.audit(project.as_ref(), &query)?)).await
    }

    /// Stores an entry, and gives it its number.
    pub async fn open(&self, mut entry: AuditEntry) -> Result<AuditEntry, Error> {
        // What came of a request is in Finback's own words, and names all that it was about.
        let is_carried_out = matches!(entry.outcome, AuditOutcome::Done | AuditOutcome::NoEffect);
        let refusal = (!is_carried_out).then_some(&mut entry.result);
        for field in [&mut entry.subject, &mut entry.detail].into_iter().chain(refusal) {
            if field.len() > MAX_FIELD_BYTES {
                field.replace_range(field.floor_char_boundary(MAX_FIELD_BYTES).., "…");
            }
        }
        self.store(entry).await.map_err(|error| Error::Unavailable(format!("nothing was changed: {error}")))
    }

    async fn store(&self, mut entry: AuditEntry) -> Result<AuditEntry, Error> {
        if entry.number == 0 {
            let read = || self.storage.write(|store| store.last_audit_number().map(AtomicU64::new));
            entry.number = self.last_number.get_or_try_init(read).await?.fetch_add(1, Ordering::Relaxed) + 1;
        }
        self.storage.write_along(Write::Audit(Box::new(entry.clone()))).await?;
        Ok(entry)
    }

    /// Stores what came of the request. The change has been made either way, so a failure is only logged.
    pub async fn close(&self, entry: AuditEntry) {
        let number = entry.number;
        let outcome = entry.outcome;
        if self.open(entry).await.is_err() {
            tracing::warn!("cannot store the outcome of audit entry {number}: {outcome}");
        }
    }
}
