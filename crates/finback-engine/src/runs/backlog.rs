//! The work that runs have asked of the engine, which each batch does only some of.
//!
//! Families take turns, so a huge one holds up no other. None of this is stored: a run that is restored, or that works
//! out its tasks afresh, asks again.

use super::memory::{FamilyId, Growth, Memory, Rank};
use crate::TaskId;
use crate::day::Finding;
use finback_core::RunId;
use finback_workflow::TaskIndex;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

/// A piece of work for the engine. By the time that it is done, it may be out of date or done already.
#[derive(Clone, Debug)]
pub enum Step {
    /// Evaluate the task's `if`.
    Open(TaskId),
    Expand(Expansion),
    /// The task has no run under way, so the next of its items does not count as a further call.
    Promote(TaskId),
    /// Cancel the run that the task has called.
    StopCall(TaskId),
    /// Give the run's result to the task that called it.
    TellCaller,
    WaitForRun(TaskId),
    /// Tell a task that waits for a run what was found.
    Settle(TaskId, Finding),
    /// Ask the store for an earlier success of the task, or for its packages' versions.
    LookUp(TaskId),
    AskApproval(TaskId),
    /// No worker watches for the task's file any more.
    EndWatch(TaskId),
}

/// A step that needs memory: making a task's items, or starting or resuming the run that it calls.
#[derive(Clone, Copy, Debug)]
pub struct Expansion {
    pub task: TaskId,
    pub growth: Growth,
    /// What it is known to need.
    pub bytes: usize,
}

pub struct Turn {
    pub run: RunId,
    pub step: Step,
    /// By how many bytes the step may let the run grow.
    pub room: usize,
}

/// By run and task. The last is the first task of the deepest run.
type Expansions = BTreeMap<(Rank, Reverse<TaskIndex>), VecDeque<Expansion>>;

#[derive(Default)]
struct FamilyWork {
    steps: BTreeMap<Rank, VecDeque<Step>>,
    expansions: Expansions,
    further_calls: Expansions,
}

/// Each family with work is either in `turns` or in `blocked`.
#[derive(Default)]
pub struct Backlog {
    families: HashMap<FamilyId, FamilyWork>,
    turns: VecDeque<FamilyId>,
    /// These have only expansions, for which there is no room.
    blocked: BTreeSet<FamilyId>,
}

impl Step {
    pub fn expand(task: TaskId, growth: Growth) -> Self {
        Self::Expand(Expansion { task, growth, bytes: 1 })
    }
}

impl Backlog {
    pub fn push(&mut self, (family, rank): (FamilyId, Rank), step: Step) {
        let work = self.work_of(family);
        match step {
            Step::Expand(expansion) => work.queue_for(rank, expansion).push_back(expansion),
            step => work.steps.entry(rank).or_default().push_back(step),
        }
    }

    /// Returns an expansion that has turned out to need more than there was room for.
    pub fn put_back(&mut self, (family, rank): (FamilyId, Rank), expansion: Expansion) {
        self.work_of(family).queue_for(rank, expansion).push_front(expansion);
    }

    pub fn promote(&mut self, (family, rank): (FamilyId, Rank), task: TaskIndex) {
        let work = self.work_of(family);
        let key = (rank, Reverse(task));
        let Some(queue) = work.further_calls.get_mut(&key).filter(|_| !work.expansions.contains_key(&key))
        else {
            return;
        };
        let next = queue.pop_front().map(|next| Expansion { growth: Growth::Call, ..next });
        if queue.is_empty() {
            work.further_calls.remove(&key);
        }
        work.expansions.entry(key).or_default().extend(next);
    }

    /// Forgets all that the run has asked for.
    pub fn withdraw(&mut self, (family, rank): (FamilyId, Rank)) {
        if self.families.contains_key(&family) {
            let work = self.work_of(family);
            work.steps.remove(&rank);
            for expansions in [&mut work.expansions, &mut work.further_calls] {
                let all_tasks = (rank, Reverse(TaskId::LAST.task))..=(rank, Reverse(TaskId::FIRST.task));
                expansions.extract_if(all_tasks, |_, _| true).count();
            }
        }
    }

    /// Follows the freeing of memory.
    pub fn unblock(&mut self) {
        self.turns.extend(std::mem::take(&mut self.blocked));
    }

    pub fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    pub fn next(&mut self, memory: &mut Memory) -> Option<Turn> {
        while let Some(family) = self.turns.pop_front() {
            let work = self.families.get_mut(&family).expect("a family with a turn has an entry");
            let turn = work.next_step().or_else(|| next_expansion(&mut work.expansions, memory));
            if let Some(turn) = turn.or_else(|| next_expansion(&mut work.further_calls, memory)) {
                self.turns.push_back(family);
                return Some(turn);
            }
            if work.expansions.is_empty() && work.further_calls.is_empty() {
                self.families.remove(&family);
            } else {
                self.blocked.insert(family);
            }
        }
        None
    }

    /// Also sees to it that the family gets a turn.
    fn work_of(&mut self, family: FamilyId) -> &mut FamilyWork {
        if self.blocked.remove(&family) || !self.families.contains_key(&family) {
            self.turns.push_back(family);
        }
        self.families.entry(family).or_default()
    }
}

impl FamilyWork {
    /// Callers go first, so that a cancel reaches the runs below before they do more.
    fn next_step(&mut self) -> Option<Turn> {
        let mut queue = self.steps.first_entry()?;
        let run = queue.key().run;
        let step = queue.get_mut().pop_front()?;
        if queue.get().is_empty() {
            queue.remove();
        }
        Some(Turn { run, step, room: 0 })
    }

    fn queue_for(&mut self, rank: Rank, expansion: Expansion) -> &mut VecDeque<Expansion> {
        let queues = if expansion.growth == Growth::FurtherCall {
            &mut self.further_calls
        } else {
            &mut self.expansions
        };
        queues.entry((rank, Reverse(expansion.task.task))).or_default()
    }
}

/// The deepest run goes first, so that memory goes to runs that have work and not to those that only call.
fn next_expansion(expansions: &mut Expansions, memory: &mut Memory) -> Option<Turn> {
    let mut queue = expansions.last_entry()?;
    let run = queue.key().0.run;
    let expansion = *queue.get().front()?;
    let room = memory.admit(run, expansion.growth, expansion.bytes)?;
    queue.get_mut().pop_front();
    if queue.get().is_empty() {
        queue.remove();
    }
    Some(Turn { run, step: Step::Expand(expansion), room })
}
