//! Which version of each path an attempt gets. This is a pure function of its inputs and the order among them.
//!
//! - An input has a *version* of each path that it holds or has removed. A file or a link also removes whatever
//!   would be inside it.
//! - A version beats those above it. The versions that are left must agree.
//! - An untouched part of the workflow's `files` is no version.
//! - An untouched copy of an artifact stands in for a writer that is not among the inputs. It beats a written
//!   version that is above it and of an earlier generation. It loses to a version below it, and to one that has
//!   replaced its content. With any other it must agree.
//! - Where the provenance is unknown, what is just as the inputs above it have it is no version.
//! - A folder stays as long as any input that is left has it, or has something in it.

use crate::{Content, Entry, History, Index, Provenance, RelPath};
use finback_core::Positions;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

/// This bounds the memory that the order among all inputs takes.
const MAX_RANGES: usize = 16_000_000;
/// Resolving an entry takes about as long as looking for so many paths in an index.
const MAX_LOOKUPS_PER_ENTRY: usize = 16;

/// One input of an attempt.
pub struct Layer<'a> {
    pub index: &'a Index,
    /// The layers directly above this one, which come earlier in the list.
    pub above: Positions,
    /// The layer was packed from the shared folder that is being staged, so it may hold snapshots of other tasks'
    /// unfinished work. Such layers are never in conflict with each other here, since their tasks were checked when
    /// they ended.
    pub is_in_place: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Winner {
    pub content: Content,
    /// The layer whose version this is.
    pub layer: u32,
    pub is_written: bool,
    /// The highest generation among the versions that have this content.
    pub generation: u32,
    pub history: History,
    /// The last layer that holds this content. Taking files from there keeps the archives to fetch few.
    pub source: u32,
}

/// The winning version of each path, including the paths that are removed.
pub type Resolution = BTreeMap<RelPath, Winner>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ResolveError {
    #[error("two inputs, of which neither is above the other, differ in {path}")]
    Conflict { path: RelPath, layers: [u32; 2] },
    #[error("the order among its inputs is too tangled; choose some with `artifacts_from`")]
    TooTangled,
}

#[derive(Clone, Copy)]
struct Version<'a> {
    layer: u32,
    content: &'a Content,
    provenance: Provenance,
    history: &'a History,
}

/// For each layer, all the layers above it.
struct Order(Vec<Rc<Positions>>);

pub fn resolve(layers: &[Layer]) -> Result<Resolution, ResolveError> {
    let entries =
        (0..).zip(layers).flat_map(|(layer, it)| it.index.entries.iter().map(move |entry| (layer, entry)));
    resolve_versions(entries.filter_map(version).collect(), layers)
}

/// Gives what [`resolve`] would, from the resolution of other layers. Those had the first `shared` of these, and then the
/// indexes in `dropped`.
pub fn resolve_anew(
    layers: &[Layer],
    earlier: &Resolution,
    shared: usize,
    dropped: &[&Index],
) -> Result<Resolution, ResolveError> {
    let differing = layers[shared..].iter().map(|layer| layer.index).chain(dropped.iter().copied());
    let all_entries: usize = layers.iter().map(|layer| layer.index.entries.len()).sum();
    let entries: Vec<_> = differing.flat_map(|index| &index.entries).collect();
    if entries.len() > all_entries / 2 {
        return resolve(layers);
    }
    let mut paths: BTreeSet<_> = entries.iter().map(|&(path, _)| path.clone()).collect();
    paths.extend(entries.iter().flat_map(|(path, _)| path.ancestors()));
    if paths.len() * layers.len() > MAX_LOOKUPS_PER_ENTRY * all_entries {
        return resolve(layers);
    }
    let mut versions = Vec::new();
    for (layer, Layer { index, .. }) in (0..).zip(layers) {
        let found = paths.iter().filter_map(|path| index.entries.get_key_value(path));
        versions.extend(found.filter_map(|entry| version((layer, entry))));
    }

    // Other paths are affected only if a folder has been removed, or has been something else.
    let contents = || {
        let own = entries.iter().map(|&(path, entry)| (path, &entry.content));
        own.chain(versions.iter().map(|&(path, version)| (path, version.content)))
    };
    let folders: HashSet<_> =
        contents().filter(|(_, content)| **content == Content::Folder).map(|(path, _)| path).collect();
    if contents().any(|(path, content)| *content != Content::Folder && folders.contains(path)) {
        return resolve(layers);
    }

    let mut resolution = earlier.clone();
    for path in &paths {
        resolution.remove(path);
    }
    resolution.extend(resolve_versions(versions, layers)?);
    Ok(resolution)
}

