//! Folders that an attempt has to itself.
//!
//! Such a folder is built among the drafts and moved into place when it is complete. Once the attempt's report is
//! stored, only its leftovers stay there. The rest becomes a spare folder, which the run's next attempt reuses.

mod collect;

use super::attempt::{self, Attempt, Location, Record};
use super::drafts::DraftPath;
use super::inputs::{FetchedFile, Resolved};
use super::{Files, blocking, create_private};
use crate::core::{Staged, Staging};
use anyhow::Context;
use finback_core::Ticket;
use finback_files::{
    Content, Differences, History, Inventory, Item, Owner, Provenance, RelPath, Stamp, Tree, Watch,
};
use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A folder counts as large if its inputs exceed either of these limits.
const SMALL_FOLDER_BYTES: u64 = 4 << 20;
const SMALL_FOLDER_FILES: usize = 100;
/// A folder with more paths is watched, once it has been reused whole. Looking at fewer takes no longer than watching.
const UNWATCHED_PATHS: usize = 64;
/// The most spare folders that are kept for one run.
const MAX_SPARES: usize = 64;
/// How much of a task's name goes into the name of its folder.
const NAME_CHARS: usize = 24;

/// A folder that no attempt uses, and that holds only copies of files that the master has.
pub struct SpareFolder {
    folder: DraftPath,
    copies: Inventory,
    /// Its lines are right about all paths that `copies` has not touched.
    record: DraftPath,
    /// `None` for a new folder.
    reuse: Option<Reuse>,
    /// A folder never passes from one user to another, who could have kept a handle on it.
    owner: Option<Owner>,
    last_used_by: Option<Ticket>,
}

/// What lets a folder's next attempt look only at what differs for it.
pub struct Reuse {
    /// The folder has these files, but for the `extra` ones and those that its inventory has touched.
    resolved: Arc<Resolved>,
    /// The folders that were made for a task's `dir`.
    extra: Vec<RelPath>,
    pub watch: Option<Watch>,
    /// Its last attempt has left nothing in the folder, which would have taken it apart.
    is_whole: bool,
}

impl Files {
    pub(super) async fn stage_own(
        self: &Arc<Self>,
        staging: Arc<Staging>,
        owner: Option<Owner>,
    ) -> anyhow::Result<Staged> {
        let id = staging.id;
        // While the attempt has an entry, no review removes the folder that its own is moved into.
        let mut slot = self.attempts.lock(id).await;
        let recent = self.runs.lock(id.run).await.resolved.clone();
        let resolved =
            self.resolve(id.run, staging.inputs.clone(), vec![false; staging.inputs.len()], recent).await?;
        self.runs.lock(id.run).await.resolved.keep(&resolved);
        let permit =
            if is_large(&resolved) { Some(self.large_folders.clone().acquire_owned().await?) } else { None };
        let spare = take_spare(&mut self.runs.lock(id.run).await.spares, &staging, owner.as_ref());

        let files = self.clone();
        let wanted = resolved.clone();
        let finish = move |spare, differing: &_, fetched_files: &[_]| {
            let (attempt, path) = files.complete(spare, differing, fetched_files, &staging, wanted)?;
            *slot = Some(Attempt { _permit: permit, ..attempt });
            Ok(Staged::Ready(Some(path)))
        };
        let files = self.clone();
        let wanted = resolved.clone();
        let reduced = blocking(move || {
            let (spare, differing) = files.reduce(spare, owner, &wanted)?;
            let is_wanted =
                |path| wanted.winners.get(path).is_some_and(|winner| winner.content != Content::Removed);
            let missing: Vec<_> = differing
                .iter()
                .filter(|&path| is_wanted(path) && spare.copies.get(path).is_none())
                .cloned()
                .collect();
            if missing.is_empty() {
                return finish(spare, &differing, &[]).map(ControlFlow::Break);
            }
            Ok(ControlFlow::Continue((spare, differing, missing, finish)))
        });
        let (spare, differing, missing, finish) = match reduced.await? {
            ControlFlow::Break(staged) => return Ok(staged),
            ControlFlow::Continue(rest) => rest,
        };
        let fetched_files = self.fetch(id.run, &resolved, missing).await?;
        blocking(move || finish(spare, &differing, &fetched_files)).await
    }

