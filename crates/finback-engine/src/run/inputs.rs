//! Which files and artifacts an attempt or a called run is given, and in which folder.

use super::Run;
use crate::plan::{NodeId, Walk};
use crate::{TaskId, TaskRecord};
use finback_core::{AttemptState, Input, Positions, TaskKey, TaskState, Ticket};
use finback_wire::{Declaration, Workspace};
use finback_workflow::TaskIndex;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

/// With these three limits, the inputs fit one frame beside the rest of an assignment.
const MAX_INPUTS: usize = 50_000;
const MAX_RANGES: usize = 200_000;
const MAX_NAMES_BYTES: usize = 2 << 20;
/// The links between tasks that are followed to list the inputs of one.
const MAX_STEPS: usize = 1_000_000;
/// What one step costs, in the bytes in which a run's effort is counted.
const STEP_EFFORT: usize = 16;

/// So many chains side by side each build on their last list.
const LISTINGS_KEPT: usize = 4;

/// Whose artifacts to list.
#[derive(Debug, PartialEq)]
struct Sources {
    starts: Vec<NodeId>,
    /// Only the starts are wanted, as `artifacts_from` names them, and not all above them too.
    is_chosen: bool,
}

/// A list of inputs that is being made, with what it has cost.
#[derive(Debug, Default)]
struct Listing {
    inputs: Vec<Input>,
    /// The inputs that are above all artifacts of the run's own tasks.
    top: Arc<Positions>,
    /// For each node that is listed, the inputs that are directly above whatever is below it.
    lowest: HashMap<NodeId, Arc<Positions>>,
    ranges: usize,
    steps: usize,
}

/// The inputs of the tasks that were last dispatched, the latest first. The next task mostly has the same, or a few more.
#[derive(Debug, Default)]
pub(super) struct RecentListings(RefCell<VecDeque<RecentListing>>);

#[derive(Debug)]
struct RecentListing {
    sources: Sources,
    listing: Listing,
    inputs: Arc<[Input]>,
}

impl Listing {
    /// Adds a list that has an order of its own. Its topmost inputs come directly below `above`.
    fn append(&mut self, list: impl IntoIterator<Item = Input>, above: &Positions) {
        let start = self.inputs.len() as u32;
        for (position, mut input) in (0..).zip(list) {
            let within = input.directly_above(position);
            let above = if within.is_empty() {
                above.clone()
            } else {
                within.ranges().map(|range| start + range.start..start + range.end).collect()
            };
            self.ranges += above.ranges().len();
            input.above = Some(above).filter(|above| *above != Positions::before(start + position));
            self.inputs.push(input);
            if self.check().is_err() {
                return;
            }
        }
    }

    /// The inputs that were added since there were `start` of them.
    fn since(&self, start: usize) -> Positions {
        Positions::from_iter(Some(start as u32..self.inputs.len() as u32))
    }

    /// The inputs, with names so short that all fit.
    fn finish<T: FromIterator<Input>>(&self) -> T {
        let name_bytes = MAX_NAMES_BYTES / self.inputs.len().max(1);
        let shorten = |input: &Input| match input.name.floor_char_boundary(name_bytes) {
            end if end < input.name.len() => Input { name: input.name[..end].into(), ..input.clone() },
            _ => input.clone(),
        };
        self.inputs.iter().map(shorten).collect()
    }

    fn check(&self) -> Result<(), String> {
        if self.inputs.len() > MAX_INPUTS {
            return Err(format!(
                "it would get the artifacts of more than {MAX_INPUTS} tasks; choose some with `artifacts_from`"
            ));
        }
        if self.ranges > MAX_RANGES || self.steps > MAX_STEPS {
            return Err(format!(
                "the order among the tasks with artifacts above it is over the limit of {MAX_STEPS} links, or of \
                 {MAX_RANGES} direct ones; choose some with `artifacts_from`"
            ));
        }
        Ok(())
    }
}

