//! Finds out whether one task is an ancestor of another, for many pairs at once.

use crate::{Graph, Task, TaskIndex};

/// One pass over the graph answers for this many upper tasks, each with a bit of its own.
const BITS: usize = u128::BITS as usize;

/// Asks whether `upper` is among the needs of `lower`, however far up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair {
    pub upper: TaskIndex,
    pub lower: TaskIndex,
}

/// Says for each pair whether `upper` is above `lower`, or returns `None` if that would take more than `max_steps`.
/// The graph must have no cycle.
pub(crate) fn are_above(
    tasks: &[Task],
    graph: &Graph,
    pairs: &[Pair],
    max_steps: usize,
) -> Option<Vec<bool>> {
    let mut answers = vec![false; pairs.len()];
    if pairs.is_empty() {
        return Some(answers);
    }
    let order = graph.order();
    let mut positions = vec![0; tasks.len()];
    for (position, task) in order.iter().enumerate() {
        positions[task.get()] = position;
    }
    let position = |task: TaskIndex| positions[task.get()];

    // Upper tasks that are close in the order share a pass, which then covers only a short stretch of it.
    let mut questions: Vec<usize> = (0..pairs.len())
        .filter(|&index| position(pairs[index].upper) < position(pairs[index].lower))
        .collect();
    questions.sort_unstable_by_key(|&index| position(pairs[index].upper));
    let by_upper: Vec<&[usize]> = questions.chunk_by(|&a, &b| pairs[a].upper == pairs[b].upper).collect();

    let mut steps = 0;
    for pass in by_upper.chunks(BITS) {
        let first = position(pairs[pass[0][0]].upper);
        let last = pass.iter().copied().flatten().map(|&index| position(pairs[index].lower)).max()?;
        let mut reached_by = vec![0u128; last - first + 1];
        for (bit, questions) in pass.iter().enumerate() {
            reached_by[position(pairs[questions[0]].upper) - first] = 1 << bit;
        }
        for (offset, task) in order[first..=last].iter().enumerate() {
            let needs = &tasks[task.get()].needs;
            steps += 1 + needs.len();
            for need_offset in needs.iter().filter_map(|&need| position(need).checked_sub(first)) {
                reached_by[offset] |= reached_by[need_offset];
            }
        }
        if steps > max_steps {
            return None;
        }
        for (bit, questions) in pass.iter().enumerate() {
            for &index in *questions {
                answers[index] = reached_by[position(pairs[index].lower) - first] & (1 << bit) != 0;
            }
        }
    }
    Some(answers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Action;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    fn tasks(needs: &[BTreeSet<u32>]) -> Vec<Task> {
        let task = |needs: &BTreeSet<u32>| Task {
            name: "".into(),
            action: Action::Script("".into()),
            needs: needs.iter().copied().map(TaskIndex).collect(),
            settings: 0,
            flow: None,
        };
        needs.iter().map(task).collect()
    }

    fn all_pairs(count: u32) -> Vec<Pair> {
        let indices = || (0..count).map(TaskIndex);
        indices().flat_map(|upper| indices().map(move |lower| Pair { upper, lower })).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(8) })]

        #[test]
        fn it_agrees_with_sets_of_ancestors(picks in prop::collection::vec(prop::collection::vec(any::<u32>(), 0..3), 140..200)) {
            let mut needs: Vec<BTreeSet<u32>> = Vec::new();
            let mut ancestors: Vec<BTreeSet<u32>> = Vec::new();
            for (index, picks) in (0u32..).zip(&picks) {
                let own: BTreeSet<u32> = picks.iter().filter_map(|pick| pick.checked_rem(index)).collect();
                let above = own.iter().flat_map(|&need| &ancestors[need as usize]).chain(&own).copied().collect();
                ancestors.push(above);
                needs.push(own);
            }
            let tasks = tasks(&needs);
            let pairs = all_pairs(tasks.len() as u32);
            let expected = pairs.iter().map(|pair| ancestors[pair.lower.get()].contains(&pair.upper.0)).collect();
            prop_assert_eq!(are_above(&tasks, &Graph::new(&tasks), &pairs, usize::MAX), Some(expected));
        }
    }

    #[test]
    fn a_budget_that_runs_out_gives_no_answer() {
        let chain = tasks(&[[].into(), [0].into(), [1].into()]);
        assert_eq!(are_above(&chain, &Graph::new(&chain), &all_pairs(3), 2), None);
    }
}
