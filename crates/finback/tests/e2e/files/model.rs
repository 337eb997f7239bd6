//! Random workflows, with the files that each of their tasks must find. The model knows nothing of workers or archives.

use std::collections::{BTreeMap, BTreeSet};

pub const SHIPPED: [&str; 2] = ["out/shipped", "tool"];
const WRITABLE: [&str; 7] = ["a", "out/a", "out/b", "out/deep/c", "out/large", "out/shipped", "tool"];
const DECLARABLE: [&str; 4] = ["a", "out", "out", "tool"];

/// Each file's first line.
pub type Folder = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    /// Its first attempt spoils its folder, and fails.
    Retried,
    /// It has the items `x` and `y`, each of which makes a file of its own.
    Items,
    /// It runs as the only task of a called workflow.
    Called,
}

pub enum Fate {
    Finds(Folder),
    /// The pairs of tasks that disagree, each with a path.
    Conflict(Vec<(usize, usize, String)>),
    Skipped,
}

pub struct Task {
    pub form: Form,
    pub needs: Vec<usize>,
    pub chosen: Option<Vec<usize>>,
    pub declared: BTreeSet<&'static str>,
    /// It writes its name into these, or removes them, whether it declares them or not.
    pub writes: BTreeSet<String>,
    pub removes: BTreeSet<String>,
    pub fate: Fate,
    above: BTreeSet<usize>,
    /// One more than the highest among the writers of what its sources pass on.
    generation: usize,
    versions: Versions,
}

/// For each path its first line, or `None` for a removal, and the task whose doing that is.
type Versions = BTreeMap<String, (Option<String>, usize)>;

impl Task {
    pub fn has_artifacts(&self) -> bool {
        !self.declared.is_empty() || self.form == Form::Items
    }
}

pub fn generate(seed: u64, count: usize) -> Vec<Task> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut tasks: Vec<Task> = Vec::new();
    for number in 0..count {
        let mut needs: Vec<_> = (0..number).filter(|_| dice.usize(..number.max(2)) < 2).collect();
        // Most graphs would soon be all skipped otherwise.
        needs.retain(|&need| matches!(tasks[need].fate, Fate::Finds(_)) || dice.u8(..8) == 0);
        let above: BTreeSet<_> =
            needs.iter().flat_map(|&need| &tasks[need].above).chain(&needs).copied().collect();
        let makers: Vec<_> = above.iter().copied().filter(|&it| tasks[it].has_artifacts()).collect();
        let form =
            *dice.choice(&[Form::Plain, Form::Plain, Form::Retried, Form::Items, Form::Called]).unwrap();
        let chosen = match (dice.u8(..5), form) {
            (0 | 1, _) => Some(makers.iter().copied().filter(|_| dice.bool()).collect()),
            (_, Form::Called) => Some(makers.clone()),
            _ => None,
        };
        let sources = chosen.as_ref().unwrap_or(&makers);
        let (fate, inherited) = if needs.iter().all(|&need| matches!(tasks[need].fate, Fate::Finds(_))) {
            fate_of(&tasks, sources)
        } else {
            (Fate::Skipped, Versions::new())
        };
        let passed_on = sources.iter().flat_map(|&source| tasks[source].versions.values());
        let generation = 1 + passed_on.map(|&(_, writer)| tasks[writer].generation).max().unwrap_or(0);
        let mut declared: BTreeSet<_> =
            DECLARABLE.into_iter().filter(|_| form != Form::Items && dice.u8(..3) == 0).collect();
        if form != Form::Items && (number == 0 || form == Form::Called) {
            declared.insert("out");
        }
        let (writes, removes, versions) = Default::default();
        let mut task =
            Task { form, needs, chosen, declared, writes, removes, fate, above, generation, versions };
        work(&mut task, number, &inherited, &mut dice);
        tasks.push(task);
    }
    tasks
}

fn work(task: &mut Task, number: usize, inherited: &Versions, dice: &mut fastrand::Rng) {
    let Fate::Finds(given) = &task.fate else { return };
    for path in WRITABLE.into_iter().map(str::to_owned).chain([format!("out/own{number}")]) {
        // An artifact must exist.
        let is_needed = task.declared.contains(path.as_str());
        if dice.u8(..6) == 0 || path.starts_with("out/own") || (is_needed && !given.contains_key(&path)) {
            task.writes.insert(path);
        }
    }
    for path in
        given.keys().filter(|path| !task.writes.contains(*path) && !task.declared.contains(path.as_str()))
    {
        if dice.u8(..8) == 0 {
            task.removes.insert(path.clone());
        }
    }
    for path in given.keys().chain(&task.writes) {
        if task.declared.contains(path.split('/').next().unwrap()) {
            let version = match (task.writes.contains(path), task.removes.contains(path)) {
                (true, _) => (Some(format!("t{number}")), number),
                (_, true) => (None, number),
                _ if inherited.contains_key(path) => inherited[path].clone(),
                // It came with the workflow's files.
                _ => continue,
            };
            task.versions.insert(path.clone(), version);
        }
    }
    for item in ["x", "y"].into_iter().filter(|_| task.form == Form::Items) {
        task.versions.insert(format!("out/item{number}{item}"), (Some(item.into()), number));
    }
}

/// Also returns the winning artifacts.
fn fate_of(tasks: &[Task], sources: &[usize]) -> (Fate, Versions) {
    let mut folder: Folder = SHIPPED.into_iter().map(|path| (path.into(), "shipped".into())).collect();
    let mut winners = Versions::new();
    let mut conflicts = Vec::new();
    let paths: BTreeSet<_> = sources.iter().flat_map(|&source| tasks[source].versions.keys()).collect();
    for path in paths {
        let value = |task: usize| tasks[task].versions[path].0.as_ref();
        let last = contenders(tasks, sources, path);
        for &first in &last {
            conflicts.extend(
                last.iter().filter(|&&it| value(it) != value(first)).map(|&it| (first, it, path.clone())),
            );
            winners.insert(path.clone(), tasks[first].versions[path].clone());
            match value(first) {
                Some(value) => folder.insert(path.clone(), value.clone()),
                None => folder.remove(path),
            };
        }
    }
    (if conflicts.is_empty() { Fate::Finds(folder) } else { Fate::Conflict(conflicts) }, winners)
}

/// The last sources to have written or removed the path. An untouched copy counts only if its writer is no source,
/// and came after all of those.
fn contenders(tasks: &[Task], sources: &[usize], path: &str) -> Vec<usize> {
    let writer = |task: usize| tasks[task].versions[path].1;
    let generation = |task: usize| tasks[writer(task)].generation;
    let lowest = |among: Vec<usize>| -> Vec<usize> {
        let is_last = |task: &usize| !among.iter().any(|&other| tasks[other].above.contains(task));
        among.iter().copied().filter(is_last).collect()
    };
    let holders = sources.iter().copied().filter(|&it| tasks[it].versions.contains_key(path));
    let (doers, mut copiers): (Vec<_>, Vec<_>) = holders.partition(|&it| writer(it) == it);
    let doers = lowest(doers);
    copiers.retain(|&it| !sources.contains(&writer(it)));
    for &doer in &doers {
        copiers.retain(|&it| tasks[it].above.contains(&doer) && generation(it) > generation(doer));
    }
    let latest = copiers.iter().map(|&it| generation(it)).max();
    copiers.retain(|&it| Some(generation(it)) == latest);
    if copiers.is_empty() { doers } else { lowest(copiers) }
}
