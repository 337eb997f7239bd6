//! Giving queued tasks to workers, and taking attempts off them.

use super::Engine;
use crate::fleet::Claim;
use crate::placement::{Clearance, Room};
use crate::run::Loss;
use crate::{AttemptRecord, Now, Plan, TaskId};
use finback_core::{AttemptId, AttemptState, RunId, TaskState, Ticket, WorkerId};
use finback_wire::{ToWorker, Work};

/// Telling a class of a worker's new load is taken to cost as much as going through this many bytes.
const CLASS_EFFORT: usize = 32;

impl Engine {
    /// Returns false if it has run out of budget, so that tasks are left for the next batch.
    pub(super) fn dispatch(&mut self, now: Now) -> bool {
        self.fleet.publish(&mut self.runs.placement);
        for (look, task) in self.fleet.take_lost_watches() {
            self.runs.end_watch(look.run, task);
        }
        for (run, task) in self.runs.placement.begin_round(now.tick) {
            if self.is_queued(run, task) {
                self.runs.change(run, |run| run.strand(task, now));
            }
        }
        let began = self.runs.budget.mark();
        while !self.runs.budget.is_spent_since(began)
            && let Some(found) = self.runs.placement.next_match()
        {
            // A long task is not queued on a worker. Nor may short ones pass it, or it would never see a free slot.
            if found.must_queue && self.runs.pace(found.run).queue_depth() == 0 {
                break;
            }
            let task = self.runs.placement.take(&found);
            self.runs.budget.spend(self.runs.placement.class_count(found.worker) * CLASS_EFFORT);
            if self.is_queued(found.run, task) {
                self.assign(found.run, task, found.worker, now);
                self.fleet.publish(&mut self.runs.placement);
            }
        }
        !self.runs.budget.is_spent_since(began)
    }

    /// A task that has timed out in the queue is left there, and dropped when its turn comes.
    fn is_queued(&self, run: RunId, task: TaskId) -> bool {
        self.runs[run].state_of(task) == TaskState::Queued
    }

    fn assign(&mut self, run: RunId, task: TaskId, worker_id: WorkerId, now: Now) {
        self.last_ticket = self.last_ticket.wrapping_add(1);
        let ticket = Ticket::from_bits(self.last_ticket);
        let worker = &self.fleet[worker_id];
        let name = worker.record.profile.name.clone();
        let plan = self.runs[run].plan.clone();
        let settings = plan.settings(task.task);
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
            note: None,
            log_bytes: None,
            unsettled: false,
            late: None,
            results: None,
            retry_after: None,
            usage: None,
            is_probe: false,
        };
        let project = plan.spec.workflow.project();
        let default_user = worker.clearances.get(project).and_then(Clearance::default_user);
        let secrets = self.secrets.of(project);
        let Some(mut assignment) = self.runs.change(run, |run| run.assign(task, attempt, secrets, now))
        else {
            return;
        };
        // The container engine runs with the worker's rights, and a probe for an image runs nothing else.
        if !(assignment.run == Work::Resolve && settings.image.is_some()) {
            assignment.is_confined = default_user.is_some();
            assignment.user = assignment.user.take().or(default_user);
        }
        self.hold(worker_id, AttemptId { run, ticket }, task, &plan);
        self.fleet.send(worker_id, ToWorker::Dispatch(Box::new(assignment)), &mut self.outbox);
        if plan.spec.workflow.same_worker && self.runs[run].record.pinned.is_none() {
            self.runs.replan(run, |run| {
                run.record.pinned = Some((worker_id, name));
                run.requeue(now);
            });
        }
    }

    /// Has the attempt take its room on the worker, its place in a pool, and a part of its project's share.
    pub(super) fn hold(&mut self, worker: WorkerId, id: AttemptId, task: TaskId, plan: &Plan) {
        let settings = plan.settings(task.task);
        let project = plan.spec.workflow.project().clone();
        let pool = settings.pool.as_ref().map(|name| project.name(name));
        if let Some(pool) = &pool {
            self.runs.placement.enter_pool(pool);
        }
        let worker = self.fleet.edit(worker);
        let is_shared = worker.clearances.len() > 1;
        self.runs.placement.enter_share(&project, is_shared);
        let one_slot = Room { slots: 1, ..Room::default() };
        let extra = Room::needed(settings.resources, &worker.record.profile).less(one_slot);
        worker.hold(id, Some(task), Some(Claim { extra, pool, project, is_shared }));
    }

    /// Frees what the attempt took. Returns its task, if the master was waiting for it.
    pub(super) fn unhold(&mut self, worker: WorkerId, id: AttemptId) -> Option<TaskId> {
        let hold = self.fleet.edit(worker).release(id)?;
        if let Some(Claim { pool, project, is_shared, .. }) = &hold.claim {
            self.runs.placement.leave_share(project, *is_shared);
            if let Some(pool) = pool {
                self.runs.placement.leave_pool(pool);
            }
        }
        hold.task
    }

    /// Gives up an attempt without its worker's report.
    pub(super) fn lose(&mut self, worker: WorkerId, id: AttemptId, task: TaskId, loss: Loss, now: Now) {
        self.runs.change(id.run, |run| run.lose(task, loss, now));
        if self.runs[id.run].latest_attempt(task).is_some_and(|attempt| attempt.unsettled) {
            return;
        }
        let is_reachable = self.fleet[worker].link.is_some() && self.fleet[worker].orphaned_at(id).is_none();
        self.unhold(worker, id);
        // A worker that is back in time for `retry --force` must not run the attempt beside its successor.
        if is_reachable {
            self.fleet.edit(worker).hold(id, None, None);
            self.fleet.send(worker, ToWorker::Kill(id), &mut self.outbox);
        }
    }

    /// Gives up all attempts of a worker that an operator has declared gone.
    pub(super) fn dismiss_all(&mut self, worker: WorkerId, now: Now) {
        for (attempt, task) in self.fleet[worker].held() {
            if let Some(task) = task {
                self.lose(worker, attempt, task, Loss::Dismissed, now);
            } else {
                self.unhold(worker, attempt);
            }
        }
    }
}
