//! Changing users and credentials, one change at a time.

use crate::Error;
use crate::storage::{Storage, run_to_completion};
use finback_store::{AccessEdit, Reader};
use std::sync::Arc;
use tokio::sync::{Mutex, watch};

#[derive(Clone)]
pub struct AccessEditor {
    storage: Arc<Storage>,
    /// Held from reading what a change depends on until it is stored.
    editing: Arc<Mutex<()>>,
    changed: watch::Sender<()>,
}

impl AccessEditor {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, editing: Arc::default(), changed: watch::Sender::default() }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Stores the edits that `plan` adds, with no other change of access in between.
    pub async fn edit<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Reader, &mut Vec<AccessEdit>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let Self { storage, editing, changed } = self.clone();
        run_to_completion(async move {
            let _editing = editing.lock().await;
            let plan = move |reader: &Reader| {
                let mut edits = Vec::new();
                Ok((plan(reader, &mut edits)?, edits))
            };
            let (outcome, edits) = storage.read(plan).await?;
            storage.write(move |store| store.edit_access(&edits)).await?;
            changed.send_replace(());
            Ok(outcome)
        })
        .await
    }
}
