//! What is known of an attempt's files from its staging until its folder is released. A record on disk lets the next
//! agent carry on.

use super::own::Reuse;
use super::packing::Packed;
use super::{create_private, json_lines};
use crate::folder::Folder;
use finback_core::{AttemptId, TaskKey};
use finback_files::{Inventory, Item, Owner, RelPath, Survey};
use finback_wire::Declaration;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;

pub struct Attempt {
    pub id: AttemptId,
    pub record: Record,
    /// What was in the attempt's own folder when it started.
    pub given: Inventory,
    /// The packed artifacts. They are kept until the report is stored, since a new connection needs the upload again.
    pub packed: Option<Arc<Packed>>,
    /// What was found in the attempt's own folder when it was collected.
    pub survey: Option<Survey>,
    /// This is `None` if an earlier agent staged the attempt. The machine may have lost power since, so its folder is not
    /// reused.
    pub reuse: Option<Reuse>,
    /// Counts the attempt's folder against the limit on large folders, until the attempt is dropped.
    pub _permit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub owner: Option<Owner>,
    pub place: Location,
    /// The [generation](finback_files::Provenance) of the files that the attempt writes.
    #[serde(default)]
    pub generation: u32,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Location {
    /// The attempt has a folder to itself, which has this name among those of the run's attempts.
    Own {
        name: String,
    },
    Shared(Arc<SharedAttempt>),
}

/// An attempt that declares artifacts in a shared folder.
#[derive(Serialize, Deserialize)]
pub struct SharedAttempt {
    pub task: TaskKey,
    pub name: String,
    pub declaration: Option<Declaration>,
    /// How many claims the folder had when the attempt started.
    pub earlier_claims: u64,
    /// When the attempt started, in nanoseconds like the times of files.
    pub started: i128,
}

/// One line of a record. A record moves from attempt to attempt with its folder, and each adds only what differs for
/// it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Given(RelPath, Option<Item>),
    Attempt(Record),
}

impl Attempt {
    pub fn new(id: AttemptId, record: Record, given: Inventory) -> Self {
        Self { id, record, given, packed: None, survey: None, reuse: None, _permit: None }
    }

    pub fn load(folder: &Folder, id: AttemptId) -> io::Result<Option<Self>> {
        let mut given = Inventory::default();
        let mut record = None;
        for line in json_lines::read(&record_path(folder, id))? {
            match line {
                Line::Given(path, item) => given.set(path, item),
                Line::Attempt(latest) => record = Some(latest),
            }
        }
        Ok(record.map(|record| Self::new(id, record, given)))
    }

    /// Appends the attempt to the record at `path`, whose lines so far are right about all but the `changed` paths.
    pub fn write(&self, path: &Path, changed: &BTreeSet<RelPath>) -> io::Result<()> {
        let items = changed.iter().map(|path| Line::Given(path.clone(), self.given.get(path).cloned()));
        json_lines::append(path, items.chain([Line::Attempt(self.record.clone())]))
    }

    /// Returns the path of the attempt's record, after making the folder for it.
    pub fn record_path(&self, folder: &Folder) -> io::Result<PathBuf> {
        create_private(&folder.records())?;
        Ok(record_path(folder, self.id))
    }

    pub fn forget(&self, folder: &Folder) -> io::Result<()> {
        finback_files::remove_all(&record_path(folder, self.id))
    }
}

pub fn record_path(folder: &Folder, id: AttemptId) -> PathBuf {
    folder.records().join(id.to_string())
}
