//! Workers as users see them.

use super::reasons::Explanation;
use crate::fleet::Worker;
use crate::placement::{Clearance, Clearances};
use crate::runs::admission::Holdup;
use crate::{AttemptRecord, Presence, Run, Served, TaskId};
use finback_api::{PoolStatus, WorkerLoad, WorkerProfile, WorkerStatus};
use finback_core::{ReasonCode, WorkerId, WorkerState};
use finback_wire::{Load, Profile};
use finback_workflow::Project;
use std::collections::BTreeMap;

/// A copy of the workers and pools, which explains why a task is queued or seems to stand still.
#[derive(Default)]
pub struct Cluster {
    pub(super) workers: BTreeMap<WorkerId, WorkerCopy>,
    pub(super) pools: Vec<PoolStatus>,
    /// The project's cap, if it has that many tasks on workers.
    pub(super) reached_cap: Option<u32>,
    /// Why the run itself is queued.
    pub(super) holdup: Option<Holdup>,
}

pub(super) struct WorkerCopy {
    pub status: WorkerStatus,
    pub profile: Profile,
    pub clearances: Clearances,
}

impl Cluster {
    pub(crate) fn new<'a>(
        workers: impl Iterator<Item = &'a Worker>,
        pools: Vec<PoolStatus>,
        reached_cap: Option<u32>,
        holdup: Option<Holdup>,
    ) -> Self {
        let copy = |worker: &Worker| WorkerCopy {
            status: worker_status(worker),
            profile: worker.record.profile.clone(),
            clearances: worker.clearances.clone(),
        };
        Self {
            workers: workers.map(|worker| (worker.record.id(), copy(worker))).collect(),
            pools,
            reached_cap,
            holdup,
        }
    }

    /// The task's attempt and its worker, if that worker has the attempt and is not being heard.
    pub fn silent_holder<'a>(
        &'a self,
        run: &'a Run,
        task: TaskId,
    ) -> Option<(&'a AttemptRecord, &'a WorkerStatus)> {
        let attempt = run.latest_attempt(task).filter(|attempt| !attempt.state.is_final())?;
        let worker = &self.workers.get(&attempt.worker)?.status;
        worker.state.is_away().then_some((attempt, worker))
    }
}

pub(crate) fn worker_status(worker: &Worker) -> WorkerStatus {
    let record = &worker.record;
    let state = match (&worker.link, record.presence) {
        (Some(_), _) if record.drained || worker.heartbeat.draining => WorkerState::Draining,
        (Some(_), _) => WorkerState::Live,
        (None, Presence::Expected) => WorkerState::Unreachable,
        (None, _) => WorkerState::Lost,
    };
    let (code, reason) = why_idle(worker).map(|it| (it.code, it.text)).unzip();
    let Profile { name, cpus, memory_bytes, slots, labels, gpus, users, protocol } = record.profile.clone();
    let Load { load_average, free_memory_bytes, free_disk_bytes } = worker.heartbeat.load;
    WorkerStatus {
        id: record.id(),
        profile: WorkerProfile { name, cpus, memory_bytes, slots, labels, gpus, users, protocol },
        projects: match &record.projects {
            Served::All => None,
            Served::Only(names) => Some(names.clone()),
        },
        state,
        reason,
        code,
        last_heartbeat: record.last_heartbeat,
        address: worker.link.as_ref().map(|link| link.address.clone()),
        running: worker.held_count() as u32,
        load: WorkerLoad { load_average, free_memory_bytes, free_disk_bytes },
    }
}

/// The worker as one of its projects sees it: with none of the others, or of their users.
pub(crate) fn worker_status_in(worker: &Worker, project: &Project) -> WorkerStatus {
    let mut status = worker_status(worker);
    status.projects = Some([project.clone()].into());
    match worker.clearances.get(project) {
        Some(Clearance::Full) => {}
        Some(Clearance::AsUsers(users)) => status.profile.users.retain(|user| users.contains(user)),
        _ => status.profile.users.clear(),
    }
    status
}

/// Why the worker takes no tasks.
fn why_idle(worker: &Worker) -> Option<Explanation> {
    Some(if worker.record.revoked {
        Explanation::new(ReasonCode::WorkerRevoked, "revoked")
    } else if worker.link.is_none() {
        Explanation::new(ReasonCode::WorkerDisconnected, "not connected")
    } else if worker.heartbeat.draining {
        Explanation::new(ReasonCode::WorkerShutDown, "shutting down")
    } else if worker.record.drained {
        Explanation::new(ReasonCode::WorkerDrained, "drained by an operator")
    } else if let Some(suspension) = &worker.suspension {
        Explanation::new(ReasonCode::WorkerUnfit, format!("tasks cannot start: {}", suspension.fault))
    } else {
        Explanation::new(ReasonCode::WorkerUnfit, worker.heartbeat.unfit.as_ref()?)
    })
}
