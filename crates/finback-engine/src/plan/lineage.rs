//! The order among the tasks that may have artifacts, without the tasks between them.
//!
//! Tasks that have the same makers directly above them share one node. So a walk costs as much as the makers that
//! it finds, however many plain tasks and edges lie on the way.

use finback_workflow::{Graph, Task, TaskIndex};
use std::collections::{HashMap, HashSet};

/// A node's id is greater than that of every node above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

#[derive(Debug)]
pub struct Node {
    /// `None` for a node that only joins others.
    pub maker: Option<TaskIndex>,
    pub above: Box<[NodeId]>,
}

#[derive(Debug, Default)]
pub struct Lineage {
    nodes: Vec<Node>,
    /// For each task, the node that stands for it and all above it. Empty if the workflow has no makers.
    by_task: Vec<Option<NodeId>>,
    /// The tasks that have the key `artifacts`.
    declarers: Vec<TaskIndex>,
}

/// The nodes that a walk has found, each after those above it.
pub struct Walk {
    pub nodes: Vec<NodeId>,
    /// The nodes that it was to leave out, and came upon before it had found any other.
    pub first_left_out: Vec<NodeId>,
    pub steps: usize,
}

impl Lineage {
    pub fn new(tasks: &[Task], graph: &Graph) -> Self {
        let mut lineage = Self::default();
        if !tasks.iter().any(Task::may_have_artifacts) {
            return lineage;
        }
        lineage.by_task.resize(tasks.len(), None);
        let mut joins = HashMap::new();
        for &index in graph.order() {
            let task = &tasks[index.get()];
            let needs = lineage.nodes_of(&task.needs);
            let mut node = match needs[..] {
                [] => None,
                [only] => Some(only),
                _ => Some(*joins.entry(needs).or_insert_with_key(|needs| lineage.add(None, needs))),
            };
            if task.may_have_artifacts() {
                node = Some(lineage.add(Some(index), node.as_slice()));
            }
            if !task.flow().artifacts.is_empty() {
                lineage.declarers.push(index);
            }
            lineage.by_task[index.get()] = node;
        }
        lineage
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    pub fn all_nodes(&self) -> Vec<NodeId> {
        (0..self.nodes.len() as u32).map(NodeId).collect()
    }

    pub fn declarers(&self) -> &[TaskIndex] {
        &self.declarers
    }

    /// The nodes that stand for these tasks, sorted and without repeats.
    pub fn nodes_of(&self, tasks: &[TaskIndex]) -> Vec<NodeId> {
        if self.by_task.is_empty() {
            return Vec::new();
        }
        let mut nodes: Vec<_> = tasks.iter().filter_map(|task| self.by_task[task.get()]).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// Finds `starts` and the nodes above them, but goes into none that `is_left_out`. It gives up after `max_steps`.
    ///
    /// It goes depth first, which keeps each branch together in the result.
    pub fn walk(&self, starts: &[NodeId], is_left_out: impl Fn(NodeId) -> bool, max_steps: usize) -> Walk {
        let mut walk = Walk { nodes: Vec::new(), first_left_out: Vec::new(), steps: 0 };
        let mut seen = HashSet::new();
        let mut path = vec![(None, starts.iter())];
        while let Some((node, above)) = path.last_mut()
            && walk.steps <= max_steps
        {
            let Some(&next) = above.next() else {
                if let Some(node) = *node {
                    walk.nodes.push(node);
                }
                path.pop();
                continue;
            };
            walk.steps += 1;
            if is_left_out(next) {
                walk.first_left_out.extend(walk.nodes.is_empty().then_some(next));
            } else if seen.insert(next) {
                path.push((Some(next), self.node(next).above.iter()));
            }
        }
        walk
    }

    fn add(&mut self, maker: Option<TaskIndex>, above: &[NodeId]) -> NodeId {
        self.nodes.push(Node { maker, above: above.into() });
        NodeId(self.nodes.len() as u32 - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Forty layers of forty tasks below `top`, each of which needs the whole layer before it.
    fn walk_from_below_dense_layers(keys: &str) -> Walk {
        let mut source = "tasks:\n  top: {run: x, artifacts: [a]}\n".to_owned();
        let mut needs = "top".to_owned();
        for layer in 0..40 {
            let names: Vec<_> = (0..40).map(|n| format!("t{layer}-{n}")).collect();
            for name in &names {
                source += &format!("  {name}: {{run: x, needs: [{needs}]{keys}}}\n");
            }
            needs = names.join(", ");
        }
        source += &format!("  last: {{run: x, needs: [{needs}]}}\n");
        let tasks = finback_workflow::parse(&source, "dense", &[]).unwrap().tasks;
        let lineage = Lineage::new(&tasks, &Graph::new(&tasks));
        lineage.walk(&lineage.nodes_of(&tasks.last().unwrap().needs), |_| false, usize::MAX)
    }

    #[test]
    fn plain_tasks_cost_a_walk_nothing() {
        let walk = walk_from_below_dense_layers("");
        assert_eq!((walk.nodes.len(), walk.steps), (1, 1));
    }

    #[test]
    fn a_walk_takes_two_steps_for_each_maker_however_many_edges_there_are() {
        let walk = walk_from_below_dense_layers(", artifacts: [a]");
        assert_eq!(walk.steps, 2 * 1600);
    }
}
