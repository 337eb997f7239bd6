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

/// One round of decisions.
#[derive(Clone, Copy, Default)]
pub struct Round {
    pub number: u64,
    pub began: Tick,
}

/// The order in which classes are served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    pub rank: ShareRank,
    priority: Reverse<i32>,
    last_served: Turn,
    pub class: ClassId,
}

/// The project with the fewest tasks on shared workers goes first, and among equals the one that has waited longest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareRank {
    pub tasks: u32,
    pub last_served: Turn,
}

/// Which of placement's lists a class is on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// One of its workers has a free slot.
    HasSlot,
    /// Its tasks would have to wait on a worker.
    MustQueue,
    /// It asks for resources, and no worker has them free.
    Starved,
    /// No worker in service suits it, and its tasks give up in that case.
    Stranded,
}

/// One run's queued tasks.
struct RunQueue {
    family: FamilyId,
    turn: Turn,
    tasks: BinaryHeap<(u32, Reverse<TaskId>)>,
}

/// The runs of one family that have queued tasks. Families take turns, and so do the runs within each. Otherwise a run
/// that calls thousands of others would get thousands of turns for each turn of another.
struct FamilyQueue {
    turn: Turn,
    rotation: BTreeMap<Turn, RunId>,
}

#[derive(Default)]
pub struct Class {
    pub demand: Demand,
    /// How many runs use it.
    pub users: usize,
    pub members: BTreeSet<WorkerId>,
    /// The members that could take one of its tasks now, the least loaded first.
    pub offers: BTreeSet<(Fill, WorkerId)>,
    pub listed: Option<(Standing, Precedence)>,
    /// The round in which its standing last changed, which tells how long a starved class has waited.
    pub listed_since: Round,
    /// Workers that save up room for it.
    pub reservations: Vec<WorkerId>,
    last_served: Turn,
    run_queues: HashMap<RunId, RunQueue>,
    family_queues: HashMap<FamilyId, FamilyQueue>,
    rotation: BTreeMap<Turn, FamilyId>,
}

impl Turn {
    pub fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

impl Precedence {
    pub const FIRST: Self = Self {
        rank: ShareRank { tasks: 0, last_served: Turn(0) },
        priority: Reverse(i32::MAX),
        last_served: Turn(0),
        class: ClassId(Turn(0)),
    };

    pub fn without_rank(self) -> Self {
        Self { rank: ShareRank::default(), ..self }
    }
}

impl Class {
    pub fn new(demand: Demand, turn: Turn) -> Self {
        Self { demand, last_served: turn, ..Self::default() }
    }

    /// Returns whether the class was empty.
    pub fn push(&mut self, family: FamilyId, run: RunId, task: TaskId, rank: u32, turn: Turn) -> bool {
        let was_empty = self.run_queues.is_empty();
        let run_queue = self.run_queues.entry(run).or_insert_with(|| {
            let family_queue = self.family_queues.entry(family).or_insert_with(|| {
                self.rotation.insert(turn, family);
                FamilyQueue { turn, rotation: BTreeMap::new() }
            });
            family_queue.rotation.insert(turn, run);
            RunQueue { family, turn, tasks: BinaryHeap::new() }
        });
        run_queue.tasks.push((rank, Reverse(task)));
        was_empty
    }

    pub fn next_run(&self) -> Option<RunId> {
        let (_, family) = self.rotation.first_key_value()?;
        self.family_queues[family].rotation.first_key_value().map(|(_, &run)| run)
    }

    /// Takes the run's best task, and sends the run, its family and the class to the back.
    pub fn pop(&mut self, run: RunId, turn: Turn) -> TaskId {
        let run_queue = self.run_queues.get_mut(&run).expect("the queue that was found");
        let family_queue = self.family_queues.get_mut(&run_queue.family).expect("a run's family");
        let (_, Reverse(task)) = run_queue.tasks.pop().expect("a run's queue is never empty");
        family_queue.rotation.remove(&run_queue.turn);
        family_queue.rotation.insert(turn, run);
        run_queue.turn = turn;
        self.rotation.remove(&family_queue.turn);
        self.rotation.insert(turn, run_queue.family);
        family_queue.turn = turn;
        if run_queue.tasks.is_empty() {
            self.remove_run_queue(run);
        }
        self.last_served = turn;
        task
    }

    pub fn remove_run(&mut self, run: RunId) -> impl Iterator<Item = TaskId> + use<> {
        self.remove_run_queue(run)
            .into_iter()
            .flat_map(|run_queue| run_queue.tasks)
            .map(|(_, Reverse(task))| task)
    }

    fn remove_run_queue(&mut self, run: RunId) -> Option<RunQueue> {
        let run_queue = self.run_queues.remove(&run)?;
        let family_queue = self.family_queues.get_mut(&run_queue.family).expect("a run's family");
        family_queue.rotation.remove(&run_queue.turn);
        if family_queue.rotation.is_empty() {
            self.rotation.remove(&family_queue.turn);
            self.family_queues.remove(&run_queue.family);
        }
        Some(run_queue)
    }

    pub fn standing(&self, id: ClassId, rank: ShareRank, has_room: bool) -> Option<(Standing, Precedence)> {
        let standing = match self.offers.first() {
            _ if self.run_queues.is_empty() => return None,
            _ if self.members.is_empty() && self.demand.gives_up => Standing::Stranded,
            _ if !has_room => return None,
            Some(&(fill, _)) if fill < Fill::FULL => Standing::HasSlot,
            Some(_) => Standing::MustQueue,
            None if self.demand.resources != Default::default() && !self.members.is_empty() => {
                Standing::Starved
            }
            None => return None,
        };
        let precedence = Precedence {
            rank,
            priority: Reverse(self.demand.priority),
            last_served: self.last_served,
            class: id,
        };
        Some((standing, precedence))
    }
}