fn version<'a>(
    (layer, (path, entry)): (u32, (&'a RelPath, &'a Entry)),
) -> Option<(&'a RelPath, Version<'a>)> {
    let Entry { content, provenance, history, .. } = entry;
    (*provenance != Provenance::Shipped)
        .then_some((path, Version { layer, content, provenance: *provenance, history }))
}

/// `all` is in the order of the layers, and has the folders around each of its paths.
fn resolve_versions(mut all: Vec<(&RelPath, Version)>, layers: &[Layer]) -> Result<Resolution, ResolveError> {
    // The sort is stable, so each path's versions stay in the order of their layers.
    all.sort_by_key(|&(path, _)| path);

    let mut order = None;
    let mut resolution = Resolution::new();
    // For a path that is a folder in some layers, the layers in which it or a folder around it is a file.
    let mut blockers: HashMap<&[u8], Vec<Version>> = HashMap::new();
    for group in all.chunk_by(|(first, _), (second, _)| first == second) {
        let (path, _) = group[0];
        let (parent, _) = path.split();
        let mut versions: Vec<_> = group.iter().map(|&(_, version)| version).collect();
        let inherited = blockers.get(parent).cloned().unwrap_or_default();
        if versions.iter().any(|version| *version.content == Content::Folder) {
            let files =
                versions.iter().filter(|it| matches!(it.content, Content::File { .. } | Content::Link(_)));
            let removals = files.map(|&version| Version { content: &Content::Removed, ..version });
            let blocking: Vec<_> = removals.chain(inherited.iter().copied()).collect();
            if !blocking.is_empty() {
                blockers.insert(path.bytes(), blocking);
            }
        }
        if !inherited.is_empty() {
            versions.extend(inherited);
            versions.sort_by_key(|version| version.layer);
            versions.dedup_by_key(|version| version.layer);
        }

        let winner = if versions.iter().all(|version| version.content == versions[0].content) {
            versions.iter().rfind(|version| version.provenance.is_written()).copied().unwrap_or(versions[0])
        } else {
            let order = match &mut order {
                Some(order) => order,
                unknown => unknown.insert(Order::new(layers)?),
            };
            choose(&contenders(&versions, order), layers)
                .map_err(|layers| ResolveError::Conflict { path: path.clone(), layers })?
        };
        let Version { layer, content, provenance, history } = winner;
        let equals = || versions.iter().filter(|version| version.content == content);
        let source = equals().next_back().map_or(layer, |version| version.layer);
        let generation = equals().map(|version| version.provenance.generation()).max().unwrap_or(0);
        if *content == Content::Removed || keep_folders_of(path, &mut resolution) {
            let is_written = provenance.is_written();
            resolution.insert(
                path.clone(),
                Winner {
                    content: content.clone(),
                    layer,
                    is_written,
                    generation,
                    history: history.clone(),
                    source,
                },
            );
        }
    }
    Ok(resolution)
}

/// Returns the versions that no other beats, in the order of their layers.
fn contenders<'a>(versions: &[Version<'a>], order: &Order) -> Vec<Version<'a>> {
    let (mut copies, originals): (Vec<Version>, Vec<Version>) =
        versions.iter().partition(|version| version.provenance.is_copied());
    let mut contenders = lowest_originals(&originals, order);

    let generation = |version: &Version| version.provenance.generation();
    let is_copy_of = |copy: &Version, original: &Version| {
        copy.content == original.content && generation(copy) == generation(original)
    };
    copies.retain(|copy| !originals.iter().any(|original| is_copy_of(copy, original)));

    // Folders merge, so the copy of a folder conflicts with nothing.
    let is_replaced = |copy: &Version| {
        let replaces =
            |later: &Version| generation(later) > generation(copy) && later.history.contains(copy.content);
        *copy.content == Content::Folder || versions.iter().any(replaces)
    };
    let beats = |copy: &Version, original: &Version| {
        if original.provenance.is_written() {
            order.is_above(original.layer, copy.layer) && generation(copy) > generation(original)
        } else {
            !order.is_above(copy.layer, original.layer)
        }
    };
    let (mut stand_ins, mut others): (Vec<Version>, Vec<Version>) =
        copies.iter().partition(|copy| contenders.iter().all(|original| beats(copy, original)));
    let latest = stand_ins.iter().map(generation).max();
    others.extend(stand_ins.extract_if(.., |copy| Some(generation(copy)) != latest));

    contenders.retain(|original| !stand_ins.iter().any(|copy| order.is_above(original.layer, copy.layer)));
    contenders.extend(order.lowest(stand_ins.into_iter()));
    others.retain(|copy| {
        !is_replaced(copy) && !contenders.iter().any(|it| order.is_above(copy.layer, it.layer))
    });
    contenders.extend(others);
    contenders.sort_by_key(|version| version.layer);
    contenders
}

