//! The folder that a run's tasks share on this worker, unless they have folders of their own.
//!
//! Files that are missing are added at any time, each in one step. Nothing is replaced or removed while a task runs.

mod changes;
mod claims;
mod collect;
mod ledger;
mod lists;
mod stage;

pub use collect::unrecorded_attempt;

use super::RunFiles;
use crate::folder::Folder;
use changes::Listings;
use finback_core::RunId;
use finback_files::Tree;
use ledger::{Ledger, Line};
use std::io;
use std::path::PathBuf;

pub struct SharedFolder {
    path: PathBuf,
    ledger: Ledger,
    listings: Listings,
}

impl RunFiles {
    /// Returns the run's shared folder, after loading its ledger if that is not in memory.
    pub(super) fn shared(&mut self, folder: &Folder, run: RunId) -> anyhow::Result<&mut SharedFolder> {
        let shared = match self.shared.take() {
            Some(shared) => shared,
            None => SharedFolder {
                path: folder.run(run),
                ledger: Ledger::load(folder, run)?,
                listings: Listings::default(),
            },
        };
        Ok(self.shared.insert(shared))
    }
}

impl SharedFolder {
    /// Deletes the copies that nobody has changed, and with `made_too` the artifacts that were made here. Returns
    /// whether any such artifacts are left.
    pub fn tidy(&mut self, made_too: bool) -> io::Result<bool> {
        let tree = Tree::open(&self.path).ok();
        let mut lines = Vec::new();
        for (path, known) in self.ledger.known.iter().rev().filter(|(_, known)| made_too || !known.is_made) {
            if let Some(tree) = &tree
                && matches!(tree.stat(path), Ok(Some(stat)) if known.is_unchanged(&stat))
            {
                // This fails, as it should, for a folder that holds anything.
                let _ = tree.remove(path);
                for folder in path.ancestors().filter(|folder| !self.ledger.known.contains_key(folder)) {
                    let _ = tree.remove_folder(&folder);
                }
            }
            lines.push(Line::Known(path.clone(), None));
        }
        self.ledger.commit(lines)?;
        Ok(!self.ledger.known.is_empty())
    }
}
