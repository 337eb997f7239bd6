//! Whose turn it is under `concurrency` and maintenance.
//!
//! A run takes a place from its admission for as long as it is active, so its clean-up and its lost attempts count. Every active run
//! is a member, since a limit that is applied later must count the runs that have begun.

use crate::{Queueing, RunSpec};
use finback_core::RunId;
use finback_workflow::Name;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// `None` stands for a run that has no key, which counts against every key.
type Key = Option<Arc<str>>;
/// Runs by the order of their arrival.
type Line = BTreeMap<u64, RunId>;

#[derive(Default)]
pub struct Admission {
    is_in_maintenance: bool,
    /// The limit of each stored workflow, which holds for runs of its earlier versions too.
    limits: HashMap<Name, Option<u32>>,
    gates: HashMap<Name, Gate>,
    members: HashMap<RunId, Member>,
    /// The lines in which a run may have come to its turn.
    stirred: BTreeSet<(Name, Key)>,
    arrivals: u64,
}

/// The open runs under one name.
#[derive(Default)]
struct Gate {
    groups: BTreeMap<Key, Group>,
    admitted: usize,
    queued: usize,
}

#[derive(Default)]
struct Group {
    admitted: Line,
    new_work: Line,
    calls: Line,
}

struct Member {
    workflow: Name,
    key: Key,
    arrival: u64,
    queued: Option<Queueing>,
    own_limit: Option<u32>,
    is_stored: bool,
}

/// Why a run is queued.
#[derive(Clone, Copy, Debug)]
pub enum Holdup {
    Maintenance,
    /// This run has a place, or is ahead in the line.
    Behind(RunId),
}

impl Group {
    fn line(&mut self, queued: Option<Queueing>) -> &mut Line {
        match queued {
            None => &mut self.admitted,
            Some(Queueing::NewWork) => &mut self.new_work,
            Some(Queueing::Call) => &mut self.calls,
        }
    }

    fn lines(&self) -> [&Line; 3] {
        [&self.admitted, &self.calls, &self.new_work]
    }
}

impl Gate {
    fn count(&mut self, queued: Option<Queueing>) -> &mut usize {
        if queued.is_some() { &mut self.queued } else { &mut self.admitted }
    }

    /// The groups whose runs count against this key.
    fn rivals(&self, key: &Key) -> Vec<&Group> {
        match key {
            None => self.groups.values().collect(),
            Some(_) => [&None, key].into_iter().filter_map(|key| self.groups.get(key)).collect(),
        }
    }
}

impl Admission {
    pub fn set_maintenance(&mut self, is_on: bool) {
        self.is_in_maintenance = is_on;
        for name in Vec::from_iter(self.gates.keys().cloned()) {
            self.stir(&name, &None);
        }
    }

    /// `None` removes the workflow.
    pub fn define(&mut self, workflow: &Name, limit: Option<Option<u32>>) {
        match limit {
            Some(limit) => self.limits.insert(workflow.to_owned(), limit),
            None => self.limits.remove(workflow),
        };
        self.stir(&workflow.clone(), &None);
    }

    /// Whether a run must wait to be [admitted](Self::next), which may be at once.
    pub fn must_queue(&self, spec: &RunSpec, queueing: Queueing) -> bool {
        let limit = self.limit(&spec.workflow.name, own_limit(spec), spec.version.is_some());
        limit.is_some()
            || spec.concurrency_key.is_some()
            || (self.is_in_maintenance && queueing == Queueing::NewWork)
    }

    pub fn has(&self, id: RunId) -> bool {
        self.members.contains_key(&id)
    }

    pub fn enter(&mut self, id: RunId, spec: &RunSpec, queued: Option<Queueing>) {
        self.arrivals += 1;
        let member = Member {
            workflow: spec.workflow.name.clone(),
            key: spec.concurrency_key.as_deref().map(Arc::from),
            arrival: self.arrivals,
            queued,
            own_limit: own_limit(spec),
            is_stored: spec.version.is_some(),
        };
        self.insert(id, member);
    }

    pub fn leave(&mut self, id: RunId) {
        if let Some(Member { workflow, key, .. }) = self.remove(id) {
            self.stir(&workflow, &key);
        }
    }

    pub fn is_stirred(&self) -> bool {
        !self.stirred.is_empty()
    }

    /// Gives the next run whose turn has come its place.
    pub fn next(&mut self) -> Option<RunId> {
        while let Some((workflow, key)) = self.stirred.pop_first() {
            let Some(id) = self.first_in_line(&workflow, &key).filter(|&id| self.has_room_for(id)) else {
                continue;
            };
            let member = self.remove(id)?;
            self.insert(id, Member { queued: None, ..member });
            self.stirred.insert((workflow, key));
            return Some(id);
        }
        None
    }

