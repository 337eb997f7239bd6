//! A consistent copy of a data folder, taken beside the running master.

use crate::DataFolder;
use crate::data::folder::create_private;
use anyhow::{Context, ensure};
use finback_store::{Reader, Store};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Writes a folder that a master can start on, and returns how many unfinished runs it holds. The folder appears
/// whole or not at all.
pub fn back_up(source: &DataFolder, destination: &Path) -> anyhow::Result<usize> {
    ensure!(
        source.writes_seen()?.is_none(),
        "this master keeps its data in PostgreSQL; back that up with pg_dump, and keep a copy of {}",
        source.identity().display()
    );
    ensure!(
        source.database().exists(),
        "{} is not a master's data folder; name one with --data",
        source.path().display()
    );
    let is_free =
        fs::read_dir(destination).map_or(!destination.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} is in the way; name a new or empty folder", destination.display());
    let destination = std::path::absolute(destination)?;
    let parent = destination.parent().context("the root cannot hold a backup")?;
    create_private(parent)?;
    let draft = tempfile::Builder::new()
        .prefix(".finback-backup-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    let copy = DataFolder::new(draft.path());

    Reader::open(&source.database())?.copy_to(&copy.database())?;
    fs::set_permissions(copy.database(), fs::Permissions::from_mode(0o600))?;
    let held = Store::open(&copy.database())?.hold_unfinished_runs()?;
    // Logs only grow, so copying them after the database gives all that it refers to.
    copy_tree(&source.logs(), &copy.logs()).context("cannot copy the logs")?;
    copy_tree(&source.blobs(), &copy.blobs()).context("cannot copy the files and artifacts")?;
    copy_tree(&source.identity(), &copy.identity()).context("cannot copy the master's identity")?;
    for path in &[&copy.database(), copy.path()] {
        File::open(path)?.sync_all()?;
    }

    fs::rename(draft.path(), &destination)?;
    let _ = draft.keep();
    File::open(parent)?.sync_all()?;
    Ok(held)
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let copy = || {
        if from.is_dir() {
            create_private(to)?;
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                copy_tree(&entry.path(), &to.join(entry.file_name()))?;
            }
        } else {
            fs::copy(from, to)?;
        }
        File::open(to)?.sync_all()
    };
    match copy() {
        // Retention may delete a run's logs meanwhile.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
