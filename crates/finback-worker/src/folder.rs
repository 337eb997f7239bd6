//! The layout of a worker's data folder.

use finback_core::{AttemptId, RunId};
use finback_files::Shelf;
use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const KEY_FILE: &str = "worker-key";
pub const MASTERS_FILE: &str = "masters";

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    spool: Arc<File>,
}

/// Lets other users pass through the folder, without letting them list it.
pub fn let_users_pass(folder: &Path) -> io::Result<()> {
    std::fs::set_permissions(
        folder,
        std::fs::Permissions::from_mode(folder.metadata()?.permissions().mode() | 0o011),
    )
}

impl Folder {
    /// Opens the folder, and creates what is missing with access for its owner alone.
    pub fn open(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path.join("spool"))?;
        let root = path.canonicalize()?;
        Ok(Self { spool: Arc::new(File::open(root.join("spool"))?), root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Takes the lock of this name, or returns `None` if another process has it. The lock is held until the file is
    /// dropped.
    pub fn try_lock(&self, name: &str) -> io::Result<Option<File>> {
        let file = File::options().append(true).create(true).open(self.spool().join(name))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn key(&self) -> PathBuf {
        self.root.join(KEY_FILE)
    }

    pub fn known_masters(&self) -> PathBuf {
        self.root.join(MASTERS_FILE)
    }

    pub fn spool(&self) -> PathBuf {
        self.root.join("spool")
    }

    /// The path of the keeper's socket. It goes through a descriptor, since a socket's path is limited to 107 bytes and
    /// the folder's is not.
    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/keeper.sock", self.spool.as_raw_fd()).into()
    }

    pub fn journal(&self) -> PathBuf {
        self.spool().join("journal")
    }

    pub fn keeper_errors(&self) -> PathBuf {
        self.spool().join("keeper.err")
    }

    pub fn log(&self, id: AttemptId) -> PathBuf {
        self.spool().join(format!("{id}.log"))
    }

    pub fn script(&self, id: AttemptId) -> PathBuf {
        self.spool().join(format!("{id}.script"))
    }

    pub fn outputs(&self, id: AttemptId) -> PathBuf {
        self.spool().join(format!("{id}.outputs"))
    }

    /// The folder with a record for each container that may exist.
    pub fn containers(&self) -> PathBuf {
        self.spool().join("containers")
    }

    pub fn python(&self) -> PathBuf {
        self.root.join("python")
    }

    pub fn cache(&self) -> Shelf {
        Shelf::new(self.root.join("cache"))
    }

    pub fn ledgers(&self) -> PathBuf {
        self.root.join("ledgers")
    }

    pub fn ledger(&self, run: RunId) -> PathBuf {
        self.ledgers().join(run.to_string())
    }

    pub fn create_run(&self, run: RunId) -> io::Result<PathBuf> {
        let path = self.run(run);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        Ok(path)
    }

    /// The parent of the folders that a run's attempts have to themselves. Unlike the run's shared folder, it is never
    /// given to a task's user, so no task can replace what is in it.
    pub fn attempts(&self, run: RunId) -> PathBuf {
        self.root.join("runs").join(format!("{run}.attempts"))
    }

    /// The folder for unfinished files and spare folders, which is emptied at each start. Like
    /// [`records`](Self::records) it is beside the tasks' folders, since things are moved between them and `runs` may
    /// be a disk of its own.
    pub fn drafts(&self) -> PathBuf {
        self.root.join("runs/.drafts")
    }

    /// The folder with a record for each attempt whose files must be collected when it has ended.
    pub fn records(&self) -> PathBuf {
        self.root.join("runs/.records")
    }

    /// Lets other users reach the runs' folders that they own. They can list or read nothing else.
    pub fn let_users_pass(&self) -> io::Result<()> {
        let runs = self.root.join("runs");
        DirBuilder::new().recursive(true).mode(0o700).create(&runs)?;
        let_users_pass(&self.root)?;
        let_users_pass(&runs)
    }

    pub fn run(&self, run: RunId) -> PathBuf {
        self.root.join("runs").join(run.to_string())
    }
}
