//! Deleting a folder that a task has controlled.

use crate::{RelPath, Tree};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;

enum Step {
    /// Remove what is in the folder.
    Empty(RelPath),
    /// Remove the folder itself, which is empty by now.
    Remove(RelPath),
}

/// Removes a folder with all that is in it, however deep or write-protected. The way to `path` is trusted.
pub fn remove_all(path: &Path) -> io::Result<()> {
    /// A folder with a longer path is moved to the top first, which bounds the memory and the time for one path.
    const MAX_DEPTH_BYTES: usize = 1024;
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.is_dir() => return std::fs::remove_file(path),
        found => found?,
    };
    let tree = Tree::open(path)?;
    let mut steps = vec![Step::Empty(RelPath::default())];
    while let Some(step) = steps.pop() {
        let mut folder = match step {
            Step::Empty(folder) => folder,
            Step::Remove(folder) => {
                tree.remove(&folder)?;
                continue;
            }
        };
        // If the folder is another user's, this fails, and what follows may succeed all the same.
        let _ = tree.reset_folder(&folder, 0o700);
        if folder.len() > MAX_DEPTH_BYTES {
            let top = RelPath::default().join(&OsString::from(finback_core::random_u64().to_string()));
            tree.rename(&folder, &tree, &top)?;
            folder = top;
        }
        if !folder.is_root() {
            steps.push(Step::Remove(folder.clone()));
        }
        for entry in tree.list(&folder)? {
            match tree.remove(&entry) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => steps.push(Step::Empty(entry)),
                removed => removed?,
            }
        }
    }
    std::fs::remove_dir(path)
}
