//! What a task asks of a worker, and what a worker has to give.

use super::{Clearance, Clearances};
use finback_core::WorkerId;
use finback_wire::Profile;
use finback_workflow::{DEDICATED, Labels, Name, Project, Resources, Settings};
use std::collections::BTreeSet;

/// Which workers could take a task, if they were idle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WorkerFilter {
    pub project: Project,
    /// The task runs in a container.
    pub has_image: bool,
    pub labels: Labels,
    pub users: BTreeSet<String>,
    pub size: Resources,
    /// A worker of the first protocol would run the task wrongly.
    pub needs_current_worker: bool,
    pub only: Option<WorkerId>,
    /// The workers that must not take the task, in sorted order.
    pub except: Vec<WorkerId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub filter: WorkerFilter,
    pub resources: Resources,
    pub pool: Option<Name>,
    pub priority: i32,
    /// With no worker in service that suits it, the task is taken out of the queue.
    pub gives_up: bool,
}

/// An amount of one worker. CPUs count as slots, so that a task that asks for none has its share too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub slots: u32,
    pub memory_bytes: u64,
    pub gpus: u32,
}

/// Slots taken per slot, as a fraction of `FULL`. At `FULL` or more, a further task would wait on the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fill(u64);

/// The state of a worker that is connected and fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    /// How full the worker is, or `None` if it takes no more now.
    pub fill: Option<Fill>,
    pub free: Room,
}

impl WorkerFilter {
    pub fn of(project: &Project, settings: &Settings) -> Self {
        Self {
            project: project.clone(),
            has_image: settings.image.is_some(),
            labels: settings.on.clone(),
            users: settings.user.iter().cloned().collect(),
            size: settings.resources,
            ..Self::default()
        }
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.labels.extend(other.labels);
        self.users.extend(other.users);
        self.has_image &= other.has_image;
        self.needs_current_worker |= other.needs_current_worker;
        Self { size: self.size.max(other.size), ..self }
    }

    /// Whether the worker serves the project, and has the labels.
    pub fn has_labels(&self, profile: &Profile, clearances: &Clearances) -> bool {
        clearances.contains_key(&self.project)
            && self.labels.iter().all(|(key, value)| profile.labels.get(key) == Some(value))
            && (self.labels.contains_key(DEDICATED) || !profile.labels.contains_key(DEDICATED))
    }

    /// What a worker with the right labels lacks, to follow "no worker".
    pub fn lack(&self, profile: &Profile, clearances: &Clearances) -> Option<String> {
        match clearances.get(&self.project) {
            Some(Clearance::Full) => {}
            None => return Some("serves its project".into()),
            Some(Clearance::Barred(lack)) => return Some(lack.clone()),
            Some(Clearance::AsUsers(users)) => {
                if let Some(user) = self.users.iter().find(|user| !users.contains(user)) {
                    return Some(format!(
                        "runs this project's tasks as {user}; its `user` can be {}",
                        users.join(" or ")
                    ));
                }
            }
            Some(Clearance::InContainers(_)) if self.has_image && self.users.is_empty() => {}
            Some(Clearance::InContainers(_)) => {
                return Some(
                    "runs this project's tasks outside containers; it needs an `image`, and no `user`".into(),
                );
            }
        }
        if let Some(user) = self.users.iter().find(|user| !profile.users.contains(user)) {
            return Some(format!("allows the user {user} (see --allow-user)"));
        }
        if !profile.resources().covers(self.size) {
            return Some(format!("has {}", self.size));
        }
        // The first protocol's launcher lets a task of another user run code as root.
        let is_for_another_user = || self.users.iter().any(|user| profile.users.first() != Some(user));
        let is_confined = clearances.get(&self.project) != Some(&Clearance::Full);
        let is_too_old =
            profile.needs_upgrade() && (self.needs_current_worker || is_confined || is_for_another_user());
        is_too_old.then(|| "is new enough for it; upgrade one, and let it become idle once".into())
    }

    pub(crate) fn is_by_labels_alone(&self) -> bool {
        self.users.is_empty() && !self.needs_current_worker && self.size == Resources::default()
    }

    pub(crate) fn names(&self, worker: WorkerId) -> bool {
        self.only.is_none_or(|only| only == worker) && !self.except.contains(&worker)
    }

    pub(crate) fn accepts(&self, worker: WorkerId, profile: &Profile, clearances: &Clearances) -> bool {
        self.has_labels(profile, clearances) && self.names(worker) && self.lack(profile, clearances).is_none()
    }
}

impl Room {
    pub fn all_of(profile: &Profile) -> Self {
        Self { slots: profile.slots, memory_bytes: profile.memory_bytes, gpus: profile.gpus }
    }

    pub fn needed(Resources { millicpus, memory_bytes, gpus }: Resources, profile: &Profile) -> Self {
        let share =
            millicpus.saturating_mul(profile.slots.into()).div_ceil(profile.resources().millicpus.max(1));
        Self { slots: share.clamp(1, profile.slots.max(1).into()) as u32, memory_bytes, gpus }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            slots: self.slots + other.slots,
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            gpus: self.gpus + other.gpus,
        }
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            slots: self.slots.saturating_sub(other.slots),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }

    pub fn holds(self, wanted: Self) -> bool {
        wanted.less(self) == Self::default()
    }
}

impl Fill {
    pub const FULL: Self = Self(1 << 20);

    pub fn new(taken: u32, slots: u32) -> Self {
        Self(u64::from(taken) * Self::FULL.0 / u64::from(slots))
    }
}
