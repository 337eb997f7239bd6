//! Which files and artifacts an attempt or a called run is given, and in which folder.

use super::Run;
use crate::plan::NodeId;
use crate::{TaskId, TaskRecord};
use finback_core::{AttemptState, Input, Positions, TaskKey, TaskState, Ticket};
use finback_wire::{Declaration, Workspace};
use finback_workflow::TaskIndex;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// With these three limits, the inputs fit one frame beside the rest of an assignment.
const MAX_INPUTS: usize = 50_000;
const MAX_RANGES: usize = 200_000;
const MAX_NAMES_BYTES: usize = 2 << 20;
/// The links between tasks that are followed to list the inputs of one.
const MAX_STEPS: usize = 1_000_000;
/// What one step costs, in the bytes in which a run's effort is counted.
const STEP_EFFORT: usize = 16;

/// Whose artifacts to list.
#[derive(Clone, Copy)]
enum Sources {
    /// Those that the task's `artifacts_from` names, or else all above it.
    For(TaskIndex),
    All,
}

/// A list of inputs that is being made, with what it has cost.
#[derive(Default)]
struct Listing {
    inputs: Vec<Input>,
    ranges: usize,
    steps: usize,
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
            Some(_) => self.exported(Sources::For(id.task)),
            None => Ok(Vec::new()),
        }
    }

    /// What the task that called this run passes on.
    pub(crate) fn artifacts_for_caller(&self) -> Result<Vec<Input>, String> {
        self.exported(Sources::All)
    }

    pub(super) fn inputs(&self, id: TaskId) -> Result<Vec<Input>, String> {
        let spec = &self.plan.spec;
        let mut listing = Listing::default();
        if spec.dir.is_none() {
            let files = spec.files.map(|blob| Input { blob, maker: None, name: String::new(), above: None });
            listing.append(files, &Positions::default());
            listing.append(spec.inputs.iter().cloned(), &listing.since(0));
        }
        self.list(listing, Sources::For(id.task))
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
        let walk = lineage.walk(&lineage.nodes_of(&self.plan.task(task).needs), None, MAX_STEPS);
        self.effort.update(|effort| effort + STEP_EFFORT * walk.steps + lineage.declarers().len());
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
    fn exported(&self, sources: Sources) -> Result<Vec<Input>, String> {
        let mut inputs = self.list(Listing::default(), sources)?;
        for (key, _) in inputs.iter_mut().filter_map(|input| input.maker.as_mut()) {
            *key = TaskKey::of(&format!("{}\0{key}", self.record.id));
        }
        Ok(inputs)
    }

    /// Adds the artifacts of `sources` below what the listing has, and charges the run for the work.
    fn list(&self, mut listing: Listing, sources: Sources) -> Result<Vec<Input>, String> {
        let listed = match self.plan.spec.dir {
            None => self.add_sources(&mut listing, sources),
            Some(_) => Ok(()),
        };
        let Listing { mut inputs, ranges, steps } = listing;
        self.effort.update(|effort| effort + 4 * size_of_val(&inputs[..]) + STEP_EFFORT * (steps + ranges));
        listed?;
        let name_bytes = MAX_NAMES_BYTES / inputs.len().max(1);
        for Input { name, .. } in &mut inputs {
            name.truncate(name.floor_char_boundary(name_bytes));
        }
        Ok(inputs)
    }

    fn add_sources(&self, listing: &mut Listing, sources: Sources) -> Result<(), String> {
        let lineage = &self.plan.lineage;
        let (starts, is_chosen) = match sources {
            Sources::All => (lineage.all_nodes(), false),
            Sources::For(task) => {
                let task = self.plan.task(task);
                let chosen = task.flow().artifacts_from.as_deref();
                (lineage.nodes_of(chosen.unwrap_or(&task.needs)), chosen.is_some())
            }
        };
        // Tasks that are not chosen still give order to those that are, unless they come before them all.
        let floor = starts.first().copied().filter(|_| is_chosen);
        let walk = lineage.walk(&starts, floor, MAX_STEPS);
        listing.steps += walk.steps;
        listing.check()?;

        let top = Rc::new(listing.since(0));
        // For each node, the inputs that are directly above whatever is below it.
        let mut lowest: HashMap<NodeId, Rc<Positions>> = HashMap::with_capacity(walk.nodes.len());
        for id in walk.nodes {
            let node = lineage.node(id);
            let parts: Vec<_> = node.above.iter().filter_map(|above| lowest.get(above)).collect();
            let mut positions = match parts[..] {
                [] => top.clone(),
                [only] => only.clone(),
                _ => {
                    let mut seen = HashSet::new();
                    let distinct: Vec<_> =
                        parts.iter().filter(|part| seen.insert(Rc::as_ptr(part))).collect();
                    listing.steps += distinct
                        .iter()
                        .map(|part| part.ranges().len() - usize::from(!part.is_empty()))
                        .sum::<usize>();
                    listing.check()?;
                    Rc::new(distinct.iter().flat_map(|part| part.ranges()).collect())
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
                    positions = Rc::new(listing.since(start));
                }
            }
            lowest.insert(id, positions);
        }
        Ok(())
    }

    fn add_artifacts_of(&self, maker: TaskId, listing: &mut Listing, above: &Positions) {
        let Some(record) = self.task_record(maker).filter(|_| self.state_of(maker) == TaskState::Succeeded)
        else {
            return;
        };
        let name = self.name_of(maker);
        if let (Some(&blob), Some(attempt)) = (record.artifacts.as_deref(), record.attempts.last()) {
            let maker = Some((TaskKey::of(&name), attempt.ticket));
            listing.append([Input { blob, maker, name: name.to_string(), above: None }], above);
        }
        if let Some(called) = &record.called {
            let renamed = called.artifacts.iter().map(|input| Input {
                name: if input.name.is_empty() { name.to_string() } else { format!("{name}/{}", input.name) },
                ..input.clone()
            });
            listing.append(renamed, above);
        }
    }
}

#[cfg(test)]
mod tests;
