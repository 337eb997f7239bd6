//! Why a task is in a state that no stored reason explains. This is worked out whenever it is shown.

use super::Cluster;
use super::reasons::{self, Explanation};
use crate::Clearance;
use crate::placement::Demand;
use crate::runs::admission::Holdup;
use crate::{AttemptRecord, Pause, Run, TaskId, TaskRecord};
use finback_api::WorkerStatus;
use finback_core::{ReasonCode, TaskState};
use finback_workflow::{Action, Resources, TaskIndex, When, format_duration};

fn say(code: ReasonCode, text: impl ToString) -> Option<Explanation> {
    Some(Explanation::new(code, text))
}

/// The reason, where it lies with the task itself.
pub(super) fn own(action: &Action, state: TaskState, record: &TaskRecord) -> Option<Explanation> {
    if let Some(run) = record.live_call() {
        return say(ReasonCode::CalledRun, format!("run {run}"));
    }
    let latest = record.attempts.last();
    match (state, record.pause) {
        (TaskState::Waiting, Pause::Until(_)) if record.since.is_some() => {
            say(ReasonCode::WaitingForFile, format!("the file is not there yet ({})", action.headline()))
        }
        (TaskState::Waiting, Pause::Until(end)) if record.failures > 0 => {
            say(ReasonCode::RetryPending, format!("retrying at {end:.0}"))
        }
        (TaskState::Waiting, Pause::Until(end)) => {
            say(ReasonCode::Delayed, format!("delayed until {end:.0}"))
        }
        (TaskState::Waiting, _) if let Some(question) = &record.question => {
            say(ReasonCode::WaitingForApproval, format!("waiting for approval: {question}"))
        }
        (TaskState::Waiting, _) if record.since.is_some() && matches!(action, Action::WaitForRun(_)) => {
            match &record.missing {
                Some(missing) => say(ReasonCode::WaitingForRun, missing),
                None => say(
                    ReasonCode::WaitingForRun,
                    format!("about to look for that run ({})", action.headline()),
                ),
            }
        }
        (TaskState::Queued, _) => {
            let fault = record.start_fault.as_ref()?;
            say(ReasonCode::WaitingForOtherWorker, format!("waiting for another worker; {fault}"))
        }
        (TaskState::Assigned, _) if latest?.is_probe => say(
            ReasonCode::Dispatched,
            format!("{} is resolving its packages or its image", latest?.worker_name),
        ),
        (TaskState::Assigned, _) => say(ReasonCode::Dispatched, format!("sent to {}", latest?.worker_name)),
        (TaskState::Cancelling, _) => {
            let worker = &latest?.worker_name;
            let text = if latest?.unsettled {
                format!(
                    "worker {worker} is lost and may still run it; if it is gone for good, use `finback forget`"
                )
            } else {
                format!("waiting for {worker} to confirm that it has stopped")
            };
            say(ReasonCode::Stopping, text)
        }
        _ => reasons::of_resolution(record),
    }
}

/// The reason of a task whose worker is not being heard.
pub(super) fn in_silence(state: TaskState, attempt: &AttemptRecord, worker: &WorkerStatus) -> Explanation {
    let name = &attempt.worker_name;
    let since = worker.last_heartbeat;
    let lease = format_duration(attempt.lease);
    let text = match state {
        TaskState::Cancelling => {
            format!("waiting for {name} to confirm that it has stopped; last heard at {since:.0}")
        }
        _ => format!("{name} was last heard at {since:.0} and has {lease} to return, or the attempt is lost"),
    };
    Explanation::new(ReasonCode::WorkerSilent, text)
}

/// The reason, where it lies with other tasks.
pub(super) fn in_graph(run: &Run, id: TaskId) -> Option<Explanation> {
    if let Some(counts) = run.item_counts(id) {
        let text = match (counts.total(), counts.failed) {
            (0, _) => "it has no items".into(),
            (total, 0) => format!("{} of {total} items succeeded", counts.succeeded),
            (total, failed) => format!("{failed} of {total} items failed"),
        };
        return say(ReasonCode::Items, text);
    }
    let task = run.plan.task(id.task);
    let needs = || task.needs.iter().copied();
    let name = |need| &run.plan.task(need).name;
    match run.state_of(id) {
        TaskState::Cancelled => say(ReasonCode::RunCancelled, "the run was cancelled"),
        TaskState::Skipped if task.flow().when == When::Failure => {
            say(ReasonCode::NoFailure, "nothing that it needs has failed")
        }
        TaskState::Skipped => {
            let in_state = |state| needs().filter(move |&need| run.state_of(need.into()) == state);
            if let Some(need) =
                in_state(TaskState::Failed).find(|&need| !run.plan.settings(need).allow_failure)
            {
                return say(ReasonCode::NeedFailed, format!("it needs `{}`, which failed", name(need)));
            }
            let Some(need) = in_state(TaskState::Skipped).next() else {
                return say(ReasonCode::NoFailure, "the failure that it was to handle has been mended");
            };
            say(ReasonCode::NeedSkipped, format!("it needs `{}`, which was skipped", name(need)))
        }
        TaskState::Waiting => {
            let mut unmet = needs().filter(|&need| !run.is_over(need));
            let needs_room =
                matches!(task.action, Action::Call(_)) || (id.item.is_none() && task.flow().fan.is_some());
            match (unmet.next().map(|need| unfinished_at_or_above(run, need)), unmet.count()) {
                (Some(need), 0) => say(ReasonCode::WaitingForNeeds, format!("waiting for `{}`", name(need))),
                (Some(need), more) => {
                    say(ReasonCode::WaitingForNeeds, format!("waiting for `{}` and {more} more", name(need)))
                }
                _ if run.record.held => say(
                    ReasonCode::Held,
                    "held since a restore, as it may have run already; `finback release` lets it go",
                ),
                _ if run.record.queued.is_some() => Some(for_turn(None)),
                _ if run.awaits_admission(id) => say(
                    ReasonCode::WaitingForTurn,
                    format!("waiting for its turn, with {} at once", run.parallel(id.task)),
                ),
                _ if needs_room => say(
                    ReasonCode::Starting,
                    "about to start, once the master has room; it carries only so many items and runs at once",
                ),
                _ => say(ReasonCode::Starting, "about to start"),
            }
        }
        _ => None,
    }
}

