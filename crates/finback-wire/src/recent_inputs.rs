//! Leaves out of an assignment the inputs that an earlier one on the same connection has had. The items of a task all have
//! the same inputs, and each task of a chain has those of the one before it.

use crate::Assignment;
use finback_core::Input;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;

const LISTS_KEPT: usize = 4;
/// A shorter list is neither shortened nor kept. A worker of the first protocol gets no longer one.
const MIN_INPUTS: usize = 8;

/// The first inputs of a recent list.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedStart {
    /// The latest list has the number 0.
    list: usize,
    length: usize,
}

/// Each end of a connection has one. The master may start a new one at any time.
#[derive(Default)]
pub struct RecentInputs(VecDeque<Arc<[Input]>>);

impl RecentInputs {
    pub fn shorten(&mut self, assignment: &mut Assignment) {
        let whole = assignment.inputs.clone();
        let starts = self
            .0
            .iter()
            .enumerate()
            .map(|(list, earlier)| SharedStart { list, length: Input::common_start(earlier, &whole) });
        let start = starts.filter(|start| start.length >= MIN_INPUTS).max_by_key(|start| start.length);
        if let Some(SharedStart { length, .. }) = start {
            assignment.inputs = whole[length..].into();
        }
        assignment.inputs_start = start;
        self.keep(whole, start);
    }

    /// Returns `None` if the assignment refers to inputs that were never sent.
    pub fn restore(&mut self, assignment: &mut Assignment) -> Option<()> {
        let start = assignment.inputs_start.take();
        if let Some(SharedStart { list, length }) = start {
            let earlier = self.0.get(list)?;
            assignment.inputs = if length == earlier.len() && assignment.inputs.is_empty() {
                earlier.clone()
            } else {
                earlier.get(..length)?.iter().chain(&*assignment.inputs).cloned().collect()
            };
        }
        self.keep(assignment.inputs.clone(), start);
        Some(())
    }

    fn keep(&mut self, whole: Arc<[Input]>, start: Option<SharedStart>) {
        if whole.len() < MIN_INPUTS {
            return;
        }
        // A list that holds all of another takes its place.
        if let Some(start) = start.filter(|start| start.length == self.0[start.list].len()) {
            self.0.remove(start.list);
        }
        self.0.push_front(whole);
        self.0.truncate(LISTS_KEPT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Work;
    use finback_core::{AttemptId, Blob, BlobId, RunId, Ticket};

    fn assignment(first: u64, count: u64) -> Assignment {
        let input = |bytes| Input {
            blob: Blob { id: BlobId([0; 32]), bytes },
            maker: None,
            name: "".into(),
            above: None,
        };
        let id = AttemptId { run: RunId::from_bits(1), ticket: Ticket::from_bits(1) };
        let inputs = (first..first + count).map(input).collect();
        Assignment { inputs, ..Assignment::new(id, Work::Script("".into())) }
    }

    #[test]
    fn only_what_is_new_is_sent_and_the_worker_gets_it_all() {
        let mut master = RecentInputs::default();
        let mut worker = RecentInputs::default();
        let mut sent = Vec::new();
        let lists =
            [(0, 20), (0, 20), (50, 9), (0, 21), (0, 3), (50, 10), (0, 10), (0, 22), (0, 23), (50, 11)];
        for (step, (first, count)) in lists.into_iter().enumerate() {
            if step == 8 {
                master = RecentInputs::default();
            }
            let mut message = assignment(first, count);
            master.shorten(&mut message);
            sent.push(message.inputs.len());
            worker.restore(&mut message).unwrap();
            assert_eq!(message, assignment(first, count));
        }
        assert_eq!(sent, [20, 0, 9, 1, 3, 1, 0, 1, 23, 11]);

        let mut message = assignment(0, 23);
        master.shorten(&mut message);
        assert_eq!(RecentInputs::default().restore(&mut message), None);
    }
}
