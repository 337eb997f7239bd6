//! Taking an attempt's artifacts from a shared folder.

use super::claims::Candidate;
use super::ledger::{KnownFile, Source};
use super::{SharedFolder, claims, lists};
use crate::accounts;
use crate::agent::files::attempt::{Attempt, Location, Record, SharedAttempt};
use crate::agent::files::packing::{self, CancelOnDrop, Packed, Selection};
use crate::agent::files::{Files, blocking};
use crate::core::{Collected, Collecting};
use crate::folder::Folder;
use finback_core::{AttemptId, RunId, TaskKey};
use finback_files::{
    Content, Entry, History, Inventory, Owner, Provenance, RelPath, Tree, as_user, raise_folders,
    select_artifacts,
};
use nix::unistd::Uid;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use tokio::sync::OwnedMutexGuard;

impl Files {
    pub(in crate::agent::files) async fn collect_shared(
        self: &Arc<Self>,
        mut slot: OwnedMutexGuard<Option<Attempt>>,
        Collecting { id, has_succeeded, patterns }: Collecting,
    ) -> anyhow::Result<Collected> {
        let Some(Attempt {
            record: Record { owner, place: Location::Shared(shared_attempt), generation },
            packed,
            ..
        }) = &*slot
        else {
            return Ok(Collected::default());
        };
        let owner = owner.clone();
        let shared_attempt = shared_attempt.clone();
        let generation = *generation;
        let packed = packed.clone();
        if !has_succeeded && patterns.is_empty() {
            return Ok(Collected::default());
        }
        if patterns.is_empty() {
            let declared = shared_attempt.clone();
            let written = blocking(move || candidates_in_dir(&declared, owner.as_ref())).await?;
            let fault = self
                .with_shared(id.run, move |shared| {
                    claims::claim(&mut shared.ledger, &shared_attempt, written)
                })
                .await?;
            return Ok(Collected { fault, ..Collected::default() });
        }

        let packed = match packed {
            Some(packed) => packed,
            None => self.pack_shared(id.run, owner, shared_attempt.clone(), generation, &patterns).await?,
        };
        if let Some(attempt) = &mut *slot {
            attempt.packed = Some(packed.clone());
        }
        // No task gets the files of a failure, so they lay no claim to their paths.
        if !has_succeeded {
            self.upload(&packed, id.run).await?;
            return Ok(packed.collected());
        }

        let selected = packed.clone();
        let declared = shared_attempt.clone();
        let written = blocking(move || {
            let mut files = claims::candidates(&selected.selection, &packing::parse(&patterns)?, &declared);
            files.retain(|file| {
                selected.index.entries.get(file.path()).is_some_and(|entry| entry.provenance.is_written())
            });
            claims::wait_for_clock_tick(&files);
            Ok(files)
        })
        .await?;
        let source = Source::Attempt(shared_attempt.task, id.ticket);
        let fault = self
            .with_shared(id.run, move |shared| claims::claim(&mut shared.ledger, &shared_attempt, written))
            .await?;
        if fault.is_some() {
            return Ok(Collected { fault, ..Collected::default() });
        }
        self.upload(&packed, id.run).await?;
        let collected = packed.collected();
        self.with_shared(id.run, move |shared| Ok(shared.ledger.note_packed(&packed, source)?)).await?;
        Ok(collected)
    }

