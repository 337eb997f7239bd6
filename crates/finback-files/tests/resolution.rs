//! The rule for which version of a path wins, against a plain model.

#![allow(clippy::unwrap_used)]

use finback_files::Provenance::{self, Copied, Shipped, Unknown, Written};
use finback_files::{
    Content, Entry, Index, Layer, RelPath, ResolveError, hash_of, raise_folders, resolve, resolve_anew,
};
use std::collections::{BTreeMap, BTreeSet};

const FILES: [&str; 6] = ["a", "b", "out/a", "out/b", "out/deep/a", "out/deep/b"];
const DECLARED: [&str; 5] = ["a", "b", "out", "out/deep", "out/a"];
const FIRST: Provenance = Written { generation: 1 };
const SECOND: Provenance = Written { generation: 2 };
const COPY: Provenance = Copied { generation: 1 };

/// For each file, the task that wrote it. That task's number is also its content.
type Folder = BTreeMap<&'static str, u32>;

struct Task {
    above: BTreeSet<u32>,
    generation: u32,
    /// The declared paths that the task wrote, and with `None` those that it removed.
    changes: BTreeMap<&'static str, Option<u32>>,
    /// The declared paths that the task left as they were.
    copies: Folder,
    /// For each of its changes, the writers of the versions that it has replaced, the latest first.
    replaced: BTreeMap<&'static str, Vec<u32>>,
    index: Index,
}

fn file(value: u32) -> Content {
    Content::File { blob: hash_of(&value.to_be_bytes()[..]).unwrap(), is_executable: false }
}

fn index(entries: impl IntoIterator<Item = (&'static str, Content, Provenance)>) -> Index {
    let entry = |(path, content, provenance)| (RelPath::new(path).unwrap(), Entry::new(content, provenance));
    let mut entries = entries.into_iter().map(entry).collect();
    raise_folders(&mut entries);
    Index::new(hash_of(&[][..]).unwrap(), entries).unwrap()
}

fn layer<'a>(index: &'a Index, above: impl IntoIterator<Item = u32>) -> Layer<'a> {
    Layer { index, above: above.into_iter().map(|it| it..it + 1).collect(), is_in_place: false }
}

/// The model knows nothing of archives. For each file it looks at the changes that no later change follows, and at
/// copies only where `artifacts_from` has left out their writer. It fails with every pair of tasks that disagree on a
/// file.
fn model(tasks: &[Task], sources: &[u32]) -> Result<Folder, Vec<(&'static str, [u32; 2])>> {
    let task = |number: u32| &tasks[number as usize];
    let lowest = |among: Vec<u32>| -> Vec<u32> {
        let is_last = |upper: &u32| !among.iter().any(|&other| task(other).above.contains(upper));
        among.iter().copied().filter(is_last).collect()
    };
    let mut folder = Folder::new();
    let mut conflicts = Vec::new();
    for path in FILES {
        let changers =
            lowest(sources.iter().copied().filter(|&it| task(it).changes.contains_key(path)).collect());
        let generation = |copier: u32| task(task(copier).copies[path]).generation;
        let mut copiers = sources.to_vec();
        copiers.retain(|&it| task(it).copies.get(path).is_some_and(|writer| !sources.contains(writer)));
        let mut rivals = copiers.clone();
        for &changer in &changers {
            copiers
                .retain(|&it| task(it).above.contains(&changer) && generation(it) > task(changer).generation);
        }
        let latest = copiers.iter().map(|&it| generation(it)).max();
        copiers.retain(|&it| Some(generation(it)) == latest);

        // Any other copy is a rival, unless it is known to have been replaced.
        rivals.retain(|it| !copiers.contains(it));
        let mut last = if copiers.is_empty() { changers } else { lowest(copiers) };
        let has_replaced = |source: u32, writer: u32| {
            let changer = task(source).copies.get(path).copied().unwrap_or(source);
            task(changer).replaced.get(path).is_some_and(|writers| writers.contains(&writer))
        };
        rivals.retain(|&rival| !sources.iter().any(|&it| has_replaced(it, task(rival).copies[path])));
        rivals.retain(|rival| !last.iter().any(|&it| task(it).above.contains(rival)));
        last.extend(rivals);
        let value = |it: u32| task(it).copies.get(path).copied().or_else(|| task(it).changes[path]);
        for &first in &last {
            conflicts
                .extend(last.iter().filter(|&&it| value(it) != value(first)).map(|&it| (path, [first, it])));
            if let Some(value) = value(first) {
                folder.insert(path, value);
            }
        }
    }
    if conflicts.is_empty() { Ok(folder) } else { Err(conflicts) }
}

