//! The folder for unfinished files and spare folders. No task works in it, and nothing in it outlives the agent.

use super::create_private;
use crate::folder::Folder;
use finback_files::Draft;
use finback_wire::SMALL_ARCHIVE_BYTES;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Drafts(PathBuf);

/// A file or a folder that is removed, in the background, when this is dropped.
pub struct DraftPath(Option<PathBuf>);

impl Drafts {
    /// Starts to remove what an earlier agent has left.
    pub fn open(folder: &Folder) -> Self {
        let left = fs::read_dir(folder.drafts()).into_iter().flatten().flatten().map(|entry| entry.path());
        remove_in_background(left.chain(folder.cache().drafts()).collect());
        Self(folder.drafts())
    }

    pub fn archive(&self) -> io::Result<Draft> {
        create_private(&self.0)?;
        Draft::in_folder(&self.0)
    }

    /// A draft that needs no file unless it outgrows a small archive.
    pub fn small_archive(&self) -> Draft {
        Draft::in_memory(SMALL_ARCHIVE_BYTES, self.0.clone())
    }

    /// Chooses a path at which there is nothing yet.
    pub fn name(&self) -> io::Result<DraftPath> {
        create_private(&self.0)?;
        Ok(DraftPath(Some(self.0.join(format!("{:016x}", finback_core::random_u64())))))
    }

    pub fn folder(&self) -> io::Result<DraftPath> {
        let scratch = self.name()?;
        create_private(scratch.path())?;
        Ok(scratch)
    }

    /// Moves a file or a folder into the drafts.
    pub fn take(&self, path: &Path) -> io::Result<DraftPath> {
        let scratch = self.name()?;
        fs::rename(path, scratch.path())?;
        Ok(scratch)
    }
}

impl DraftPath {
    pub fn path(&self) -> &Path {
        self.0.as_deref().expect("only a move takes the path")
    }

    pub fn move_to(mut self, path: &Path) -> io::Result<()> {
        fs::rename(self.path(), path)?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for DraftPath {
    fn drop(&mut self) {
        if let Some(path) = self.0.take() {
            remove_in_background(vec![path]);
        }
    }
}

fn remove_in_background(paths: Vec<PathBuf>) {
    if paths.is_empty() {
        return;
    }
    // Without a runtime the agent is exiting, and the next one clears what is left.
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    runtime.spawn_blocking(move || {
        for path in paths {
            if let Err(error) = finback_files::remove_all(&path) {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
    });
}
