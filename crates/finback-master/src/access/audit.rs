use crate::{Error, Handle};
use finback_api::{AuditEntry, AuditQuery};

const FIELD_BYTES: usize = 2000;

impl Handle {
    pub async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditEntry>, Error> {
        self.shared.storage.read(move |reader| Ok(reader.audit(&query)?)).await
    }

    /// Stores an entry, and gives it its number.
    pub async fn open_audit(&self, mut entry: AuditEntry) -> Result<AuditEntry, Error> {
        for field in [&mut entry.subject, &mut entry.detail, &mut entry.result]
            .into_iter()
            .filter(|it| it.len() > FIELD_BYTES)
        {
            field.replace_range(field.floor_char_boundary(FIELD_BYTES).., "…");
        }
        let stored = self.shared.storage.write(move |store| store.put_audit(&entry)).await;
        stored.map_err(|error| Error::Unavailable(format!("nothing was changed: {error}")))
    }

    /// Stores what came of it. The change has been made either way, so a failure is only logged.
    pub async fn close_audit(&self, entry: AuditEntry) {
        let number = entry.number;
        let outcome = entry.outcome;
        if self.open_audit(entry).await.is_err() {
            tracing::warn!("cannot store the outcome of audit entry {number}: {outcome}");
        }
    }
}