/// Among versions that are not known to be copies, returns those that no other beats.
fn lowest_originals<'a>(versions: &[Version<'a>], order: &Order) -> Vec<Version<'a>> {
    let mut counted: Vec<Version> = Vec::new();
    let mut lowest: Vec<Version> = Vec::new();
    for &version in versions {
        let is_above = |other: &Version| order.is_above(other.layer, version.layer);
        if !version.provenance.is_written() {
            let given = if lowest.iter().all(is_above) {
                lowest.clone()
            } else {
                order.lowest(counted.iter().copied().filter(is_above))
            };
            if !given.is_empty() && given.iter().all(|other| other.content == version.content) {
                continue;
            }
        }
        lowest.retain(|other| !is_above(other));
        lowest.push(version);
        counted.push(version);
    }
    lowest
}

/// Picks the winner, or fails with two layers that disagree. There is always a contender, since a version loses only to
/// another.
fn choose<'a>(contenders: &[Version<'a>], layers: &[Layer]) -> Result<Version<'a>, [u32; 2]> {
    let has_folder = contenders.iter().any(|version| *version.content == Content::Folder);
    let mut contenders = contenders.to_vec();
    contenders.retain(|version| !has_folder || *version.content != Content::Removed);
    let last = contenders[contenders.len() - 1];
    let winner = contenders.iter().rfind(|version| version.provenance.is_written()).copied().unwrap_or(last);
    let are_in_place = contenders.iter().all(|version| layers[version.layer as usize].is_in_place);
    match contenders.iter().find(|version| version.content != winner.content) {
        Some(other) if !are_in_place => Err([other.layer.min(winner.layer), other.layer.max(winner.layer)]),
        _ => Ok(winner),
    }
}

/// Brings back the removed folders that the path is in. Returns false if a file has taken the place of one.
fn keep_folders_of(path: &RelPath, resolution: &mut Resolution) -> bool {
    let mut removed = Vec::new();
    for folder in path.ancestors() {
        match resolution.get(&folder).map(|winner| &winner.content) {
            Some(Content::Folder) => break,
            Some(Content::Removed) => removed.push(folder),
            _ => return false,
        }
    }
    for folder in removed {
        if let Some(winner) = resolution.get_mut(&folder) {
            winner.content = Content::Folder;
        }
    }
    true
}

impl Order {
    fn new(layers: &[Layer]) -> Result<Self, ResolveError> {
        let mut all_above: Vec<Rc<Positions>> = Vec::with_capacity(layers.len());
        // The items of a task have the same layers above them, and share one set.
        let mut known: HashMap<&Positions, Rc<Positions>> = HashMap::new();
        let mut range_count = 0;
        for (position, layer) in (0..).zip(layers) {
            let closure = known.entry(&layer.above).or_insert_with(|| {
                let direct = || layer.above.ranges().map(|range| range.start..range.end.min(position));
                let mut further: Vec<_> =
                    direct().flatten().map(|above| &all_above[above as usize]).collect();
                further.dedup_by(|a, b| Rc::ptr_eq(a, b));
                let closure: Positions =
                    direct().chain(further.iter().flat_map(|set| set.ranges())).collect();
                range_count += closure.ranges().len();
                Rc::new(closure)
            });
            all_above.push(closure.clone());
            if range_count > MAX_RANGES {
                return Err(ResolveError::TooTangled);
            }
        }
        Ok(Self(all_above))
    }

    fn is_above(&self, upper: u32, lower: u32) -> bool {
        self.0[lower as usize].contains(upper)
    }

    /// Returns the versions that are above none of the others.
    fn lowest<'a>(&self, versions: impl DoubleEndedIterator<Item = Version<'a>>) -> Vec<Version<'a>> {
        let mut lowest: Vec<Version> = Vec::new();
        for version in versions.rev() {
            if !lowest.iter().any(|other| self.is_above(version.layer, other.layer)) {
                lowest.push(version);
            }
        }
        lowest
    }
}