/// Why a run is queued.
pub(super) fn for_turn(holdup: Option<Holdup>) -> Explanation {
    match holdup {
        Some(Holdup::Maintenance) => {
            Explanation::new(ReasonCode::Maintenance, "waiting for `finback maintenance off`")
        }
        Some(Holdup::Behind(run)) => Explanation::new(
            ReasonCode::ConcurrencyLimit,
            format!("waiting for its turn under `concurrency`, behind run {run}"),
        ),
        None => Explanation::new(ReasonCode::ConcurrencyLimit, "waiting for its run's turn"),
    }
}

/// A need that is marked or skipped ahead of its turn still passes on the wait for what is above it.
fn unfinished_at_or_above(run: &Run, need: TaskIndex) -> TaskIndex {
    const MAX_STEPS: usize = 100;
    let next = |&task: &TaskIndex| {
        let above = run.plan.task(task).needs.iter().copied().find(|&above| !run.is_over(above));
        above.filter(|_| run.state_of(task.into()).is_final())
    };
    std::iter::successors(Some(need), next).take(MAX_STEPS).last().unwrap_or(need)
}

/// Why no worker has taken a queued task.
pub(super) fn in_queue(run: &Run, demand: &Demand, cluster: &Cluster) -> Explanation {
    let Demand { filter, resources, pool, .. } = demand;
    if let Some(name) = pool {
        match cluster.pools.iter().find(|pool| *pool.name == *name.local) {
            None => {
                let text = format!("there is no pool `{name}`; make it with `finback pool set NAME SIZE`");
                return Explanation::new(ReasonCode::NoSuchPool, text);
            }
            Some(pool) if pool.used >= pool.size => {
                let text = format!(
                    "waiting for the pool `{name}`, in which {} of {} places are taken",
                    pool.used, pool.size
                );
                return Explanation::new(ReasonCode::PoolFull, text);
            }
            Some(_) => {}
        }
    }
    if let Some(cap) = cluster.reached_cap {
        let text = format!("waiting, since its project has its cap of {cap} tasks on workers");
        return Explanation::new(ReasonCode::ProjectAtCap, text);
    }
    let present = || cluster.workers.values().filter(|worker| !worker.status.state.is_away());
    let labelled = || {
        present().filter(|worker| {
            filter.names(worker.status.id) && filter.has_labels(&worker.profile, &worker.clearances)
        })
    };
    let suitable = || {
        labelled()
            .filter(|worker| filter.lack(&worker.profile, &worker.clearances).is_none())
            .map(|worker| &worker.status)
    };
    if suitable().any(|worker| worker.reason.is_none()) {
        let text = if *resources == Resources::default() {
            "waiting for a free slot".into()
        } else {
            format!("waiting for {resources} to be free")
        };
        return Explanation::new(ReasonCode::WorkersBusy, text);
    }

    let labels: Vec<_> = filter.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let with_labels = format!("the label{} {}", if labels.len() == 1 { "" } else { "s" }, labels.join(", "));
    // A worker that takes the project's other tasks says more than one that takes none.
    let nearest = labelled()
        .min_by_key(|worker| matches!(worker.clearances.get(&filter.project), Some(Clearance::Barred(_))));
    let text = if let Some(worker) = suitable().min_by_key(|worker| &worker.profile.name) {
        format!(
            "no worker takes it now ({}: {})",
            worker.profile.name,
            worker.reason.as_deref().unwrap_or_default()
        )
    } else if let Some(lack) = nearest.and_then(|worker| filter.lack(&worker.profile, &worker.clearances)) {
        if labels.is_empty() {
            format!("no connected worker {lack}")
        } else {
            format!("no connected worker with {with_labels} {lack}")
        }
    } else if let Some((_, name)) = &run.record.pinned {
        format!("the run stays on {name}, which is not connected")
    } else if labels.is_empty() {
        if filter.project.is_default() {
            "no worker is connected".into()
        } else {
            format!(
                "no worker for the project is connected; `finback project join-token {}` lets one join",
                filter.project
            )
        }
    } else {
        format!("no connected worker has {with_labels}")
    };
    Explanation::new(ReasonCode::NoWorker, text)
}
