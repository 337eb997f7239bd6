//! Works out which files an attempt gets from its inputs, and fetches them. The winning versions are known before any
//! content is fetched.

use super::store::Origin;
use super::stored::{Opened, Stored};
use super::{Files, blocking};
use anyhow::{Context, anyhow};
use finback_core::{Input, RunId};
use finback_files::{
    Content, Index, Layer, Provenance, RelPath, Resolution, ResolveError, Stamp, Tree, Winner,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

/// So many chains side by side each build on their last resolution.
const RESOLUTIONS_KEPT: usize = 4;
const INDEXES_FETCHED_AT_ONCE: usize = 8;

/// The inputs of a run's latest attempts, the latest first. The next mostly has the same, or a few others.
#[derive(Clone, Default)]
pub struct RecentResolutions(VecDeque<Arc<Resolved>>);

impl RecentResolutions {
    pub fn keep(&mut self, resolved: &Arc<Resolved>) {
        self.0.retain(|earlier| {
            earlier.common_start(&resolved.inputs, &resolved.are_in_place) < earlier.inputs.len()
        });
        self.0.push_front(resolved.clone());
        self.0.truncate(RESOLUTIONS_KEPT);
    }
}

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
    /// Finds the winning version of each path. It works out only what differs from the most alike of the recent ones.
    pub(super) async fn resolve(
        &self,
        run: RunId,
        inputs: Arc<[Input]>,
        are_in_place: Vec<bool>,
        recent: RecentResolutions,
    ) -> anyhow::Result<Arc<Resolved>> {
        let alike =
            recent.0.into_iter().rev().map(|earlier| (earlier.common_start(&inputs, &are_in_place), earlier));
        let (shared, earlier) = alike.max_by_key(|&(shared, _)| shared).unzip();
        let shared = shared.unwrap_or(0);
        if let Some(same) = earlier.clone().filter(|it| it.inputs.len() == shared && inputs.len() == shared) {
            return Ok(same);
        }
        let mut indexes =
            earlier.as_ref().map_or_else(Vec::new, |earlier| earlier.indexes[..shared].to_vec());
        let fetch_index = async |position: usize| {
            let input = &inputs[position];
            let index = self.store.index(&self.client, Origin::of(input, run)).await;
            index.with_context(|| format!("those of {}", describe(input)))
        };
        let fetched = stream::iter(shared..inputs.len()).map(fetch_index).buffered(INDEXES_FETCHED_AT_ONCE);
        indexes.extend(fetched.try_collect::<Vec<_>>().await?);
        blocking(move || {
            let layer = |position: usize| Layer {
                index: &indexes[position],
                above: inputs[position].directly_above(position as u32),
                is_in_place: are_in_place[position],
            };
            let layers: Vec<_> = (0..inputs.len()).map(layer).collect();
            let winners = match earlier {
                Some(earlier) => {
                    let dropped: Vec<_> = earlier.indexes[shared..].iter().map(|index| &**index).collect();
                    finback_files::resolve_anew(&layers, &earlier.winners, shared, &dropped)
                }
                None => finback_files::resolve(&layers),
            };
            let winners = winners.map_err(|error| explain(error, &inputs))?;
            let generation =
                indexes.iter().map(|index| index.generation).max().unwrap_or(0).saturating_add(1);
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
    /// The provenance that the attempt's archive gives to a winner that the attempt has left untouched.
    pub fn provenance_of(&self, winner: &Winner) -> Provenance {
        match self.inputs[winner.layer as usize].maker {
            None if winner.generation == 0 => Provenance::Shipped,
            _ => Provenance::Copied { generation: winner.generation },
        }
    }

    /// The paths for which a folder with the other's files is not right.
    pub fn differences(&self, other: &Self) -> BTreeSet<RelPath> {
        let mut paths = BTreeSet::new();
        if std::ptr::eq(self, other) {
            return paths;
        }
        let mut others = other.winners.iter().peekable();
        for (path, winner) in &self.winners {
            while let Some((dropped, _)) = others.next_if(|&(other_path, _)| other_path < path) {
                paths.insert(dropped.clone());
            }
            let is_same = others.next_if(|&(other_path, _)| other_path == path).is_some_and(|(_, before)| {
                let is_same_version = before.content == winner.content && before.history == winner.history;
                is_same_version && other.provenance_of(before) == self.provenance_of(winner)
            });
            if !is_same {
                paths.insert(path.clone());
            }
        }
        paths.extend(others.map(|(dropped, _)| dropped.clone()));
        paths
    }

    /// How many inputs this shares with those, at their start.
    fn common_start(&self, inputs: &[Input], are_in_place: &[bool]) -> usize {
        let shared = Input::common_start(&self.inputs, inputs);
        self.are_in_place[..shared].iter().zip(are_in_place).take_while(|(one, other)| one == other).count()
    }
}

impl FetchedFile {
    /// Writes the content at `path`, which must not exist yet.
    pub fn write(&self, tree: &Tree, path: &RelPath) -> anyhow::Result<Stamp> {
        let written = match &self.source {
            Some((stored, offset)) => {
                match stored.open_at(*offset).context("cannot read the worker's copy")? {
                    Opened::File(mut file) => tree.create(path, &self.content, &mut file),
                    Opened::Memory(mut bytes) => tree.create(path, &self.content, &mut bytes),
                }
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