impl Run {
    /// What the run that this task calls starts with.
    pub(crate) fn artifacts_for_call(&self, id: TaskId) -> Result<Vec<Input>, String> {
        match self.plan.task(id.task).flow().artifacts_from {
            Some(_) => self.exported(&self.sources_for(id.task)),
            None => Ok(Vec::new()),
        }
    }

    /// What the task that called this run passes on.
    pub(crate) fn artifacts_for_caller(&self) -> Result<Vec<Input>, String> {
        self.exported(&Sources { starts: self.plan.lineage.all_nodes(), is_chosen: false })
    }

    pub(super) fn inputs(&self, id: TaskId) -> Result<Arc<[Input]>, String> {
        let spec = &self.plan.spec;
        let sources = self.sources_for(id.task);
        let has_none = sources.starts.is_empty() && spec.files.is_none() && spec.inputs.is_empty();
        if has_none || spec.dir.is_some() {
            return Ok(Arc::default());
        }
        let mut recent = self.derived.listings.0.borrow_mut();
        if let Some(same) = recent.iter().find(|it| it.sources == sources) {
            self.effort.update(|effort| effort + STEP_EFFORT * sources.starts.len());
            return Ok(same.inputs.clone());
        }
        let listing = match self.continue_listing(&mut recent, &sources) {
            Some(listing) => listing,
            None => {
                let mut listing = Listing::default();
                let files =
                    spec.files.map(|blob| Input { blob, maker: None, name: Arc::default(), above: None });
                listing.append(files, &Positions::default());
                listing.append(spec.inputs.iter().cloned(), &listing.since(0));
                self.list(listing, &sources)?
            }
        };
        let inputs: Arc<[Input]> = listing.finish();
        self.effort.update(|effort| effort + size_of_val(&inputs[..]));
        recent.push_front(RecentListing { sources, listing, inputs: inputs.clone() });
        recent.truncate(LISTINGS_KEPT);
        Ok(inputs)
    }

    /// Takes out a recent listing with which a new one for these sources would begin, and adds the rest.
    fn continue_listing(&self, recent: &mut VecDeque<RecentListing>, sources: &Sources) -> Option<Listing> {
        let walk_beyond = |(place, earlier): (usize, &RecentListing)| {
            if sources.is_chosen || earlier.sources.is_chosen || earlier.sources.starts.is_empty() {
                return None;
            }
            let walk = self.walk(&sources.starts, |node| earlier.listing.lowest.contains_key(&node));
            walk.first_left_out.starts_with(&earlier.sources.starts).then_some((place, walk))
        };
        let (place, walk) = recent.iter().enumerate().find_map(walk_beyond)?;
        let mut listing = recent.remove(place)?.listing;
        self.add_walk(&mut listing, walk, sources).ok()?;
        Some(listing)
    }

    fn sources_for(&self, task: TaskIndex) -> Sources {
        let task = self.plan.task(task);
        let chosen = task.flow().artifacts_from.as_deref();
        Sources {
            starts: self.plan.lineage.nodes_of(chosen.unwrap_or(&task.needs)),
            is_chosen: chosen.is_some(),
        }
    }

    fn walk(&self, starts: &[NodeId], is_left_out: impl Fn(NodeId) -> bool) -> Walk {
        let walk = self.plan.lineage.walk(starts, is_left_out, MAX_STEPS);
        self.effort.update(|effort| effort + STEP_EFFORT * walk.steps);
        walk
    }

    /// `patterns` are the task's artifacts, with their expressions evaluated.
    pub(super) fn workspace(
        &self,
        id: TaskId,
        patterns: &[String],
        inputs: &[Input],
    ) -> Result<Workspace, String> {
        if self.plan.has_own_folder(inputs) {
            return Ok(Workspace::Own);
        }
        if patterns.is_empty() {
            return Ok(Workspace::Shared);
        }
        let key = |task: TaskIndex| TaskKey::of(&self.plan.task(task).name);
        let superseded: Vec<_> = self.superseded_by(id.task)?.into_iter().map(key).collect();
        self.effort.update(|effort| effort + STEP_EFFORT * superseded.len());
        Ok(Workspace::Declared(Box::new(Declaration {
            task: key(id.task),
            patterns: patterns.to_vec(),
            superseded,
            dir: self.plan.spec.dir.clone(),
        })))
    }

