//! How much the open runs hold in memory, and which of them may grow.
//!
//! A run grows when it expands a `foreach` or calls a workflow. A *family* is a run with all the runs that it has
//! called. Growth that does not fit waits for other runs to end. So that they do end, the deepest run of a family
//! may exceed its family's limit, and that of one family the master's. It calls one run at a time, which then is the
//! deepest, so the excess is at most one run for each level of calls. A run that is queued is never the deepest, since
//! it may be waiting for one that is less deep, or of another family.

use finback_core::RunId;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

/// How much further than [`Capacity::called_runs`] a family may grow so that each of its tasks gets on. Runs that have
/// filled its share may be waiting for just what another task is to do.
const RESERVE_FACTOR: usize = 4;

/// How much the engine takes on, in bytes as it estimates them.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The budget of effort for one batch, which takes some tens of milliseconds.
    pub effort: u64,
    /// Once the called runs of a family take this much, each of its tasks has only one run under way.
    pub called_runs: usize,
    /// Past this, only small families grow.
    pub busy: usize,
    /// A family within this is small.
    pub small_family: usize,
    /// Past this, no run is started.
    pub full: usize,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { effort: 4 << 20, called_runs: 64 << 20, busy: 1 << 30, small_family: 1 << 20, full: 2 << 30 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FamilyId(u64);

/// Orders the runs of a family. The greatest is the oldest of the deepest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    depth: u32,
    arrival: Reverse<u64>,
    pub run: RunId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    Items,
    /// The only run that a task has under way.
    Call,
    /// A run for one more item of a task.
    FurtherCall,
}

struct Member {
    family: FamilyId,
    rank: Rank,
    bytes: usize,
    caller: Option<RunId>,
    /// How many of the runs that it has called are in memory.
    calls: usize,
    is_queued: bool,
}

#[derive(Default)]
struct Family {
    size: usize,
    /// The runs that wait neither for a call nor for their turn.
    leaves: BTreeSet<Rank>,
    bytes: usize,
    called_bytes: usize,
}

#[derive(Default)]
pub struct Memory {
    limits: Capacity,
    members: HashMap<RunId, Member>,
    families: HashMap<FamilyId, Family>,
    bytes: usize,
    arrivals: u64,
    /// The one family that may exceed the master's limit.
    overdrawn: Option<FamilyId>,
}

impl Memory {
    pub fn new(limits: Capacity) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Counts a run in, or gives a run that was expected its true size.
    pub fn enter(&mut self, run: RunId, caller: Option<RunId>, bytes: usize) {
        if !self.members.contains_key(&run) {
            self.arrivals += 1;
            let caller = caller.filter(|caller| self.members.contains_key(caller));
            let (family, depth) = match caller.map(|caller| &self.members[&caller]) {
                Some(caller) => (caller.family, caller.rank.depth + 1),
                None => (FamilyId(self.arrivals), 0),
            };
            let rank = Rank { depth, arrival: Reverse(self.arrivals), run };
            self.families.entry(family).or_default().size += 1;
            self.members.insert(run, Member { family, rank, bytes: 0, caller, calls: 0, is_queued: false });
            self.update(Some(run), |_| {});
            self.update(caller, |caller| caller.calls += 1);
        }
        self.resize(run, bytes);
    }

    pub fn set_queued(&mut self, run: RunId, is_queued: bool) {
        self.update(Some(run), |member| member.is_queued = is_queued);
    }

    fn update(&mut self, run: Option<RunId>, change: impl FnOnce(&mut Member)) {
        let Some(member) = run.and_then(|run| self.members.get_mut(&run)) else { return };
        change(member);
        let leaves = &mut self.families.get_mut(&member.family).expect("a member's family").leaves;
        if member.calls == 0 && !member.is_queued {
            leaves.insert(member.rank);
        } else {
            leaves.remove(&member.rank);
        }
    }

    pub fn resize(&mut self, run: RunId, bytes: usize) {
        let Some(member) = self.members.get_mut(&run) else { return };
        let before = std::mem::replace(&mut member.bytes, bytes);
        let family = self.families.get_mut(&member.family).expect("a member's family");
        self.bytes = self.bytes + bytes - before;
        family.bytes = family.bytes + bytes - before;
        if member.rank.depth > 0 {
            family.called_bytes = family.called_bytes + bytes - before;
        }
    }

    pub fn leave(&mut self, run: RunId) {
        self.resize(run, 0);
        let Some(member) = self.members.remove(&run) else { return };
        // The caller may have left and come back since, and then counts no call.
        self.update(member.caller, |caller| {
            caller.calls -= usize::from(caller.rank.arrival > member.rank.arrival);
        });
        let family = self.families.get_mut(&member.family).expect("a member's family");
        family.leaves.remove(&member.rank);
        family.size -= 1;
        let has_shrunk = self.overdrawn == Some(member.family) && family.bytes <= self.limits.small_family;
        if family.size == 0 {
            self.families.remove(&member.family);
        }
        if has_shrunk || !self.is_busy() {
            self.overdrawn = None;
        }
    }

