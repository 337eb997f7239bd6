//! What is known to be in an attempt's folder. With it, a folder is checked for leftovers without reading its files,
//! and is made ready for another attempt by changing only what differs.

use crate::tree::FOLDER_MODE;
use crate::{Content, History, Kind, Provenance, RelPath, Resolution, Stamp, Tree};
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

#[derive(Clone, Debug, Default)]
pub struct Inventory(pub BTreeMap<RelPath, Item>);

/// What a folder holds after an attempt.
#[derive(Debug, Default)]
pub struct Survey {
    /// The files that the master has a copy of.
    pub copies: Inventory,
    /// Everything else. A folder in this list stands for all that is in it.
    pub leftovers: Vec<RelPath>,
}

impl Inventory {
    /// Compares the folder with what should be in it. What cannot be read counts as a leftover.
    pub fn survey(&self, tree: &Tree) -> Survey {
        let mut survey = Survey::default();
        let mut unvisited = vec![RelPath::default()];
        while let Some(folder) = unvisited.pop() {
            let Ok(paths) = tree.list(&folder) else {
                survey.copies.0.remove(&folder);
                survey.leftovers.push(folder);
                continue;
            };
            for path in paths {
                let Some(item) = self.0.get(&path).and_then(|known| known.confirm(tree, &path)) else {
                    survey.leftovers.push(path);
                    continue;
                };
                if item.content == Content::Folder {
                    unvisited.push(path.clone());
                }
                survey.copies.0.insert(path, item);
            }
        }
        survey
    }

    /// Removes from the folder all that is not wanted, and makes the rest pristine.
    pub fn reduce_to(&mut self, wanted: &Resolution, tree: &Tree) -> io::Result<()> {
        // Folders come first, since a task may have write-protected one.
        for (path, item) in
            self.0.iter_mut().filter(|(_, it)| it.content == Content::Folder && !it.is_pristine)
        {
            tree.reset_folder(path, FOLDER_MODE)?;
            item.is_pristine = true;
        }
        let mut unwanted = Vec::new();
        for (path, item) in &mut self.0 {
            if wanted.get(path).is_none_or(|winner| winner.content != item.content)
                || !item.restore(tree, path)
            {
                unwanted.push(path.clone());
            }
        }
        for path in unwanted.iter().rev() {
            tree.remove(path)?;
            self.0.remove(path);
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

impl Survey {
    /// Moves the copies into the empty folder `to`, so that only the leftovers stay. A folder without leftovers
    /// moves in one step.
    pub fn move_copies(self, from: &Tree, to: &Tree) -> io::Result<Inventory> {
        let mixed: BTreeSet<_> = self.leftovers.iter().flat_map(RelPath::ancestors).collect();
        let mut copies = self.copies;
        for (path, item) in &mut copies.0 {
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
                }
            }
        }
        Ok(copies)
    }
}
