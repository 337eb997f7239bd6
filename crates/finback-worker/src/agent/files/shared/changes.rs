//! Working out what must change in a shared folder before an attempt starts there.
//!
//! A file is written if it is gone, is another version, or was changed by an earlier attempt of the same task. What
//! any other task has done to it is that task's work, and stays.

use super::SharedFolder;
use super::ledger::{KnownFile, Ledger, Line, Source};
use crate::agent::files::inputs::Resolved;
use crate::core::Staging;
use finback_core::TaskKey;
use finback_files::{Content, Kind, RelPath, Stamp, Stat, Tree, Winner};
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A folder that changed more recently than this could change again without getting a new stamp.
const CLOCK_TICK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Changes {
    /// The paths are sorted, and must be removed from the last to the first, so that a folder goes after its contents.
    pub removals: Vec<RelPath>,
    pub writes: Vec<RelPath>,
    /// Ledger lines for paths that are already right, though the ledger did not know it.
    pub notes: Vec<Line>,
    /// Something is replaced or removed that a running task may be using.
    pub must_be_alone: bool,
    /// A file is left missing only because other tasks are running.
    is_provisional: bool,
}

/// A cache of what each folder held when it was last listed. A folder whose stamp is the same has lost no file, so most
/// attempts cost one `stat` for each folder, and none for its files.
#[derive(Default)]
pub struct Listings {
    folders: HashMap<RelPath, Listing>,
    /// The inputs for which nothing had to change, with the revision of the ledger at the time.
    settled: Option<(Weak<Resolved>, u64)>,
}

struct Listing {
    /// The folder's stamp when it was listed, or `None` if it had changed too recently for its stamp to be trusted.
    stamp: Option<Stamp>,
    paths: HashSet<RelPath>,
}

/// What to do about one path.
enum Step {
    Leave,
    /// A task has put something else in a folder's place, so nothing can go into it.
    LeaveWithContents,
    /// The file is missing, but stays so while other tasks are running.
    LeaveForNow,
    /// The path already has the right content, which only the ledger has to learn.
    Note(Stamp),
    Add,
    Replace(Stat),
    Remove(Stat),
}

struct Planner<'a> {
    tree: Option<&'a Tree>,
    ledger: &'a Ledger,
    listings: &'a Listings,
    resolved: &'a Resolved,
    is_alone: bool,
    /// Changes since this time may be those of the task's own earlier attempt, and are undone.
    undo_since: Option<i128>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.removals.is_empty() && self.writes.is_empty() && self.notes.is_empty()
    }
}

impl SharedFolder {
    /// Plans the changes for one attempt. The file `seen` was last modified when the task first ran here.
    pub(super) fn changes(
        &mut self,
        resolved: &Arc<Resolved>,
        staging: &Staging,
        seen: PathBuf,
    ) -> anyhow::Result<Changes> {
        let first_ran = seen.metadata().and_then(|it| it.modified()).ok().filter(|_| staging.number > 1);
        let tree = match Tree::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            tree => Some(tree?),
        };
        self.listings.refresh(tree.as_ref(), &self.ledger);
        if first_ran.is_none()
            && staging.discarded.is_empty()
            && self.listings.is_settled(resolved, &self.ledger)
        {
            return Ok(Changes::default());
        }
        if let Some(tree) = &tree {
            self.listings.extend(tree, resolved);
        }
        let planner = Planner {
            tree: tree.as_ref(),
            ledger: &self.ledger,
            listings: &self.listings,
            resolved,
            is_alone: staging.is_alone,
            // While another task runs, it may be the one that is changing a file.
            undo_since: first_ran.filter(|_| staging.is_alone).map(nanoseconds),
        };
        let mut changes = planner.plan()?;
        planner.add_outdated(&mut changes, staging)?;
        changes.removals.sort();
        Ok(changes)
    }
}

