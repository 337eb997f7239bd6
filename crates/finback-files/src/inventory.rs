//! What is known to be in an attempt's folder. With it, a folder is checked for leftovers without reading its files,
//! and is made ready for another attempt by changing only what differs.

use crate::tree::FOLDER_MODE;
use crate::{Content, History, Kind, Pattern, Provenance, RelPath, Resolution, Stamp, Tree};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub content: Content,
    /// The file's stamp when it was last known to have this content. A folder's stamp is not used.
    pub stamp: Stamp,
    /// The file is just as staging makes it. A file that a task has made may have another mode, or other hard links.
    pub is_pristine: bool,
    /// The provenance that an archive gives the file if the task leaves it untouched.
    #[serde(default)]
    pub provenance: Provenance,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub history: History,
}

#[derive(Debug, Default)]
pub struct Inventory {
    items: BTreeMap<RelPath, Item>,
    /// The paths whose items have been changed, added or removed since this was last taken.
    touched: BTreeSet<RelPath>,
}

/// The paths in which a folder differs from an inventory. `None` stands for an item that is gone.
pub type Differences = BTreeMap<RelPath, Option<Item>>;

/// What a folder holds after an attempt.
#[derive(Debug, Default)]
pub struct Survey {
    /// How the files that the master has a copy of differ from those that the attempt was given.
    pub differences: Differences,
    /// The expected files that are no longer there, or have changed.
    pub lost_files: Vec<RelPath>,
    /// Everything else. A folder in this list stands for all that is in it.
    pub leftovers: Vec<RelPath>,
}

