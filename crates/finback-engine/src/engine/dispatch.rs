//! Giving queued tasks to workers.

use super::Engine;
use crate::{AttemptRecord, Now};
use finback_protocol::api::AttemptState;
use finback_protocol::wire::ToWorker;
use finback_protocol::{AttemptId, RunId, Ticket, WorkerId};
use finback_workflow::TaskIndex;

impl Engine {
    pub(super) fn dispatch(&mut self, now: Now) {
        for (run, task) in self.placement.take_stranded() {
            self.change_run(run, |run| run.end_detour(task, now));
        }
        while let Some(found) = self.placement.peek() {
            // A long task is not queued on a worker. Nor may short ones pass it, or it would never see a free slot.
            if found.must_queue && self.open_run(found.run).run.pace.queue_depth() == 0 {
                break;
            }
            let task = self.placement.take(&found);
            self.assign(found.run, task, found.worker, now);
        }
    }

    fn assign(&mut self, run: RunId, task: TaskIndex, worker_id: WorkerId, now: Now) {
        self.next_ticket = self.next_ticket.wrapping_add(1);
        let ticket = Ticket::from_bits(self.next_ticket);
        let (worker, settings) = (&self.workers[&worker_id], self.runs[&run].run.plan.settings(task));
        let attempt = AttemptRecord {
            ticket,
            worker: worker_id,
            worker_name: worker.record.profile.name.clone(),
            incarnation: worker.link.as_ref().expect("only a connected worker offers").incarnation,
            restored: false,
            lease: settings.lease.unwrap_or(self.config.lease).max(self.config.timing.shortest_lease()),
            fenced: settings.retries_when_lost(),
            state: AttemptState::Assigned,
            started_at: None,
            ran_for: None,
            exit: None,
            reason: None,
            log_bytes: None,
            unsettled: false,
            late: None,
        };
        let assignment = self.change_run(run, |run| run.assign(task, attempt, now));
        self.worker(worker_id).hold(AttemptId { run, ticket }, Some(task));
        self.send_after_commit(worker_id, ToWorker::Dispatch(Box::new(assignment)));
        self.update_offer(worker_id);
    }

    /// Tells placement what the worker can take. Follows every change to a worker.
    pub(super) fn update_offer(&mut self, id: WorkerId) {
        match self.workers.get(&id).filter(|worker| worker.is_in_service()) {
            Some(worker) => self.placement.offer(id, &worker.record.profile.labels, worker.offer()),
            None => self.placement.remove_worker(id),
        }
    }
}
