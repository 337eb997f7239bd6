//! Making archives. The same files give the same bytes: of owner, times and mode, only whether a file is executable
//! is kept.

use crate::archive::BUFFER_BYTES;
use crate::hash::{Hasher, hash_of};
use crate::{Content, Draft, Entry, Hole, Index, Kind, Provenance, RelPath, Stat, Tree};
use anyhow::{Context, bail, ensure};
use finback_core::Blob;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use tar::{Builder, EntryType, Header, HeaderMode};

/// A file of at least this size is a piece of its own, which a worker fetches alone and can clone.
const LARGE_FILE_BYTES: u64 = 256 << 10;
const TAR_BLOCK_BYTES: u64 = 512;
/// A file of at least this size is worth a second thread, and a hole in the draft.
const HUGE_FILE_BYTES: u64 = 16 << 20;
/// Each hole keeps a file open.
const MAX_HOLES: usize = 16;

pub struct Packer<'a> {
    archive: Builder<BufWriter<&'a mut Draft>>,
    /// The piece with all small files. It is set when the first large file is added.
    head: Option<Blob>,
    is_cancelled: &'a AtomicBool,
    /// What the index will say. It may be amended before [`finish`](Self::finish).
    pub entries: BTreeMap<RelPath, Entry>,
    /// Huge files stay where they are, and the draft gets [holes](Hole) in their place.
    pub may_leave_holes: bool,
}

/// Reads a file until the packing is cancelled. Several can read one file at once.
#[derive(Clone)]
struct FileReader<'a> {
    file: &'a File,
    left: Range<u64>,
    is_cancelled: &'a AtomicBool,
}

/// Hashes a file on its way into the archive.
struct HashingReader<'a> {
    file: FileReader<'a>,
    hasher: Hasher,
}

/// Packs a workflow's files, following links.
pub fn pack_files(root: &Path, paths: &BTreeSet<PathBuf>, draft: &mut Draft) -> anyhow::Result<()> {
    let is_cancelled = AtomicBool::new(false);
    let mut packer = Packer::new(draft, &is_cancelled);
    let is_large = |path: &PathBuf| {
        root.join(path).metadata().is_ok_and(|it| it.is_file() && it.len() >= LARGE_FILE_BYTES)
    };
    let (large, small): (Vec<_>, Vec<_>) = paths.iter().partition(|path| is_large(path));
    let mut add = |path: &Path, is_large| {
        // A pipe must not keep `open` waiting.
        let no_wait = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let file = File::options().read(true).custom_flags(no_wait).open(root.join(path))?;
        packer.add_opened(&RelPath::new(path)?, &file, is_large)
    };
    for (paths, is_large) in [(&small, false), (&large, true)] {
        for path in paths {
            add(path, is_large).with_context(|| format!("cannot pack {}", path.display()))?;
        }
    }
    // Workers need all of a workflow's files, so an index gains them nothing unless there are pieces.
    if large.is_empty() {
        packer.archive.into_inner()?.flush()?;
    } else {
        packer.finish()?;
    }
    Ok(())
}

impl<'a> Packer<'a> {
    pub fn new(draft: &'a mut Draft, is_cancelled: &'a AtomicBool) -> Self {
        let archive = Builder::new(BufWriter::with_capacity(BUFFER_BYTES, draft));
        Self { archive, head: None, is_cancelled, entries: BTreeMap::new(), may_leave_holes: false }
    }

    /// Adds what was selected in a task's folder, and updates each file's `Stat` to the moment when it was read.
    pub fn add_artifacts(
        &mut self,
        tree: &Tree,
        selection: &mut BTreeMap<RelPath, Stat>,
    ) -> anyhow::Result<()> {
        let is_large = |stat: &Stat| stat.kind == Kind::File && stat.stamp.bytes >= LARGE_FILE_BYTES;
        let mut order: Vec<_> = selection.iter_mut().collect();
        order.sort_by_key(|(_, stat)| is_large(stat));
        for (path, stat) in order {
            let added = match stat.kind {
                Kind::Link => self.add_link(tree, path),
                Kind::Other => Err(anyhow::anyhow!("it is neither a file, a folder nor a link")),
                Kind::File | Kind::Folder => self.add_from_tree(tree, path, is_large(stat), stat),
            };
            added.with_context(|| format!("cannot pack {path}"))?;
        }
        Ok(())
    }

    /// Ends the tar, and writes the index after it.
    pub fn finish(mut self) -> anyhow::Result<Index> {
        let head = self.end_head()?;
        let index = Index::new(head, self.entries)?;
        index.write_trailer(self.archive.into_inner()?)?;
        Ok(index)
    }

    fn end_head(&mut self) -> io::Result<Blob> {
        let output = self.archive.get_mut();
        output.flush()?;
        Ok(*self.head.get_or_insert_with(|| output.get_ref().blob()))
    }

