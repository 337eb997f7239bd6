//! What the passing of time does: silence, leases and pauses.

use super::{Engine, Timer, move_timer};
use crate::run::Loss;
use crate::{Now, Presence};
use finback_protocol::WorkerId;
use finback_protocol::time::Tick;
use std::time::Duration;

/// A worker that is gone for this long must show the join token again.
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

impl Engine {
    pub fn tick(&mut self, now: Now) {
        if self
            .promised_wake
            .take()
            .is_some_and(|wake| now.tick.since(wake) > self.config.timing.heartbeat / 2)
        {
            self.listening_since = now.tick;
        }
        while let Some(&(_, timer)) = self.timers.first().filter(|(due, _)| *due <= now.tick) {
            match timer {
                Timer::Pause(run) => self.change_run(run, |run| run.end_pauses(now)),
                Timer::Worker(worker) => self.review(worker, now),
            }
        }
    }

    /// When to call [`tick`](Self::tick) at the latest. If the call comes much later, the engine takes it that
    /// the master was stalled, and gives every worker a whole new lease.
    pub fn next_wake(&mut self, now: Now) -> Option<Tick> {
        let next_timer = self.timers.first().map(|&(due, _)| due.max(now.tick));
        // With leases at stake, a stall must not hide inside one long sleep.
        let watch = (!self.runs.is_empty()).then(|| now.tick + self.config.timing.heartbeat);
        self.promised_wake = next_timer.into_iter().chain(watch).min();
        self.promised_wake
    }

    pub(super) fn review_at(&mut self, id: WorkerId, at: Option<Tick>) {
        let worker = self.workers.get_mut(&id).expect("a known worker");
        move_timer(&mut self.timers, Timer::Worker(id), &mut worker.review_at, at);
    }

    /// Applies all that is due for a worker. Heartbeats move no timer: this finds out late that they came.
    fn review(&mut self, id: WorkerId, now: Now) {
        let silent_since = self.workers[&id].last_heard.max(self.listening_since);
        let unreachable_at = silent_since + self.config.timing.unreachable_after;
        let worker = self.worker(id);
        worker.suspension.take_if(|suspension| suspension.until <= now.tick);
        let suspension_end = worker.suspension.as_ref().map(|suspension| suspension.until);

        let next = match worker.link.as_ref().map(|link| link.session) {
            Some(_) if now.tick < unreachable_at => {
                Some(suspension_end.map_or(unreachable_at, |end| end.min(unreachable_at)))
            }
            Some(session) => {
                self.close(session, now);
                self.review_absent(id, silent_since, now)
            }
            None => self.review_absent(id, silent_since, now),
        };
        self.review_at(id, next);
        if next.is_none() {
            self.workers.remove(&id);
            self.changed_workers.insert(id);
        }
        self.update_offer(id);
    }

    /// Returns when to look again, or `None` if the worker is to be forgotten.
    fn review_absent(&mut self, id: WorkerId, silent_since: Tick, now: Now) -> Option<Tick> {
        let mut due = Vec::new();
        for (attempt_id, task) in self.worker(id).held() {
            let Some(task) = task else {
                self.worker(id).release(attempt_id);
                continue;
            };
            let attempt =
                self.runs[&attempt_id.run].run.latest_attempt(task).filter(|attempt| !attempt.unsettled);
            match attempt.map(|attempt| silent_since + attempt.lease) {
                Some(lease_end) if lease_end <= now.tick => {
                    self.lose(id, attempt_id, task, Loss::LeaseEnded, now)
                }
                lease_end => due.extend(lease_end),
            }
        }

        let lost_at = silent_since + self.config.lease;
        if self.worker(id).record.presence == Presence::Expected {
            if lost_at <= now.tick {
                self.worker(id).record.presence = Presence::Lost;
                self.changed_workers.insert(id);
            } else {
                due.push(lost_at);
            }
        }

        let worker = self.worker(id);
        let record = &worker.record;
        let must_keep = record.revoked || record.drained || !worker.holds_nothing();
        if must_keep || now.since(record.last_heartbeat) < REMEMBERED_FOR {
            due.push(now.tick + REMEMBERED_FOR / 30);
        }
        due.into_iter().min()
    }
}
