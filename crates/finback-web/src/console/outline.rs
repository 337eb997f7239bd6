//! Reduces a graph of any size to one that fits a screen, by gathering similar tasks into one node.

use finback_workflow::{Graph, TaskIndex, Workflow};
use std::collections::{BTreeSet, HashMap};

pub struct Outline {
    /// Each node comes after those that it needs.
    pub nodes: Vec<Node>,
    /// Each edge leads from a node to one that needs it.
    pub edges: BTreeSet<(usize, usize)>,
    nodes_by_task: Vec<u32>,
}

pub struct Node {
    /// A lone task's name, or what the names have in common.
    pub label: String,
    pub tasks: Vec<TaskIndex>,
}

impl Outline {
    /// Gathers as little as it must: nothing; tasks of one depth whose names differ only in numbers; tasks of one
    /// depth; or those of several.
    pub fn new(workflow: &Workflow, graph: &Graph, max_nodes: usize) -> Self {
        let mut depths = vec![0; workflow.tasks.len()];
        for &task in graph.order() {
            depths[task.get()] =
                workflow.task(task).needs.iter().map(|need| depths[need.get()] + 1).max().unwrap_or(0);
        }
        let mut order: Vec<_> = workflow.indices().collect();
        order.sort_by_key(|task| depths[task.get()]);
        let band = depths.iter().max().map_or(1, |deepest: &usize| (deepest + 1).div_ceil(max_nodes));
        let stem = |task| workflow.task(task).name.replace(|c: char| c.is_ascii_digit(), "");
        let groups = gather(&order, max_nodes, |task| task)
            .or_else(|| gather(&order, max_nodes, |task| (depths[task.get()], stem(task))))
            .or_else(|| gather(&order, usize::MAX, |task| depths[task.get()] / band))
            .unwrap_or_default();

        let mut nodes_by_task = vec![0; workflow.tasks.len()];
        for (node, tasks) in (0..).zip(&groups) {
            for task in tasks {
                nodes_by_task[task.get()] = node;
            }
        }
        let node_of = |task: TaskIndex| nodes_by_task[task.get()] as usize;
        let mut edges = BTreeSet::new();
        for task in workflow.indices() {
            for &need in &workflow.task(task).needs {
                if node_of(need) != node_of(task) {
                    edges.insert((node_of(need), node_of(task)));
                }
            }
        }
        let nodes = groups.into_iter().map(|tasks| Node { label: label(workflow, &tasks), tasks }).collect();
        Self { nodes, edges, nodes_by_task }
    }

    pub fn node_of(&self, task: TaskIndex) -> usize {
        self.nodes_by_task[task.get()] as usize
    }
}

/// Groups the tasks by `key`, or returns `None` if that makes more than `limit` groups.
fn gather<K: Eq + std::hash::Hash>(
    order: &[TaskIndex],
    limit: usize,
    key: impl Fn(TaskIndex) -> K,
) -> Option<Vec<Vec<TaskIndex>>> {
    let mut places = HashMap::new();
    let mut groups = Vec::new();
    for &task in order {
        let place = *places.entry(key(task)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(task);
        if groups.len() > limit {
            return None;
        }
    }
    Some(groups)
}

fn label(workflow: &Workflow, tasks: &[TaskIndex]) -> String {
    let mut names = tasks.iter().map(|&task| &*workflow.task(task).name);
    let first = names.next().unwrap_or_default();
    let common = names.fold(first, |common, name| {
        let shared = common.chars().zip(name.chars()).take_while(|(a, b)| a == b);
        &common[..shared.map(|(c, _)| c.len_utf8()).sum()]
    });
    match common.trim_end_matches(|c: char| c.is_ascii_digit()) {
        _ if tasks.len() == 1 => first.into(),
        "" => format!("{first}, …"),
        common => format!("{common}…"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(tasks: &str, max_nodes: usize) -> (Vec<String>, Vec<(usize, usize)>) {
        let workflow = finback_workflow::parse(&format!("tasks:\n{tasks}"), "w", &[]).expect("a workflow");
        let Outline { nodes, edges, .. } = Outline::new(&workflow, &Graph::new(&workflow.tasks), max_nodes);
        (
            nodes.iter().map(|node| format!("{} {}", node.label, node.tasks.len())).collect(),
            edges.into_iter().collect(),
        )
    }

    #[test]
    fn it_gathers_as_little_as_it_must() {
        let tasks = " end: {run: x, needs: [é1, é2, b]}\n é1: {run: x}\n é2: {run: x}\n b: {run: x}";
        assert_eq!(outline(tasks, 4).0, ["é1 1", "é2 1", "b 1", "end 1"]);
        assert_eq!(
            outline(tasks, 3),
            (vec!["é… 2".into(), "b 1".into(), "end 1".into()], vec![(0, 2), (1, 2)])
        );
        assert_eq!(outline(tasks, 2).0, ["é1, … 3", "end 1"]);
        let chain: String = (1..100).map(|n| format!(" t{n}: {{run: x, needs: t{}}}\n", n - 1)).collect();
        assert_eq!(outline(&(chain + " t0: {run: x}"), 2), (vec!["t… 50".into(); 2], vec![(0, 1)]));
    }
}
