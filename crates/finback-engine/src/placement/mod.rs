//! Matches queued tasks with workers.
//!
//! Tasks with the same demand form a class, and each class keeps its workers sorted by load. So a decision costs
//! the same however many tasks wait, and tasks that cannot start, for want of a worker or a pool, cost nothing.

mod class;
mod clearance;
mod demand;
mod share;

pub use class::ClassId;
pub use clearance::{Clearance, Clearances};
pub use demand::{Demand, Fill, Offer, Room, WorkerFilter};

use crate::TaskId;
use crate::runs::memory::FamilyId;
use class::{Class, Precedence, Round, ShareRank, Standing, Turn};
use finback_api::PoolStatus;
use finback_core::time::Tick;
use finback_core::{RunId, WorkerId};
use finback_wire::Profile;
use finback_workflow::{Name, Project};
use share::Share;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeBounds;
use std::time::Duration;

/// A large task has one worker save up for it, and one more after each of these, since any one may be taken by
/// a task that never ends.
const FURTHER_RESERVATION_AFTER: Duration = Duration::from_secs(60);

struct Member {
    profile: Profile,
    clearances: Clearances,
    /// The classes that it suits, each with how full the class sees it, if the class could have it now.
    classes: BTreeMap<ClassId, Option<Fill>>,
    offer: Option<Offer>,
    reserved_for: Option<ClassId>,
}

#[derive(Default)]
struct Pool {
    /// `None` if tasks name it, but nobody has made it.
    size: Option<u32>,
    used: u32,
    classes: BTreeSet<ClassId>,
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
    members: BTreeMap<WorkerId, Member>,
    pools: BTreeMap<Name, Pool>,
    shares: BTreeMap<Project, Share>,
    listed: BTreeSet<(Standing, Precedence)>,
    turn: Turn,
    round: Round,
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

    pub fn enqueue(&mut self, id: ClassId, family: FamilyId, run: RunId, task: TaskId, rank: u32) {
        let turn = self.turn.next();
        if self.class_mut(id).push(family, run, task, rank, turn) {
            self.relist(id);
        }
    }