    async fn pack_shared(
        self: &Arc<Self>,
        run: RunId,
        owner: Option<Owner>,
        shared_attempt: Arc<SharedAttempt>,
        generation: u32,
        patterns: &[String],
    ) -> anyhow::Result<Arc<Packed>> {
        let patterns = packing::parse(patterns)?;
        let (patterns, given) = self
            .with_shared(run, move |shared| {
                let mut given = BTreeMap::new();
                for (path, known) in &shared.ledger.known {
                    if known.content != Some(Content::Removed) && patterns.iter().any(|it| it.covers(path)) {
                        given.insert(path.clone(), known.clone());
                    }
                }
                Ok((patterns, given))
            })
            .await?;
        let covered: Vec<_> = given.keys().cloned().collect();
        let files = self.clone();
        let cancel = CancelOnDrop::default();
        let is_cancelled = cancel.0.clone();
        blocking(move || {
            let amend = |entries: &mut BTreeMap<RelPath, Entry>, selection: &Selection| {
                note_shipped(entries, selection, &given);
                let history_of = |path: &RelPath| {
                    let content = given.get(path).and_then(|known| known.content.as_ref());
                    content.map(|content| History::default().after(content)).unwrap_or_default()
                };
                for file in claims::candidates(selection, &patterns, &shared_attempt) {
                    if let Some(entry) = entries.get_mut(file.path())
                        && entry.provenance != Provenance::Shipped
                        && file.is_written(given.get(file.path()), None)
                    {
                        entry.provenance = Provenance::Written { generation };
                        entry.history = history_of(file.path());
                    }
                }
                for path in &covered {
                    let removal = Entry::new(Content::Removed, Provenance::Unknown);
                    entries.entry(path.clone()).or_insert(Entry { history: history_of(path), ..removal });
                }
            };
            let source =
                packing::Source { root: &files.folder.run(run), owner: owner.as_ref(), is_at_rest: false };
            files.pack(source, &patterns, &covered, &is_cancelled, amend).map(Arc::new)
        })
        .await
    }

    async fn with_shared<T: Send + 'static>(
        &self,
        run: RunId,
        work: impl FnOnce(&mut SharedFolder) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut files = self.runs.lock(run).await;
        let folder = self.folder.clone();
        blocking(move || work(files.shared(&folder, run)?)).await
    }
}

/// Notes in the index which entries are still as they came with the workflow's `files`.
fn note_shipped(
    entries: &mut BTreeMap<RelPath, Entry>,
    selection: &Selection,
    given: &BTreeMap<RelPath, KnownFile>,
) {
    for (path, known) in given.iter().filter(|(_, it)| matches!(it.source, Source::Files(_)) && !it.is_made) {
        if let (Some(entry), Some(stat)) = (entries.get_mut(path), selection.get(path))
            && known.is_unchanged(stat)
            && known.content.as_ref().is_none_or(|content| *content == entry.content)
        {
            entry.provenance = Provenance::Shipped;
        }
    }
    raise_folders(entries);
}

/// Finds the artifacts that a task may have written in a `dir` of the user's own, from which nothing is packed.
fn candidates_in_dir(
    shared_attempt: &SharedAttempt,
    owner: Option<&Owner>,
) -> anyhow::Result<Vec<Candidate>> {
    let Some(declaration) = &shared_attempt.declaration else { return Ok(Vec::new()) };
    let Some(dir) = &declaration.dir else { return Ok(Vec::new()) };
    as_user(owner, || {
        // Artifacts need not exist here, so whatever cannot be found or read is left out.
        let Ok(tree) = Tree::open(Path::new(dir)) else { return Ok(Vec::new()) };
        let patterns: Vec<_> =
            declaration.patterns.iter().flat_map(|it| finback_files::Pattern::inside(it)).collect();
        let mut selection = Selection::new();
        for pattern in &patterns {
            selection.extend(select_artifacts(&tree, std::slice::from_ref(pattern), &[]).unwrap_or_default());
        }
        let files = claims::candidates(&selection, &patterns, shared_attempt);
        claims::wait_for_clock_tick(&files);
        Ok(files)
    })
}

/// Reconstructs an attempt that has artifacts but no record. It worked in the shared folder, under a release that kept
/// no records. It is packed with the rights of that folder's owner.
pub fn unrecorded_attempt(folder: &Folder, id: AttemptId) -> anyhow::Result<Attempt> {
    let user = match folder.run(id.run).metadata() {
        Ok(found) if Uid::effective().is_root() && found.uid() != 0 => Some(accounts::with_uid(found.uid())?),
        _ => None,
    };
    let owner = user.as_ref().map(accounts::owner).transpose()?;
    let task = lists::task_of(folder, id).unwrap_or_else(|| TaskKey::of(&id.to_string()));
    let shared_attempt =
        SharedAttempt { task, name: String::new(), declaration: None, earlier_claims: 0, started: i128::MAX };
    Ok(Attempt::new(
        id,
        Record { owner, place: Location::Shared(Arc::new(shared_attempt)), generation: 0 },
        Inventory::default(),
    ))
}