impl Planner<'_> {
    fn plan(&self) -> io::Result<Changes> {
        let mut changes = Changes::default();
        let mut left_out = HashSet::new();
        for (path, winner) in &self.resolved.winners {
            let is_left_out = !left_out.is_empty() && left_out.contains(&path.parent());
            let step = if is_left_out { Step::LeaveWithContents } else { self.step(path, winner)? };
            match step {
                Step::Leave => {}
                Step::LeaveWithContents => {
                    left_out.insert(path.clone());
                }
                Step::LeaveForNow => changes.is_provisional = true,
                Step::Note(stamp) => {
                    // A file that was there without the ledger knowing it is the work of a task.
                    let is_made = self.ledger.known.get(path).is_none_or(|known| known.is_made);
                    let known = KnownFile { is_made, ..KnownFile::copy(self.resolved, path, stamp) };
                    changes.notes.push(Line::Known(path.clone(), Some(known)));
                }
                Step::Add => changes.writes.push(path.clone()),
                Step::Replace(found) => {
                    // A rename can replace a file by a file in one step. If either is a folder, the old one must be
                    // removed first.
                    if found.kind == Kind::Folder || winner.content == Content::Folder {
                        changes.removals.push(path.clone());
                    }
                    changes.writes.push(path.clone());
                    changes.must_be_alone = true;
                }
                Step::Remove(found) => self.remove(&mut changes, path, &found),
            }
        }
        Ok(changes)
    }

    fn step(&self, path: &RelPath, winner: &Winner) -> io::Result<Step> {
        let known = self.ledger.known.get(path);
        let is_current = known.is_some_and(|known| self.is_version(known, winner));
        let is_folder = winner.content == Content::Folder;
        if is_current && !is_folder && self.undo_since.is_none() && self.listings.has(path) {
            return Ok(Step::Leave);
        }
        // The winner was packed from this folder while other tasks ran, and its task did not write it. So it may be a
        // snapshot of their unfinished work, and what is in the folder now takes precedence.
        let is_snapshot = self.resolved.are_in_place[winner.layer as usize]
            && !winner.is_written
            && known.is_none_or(|known| known.is_made && !known.is_suspect);
        let Some(found) = self.stat(path)? else {
            let is_removed = known.is_some_and(|known| known.content == Some(Content::Removed));
            return Ok(match winner.content {
                Content::Removed => Step::Leave,
                Content::Folder => Step::Add,
                _ if is_snapshot && is_removed => Step::Leave,
                _ if is_snapshot && !self.is_alone => Step::LeaveForNow,
                _ => Step::Add,
            });
        };
        let is_unchanged = known.is_some_and(|known| known.is_unchanged(&found));
        let must_undo = !is_unchanged && self.undo_since.is_some_and(|since| found.stamp.modified >= since);
        Ok(match winner.content {
            Content::Removed if is_unchanged && !is_snapshot => Step::Remove(found),
            Content::Removed => Step::Leave,
            _ if is_current && must_undo => Step::Replace(found),
            _ if (is_current || is_snapshot) && is_folder && found.kind != Kind::Folder => {
                Step::LeaveWithContents
            }
            _ if is_current || is_snapshot => Step::Leave,
            _ if self.tree.is_some_and(|tree| tree.holds(path, &found, &winner.content)) => {
                Step::Note(found.stamp)
            }
            _ => Step::Replace(found),
        })
    }

    /// Plans to remove the files that came from an earlier version of an input, an earlier attempt of this task, or a
    /// discarded attempt.
    fn add_outdated(&self, changes: &mut Changes, staging: &Staging) -> io::Result<()> {
        let sources = self.resolved.inputs.iter().map(Source::of);
        let mut current: HashMap<_, _> = sources.map(|source| (source.task(), source)).collect();
        let own = TaskKey::of(&staging.task);
        current.insert(Some(own), Source::Attempt(own, staging.id.ticket));
        let discarded: HashSet<_> = staging.discarded.iter().collect();
        for (path, known) in &self.ledger.known {
            let is_replaced = current.get(&known.source.task()).is_some_and(|&source| source != known.source);
            let is_discarded = match known.source {
                Source::Files(_) => false,
                Source::Attempt(_, ticket) if discarded.contains(&ticket) => true,
                // The master forgets what a discarded call has returned, so a retry removes the fetched copies that are
                // not among its inputs. Other tasks fetch such a copy again if they need it.
                Source::Attempt(task, ticket) => {
                    let is_fetched = !known.is_made && !self.ledger.made_here.contains(&ticket);
                    is_fetched && self.undo_since.is_some() && !current.contains_key(&Some(task))
                }
            };
            if (is_replaced || is_discarded)
                && !self.resolved.winners.contains_key(path)
                && let Some(found) = self.stat(path)?.filter(|found| known.is_unchanged(found))
            {
                self.remove(changes, path, &found);
            }
        }
        Ok(())
    }

    /// Plans a removal. A folder goes only if it is empty, which is not worth waiting to be alone for.
    fn remove(&self, changes: &mut Changes, path: &RelPath, found: &Stat) {
        if found.kind != Kind::Folder || self.is_alone {
            changes.removals.push(path.clone());
            changes.must_be_alone = true;
        }
    }

    fn is_version(&self, known: &KnownFile, winner: &Winner) -> bool {
        let is_from = |layer: u32| known.source == Source::of(&self.resolved.inputs[layer as usize]);
        !known.is_suspect
            && match &known.content {
                Some(content) => *content == winner.content,
                None => is_from(winner.layer) || is_from(winner.source),
            }
    }

    fn stat(&self, path: &RelPath) -> io::Result<Option<Stat>> {
        self.tree.map_or(Ok(None), |tree| tree.stat(path))
    }
}