impl Inventory {
    pub fn get(&self, path: &RelPath) -> Option<&Item> {
        self.items.get(path)
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &RelPath> {
        self.items.keys()
    }

    /// The paths that any of the patterns covers.
    pub fn covered_by(&self, patterns: &[Pattern]) -> Vec<RelPath> {
        let mut covered = BTreeSet::new();
        for pattern in patterns {
            let start = pattern.fixed_start();
            let from_there = self.items.range(&start..).map(|(path, _)| path);
            let within = from_there.take_while(|path| path.bytes().starts_with(start.bytes()));
            covered.extend(within.filter(|path| pattern.covers(path)).cloned());
        }
        covered.into_iter().collect()
    }

    pub fn set(&mut self, path: RelPath, item: Option<Item>) {
        match item {
            Some(item) => self.items.insert(path.clone(), item),
            None => self.items.remove(&path),
        };
        self.touched.insert(path);
    }

    pub fn touched(&self) -> &BTreeSet<RelPath> {
        &self.touched
    }

    pub fn take_touched(&mut self) -> BTreeSet<RelPath> {
        std::mem::take(&mut self.touched)
    }

    /// Compares the folder with the inventory, as amended by the attempt's `artifacts`. What cannot be read counts as a
    /// leftover. If `suspects` are given, no other path has changed, and none of them is a folder of the inventory.
    pub fn survey(
        &self,
        tree: &Tree,
        artifacts: &Differences,
        suspects: Option<&BTreeSet<RelPath>>,
    ) -> Survey {
        let expected = |path: &RelPath| artifacts.get(path).map_or_else(|| self.get(path), Option::as_ref);
        let mut survey = Survey::default();
        let mut unconfirmed: BTreeSet<_> = artifacts.keys().collect();
        let mut unvisited = match suspects {
            Some(suspects) => {
                unconfirmed.extend(suspects);
                suspects.iter().filter(|path| !matches!(tree.stat(path), Ok(None))).cloned().collect()
            }
            None => {
                unconfirmed.extend(self.paths());
                let root = RelPath::default();
                tree.list(&root).inspect_err(|_| survey.leftovers.push(root)).unwrap_or_default()
            }
        };
        while let Some(path) = unvisited.pop() {
            let item = expected(&path).and_then(|known| known.confirm(tree, &path));
            let inside = match &item {
                Some(item) if item.content == Content::Folder => tree.list(&path).ok(),
                Some(_) => Some(Vec::new()),
                None => None,
            };
            let Some(inside) = inside else {
                survey.leftovers.push(path);
                continue;
            };
            unvisited.extend(inside);
            unconfirmed.remove(&path);
            if item.as_ref() != self.get(&path) {
                survey.differences.insert(path, item);
            }
        }
        for path in unconfirmed {
            if expected(path).is_some_and(|item| item.content != Content::Folder) {
                survey.lost_files.push(path.clone());
            }
            if self.get(path).is_some() {
                survey.differences.insert(path.clone(), None);
            }
        }
        survey
    }

    /// Removes from the folder what is not wanted, and makes the rest pristine. Only these paths need either.
    pub fn reduce_to(
        &mut self,
        wanted: &Resolution,
        paths: &BTreeSet<RelPath>,
        tree: &Tree,
    ) -> io::Result<()> {
        let mut unwanted = Vec::new();
        // Each folder comes before what is in it, which matters if a task has write-protected it.
        for path in paths {
            let Some(item) = self.items.get_mut(path) else { continue };
            if !item.is_pristine {
                self.touched.insert(path.clone());
                if item.content == Content::Folder {
                    tree.reset_folder(path, FOLDER_MODE)?;
                    item.is_pristine = true;
                }
            }
            if wanted.get(path).is_none_or(|winner| winner.content != item.content)
                || !item.restore(tree, path)
            {
                unwanted.push(path);
            }
        }
        for path in unwanted.into_iter().rev() {
            tree.remove(path)?;
            self.set(path.clone(), None);
        }
        Ok(())
    }

    /// Moves the copies into the empty folder `to`, so that only the leftovers stay. A folder without leftovers
    /// moves in one step.
    pub fn move_apart_from(&mut self, leftovers: &[RelPath], from: &Tree, to: &Tree) -> io::Result<()> {
        let mixed: BTreeSet<_> = leftovers.iter().flat_map(RelPath::ancestors).collect();
        for (path, item) in &mut self.items {
            let parent = path.parent();
            if mixed.contains(path) {
                if !item.is_pristine {
                    from.reset_folder(path, FOLDER_MODE)?;
                }
                to.create(path, &Content::Folder, &mut io::empty())?;
            } else if parent.is_root() || mixed.contains(&parent) {
                if item.content == Content::Folder && !item.is_pristine {
                    from.reset_folder(path, FOLDER_MODE)?;
                }
                from.rename(path, to, path)?;
                // A move changes a file's stamp, which is taken anew when the item is restored.
                if item.content != Content::Folder {
                    item.is_pristine = false;
                    self.touched.insert(path.clone());
                }
            }
        }
        Ok(())
    }
}

impl Item {
    /// Returns the item as it is now, if the path still has its content.
    fn confirm(&self, tree: &Tree, path: &RelPath) -> Option<Self> {
        let stat = tree.stat(path).ok()??;
        if self.content == Content::Folder {
            let is_pristine = self.is_pristine && stat.mode == FOLDER_MODE;
            return (stat.kind == Kind::Folder).then(|| Self { is_pristine, ..self.clone() });
        }
        if stat.stamp == self.stamp {
            return Some(self.clone());
        }
        let is_same = tree.holds(path, &stat, &self.content);
        is_same.then(|| Self { stamp: stat.stamp, is_pristine: false, ..self.clone() })
    }

    /// Makes the item pristine if that can be done in place, and returns whether it is pristine now.
    fn restore(&mut self, tree: &Tree, path: &RelPath) -> bool {
        if let (false, &Content::File { is_executable, .. }) = (self.is_pristine, &self.content)
            && let Some(stamp) = tree.adopt(path, self.stamp, is_executable)
        {
            self.stamp = stamp;
            self.is_pristine = true;
        }
        self.is_pristine
    }
}