    pub fn place_of(&self, run: RunId) -> (FamilyId, Rank) {
        let member = &self.members[&run];
        (member.family, member.rank)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_busy(&self) -> bool {
        self.bytes > self.limits.busy
    }

    pub fn is_full(&self) -> bool {
        self.bytes > self.limits.full
    }

    /// By how much the run may grow now, if that is at least `wanted`.
    pub fn admit(&mut self, run: RunId, growth: Growth, wanted: usize) -> Option<usize> {
        let member = &self.members[&run];
        let family = &self.families[&member.family];
        let is_deepest = family.leaves.last() == Some(&member.rank);
        let grows_called_runs = growth != Growth::Items || member.rank.depth > 0;
        let in_family = if grows_called_runs && !is_deepest {
            let factor = if growth == Growth::FurtherCall { 1 } else { RESERVE_FACTOR };
            (factor * self.limits.called_runs).saturating_sub(family.called_bytes)
        } else {
            usize::MAX
        };
        let while_small = self.limits.small_family.saturating_sub(family.bytes);
        let while_small = while_small.min(self.limits.full.saturating_sub(self.bytes));
        let in_master = self.limits.busy.saturating_sub(self.bytes).max(while_small);
        let room = in_family.min(in_master);
        if room >= wanted {
            return Some(room);
        }
        self.overdrawn
            .take_if(|family| self.families.get(family).is_none_or(|family| family.leaves.is_empty()));
        let may_overdraw = is_deepest && *self.overdrawn.get_or_insert(member.family) == member.family;
        may_overdraw.then_some(usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(number: u64) -> RunId {
        RunId::from_bits(number)
    }

    fn memory() -> Memory {
        let limits = Capacity { effort: 0, called_runs: 100, busy: 1000, small_family: 20, full: 2000 };
        Memory::new(limits)
    }

    #[test]
    fn in_a_full_family_each_task_gets_one_run_and_the_deepest_run_goes_on() {
        let mut memory = memory();
        memory.enter(run(1), None, 500);
        memory.enter(run(2), Some(run(1)), 50);
        assert_eq!(memory.admit(run(1), Growth::FurtherCall, 50), Some(50));
        memory.enter(run(3), Some(run(1)), 50);
        assert_eq!(memory.admit(run(1), Growth::FurtherCall, 1), None);
        assert_eq!(memory.admit(run(1), Growth::Call, 1), Some(300));
        assert_eq!(memory.admit(run(3), Growth::Items, 301), None);
        assert_eq!(memory.admit(run(1), Growth::Items, 1), Some(400));
        assert_eq!(memory.admit(run(2), Growth::FurtherCall, 50), Some(400));
        memory.enter(run(4), Some(run(2)), 50);
        assert_eq!(memory.admit(run(2), Growth::FurtherCall, 50), None);
        memory.leave(run(4));
        assert!(memory.admit(run(2), Growth::FurtherCall, 50).is_some());
    }

    #[test]
    fn a_family_whose_deepest_run_is_queued_lets_another_grow() {
        let mut memory = memory();
        memory.enter(run(1), None, 600);
        memory.enter(run(2), None, 600);
        assert_eq!(memory.admit(run(1), Growth::Call, 10), Some(usize::MAX));
        memory.enter(run(3), Some(run(1)), 10);
        assert_eq!(memory.admit(run(2), Growth::Items, 10), None);
        memory.set_queued(run(3), true);
        assert_eq!(memory.admit(run(1), Growth::FurtherCall, 10), None);
        assert_eq!(memory.admit(run(2), Growth::Items, 10), Some(usize::MAX));
    }

    #[test]
    fn a_busy_master_lets_small_families_and_one_large_one_grow() {
        let mut memory = memory();
        memory.enter(run(1), None, 600);
        memory.enter(run(2), None, 600);
        memory.enter(run(3), None, 5);
        assert_eq!(memory.admit(run(3), Growth::Items, 10), Some(15));
        assert_eq!(memory.admit(run(2), Growth::Items, 10), Some(usize::MAX));
        assert_eq!(memory.admit(run(1), Growth::Items, 10), None);
        memory.resize(run(2), 1500);
        assert!(memory.is_full());
        assert_eq!(memory.admit(run(3), Growth::Items, 10), None);
        memory.leave(run(2));
        assert_eq!(memory.admit(run(1), Growth::Items, 5000), Some(usize::MAX));
    }
}
