//! Bringing an attempt's inputs into a shared folder.

use super::changes::Changes;
use super::ledger::{KnownFile, Line};
use super::{SharedFolder, claims};
use crate::agent::files::attempt::{Attempt, Location, Record};
use crate::agent::files::inputs::{FetchedFile, Resolved};
use crate::agent::files::{Files, blocking, blocking_if};
use crate::core::{Staged, Staging};
use crate::folder::Folder;
use anyhow::Context;
use finback_core::{RunId, TaskKey};
use finback_files::{Content, Inventory, Owner, RelPath, Stamp, Tree};
use finback_wire::Workspace;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

impl Files {
    pub(in crate::agent::files) async fn stage_shared(
        self: &Arc<Self>,
        staging: Arc<Staging>,
        owner: Option<Owner>,
    ) -> anyhow::Result<Staged> {
        let id = staging.id;
        let declares = staging.makes_artifacts || staging.workspace != Workspace::Shared;
        if !declares && staging.inputs.is_empty() && staging.discarded.is_empty() {
            return Ok(Staged::Ready(None));
        }
        let mut slot = if declares { Some(self.attempts.lock(id).await) } else { None };
        let mut run = self.runs.lock(id.run).await;

        let files = self.clone();
        let wanted = staging.clone();
        let (mut run, are_in_place) = blocking_if(run.shared.is_none(), move || {
            let ledger = &run.shared(&files.folder, id.run)?.ledger;
            let are_in_place = wanted.inputs.iter().map(|input| ledger.was_made_here(input)).collect();
            Ok((run, are_in_place))
        })
        .await?;
        let resolved =
            self.resolve(id.run, staging.inputs.clone(), are_in_place, run.resolved.clone()).await?;
        run.resolved.keep(&resolved);

        let files = self.clone();
        let wanted = staging.clone();
        let inputs = resolved.clone();
        let (mut run, changes) = blocking(move || {
            let shared = run.shared(&files.folder, id.run)?;
            if let Workspace::Declared(declaration) = &wanted.workspace {
                claims::check_before_start(&shared.ledger, declaration, &wanted.task)?;
            }
            let changes = shared.changes(&inputs, &wanted, seen_path(&files.folder, &wanted))?;
            // This is so for most tasks, and saves them a further hand-over to this thread.
            if changes.is_empty() && !declares {
                shared.listings.settle(&inputs, &shared.ledger, &changes);
                note_seen(&files.folder, &wanted)?;
                return Ok((run, None));
            }
            Ok((run, Some(changes)))
        })
        .await?;
        let Some(changes) = changes else { return Ok(Staged::Ready(None)) };
        if changes.must_be_alone && !staging.is_alone {
            tracing::info!(
                "`{}` of run {} waits for running tasks, since it needs other versions of files in the folder that they share",
                staging.task,
                id.run
            );
            return Ok(Staged::MustBeAlone);
        }

        let fetched_files = self.fetch(id.run, &resolved, changes.writes.clone()).await?;
        let files = self.clone();
        blocking(move || {
            let shared = run.shared(&files.folder, id.run)?;
            files.apply(shared, &changes, &fetched_files, &resolved, id.run)?;
            note_seen(&files.folder, &staging)?;
            if let Some(slot) = &mut slot {
                let place = Location::Shared(Arc::new(claims::begin_attempt(&shared.ledger, &staging)));
                let attempt = Attempt::new(
                    id,
                    Record { owner, place, generation: resolved.generation },
                    Inventory::default(),
                );
                attempt.write(&attempt.record_path(&files.folder)?, &Default::default())?;
                **slot = Some(attempt);
            }
            Ok(Staged::Ready(None))
        })
        .await
    }