impl Listings {
    /// Remembers that these inputs needed no change, if so. The next attempt with them can then skip the planning.
    pub fn settle(&mut self, resolved: &Arc<Resolved>, ledger: &Ledger, changes: &Changes) {
        let is_settled = changes.writes.is_empty() && changes.removals.is_empty() && !changes.is_provisional;
        self.settled = is_settled.then(|| (Arc::downgrade(resolved), ledger.revision));
    }

    fn is_settled(&self, resolved: &Arc<Resolved>, ledger: &Ledger) -> bool {
        let is_same = |(inputs, revision): &(Weak<_>, u64)| {
            inputs.as_ptr() == Arc::as_ptr(resolved) && *revision == ledger.revision
        };
        self.settled.as_ref().is_some_and(is_same)
    }

    fn has(&self, path: &RelPath) -> bool {
        self.folders.get(&path.parent()).is_some_and(|listing| listing.paths.contains(path))
    }

    /// Lists again the folders that have changed.
    fn refresh(&mut self, tree: Option<&Tree>, ledger: &Ledger) {
        let Some(tree) = tree else {
            *self = Self::default();
            return;
        };
        for (folder, listing) in &mut self.folders {
            if listing.stamp.is_some() && listing.stamp == stamp_of(tree, folder) {
                continue;
            }
            let new = list(tree, folder);
            if listing.paths.difference(&new.paths).any(|path| ledger.known.contains_key(path)) {
                self.settled = None;
            }
            *listing = new;
        }
    }

    /// Lists those of the inputs' folders that are not in the cache yet.
    fn extend(&mut self, tree: &Tree, resolved: &Resolved) {
        let root = RelPath::default();
        let folders = resolved.winners.iter().filter(|(_, winner)| winner.content == Content::Folder);
        for folder in folders.map(|(path, _)| path).chain([&root]) {
            self.folders.entry(folder.clone()).or_insert_with(|| list(tree, folder));
        }
    }
}

fn list(tree: &Tree, folder: &RelPath) -> Listing {
    let stamp =
        stamp_of(tree, folder).filter(|stamp| stamp.changed < nanoseconds(SystemTime::now() - CLOCK_TICK));
    Listing { stamp, paths: tree.list(folder).into_iter().flatten().collect() }
}

fn stamp_of(tree: &Tree, folder: &RelPath) -> Option<Stamp> {
    Some(tree.stat(folder).ok()??.stamp)
}

fn nanoseconds(time: SystemTime) -> i128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128
}
