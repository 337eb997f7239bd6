//! Where `finback run` keeps its runs: `local/FILE/RUN` in the data folder, each a master's data folder of its
//! own. FILE is a hash of the workflow file's path.

use anyhow::Context;
use finback_core::RunId;
use finback_master::DataFolder;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A file of this name marks a run whose database also holds the runs that it has called.
const CALLS: &str = "calls";
const KEPT_PER_FILE: usize = 20;
/// Runs older than this are deleted, so that those of a file which is gone or no longer run do not stay for ever.
pub const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct LocalRuns(PathBuf);

#[derive(Clone)]
pub struct LocalRun {
    pub id: RunId,
    pub folder: DataFolder,
}

/// The Unix socket on which other commands reach a `finback run` in progress.
pub struct Socket {
    /// The path goes through the descriptor of the run's folder, since a socket's path is limited to 107 bytes and
    /// the folder's is not. So it is valid only while this value lives.
    pub path: PathBuf,
    _folder: File,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Lists the runs in these folders with the times at which they started, newest first.
fn runs_in(folders: impl IntoIterator<Item = PathBuf>) -> Vec<(SystemTime, LocalRun)> {
    let runs = folders.into_iter().flat_map(|folder| entries(&folder)).filter_map(|path| {
        let run = LocalRun { id: path.file_name()?.to_str()?.parse().ok()?, folder: DataFolder::new(path) };
        Some((run.start_marker().metadata().ok()?.modified().ok()?, run))
    });
    let mut runs: Vec<_> = runs.collect();
    runs.sort_by_key(|&(started, _)| std::cmp::Reverse(started));
    runs
}

impl LocalRuns {
    pub fn in_data_folder(data: &Path) -> Self {
        Self(data.join("local"))
    }

    pub fn find(&self, id: RunId) -> Option<LocalRun> {
        let own = entries(&self.0).map(|folder| folder.join(id.to_string())).find(|path| path.is_dir());
        let of_caller = || {
            let mut runs = entries(&self.0).flat_map(|folder| entries(&folder));
            runs.find(|path| path.join(CALLS).exists() && DataFolder::new(path).has_run(id))
        };
        let path = own.or_else(of_caller)?;
        Some(LocalRun { id, folder: DataFolder::new(path) })
    }

    /// Lists the runs of all files, newest first.
    pub fn all(&self) -> impl Iterator<Item = LocalRun> + use<> {
        runs_in(entries(&self.0)).into_iter().map(|(_, run)| run)
    }

    pub fn latest_of(&self, file: &Path) -> Option<LocalRun> {
        runs_in([self.folder_of(file)]).into_iter().next().map(|(_, run)| run)
    }

    /// Makes a folder for a new run, and deletes runs that are no longer kept.
    pub fn create(&self, file: &Path, id: RunId) -> anyhow::Result<LocalRun> {
        let parent = self.folder_of(file);
        // Searching every file's runs is slow, so it is done only when a file is run for the first time.
        let expired: Vec<_> = if parent.exists() {
            runs_in([parent.clone()]).into_iter().skip(KEPT_PER_FILE - 1).collect()
        } else {
            runs_in(entries(&self.0))
                .into_iter()
                .filter(|(started, _)| started.elapsed().is_ok_and(|age| age > KEPT_FOR))
                .collect()
        };
        let run = LocalRun { id, folder: DataFolder::new(parent.join(id.to_string())) };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(run.folder.path());
        made.with_context(|| {
            format!("cannot keep the run in {}; choose another place with FINBACK_DATA", self.0.display())
        })?;
        for (_, old) in expired.into_iter().filter(|(_, old)| !old.is_running()) {
            let _ = fs::remove_dir_all(old.folder.path());
            if let Some(parent) = old.folder.path().parent() {
                // This succeeds only if that was the file's last run.
                let _ = fs::remove_dir(parent);
            }
        }
        Ok(run)
    }

    fn folder_of(&self, file: &Path) -> PathBuf {
        let path = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        let digest = ring::digest::digest(&ring::digest::SHA256, path.as_os_str().as_encoded_bytes());
        self.0.join(hex::encode(&digest.as_ref()[..8]))
    }
}

impl LocalRun {
    /// Makes the run appear in lists, as the latest of its file.
    pub fn mark_started(&self, calls_others: bool) -> io::Result<()> {
        if calls_others {
            File::create(self.folder.path().join(CALLS))?;
        }
        File::create(self.start_marker())?.set_modified(SystemTime::now())
    }

    pub fn worker_folder(&self) -> PathBuf {
        self.folder.path().join("worker")
    }

    /// Calls `work` with the path of the run's [`Socket`].
    pub fn with_socket<T>(&self, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        work(&self.socket()?.path)
    }

    pub fn socket(&self) -> io::Result<Socket> {
        let folder = File::open(self.folder.path())?;
        let path = format!("/proc/self/fd/{}/api.sock", folder.as_raw_fd()).into();
        Ok(Socket { path, _folder: folder })
    }

    pub fn is_running(&self) -> bool {
        self.with_socket(|path| std::os::unix::net::UnixStream::connect(path)).is_ok()
    }

    fn start_marker(&self) -> PathBuf {
        self.folder.path().join("started")
    }
}