    /// Forgets the run's queued tasks and its classes.
    pub fn withdraw(&mut self, run: RunId) {
        for id in self.by_run.remove(&run).unwrap_or_default() {
            let class = self.class_mut(id);
            drop(class.remove_run(run));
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
        const MAX_DETOURS: usize = 64;
        if let Some(id) = self.by_demand.get(demand) {
            return !self.classes[id].members.is_empty();
        }
        let classes = self.by_run.get(&run).into_iter().flatten();
        classes.filter(|id| !self.classes[id].demand.filter.except.is_empty()).count() < MAX_DETOURS
            && self
                .members
                .iter()
                .any(|(&worker, member)| demand.filter.accepts(worker, &member.profile, &member.clearances))
    }

    /// Begins a round of decisions. Removes and returns the tasks that give up for want of a worker.
    pub fn begin_round(&mut self, now: Tick) -> Vec<(RunId, TaskId)> {
        self.round = Round { number: self.round.number + 1, began: now };
        let mut stranded = Vec::new();
        while let Some(&(Standing::Stranded, Precedence { class: id, .. })) = self.listed.last() {
            while let Some(run) = self.classes[&id].next_run() {
                stranded.extend(self.class_mut(id).remove_run(run).map(|task| (run, task)));
            }
            self.relist(id);
        }
        stranded
    }

    /// Says that a worker is in service, and what it offers if it is fit.
    pub fn offer(
        &mut self,
        worker: WorkerId,
        profile: &Profile,
        clearances: &Clearances,
        offer: Option<Offer>,
    ) {
        let is_new = !self.members.contains_key(&worker);
        let member = self.members.entry(worker).or_insert_with(|| {
            let mut classes = BTreeMap::new();
            for (&id, class) in &mut self.classes {
                if class.demand.filter.accepts(worker, profile, clearances) {
                    class.members.insert(worker);
                    classes.insert(id, None);
                }
            }
            Member {
                profile: profile.clone(),
                clearances: clearances.clone(),
                classes,
                offer: None,
                reserved_for: None,
            }
        });
        if is_new || member.offer != offer {
            member.offer = offer;
            if offer.is_none()
                && let Some(id) = member.reserved_for.take()
            {
                self.class_mut(id).reservations.retain(|&other| other != worker);
            }
            self.refresh(worker);
        }
    }

    pub fn remove_worker(&mut self, worker: WorkerId) {
        let Some(member) = self.members.remove(&worker) else { return };
        for (id, fill) in member.classes {
            let class = self.class_mut(id);
            class.members.remove(&worker);
            class.reservations.retain(|&other| other != worker);
            if let Some(fill) = fill {
                class.offers.remove(&(fill, worker));
            }
            self.relist(id);
        }
    }

    /// The run whose turn it is, and the least loaded worker for it.
    pub fn next_match(&mut self) -> Option<Match> {
        loop {
            let &(standing, precedence) =
                self.listed.first().filter(|(standing, _)| *standing < Standing::Starved)?;
            let class = &self.classes[&precedence.class];
            let run = class.next_run()?;
            let &(_, worker) = class.offers.first()?;
            if !self.reserve_ahead_of(precedence, worker) {
                return Some(Match {
                    class: precedence.class,
                    run,
                    worker,
                    must_queue: standing == Standing::MustQueue,
                });
            }
        }
    }

    pub fn take(&mut self, found: &Match) -> TaskId {
        let turn = self.turn.next();
        let task = self.class_mut(found.class).pop(found.run, turn);
        self.relist(found.class);
        self.end_reservations(found.class);
        task
    }

    pub fn set_pool(&mut self, name: &Name, size: Option<u32>) {
        self.change_pool(name, |pool| pool.size = size);
    }

    /// The number of a worker's classes matters, since each is looked at whenever it gets or ends a task.
    pub fn class_count(&self, worker: WorkerId) -> usize {
        self.members.get(&worker).map_or(0, |member| member.classes.len())
    }

    pub fn has_pool(&self, name: &Name) -> bool {
        self.pool_size(name).is_some()
    }

    pub fn pool_size(&self, name: &Name) -> Option<u32> {
        self.pools.get(name)?.size
    }

    pub fn enter_pool(&mut self, name: &Name) {
        self.change_pool(name, |pool| pool.used += 1);
    }

    pub fn leave_pool(&mut self, name: &Name) {
        self.change_pool(name, |pool| pool.used -= 1);
    }

    pub fn pools(&self, project: &Project) -> Vec<PoolStatus> {
        let own = self.pools.range(project.name("")..).take_while(|(name, _)| name.project == *project);
        own.filter_map(|(name, pool)| {
            Some(PoolStatus { name: name.to_string(), size: pool.size?, used: pool.used })
        })
        .collect()
    }

    pub fn set_cap(&mut self, project: &Project, cap: Option<u32>) {
        self.change_share(project, |share| share.cap = cap);
    }

    /// Counts one of the project's tasks. Only those on a worker that `is_shared` cost it its turn.
    pub fn enter_share(&mut self, project: &Project, is_shared: bool) {
        let turn = self.turn.next();
        self.change_share(project, |share| {
            share.used += 1;
            if is_shared {
                share.rank = ShareRank { tasks: share.rank.tasks + 1, last_served: turn };
            }
        });
    }

    pub fn leave_share(&mut self, project: &Project, is_shared: bool) {
        self.change_share(project, |share| {
            share.used -= 1;
            share.rank.tasks -= u32::from(is_shared);
        });
    }

    pub fn used_by(&self, project: &Project) -> u32 {
        self.shares.get(project).map_or(0, |share| share.used)
    }

    /// The project's cap, if it has that many tasks on workers.
    pub fn reached_cap(&self, project: &Project) -> Option<u32> {
        self.shares.get(project).filter(|share| !share.has_room())?.cap
    }

    fn change_share(&mut self, project: &Project, change: impl FnOnce(&mut Share)) {
        let share = self.shares.entry(project.clone()).or_default();
        let before = (share.rank, share.has_room());
        change(share);
        if (share.rank, share.has_room()) != before {
            for id in share.classes.clone() {
                self.relist(id);
            }
        }
    }

    fn change_pool(&mut self, name: &Name, change: impl FnOnce(&mut Pool)) {
        let pool = self.pools.entry(name.to_owned()).or_default();
        let had_room = pool.has_room();
        change(pool);
        if pool.size.is_none() && pool.used == 0 && pool.classes.is_empty() {
            self.pools.remove(name);
        } else if pool.has_room() != had_room {
            for id in pool.classes.clone() {
                self.relist(id);
            }
        }
    }

    /// Has the worker save up for a starved class that is about to be passed over. Small tasks would otherwise take
    /// each bit of room as it comes free. A class that was served in this very round waits, so that the two alternate
    /// by whole workers.
    fn reserve_ahead_of(&mut self, later: Precedence, worker: WorkerId) -> bool {
        let mut ahead = self.listed.range((Standing::Starved, Precedence::FIRST)..(Standing::Starved, later));
        let found = ahead.find(|(_, Precedence { class: id, .. })| {
            let class = &self.classes[id];
            let member = &self.members[&worker];
            let waited = self.round.began.since(class.listed_since.began);
            let allowed = 1 + waited.as_secs() / FURTHER_RESERVATION_AFTER.as_secs();
            class.listed_since.number < self.round.number
                && (class.reservations.len() as u64) < allowed
                && member.reserved_for.is_none()
                && member.classes.contains_key(id)
        });
        let Some(&(_, Precedence { class: id, .. })) = found else { return false };
        self.class_mut(id).reservations.push(worker);
        if let Some(member) = self.members.get_mut(&worker) {
            member.reserved_for = Some(id);
        }
        self.refresh(worker);
        true
    }

    fn end_reservations(&mut self, id: ClassId) {
        for worker in std::mem::take(&mut self.class_mut(id).reservations) {
            if let Some(member) = self.members.get_mut(&worker) {
                member.reserved_for = None;
            }
            self.refresh(worker);
        }
    }

    /// Tells each of the worker's classes whether it could have the worker now.
    fn refresh(&mut self, worker: WorkerId) {
        self.refresh_for(worker, ..);
    }

    fn refresh_for(&mut self, worker: WorkerId, classes: impl RangeBounds<ClassId>) {
        let Some(member) = self.members.get_mut(&worker) else { return };
        let saving = member.reserved_for.map(|id| {
            let demand = &self.classes[&id].demand;
            (
                id,
                demand.filter.project.clone(),
                demand.priority,
                Room::needed(demand.resources, &member.profile),
            )
        });
        let mut touched = Vec::new();
        for (&id, seen) in member.classes.range_mut(classes) {
            let class = self.classes.get_mut(&id).expect("a member's class");
            let Demand { resources, priority, .. } = class.demand;
            // A priority counts only within its project.
            let saved = saving
                .as_ref()
                .filter(|(other, project, its_priority, _)| {
                    *other != id && (*its_priority >= priority || *project != class.demand.filter.project)
                })
                .map(|&(.., room)| room);
            let may_queue = saved.is_none() && resources == Default::default();
            let fits = |offer: &Offer| {
                let free = offer.free.less(saved.unwrap_or_default());
                may_queue || free.holds(Room::needed(resources, &member.profile))
            };
            let fill = member.offer.filter(fits).and_then(|offer| offer.fill);
            if fill != *seen {
                if let Some(before) = *seen {
                    class.offers.remove(&(before, worker));
                }
                if let Some(fill) = fill {
                    class.offers.insert((fill, worker));
                }
                *seen = fill;
            }
            touched.push(id);
        }
        for id in touched {
            self.relist(id);
        }
    }

    fn add_class(&mut self, demand: Demand) -> ClassId {
        let id = ClassId(self.turn.next());
        let mut class = Class::new(demand.clone(), id.0);
        for (&worker, member) in &mut self.members {
            if demand.filter.accepts(worker, &member.profile, &member.clearances) {
                member.classes.insert(id, None);
                class.members.insert(worker);
            }
        }
        let members = class.members.clone();
        self.classes.insert(id, class);
        if let Some(name) = &demand.pool {
            self.change_pool(name, |pool| _ = pool.classes.insert(id));
        }
        self.change_share(&demand.filter.project, |share| _ = share.classes.insert(id));
        self.by_demand.insert(demand, id);
        for worker in members {
            self.refresh_for(worker, id..=id);
        }
        id
    }

    fn remove_class(&mut self, id: ClassId) {
        let Some(class) = self.classes.remove(&id) else { return };
        self.by_demand.remove(&class.demand);
        self.change_share(&class.demand.filter.project, |share| _ = share.classes.remove(&id));
        for worker in class.members {
            if let Some(member) = self.members.get_mut(&worker) {
                member.classes.remove(&id);
            }
        }
        if let Some(name) = &class.demand.pool {
            self.change_pool(name, |pool| _ = pool.classes.remove(&id));
        }
    }

    /// Moves the class to the list that fits its present standing.
    fn relist(&mut self, id: ClassId) {
        let class = self.classes.get_mut(&id).expect("a class in use");
        let share = &self.shares[&class.demand.filter.project];
        let pool_has_room = class.demand.pool.as_ref().is_none_or(|name| self.pools[name].has_room());
        let listed = class.standing(id, share.rank, pool_has_room && share.has_room());
        if listed != class.listed {
            if let Some(before) = class.listed {
                self.listed.remove(&before);
            }
            if let Some(entry) = listed {
                self.listed.insert(entry);
            }
            // A class has not waited less because its project's other tasks come and go.
            let own_part = |(standing, it): (Standing, Precedence)| (standing, it.without_rank());
            if listed.map(own_part) != class.listed.map(own_part) {
                class.listed_since = self.round;
            }
            class.listed = listed;
            if listed.is_none() {
                self.end_reservations(id);
            }
        }
    }

    fn class_mut(&mut self, id: ClassId) -> &mut Class {
        self.classes.get_mut(&id).expect("a class in use")
    }
}

impl Pool {
    fn has_room(&self) -> bool {
        self.used < self.size.unwrap_or(0)
    }
}
