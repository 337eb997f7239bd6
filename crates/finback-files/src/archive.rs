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

/// The first `most` files that are wanted. It reads none of their bytes.
pub fn members<R: io::Read + io::Seek>(
    archive: R,
    most: usize,
    is_wanted: impl Fn(&str) -> bool,
) -> io::Result<Vec<Member>> {
    let member = |entry: tar::Entry<R>| {
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let start = entry.raw_file_position();
        let range = start..start.saturating_add(entry.size());
        (entry.header().entry_type().is_file() && is_wanted(&path)).then_some(Member { path, range })
    };
    let mut archive = tar::Archive::new(archive);
    let found = archive.entries_with_seek()?.filter_map(|entry| entry.map(member).transpose()).take(most);
    found
        .collect::<io::Result<_>>()
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not a tar archive"))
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

/// The mask can be read only by replacing it. What stands in for it meanwhile is the strictest in common use.
fn umask() -> u32 {
    let mask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    rustix::process::umask(mask);
    mask.bits()
}
