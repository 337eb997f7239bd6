//! What the passing of time does: silence, leases, pauses and firings.

use super::turns::STEP_EFFORT;
use super::{Engine, move_timer};
use crate::run::Loss;
use crate::{LeaderLease, Now, Presence};
use finback_core::WorkerId;
use finback_core::time::Tick;
use std::collections::BTreeSet;
use std::time::Duration;

/// A worker that is gone for this long must show the join token again.
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

impl Engine {
    /// For a master that takes over from another, before its first tick. Should the database's clock have jumped, that
    /// one may go on renewing leases until its tenure ends. And the cluster was not away, so it has missed no firing.
    pub fn succeed(&mut self, now: Now) {
        self.listening_since = now.tick + LeaderLease::LENGTH;
        self.took_over = true;
    }

    pub fn tick(&mut self, now: Now) {
        if self
            .promised_wake
            .take()
            .is_some_and(|wake| now.tick.since(wake) > self.config.timing.heartbeat / 2)
        {
            self.listening_since = self.listening_since.max(now.tick);
        }
        while let Some(&(_, worker)) = self.worker_timers.first().filter(|(due, _)| *due <= now.tick) {
            self.review(worker, now);
        }
        // Alarms and firings alternate, so that a flood of either does not starve the other.
        while self.timer_effort <= self.memory.limits.effort {
            let began = self.effort;
            let has_rung = self.ring_next_alarm(now);
            // A run that has just ended must not count as an overlap.
            self.apply_effects(now);
            let has_fired = self.fire_next_due(now);
            self.timer_effort += self.effort - began;
            if !has_rung && !has_fired {
                break;
            }
        }
    }

    fn ring_next_alarm(&mut self, now: Now) -> bool {
        let Some(&(_, id)) = self.run_timers.first().filter(|(due, _)| *due <= now.tick) else {
            return false;
        };
        let count = self.change_run(id, |run| run.ring_alarms(now));
        self.spend(count * STEP_EFFORT);
        // Working out all tasks afresh would put off the alarms that are still due.
        let run = &mut self.open_run(id).run;
        if run.next_alarm().is_none_or(|due| due > now.tick) && std::mem::take(&mut run.must_requeue) {
            self.replan(id, |run| run.requeue(now));
        }
        true
    }

    /// When to call [`tick`](Self::tick) at the latest. If the call comes much later, the engine takes it that
    /// the master was stalled, and gives every worker a whole new lease.
    pub fn next_wake(&mut self, now: Now) -> Option<Tick> {
        let review = self.worker_timers.first().map(|&(due, _)| due.max(now.tick));
        let alarm = self.run_timers.first().map(|&(due, _)| due.max(now.tick));
        let backlog = self.wants_turn.then_some(now.tick);
        // With leases at stake, a stall must not hide inside one long sleep.
        let watch = (!self.runs.is_empty()).then(|| now.tick + self.config.timing.heartbeat);
        // Nor must a step of the wall clock.
        let firing =
            self.library.next_due().map(|due| now.tick + now.until(due).min(self.config.timing.heartbeat));
        // Timers that have spent their budget go on after the next batch, which follows the commit under way.
        let timers = [alarm, firing].into_iter().filter(|_| self.timer_effort <= self.memory.limits.effort);
        self.promised_wake = timers.chain([review, watch, backlog]).flatten().min();
        self.promised_wake
    }

    pub(super) fn review_at(&mut self, id: WorkerId, at: Option<Tick>) {
        let worker = self.workers.get_mut(&id).expect("a known worker");
        move_timer(&mut self.worker_timers, id, &mut worker.review_at, at);
    }

    /// Applies all that is due for a worker. Heartbeats move no timer: this finds out late that they came.
    fn review(&mut self, id: WorkerId, now: Now) {
        let silent_since = self.workers[&id].last_heard.max(self.listening_since);
        let unreachable_at = silent_since + self.config.timing.unreachable_after;
        if let Some(link) = self.workers[&id].link.as_ref().filter(|_| unreachable_at <= now.tick) {
            self.close(link.session, now);
        }
        let lease_end = self.end_leases(id, silent_since, now);
        let worker = self.worker(id);
        worker.suspension.take_if(|suspension| suspension.until <= now.tick);
        let suspension_end = worker.suspension.as_ref().map(|suspension| suspension.until);
        let next = if worker.link.is_some() {
            Some(unreachable_at)
        } else {
            self.review_absent(id, silent_since, now)
        };

        self.review_at(
            id,
            next.map(|next| [lease_end, suspension_end].into_iter().flatten().fold(next, Tick::min)),
        );
        if next.is_none() {
            self.workers.remove(&id);
            self.changed_workers.insert(id);
        }
        self.update_offer(id);
    }

    /// Gives up the attempts whose lease has ended, and returns when the next one does.
    fn end_leases(&mut self, worker: WorkerId, silent_since: Tick, now: Now) -> Option<Tick> {
        let is_absent = self.worker(worker).link.is_none();
        let mut ends = Vec::new();
        let mut runs_hit = BTreeSet::new();
        for (id, hold) in self.worker(worker).held() {
            let since =
                hold.orphaned_at.map(|at| at.max(self.listening_since)).or(is_absent.then_some(silent_since));
            let Some(since) = since else { continue };
            let Some(task) = hold.task else {
                self.unhold(worker, id);
                continue;
            };
            let attempt = self.runs[&id.run].run.latest_attempt(task).filter(|attempt| !attempt.unsettled);
            match attempt.map(|attempt| since + attempt.lease) {
                Some(end) if end <= now.tick => {
                    self.lose(worker, id, task, Loss::LeaseEnded, now);
                    runs_hit.insert(id.run);
                }
                end => ends.extend(end),
            }
        }
        for run in runs_hit {
            self.alert_lost(worker, Some(run), now);
        }
        ends.into_iter().min()
    }

    /// Returns when to look again, or `None` if the worker is to be forgotten.
    fn review_absent(&mut self, id: WorkerId, silent_since: Tick, now: Now) -> Option<Tick> {
        let lost_at = silent_since + self.config.lease;
        if self.worker(id).record.presence == Presence::Expected {
            if now.tick < lost_at {
                return Some(lost_at);
            }
            self.worker(id).record.presence = Presence::Lost;
            self.changed_workers.insert(id);
            if !self.worker(id).record.revoked {
                self.alert_lost(id, None, now);
            }
        }
        let worker = self.worker(id);
        let must_keep = worker.record.revoked || worker.record.drained || !worker.holds_nothing();
        (must_keep || now.since(worker.record.last_heartbeat) < REMEMBERED_FOR)
            .then(|| now.tick + REMEMBERED_FOR / 30)
    }
}
