//! Changing a run's folder. A task of another user may own it and swap its parts for links at any moment, so
//! all of this goes through a handle that the kernel keeps inside.

use anyhow::{Context, bail, ensure};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::{AtFlags, Gid, Uid, chownat};
use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use tar::{Archive, EntryType};

pub(crate) const BUFFER_BYTES: usize = 256 << 10;

pub(crate) fn open(root: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(root, ambient_authority())
}

/// Writes nothing outside `root`, and returns the paths that it wrote. A file is replaced in one step, so a task
/// that reads it meanwhile sees the old one or the new one.
pub fn unpack(
    input: impl Read,
    root: &Path,
    is_wanted: impl Fn(&Path) -> bool,
) -> anyhow::Result<Vec<PathBuf>> {
    let (mut archive, folder, mut paths) =
        (Archive::new(BufReader::with_capacity(BUFFER_BYTES, input)), open(root)?, Vec::new());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path: PathBuf = entry.path()?.components().collect();
        if !is_wanted(&path) {
            continue;
        }
        extract(&mut entry, &folder, &path)
            .with_context(|| format!("cannot write {}", root.join(&path).display()))?;
        paths.push(path);
    }
    Ok(paths)
}

fn extract(entry: &mut tar::Entry<impl Read>, folder: &Dir, path: &Path) -> anyhow::Result<()> {
    ensure!(path.components().all(|part| matches!(part, Component::Normal(_))), "it is outside the folder");
    let kind = entry.header().entry_type();
    if kind.is_dir() {
        return Ok(folder.create_dir_all(path)?);
    }
    let parent = path.parent().context("it has no name")?;
    folder.create_dir_all(parent)?;
    let draft = parent.join(format!(".finback-{:x}", finback_protocol::random_u64()));
    let mut write = || {
        match kind {
            EntryType::Symlink => {
                folder.symlink_contents(entry.link_name()?.context("the link points nowhere")?, &draft)?
            }
            EntryType::Regular => {
                let mode = if entry.header().mode()? & 0o100 == 0 { 0o644 } else { 0o755 };
                let mut file =
                    folder.open_with(&draft, OpenOptions::new().write(true).create_new(true).mode(mode))?;
                ensure!(io::copy(entry, &mut file)? == entry.size(), "the archive ends early");
            }
            _ => bail!("it is neither a file, a folder nor a link"),
        }
        Ok(folder.rename(&draft, folder, path)?)
    };
    write().inspect_err(|_| drop(folder.remove_file(&draft)))
}

/// Removes these files, and the folders that this empties.
pub fn remove(root: &Path, paths: impl IntoIterator<Item = PathBuf>) {
    let Ok(folder) = open(root) else { return };
    for path in paths.into_iter().collect::<BTreeSet<_>>().into_iter().rev() {
        let _ = folder.remove_file(&path);
        path.ancestors().for_each(|empty| drop(folder.remove_dir(empty)));
    }
}

/// Gives the folder and all in it to a user, following no link.
pub fn hand_over(root: &Path, uid: u32, gid: u32) -> io::Result<()> {
    let (top, mut unvisited) = (open(root)?, vec![PathBuf::from(".")]);
    let give = |folder: &Dir, name: &Path| {
        chownat(folder, name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::SYMLINK_NOFOLLOW)
    };
    while let Some(path) = unvisited.pop() {
        // Another task may remove things meanwhile.
        let Ok(folder) = top.open_dir(&path) else { continue };
        for entry in folder.entries()?.flatten() {
            let _ = give(&folder, entry.file_name().as_ref());
            unvisited.extend(
                entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| path.join(entry.file_name())),
            );
        }
    }
    Ok(give(&top, ".".as_ref())?)
}
