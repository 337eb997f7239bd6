//! Giving queued tasks to workers.

use super::Engine;
use crate::placement::Room;
use crate::worker::Claim;
use crate::{AttemptRecord, Now, TaskId};
use finback_core::{AttemptId, AttemptState, RunId, TaskState, Ticket, WorkerId};
use finback_wire::ToWorker;
use finback_workflow::Settings;
use std::sync::Arc;

/// Telling a class of a worker's new load is taken to cost as much as going through this many bytes.
const CLASS_EFFORT: usize = 32;

impl Engine {
    /// False if it has run out of budget.
    pub(super) fn dispatch(&mut self, now: Now) -> bool {
        for (run, task) in self.placement.begin_round(now.tick) {
            if self.is_queued(run, task) {
                self.change_run(run, |run| run.strand(task, now));
            }
        }
        // What is left over waits for the next batch.
        let began = self.effort;
        while !self.has_spent_budget(began)
            && let Some(found) = self.placement.next_match()
        {
            // A long task is not queued on a worker. Nor may short ones pass it, or it would never see a free slot.
            if found.must_queue && self.open_run(found.run).run.pace.queue_depth() == 0 {
                break;
            }
            let task = self.placement.take(&found);
            self.spend(self.placement.class_count() * CLASS_EFFORT);
            if self.is_queued(found.run, task) {
                self.assign(found.run, task, found.worker, now);
            }
        }
        !self.has_spent_budget(began)
    }

    /// A task that has waited too long is left in the queue, and dropped when its turn comes.
    fn is_queued(&self, run: RunId, task: TaskId) -> bool {
        self.runs[&run].run.state_of(task) == TaskState::Queued
    }

    fn assign(&mut self, run: RunId, task: TaskId, worker_id: WorkerId, now: Now) {
        self.next_ticket = self.next_ticket.wrapping_add(1);
        let ticket = Ticket::from_bits(self.next_ticket);
        let worker = &self.workers[&worker_id];
        let plan = self.runs[&run].run.plan.clone();
        let settings = plan.settings(task.task);
        let name = worker.record.profile.name.clone();
        let attempt = AttemptRecord {
            ticket,
            worker: worker_id,
            worker_name: name.clone(),
            revision: plan.spec.revision,
            incarnation: worker.link.as_ref().expect("only a connected worker offers").incarnation,
            restored: false,
            lease: settings.lease.unwrap_or(self.config.lease).max(self.config.timing.shortest_lease()),
            fenced: settings.retries_when_lost() || plan.task(task.task).action.polls(),
            state: AttemptState::Assigned,
            started_at: None,
            ran_for: None,
            exit: None,
            reason: None,
            log_bytes: None,
            unsettled: false,
            late: None,
            results: None,
        };
        let secrets = std::mem::take(&mut self.secrets);
        let assignment = self.change_run(run, |run| run.assign(task, attempt, &secrets, now));
        self.secrets = secrets;
        let Some(assignment) = assignment else { return };
        self.hold(worker_id, AttemptId { run, ticket }, task, settings);
        self.send_after_commit(worker_id, ToWorker::Dispatch(Box::new(assignment)));
        self.update_offer(worker_id);
        if plan.spec.workflow.same_worker && self.runs[&run].run.record.pinned.is_none() {
            self.replan(run, |run| {
                run.record.pinned = Some((worker_id, name));
                run.requeue(now);
            });
        }
    }

    /// Has the attempt take its room on the worker, and its place in a pool.
    pub(super) fn hold(&mut self, worker: WorkerId, id: AttemptId, task: TaskId, settings: &Settings) {
        if let Some(pool) = &settings.pool {
            self.placement.enter_pool(pool);
        }
        let worker = self.worker(worker);
        let claim = (settings.pool.is_some() || settings.resources != Default::default()).then(|| {
            let extra = Room::needed(settings.resources, &worker.record.profile)
                .less(Room { slots: 1, ..Room::default() });
            Arc::new(Claim { extra, pool: settings.pool.clone() })
        });
        worker.hold(id, Some(task), claim);
    }

    /// Frees what the attempt took. Returns its task, if the master was waiting for it.
    pub(super) fn unhold(&mut self, worker: WorkerId, id: AttemptId) -> Option<TaskId> {
        let hold = self.worker(worker).release(id)?;
        for pool in hold.claim.iter().flat_map(|claim| &claim.pool) {
            self.placement.leave_pool(pool);
        }
        hold.task
    }

    /// Tells placement what the worker can take. Follows every change to a worker.
    pub(super) fn update_offer(&mut self, id: WorkerId) {
        match self.workers.get(&id).filter(|worker| worker.is_in_service()) {
            Some(worker) => self.placement.offer(id, &worker.record.profile, worker.offer()),
            None => self.placement.remove_worker(id),
        }
    }
}