/// The next task does random things to the folder, and packs what it declares.
fn work(
    dice: &mut fastrand::Rng,
    tasks: &[Task],
    above: BTreeSet<u32>,
    generation: u32,
    given: &Folder,
) -> Task {
    let number = tasks.len() as u32;
    let declared: Vec<_> = DECLARED.into_iter().filter(|_| dice.u8(..3) == 0).collect();
    let mut changes = BTreeMap::new();
    let mut copies = Folder::new();
    let mut entries = Vec::new();
    for path in FILES.into_iter().filter(|path| declared.iter().any(|start| path.starts_with(start))) {
        match (dice.u8(..8), given.get(path)) {
            (0 | 1, _) => {
                changes.insert(path, Some(number));
                entries.push((path, file(number), Written { generation }));
            }
            (2, Some(_)) => {
                changes.insert(path, None);
                entries.push((path, Content::Removed, Written { generation }));
            }
            (_, Some(&writer)) => {
                copies.insert(path, writer);
                entries.push((path, file(writer), Copied { generation: tasks[writer as usize].generation }));
            }
            (_, None) => {}
        }
    }
    let earlier = |writer: u32, path| tasks[writer as usize].replaced.get(path).cloned().unwrap_or_default();
    let mut replaced = BTreeMap::new();
    let mut index = index(entries);
    for (&path, &writer) in given {
        let key = RelPath::new(path).unwrap();
        let Some(entry) = index.entries.get_mut(&key) else { continue };
        entry.history = tasks[writer as usize].index.entries[&key].history.clone();
        if changes.contains_key(path) {
            entry.history = entry.history.after(&file(writer));
            replaced.insert(path, [vec![writer], earlier(writer, path)].concat());
        }
    }
    Task { above, generation, changes, copies, replaced, index }
}

#[test]
fn random_graphs_resolve_as_the_model_says() {
    let mut folders = 0;
    let mut conflicts = 0;
    for seed in 0..1000 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut tasks: Vec<Task> = Vec::new();
        for _ in 0..14 {
            let needs: Vec<u32> = (0..tasks.len() as u32).filter(|_| dice.u8(..4) == 0).collect();
            let further = needs.iter().flat_map(|&need| &tasks[need as usize].above);
            let above: BTreeSet<u32> = further.chain(&needs).copied().collect();
            let has_artifacts_from = dice.u8(..3) == 0;
            let inputs: Vec<u32> =
                above.iter().copied().filter(|_| !has_artifacts_from || dice.bool()).collect();
            let position = |task: &u32| Some(inputs.binary_search(task).ok()? as u32);
            let layer_of = |&task: &u32| {
                layer(&tasks[task as usize].index, tasks[task as usize].above.iter().filter_map(position))
            };
            let layers: Vec<_> = inputs.iter().map(layer_of).collect();
            match (resolve(&layers), model(&tasks, &inputs)) {
                (Ok(winners), Ok(folder)) => {
                    let files = winners.iter().filter(|(_, it)| matches!(it.content, Content::File { .. }));
                    let got: Vec<_> =
                        files.map(|(path, it)| (path.to_string(), it.content.clone())).collect();
                    let wanted: Vec<_> =
                        folder.iter().map(|(&path, &value)| (path.to_owned(), file(value))).collect();
                    assert_eq!(got, wanted, "seed {seed}");
                    for (path, winner) in &winners {
                        assert_eq!(
                            layers[winner.source as usize].index.entries[path].content,
                            winner.content
                        );
                    }
                    let generation = 1 + layers.iter().map(|it| it.index.generation).max().unwrap_or(0);
                    let task = work(&mut dice, &tasks, above, generation, &folder);
                    tasks.push(task);
                    folders += 1;
                }
                (Err(ResolveError::Conflict { path, layers }), Err(pairs)) => {
                    let named = layers.map(|layer| inputs[layer as usize]);
                    assert!(
                        pairs.contains(&(&path.to_string(), named)),
                        "seed {seed}: {path} {named:?} {pairs:?}"
                    );
                    conflicts += 1;
                }
                (got, wanted) => panic!("seed {seed}: got {got:?}, wanted {wanted:?}"),
            }
        }
    }
    assert!(folders > 5000 && conflicts > 500, "{folders} folders, {conflicts} conflicts");
}

