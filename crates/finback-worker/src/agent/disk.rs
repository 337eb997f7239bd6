//! This machine's files, as the scans of file triggers see them.

use crate::clock;
use crate::core::Disk;
use finback_core::time::Tick;
use finback_files::{find_readable, measure};
use finback_wire::FileVersion;
use std::path::{Path, PathBuf};

pub struct LocalDisk;

impl Disk for LocalDisk {
    fn now(&self) -> Tick {
        clock::now()
    }

    fn list(&self, pattern: &str) -> (Vec<FileVersion>, Option<String>) {
        let (paths, fault) = find_readable(pattern);
        (paths.into_iter().filter_map(version_of).collect(), fault)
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
