//! Reading an archive as the plain tar that it starts with.

use crate::RelPath;
use anyhow::{Context, bail};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use tar::EntryType;

pub(crate) const BUFFER_BYTES: usize = 256 << 10;

/// A plain file in an archive.
pub struct Member {
    pub path: String,
    /// Where its bytes stand in the archive.
    pub range: Range<u64>,
}

/// Lists the first `max_count` files that are wanted, without reading their contents.
pub fn members<R: io::Read + io::Seek>(
    archive: R,
    max_count: usize,
    is_wanted: impl Fn(&str) -> bool,
) -> io::Result<Vec<Member>> {
    let mut archive = tar::Archive::new(archive);
    let mut entries = archive.entries_with_seek()?;
    let mut found = Vec::new();
    while found.len() < max_count
        && let Some(entry) = entries.next()
    {
        let entry =
            entry.map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not a tar archive"))?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if entry.header().entry_type().is_file() && is_wanted(&path) {
            let start = entry.raw_file_position();
            found.push(Member { path, range: start..start.saturating_add(entry.size()) });
        }
    }
    Ok(found)
}

/// Unpacks into a new folder of the user's, and returns the paths of the files and links that it wrote. The tar crate
/// writes nothing outside `root`, not even through a link that the archive holds.
pub fn unpack(input: impl Read, root: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(BUFFER_BYTES, input));
    archive.set_preserve_mtime(false);
    archive.set_mask(umask() | 0o022);
    let mut paths = Vec::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = root.join(RelPath::new(&*entry.path()?)?.as_path());
        match entry.header().entry_type() {
            EntryType::Directory => {}
            EntryType::Regular | EntryType::Symlink => paths.push(path.clone()),
            _ => bail!("{} is neither a file, a folder nor a link", path.display()),
        }
        entry.unpack_in(root).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(paths)
}

/// Reads the umask. That can be done only by replacing it, so for a moment it is the strictest one in common use.
fn umask() -> u32 {
    let mask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    rustix::process::umask(mask);
    mask.bits()
}
