//! The queued tasks that have one demand, with the workers that could take them.

use super::demand::{Demand, Fill};
use crate::TaskId;
use finback_protocol::time::Tick;
use finback_protocol::{RunId, WorkerId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(pub Turn);

/// Counts decisions, so that whatever was served longest ago goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Turn(u64);

/// The order in which classes are served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    priority: Reverse<i32>,
    last_served: Turn,
    pub class: ClassId,
}

/// Which of placement's lists a class is on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    HasSlot,
    /// Its tasks would wait on the worker.
    MustQueue,
    /// It asks for resources, and no worker has them free.
    Hungry,
    /// It gives up without a worker, and has none.
    Stranded,
}

/// One run's queued tasks.
struct Lane {
    turn: Turn,
    tasks: BinaryHeap<(u32, Reverse<TaskId>)>,
}

#[derive(Default)]
pub struct Class {
    pub demand: Demand,
    /// How many runs use it.
    pub users: usize,
    pub members: BTreeSet<WorkerId>,
    pub offers: BTreeSet<(Fill, WorkerId)>,
    pub listed: Option<(Standing, Precedence)>,
    /// The round and the time since which it has been hungry.
    pub hungry_since: (u64, Tick),
    /// Workers that save up room for it.
    pub reservations: Vec<WorkerId>,
    last_served: Turn,
    lanes: HashMap<RunId, Lane>,
    rota: BTreeMap<Turn, RunId>,
}

impl Turn {
    pub fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

impl Precedence {
    pub const FIRST: Self =
        Self { priority: Reverse(i32::MAX), last_served: Turn(0), class: ClassId(Turn(0)) };
}

impl Class {
    pub fn new(demand: Demand, turn: Turn) -> Self {
        Self { demand, last_served: turn, ..Self::default() }
    }

    /// Returns whether the class was empty.
    pub fn push(&mut self, run: RunId, task: TaskId, rank: u32, turn: Turn) -> bool {
        let was_empty = self.lanes.is_empty();
        let lane = self.lanes.entry(run).or_insert_with(|| {
            self.rota.insert(turn, run);
            Lane { turn, tasks: BinaryHeap::new() }
        });
        lane.tasks.push((rank, Reverse(task)));
        was_empty
    }

    pub fn next_run(&self) -> Option<RunId> {
        self.rota.first_key_value().map(|(_, &run)| run)
    }

    /// Takes the run's best task, and sends the run and the class to the back.
    pub fn pop(&mut self, run: RunId, turn: Turn) -> TaskId {
        let lane = self.lanes.get_mut(&run).expect("the lane that was found");
        let (_, Reverse(task)) = lane.tasks.pop().expect("lanes are never empty");
        self.rota.remove(&std::mem::replace(&mut lane.turn, turn));
        if lane.tasks.is_empty() {
            self.lanes.remove(&run);
        } else {
            self.rota.insert(turn, run);
        }
        self.last_served = turn;
        task
    }

    pub fn remove_run(&mut self, run: RunId) -> impl Iterator<Item = TaskId> + use<> {
        let lane = self.lanes.remove(&run).inspect(|lane| _ = self.rota.remove(&lane.turn));
        lane.into_iter().flat_map(|lane| lane.tasks).map(|(_, Reverse(task))| task)
    }

    pub fn standing(&self, id: ClassId, pool_has_room: bool) -> Option<(Standing, Precedence)> {
        let standing = match self.offers.first() {
            _ if self.lanes.is_empty() => return None,
            _ if self.members.is_empty() && self.demand.gives_up => Standing::Stranded,
            _ if !pool_has_room => return None,
            Some(&(fill, _)) if fill < Fill::FULL => Standing::HasSlot,
            Some(_) => Standing::MustQueue,
            None if self.demand.resources != Default::default() && !self.members.is_empty() => {
                Standing::Hungry
            }
            None => return None,
        };
        Some((
            standing,
            Precedence { priority: Reverse(self.demand.priority), last_served: self.last_served, class: id },
        ))
    }
}
