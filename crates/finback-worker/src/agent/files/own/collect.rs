//! What an attempt has done in its own folder: the artifacts that it made or removed, and what else it left.

use crate::agent::files::attempt::Attempt;
use crate::agent::files::packing::{self, CancelOnDrop, Packed, Selection, Source};
use crate::agent::files::{Files, blocking};
use crate::core::{Collected, Collecting};
use anyhow::Context;
use finback_files::{
    Content, Differences, Entry, Inventory, Item, Provenance, RelPath, Survey, Tree, as_user, raise_folders,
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
        let cancel = CancelOnDrop::default();
        let is_cancelled = cancel.0.clone();
        let files = self.clone();
        let (mut slot, packed, collected) = blocking(move || {
            let attempt = slot.as_mut().context("the attempt is gone")?;
            let packed = match attempt.packed.clone() {
                _ if patterns.is_empty() => Ok(None),
                Some(packed) => Ok(Some(packed)),
                None => files.pack_own(attempt, &patterns, &is_cancelled).map(Some),
            };
            let stored = packed.as_ref().map(Option::as_deref);
            let collected = files.take_stock(attempt, stored, has_succeeded)?;
            Ok((slot, packed.unwrap_or_default(), collected))
        })
        .await?;
        let Some(packed) = packed else { return Ok(collected) };
        let Err(error) = self.upload(&packed, id.run).await else { return Ok(collected) };
        let files = self.clone();
        blocking(move || {
            files.take_stock(slot.as_mut().context("the attempt is gone")?, Err(&error), has_succeeded)
        })
        .await
    }

    /// Surveys the folder, given what will be stored of it, and says what that means for the report.
    fn take_stock(
        &self,
        attempt: &mut Attempt,
        stored: Result<Option<&Packed>, &anyhow::Error>,
        has_succeeded: bool,
    ) -> anyhow::Result<Collected> {
        let fault = stored.err().map(packing::fault);
        let stored = stored.unwrap_or_default();
        let artifacts = stored.map(|packed| differences(&attempt.given, packed)).unwrap_or_default();
        attempt.survey = self.survey(attempt, &artifacts)?;
        let survey = attempt.survey.as_ref();
        let has_leftovers = survey.is_some_and(|survey| !survey.leftovers.is_empty());
        Ok(Collected {
            note: survey.filter(|_| has_succeeded && fault.is_none()).and_then(note_changes),
            fault,
            folder: has_leftovers.then(|| self.folder.attempts(attempt.id.run).display().to_string()),
            ..stored.map(Packed::collected).unwrap_or_default()
        })
    }

    fn pack_own(
        &self,
        attempt: &mut Attempt,
        patterns: &[String],
        is_cancelled: &AtomicBool,
    ) -> anyhow::Result<Arc<Packed>> {
        let patterns = packing::parse(patterns)?;
        let covered = attempt.given.covered_by(&patterns);
        let amend = |entries: &mut _, selection: &_| note_provenance(entries, selection, attempt, &covered);
        let source =
            Source { root: &self.path_of(attempt), owner: attempt.record.owner.as_ref(), is_at_rest: true };
        let packed = self.pack(source, &patterns, &covered, is_cancelled, amend)?;
        Ok(attempt.packed.insert(Arc::new(packed)).clone())
    }

    /// Compares the attempt's folder with what is expected in it. Returns `None` if the folder is gone.
    pub(super) fn survey(
        &self,
        attempt: &mut Attempt,
        artifacts: &Differences,
    ) -> anyhow::Result<Option<Survey>> {
        let path = self.path_of(attempt);
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(None);
        }
        let tree = Tree::open(&path)?;
        let Attempt { given, reuse, record, .. } = attempt;
        let watch = reuse.as_mut().and_then(|reuse| reuse.watch.as_mut());
        let suspects = watch.and_then(|watch| watch.suspects(&path, given));
        as_user(record.owner.as_ref(), move || Ok(Some(given.survey(&tree, artifacts, suspects))))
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
        match attempt.given.get(path) {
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
    for (path, item) in covered.iter().filter_map(|path| Some((path, attempt.given.get(path)?))) {
        let history = item.history.after(&item.content);
        entries.entry(path.clone()).or_insert(Entry { history, ..Entry::new(Content::Removed, written) });
    }
    raise_folders(entries);
}

/// How the folder differs from what was given, if the task has changed nothing but its artifacts.
fn differences(given: &Inventory, packed: &Packed) -> Differences {
    let mut expected = Differences::new();
    for (path, entry) in &packed.index.entries {
        let is_rewritten = entry.provenance.is_written() && entry.content != Content::Folder;
        if entry.content == Content::Removed {
            expected.insert(path.clone(), None);
        } else if is_rewritten || given.get(path).is_none_or(|item| item.content != entry.content) {
            let stamp = packed.selection.get(path).map(|stat| stat.stamp).unwrap_or_default();
            let item = Item {
                content: entry.content.clone(),
                stamp,
                is_pristine: false,
                provenance: entry.provenance,
                history: entry.history.clone(),
            };
            expected.insert(path.clone(), Some(item));
        }
    }
    expected
}

/// Makes a note for the user about inputs that the task changed or removed without declaring them.
fn note_changes(survey: &Survey) -> Option<String> {
    let changed = &survey.lost_files;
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
