//! Why a task is in its state.

use super::Cluster;
use crate::placement::Demand;
use crate::{AttemptRecord, Pause, Run, TaskId, TaskRecord};
use finback_api::WorkerStatus;
use finback_core::TaskState;
use finback_workflow::{Action, When, format_duration};

/// The reason, where it lies with the task itself.
pub fn own(action: &Action, state: TaskState, record: &TaskRecord) -> Option<String> {
    let latest = record.attempts.last();
    match (state, record.pause, record.live_call()) {
        (.., Some(run)) => Some(format!("run {run}")),
        (TaskState::Waiting, Pause::Until(_), _) if record.since.is_some() => {
            Some(format!("the file is not there yet ({})", action.headline()))
        }
        (TaskState::Waiting, Pause::Until(end), _) if record.failures > 0 => {
            Some(format!("retrying at {end:.0}"))
        }
        (TaskState::Waiting, Pause::Until(end), _) => Some(format!("delayed until {end:.0}")),
        (TaskState::Waiting, ..) if record.question.is_some() => {
            record.question.as_ref().map(|question| format!("waiting for approval: {question}"))
        }
        (TaskState::Waiting, ..) if record.since.is_some() && matches!(action, Action::WaitForRun(_)) => {
            let unchecked = || format!("about to look for that run ({})", action.headline());
            Some(record.missing.as_deref().map_or_else(unchecked, str::to_owned))
        }
        (TaskState::Queued, ..) => {
            record.start_fault.as_ref().map(|fault| format!("waiting for another worker; {fault}"))
        }
        (TaskState::Assigned, ..) => Some(format!("sent to {}", latest?.worker_name)),
        (TaskState::Cancelling, ..) if latest?.unsettled => Some(format!(
            "worker {} is lost and may still run it; if it is gone for good, use `finback forget`",
            latest?.worker_name
        )),
        (TaskState::Cancelling, ..) => {
            Some(format!("waiting for {} to confirm that it has stopped", latest?.worker_name))
        }
        _ if record.verdict.is_none() => None,
        _ if record.reason.is_some() => record.reason.clone(),
        _ if record.called.is_some() => record.called.as_ref().map(|called| format!("run {}", called.run)),
        _ => {
            let AttemptRecord { reason, late, unsettled, .. } = latest?;
            let reason = reason.as_ref()?;
            Some(match late {
                Some(late) => format!("{reason}; its worker later reported: {}", late.description),
                None if *unsettled => format!("{reason}; it may still be running"),
                None => reason.clone(),
            })
        }
    }
}

pub fn in_silence(state: TaskState, attempt: &AttemptRecord, worker: &WorkerStatus) -> String {
    let name = &attempt.worker_name;
    let since = worker.last_heartbeat;
    let lease = format_duration(attempt.lease);
    match state {
        TaskState::Cancelling => {
            format!("waiting for {name} to confirm that it has stopped; last heard at {since:.0}")
        }
        _ => format!("{name} was last heard at {since:.0} and has {lease} to return, or the attempt is lost"),
    }
}

/// The reason, where it lies with other tasks.
pub fn in_graph(run: &Run, id: TaskId) -> Option<String> {
    if let Some(counts) = run.item_counts(id) {
        return Some(match (counts.total(), counts.failed) {
            (0, _) => "it has no items".into(),
            (total, 0) => format!("{} of {total} items succeeded", counts.succeeded),
            (total, failed) => format!("{failed} of {total} items failed"),
        });
    }
    let task = run.plan.task(id.task);
    let needs =
        || task.needs.iter().map(|&need| (need, &run.plan.task(need).name, run.state_of(need.into())));
    match run.state_of(id) {
        TaskState::Cancelled => Some("the run was cancelled".into()),
        TaskState::Skipped if task.flow().when == When::Failure => {
            Some("nothing that it needs has failed".into())
        }
        TaskState::Skipped => {
            let failed = needs().find(|&(need, _, state)| {
                state == TaskState::Failed && !run.plan.settings(need).allow_failure
            });
            let skipped = || needs().find(|&(.., state)| state == TaskState::Skipped);
            failed
                .map(|(_, name, _)| format!("it needs `{name}`, which failed"))
                .or_else(|| skipped().map(|(_, name, _)| format!("it needs `{name}`, which was skipped")))
        }
        TaskState::Waiting => {
            let mut unmet = needs().filter(|&(need, ..)| !run.is_over(need));
            Some(match (unmet.next(), unmet.count()) {
                (Some((_, name, _)), 0) => format!("waiting for `{name}`"),
                (Some((_, name, _)), more) => format!("waiting for `{name}` and {more} more"),
                _ if run.record.held => {
                    "held since a restore, as it may have run already; `finback release` lets it go".into()
                }
                _ if run.awaits_admission(id) => {
                    format!("waiting for its turn, with {} at once", run.parallel(id.task))
                }
                _ if matches!(task.action, Action::Call(_))
                    || (id.item.is_none() && task.flow().fan.is_some()) =>
                {
                    "about to start, once the master has room; it carries only so many items and runs at once"
                        .into()
                }
                _ => "about to start".into(),
            })
        }
        _ => None,
    }
}

pub fn in_queue(run: &Run, Demand { filter, resources, pool, .. }: &Demand, cluster: &Cluster) -> String {
    match pool.as_ref().map(|name| (name, cluster.pools.iter().find(|pool| pool.name == *name))) {
        Some((name, None)) => {
            return format!("there is no pool `{name}`; make it with `finback pool set NAME SIZE`");
        }
        Some((name, Some(pool))) if pool.used >= pool.size => {
            return format!(
                "waiting for the pool `{name}`, in which {} of {} places are taken",
                pool.used, pool.size
            );
        }
        _ => {}
    }
    let labelled = || {
        cluster
            .workers
            .iter()
            .filter(|worker| !worker.state.is_away())
            .filter(|it| filter.names(it.id) && filter.has_labels(&it.profile))
    };
    let suitable = || labelled().filter(|worker| filter.lack(&worker.profile).is_none());
    let labels: Vec<_> = filter.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let with_labels = format!("the label{} {}", if labels.len() == 1 { "" } else { "s" }, labels.join(", "));

    if suitable().any(|worker| worker.reason.is_none()) {
        if *resources == Default::default() {
            "waiting for a free slot".into()
        } else {
            format!("waiting for {resources} to be free")
        }
    } else if let Some(worker) = suitable().next() {
        format!(
            "no worker takes it now ({}: {})",
            worker.profile.name,
            worker.reason.as_deref().unwrap_or_default()
        )
    } else if let Some(lack) = labelled().find_map(|worker| filter.lack(&worker.profile)) {
        if labels.is_empty() {
            format!("no connected worker {lack}")
        } else {
            format!("no connected worker with {with_labels} {lack}")
        }
    } else if let Some((_, name)) = &run.record.pinned {
        format!("the run stays on {name}, which is not connected")
    } else if labels.is_empty() {
        "no worker is connected".into()
    } else {
        format!("no connected worker has {with_labels}")
    }
}