    /// The tasks whose files this one may declare again in a folder that they share.
    fn superseded_by(&self, task: TaskIndex) -> Result<Vec<TaskIndex>, String> {
        let lineage = &self.plan.lineage;
        let walk = self.walk(&lineage.nodes_of(&self.plan.task(task).needs), |_| false);
        self.effort.update(|effort| effort + lineage.declarers().len());
        let mut tasks: Vec<_> = walk.nodes.iter().filter_map(|&node| lineage.node(node).maker).collect();
        for &other in lineage.declarers() {
            // Its worker still knows what it declared.
            if self.is_discarded(other) {
                tasks.push(other);
            }
        }
        if walk.steps > MAX_STEPS || tasks.len() > MAX_RANGES {
            return Err(format!(
                "it shares its folder with more than the limit of {MAX_RANGES} earlier tasks that have artifacts, \
                 or of {MAX_STEPS} links among them; declare fewer artifacts"
            ));
        }
        Ok(tasks)
    }

    /// The tasks and items above this one that have succeeded, and declare artifacts.
    pub(super) fn makers_above(&self, task: TaskIndex) -> Result<Vec<TaskId>, String> {
        let lineage = &self.plan.lineage;
        let walk = self.walk(&lineage.nodes_of(&self.plan.task(task).needs), |_| false);
        if walk.steps > MAX_STEPS {
            return Err(format!("it has more than {MAX_STEPS} links above it"));
        }
        let makers = walk
            .nodes
            .iter()
            .filter_map(|&node| lineage.node(node).maker)
            .flat_map(|task| self.with_items(task));
        Ok(makers
            .filter(|&id| self.state_of(id) == TaskState::Succeeded && self.item_counts(id).is_none())
            .collect())
    }

    /// Whether the task has run before, and a rerun has taken its result away.
    fn is_discarded(&self, task: TaskIndex) -> bool {
        let has_run = |it: &TaskRecord| !it.attempts.is_empty() || it.items.is_some();
        matches!(self.state_of(task.into()), TaskState::Waiting | TaskState::Queued | TaskState::Skipped)
            && !self.has_items(task)
            && self.task_record(task.into()).is_some_and(has_run)
    }

    /// The discarded attempts whose artifacts may still lie in the folder that the run's tasks share on a worker.
    pub(super) fn discarded_attempts(&self) -> Result<Vec<Ticket>, String> {
        let mut tickets = Vec::new();
        if !self.plan.has_artifacts_in_shared_folder() || self.plan.spec.dir.is_some() {
            return Ok(tickets);
        }
        let declarers = self.plan.lineage.declarers();
        for &task in declarers.iter().filter(|&&task| self.is_discarded(task)) {
            let nodes = self.items.get(&task).into_iter().flat_map(|items| &items.nodes);
            let items = nodes.filter_map(|node| node.record.as_deref());
            for record in self.task_record(task.into()).into_iter().chain(items) {
                let successes = record.attempts.iter().filter(|it| it.state == AttemptState::Succeeded);
                tickets.extend(successes.map(|attempt| attempt.ticket));
            }
        }
        self.effort.update(|effort| effort + declarers.len() + STEP_EFFORT * tickets.len());
        if tickets.len() > MAX_RANGES {
            return Err(format!(
                "its folder holds the artifacts of more than the limit of {MAX_RANGES} discarded attempts; start a new run"
            ));
        }
        Ok(tickets)
    }

