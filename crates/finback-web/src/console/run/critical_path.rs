//! The chain of tasks that decided how long a run took.

use finback_workflow::{Graph, TaskIndex, Workflow};

/// Walks back from the task that ended last, always to the need that ended last. A task without an end, such as a
/// skipped one, is looked through. The result is in the order in which the tasks ran.
pub fn find<T: Ord + Copy>(
    workflow: &Workflow,
    graph: &Graph,
    end_of: impl Fn(TaskIndex) -> Option<T>,
) -> Vec<TaskIndex> {
    let mut ends = vec![None; workflow.tasks.len()];
    for &task in graph.order() {
        ends[task.get()] = end_of(task)
            .or_else(|| workflow.task(task).needs.iter().filter_map(|need| ends[need.get()]).max());
    }
    let last_of = |tasks: &[TaskIndex]| tasks.iter().copied().max_by_key(|task| ends[task.get()]);
    let chain = std::iter::successors(last_of(graph.order()), |&task| last_of(&workflow.task(task).needs));
    let mut path: Vec<_> = chain.filter(|&task| end_of(task).is_some()).collect();
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_latest_need_and_looks_through_skipped_tasks() {
        let source = "tasks:
          quick: {run: x}
          slow: {run: x}
          skipped: {run: x, needs: slow}
          join: {run: x, needs: [quick, skipped]}
          aside: {run: x, needs: quick}
          unstarted: {run: x, needs: aside}";
        let workflow = finback_workflow::parse(source, "w", &[]).expect("a workflow");
        let ends = [Some(1), Some(5), None, Some(7), Some(6), None];
        assert_eq!(
            find(&workflow, &Graph::new(&workflow.tasks), |task| ends[task.get()]),
            [TaskIndex(1), TaskIndex(3)]
        );
    }
}
