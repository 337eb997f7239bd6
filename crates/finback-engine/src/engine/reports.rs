//! What workers say of their attempts.

use super::{Engine, RunError};
use crate::pace::Pace;
use crate::{Now, TaskId};
use finback_core::{AttemptId, RunId, WorkerId};
use finback_wire::{NotStarted, Outcome, Report, Running, ToWorker};
use std::collections::BTreeSet;
use std::time::Duration;

/// A task that cannot start on this many workers fails.
const MAX_WORKERS_TRIED: usize = 4;
/// Outputs up to this size take no more than the rest of a task's record.
const OUTPUT_BYTES_WHEN_FULL: usize = 1024;

impl Engine {
    pub(super) fn running(&mut self, worker: WorkerId, Running { id, started_ago }: Running, now: Now) {
        if let Some(task) = self.worker(worker).announce(id) {
            self.change_run(id.run, |run| run.started(task, started_ago, now));
        }
        self.send_after_commit(worker, ToWorker::RunningAck(id));
        self.update_offer(worker);
    }

    /// A repeated or stale report changes nothing, and is acknowledged so that the worker can drop it.
    pub(super) fn report(&mut self, worker: WorkerId, report: Report, now: Now) {
        let id = report.id;
        self.conclude(worker, report, now);
        self.send_after_commit(worker, ToWorker::ReportAck(id));
        self.update_offer(worker);
    }

    /// Squares what the master thinks that a connected worker holds with what the worker says.
    pub(super) fn reconcile(&mut self, worker: WorkerId, held: &[AttemptId], now: Now) {
        let listed: BTreeSet<AttemptId> = held.iter().copied().collect();
        for (id, hold) in self.worker(worker).held().into_iter().filter(|(id, _)| !listed.contains(id)) {
            let link = self.workers[&worker].link.as_ref().expect("a connected worker");
            let outcome = match hold.task.and_then(|task| self.runs[&id.run].run.latest_attempt(task)) {
                // A keeper forgets an attempt only after the master has stored its end. So if the keeper that it
                // was sent to does not have it, the dispatch never arrived.
                Some(it) if it.incarnation == link.incarnation && it.started_at.is_none() && !it.restored => {
                    Outcome::NotStarted(NotStarted::GivenBack)
                }
                Some(it) if it.incarnation != link.incarnation && !link.buried.contains(&it.incarnation) => {
                    self.worker(worker).orphan(id);
                    continue;
                }
                _ => Outcome::Vanished,
            };
            self.conclude(worker, Report::new(id, outcome, Duration::ZERO), now);
        }
        for id in listed {
            self.worker(worker).hold(id, None, None);
        }
        for (id, hold) in self.worker(worker).held() {
            if hold.task.is_none_or(|task| self.runs[&id.run].run.stops(task)) {
                self.send_after_commit(worker, ToWorker::Kill(id));
            }
        }
    }

    fn conclude(&mut self, worker: WorkerId, mut report: Report, now: Now) {
        let run = report.id.run;
        let Some(task) = self.unhold(worker, report.id) else {
            return self.late_logs.extend((!report.log.is_empty()).then_some((report.id, report.log)));
        };
        let output_bytes: usize = report.outputs.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.memory.is_full() && output_bytes > OUTPUT_BYTES_WHEN_FULL {
            report.outputs.clear();
            report.fault = Some(format!("its outputs cannot be kept: {}", RunError::Full));
        }
        let mut try_elsewhere = false;
        match &report.outcome {
            Outcome::Finished(_) | Outcome::Stopped(..) => {
                self.worker(worker).finished_one(report.ran_for);
                self.open_run(run).run.pace.record(report.ran_for);
            }
            Outcome::NotStarted(NotStarted::GivenBack) | Outcome::Vanished => {
                self.worker(worker).pace = Pace::default();
            }
            Outcome::NotStarted(NotStarted::WorkerFault(fault)) => {
                self.worker(worker).suspend(fault.clone(), now);
                self.review_at(worker, Some(now.tick));
            }
            Outcome::NotStarted(NotStarted::TaskFault(_)) => {
                try_elsewhere = self.has_other_worker(run, task, worker);
            }
        }
        self.change_run(run, |run| run.conclude(task, report, try_elsewhere, now));
    }

    /// Keeps one worker that lacks a program from failing the whole queue.
    fn has_other_worker(&self, id: RunId, task: TaskId, tried: WorkerId) -> bool {
        let mut demand = self.runs[&id].run.demand(task);
        demand.gives_up = true;
        demand.filter.except.push(tried);
        demand.filter.except.sort_unstable();
        demand.filter.except.len() < MAX_WORKERS_TRIED && self.placement.can_serve(id, &demand)
    }
}
