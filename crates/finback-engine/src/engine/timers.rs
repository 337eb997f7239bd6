//! What the passing of time does: silence, leases, pauses and firings.

use super::Engine;
use crate::run::Loss;
use crate::{LeaderLease, Now};
use finback_core::WorkerId;
use finback_core::time::Tick;
use std::collections::BTreeSet;

impl Engine {
    /// Says that this master takes over from another. It must come before the first tick.
    ///
    /// Should the database's clock have jumped, the other master may go on renewing workers' leases until its own
    /// ends. And the cluster was not away, so it has missed no firing.
    pub fn take_over(&mut self, now: Now) {
        self.fleet.listen_from(now.tick + LeaderLease::LENGTH);
        self.schedules.take_over();
    }

    pub fn tick(&mut self, now: Now) {
        // A batch follows this, or else the end of a commit that is under way.
        self.wants_turn = false;
        let promised = self.promised_wake.take();
        if promised.is_some_and(|wake| now.tick.since(wake) > self.config.timing.heartbeat / 2) {
            self.fleet.listen_from(now.tick);
        }
        while let Some(worker) = self.fleet.begin_review(&mut self.outbox, now) {
            let lease_end = self.end_leases(worker, now);
            if let Some(lost) = self.fleet.end_review(worker, lease_end, now).filter(|record| !record.revoked)
            {
                self.alerts.worker_lost(&lost, None, now);
            }
        }
        self.periods.tick(now);
        self.ask_for_deadlines(now);
        // Runs' timers and firings alternate, so that a flood of either does not starve the other.
        while !self.runs.budget.is_spent_by_timers() {
            let began = self.runs.budget.mark();
            let had_timer = self.runs.fire_timers(now);
            // A run that has just ended must not count as an overlap.
            self.apply_effects(now);
            let had_firing = self.schedules.fire_next_due(&mut self.runs, &mut self.alerts, now);
            self.runs.budget.charge_timers(began);
            if !had_timer && !had_firing {
                break;
            }
        }
    }

    /// When to call [`tick`](Self::tick) at the latest. If the call comes much later, the engine takes it that
    /// the master was stalled, and gives every worker a whole new lease.
    pub fn next_wake(&mut self, now: Now) -> Option<Tick> {
        let heartbeat = self.config.timing.heartbeat;
        let review = self.fleet.next_review();
        let backlog = self.wants_turn.then_some(now.tick);
        // With leases at stake, a stall must not hide inside one long sleep.
        let watch = (!self.runs.is_empty()).then(|| now.tick + heartbeat);
        // Nor must a step of the wall clock.
        let firing = [self.schedules.next_due(), self.periods.next_due(), self.deadlines.next_due()]
            .into_iter()
            .flatten()
            .min()
            .map(|due| now.tick + now.until(due).min(heartbeat));
        // Timers that have spent their budget go on after the next batch, which follows the commit under way.
        let timers =
            [self.runs.next_timer(), firing].into_iter().filter(|_| !self.runs.budget.is_spent_by_timers());
        self.promised_wake =
            timers.chain([review, watch, backlog]).flatten().min().map(|wake| wake.max(now.tick));
        self.promised_wake
    }

    /// Gives up the worker's attempts whose lease has ended, and returns when the next lease ends.
    fn end_leases(&mut self, worker: WorkerId, now: Now) -> Option<Tick> {
        let mut later_ends = Vec::new();
        let mut runs_hit = BTreeSet::new();
        for (id, task) in self.fleet[worker].held() {
            let Some(start) = self.fleet.lease_start(worker, id) else { continue };
            let Some(task) = task else {
                self.unhold(worker, id);
                continue;
            };
            let Some(attempt) = self.runs[id.run].latest_attempt(task).filter(|attempt| !attempt.unsettled)
            else {
                continue;
            };
            let end = start + attempt.lease;
            if end <= now.tick {
                self.lose(worker, id, task, Loss::LeaseEnded, now);
                runs_hit.insert(id.run);
            } else {
                later_ends.push(end);
            }
        }
        for run in runs_hit {
            self.alerts.worker_lost(&self.fleet[worker].record, Some(&self.runs[run]), now);
        }
        later_ends.into_iter().min()
    }
}