    /// The open runs that count against a run with this spec. In each group, those that have a place come first.
    pub fn rivals(&self, spec: &RunSpec) -> impl Iterator<Item = RunId> + use<'_> {
        let key = spec.concurrency_key.as_deref().map(Arc::from);
        let groups = self.gates.get(&spec.workflow.name).map(|gate| gate.rivals(&key));
        groups.into_iter().flatten().flat_map(Group::lines).flat_map(Line::values).copied()
    }

    pub fn holdup(&self, id: RunId, spec: &RunSpec) -> Option<Holdup> {
        if self.members.get(&id)?.queued? == Queueing::NewWork && self.is_in_maintenance {
            return Some(Holdup::Maintenance);
        }
        if let Some(group) = self.firing_of(&self.members[&id]) {
            return group.admitted.values().next().copied().map(Holdup::Behind);
        }
        self.rivals(spec).find(|&other| other != id).map(Holdup::Behind)
    }

    /// How many of the workflow's open runs have a place, and how many are queued.
    pub fn counts(&self, workflow: &Name) -> (usize, usize) {
        self.gates.get(workflow).map_or((0, 0), |gate| (gate.admitted, gate.queued))
    }

    /// A submitted file has its own limit, or else that of the stored workflow with its name.
    fn limit(&self, workflow: &Name, own: Option<u32>, is_stored: bool) -> Option<u32> {
        match self.limits.get(workflow) {
            Some(&stored) if is_stored => stored,
            stored => own.or(stored.copied().flatten()),
        }
    }

    /// Without any limit, a key stands for one firing upstream, whose runs take turns.
    fn firing_of(&self, member: &Member) -> Option<&Group> {
        let Member { workflow, key, own_limit, is_stored, .. } = member;
        let is_unlimited = own_limit.is_none() && self.limit(workflow, None, *is_stored).is_none();
        self.gates[workflow].groups.get(key).filter(|_| key.is_some() && is_unlimited)
    }

    fn first_in_line(&self, workflow: &Name, key: &Key) -> Option<RunId> {
        let group = self.gates.get(workflow)?.groups.get(key)?;
        let new_work = group.new_work.first_key_value().filter(|_| !self.is_in_maintenance);
        new_work.into_iter().chain(group.calls.first_key_value()).min().map(|(_, &id)| id)
    }

    fn has_room_for(&self, id: RunId) -> bool {
        if let Some(group) = self.firing_of(&self.members[&id]) {
            return group.admitted.is_empty();
        }
        let Member { workflow, key, own_limit, is_stored, .. } = &self.members[&id];
        let gate = &self.gates[workflow];
        let taken = match key {
            None => gate.admitted,
            Some(_) => gate.rivals(key).iter().map(|group| group.admitted.len()).sum(),
        };
        self.limit(workflow, *own_limit, *is_stored).is_none_or(|limit| taken < limit as usize)
    }

    fn insert(&mut self, id: RunId, member: Member) {
        let gate = self.gates.entry(member.workflow.clone()).or_default();
        gate.groups.entry(member.key.clone()).or_default().line(member.queued).insert(member.arrival, id);
        *gate.count(member.queued) += 1;
        if member.queued.is_some() {
            self.stirred.insert((member.workflow.clone(), member.key.clone()));
        }
        self.members.insert(id, member);
    }

    fn remove(&mut self, id: RunId) -> Option<Member> {
        let member = self.members.remove(&id)?;
        let gate = self.gates.get_mut(&member.workflow)?;
        *gate.count(member.queued) -= 1;
        let group = gate.groups.get_mut(&member.key)?;
        group.line(member.queued).remove(&member.arrival);
        if group.lines().iter().all(|line| line.is_empty()) {
            gate.groups.remove(&member.key);
        }
        if gate.groups.is_empty() {
            self.gates.remove(&member.workflow);
        }
        Some(member)
    }

    /// Has the lines looked at that a run with this key counts against.
    fn stir(&mut self, workflow: &Name, key: &Key) {
        let Some(gate) = self.gates.get(workflow).filter(|gate| gate.queued > 0) else { return };
        let keys = match key {
            None => gate.groups.keys().cloned().collect(),
            Some(_) => vec![None, key.clone()],
        };
        self.stirred.extend(keys.into_iter().map(|key| (workflow.clone(), key)));
    }
}

fn own_limit(spec: &RunSpec) -> Option<u32> {
    spec.workflow.concurrency.as_ref().map(|concurrency| concurrency.limit)
}
