//! Choosing files, and packing them.

use crate::folder::{self, BUFFER_BYTES};
use anyhow::{Context, bail, ensure};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Component, Path, PathBuf};
use tar::{Builder, EntryType, Header, HeaderMode};
use walkdir::WalkDir;

/// A pipe must not keep `open` waiting.
const NO_WAIT: i32 = rustix::fs::OFlags::NONBLOCK.bits() as i32;
const MOST_ENTRIES: usize = 1_000_000;
/// What a folder of `files` holds that changes by itself, and would make a new version of each `apply`.
const LITTER: [&str; 3] = [".git", "__pycache__", ".DS_Store"];

#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    /// For a user's own files, since what a link points at would be missing on the worker.
    Follow,
    /// For artifacts, which may reach nothing outside the run's folder.
    Keep,
}

/// What an absolute pattern matches. As in a shell, a wildcard leaves out hidden files.
pub fn find(pattern: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let pattern = pattern.components().collect::<PathBuf>().display().to_string();
    let matcher = glob::Pattern::new(&pattern).with_context(|| format!("`{pattern}` is not a pattern"))?;
    // Applied afterwards, since with this option the search panics on a name that is not UTF-8.
    let visible = glob::MatchOptions {
        require_literal_leading_dot: true,
        require_literal_separator: true,
        case_sensitive: true,
    };
    let mut found = glob::glob(&pattern)?.collect::<Result<Vec<_>, _>>()?;
    found.retain(|path| matcher.matches_path_with(path, visible));
    Ok(found)
}

/// The paths that the patterns name, relative to `root`, with all that is in their folders. Each must match something.
pub fn select(root: &Path, patterns: &[String], links: Links) -> anyhow::Result<BTreeSet<PathBuf>> {
    let root = root.canonicalize().with_context(|| format!("cannot use {}", root.display()))?;
    let base = glob::Pattern::escape(root.to_str().context("the folder's name is not UTF-8")?);
    let mut paths = BTreeSet::new();
    for pattern in patterns {
        let is_inside = Path::new(pattern)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside && !pattern.is_empty(), "`{pattern}` is not a path inside {}", root.display());
        // A last `**` alone would match only folders.
        let mut found = find(&Path::new(&base).join(pattern.strip_suffix("**").unwrap_or(pattern)))?;
        ensure!(!found.is_empty(), "nothing matches `{pattern}` in {}", root.display());
        if links == Links::Keep {
            let is_direct = |parent: &Path| parent.canonicalize().is_ok_and(|real| real == parent);
            found.retain(|path| *path == root || path.parent().is_some_and(is_direct));
            ensure!(!found.is_empty(), "`{pattern}` leads through a symbolic link");
        }
        for start in found {
            let follows = links == Links::Follow;
            let walk = WalkDir::new(&start).follow_links(follows).follow_root_links(follows).into_iter();
            for entry in walk.filter_entry(|entry| {
                !follows || entry.depth() == 0 || !LITTER.iter().any(|name| entry.file_name() == *name)
            }) {
                paths.insert(entry?.path().strip_prefix(&root)?.to_owned());
                ensure!(
                    paths.len() <= MOST_ENTRIES,
                    "there are more than the limit of {MOST_ENTRIES} files; pack them into one"
                );
            }
        }
    }
    paths.remove(Path::new(""));
    Ok(paths)
}

/// The same files give the same bytes: of owner, times and mode, only whether a file is executable is kept.
pub fn pack(root: &Path, paths: &BTreeSet<PathBuf>, links: Links, output: impl Write) -> anyhow::Result<()> {
    let (mut archive, folder) =
        (Builder::new(BufWriter::with_capacity(BUFFER_BYTES, output)), folder::open(root)?);
    for path in paths {
        let appended = match links {
            Links::Follow => append(
                &mut archive,
                path,
                File::options().read(true).custom_flags(NO_WAIT).open(root.join(path)),
            ),
            Links::Keep => append_within(&mut archive, path, &folder),
        };
        appended.with_context(|| format!("cannot pack {}", path.display()))?;
    }
    Ok(archive.into_inner()?.flush()?)
}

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
        let (path, start) =
            (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.raw_file_position());
        let range = start..start.saturating_add(entry.size());
        (entry.header().entry_type().is_file() && is_wanted(&path)).then_some(Member { path, range })
    };
    let mut archive = tar::Archive::new(archive);
    let found = archive.entries_with_seek()?.filter_map(|entry| entry.map(member).transpose()).take(most);
    found
        .collect::<io::Result<_>>()
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not a tar archive"))
}

fn append_within(archive: &mut Builder<impl Write>, path: &Path, folder: &Dir) -> anyhow::Result<()> {
    if !folder.symlink_metadata(path)?.is_symlink() {
        let file = folder.open_with(path, OpenOptions::new().read(true).custom_flags(NO_WAIT));
        return append(archive, path, file.map(cap_std::fs::File::into_std));
    }
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Symlink);
    header.set_size(0);
    header.set_mode(0o777);
    Ok(archive.append_link(&mut header, path, folder.read_link_contents(path)?)?)
}

fn append(archive: &mut Builder<impl Write>, path: &Path, file: io::Result<File>) -> anyhow::Result<()> {
    let (file, mut header) = (file?, Header::new_gnu());
    let before = file.metadata()?;
    header.set_metadata_in_mode(&before, HeaderMode::Deterministic);
    match header.entry_type() {
        EntryType::Directory => archive.append_data(&mut header, path, io::empty())?,
        EntryType::Regular => {
            let mut content = (&file).take(before.len());
            archive.append_data(&mut header, path, &mut content)?;
            let after = file.metadata()?;
            ensure!(
                content.limit() == 0
                    && (after.len(), after.modified()?) == (before.len(), before.modified()?),
                "it changed meanwhile"
            );
        }
        _ => bail!("it is neither a file, a folder nor a link"),
    }
    Ok(())
}
