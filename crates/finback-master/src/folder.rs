//! The layout of a master's data folder.

use anyhow::Context;
use finback_files::Shelf;
use finback_protocol::{AttemptId, RunId, Secret, read_or_create_private};
use finback_rpc::tls::Identity;
use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct DataFolder(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("another master is using {}; stop it, or give this one its own --data", .0.display())]
pub struct InUse(PathBuf);

/// Makes a folder and its parents, for the owner alone.
pub(crate) fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl DataFolder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("finback.db")
    }

    /// For when no master is at hand to ask.
    pub fn has_run(&self, id: RunId) -> bool {
        finback_store::Reader::open(&self.database())
            .and_then(|reader| reader.run_record(id))
            .is_ok_and(|record| record.is_some())
    }

    pub fn join_token(&self) -> PathBuf {
        self.0.join("join-token")
    }

    pub fn client_config(&self) -> PathBuf {
        self.0.join("client.toml")
    }

    pub fn api_token(&self) -> anyhow::Result<Secret> {
        self.secret("api-token")
    }

    pub fn tls_identity(&self) -> anyhow::Result<Identity> {
        let path = self.identity().join("tls.pem");
        let load = || {
            create_private(&self.identity())?;
            anyhow::Ok(Identity::from_pem(&read_or_create_private(&path, || {
                Identity::generate_pem().map_err(io::Error::other)
            })?)?)
        };
        load().with_context(|| format!("cannot use {}", path.display()))
    }

    pub(crate) fn secret(&self, name: &str) -> anyhow::Result<Secret> {
        let path = self.identity().join(name);
        create_private(&self.identity())
            .and_then(|()| Secret::load_or_create(&path))
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// What makes this master the one that its workers and clients trust.
    pub(crate) fn identity(&self) -> PathBuf {
        self.0.join("identity")
    }

    pub(crate) fn blobs(&self) -> PathBuf {
        self.0.join("files")
    }

    pub(crate) fn shelf(&self) -> Shelf {
        Shelf::new(self.blobs())
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(crate) fn run_logs(&self, run: RunId) -> PathBuf {
        self.logs().join(run.to_string())
    }

    pub(crate) fn log(&self, id: AttemptId) -> PathBuf {
        self.run_logs(id.run).join(format!("{}.log", id.ticket))
    }

    /// Creates the folder if need be, and keeps other masters out for as long as the file is open.
    pub(crate) fn lock(&self) -> anyhow::Result<File> {
        let private_file = |path: PathBuf| File::options().append(true).create(true).mode(0o600).open(path);
        let prepare = || {
            create_private(&self.logs())?;
            // SQLite would let everyone read it, in a folder that the user made.
            if !self.database().exists() {
                private_file(self.database())?;
            }
            private_file(self.0.join("master.lock"))
        };
        let file = prepare().with_context(|| format!("cannot use the data folder {}", self.0.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(InUse(self.0.clone()).into()),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", self.0.display()))
            }
        }
    }
}