    /// Leaves the leftovers where they are, and adds the rest to the spares.
    pub(super) fn release_own(
        &self,
        mut attempt: Attempt,
        spares: &mut Vec<SpareFolder>,
    ) -> anyhow::Result<()> {
        let survey = match attempt.survey.take() {
            Some(survey) => Some(survey),
            None => self.survey(&mut attempt, &Differences::new())?,
        };
        let Some(survey) = survey else { return Ok(attempt.forget(&self.folder)?) };
        let path = self.path_of(&attempt);
        let owner = attempt.record.owner.clone();
        // The task may have write-protected its folder, and then nothing could be moved out of it.
        let from = Tree::open(&path)?.owned_by(owner.clone());
        from.reset_folder(&RelPath::default(), 0o700)?;
        let mut copies = std::mem::take(&mut attempt.given);
        for (path, item) in survey.differences {
            copies.set(path, item);
        }
        let is_whole = survey.leftovers.is_empty();
        let folder = if is_whole {
            self.drafts.take(&path)?
        } else {
            let folder = self.drafts.folder()?;
            let to = Tree::open(folder.path())?.owned_by(owner.clone());
            to.reset_folder(&RelPath::default(), 0o700)?;
            copies.move_apart_from(&survey.leftovers, &from, &to)?;
            folder
        };
        let record = self.drafts.take(&attempt::record_path(&self.folder, attempt.id))?;
        if let Some(reuse) = attempt.reuse.filter(|_| spares.len() < MAX_SPARES) {
            let watch = reuse.watch.filter(|_| is_whole);
            let reuse = Some(Reuse { watch, is_whole, ..reuse });
            spares.push(SpareFolder {
                folder,
                copies,
                record,
                reuse,
                owner,
                last_used_by: Some(attempt.id.ticket),
            });
        }
        Ok(())
    }

    /// Removes from the spare folder all that is not wanted, or starts a new folder. Returns the folder, and the paths
    /// in which it may have differed from what is wanted.
    fn reduce(
        &self,
        spare: Option<SpareFolder>,
        owner: Option<Owner>,
        wanted: &Resolved,
    ) -> anyhow::Result<(SpareFolder, BTreeSet<RelPath>)> {
        let reduce = |mut spare: SpareFolder| {
            let reuse = spare.reuse.as_ref()?;
            let mut differing = wanted.differences(&reuse.resolved);
            differing.extend(spare.copies.touched().iter().chain(&reuse.extra).cloned());
            spare.copies.reduce_to(&wanted.winners, &differing, &spare.tree().ok()?).ok()?;
            Some((spare, differing))
        };
        // A spare folder that is not as it was left is dropped, and a new one is made.
        if let Some(reduced) = spare.and_then(reduce) {
            return Ok(reduced);
        }
        let spare = SpareFolder {
            folder: self.drafts.folder()?,
            copies: Inventory::default(),
            record: self.drafts.name()?,
            reuse: None,
            owner,
            last_used_by: None,
        };
        spare.tree()?.reset_folder(&RelPath::default(), 0o700)?;
        Ok((spare, wanted.winners.keys().cloned().collect()))
    }

    /// Fills the folder, and moves it to where the attempt will work. Its record is moved first, so that the next agent
    /// knows of every folder that is there.
    fn complete(
        &self,
        mut spare: SpareFolder,
        differing: &BTreeSet<RelPath>,
        fetched_files: &[FetchedFile],
        staging: &Staging,
        resolved: Arc<Resolved>,
    ) -> anyhow::Result<(Attempt, String)> {
        let extra = spare.fill(fetched_files, staging.dir.as_deref())?;
        spare.note_origins(differing, &resolved);
        let SpareFolder { folder, mut copies, record, reuse, owner, .. } = spare;
        let changed = copies.take_touched();
        let watch = match reuse {
            Some(Reuse { watch: Some(watch), .. }) => watch.renew(folder.path(), &copies, changed.iter()),
            Some(Reuse { is_whole: true, .. }) if copies.paths().len() > UNWATCHED_PATHS => {
                Watch::start(folder.path(), &copies)
            }
            _ => None,
        };
        let place = Location::Own { name: folder_name(staging) };
        let attempt =
            Attempt::new(staging.id, Record { owner, place, generation: resolved.generation }, copies);
        let path = self.path_of(&attempt);
        let text = path.to_str().context("the name of the worker's folder is not UTF-8")?.to_owned();
        let parent = self.folder.attempts(staging.id.run);
        create_private(&parent)?;
        if attempt.record.owner.is_some() {
            fs::set_permissions(&parent, Permissions::from_mode(0o711))?;
        }
        attempt.write(record.path(), &changed)?;
        record.move_to(&attempt.record_path(&self.folder)?)?;
        folder.move_to(&path)?;
        Ok((Attempt { reuse: Some(Reuse { resolved, extra, watch, is_whole: true }), ..attempt }, text))
    }