    /// Lists artifacts under keys that no task of another run has.
    fn exported(&self, sources: &Sources) -> Result<Vec<Input>, String> {
        if self.plan.spec.dir.is_some() {
            return Ok(Vec::new());
        }
        let mut inputs: Vec<_> = self.list(Listing::default(), sources)?.finish();
        for (key, _) in inputs.iter_mut().filter_map(|input| input.maker.as_mut()) {
            *key = TaskKey::of(&format!("{}\0{key}", self.record.id));
        }
        Ok(inputs)
    }

    /// Adds the artifacts of `sources` below what the listing has.
    fn list(&self, mut listing: Listing, sources: &Sources) -> Result<Listing, String> {
        // Tasks that are not chosen still give order to those that are, unless they come before them all.
        let floor = sources.starts.first().copied().filter(|_| sources.is_chosen);
        let walk = self.walk(&sources.starts, |node| Some(node) < floor);
        listing.top = Arc::new(listing.since(0));
        self.add_walk(&mut listing, walk, sources)?;
        Ok(listing)
    }

    /// Adds the artifacts that the walk has found, and charges the run for the work.
    fn add_walk(&self, listing: &mut Listing, walk: Walk, sources: &Sources) -> Result<(), String> {
        let effort_of = |it: &Listing| 4 * size_of_val(&it.inputs[..]) + STEP_EFFORT * (it.steps + it.ranges);
        listing.steps += walk.steps;
        let before = effort_of(listing);
        let added = listing.check().and_then(|()| self.add_nodes(listing, walk.nodes, sources));
        self.effort.update(|effort| effort + effort_of(listing) - before);
        added
    }

    fn add_nodes(&self, listing: &mut Listing, nodes: Vec<NodeId>, sources: &Sources) -> Result<(), String> {
        let lineage = &self.plan.lineage;
        let Sources { starts, is_chosen } = sources;
        for id in nodes {
            let node = lineage.node(id);
            let parts: Vec<_> = node.above.iter().filter_map(|above| listing.lowest.get(above)).collect();
            let mut positions = match parts[..] {
                [] => listing.top.clone(),
                [only] => only.clone(),
                _ => {
                    let mut seen = HashSet::new();
                    let distinct: Vec<_> =
                        parts.iter().filter(|part| seen.insert(Arc::as_ptr(part))).collect();
                    listing.steps += distinct
                        .iter()
                        .map(|part| part.ranges().len() - usize::from(!part.is_empty()))
                        .sum::<usize>();
                    listing.check()?;
                    Arc::new(distinct.iter().flat_map(|part| part.ranges()).collect())
                }
            };
            if let Some(task) = node.maker.filter(|_| !is_chosen || starts.binary_search(&id).is_ok()) {
                let start = listing.inputs.len();
                for maker in self.with_items(task) {
                    listing.steps += usize::from(maker.item.is_some());
                    self.add_artifacts_of(maker, listing, &positions);
                    listing.check()?;
                }
                if listing.inputs.len() > start {
                    positions = Arc::new(listing.since(start));
                }
            }
            listing.lowest.insert(id, positions);
        }
        Ok(())
    }

    fn add_artifacts_of(&self, maker: TaskId, listing: &mut Listing, above: &Positions) {
        let Some(record) = self.task_record(maker).filter(|_| self.state_of(maker) == TaskState::Succeeded)
        else {
            return;
        };
        let name = self.name_of(maker);
        if let (Some(&blob), Some(source)) = (record.artifacts.as_deref(), record.source(self.record.id)) {
            let maker = Some((TaskKey::of(&name), source.ticket));
            listing.append([Input { blob, maker, name: name.clone(), above: None }], above);
        }
        if let Some(called) = &record.called {
            let renamed = called.artifacts.iter().map(|input| Input {
                name: if input.name.is_empty() {
                    name.clone()
                } else {
                    format!("{name}/{}", input.name).into()
                },
                ..input.clone()
            });
            listing.append(renamed, above);
        }
    }
}

#[cfg(test)]
mod tests;
