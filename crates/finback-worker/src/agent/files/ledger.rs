//! What Finback knows of the files in one run's folder: which it has put there or taken from there, and how they
//! were then. So it unpacks only what an attempt lacks, and deletes only what the master has or had a copy of.

use crate::core::Staging;
use crate::folder::Folder;
use finback_protocol::wire::Input;
use finback_protocol::{RunId, TaskKey, Ticket};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Ledger {
    path: PathBuf,
    run_folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Copied,
    /// A task made them here, as its artifacts.
    Made,
}

/// The workflow's files, or one task's artifacts.
#[derive(Serialize, Deserialize)]
struct List {
    origin: Origin,
    /// Tells it from those of another version or attempt.
    edition: String,
    /// Nothing is synced, so after a boot the files may be short.
    boot: String,
    files: BTreeMap<PathBuf, Stamp>,
}

/// A file's length, and the time of its last change in nanoseconds. A folder has neither.
type Stamp = Option<(u64, i128)>;

/// What one attempt's staging knows beyond the ledger.
pub struct Visit {
    /// For each path, the last of the inputs in place that has it.
    owners: HashMap<PathBuf, usize>,
    /// Changes since then may be those of the task's own earlier attempt, and are undone.
    undo_since: Option<i128>,
}

/// What to take from an input's archive.
pub enum Wanted {
    All,
    Only(BTreeSet<PathBuf>),
}

fn edition_of(Input { blob, maker }: Input) -> String {
    maker.map_or_else(|| blob.id.to_string(), |(_, ticket)| ticket.to_string())
}

fn boot() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// `None` if there is no such file.
fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.symlink_metadata().ok()?;
    Some(
        (!file.is_dir())
            .then(|| (file.len(), i128::from(file.mtime()) * 1_000_000_000 + i128::from(file.mtime_nsec()))),
    )
}

impl Ledger {
    pub fn new(folder: &Folder, run: RunId) -> Self {
        Self { path: folder.ledgers().join(run.to_string()), run_folder: folder.run(run) }
    }

    /// Notes a use, and removes what an earlier version or attempt has left.
    pub fn open(&self, staging: &Staging) -> anyhow::Result<Visit> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        fs::write(self.path.join("keep"), serde_json::to_vec(&staging.keep_files)?)?;
        let seen = self.path.join(format!("{}.seen", staging.task));
        let first_here = stamp(&seen).flatten().map(|(_, time)| time);
        if first_here.is_none() {
            fs::write(seen, "")?;
        }
        if staging.makes_artifacts {
            self.retire(&self.list_of(Some(staging.task)))?;
            fs::write(self.path.join(staging.id.ticket.to_string()), serde_json::to_vec(&staging.task)?)?;
        }

        let (mut owners, boot) = (HashMap::new(), boot());
        for (place, &input) in staging.inputs.iter().enumerate() {
            let path = self.list_of(input.maker.map(|(task, _)| task));
            match read::<List>(&path) {
                Some(list) if list.edition == edition_of(input) && list.boot == boot => {
                    owners.extend(list.files.into_keys().map(|file| (file, place)))
                }
                _ => self.retire(&path)?,
            }
        }
        // Another task may be changing a file right now.
        Ok(Visit { owners, undo_since: first_here.filter(|_| staging.is_alone) })
    }

    /// A file is wanted again if it is gone, is another input's, or was changed by an earlier attempt. What a task
    /// above has done to it is that task's work, and stays.
    pub fn wanted(&self, visit: &Visit, place: usize, input: Input) -> Wanted {
        let Some(list) = read::<List>(&self.list_of(input.maker.map(|(task, _)| task))) else {
            return Wanted::All;
        };
        let others = std::cell::LazyCell::new(|| {
            self.lists().filter_map(|path| read::<List>(&path)).collect::<Vec<_>>()
        });
        let is_wanted = |(file, expected): &(PathBuf, Stamp)| match stamp(&self.run_folder.join(file)) {
            _ if visit.owners.get(file) != Some(&place) => false,
            None => true,
            Some(found) if found == *expected => false,
            Some(found) => {
                found.zip(visit.undo_since).is_some_and(|((_, changed), since)| changed >= since)
                    || others.iter().any(|other| other.files.get(file) == Some(&found))
            }
        };
        Wanted::Only(list.files.into_iter().filter(is_wanted).map(|(file, _)| file).collect())
    }

    pub fn unpacked(&self, input: Input, paths: Vec<PathBuf>) -> anyhow::Result<()> {
        let path = self.list_of(input.maker.map(|(task, _)| task));
        let new = || List {
            origin: Origin::Copied,
            edition: edition_of(input),
            boot: boot(),
            files: BTreeMap::new(),
        };
        self.write(&path, read(&path).unwrap_or_else(new), paths)
    }

    pub fn packed(&self, ticket: Ticket, paths: BTreeSet<PathBuf>) -> anyhow::Result<()> {
        let Some(task) = read(&self.path.join(ticket.to_string())) else { return Ok(()) };
        let list =
            List { origin: Origin::Made, edition: ticket.to_string(), boot: boot(), files: BTreeMap::new() };
        self.write(&self.list_of(Some(task)), list, paths)
    }

    pub fn keep_files(&self) -> Option<Duration> {
        read(&self.path.join("keep"))?
    }

    /// How long ago a task last used the folder.
    pub fn idle_for(&self) -> Duration {
        let times = [self.path.join("keep"), self.path.clone()]
            .into_iter()
            .filter_map(|path| path.metadata().ok()?.modified().ok());
        times.max().and_then(|time| time.elapsed().ok()).unwrap_or_default()
    }

    /// Deletes the files of these origins that nobody has changed. Returns whether any list is left.
    pub fn remove(&self, origins: &[Origin]) -> io::Result<bool> {
        let (going, kept): (Vec<_>, Vec<_>) = self
            .lists()
            .partition(|path| read::<List>(path).is_none_or(|list| origins.contains(&list.origin)));
        going.iter().try_for_each(|path| self.retire(path))?;
        Ok(!kept.is_empty())
    }

    pub fn close(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.path)
    }

    /// Removes a list, with those of its files that nobody has changed.
    fn retire(&self, path: &Path) -> io::Result<()> {
        let files = read::<List>(path).into_iter().flat_map(|list| list.files);
        let unchanged =
            files.filter(|(file, expected)| stamp(&self.run_folder.join(file)) == Some(*expected));
        finback_files::remove(&self.run_folder, unchanged.map(|(file, _)| file));
        fs::remove_file(path)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    fn write(
        &self,
        path: &Path,
        mut list: List,
        files: impl IntoIterator<Item = PathBuf>,
    ) -> anyhow::Result<()> {
        let named = files.into_iter().filter(|file| file.to_str().is_some());
        list.files
            .extend(named.filter_map(|file| stamp(&self.run_folder.join(&file)).map(|stamp| (file, stamp))));
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&list)?)?;
        Ok(fs::rename(draft, path)?)
    }

    fn list_of(&self, task: Option<TaskKey>) -> PathBuf {
        self.path.join(task.map_or("files.list".into(), |task| format!("{task}.list")))
    }

    fn lists(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let paths = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension() == Some("list".as_ref()))
    }
}
