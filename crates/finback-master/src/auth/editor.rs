//! Reading users and credentials, and changing them one change at a time.

use super::rights::Directory;
use crate::Error;
use crate::storage::{Storage, run_to_completion};
use finback_engine::Projects;
use finback_store::AccessEdit;
use std::sync::Arc;
use tokio::sync::{Mutex, watch};

/// Tells of anything that may have ended a credential, or changed its rights.
pub type AccessChanges = watch::Sender<()>;

#[derive(Clone)]
pub struct AccessEditor(Arc<Shared>);

struct Shared {
    storage: Arc<Storage>,
    projects: watch::Receiver<Projects>,
    /// Held from reading what a change depends on until it is stored.
    editing: Mutex<()>,
    changes: AccessChanges,
}

impl AccessEditor {
    pub fn new(storage: Arc<Storage>, projects: watch::Receiver<Projects>, changes: AccessChanges) -> Self {
        Self(Arc::new(Shared { storage, projects, editing: Mutex::default(), changes }))
    }

    pub fn changes(&self) -> &AccessChanges {
        &self.0.changes
    }

    /// All that `work` reads is as of one commit.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Directory) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let projects = self.0.projects.borrow().clone();
        self.0.storage.read(move |reader| reader.snapshot(|| work(&Directory::new(reader, projects)))).await
    }

    /// Stores the edits that `plan` adds, with no other change of access in between.
    pub async fn edit<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Directory, &mut Vec<AccessEdit>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let this = self.clone();
        run_to_completion(async move {
            let _editing = this.0.editing.lock().await;
            let plan = move |directory: &Directory| {
                let mut edits = Vec::new();
                Ok((plan(directory, &mut edits)?, edits))
            };
            let (outcome, edits) = this.read(plan).await?;
            this.0.storage.write(move |store| store.edit_access(&edits)).await?;
            this.0.changes.send_replace(());
            Ok(outcome)
        })
        .await
    }
}
