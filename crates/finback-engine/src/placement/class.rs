//! The queued tasks that have one demand, with the workers that could take them.

use super::demand::{Demand, Fill};
use crate::TaskId;
use crate::runs::memory::FamilyId;
use finback_core::time::Tick;
use finback_core::{RunId, WorkerId};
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
    family: FamilyId,
    turn: Turn,
    tasks: BinaryHeap<(u32, Reverse<TaskId>)>,
}

/// The runs of one family that have queued tasks. Families take turns, and so do the runs within each. Otherwise a run
/// that calls thousands of others would get thousands of turns for each turn of another.
struct Group {
    turn: Turn,
    rota: BTreeMap<Turn, RunId>,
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
    groups: HashMap<FamilyId, Group>,
    rota: BTreeMap<Turn, FamilyId>,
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
    pub fn push(&mut self, family: FamilyId, run: RunId, task: TaskId, rank: u32, turn: Turn) -> bool {
        let was_empty = self.lanes.is_empty();
        let lane = self.lanes.entry(run).or_insert_with(|| {
            let group = self.groups.entry(family).or_insert_with(|| {
                self.rota.insert(turn, family);
                Group { turn, rota: BTreeMap::new() }
            });
            group.rota.insert(turn, run);
            Lane { family, turn, tasks: BinaryHeap::new() }
        });
        lane.tasks.push((rank, Reverse(task)));
        was_empty
    }

    pub fn next_run(&self) -> Option<RunId> {
        let (_, family) = self.rota.first_key_value()?;
        self.groups[family].rota.first_key_value().map(|(_, &run)| run)
    }

    /// Takes the run's best task, and sends the run, its family and the class to the back.
    pub fn pop(&mut self, run: RunId, turn: Turn) -> TaskId {
        let lane = self.lanes.get_mut(&run).expect("the lane that was found");
        let group = self.groups.get_mut(&lane.family).expect("a lane's group");
        let (_, Reverse(task)) = lane.tasks.pop().expect("lanes are never empty");
        group.rota.remove(&std::mem::replace(&mut lane.turn, turn));
        group.rota.insert(turn, run);
        self.rota.remove(&std::mem::replace(&mut group.turn, turn));
        self.rota.insert(turn, lane.family);
        if lane.tasks.is_empty() {
            self.remove_lane(run);
        }
        self.last_served = turn;
        task
    }

    pub fn remove_run(&mut self, run: RunId) -> impl Iterator<Item = TaskId> + use<> {
        self.remove_lane(run).into_iter().flat_map(|lane| lane.tasks).map(|(_, Reverse(task))| task)
    }

    fn remove_lane(&mut self, run: RunId) -> Option<Lane> {
        let lane = self.lanes.remove(&run)?;
        let group = self.groups.get_mut(&lane.family).expect("a lane's group");
        group.rota.remove(&lane.turn);
        if group.rota.is_empty() {
            self.rota.remove(&group.turn);
            self.groups.remove(&lane.family);
        }
        Some(lane)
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
