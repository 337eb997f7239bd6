//! The folder that holds the environments. Several workers may share it.
//!
//! Each user has a subfolder, and builds there with no other rights. The files that say which environments are in use
//! lie outside it, so the worker never opens anything that a task can replace.

use crate::library;
use finback_core::TaskKey;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const USER_PREFIX: &str = "user-";
/// An environment has this file once it is complete and on disk.
pub(crate) const READY: &str = "finback-ready";

#[derive(Clone, Debug)]
pub struct Root(PathBuf);

/// The place of one user's environment for one lock.
pub struct Environment {
    pub path: PathBuf,
    use_file: PathBuf,
}

impl Root {
    pub const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Returns the folder with Finback's own Python code.
    pub fn library(&self) -> io::Result<PathBuf> {
        self.create()?;
        library::install(&self.0)
    }

    pub fn user_folder(&self, uid: u32) -> PathBuf {
        self.0.join(format!("{USER_PREFIX}{uid}"))
    }

    pub fn create_user_folder(&self, uid: u32) -> io::Result<()> {
        self.create()?;
        let folder = self.user_folder(uid);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        chown(folder, Some(uid), None)
    }

    /// `settings` are the task's own variables for `uv`, which may choose another index.
    pub fn environment(&self, uid: u32, lock: &str, settings: &[(&String, &String)]) -> Environment {
        let name = TaskKey::of(&serde_json::json!([lock, settings]).to_string()).to_string();
        let folder = self.user_folder(uid);
        Environment { use_file: use_file(&folder, &name), path: folder.join(name) }
    }

    /// Removes what has not been used for this long.
    pub fn sweep(&self, kept_for: Duration) -> io::Result<()> {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_old = |path: &Path| {
            let modified = path.symlink_metadata().and_then(|found| found.modified());
            modified.map_or(true, |time| time.elapsed().is_ok_and(|age| age >= kept_for))
        };
        let users = entries(&self.0).filter(|it| it.file_name().to_string_lossy().starts_with(USER_PREFIX));
        for folder in users.map(|entry| entry.path()) {
            // Hidden folders are `uv`'s, and hold the interpreters that environments link to.
            let own =
                entries(&folder).filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            for path in own.map(|entry| entry.path()).filter(|path| is_old(path)) {
                let use_file = use_file(&folder, &path.file_stem().unwrap_or_default().to_string_lossy());
                let was_used = use_file.exists();
                let in_use = open_use_file(&use_file)?;
                if in_use.try_lock().is_err() || (was_used && !is_old(&use_file)) {
                    continue;
                }
                // It is moved first, so that no part of it is ever taken for the whole.
                let removed = path.with_extension("removed");
                finback_files::remove_all(if fs::rename(&path, &removed).is_ok() {
                    &removed
                } else {
                    &path
                })?;
                fs::remove_file(use_file)?;
            }
        }
        Ok(())
    }

    fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        fs::set_permissions(&self.0, Permissions::from_mode(0o711))
    }
}

impl Environment {
    pub fn bin(&self) -> PathBuf {
        self.path.join("bin")
    }

    pub fn is_ready(&self) -> bool {
        is_ready(&self.path)
    }

    /// Keeps the environment from being removed for as long as the file is open.
    pub fn hold(&self) -> io::Result<File> {
        loop {
            let file = open_use_file(&self.use_file)?;
            file.lock_shared()?;
            // A sweep may have removed the file while this waited for its lock.
            if file.metadata()?.nlink() > 0 {
                file.set_modified(SystemTime::now())?;
                return Ok(file);
            }
        }
    }
}

/// The interpreter is a link to one outside, which an upgrade may have taken away.
pub(crate) fn is_ready(environment: &Path) -> bool {
    environment.join(READY).exists() && environment.join("bin/python").exists()
}

fn use_file(user_folder: &Path, name: &str) -> PathBuf {
    let user = user_folder.file_name().unwrap_or_default().to_string_lossy();
    user_folder.with_file_name(format!("used-{user}-{}", TaskKey::of(name)))
}

fn open_use_file(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_environments_that_nothing_holds_or_has_used_lately_are_removed() {
        let folder = tempfile::tempdir().expect("a folder");
        let root = Root::new(folder.path().join("python"));
        let uid = rustix::process::getuid().as_raw();
        root.create_user_folder(uid).expect("a folder for the user");
        let [held, idle] = ["a==1", "b==1"].map(|lock| root.environment(uid, lock, &[]));
        for environment in [&held, &idle] {
            fs::create_dir_all(environment.bin()).expect("an environment");
            environment.hold().expect("a hold");
        }
        let _hold = held.hold().expect("a hold");

        root.sweep(Root::KEPT_FOR).expect("a sweep");
        assert!(held.path.exists() && idle.path.exists());
        root.sweep(Duration::ZERO).expect("a sweep");
        assert_eq!((held.path.exists(), idle.path.exists()), (true, false));
    }
}
