//! What Finback knows of the files in a shared folder: which it has put there or packed from there, and their state at
//! that time. With it, the agent writes only what an attempt lacks, and deletes only what the master has or had a copy
//! of.

use super::claims::Claim;
use super::lists;
use crate::agent::files::inputs::Resolved;
use crate::agent::files::packing::Packed;
use crate::agent::files::{create_private, json_lines};
use crate::folder::Folder;
use finback_core::{BlobId, Input, RunId, TaskKey, Ticket};
use finback_files::{Content, Kind, RelPath, Stamp, Stat};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::PathBuf;

#[derive(Default)]
pub struct Ledger {
    folder: PathBuf,
    /// The id of the boot in which the last line was written.
    boot: Option<String>,
    pub known: BTreeMap<RelPath, KnownFile>,
    /// Counts the changes to `known`.
    pub revision: u64,
    /// The attempts whose artifacts were packed from this folder since the last boot.
    pub made_here: HashSet<Ticket>,
    /// The latest claim to each file, with the number of claims before it.
    pub claims: HashMap<RelPath, (Claim, u64)>,
    pub claim_count: u64,
}

/// The input or the attempt that a file came from.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Files(BlobId),
    Attempt(TaskKey, Ticket),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownFile {
    /// This is `None` for a file from a list of Finback 0.1.0, of which only the source is known.
    pub content: Option<Content>,
    pub source: Source,
    pub stamp: Stamp,
    /// A task made the file here, or removed it here. Otherwise it is a copy.
    pub is_made: bool,
    /// The file may have changed, and not through the work of a task above: the machine has rebooted, or a rival has
    /// written it.
    pub is_suspect: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// The lines that follow were written in this boot. Nothing is synced, so files from an earlier boot may be cut
    /// short.
    Boot(String),
    Known(RelPath, Option<KnownFile>),
    MadeHere(Ticket),
    Claim(RelPath, Claim),
}

impl Source {
    pub fn of(input: &Input) -> Self {
        input.maker.map_or(Self::Files(input.blob.id), |(task, ticket)| Self::Attempt(task, ticket))
    }

    /// Returns the task that made the file, or `None` for the workflow's files.
    pub fn task(self) -> Option<TaskKey> {
        match self {
            Self::Files(_) => None,
            Self::Attempt(task, _) => Some(task),
        }
    }
}

impl KnownFile {
    /// Describes the winning version of a path, which has been copied into the folder and has this stamp.
    pub fn copy(resolved: &Resolved, path: &RelPath, stamp: Stamp) -> Self {
        let winner = &resolved.winners[path];
        let source = Source::of(&resolved.inputs[winner.layer as usize]);
        Self { content: Some(winner.content.clone()), source, stamp, is_made: false, is_suspect: false }
    }

    pub fn is_unchanged(&self, stat: &Stat) -> bool {
        match self.content {
            Some(Content::Removed) => false,
            Some(Content::Folder) => stat.kind == Kind::Folder,
            _ => stat.kind != Kind::Folder && self.stamp.has_same_data(stat.stamp),
        }
    }
}

impl Ledger {
    pub fn load(folder: &Folder, run: RunId) -> io::Result<Self> {
        let mut ledger = Self { folder: folder.ledger(run), ..Self::default() };
        for line in json_lines::read(&ledger.path())? {
            ledger.apply(line);
        }
        let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
        let (imported, lists) = lists::import(folder, run, &boot);
        if ledger.boot.as_ref() != Some(&boot) {
            ledger.commit(vec![Line::Boot(boot)])?;
        }
        ledger.commit(imported)?;
        for list in lists {
            std::fs::remove_file(list)?;
        }
        Ok(ledger)
    }

    pub fn commit(&mut self, lines: Vec<Line>) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let written = create_private(&self.folder).and_then(|()| json_lines::append(&self.path(), &lines));
        for line in lines {
            self.apply(line);
        }
        written
    }

    pub fn was_made_here(&self, input: &Input) -> bool {
        input.maker.is_some_and(|(_, ticket)| self.made_here.contains(&ticket))
    }

    /// Notes the artifacts that the master now has. The entry for a file that the attempt has only passed on is not
    /// changed.
    pub fn note_packed(&mut self, packed: &Packed, source: Source) -> io::Result<()> {
        let mut lines = Vec::new();
        if let Source::Attempt(_, ticket) = source {
            lines.push(Line::MadeHere(ticket));
        }
        for (path, entry) in &packed.index.entries {
            let stat = packed.selection.get(path);
            let is_as_known = self.known.get(path).is_some_and(|known| {
                let is_same = known.content.as_ref() == Some(&entry.content) && !known.is_suspect;
                is_same && stat.is_none_or(|stat| known.is_unchanged(stat))
            });
            if !is_as_known {
                let stamp = stat.map(|stat| stat.stamp).unwrap_or_default();
                let known = KnownFile {
                    content: Some(entry.content.clone()),
                    source,
                    stamp,
                    is_made: true,
                    is_suspect: false,
                };
                lines.push(Line::Known(path.clone(), Some(known)));
            }
        }
        self.commit(lines)
    }

    fn path(&self) -> PathBuf {
        self.folder.join("shared")
    }

    fn apply(&mut self, line: Line) {
        match line {
            Line::Boot(boot) => {
                self.boot = Some(boot);
                self.made_here.clear();
                for known in self.known.values_mut() {
                    known.is_suspect = true;
                }
            }
            Line::Known(path, known) => {
                self.revision += 1;
                match known {
                    Some(known) => self.known.insert(path, known),
                    None => self.known.remove(&path),
                };
            }
            Line::MadeHere(ticket) => {
                self.made_here.insert(ticket);
            }
            Line::Claim(path, claim) => {
                self.claims.insert(path, (claim, self.claim_count));
                self.claim_count += 1;
            }
        }
    }
}
