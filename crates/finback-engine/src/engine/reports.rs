//! What workers say, of themselves and of their attempts.

use super::Engine;
use crate::fleet::Sender;
use crate::pace::Pace;
use crate::{CommandError, Now, SessionId, TaskId};
use finback_core::{AttemptId, RunId, WorkerId};
use finback_wire::{NotStarted, Outcome, Register, Report, Running, ToMaster, ToWorker};
use std::collections::BTreeSet;
use std::time::Duration;

/// A task that cannot start on this many workers fails.
const MAX_WORKERS_TRIED: usize = 4;
/// A full master still takes outputs up to this size, which is no more than the rest of a task's record.
const OUTPUT_BYTES_WHEN_FULL: usize = 1024;

impl Engine {
    pub fn receive(&mut self, session: SessionId, message: ToMaster, now: Now) {
        match (self.fleet.sender(session), message) {
            (Sender::Unknown, _) => {}
            (Sender::Unregistered, ToMaster::Register(register)) => self.register(session, *register, now),
            (Sender::Unregistered, ToMaster::SeesMaster) => self.fleet.note_sees_master(session),
            (Sender::Unregistered, _) => self.fleet.close(session, &mut self.outbox, now),
            // The list of attempts in a repeated registration is out of date by now.
            (Sender::Registered(_), ToMaster::Register(_) | ToMaster::SeesMaster) => {}
            (Sender::Registered(worker), ToMaster::Heartbeat(heartbeat)) => {
                self.fleet.heartbeat(worker, session, heartbeat, &mut self.outbox, now);
            }
            (Sender::Registered(worker), ToMaster::Running(Running { id, started_ago })) => {
                if let Some(task) = self.fleet.edit(worker).announce(id) {
                    self.runs.change(id.run, |run| run.started(task, started_ago, now));
                }
                self.fleet.send(worker, ToWorker::RunningAck(id), &mut self.outbox);
            }
            // A repeated or stale report changes nothing, and is acknowledged so that the worker can drop it.
            (Sender::Registered(worker), ToMaster::Report(report)) => {
                let id = report.id;
                self.conclude(worker, *report, now);
                self.fleet.send(worker, ToWorker::ReportAck(id), &mut self.outbox);
            }
            (Sender::Registered(worker), ToMaster::LookAgain(look)) => {
                if let Some(task) = self.fleet.edit(worker).watches.remove(&look) {
                    self.runs.end_watch(look.run, task);
                }
            }
            (Sender::Registered(worker), ToMaster::Arrivals(arrivals)) => {
                let name = self.fleet[worker].record.profile.name.clone();
                self.file_watches.take_in(worker, name, arrivals, &mut self.outbox);
            }
            (Sender::Registered(worker), ToMaster::Leave) => {
                self.reconcile(worker, &[], now);
                self.fleet.leave(worker, session, &mut self.outbox, now);
            }
        }
    }

    fn register(&mut self, session: SessionId, register: Register, now: Now) {
        let Some(worker) = self.fleet.register(session, &register, &mut self.outbox, now) else { return };
        self.reconcile(worker, &register.held, now);
        self.file_watches.registered(worker, session);
        // This comes last, since the lease of an orphaned attempt counts from the worker's last word before this one.
        self.fleet.edit(worker).hear(register.heartbeat, now);
    }

    /// Squares what the master thinks that a connected worker holds with what the worker says.
    fn reconcile(&mut self, worker: WorkerId, held: &[AttemptId], now: Now) {
        let listed: BTreeSet<AttemptId> = held.iter().copied().collect();
        for (id, task) in self.fleet[worker].held().into_iter().filter(|(id, _)| !listed.contains(id)) {
            let link = self.fleet[worker].link.as_ref().expect("a connected worker");
            let outcome = match task.and_then(|task| self.runs[id.run].latest_attempt(task)) {
                // A keeper forgets an attempt only after the master has stored its end. So if the keeper that it
                // was sent to does not have it, the dispatch never arrived.
                Some(it) if it.incarnation == link.incarnation && it.started_at.is_none() && !it.restored => {
                    Outcome::NotStarted(NotStarted::GivenBack)
                }
                Some(it) if it.incarnation != link.incarnation && !link.buried.contains(&it.incarnation) => {
                    self.fleet.edit(worker).orphan(id);
                    continue;
                }
                _ => Outcome::Vanished,
            };
            self.conclude(worker, Report::new(id, outcome, Duration::ZERO), now);
        }
        for id in listed {
            self.fleet.edit(worker).hold(id, None, None);
        }
        for (id, task) in self.fleet[worker].held() {
            if task.is_none_or(|task| self.runs[id.run].stops(task)) {
                self.fleet.send(worker, ToWorker::Kill(id), &mut self.outbox);
            }
        }
    }

    fn conclude(&mut self, worker: WorkerId, mut report: Report, now: Now) {
        let run = report.id.run;
        let Some(task) = self.unhold(worker, report.id) else {
            if !report.log.is_empty() {
                self.outbox.batch.changes.late_logs.push((report.id, report.log));
            }
            return;
        };
        let output_bytes: usize = report.outputs.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.runs.memory().is_full() && output_bytes > OUTPUT_BYTES_WHEN_FULL {
            report.outputs.clear();
            report.fault = Some(format!("its outputs cannot be kept: {}", CommandError::Full));
        }
        let mut try_elsewhere = false;
        match &report.outcome {
            Outcome::Finished(_) | Outcome::Stopped(..) => {
                self.fleet.edit(worker).finished_one(report.ran_for);
            }
            Outcome::NotStarted(NotStarted::GivenBack) | Outcome::Vanished => {
                self.fleet.edit(worker).pace = Pace::default();
            }
            Outcome::NotStarted(NotStarted::Unchanged) => {}
            Outcome::NotStarted(NotStarted::WorkerFault(fault)) => {
                self.fleet.edit(worker).suspend(fault.clone(), now);
                self.fleet.review_now(worker, now);
            }
            Outcome::NotStarted(NotStarted::TaskFault(_)) => {
                try_elsewhere = self.has_other_worker(run, task, worker);
            }
        }
        let look = report.is_watching.then_some(report.id);
        self.runs.change(run, |run| run.conclude(task, report, try_elsewhere, now));
        if let Some(look) = look.filter(|_| self.runs[run].is_watched(task)) {
            self.fleet.edit(worker).watches.insert(look, task);
        }
    }

    /// Whether another worker could try the task. This keeps one worker that lacks a program from failing the whole queue.
    fn has_other_worker(&mut self, id: RunId, task: TaskId, tried: WorkerId) -> bool {
        self.fleet.publish(&mut self.runs.placement);
        let mut demand = self.runs[id].demand(task);
        demand.gives_up = true;
        demand.filter.except.push(tried);
        demand.filter.except.sort_unstable();
        demand.filter.except.len() < MAX_WORKERS_TRIED && self.runs.placement.can_serve(id, &demand)
    }
}
