//! Matches queued tasks with workers.
//!
//! Tasks that accept the same workers form a class, and each class keeps its workers sorted by load. So a
//! decision costs the same however many tasks wait, and tasks that no worker accepts cost nothing.

use finback_protocol::{RunId, WorkerId};
use finback_workflow::{Labels, TaskIndex};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

/// Which workers a task accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub labels: Labels,
    /// Sorted.
    pub except: Vec<WorkerId>,
}

impl Demand {
    fn accepts(&self, worker: WorkerId, labels: &Labels) -> bool {
        !self.except.contains(&worker)
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// Attempts held per slot, as a fraction of `FULL`. At `FULL` or more, a further one would wait on the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fill(u64);

impl Fill {
    const FULL: Self = Self(1 << 20);

    pub fn new(held: usize, slots: u32) -> Self {
        Self(held as u64 * Self::FULL.0 / u64::from(slots))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(u64);

/// Counts decisions, so that whatever was served longest ago goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Turn(u64);

impl Turn {
    fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// One run's queued tasks in one class.
struct Lane {
    turn: Turn,
    tasks: BinaryHeap<(u32, Reverse<TaskIndex>)>,
}

/// A class that could be served now. Those with a free slot sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Servable {
    must_queue: bool,
    last_served: Turn,
    class: ClassId,
}

#[derive(Default)]
struct Class {
    demand: Demand,
    /// How many runs use it.
    users: usize,
    members: BTreeSet<WorkerId>,
    offers: BTreeSet<(Fill, WorkerId)>,
    lanes: HashMap<RunId, Lane>,
    rota: BTreeMap<Turn, RunId>,
    last_served: Turn,
    listed: Option<Servable>,
}

struct Member {
    labels: Labels,
    classes: BTreeSet<ClassId>,
    offer: Option<Fill>,
}

pub struct Match {
    class: ClassId,
    pub run: RunId,
    pub worker: WorkerId,
    /// The worker has no free slot, so the task would wait there.
    pub must_queue: bool,
}

#[derive(Default)]
pub struct Placement {
    classes: BTreeMap<ClassId, Class>,
    by_demand: HashMap<Demand, ClassId>,
    by_run: HashMap<RunId, BTreeSet<ClassId>>,
    members: HashMap<WorkerId, Member>,
    servable: BTreeSet<Servable>,
    /// The classes that leave out some workers.
    detours: BTreeSet<ClassId>,
    turn: Turn,
}

impl Placement {
    /// The class of these demands, which lives until every run that asked for it is withdrawn.
    pub fn class(&mut self, run: RunId, demand: Demand) -> ClassId {
        let id = self.by_demand.get(&demand).copied().unwrap_or_else(|| self.add_class(demand));
        if self.by_run.entry(run).or_default().insert(id) {
            self.class_mut(id).users += 1;
        }
        id
    }

    pub fn enqueue(&mut self, id: ClassId, run: RunId, task: TaskIndex, rank: u32) {
        let turn = self.turn.next();
        let Class { lanes, rota, .. } = self.class_mut(id);
        let lane = lanes.entry(run).or_insert_with(|| {
            rota.insert(turn, run);
            Lane { turn, tasks: BinaryHeap::new() }
        });
        lane.tasks.push((rank, Reverse(task)));
        if lane.tasks.len() == 1 {
            self.relist(id);
        }
    }

    /// Forgets the run's queued tasks and its classes.
    pub fn withdraw(&mut self, run: RunId) {
        for id in self.by_run.remove(&run).unwrap_or_default() {
            let class = self.class_mut(id);
            if let Some(lane) = class.lanes.remove(&run) {
                class.rota.remove(&lane.turn);
            }
            class.users -= 1;
            // The class of tasks that go anywhere is kept, since building it visits every worker.
            let unused = class.users == 0 && class.demand != Demand::default();
            self.relist(id);
            if unused {
                self.remove_class(id);
            }
        }
    }

    /// Whether some worker in service meets the demand, and the run may have a class for it.
    pub fn can_serve(&self, run: RunId, demand: &Demand) -> bool {
        /// Keeps a run whose tasks start nowhere from making a class for every pair of workers.
        const MOST_DETOURS: usize = 64;
        if let Some(id) = self.by_demand.get(demand) {
            return !self.classes[id].members.is_empty();
        }
        self.by_run.get(&run).map_or(0, |classes| classes.intersection(&self.detours).count()) < MOST_DETOURS
            && self.members.iter().any(|(&worker, member)| demand.accepts(worker, &member.labels))
    }

    /// Removes the tasks that were waiting for another worker, where none is left.
    pub fn take_stranded(&mut self) -> Vec<(RunId, TaskIndex)> {
        let mut stranded = Vec::new();
        for id in &self.detours {
            let Some(class) = self.classes.get_mut(id).filter(|class| class.members.is_empty()) else {
                continue;
            };
            for (run, lane) in
                std::mem::take(&mut class.rota).into_values().filter_map(|run| class.lanes.remove_entry(&run))
            {
                stranded.extend(lane.tasks.into_iter().map(|(_, Reverse(task))| (run, task)));
            }
        }
        stranded
    }

    /// Says that a worker is in service, and how full it is if it can take more now.
    pub fn offer(&mut self, worker: WorkerId, labels: &Labels, offer: Option<Fill>) {
        let member = self.members.entry(worker).or_insert_with(|| {
            let accepting = self.classes.iter_mut().filter(|(_, class)| class.demand.accepts(worker, labels));
            let classes = accepting.map(|(&id, class)| {
                class.members.insert(worker);
                id
            });
            Member { labels: labels.clone(), classes: classes.collect(), offer: None }
        });
        let before = std::mem::replace(&mut member.offer, offer);
        if before != offer {
            for id in &member.classes {
                let class = self.classes.get_mut(id).expect("a member's class");
                before.map(|fill| class.offers.remove(&(fill, worker)));
                class.offers.extend(offer.map(|fill| (fill, worker)));
                class.relist(*id, &mut self.servable);
            }
        }
    }

    pub fn remove_worker(&mut self, worker: WorkerId) {
        let Some(member) = self.members.remove(&worker) else { return };
        for id in member.classes {
            let class = self.class_mut(id);
            class.members.remove(&worker);
            member.offer.map(|fill| class.offers.remove(&(fill, worker)));
            self.relist(id);
        }
    }

    /// The run whose turn it is, and the least loaded worker for it.
    pub fn peek(&self) -> Option<Match> {
        let &Servable { class: id, must_queue, .. } = self.servable.first()?;
        let class = &self.classes[&id];
        Some(Match {
            class: id,
            run: *class.rota.first_key_value()?.1,
            worker: class.offers.first()?.1,
            must_queue,
        })
    }

    /// Takes the best task for what [`peek`](Self::peek) returned, and sends its run and class to the back.
    pub fn take(&mut self, found: &Match) -> TaskIndex {
        let turn = self.turn.next();
        let class = self.class_mut(found.class);
        let lane = class.lanes.get_mut(&found.run).expect("the lane that was found");
        let (_, Reverse(task)) = lane.tasks.pop().expect("lanes are never empty");
        class.rota.remove(&std::mem::replace(&mut lane.turn, turn));
        if lane.tasks.is_empty() {
            class.lanes.remove(&found.run);
        } else {
            class.rota.insert(turn, found.run);
        }
        class.last_served = turn;
        self.relist(found.class);
        task
    }

    fn add_class(&mut self, demand: Demand) -> ClassId {
        let last_served = self.turn.next();
        let id = ClassId(last_served.0);
        let mut class = Class { demand: demand.clone(), last_served, ..Class::default() };
        for (&worker, member) in
            self.members.iter_mut().filter(|(worker, member)| demand.accepts(**worker, &member.labels))
        {
            member.classes.insert(id);
            class.members.insert(worker);
            class.offers.extend(member.offer.map(|fill| (fill, worker)));
        }
        self.detours.extend((!demand.except.is_empty()).then_some(id));
        self.classes.insert(id, class);
        self.by_demand.insert(demand, id);
        id
    }

    fn remove_class(&mut self, id: ClassId) {
        let Some(class) = self.classes.remove(&id) else { return };
        self.by_demand.remove(&class.demand);
        self.detours.remove(&id);
        for worker in class.members {
            self.members.get_mut(&worker).map(|member| member.classes.remove(&id));
        }
    }

    fn relist(&mut self, id: ClassId) {
        self.classes.get_mut(&id).expect("a class in use").relist(id, &mut self.servable);
    }

    fn class_mut(&mut self, id: ClassId) -> &mut Class {
        self.classes.get_mut(&id).expect("a class in use")
    }
}

impl Class {
    fn relist(&mut self, id: ClassId, servable: &mut BTreeSet<Servable>) {
        let best = self.offers.first().filter(|_| !self.lanes.is_empty());
        let listed = best.map(|&(fill, _)| Servable {
            must_queue: fill >= Fill::FULL,
            last_served: self.last_served,
            class: id,
        });
        if listed != self.listed {
            self.listed.map(|before| servable.remove(&before));
            servable.extend(listed);
            self.listed = listed;
        }
    }
}
