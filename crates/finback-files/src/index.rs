//! What an archive holds, in a form that can be read without the rest of it.
//!
//! The index follows the end of the tar, where no reader of tars looks. It consists of its JSON, the SHA-256 of that,
//! its length, and a fixed mark. It divides the archive into pieces that are fetched and cached on their own, each
//! under its hash. The first piece is the *head*, which holds all small files. Every large file is a piece of its own.

use crate::hash::hash_of;
use crate::path::escaped;
use crate::{History, Provenance, RelPath};
use anyhow::{Context, bail, ensure};
use finback_core::Blob;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::io::{Seek, SeekFrom};
use std::sync::Arc;
use tar::EntryType;

const MARK: &[u8; 16] = b"finback-index-1\n";
const MAX_INDEX_BYTES: u64 = 1 << 30;

/// What an archive keeps of a path. Owners and times are not kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    File {
        blob: Blob,
        is_executable: bool,
    },
    Link(#[serde(with = "escaped")] Arc<[u8]>),
    Folder,
    /// The task was given the path, and removed it.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub content: Content,
    /// Where a file's bytes start in the archive.
    pub offset: u64,
    #[serde(default)]
    pub provenance: Provenance,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub history: History,
}

impl Entry {
    pub fn new(content: Content, provenance: Provenance) -> Self {
        Self { content, offset: 0, provenance, history: History::default() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Index {
    pub head: Blob,
    pub entries: BTreeMap<RelPath, Entry>,
    /// The highest generation of the entries.
    #[serde(skip)]
    pub generation: u32,
}

/// A range of an archive that is fetched and cached on its own.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub blob: Blob,
    pub offset: u64,
}

/// What the last bytes of an archive say.
pub enum Trailer {
    /// The archive is a plain tar.
    Absent,
    /// The index takes up this many of the archive's last bytes, which is more than were given.
    Needs(u64),
    Found(Index),
}

impl Trailer {
    pub fn read(tail: &[u8]) -> anyhow::Result<Self> {
        const DAMAGED: &str = "the archive's index is damaged";
        let Some(rest) = tail.strip_suffix(MARK) else { return Ok(Self::Absent) };
        let (rest, length) = rest.split_last_chunk::<8>().context(DAMAGED)?;
        let (rest, hash) = rest.split_last_chunk::<32>().context(DAMAGED)?;
        let length = u64::from_be_bytes(*length);
        ensure!(length <= MAX_INDEX_BYTES, DAMAGED);
        let Some(start) = rest.len().checked_sub(length as usize) else {
            return Ok(Self::Needs(length + (tail.len() - rest.len()) as u64));
        };
        let json = &rest[start..];
        ensure!(hash_of(json)?.id.0 == *hash, DAMAGED);
        let Index { head, entries, .. } = serde_json::from_slice(json).context(DAMAGED)?;
        Ok(Self::Found(Index::new(head, entries)?))
    }
}

impl Index {
    /// Makes an index of the entries, and adds the folders that they are in.
    pub fn new(head: Blob, mut entries: BTreeMap<RelPath, Entry>) -> anyhow::Result<Self> {
        entries.remove(&RelPath::default());
        let present = entries.iter().filter(|(_, entry)| entry.content != Content::Removed);
        let mut folders: Vec<_> = present.map(|(path, _)| path.parent()).collect();
        folders.dedup();
        while let Some(folder) = folders.pop() {
            match entries.get(&folder) {
                _ if folder.is_root() => {}
                Some(entry) => ensure!(
                    entry.content == Content::Folder,
                    "the archive has files inside the file {folder}"
                ),
                None => {
                    folders.push(folder.parent());
                    entries.insert(folder, Entry::new(Content::Folder, Provenance::Unknown));
                }
            }
        }
        let generation = entries.values().map(|entry| entry.provenance.generation()).max().unwrap_or(0);
        Ok(Self { head, entries, generation })
    }

    /// Reads the index at the archive's end, or else makes one.
    pub fn read(mut archive: impl Read + Seek, blob: Blob) -> anyhow::Result<Self> {
        const FIRST_LOOK_BYTES: u64 = 8 << 10;
        let mut length = FIRST_LOOK_BYTES.min(blob.bytes);
        loop {
            let mut tail = vec![0; length as usize];
            archive.seek(SeekFrom::Start(blob.bytes - length))?;
            archive.read_exact(&mut tail)?;
            match Trailer::read(&tail)? {
                Trailer::Found(index) => return Ok(index),
                Trailer::Needs(more) if length < more && more <= blob.bytes => length = more,
                Trailer::Needs(_) => bail!("the archive's index is damaged"),
                Trailer::Absent => break,
            }
        }
        archive.rewind()?;
        Self::scan(archive, blob)
    }

    /// Makes the index of a plain tar, by reading all of it. The whole of `blob` is then the head.
    pub fn scan(archive: impl Read, blob: Blob) -> anyhow::Result<Self> {
        let mut entries = BTreeMap::new();
        for entry in
            tar::Archive::new(BufReader::with_capacity(crate::archive::BUFFER_BYTES, archive)).entries()?
        {
            let mut entry = entry?;
            let path = RelPath::new(&*entry.path()?)?;
            let content = match entry.header().entry_type() {
                EntryType::Regular => {
                    let is_executable = entry.header().mode()? & 0o100 != 0;
                    let blob = hash_of(&mut entry)?;
                    ensure!(blob.bytes == entry.size(), "the archive ends early");
                    Content::File { blob, is_executable }
                }
                EntryType::Directory => Content::Folder,
                EntryType::Symlink => {
                    Content::Link(entry.link_name_bytes().context("a link points nowhere")?.into())
                }
                _ => bail!("{path} is neither a file, a folder nor a link"),
            };
            let offset = if entry.header().entry_type().is_file() { entry.raw_file_position() } else { 0 };
            entries.insert(path, Entry { offset, ..Entry::new(content, Provenance::Unknown) });
            crate::pattern::check_count(entries.len())?;
        }
        Self::new(blob, entries)
    }

    /// Returns the piece that holds a file's bytes, or `None` for an entry that has no bytes.
    pub fn piece_of(&self, entry: &Entry) -> Option<Piece> {
        match entry.content {
            Content::File { blob, .. } if blob.bytes == 0 => None,
            Content::File { blob, .. } if entry.offset >= self.head.bytes => {
                Some(Piece { blob, offset: entry.offset })
            }
            Content::File { .. } => Some(Piece { blob: self.head, offset: 0 }),
            Content::Link(_) | Content::Folder | Content::Removed => None,
        }
    }

    pub(crate) fn write_trailer(&self, mut output: impl Write) -> anyhow::Result<()> {
        let json = serde_json::to_vec(self)?;
        let Blob { id, bytes } = hash_of(&json[..])?;
        ensure!(bytes <= MAX_INDEX_BYTES, "their paths are too long together; pack them into one file");
        for part in [&json[..], &id.0, &bytes.to_be_bytes(), MARK] {
            output.write_all(part)?;
        }
        Ok(output.flush()?)
    }
}
