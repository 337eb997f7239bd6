//! Choosing what to pack. Each pattern must match something, and a folder is taken with all that is in it.

use crate::pattern::check_count;
use crate::{Kind, Pattern, RelPath, Stat, Tree};
use anyhow::{Context, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// These are left out of a folder in `files`, since they change by themselves and would make each `apply` a new
/// version.
const IGNORED_NAMES: [&str; 3] = [".git", "__pycache__", ".DS_Store"];

/// Selects a workflow's `files`, relative to `root`. Links are followed, since their targets would be missing on a
/// worker.
pub fn select_files(root: &Path, patterns: &[String]) -> anyhow::Result<BTreeSet<PathBuf>> {
    select_paths(root, patterns, &[])
}

pub(crate) fn select_paths(
    root: &Path,
    required: &[String],
    optional: &[String],
) -> anyhow::Result<BTreeSet<PathBuf>> {
    let root = root.canonicalize().with_context(|| format!("cannot use {}", root.display()))?;
    let is_wanted =
        |entry: &DirEntry| entry.depth() == 0 || !IGNORED_NAMES.iter().any(|name| entry.file_name() == *name);
    let mut paths = BTreeSet::new();
    for (place, pattern) in required.iter().chain(optional).enumerate() {
        let found = Pattern::inside(pattern)?.search(root.as_path())?;
        ensure!(
            !found.is_empty() || place >= required.len(),
            "nothing matches `{pattern}` in {}",
            root.display()
        );
        for start in found {
            for entry in WalkDir::new(root.join(start)).follow_links(true).into_iter().filter_entry(is_wanted)
            {
                paths.insert(entry?.path().strip_prefix(&root)?.to_owned());
                check_count(paths.len())?;
            }
        }
    }
    paths.remove(Path::new(""));
    Ok(paths)
}

/// Selects a task's artifacts. Links stay links, so that nothing outside the folder is reached.
///
/// A pattern that covers one of the `given` paths need not match anything, since it then passes on a removal.
pub fn select_artifacts(
    tree: &Tree,
    patterns: &[Pattern],
    given: &[RelPath],
) -> anyhow::Result<BTreeMap<RelPath, Stat>> {
    let mut paths = BTreeMap::new();
    for pattern in patterns {
        let mut open: Vec<_> = pattern.search(tree)?.iter().map(RelPath::new).collect::<Result<_, _>>()?;
        if open.is_empty() {
            let is_link = |path| matches!(tree.stat(&path), Ok(Some(stat)) if stat.kind == Kind::Link);
            if RelPath::new(pattern.source())?.ancestors().any(is_link) {
                bail!("`{}` leads through a symbolic link", pattern.source());
            }
            if !given.iter().any(|path| pattern.covers(path)) {
                bail!("nothing matches `{}` in $FINBACK_RUN_DIR", pattern.source());
            }
        }
        while let Some(path) = open.pop() {
            let cannot_read = || format!("cannot read {path}");
            ensure!(path.len() <= RelPath::MAX_BYTES, "a path is longer than {} bytes", RelPath::MAX_BYTES);
            // In a shared folder, another task may have removed it since it was listed.
            let Some(stat) = tree.stat(&path).with_context(cannot_read)? else { continue };
            if stat.kind == Kind::Folder && !paths.contains_key(&path) {
                open.extend(tree.list(&path).with_context(cannot_read)?);
            }
            paths.insert(path, stat);
            check_count(paths.len())?;
        }
    }
    paths.remove(&RelPath::default());
    Ok(paths)
}
