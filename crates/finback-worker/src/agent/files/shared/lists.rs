//! Reading the ledgers of Finback 0.1.0, which had one list of files for each input.

use super::ledger::{KnownFile, Line, Source};
use crate::folder::Folder;
use finback_core::{AttemptId, RunId, TaskKey};
use finback_files::{Content, RelPath, Stamp};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
struct List {
    origin: Origin,
    /// The hash of a workflow's files, or an attempt's ticket.
    edition: String,
    boot: String,
    /// Each file's length and the time of its last change. A folder has neither.
    files: BTreeMap<String, Option<(u64, i128)>>,
}

#[derive(PartialEq, Deserialize)]
enum Origin {
    Copied,
    Made,
}

/// Converts the run's lists into lines of a ledger. Returns those lines, and the paths of the lists.
pub fn import(folder: &Folder, run: RunId, boot: &str) -> (Vec<Line>, Vec<PathBuf>) {
    let paths = fs::read_dir(folder.ledger(run)).into_iter().flatten().flatten().map(|entry| entry.path());
    let lists: Vec<_> = paths.filter(|path| path.extension() == Some("list".as_ref())).collect();
    let mut all = Vec::new();
    for path in &lists {
        let Some(list) = read::<List>(path) else { continue };
        let Some(source) = source_of(path, &list.edition) else { continue };
        for (file, stamp) in list.files {
            let Ok(file) = RelPath::new(file) else { continue };
            let (bytes, modified) = stamp.unwrap_or_default();
            let known = KnownFile {
                content: if stamp.is_none() { Some(Content::Folder) } else { None },
                source,
                stamp: Stamp { bytes, modified, ..Stamp::default() },
                is_made: list.origin == Origin::Made,
                is_suspect: list.boot != boot,
            };
            all.push((file, known));
        }
    }
    // Where several lists have the same path, the one that wrote it last must win, so its line comes last.
    all.sort_by_key(|(_, known)| (known.stamp.modified, known.is_made));
    (all.into_iter().map(|(file, known)| Line::Known(file, Some(known))).collect(), lists)
}

/// Reads the task of an attempt with artifacts from the file that Finback 0.1.0 kept for it.
pub fn task_of(folder: &Folder, id: AttemptId) -> Option<TaskKey> {
    read(&folder.ledger(id.run).join(id.ticket.to_string()))
}

fn source_of(list: &Path, edition: &str) -> Option<Source> {
    match list.file_stem()?.to_str()? {
        "files" => Some(Source::Files(edition.parse().ok()?)),
        task => Some(Source::Attempt(task.parse().ok()?, edition.parse().ok()?)),
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
