//! This machine's files, as the scans of file triggers see them.

use crate::core::Disk;
use crate::{accounts, clock};
use finback_core::time::Tick;
use finback_files::{as_user, find_readable, measure};
use finback_wire::FileVersion;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub struct LocalDisk {
    /// The users that tasks may run as. The worker's own comes first.
    pub users: Arc<[String]>,
}

impl Disk for LocalDisk {
    fn now(&self) -> Tick {
        clock::now()
    }

    fn list(&self, pattern: &str) -> (Vec<FileVersion>, Option<String>) {
        let (paths, fault) = find_readable(pattern);
        (paths.into_iter().filter_map(version_of).collect(), fault)
    }

    fn as_user<T: Send>(&self, user: &str, work: impl FnOnce() -> T + Send) -> Result<T, String> {
        let owner = accounts::find(Some(user), &self.users)?.as_ref().map(accounts::owner).transpose();
        owner.and_then(|owner| as_user(owner.as_ref(), || Ok(work()))).map_err(|error| format!("{error:#}"))
    }

    fn confirm(&self, file: &FileVersion) -> bool {
        file.is_escaped || measure(Path::new(&file.path), true) == Some((file.bytes, file.modified))
    }
}

fn version_of(path: PathBuf) -> Option<FileVersion> {
    let (bytes, modified) = measure(&path, false)?;
    let (path, is_escaped) = match path.into_os_string().into_string() {
        Ok(path) => (path, false),
        Err(path) => (path.as_encoded_bytes().escape_ascii().to_string(), true),
    };
    Some(FileVersion { modified, path, bytes, is_escaped })
}
