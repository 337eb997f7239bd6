//! A workflow's graph: the dependants of each task, a topological order, and cycles.

use crate::{Task, TaskIndex};

/// The edges of a workflow, seen from the task that is needed.
#[derive(Debug)]
pub struct Graph {
    /// The dependants of task `i` are `dependants[starts[i]..starts[i + 1]]`.
    starts: Vec<u32>,
    dependants: Vec<TaskIndex>,
    order: Vec<TaskIndex>,
}

impl Graph {
    pub fn new(tasks: &[Task]) -> Self {
        let mut starts = vec![0u32; tasks.len() + 1];
        for need in tasks.iter().flat_map(|task| &task.needs) {
            starts[need.get() + 1] += 1;
        }
        for i in 0..tasks.len() {
            starts[i + 1] += starts[i];
        }
        let mut dependants = vec![TaskIndex(0); starts[tasks.len()] as usize];
        let mut next = starts.clone();
        for (index, task) in (0..).map(TaskIndex).zip(tasks) {
            for need in &task.needs {
                dependants[next[need.get()] as usize] = index;
                next[need.get()] += 1;
            }
        }
        let mut graph = Self { starts, dependants, order: Vec::new() };
        graph.order = graph.sort(tasks);
        graph
    }

    pub fn dependants(&self, task: TaskIndex) -> &[TaskIndex] {
        &self.dependants[self.starts[task.get()] as usize..self.starts[task.get() + 1] as usize]
    }

    /// Returns the tasks with each after those that it needs. Tasks on or behind a cycle are missing.
    pub fn order(&self) -> &[TaskIndex] {
        &self.order
    }

    fn sort(&self, tasks: &[Task]) -> Vec<TaskIndex> {
        let mut unmet: Vec<u32> = tasks.iter().map(|task| task.needs.len() as u32).collect();
        let mut order = Vec::with_capacity(tasks.len());
        order.extend((0..tasks.len() as u32).map(TaskIndex).filter(|task| unmet[task.get()] == 0));
        let mut done = 0;
        while let Some(&task) = order.get(done) {
            done += 1;
            for &dependant in self.dependants(task) {
                unmet[dependant.get()] -= 1;
                if unmet[dependant.get()] == 0 {
                    order.push(dependant);
                }
            }
        }
        order
    }

    /// Finds cycles that share no task, and at least one if there is any. In each cycle, a task needs the next.
    pub(crate) fn cycles(&self, tasks: &[Task]) -> Vec<Vec<TaskIndex>> {
        let mut stuck = vec![true; tasks.len()];
        for task in &self.order {
            stuck[task.get()] = false;
        }
        let mut visited = vec![false; tasks.len()];
        let mut cycles = Vec::new();
        for start in (0..tasks.len() as u32).map(TaskIndex).filter(|task| stuck[task.get()]) {
            // A stuck task always needs another, so the walk ends on this path or on an earlier one.
            let mut path = Vec::new();
            let mut next = Some(start);
            while let Some(task) = next.filter(|task| !visited[task.get()]) {
                visited[task.get()] = true;
                path.push(task);
                next = tasks[task.get()].needs.iter().copied().find(|need| stuck[need.get()]);
            }
            if let Some(first) = path.iter().position(|&task| Some(task) == next) {
                cycles.push(path.split_off(first));
            }
        }
        cycles
    }
}
