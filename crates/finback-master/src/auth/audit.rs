//! The log of who has changed what.

use crate::Error;
use crate::storage::Storage;
use finback_api::{AuditEntry, AuditQuery};
use finback_core::AuditOutcome;
use std::sync::Arc;

const MAX_FIELD_BYTES: usize = 2000;

#[derive(Clone)]
pub struct Audit {
    pub(super) storage: Arc<Storage>,
}

impl Audit {
    pub async fn list(&self, query: AuditQuery) -> Result<Vec<AuditEntry>, Error> {
        self.storage.read(move |reader| Ok(reader.audit(&query)?)).await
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
        let stored = self.storage.write(move |store| store.put_audit(&entry)).await;
        stored.map_err(|error| Error::Unavailable(format!("nothing was changed: {error}")))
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
