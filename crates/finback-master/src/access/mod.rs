//! Users, their credentials and the audit log. Which role a request needs is the web's business.

mod audit;
mod credentials;
mod passwords;
mod sign_in;
mod throttle;
mod users;

use crate::{Error, Handle};
use finback_core::CredentialId;
use finback_core::time::Tick;
use finback_store::{AccessEdit, Reader};
use std::collections::HashMap;
use throttle::Throttle;
use tokio::sync::{Mutex, Semaphore, watch};

pub(crate) struct Access {
    /// Held from reading what a change depends on until it is stored.
    editing: Mutex<()>,
    /// A hash takes 19 MiB, and a core for tens of milliseconds.
    hashing: Semaphore,
    throttle: Mutex<Throttle>,
    /// When the use of each credential was last stored.
    noted: Mutex<HashMap<CredentialId, Tick>>,
    changed: watch::Sender<()>,
}

impl Default for Access {
    fn default() -> Self {
        let (editing, throttle, noted, changed) = Default::default();
        Self { editing, hashing: Semaphore::new(1), throttle, noted, changed }
    }
}

impl Handle {
    /// Tells of anything that may have ended a credential, or changed its role.
    pub fn access_changes(&self) -> watch::Receiver<()> {
        self.shared.access.changed.subscribe()
    }

    /// Stores the edits that `plan` adds, with no other change of access in between.
    async fn edit_access<T: Send + 'static>(
        &self,
        plan: impl FnOnce(&Reader, &mut Vec<AccessEdit>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.to_the_end(async move |Handle { shared }| {
            let _editing = shared.access.editing.lock().await;
            let plan = move |reader: &Reader| {
                let mut edits = Vec::new();
                Ok((plan(reader, &mut edits)?, edits))
            };
            let (outcome, edits) = shared.storage.read(plan).await?;
            shared.storage.write(move |store| store.edit_access(&edits)).await?;
            shared.access.changed.send_replace(());
            Ok(outcome)
        })
        .await
    }
}