fn present(layers: &[Layer]) -> Vec<String> {
    let winners = resolve(layers).unwrap().into_iter().filter(|(_, it)| it.content != Content::Removed);
    winners
        .map(|(path, it)| format!("{path}{}", if it.content == Content::Folder { "/" } else { "" }))
        .collect()
}

#[test]
fn a_file_and_a_folder_replace_each_other_or_conflict() {
    let folder = index([("p/x/y", file(1), FIRST)]);
    let plain = index([("p", file(2), FIRST)]);
    let again = index([("p/z", file(3), FIRST)]);
    assert_eq!(present(&[layer(&folder, []), layer(&plain, [0])]), ["p"]);
    assert_eq!(present(&[layer(&folder, []), layer(&plain, [0]), layer(&again, [1])]), ["p/", "p/z"]);
    let conflict = ResolveError::Conflict { path: RelPath::new("p").unwrap(), layers: [0, 1] };
    assert_eq!(resolve(&[layer(&folder, []), layer(&plain, [])]), Err(conflict));
}

#[test]
fn a_removed_folder_stays_for_what_another_task_has_put_into_it() {
    let top = index([("out/old", file(1), FIRST)]);
    let removes = index([("out", Content::Removed, FIRST), ("out/old", Content::Removed, FIRST)]);
    let adds = index([("out/old", file(1), COPY), ("out/new", file(2), FIRST)]);
    assert_eq!(present(&[layer(&top, []), layer(&removes, [0])]), [""; 0]);
    assert_eq!(present(&[layer(&top, []), layer(&removes, [0]), layer(&adds, [0])]), ["out/", "out/new"]);
}

/// An archive whose `a` holds `value`, in place of `earlier`.
fn version(value: u32, provenance: Provenance, earlier: Option<u32>) -> Index {
    let mut index = index([("a", file(value), provenance)]);
    if let (Some(entry), Some(earlier)) = (index.entries.values_mut().next(), earlier) {
        entry.history = entry.history.after(&file(earlier));
    }
    index
}

#[test]
fn a_copy_conflicts_with_a_version_that_has_not_replaced_it() {
    let copy = version(1, COPY, None);
    let conflict = Err(ResolveError::Conflict { path: RelPath::new("a").unwrap(), layers: [0, 1] });
    for provenance in [FIRST, SECOND, Copied { generation: 2 }] {
        let rival = version(2, provenance, Some(3));
        assert_eq!(resolve(&[layer(&rival, []), layer(&copy, [])]), conflict);
    }
}

