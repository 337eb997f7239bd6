//! What an attempt has done in its own folder: the artifacts that it made or removed, and what else it left.

use crate::agent::files::attempt::Attempt;
use crate::agent::files::packing::{self, CancelOnDrop, Packed, Selection};
use crate::agent::files::{Files, blocking};
use crate::core::{Collected, Collecting};
use anyhow::Context;
use finback_files::{
    Content, Entry, Inventory, Item, Provenance, RelPath, Survey, Tree, as_user, raise_folders,
};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tokio::sync::OwnedMutexGuard;

/// How many changed files a note names before it only counts the rest.
const MAX_NAMED_CHANGES: usize = 3;

impl Files {
    pub(in crate::agent::files) async fn collect_own(
        self: &Arc<Self>,
        mut slot: OwnedMutexGuard<Option<Attempt>>,
        Collecting { id, has_succeeded, patterns }: Collecting,
    ) -> anyhow::Result<Collected> {
        let mut stored = Ok(None);
        if !patterns.is_empty() {
            let files = self.clone();
            let cancel = CancelOnDrop::default();
            let is_cancelled = cancel.0.clone();
            let pack = move || {
                let attempt = slot.as_mut().context("the attempt is gone")?;
                let packed = match attempt.packed.clone() {
                    Some(packed) => Ok(packed),
                    None => files.pack_own(attempt, &patterns, &is_cancelled),
                };
                attempt.packed = packed.as_ref().ok().cloned();
                Ok((slot, packed))
            };
            let packed;
            (slot, packed) = blocking(pack).await?;
            stored = match packed {
                Ok(packed) => self.upload(&packed, id.run).await.map(|()| Some(packed)),
                Err(error) => Err(error),
            };
        }
        let files = self.clone();
        blocking(move || {
            let attempt = slot.as_mut().context("the attempt is gone")?;
            let fault = stored.as_ref().err().map(packing::fault);
            let stored = stored.unwrap_or_default();
            let expected = stored.as_deref().map(|packed| with_artifacts(&attempt.given, packed));
            let expected = expected.as_ref().unwrap_or(&attempt.given);
            let survey = files.survey(attempt, expected)?;
            let has_leftovers = survey.as_ref().is_some_and(|survey| !survey.leftovers.is_empty());
            let note = match &survey {
                Some(survey) if has_succeeded && fault.is_none() => note_changes(expected, survey),
                _ => None,
            };
            attempt.survey = survey;
            Ok(Collected {
                artifacts: stored.map(|packed| packed.blob),
                fault,
                folder: has_leftovers.then(|| files.folder.attempts(id.run).display().to_string()),
                note,
            })
        })
        .await
    }

    fn pack_own(
        &self,
        attempt: &Attempt,
        patterns: &[String],
        is_cancelled: &AtomicBool,
    ) -> anyhow::Result<Arc<Packed>> {
        let patterns = packing::parse(patterns)?;
        let covered = packing::covered(attempt.given.0.keys(), &patterns);
        let amend = |entries: &mut _, selection: &_| note_provenance(entries, selection, attempt, &covered);
        self.pack(
            &self.path_of(attempt),
            attempt.record.owner.as_ref(),
            &patterns,
            &covered,
            is_cancelled,
            amend,
        )
        .map(Arc::new)
    }

    /// Compares the attempt's folder with what is expected in it. Returns `None` if the folder is gone.
    pub(super) fn survey(&self, attempt: &Attempt, expected: &Inventory) -> anyhow::Result<Option<Survey>> {
        let path = self.path_of(attempt);
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(None);
        }
        let tree = Tree::open(&path)?;
        as_user(attempt.record.owner.as_ref(), move || Ok(Some(expected.survey(&tree))))
    }
}

/// Notes in the index which artifacts the task wrote itself, and which of the files that it was given it removed.
fn note_provenance(
    entries: &mut BTreeMap<RelPath, Entry>,
    selection: &Selection,
    attempt: &Attempt,
    covered: &[RelPath],
) {
    let written = Provenance::Written { generation: attempt.record.generation };
    for (path, entry) in entries.iter_mut() {
        let stamp = selection[path].stamp;
        let is_untouched = |item: &Item| {
            item.content == entry.content
                && (item.content == Content::Folder || item.stamp.has_same_data(stamp))
        };
        match attempt.given.0.get(path) {
            Some(item) if is_untouched(item) => {
                entry.provenance = item.provenance;
                entry.history = item.history.clone();
            }
            Some(item) => {
                entry.provenance = written;
                entry.history = item.history.after(&item.content);
            }
            None => entry.provenance = written,
        }
    }
    for path in covered {
        let item = &attempt.given.0[path];
        let history = item.history.after(&item.content);
        entries.entry(path.clone()).or_insert(Entry { history, ..Entry::new(Content::Removed, written) });
    }
    raise_folders(entries);
}

/// What the folder holds if the task has changed nothing but its artifacts.
fn with_artifacts(given: &Inventory, packed: &Packed) -> Inventory {
    let mut expected = given.clone();
    for (path, entry) in &packed.index.entries {
        let is_rewritten = entry.provenance.is_written() && entry.content != Content::Folder;
        if entry.content == Content::Removed {
            expected.0.remove(path);
        } else if is_rewritten || given.0.get(path).is_none_or(|item| item.content != entry.content) {
            let stamp = packed.selection.get(path).map(|stat| stat.stamp).unwrap_or_default();
            let item = Item {
                content: entry.content.clone(),
                stamp,
                is_pristine: false,
                provenance: entry.provenance,
                history: entry.history.clone(),
            };
            expected.0.insert(path.clone(), item);
        }
    }
    expected
}

/// Makes a note for the user about inputs that the task changed or removed without declaring them.
fn note_changes(expected: &Inventory, survey: &Survey) -> Option<String> {
    let files = expected.0.iter().filter(|(_, item)| item.content != Content::Folder);
    let changed: Vec<_> =
        files.map(|(path, _)| path).filter(|path| !survey.copies.0.contains_key(path)).collect();
    if changed.is_empty() {
        return None;
    }
    let names = finback_workflow::some_of(
        changed.iter().map(|path| format!("`{path}`")),
        MAX_NAMED_CHANGES,
        changed.len(),
    );
    Some(format!("its change to {names} was not passed on; name in `artifacts` what later tasks should get"))
}
