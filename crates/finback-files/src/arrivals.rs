//! Looking at the files that an absolute pattern matches, as far as that is possible.

use crate::pattern::{Pattern, SearchRoot};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The root of the file system, in which a folder that cannot be read hides only its own files.
#[derive(Default)]
struct Tolerant {
    first_fault: RefCell<Option<String>>,
}

/// The size of a file, and the seconds and nanoseconds at which it was last changed.
pub type Measure = (u64, (i64, u32));

/// Returns the paths, and the first thing that has kept it from finding all of them.
pub fn find_readable(pattern: &str) -> (Vec<PathBuf>, Option<String>) {
    let root = Tolerant::default();
    let search = || {
        let pattern = Pattern::for_files(pattern)?;
        let found = pattern.search(&root)?;
        // An empty result may come from a typing error, or from a mount that is gone.
        let start = Path::new("/").join(pattern.fixed_start().as_path());
        let folder = if pattern.literal().is_some() { start.parent().unwrap_or(&start) } else { &start };
        if found.is_empty()
            && let Err(error) = folder.metadata()
        {
            anyhow::bail!("cannot read {}: {error}", folder.display());
        }
        Ok(found)
    };
    match search() {
        Ok(found) => {
            (found.into_iter().map(|path| Path::new("/").join(path)).collect(), root.first_fault.take())
        }
        Err(error) => (Vec::new(), Some(format!("{error:#}"))),
    }
}

/// `None` unless the path is a regular file, or a link to one. With `asks_server`, a network file system may not
/// answer from its cache.
pub fn measure(path: &Path, asks_server: bool) -> Option<Measure> {
    let flags = if asks_server { AtFlags::STATX_FORCE_SYNC } else { AtFlags::empty() };
    let found = statx(CWD, path, flags, StatxFlags::TYPE | StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
    let is_file = FileType::from_raw_mode(found.stx_mode.into()) == FileType::RegularFile;
    is_file.then_some((found.stx_size, (found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec)))
}

impl SearchRoot for Tolerant {
    fn exists(&self, path: &Path) -> bool {
        SearchRoot::exists(Path::new("/"), path)
    }

    fn is_subfolder(&self, path: &Path) -> bool {
        Path::new("/").is_subfolder(path)
    }

    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        Path::new("/").names(folder).or_else(|error| {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                self.first_fault
                    .borrow_mut()
                    .get_or_insert_with(|| format!("cannot read /{}: {error}", folder.display()));
            }
            Ok(Vec::new())
        })
    }
}