    pub(super) fn path_of(&self, attempt: &Attempt) -> PathBuf {
        match &attempt.record.place {
            Location::Own { name } => self.folder.attempts(attempt.id.run).join(name),
            Location::Shared(_) => self.folder.run(attempt.id.run),
        }
    }
}

impl SpareFolder {
    fn tree(&self) -> io::Result<Tree> {
        Ok(Tree::open(self.folder.path())?.owned_by(self.owner.clone()))
    }

    /// Writes the files that the folder lacks, and makes the task's `dir` if that is relative. Returns the folders that
    /// it has made for that.
    fn fill(&mut self, fetched_files: &[FetchedFile], dir: Option<&str>) -> anyhow::Result<Vec<RelPath>> {
        let tree = self.tree()?;
        let mut made = Vec::new();
        for fetched in fetched_files {
            let stamp = fetched.write(&tree, &fetched.path)?;
            self.note_copy(fetched.path.clone(), fetched.content.clone(), stamp);
        }
        let Some(dir) = dir.map(Path::new).filter(|dir| dir.is_relative() && !dir.starts_with("~")) else {
            return Ok(made);
        };
        let dir = RelPath::new(dir).context("in `dir`")?;
        let folders: Vec<_> =
            std::iter::once(dir.clone()).chain(dir.ancestors()).filter(|it| !it.is_root()).collect();
        for folder in folders.into_iter().rev() {
            match self.copies.get(&folder) {
                Some(item) if item.content == Content::Folder => continue,
                // This may be a link, which only the task may follow, with its own rights.
                Some(_) => break,
                None => {}
            }
            tree.create(&folder, &Content::Folder, &mut io::empty())?;
            self.note_copy(folder.clone(), Content::Folder, Stamp::default());
            made.push(folder);
        }
        Ok(made)
    }

    /// What a spare already held at these paths may have come from other inputs.
    fn note_origins(&mut self, paths: &BTreeSet<RelPath>, resolved: &Resolved) {
        for path in paths {
            if let (Some(item), Some(winner)) = (self.copies.get(path), resolved.winners.get(path)) {
                let item = Item {
                    provenance: resolved.provenance_of(winner),
                    history: winner.history.clone(),
                    ..item.clone()
                };
                self.copies.set(path.clone(), Some(item));
            }
        }
    }

    fn note_copy(&mut self, path: RelPath, content: Content, stamp: Stamp) {
        let item = Item {
            content,
            stamp,
            is_pristine: true,
            provenance: Provenance::Copied { generation: 0 },
            history: History::default(),
        };
        self.copies.set(path, Some(item));
    }
}

fn is_large(resolved: &Resolved) -> bool {
    let bytes = |content: &Content| match content {
        Content::File { blob, .. } => blob.bytes,
        _ => 0,
    };
    resolved.winners.len() > SMALL_FOLDER_FILES
        || resolved.winners.values().map(|winner| bytes(&winner.content)).fold(0, u64::saturating_add)
            > SMALL_FOLDER_BYTES
}

/// Takes a spare folder of this owner. It prefers that of the nearest task above, which is likely to hold just what is
/// wanted, and otherwise the newest.
fn take_spare(
    spares: &mut Vec<SpareFolder>,
    staging: &Staging,
    owner: Option<&Owner>,
) -> Option<SpareFolder> {
    let nearness = |spare: &SpareFolder| {
        staging.inputs.iter().rposition(|input| input.maker.map(|(_, ticket)| ticket) == spare.last_used_by)
    };
    let suitable = (0..spares.len()).filter(|&place| spares[place].owner.as_ref() == owner);
    let best = suitable.max_by_key(|&place| nearness(&spares[place]))?;
    Some(spares.remove(best))
}

/// Makes a name such as `count_a_.2.0123456789ab`, with nothing in it that a shell would take apart. The ticket makes
/// it unique.
fn folder_name(staging: &Staging) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let task: String = staging.task.chars().take(NAME_CHARS).map(plain).collect();
    format!("{task}.{}.{}", staging.number, staging.id.ticket)
}