    fn add_from_tree(
        &mut self,
        tree: &Tree,
        path: &RelPath,
        is_large: bool,
        stat: &mut Stat,
    ) -> anyhow::Result<()> {
        let file = tree.read(path)?;
        *stat = self.add_opened(path, &file, is_large)?;
        Ok(())
    }

    fn add_link(&mut self, tree: &Tree, path: &RelPath) -> anyhow::Result<()> {
        let target = tree.read_link(path)?;
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Symlink);
        header.set_size(0);
        header.set_mode(0o777);
        // `append_link` would normalise the target, which can change where it leads.
        if target.len() <= header.as_old().linkname.len() {
            header.set_link_name_literal(&target)?;
        } else {
            let mut long_link = Header::new_gnu();
            long_link.set_entry_type(EntryType::GNULongLink);
            long_link.set_size(target.len() as u64 + 1);
            long_link.set_mode(0o644);
            self.archive.append_data(&mut long_link, "@LongLink", target.chain(&[0][..]))?;
        }
        self.archive.append_data(&mut header, path.as_path(), io::empty())?;
        self.note(path, Content::Link(target), 0);
        Ok(())
    }

    fn add_opened(&mut self, path: &RelPath, file: &File, is_large: bool) -> anyhow::Result<Stat> {
        let before = Stat::of(file)?;
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(&file.metadata()?, HeaderMode::Deterministic);
        match before.kind {
            Kind::Folder => {
                self.archive.append_data(&mut header, path.as_path(), io::empty())?;
                self.note(path, Content::Folder, 0);
            }
            Kind::File => {
                if is_large {
                    self.end_head()?;
                }
                let bytes = header.size()?;
                let reader = FileReader { file, left: 0..bytes, is_cancelled: self.is_cancelled };
                let blob = if is_large && bytes >= HUGE_FILE_BYTES {
                    self.archive.append_data(&mut header, path.as_path(), io::empty())?;
                    self.append_huge(reader)?
                } else {
                    let mut reader = HashingReader { file: reader, hasher: Hasher::new() };
                    self.archive.append_data(&mut header, path.as_path(), &mut reader)?;
                    reader.hasher.blob()
                };
                ensure!(
                    blob.bytes == bytes && Stat::of(file)?.stamp.has_same_data(before.stamp),
                    "it changed meanwhile"
                );
                let output = self.archive.get_ref();
                let end = output.get_ref().bytes() + output.buffer().len() as u64;
                let content = Content::File { blob, is_executable: before.mode & 0o100 != 0 };
                self.note(path, content, end - bytes.next_multiple_of(TAR_BLOCK_BYTES));
            }
            Kind::Link | Kind::Other => bail!("it is neither a file, a folder nor a link"),
        }
        Ok(before)
    }

    /// Appends a file's bytes after its header. Another thread hashes the file, while this one hashes the archive.
    fn append_huge(&mut self, reader: FileReader) -> anyhow::Result<Blob> {
        let bytes = reader.left.end;
        let buffered = || BufReader::with_capacity(BUFFER_BYTES, reader.clone());
        let output = self.archive.get_mut();
        output.flush()?;
        let draft = output.get_mut();
        let blob = std::thread::scope(|scope| {
            let hashing = std::thread::Builder::new().spawn_scoped(scope, || hash_of(buffered()))?;
            let appended = if self.may_leave_holes && draft.holes().len() < MAX_HOLES {
                let hole =
                    Hole { range: draft.bytes()..draft.bytes() + bytes, file: reader.file.try_clone()? };
                draft.leave_hole(hole, buffered())?
            } else {
                io::copy(&mut buffered(), draft)?
            };
            ensure!(appended == bytes, "it changed meanwhile");
            Ok(hashing.join().expect("a panic aborts the process")?)
        })?;
        let padding = bytes.next_multiple_of(TAR_BLOCK_BYTES) - bytes;
        output.write_all(&[0; TAR_BLOCK_BYTES as usize][..padding as usize])?;
        Ok(blob)
    }

    fn note(&mut self, path: &RelPath, content: Content, offset: u64) {
        self.entries.insert(path.clone(), Entry { offset, ..Entry::new(content, Provenance::Unknown) });
    }
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_cancelled.load(Ordering::Relaxed) {
            return Err(io::Error::other("it was cancelled"));
        }
        let length = (self.left.end - self.left.start).min(buffer.len() as u64);
        let count = self.file.read_at(&mut buffer[..length as usize], self.left.start)?;
        self.left.start += count as u64;
        Ok(count)
    }
}

impl Read for HashingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.hasher.write_all(&buffer[..count])?;
        Ok(count)
    }
}
