//! Handles what the keeper says: which attempts it holds, and which have ended.

use super::verdict::judge;
use super::{Action, Core, Now, Registration};
use crate::worker::resends::ReportKind;
use finback_wire::{Outcome, Report, StopCause};
use finback_worker::core::{Attached, ToAgent, ToKeeper};
use std::collections::BTreeSet;
use std::time::Duration;

impl Core {
    pub fn keeper_detached(&mut self) {
        self.has_keeper = false;
    }

    pub fn on_keeper(&mut self, message: ToAgent, now: &Now) {
        match message {
            ToAgent::Attached(attached) => self.attach(attached, now),
            ToAgent::Ended(ended) => self.ended(ended.report, now),
            ToAgent::Spooled { id, .. } => {
                if let Some(task) = self.running.get(&id).and_then(|id| self.tasks.get(id)) {
                    self.actions.push_back(Action::Publish(task.record.without_payload()));
                }
            }
            ToAgent::Started { .. } | ToAgent::Renewed => {}
        }
    }

    /// Reconciles the running tasks with the attempts that a newly attached keeper holds.
    fn attach(&mut self, Attached { held, .. }: Attached, now: &Now) {
        self.has_keeper = true;
        let held: BTreeSet<_> = held.into_iter().map(|(attempt, _)| attempt).collect();
        for &attempt in &held {
            if !self.running.contains_key(&attempt) {
                self.actions.push_back(Action::ToKeeper(ToKeeper::Kill(attempt)));
            }
        }
        for (attempt, id) in self.running.clone() {
            match &self.tasks[&id] {
                _ if !held.contains(&attempt) => {
                    self.ended(Report::new(attempt, Outcome::Vanished, Duration::ZERO), now);
                }
                task if task.is_killed || task.is_abandoned => {
                    self.actions.push_back(Action::ToKeeper(ToKeeper::Kill(attempt)));
                }
                _ => self.report(id, ReportKind::Running, now),
            }
        }
    }

    pub(super) fn ended(&mut self, report: Report, now: &Now) {
        let attempt = report.id;
        if matches!(report.outcome, Outcome::Stopped(StopCause::Lease, _))
            && self.registration == Registration::Registered
        {
            self.session_expired();
        }
        if let Some(id) = self.running.remove(&attempt) {
            let has_finished = matches!(report.outcome, Outcome::Finished(_));
            let task = self.tasks.get_mut(&id).expect("it runs");
            if task.is_abandoned && !has_finished {
                self.abandon(id, Some(report));
            } else {
                // The kill may have come before this process started.
                task.is_killed |= matches!(report.outcome, Outcome::Stopped(StopCause::Killed, _));
                let (verdict, reason) = judge(&report, &task.record);
                self.end(id, verdict, Some(report), reason, now);
            }
        }
        self.actions.push_back(Action::ToKeeper(ToKeeper::Forget(attempt)));
    }
}
