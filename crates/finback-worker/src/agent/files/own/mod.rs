//! Folders that an attempt has to itself.
//!
//! Such a folder is built among the drafts and moved into place when it is complete. Once the attempt's report is
//! stored, only its leftovers stay there. The rest becomes a spare folder, which the run's next attempt reuses.

mod collect;

use super::attempt::{Attempt, Location, Record};
use super::drafts::DraftPath;
use super::inputs::{FetchedFile, Resolved};
use super::{Files, blocking, create_private};
use crate::core::{Staged, Staging};
use anyhow::Context;
use finback_core::Ticket;
use finback_files::{Content, History, Inventory, Item, Owner, Provenance, RelPath, Stamp, Tree};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A folder counts as large if its inputs exceed either of these limits.
const SMALL_FOLDER_BYTES: u64 = 4 << 20;
const SMALL_FOLDER_FILES: usize = 100;
/// The most spare folders that are kept for one run.
const MAX_SPARES: usize = 64;
/// How much of a task's name goes into the name of its folder.
const NAME_CHARS: usize = 24;

/// A folder that no attempt uses, and that holds only copies of files that the master has.
pub struct SpareFolder {
    folder: DraftPath,
    copies: Inventory,
    record: DraftPath,
    /// The inventory that the lines of `record` describe.
    recorded: Inventory,
    /// A folder never passes from one user to another, who could have kept a handle on it.
    owner: Option<Owner>,
    last_used_by: Option<Ticket>,
}

impl Files {
    pub(super) async fn stage_own(
        self: &Arc<Self>,
        staging: Arc<Staging>,
        owner: Option<Owner>,
    ) -> anyhow::Result<Staged> {
        let id = staging.id;
        let recent = self.runs.lock(id.run).await.resolved.clone();
        let resolved =
            self.resolve(id.run, staging.inputs.clone(), vec![false; staging.inputs.len()], recent).await?;
        self.runs.lock(id.run).await.resolved = Some(resolved.clone());
        let permit =
            if is_large(&resolved) { Some(self.large_folders.clone().acquire_owned().await?) } else { None };
        let spare = take_spare(&mut self.runs.lock(id.run).await.spares, &staging, owner.as_ref());

        let files = self.clone();
        let wanted = resolved.clone();
        let (mut spare, missing) = blocking(move || files.reduce(spare, owner, &wanted)).await?;
        let fetched_files = self.fetch(id.run, &resolved, missing).await?;
        let dir = staging.dir.clone();
        let generation = resolved.generation;
        let spare = blocking(move || {
            spare.fill(&fetched_files, dir.as_deref())?;
            // What a spare already held may have come from other inputs.
            for (path, item) in &mut spare.copies.0 {
                item.provenance = resolved.provenance_of(path);
                item.history = resolved.winners.get(path).map(|it| it.history.clone()).unwrap_or_default();
            }
            Ok(spare)
        })
        .await?;

        let mut slot = self.attempts.lock(id).await;
        let run = self.runs.lock(id.run).await;
        let files = self.clone();
        blocking(move || {
            let (attempt, path) = files.move_into_place(spare, &staging, generation)?;
            *slot = Some(Attempt { _permit: permit, ..attempt });
            drop(run);
            Ok(Staged::Ready(Some(path)))
        })
        .await
    }

    /// Leaves the leftovers where they are, and adds the rest to the spares.
    pub(super) fn release_own(
        &self,
        mut attempt: Attempt,
        spares: &mut Vec<SpareFolder>,
    ) -> anyhow::Result<()> {
        let survey = match attempt.survey.take() {
            Some(survey) => Some(survey),
            None => self.survey(&attempt, &attempt.given)?,
        };
        let Some(survey) = survey else { return Ok(attempt.forget(&self.folder)?) };
        let path = self.path_of(&attempt);
        let owner = attempt.record.owner.clone();
        // The task may have write-protected its folder, and then nothing could be moved out of it.
        let from = Tree::open(&path)?;
        from.reset_folder(&RelPath::default(), 0o700)?;
        let (folder, copies) = if survey.leftovers.is_empty() {
            (self.drafts.take(&path)?, survey.copies)
        } else {
            let folder = self.drafts.folder()?;
            let to = Tree::open(folder.path())?.owned_by(owner.clone());
            (folder, survey.move_copies(&from, &to)?)
        };
        let record = self.drafts.take(&attempt.record_path(&self.folder)?)?;
        if !attempt.is_recovered && spares.len() < MAX_SPARES {
            let last_used_by = Some(attempt.id.ticket);
            spares.push(SpareFolder { folder, copies, record, recorded: attempt.given, owner, last_used_by });
        }
        Ok(())
    }

