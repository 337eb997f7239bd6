//! What Finback knows of the files in one run's folder, so that it unpacks each input once, and later deletes
//! only what the master has or had a copy of.

use crate::folder::Folder;
use finback_protocol::RunId;
use finback_protocol::wire::Input;
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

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

/// Each path with its length and the time of its last change.
#[derive(Serialize, Deserialize)]
struct List(Origin, Vec<(PathBuf, u64, SystemTime)>);

pub fn name_of(Input { blob, maker }: Input) -> String {
    maker.map_or_else(|| blob.id.to_string(), |ticket| ticket.to_string())
}

impl Ledger {
    pub fn new(folder: &Folder, run: RunId) -> Self {
        Self { path: folder.ledgers().join(run.to_string()), run_folder: folder.run(run) }
    }

    /// Notes a use, and returns the inputs that are not in place.
    pub fn open(&self, keep_files: Option<Duration>, mut inputs: Vec<Input>) -> anyhow::Result<Vec<Input>> {
        let present = self.present()?;
        let is_present = |input: &Input| present.join(name_of(*input)).exists();
        // The workflow's files may overwrite any artifact, so after them all are needed again.
        if !self.run_folder.exists() || inputs.iter().any(|input| input.maker.is_none() && !is_present(input))
        {
            let _ = fs::remove_dir_all(&present);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        fs::write(self.path.join("keep"), serde_json::to_vec(&keep_files)?)?;
        inputs.retain(|input| !is_present(input));
        Ok(inputs)
    }

    pub fn enter(
        &self,
        name: &str,
        origin: Origin,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> anyhow::Result<()> {
        let entries = paths.into_iter().filter(|path| path.to_str().is_some()).filter_map(|path| {
            let metadata = self.run_folder.join(&path).symlink_metadata().ok()?;
            Some((path, metadata.len(), metadata.modified().ok()?))
        });
        let present = self.present()?;
        DirBuilder::new().recursive(true).mode(0o700).create(&present)?;
        fs::write(
            self.path.join(format!("{name}.list")),
            serde_json::to_vec(&List(origin, entries.collect()))?,
        )?;
        Ok(File::create(present.join(name)).map(drop)?)
    }

    pub fn keep_files(&self) -> Option<Duration> {
        serde_json::from_slice(&fs::read(self.path.join("keep")).ok()?).ok()?
    }

    /// How long ago a task last used the folder.
    pub fn idle_for(&self) -> Duration {
        let times = [self.path.join("keep"), self.path.clone()]
            .into_iter()
            .filter_map(|path| path.metadata().ok()?.modified().ok());
        times.max().and_then(|time| time.elapsed().ok()).unwrap_or_default()
    }

    /// Deletes the files of these origins that nobody has changed. Returns whether any list is left.
    pub fn remove(&self, origins: &[Origin]) -> anyhow::Result<bool> {
        let (mut entries, mut done, mut is_any_left) = (Vec::new(), Vec::new(), false);
        for path in fs::read_dir(&self.path)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("list".as_ref()))
        {
            match serde_json::from_slice(&fs::read(&path)?) {
                Ok(List(origin, _)) if !origins.contains(&origin) => is_any_left = true,
                list => {
                    entries.extend(list.into_iter().flat_map(|List(_, entries)| entries));
                    done.push(path);
                }
            }
        }
        if !done.is_empty() {
            let _ = fs::remove_dir_all(self.present()?);
            finback_files::remove_unchanged(&self.run_folder, entries);
            done.into_iter().try_for_each(fs::remove_file)?;
        }
        Ok(is_any_left)
    }

    pub fn close(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.path)
    }

    /// Holds an empty file for each input that is in place. Nothing is synced, so a boot starts afresh.
    fn present(&self) -> anyhow::Result<PathBuf> {
        Ok(self.path.join(procfs::sys::kernel::random::boot_id()?.trim()))
    }
}
