//! Packing an attempt's artifacts, and bringing them to the master.

use super::Files;
use super::archive::Archive;
use super::stored::Stored;
use crate::core::Collected;
use anyhow::Context;
use finback_core::{Blob, RunId};
use finback_files::{Entry, Index, Owner, Packer, Pattern, RelPath, Stat, Tree, as_user, select_artifacts};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub type Selection = BTreeMap<RelPath, Stat>;

pub struct Packed {
    pub blob: Blob,
    pub index: Arc<Index>,
    /// The state of each path when it was packed.
    pub selection: Selection,
    archive: Archive,
}

/// The folder from which artifacts are packed.
pub struct Source<'a> {
    pub root: &'a Path,
    pub owner: Option<&'a Owner>,
    /// No other task works there, so huge files can be uploaded from where they are.
    pub is_at_rest: bool,
}

impl Packed {
    pub fn needs_upload(&self) -> bool {
        !matches!(self.archive.stored, Stored::Memory(_))
    }

    /// What the attempt's report says of the archive. A small one travels with the report.
    pub fn collected(&self) -> Collected {
        let archive =
            if let Stored::Memory(bytes) = &self.archive.stored { bytes.clone() } else { Default::default() };
        Collected { artifacts: Some(self.blob), archive, ..Collected::default() }
    }
}

/// A flag that is set when this is dropped. So the packing stops when the future that waits for it is abandoned.
#[derive(Default)]
pub struct CancelOnDrop(pub Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn fault(error: &anyhow::Error) -> String {
    format!("its artifacts cannot be stored: {error:#}")
}

pub fn parse(patterns: &[String]) -> anyhow::Result<Vec<Pattern>> {
    patterns.iter().map(|pattern| Pattern::inside(pattern)).collect()
}

/// The patterns that match anything. A task that has failed may not have come to all of its files.
pub fn matching(
    mut patterns: Vec<String>,
    root: &Path,
    owner: Option<&Owner>,
) -> anyhow::Result<Vec<String>> {
    let Ok(tree) = Tree::open(root) else { return Ok(Vec::new()) };
    as_user(owner, move || {
        patterns.retain(|pattern| Pattern::inside(pattern).is_ok_and(|it| it.matches_any_in(&tree)));
        Ok(patterns)
    })
}

impl Files {
    /// Packs what the patterns match, reading only with the rights of the task's user. `amend` adds to the index what
    /// the task wrote and removed.
    pub(super) fn pack(
        &self,
        Source { root, owner, is_at_rest }: Source,
        patterns: &[Pattern],
        given: &[RelPath],
        is_cancelled: &AtomicBool,
        amend: impl FnOnce(&mut BTreeMap<RelPath, Entry>, &Selection) + Send,
    ) -> anyhow::Result<Packed> {
        let tree = Tree::open(root).with_context(|| format!("it left nothing in {}", root.display()))?;
        // Another user could not make the file if the archive outgrew the memory.
        let mut draft = if owner.is_some() { self.drafts.archive()? } else { self.drafts.small_archive() };
        let output = &mut draft;
        let (index, selection) = as_user(owner, move || {
            let mut selection = select_artifacts(&tree, patterns, given)?;
            let mut packer = Packer::new(output, is_cancelled);
            packer.may_leave_holes = is_at_rest;
            packer.add_artifacts(&tree, &mut selection)?;
            amend(&mut packer.entries, &selection);
            Ok((packer.finish()?, selection))
        })?;
        Ok(Packed { blob: draft.blob(), index: Arc::new(index), selection, archive: draft.into() })
    }

    /// Uploads the archive, unless it is small. The worker keeps it too, for dependent tasks that run here, or of one
    /// with holes the small files at its start.
    pub(super) async fn upload(&self, packed: &Packed, run: RunId) -> anyhow::Result<()> {
        if packed.needs_upload() {
            self.client.upload(packed.blob, &packed.archive).await?;
        }
        let Packed { blob, index, archive, .. } = packed;
        let kept = if archive.has_holes() { index.head.id } else { blob.id };
        self.store.keep_made(blob.id, index.clone(), kept, archive.stored.clone(), run);
        Ok(())
    }
}
