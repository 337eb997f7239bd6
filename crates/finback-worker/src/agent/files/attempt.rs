//! What is known of an attempt from its staging until its folder is released. Its record lets another agent go on.

use super::packing::Packed;
use super::{create_private, json_lines};
use crate::folder::Folder;
use finback_core::{AttemptId, TaskKey};
use finback_files::{Inventory, Item, Owner, RelPath, Survey};
use finback_wire::Declaration;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;

pub struct Attempt {
    pub id: AttemptId,
    pub record: Record,
    /// What was in its own folder when it started.
    pub given: Inventory,
    /// Kept until the report is stored, since a new connection needs the upload again.
    pub packed: Option<Arc<Packed>>,
    pub survey: Option<Survey>,
    /// An earlier agent staged it. The machine may have lost power since, so its folder is not passed on.
    pub is_recovered: bool,
    pub _permit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub owner: Option<Owner>,
    pub place: Place,
    /// That of what the attempt writes.
    #[serde(default)]
    pub generation: u32,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// The name of its folder among those of the run's attempts.
    Own {
        name: String,
    },
    Shared(Arc<Visit>),
}

/// An attempt that declares artifacts in a shared folder.
#[derive(Serialize, Deserialize)]
pub struct Visit {
    pub task: TaskKey,
    pub name: String,
    pub declaration: Option<Declaration>,
    /// How many claims the folder had when it started.
    pub earlier_claims: u64,
    /// In nanoseconds, as the times of files are.
    pub started: i128,
}

/// A record moves from attempt to attempt with its folder, and each adds only what differs for it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Given(RelPath, Option<Item>),
    Attempt(Record),
}

impl Attempt {
    pub fn new(id: AttemptId, record: Record, given: Inventory) -> Self {
        Self { id, record, given, packed: None, survey: None, is_recovered: false, _permit: None }
    }

    pub fn load(folder: &Folder, id: AttemptId) -> io::Result<Option<Self>> {
        let mut given = Inventory::default();
        let mut record = None;
        for line in json_lines::read(&record_path(folder, id))? {
            match line {
                Line::Given(path, Some(item)) => _ = given.0.insert(path, item),
                Line::Given(path, None) => _ = given.0.remove(&path),
                Line::Attempt(latest) => record = Some(latest),
            }
        }
        Ok(record.map(|record| Self { is_recovered: true, ..Self::new(id, record, given) }))
    }

    /// Adds to a record whose lines so far amount to `earlier`.
    pub fn write(&self, path: &Path, earlier: &Inventory) -> io::Result<()> {
        let gone = earlier.0.keys().filter(|path| !self.given.0.contains_key(path));
        let new = self.given.0.iter().filter(|(path, item)| earlier.0.get(path) != Some(item));
        let lines = gone
            .map(|path| Line::Given(path.clone(), None))
            .chain(new.map(|(path, item)| Line::Given(path.clone(), Some(item.clone()))))
            .chain([Line::Attempt(self.record.clone())]);
        json_lines::append(path, lines)
    }

    /// Where its record belongs. It makes the folder for that.
    pub fn record_path(&self, folder: &Folder) -> io::Result<PathBuf> {
        create_private(&folder.records())?;
        Ok(record_path(folder, self.id))
    }

    pub fn forget(&self, folder: &Folder) -> io::Result<()> {
        finback_files::remove_all(&record_path(folder, self.id))
    }
}

fn record_path(folder: &Folder, id: AttemptId) -> PathBuf {
    folder.records().join(id.to_string())
}