#[test]
fn a_copy_beats_only_what_was_written_before_its_original() {
    let [first, old_copy] = [FIRST, COPY].map(|provenance| version(1, provenance, None));
    let [second, new_copy] =
        [SECOND, Copied { generation: 2 }].map(|provenance| version(2, provenance, Some(1)));
    for layers in [
        &[layer(&first, []), layer(&second, [0]), layer(&old_copy, [1])][..],
        &[layer(&second, []), layer(&old_copy, [0])],
        &[layer(&second, []), layer(&old_copy, [])],
        &[layer(&first, []), layer(&new_copy, [0])],
        &[layer(&new_copy, []), layer(&old_copy, [])],
    ] {
        assert_eq!(resolve(layers).unwrap()[&RelPath::new("a").unwrap()].content, file(2));
    }
}

#[test]
fn an_archive_without_provenance_passes_on_only_what_differs_from_above() {
    let [top, changed, same] = [1, 2, 1].map(|value| index([("a", file(value), Unknown)]));
    let winners = resolve(&[layer(&top, []), layer(&changed, [0]), layer(&same, [0])]).unwrap();
    assert_eq!(winners[&RelPath::new("a").unwrap()].content, file(2));
}

#[test]
fn untouched_shipped_files_are_not_passed_on() {
    let task = index([("src/old/a", file(1), Shipped), ("src/made", file(2), FIRST)]);
    assert_eq!(present(&[layer(&task, [])]), ["src/", "src/made"]);
}

#[test]
fn an_order_that_points_past_its_list_does_no_harm() {
    let [first, second] = [1, 2].map(|value| index([("a", file(value), FIRST)]));
    assert_eq!(present(&[layer(&first, [0, 7]), layer(&second, [0, 1, u32::MAX - 1])]), ["a"]);
}

#[test]
fn a_resolution_that_builds_on_another_is_what_a_new_one_would_be() {
    // With so many files that no other input touches, it is worth building on the earlier one.
    let bulk = (0..200)
        .map(|number| (RelPath::new(format!("out/deep/{number}")).unwrap(), Entry::new(file(0), FIRST)));
    let mut bulk = bulk.collect();
    raise_folders(&mut bulk);
    let bulk = Index::new(hash_of(&[][..]).unwrap(), bulk).unwrap();
    let mut compared = 0;
    for seed in 0..3000 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let indexes: Vec<_> = (0..7).map(|_| random_index(&mut dice)).collect();
        let orders: Vec<Vec<u32>> =
            (1..8).map(|position| (0..position).filter(|_| dice.u8(..4) > 0).collect()).collect();
        let layers_of = |chosen: &[usize]| {
            let others =
                chosen.iter().zip(&orders).map(|(&number, above)| layer(&indexes[number], above.clone()));
            std::iter::once(layer(&bulk, [])).chain(others).collect::<Vec<_>>()
        };
        let shared = dice.usize(..4);
        let dropped = dice.usize(..2);
        let Ok(earlier) = resolve(&layers_of(&Vec::from_iter(0..shared + dropped))) else { continue };
        let layers = layers_of(&Vec::from_iter((0..shared).chain(5..5 + dice.usize(..3))));
        let dropped = Vec::from_iter(&indexes[shared..shared + dropped]);
        assert_eq!(resolve_anew(&layers, &earlier, shared + 1, &dropped), resolve(&layers), "seed {seed}");
        compared += 1;
    }
    assert!(compared > 1500, "{compared}");
}

/// Any of a few paths may be a file, be removed, or have a file in the place of its folder.
fn random_index(dice: &mut fastrand::Rng) -> Index {
    let entry = |dice: &mut fastrand::Rng, path| {
        let content = dice.choice([file(1), file(2), Content::Removed]).unwrap();
        let provenance =
            if content == Content::Removed { FIRST } else { dice.choice([FIRST, SECOND, COPY]).unwrap() };
        (path, content, provenance)
    };
    let paths = match dice.u8(..10) {
        0 => vec!["out/deep"],
        1 => vec!["a/inside"],
        _ => FILES.into_iter().filter(|_| dice.u8(..4) == 0).collect(),
    };
    index(paths.into_iter().map(|path| entry(dice, path)))
}
