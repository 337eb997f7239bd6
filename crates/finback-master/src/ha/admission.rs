//! Checks that a data folder, a database and a bucket belong together.

use super::remote::Remote;
use crate::DataFolder;
use crate::data::keys;
use crate::objects::Bucket;
use anyhow::{Context, bail, ensure};
use finback_store::{Election, Reader, ServerFacts, StoreError};
use std::time::Duration;
use tokio::task::spawn_blocking;

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

fn other_identity(folder: &DataFolder) -> anyhow::Error {
    anyhow::anyhow!(
        "this database belongs to masters with another identity; copy the folder `identity` from the data folder of one of \
         them to {}, in place of any that is there",
        folder.identity().display()
    )
}

impl Remote {
    /// Whether the folder's master could use the database. It changes nothing.
    pub async fn examine(self, folder: Option<DataFolder>) -> anyhow::Result<ServerFacts> {
        let examine = move || {
            let facts = self.server.examine().context("check --db and the PG* variables")?;
            if let Some(folder) = &folder {
                check_not_empty(folder, &facts)?;
            }
            if let Some((theirs, folder)) = facts.identity.as_ref().zip(folder) {
                ensure!(
                    keys::exists(&folder) && *theirs == keys::fingerprint(&folder)?,
                    other_identity(&folder)
                );
            }
            Ok(facts)
        };
        spawn_blocking(examine).await?
    }
}

/// A master on an empty database would lead a second cluster with the same identity, which takes the workers and stops their tasks.
fn check_not_empty(folder: &DataFolder, facts: &ServerFacts) -> anyhow::Result<()> {
    ensure!(
        facts.has_been_written_to || folder.writes_seen()?.unwrap_or_default() == 0,
        "this database is empty, and this master has used another; check --db, or load the dump first; to start afresh, delete \
         `uses-postgres` in {}",
        folder.path().display()
    );
    Ok(())
}

/// Refuses a folder with an installation on SQLite, whose runs and workflows would seem to have vanished.
pub fn check_folder(folder: &DataFolder) -> anyhow::Result<()> {
    if folder.writes_seen()?.is_none()
        && folder.database().exists()
        && !Reader::open(&folder.database())?.is_empty()?
    {
        bail!(
            "{} holds an installation on SQLite; move it with `finback migrate`, or give this master another --data",
            folder.path().display()
        );
    }
    Ok(())
}

/// The first master's identity and the first bucket are the cluster's. `remote` gets that bucket if it names none.
pub async fn admit(folder: &DataFolder, remote: &mut Remote, is_migration: bool) -> anyhow::Result<Election> {
    let checked = match &remote.bucket {
        Some(bucket) => bucket.check().await,
        None => Ok(()),
    };
    let mut last_fault = String::new();
    let (election, storage) = loop {
        // A bucket becomes the cluster's only once it has worked.
        let folder = folder.clone();
        let remote = Remote { bucket: remote.bucket.clone().filter(|_| checked.is_ok()), ..remote.clone() };
        match spawn_blocking(move || enter(&folder, &remote, is_migration)).await? {
            Err(error)
                if !is_migration && matches!(error.downcast_ref(), Some(StoreError::Unreachable(_))) =>
            {
                if error.to_string() != last_fault {
                    last_fault = error.to_string();
                    tracing::warn!("{last_fault}; this master keeps trying");
                }
                tokio::time::sleep(TRY_AGAIN_AFTER).await;
            }
            entered => break entered?,
        }
    };
    if let Err(error) = checked {
        let error = format!("{error}; check the bucket's name, and the AWS_* variables");
        ensure!(storage.is_some() && !is_migration, error);
        tracing::warn!("{error}; logs and files wait until it works");
    }
    remote.adopt(storage)?;
    Ok(election)
}

fn enter(
    folder: &DataFolder,
    remote: &Remote,
    is_migration: bool,
) -> anyhow::Result<(Election, Option<String>)> {
    check_not_empty(folder, &remote.server.examine()?)?;
    let election = Election::open(&remote.server, folder.lock_name()?)?;
    let stranger = || {
        if is_migration {
            anyhow::anyhow!("this database belongs to another installation; name an empty one")
        } else {
            other_identity(folder)
        }
    };
    ensure!(election.identity()?.is_none() || keys::exists(folder), stranger());
    ensure!(
        is_migration || !election.is_moving()?,
        "`finback migrate` has not finished with this database; run it again"
    );
    // This creates the token if it is missing, so that the identity is complete when another master copies it.
    folder.api_token()?;
    let (is_ours, storage) =
        election.agree(&keys::fingerprint(folder)?, remote.bucket.as_ref().map(Bucket::url))?;
    ensure!(is_ours, stranger());
    Ok((election, storage))
}
