//! The layout of a master's data folder.

use anyhow::Context;
use finback_core::{AttemptId, RunId, Secret};
use finback_files::Shelf;
use finback_files::{read_or_create_private, write_private};
use finback_rpc::tls::Identity;
use ring::hmac;
use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub const KEY_FILE: &str = "secret-key";
const LOCK_FILE: &str = "master.lock";
const POSTGRES_MARK: &str = "uses-postgres";

#[derive(Clone, Debug)]
pub struct DataFolder(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("another master is using {}; stop it, or give this one its own --data", .0.display())]
pub struct InUse(PathBuf);

/// Makes a folder and its parents, for the owner alone.
pub(crate) fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn private_file(path: PathBuf) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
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

    /// Reads the database directly, for when no master is at hand to ask.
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
            let pem = read_or_create_private(&path, || Identity::generate_pem().map_err(io::Error::other))?;
            anyhow::Ok(Identity::from_pem(&pem)?)
        };
        load().with_context(|| format!("cannot use {}", path.display()))
    }

    pub(crate) fn secret(&self, name: &str) -> anyhow::Result<Secret> {
        let path = self.identity().join(name);
        create_private(&self.identity())
            .and_then(|()| finback_files::read_or_create_secret(&path))
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// The secret by which masters know each other.
    pub fn relay_key(&self) -> anyhow::Result<Secret> {
        self.derive_secret("relay")
    }

    /// A secret for this purpose alone, from which the cluster's key cannot be worked out.
    pub(crate) fn derive_secret(&self, purpose: &str) -> anyhow::Result<Secret> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret(KEY_FILE)?.as_key());
        Ok(Secret::from_key(hmac::sign(&key, purpose.as_bytes()).as_ref().try_into()?))
    }

    /// How many writes its master last saw in PostgreSQL; `None` if it has never used that.
    pub fn writes_seen(&self) -> anyhow::Result<Option<u64>> {
        let path = self.0.join(POSTGRES_MARK);
        let read = || anyhow::Ok(std::fs::read_to_string(&path)?.trim().parse()?);
        path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn note_writes(&self, writes: u64) -> anyhow::Result<()> {
        let path = self.0.join(POSTGRES_MARK);
        write_private(&path, &format!("{writes}\n"))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn prepare_for_sqlite(&self) -> io::Result<()> {
        // If SQLite created the database, everyone could read it in a folder that the user made.
        if !self.database().exists() {
            private_file(self.database())?;
        }
        create_private(&self.logs())
    }

    /// The folder of keys that make this master the one that its workers and clients trust.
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

    /// A name for this folder's lock that no other lock has, on any machine.
    pub(crate) fn lock_name(&self) -> io::Result<String> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let file = self.0.join(LOCK_FILE).metadata()?;
        Ok(format!("{} {} {}", boot.trim(), file.dev(), file.ino()))
    }

    /// Creates the folder if need be, and keeps other masters out for as long as the file is open.
    pub(crate) fn lock(&self) -> anyhow::Result<File> {
        let file = create_private(&self.0)
            .and_then(|()| private_file(self.0.join(LOCK_FILE)))
            .with_context(|| format!("cannot use the data folder {}", self.0.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(InUse(self.0.clone()).into()),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", self.0.display()))
            }
        }
    }
}