    /// Removes from the spare folder all that is not wanted, or starts a new folder. Returns the folder and the paths
    /// that it lacks.
    fn reduce(
        &self,
        spare: Option<SpareFolder>,
        owner: Option<Owner>,
        wanted: &Resolved,
    ) -> anyhow::Result<(SpareFolder, Vec<RelPath>)> {
        let reduce = |mut spare: SpareFolder| {
            let tree = spare.tree()?;
            spare.copies.reduce_to(&wanted.winners, &tree)?;
            io::Result::Ok(spare)
        };
        // A spare folder that is not as it was left is dropped, and a new one is made.
        let spare = match spare.map(reduce) {
            Some(Ok(spare)) => spare,
            _ => SpareFolder {
                folder: self.drafts.folder()?,
                copies: Inventory::default(),
                record: self.drafts.name()?,
                recorded: Inventory::default(),
                owner,
                last_used_by: None,
            },
        };
        let present = wanted.winners.iter().filter(|(_, winner)| winner.content != Content::Removed);
        let missing = present
            .map(|(path, _)| path)
            .filter(|path| !spare.copies.0.contains_key(path))
            .cloned()
            .collect();
        Ok((spare, missing))
    }

    /// Moves the complete folder to where the attempt will work. Its record is moved first, so that the next agent
    /// knows of every folder that is there.
    fn move_into_place(
        &self,
        spare: SpareFolder,
        staging: &Staging,
        generation: u32,
    ) -> anyhow::Result<(Attempt, String)> {
        let SpareFolder { folder, copies, record, recorded, owner, .. } = spare;
        let attempt = Attempt::new(
            staging.id,
            Record { owner, place: Location::Own { name: folder_name(staging) }, generation },
            copies,
        );
        let path = self.path_of(&attempt);
        let text = path.to_str().context("the name of the worker's folder is not UTF-8")?.to_owned();
        let parent = self.folder.attempts(staging.id.run);
        create_private(&parent)?;
        if attempt.record.owner.is_some() {
            fs::set_permissions(&parent, Permissions::from_mode(0o711))?;
        }
        attempt.write(record.path(), &recorded)?;
        record.move_to(&attempt.record_path(&self.folder)?)?;
        folder.move_to(&path)?;
        Ok((attempt, text))
    }

    fn path_of(&self, attempt: &Attempt) -> PathBuf {
        match &attempt.record.place {
            Location::Own { name } => self.folder.attempts(attempt.id.run).join(name),
            Location::Shared(_) => self.folder.run(attempt.id.run),
        }
    }
}

impl SpareFolder {
    /// Opens the folder, and undoes whatever a task has done to the mode of the folder itself.
    fn tree(&self) -> io::Result<Tree> {
        let tree = Tree::open(self.folder.path())?.owned_by(self.owner.clone());
        tree.reset_folder(&RelPath::default(), 0o700)?;
        Ok(tree)
    }

    /// Writes the files that the folder lacks, and makes the task's `dir` if that is relative.
    fn fill(&mut self, fetched_files: &[FetchedFile], dir: Option<&str>) -> anyhow::Result<()> {
        let tree = self.tree()?;
        for fetched in fetched_files {
            let stamp = fetched.write(&tree, &fetched.path)?;
            self.note_copy(fetched.path.clone(), fetched.content.clone(), stamp);
        }
        let Some(dir) = dir.map(Path::new).filter(|dir| dir.is_relative() && !dir.starts_with("~")) else {
            return Ok(());
        };
        let dir = RelPath::new(dir).context("in `dir`")?;
        let folders: Vec<_> =
            std::iter::once(dir.clone()).chain(dir.ancestors()).filter(|it| !it.is_root()).collect();
        for folder in folders.into_iter().rev() {
            match self.copies.0.get(&folder) {
                Some(item) if item.content == Content::Folder => continue,
                // This may be a link, which only the task may follow, with its own rights.
                Some(_) => break,
                None => {}
            }
            tree.create(&folder, &Content::Folder, &mut io::empty())?;
            self.note_copy(folder, Content::Folder, Stamp::default());
        }
        Ok(())
    }

    fn note_copy(&mut self, path: RelPath, content: Content, stamp: Stamp) {
        let item = Item {
            content,
            stamp,
            is_pristine: true,
            provenance: Provenance::Unknown,
            history: History::default(),
        };
        self.copies.0.insert(path, item);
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
