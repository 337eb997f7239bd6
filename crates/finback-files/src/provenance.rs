//! How a path came to be in an archive.
//!
//! An attempt's *generation* is one more than the highest in its inputs. A copy keeps the generation of the attempt
//! that wrote it, and each version lists the contents that it has replaced. So a copy can be told from a later version,
//! and both from a rival, even if the attempt that wrote it is not among the inputs.

use crate::{Content, Entry, RelPath};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A path that was rewritten more often forgets its oldest contents. A copy of one of those then counts as a rival.
const MAX_HISTORY: usize = 16;

/// Short hashes of the contents that a file had before, the latest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(Vec<u64>);

impl History {
    /// Returns the history of the version that replaces `content`. `self` is the history of `content`.
    pub fn after(&self, content: &Content) -> Self {
        let hashes = short_hash(content).into_iter().chain(self.0.iter().copied());
        Self(hashes.take(MAX_HISTORY).collect())
    }

    pub fn contains(&self, content: &Content) -> bool {
        short_hash(content).is_some_and(|hash| self.0.contains(&hash))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn short_hash(content: &Content) -> Option<u64> {
    let id = match content {
        Content::File { blob, .. } => blob.id,
        Content::Link(target) => crate::hash_of(&target[..]).ok()?.id,
        Content::Folder | Content::Removed => return None,
    };
    id.0.first_chunk().copied().map(u64::from_be_bytes)
}

/// The variants are ordered from the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    /// The file is an untouched part of the workflow's `files`. It can be downloaded, but no task gets it from this
    /// archive.
    Shipped,
    /// The archive is a plain tar, or was packed in a folder where other tasks work too.
    #[default]
    Unknown,
    /// The task was given the file as an artifact, and has not touched it.
    Copied { generation: u32 },
    /// The task has written or removed the file.
    Written { generation: u32 },
}

impl Provenance {
    pub fn is_written(self) -> bool {
        matches!(self, Self::Written { .. })
    }

    pub fn is_copied(self) -> bool {
        matches!(self, Self::Copied { .. })
    }

    pub fn generation(self) -> u32 {
        match self {
            Self::Shipped | Self::Unknown => 0,
            Self::Copied { generation } | Self::Written { generation } => generation,
        }
    }
}

/// Gives each folder the strongest provenance of what is in it, so that a file is not dropped because its folder has
/// lost.
pub fn raise_folders(entries: &mut BTreeMap<RelPath, Entry>) {
    let present = entries.iter().filter(|(_, entry)| entry.content != Content::Removed);
    let mut parents: Vec<_> = present.map(|(path, entry)| (path.parent(), entry.provenance)).collect();
    parents.dedup();
    for (parent, provenance) in parents {
        for folder in parent.ancestors().chain([parent]).filter(|folder| !folder.is_root()) {
            let entry = entries.entry(folder).or_insert(Entry::new(Content::Folder, provenance));
            entry.provenance = entry.provenance.max(provenance);
        }
    }
}
