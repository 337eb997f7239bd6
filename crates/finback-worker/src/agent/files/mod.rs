//! Bringing a task's inputs into its run's folder, and its artifacts to the master.

mod ledger;
mod tidy;
mod transfer;

use crate::core::Staging;
use crate::folder::Folder;
use anyhow::Context;
use finback_files::{Draft, Links};
use finback_protocol::wire::{Input, NotStarted};
use finback_protocol::{AttemptId, Blob, RunId};
use finback_rpc::Peer;
use ledger::{Ledger, Wanted};
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use tokio::sync::{OwnedMutexGuard, watch};
use transfer::Link;

type Lock = tokio::sync::Mutex<()>;

pub struct Files {
    folder: Folder,
    link: Link,
    /// By run or by blob.
    locks: Mutex<HashMap<String, Weak<Lock>>>,
    reviews: tidy::Reviews,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl Files {
    pub fn new(folder: Folder, master: watch::Receiver<Option<Peer>>) -> Arc<Self> {
        Arc::new(Self {
            folder,
            link: Link::new(master),
            locks: Mutex::default(),
            reviews: tidy::Reviews::default(),
        })
    }

    /// Goes on trying while the master cannot be asked.
    pub async fn stage(self: Arc<Self>, staging: Staging) -> Result<(), NotStarted> {
        let (run, inputs) = (staging.id.run, staging.inputs.clone());
        let stage = async {
            // Work that goes on after this is dropped keeps the lock.
            let held = Arc::new((Ledger::new(&self.folder, run), self.lock(run).await));
            let shared = held.clone();
            let visit = Arc::new(blocking(move || shared.0.open(&staging)).await?);
            self.reviews.note(run);
            for (place, input) in inputs.into_iter().enumerate() {
                let (shared, visit) = (held.clone(), visit.clone());
                let wanted = blocking(move || Ok(shared.0.wanted(&visit, place, input))).await?;
                if !matches!(&wanted, Wanted::Only(paths) if paths.is_empty()) {
                    let (draft, folder, shared) =
                        (self.fetch(input).await?, self.folder.clone(), held.clone());
                    blocking(move || {
                        shared.0.unpacked(input, unpack(&folder, run, input.blob, draft, wanted)?)
                    })
                    .await?;
                }
            }
            anyhow::Ok(())
        };
        // Even with a full disk the fault is this task's, since a smaller one may fit.
        stage.await.map_err(|error| NotStarted::TaskFault(format!("cannot bring its files: {error:#}")))
    }

    /// Returns when the master has the artifacts on its disk.
    pub async fn collect(self: Arc<Self>, id: AttemptId, patterns: Vec<String>) -> Result<Blob, String> {
        let folder = self.folder.clone();
        let pack = move || {
            let root = folder.run(id.run);
            anyhow::ensure!(root.exists(), "it left nothing in {}", root.display());
            let (paths, mut draft) =
                (finback_files::select(&root, &patterns, Links::Keep)?, folder.cache().draft()?);
            finback_files::pack(&root, &paths, Links::Keep, &mut draft)?;
            Ledger::new(&folder, id.run).packed(id.ticket, paths)?;
            Ok(draft)
        };
        let collect = async {
            let draft = blocking(pack).await?;
            self.reviews.note(id.run);
            self.link.upload(&draft).await.map(|()| draft.blob())
        };
        collect.await.map_err(|error| format!("its artifacts cannot be stored: {error:#}"))
    }

    /// A workflow's files are cached for its other runs. Artifacts are needed once, and come as a draft.
    async fn fetch(&self, Input { blob, maker }: Input) -> anyhow::Result<Option<Draft>> {
        let (_lock, cache) = (self.lock(blob.id).await, self.folder.cache());
        if cache.refresh(blob.id) {
            return Ok(None);
        }
        let draft = self.link.download(blob, cache.draft()?).await?;
        if maker.is_some() {
            Ok(Some(draft))
        } else {
            blocking(move || Ok(cache.keep(draft, blob.id).map(|()| None)?)).await
        }
    }

    async fn lock(&self, key: impl ToString) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
            locks.retain(|_, lock| lock.strong_count() > 0);
            let entry = locks.entry(key.to_string()).or_default();
            let lock = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&lock);
            lock
        };
        lock.lock_owned().await
    }
}

fn unpack(
    folder: &Folder,
    run: RunId,
    blob: Blob,
    draft: Option<Draft>,
    wanted: Wanted,
) -> anyhow::Result<Vec<PathBuf>> {
    let archive =
        draft.as_ref().map_or_else(|| folder.cache().path(blob.id), |draft| draft.path().to_owned());
    let is_wanted = |path: &Path| !matches!(&wanted, Wanted::Only(paths) if !paths.contains(path));
    let unpack = || {
        finback_files::unpack(
            File::open(&archive).context("cannot read the worker's copy")?,
            &folder.create_run(run)?,
            is_wanted,
        )
    };
    // The keeper removes a run's folder that it finds empty, as it is until the first file is written.
    unpack().or_else(|error| if folder.run(run).exists() { Err(error) } else { unpack() })
}
