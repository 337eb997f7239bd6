//! Hashing the files that a cached task reads or makes, in a folder or in an archive's index.

use crate::select::select_paths;
use crate::{Index, Pattern, Stamp, Stat, hash_of};
use anyhow::Context;
use finback_core::{Blob, Digest};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

/// A smaller file is read in little more time than it takes to look at it.
const MIN_REMEMBERED_BYTES: u64 = 64 << 10;
const MAX_REMEMBERED: usize = 10_000;
/// A file that has changed within this time could change again, and keep its stamp.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// Remembers the hashes of large files, since the items of a task mostly read the same.
#[derive(Default)]
pub struct FolderHasher(Mutex<HashMap<PathBuf, (Stamp, Blob)>>);

impl FolderHasher {
    /// Hashes the paths and contents that the patterns match. Each of the `named` ones must match something.
    pub fn hash(&self, root: &Path, named: &[String], optional: &[String]) -> anyhow::Result<Digest> {
        let mut listing = Vec::new();
        if !named.is_empty() || root.exists() {
            for path in select_paths(root, named, optional)? {
                let found = self.describe(&root.join(&path));
                let found = found.with_context(|| format!("cannot read {}", path.display()))?;
                serde_json::to_writer(&mut listing, &(path.as_os_str().as_bytes(), found))?;
            }
        }
        Ok(Digest::of(&listing))
    }

    /// A file's hash, and whether it is executable. A folder has neither.
    fn describe(&self, path: &Path) -> anyhow::Result<Option<(Blob, bool)>> {
        let metadata = path.metadata()?;
        if metadata.is_dir() {
            return Ok(None);
        }
        anyhow::ensure!(metadata.is_file(), "it is neither a file nor a folder");
        let is_executable = metadata.permissions().mode() & 0o100 != 0;
        let file = File::open(path)?;
        let stamp = Stat::of(&file)?.stamp;
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, blob)) = known().get(path).filter(|(earlier, _)| *earlier == stamp) {
            return Ok(Some((blob, is_executable)));
        }
        let changed_at = UNIX_EPOCH + Duration::from_nanos(stamp.changed.try_into().unwrap_or_default());
        let is_settled = changed_at.elapsed().is_ok_and(|age| age > SETTLED_AFTER);
        let blob = hash_of(file)?;
        if is_settled && blob.bytes >= MIN_REMEMBERED_BYTES {
            let mut known = known();
            if known.len() >= MAX_REMEMBERED {
                known.clear();
            }
            known.insert(path.to_owned(), (stamp, blob));
        }
        Ok(Some((blob, is_executable)))
    }
}

impl Index {
    /// Hashes the entries that the patterns take in. Returns `None` if one of the `named` ones takes in nothing.
    pub fn hash_matches(&self, named: &[String], optional: &[String]) -> anyhow::Result<Option<Digest>> {
        let parse = |patterns: &[String]| {
            patterns.iter().map(|it| Pattern::inside(it)).collect::<Result<Vec<_>, _>>()
        };
        let named = parse(named)?;
        let optional = parse(optional)?;
        if !named.iter().all(|pattern| self.entries.keys().any(|path| pattern.covers(path))) {
            return Ok(None);
        }
        let mut listing = Vec::new();
        for (path, entry) in &self.entries {
            if named.iter().chain(&optional).any(|pattern| pattern.covers(path)) {
                serde_json::to_writer(&mut listing, &(path, &entry.content))?;
            }
        }
        Ok(Some(Digest::of(&listing)))
    }
}
