//! Works out which files an attempt gets from its inputs, and fetches them. The winning versions are known before any
//! content is fetched.

use super::store::{Origin, Stored};
use super::{Files, blocking};
use anyhow::{Context, anyhow};
use finback_core::{Input, RunId};
use finback_files::{Content, Index, Layer, Provenance, RelPath, Resolution, ResolveError, Stamp, Tree};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::sync::Arc;

pub struct Resolved {
    pub inputs: Arc<[Input]>,
    /// For each input, whether it was packed from the shared folder that is being staged.
    pub are_in_place: Vec<bool>,
    pub winners: Resolution,
    /// The generation of the files that an attempt with these inputs writes.
    pub generation: u32,
    indexes: Vec<Arc<Index>>,
}

/// A path whose content is on this worker, ready to be written.
pub struct FetchedFile {
    pub path: RelPath,
    pub content: Content,
    /// The stored piece that holds the file's bytes, and where they start in it. It is `None` if there are no bytes.
    source: Option<(Stored, u64)>,
}

impl Files {
    /// Finds the winning version of each path. If `recent` is for the same inputs, it is returned instead.
    pub(super) async fn resolve(
        &self,
        run: RunId,
        inputs: Arc<[Input]>,
        are_in_place: Vec<bool>,
        recent: Option<Arc<Resolved>>,
    ) -> anyhow::Result<Arc<Resolved>> {
        if let Some(recent) = recent.filter(|it| it.inputs == inputs && it.are_in_place == are_in_place) {
            return Ok(recent);
        }
        let mut indexes = Vec::with_capacity(inputs.len());
        for input in inputs.iter() {
            let index = self.store.index(&self.client, Origin::of(input, run)).await;
            indexes.push(index.with_context(|| format!("those of {}", describe(input)))?);
        }
        blocking(move || {
            let layer = |position: usize| Layer {
                index: &indexes[position],
                above: inputs[position].directly_above(position as u32),
                is_in_place: are_in_place[position],
            };
            let layers: Vec<_> = (0..inputs.len()).map(layer).collect();
            let winners = finback_files::resolve(&layers).map_err(|error| explain(error, &inputs))?;
            let generation =
                indexes.iter().map(|index| index.generation()).max().unwrap_or(0).saturating_add(1);
            Ok(Arc::new(Resolved { inputs, are_in_place, winners, generation, indexes }))
        })
        .await
    }

    /// Fetches the pieces that hold these paths, unless the worker has them already.
    pub(super) async fn fetch(
        &self,
        run: RunId,
        resolved: &Resolved,
        paths: Vec<RelPath>,
    ) -> anyhow::Result<Vec<FetchedFile>> {
        let mut pieces = HashMap::new();
        let mut fetched_files = Vec::with_capacity(paths.len());
        for path in paths {
            let winner = &resolved.winners[&path];
            let input = &resolved.inputs[winner.source as usize];
            let index = &resolved.indexes[winner.source as usize];
            let entry = index.entries.get(&path).filter(|entry| entry.content == winner.content);
            let mut source = None;
            if let Some(entry) = entry
                && let Some(piece) = index.piece_of(entry)
            {
                let stored = match pieces.get(&piece.blob.id) {
                    Some(stored) => Stored::clone(stored),
                    None => {
                        let fetched = self.store.piece(&self.client, Origin::of(input, run), piece).await;
                        fetched.with_context(|| format!("those of {}", describe(input)))?
                    }
                };
                pieces.insert(piece.blob.id, stored.clone());
                source = Some((stored, entry.offset - piece.offset));
            }
            fetched_files.push(FetchedFile { path, content: winner.content.clone(), source });
        }
        Ok(fetched_files)
    }
}

impl Resolved {
    /// The provenance that the attempt's archive gives to a path that the attempt was given and left untouched.
    pub fn provenance_of(&self, path: &RelPath) -> Provenance {
        let Some(winner) = self.winners.get(path) else { return Provenance::Copied { generation: 0 } };
        match self.inputs[winner.layer as usize].maker {
            None if winner.generation == 0 => Provenance::Shipped,
            _ => Provenance::Copied { generation: winner.generation },
        }
    }
}

impl FetchedFile {
    /// Writes the content at `path`, which must not exist yet.
    pub fn write(&self, tree: &Tree, path: &RelPath) -> anyhow::Result<Stamp> {
        let written = match &self.source {
            Some((stored, offset)) => {
                let mut source = File::open(stored.path()).context("cannot read the worker's copy")?;
                source.seek(SeekFrom::Start(*offset))?;
                tree.create(path, &self.content, &mut source)
            }
            None => tree.create(path, &self.content, &mut io::empty()),
        };
        written.with_context(|| format!("cannot write `{}`", self.path))
    }
}

fn describe(input: &Input) -> String {
    match input.maker {
        None => "the workflow".into(),
        Some(_) if input.name.is_empty() => "an earlier task".into(),
        Some(_) => format!("`{}`", input.name),
    }
}

fn explain(error: ResolveError, inputs: &[Input]) -> anyhow::Error {
    let ResolveError::Conflict { path, layers } = error else { return error.into() };
    let [first, second] = layers.map(|layer| describe(&inputs[layer as usize]));
    anyhow!(
        "{first} and {second} pass on different versions of `{path}`, and neither is above the other; give the \
         files different paths, make one task need the other, or choose with `artifacts_from`, naming the tasks that \
         wrote it"
    )
}