    /// Makes the changes, and notes in the ledger those that were made, even if a later one fails.
    fn apply(
        &self,
        shared: &mut SharedFolder,
        changes: &Changes,
        fetched_files: &[FetchedFile],
        resolved: &Arc<Resolved>,
        run: RunId,
    ) -> anyhow::Result<()> {
        let mut lines = changes.notes.clone();
        let mut wrote = |fetched: &FetchedFile, stamp| {
            lines.push(Line::Known(
                fetched.path.clone(),
                Some(KnownFile::copy(resolved, &fetched.path, stamp)),
            ));
        };
        // Every task of a run with `files` is staged. So if the folder is not there yet, no task can be starting in it,
        // and it can be made in one move.
        let is_first =
            resolved.inputs.first().is_some_and(|input| input.maker.is_none()) && !shared.path.exists();
        let mut removed = Vec::new();
        let mut applied = if is_first {
            self.write_whole(&shared.path, fetched_files, &mut wrote)
        } else {
            self.write_each(run, changes, fetched_files, &mut removed, &mut wrote)
        };
        // The keeper removes a run's folder that it finds empty, as it is until the first file is written. So this
        // tries once more.
        if applied.is_err() && !is_first && !shared.path.exists() {
            applied = self.write_each(run, changes, fetched_files, &mut removed, &mut wrote);
        }
        let forgotten = removed.into_iter().map(|path| Line::Known(path, None));
        shared.ledger.commit(forgotten.chain(lines).collect())?;
        applied?;
        shared.listings.settle(resolved, &shared.ledger, changes);
        Ok(())
    }

    /// Builds the folder among the drafts, and moves it into place when it is complete.
    fn write_whole(
        &self,
        path: &Path,
        fetched_files: &[FetchedFile],
        wrote: &mut impl FnMut(&FetchedFile, Stamp),
    ) -> anyhow::Result<()> {
        let draft = self.drafts.folder()?;
        let tree = Tree::open(draft.path())?;
        let stamps: Vec<_> = fetched_files
            .iter()
            .map(|fetched| fetched.write(&tree, &fetched.path))
            .collect::<Result<_, _>>()?;
        draft.move_to(path)?;
        for (fetched, stamp) in fetched_files.iter().zip(stamps) {
            wrote(fetched, stamp);
        }
        Ok(())
    }

    /// Writes each file among the drafts, and moves it into place when it is complete.
    fn write_each(
        &self,
        run: RunId,
        changes: &Changes,
        fetched_files: &[FetchedFile],
        removed: &mut Vec<RelPath>,
        wrote: &mut impl FnMut(&FetchedFile, Stamp),
    ) -> anyhow::Result<()> {
        if changes.removals.is_empty() && fetched_files.is_empty() {
            return Ok(());
        }
        let tree = Tree::open(&self.folder.create_run(run)?)?;
        for path in changes.removals.iter().rev() {
            match tree.remove(path) {
                Ok(()) => removed.push(path.clone()),
                // The folder holds files that tasks have left, so it stays.
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                Err(error) => return Err(error).with_context(|| format!("cannot remove `{path}`")),
            }
        }
        let scratch = self.drafts.folder()?;
        let drafts = Tree::open(scratch.path())?;
        let draft = RelPath::new("draft")?;
        for fetched in fetched_files {
            let cannot_write = || format!("cannot write `{}`", fetched.path);
            if fetched.content == Content::Folder {
                tree.create_folders(&fetched.path).with_context(cannot_write)?;
                wrote(fetched, Stamp::default());
            } else {
                let stamp = fetched.write(&drafts, &draft)?;
                drafts.rename(&draft, &tree, &fetched.path).with_context(cannot_write)?;
                wrote(fetched, stamp);
            }
        }
        Ok(())
    }
}

fn note_seen(folder: &Folder, staging: &Staging) -> io::Result<()> {
    let seen = seen_path(folder, staging);
    if staging.number == 1 || !seen.exists() { fs::write(seen, "") } else { Ok(()) }
}

/// The path of an empty file that was last modified when the task first ran here.
fn seen_path(folder: &Folder, staging: &Staging) -> PathBuf {
    folder.ledger(staging.id.run).join(format!("{}.seen", TaskKey::of(&staging.task)))
}
