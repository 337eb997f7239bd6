//! An attempt's way through the agent: from its dispatch, by way of its files and the keeper, to its acknowledged report.

use super::held::{HeldAttempt, NextStep};
use super::staging::{attempts_of, needs_staging};
use super::{Agent, AgentAction, Collected, Mode, Staged};
use crate::core::ToKeeper;
use finback_core::time::Tick;
use finback_core::{AttemptId, RunId};
use finback_wire::{Assignment, NotStarted, Running, ToMaster};
use std::time::Duration;

/// A report waits this long for its log, so that a finished task's log is normally whole. On a slow connection,
/// the rest of a long log follows the report.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);

impl Agent {
    pub(super) fn accept(&mut self, assignment: Box<Assignment>) {
        let id = assignment.id;
        if self.held.contains_key(&id) {
            return;
        }
        self.held.insert(id, HeldAttempt::new(&assignment));
        let must_queue = needs_staging(&assignment) || self.staging.has_any_of(id.run);
        // During a shutdown nothing is staged, since the keeper gives every new attempt back.
        if !must_queue || self.mode != Mode::Working {
            return self.hand_to_keeper(assignment);
        }
        match self.staging.push(assignment) {
            Some(staging) => self.actions.push_back(AgentAction::Stage(staging)),
            None => self.stage_next(id.run),
        }
    }

    /// Lets as many queued attempts into the run's shared folder as may enter it now.
    pub(super) fn stage_next(&mut self, run: RunId) {
        if self.mode != Mode::Working || !self.staging.has_any_of(run) {
            return;
        }
        while let Some(assignment) = self.staging.pop_without_files(run) {
            self.hand_to_keeper(assignment);
        }
        let mut others = self.held.range(attempts_of(run));
        let is_alone = others.all(|(&id, held)| held.is_done_with_folder() || self.staging.contains(id));
        if let Some(staging) = self.staging.begin_next(run, is_alone) {
            self.actions.push_back(AgentAction::Stage(staging));
        }
    }

    pub fn staged(&mut self, id: AttemptId, outcome: Result<Staged, NotStarted>) {
        match outcome {
            Ok(Staged::MustBeAlone) => self.staging.defer(id),
            Ok(Staged::Ready(folder)) => {
                if let Some((assignment, wait_note)) = self.staging.finish(id, folder) {
                    self.held.entry(id).or_default().wait_note = wait_note;
                    self.hand_to_keeper(assignment);
                }
            }
            Err(why) => {
                if self.staging.remove(id) {
                    self.tell_keeper(ToKeeper::Refuse(id, why));
                }
            }
        }
        self.stage_next(id.run);
    }

    /// Stops bringing the attempt's inputs, or taking its artifacts to the master.
    pub(super) fn stop_transfer(&mut self, id: AttemptId, now: Tick) {
        if self.staging.contains(id) {
            self.actions.push_back(AgentAction::Abandon(id));
            self.staged(id, Err(NotStarted::GivenBack));
        } else if let Some(held) = self.held.get_mut(&id)
            && held.cancel_artifact_upload()
        {
            self.actions.push_back(AgentAction::Abandon(id));
            self.update_master(id, now);
        }
    }

    fn hand_to_keeper(&mut self, assignment: Box<Assignment>) {
        if let Some(lease) = assignment.lease {
            self.leases.begin(assignment.id, lease);
        }
        let start_by = self.leases.start_deadline(assignment.lease, self.session.timing().unreachable_after);
        self.tell_keeper(ToKeeper::Start { assignment, start_by });
    }

    pub fn collected(&mut self, id: AttemptId, collected: Collected, now: Tick) {
        if let Some(held) = self.held.get_mut(&id)
            && held.finish_collection(collected)
        {
            self.update_master(id, now);
        }
    }

    /// Takes the next step towards telling the master what it has not acknowledged of the attempt.
    pub(super) fn update_master(&mut self, id: AttemptId, now: Tick) {
        if !self.session.is_registered() {
            return;
        }
        let Some(held) = self.held.get_mut(&id) else { return };
        match held.take_next_step() {
            NextStep::Nothing => {}
            NextStep::SendRunning { started_at } => {
                self.tell_master(ToMaster::Running(Running { id, started_ago: now.since(started_at) }));
            }
            NextStep::Collect(collecting) => self.actions.push_back(AgentAction::Collect(collecting)),
            NextStep::SendReport if self.uploads.is_pending(id) => {
                self.awaiting_log.insert(id, now + LOG_TIMEOUT);
            }
            NextStep::SendReport => self.send_report(id, now),
        }
    }

    pub(super) fn send_report(&mut self, id: AttemptId, now: Tick) {
        if let Some(held) = self.held.get(&id)
            && let Some(mut report) = held.report(now)
        {
            report.is_watching = held.awaited_file(&report).is_some_and(|file| self.watches.add(file, now));
            self.tell_master(ToMaster::Report(Box::new(report)));
        }
    }

    pub(super) fn acknowledge_report(&mut self, id: AttemptId) {
        if let Some(held) = self.held.get_mut(&id)
            && held.acknowledge_report()
        {
            if held.has_files() {
                self.actions.push_back(AgentAction::Release(id));
            }
            self.staging.end_turn(id);
            self.stage_next(id.run);
        }
        self.forget_if_done(id);
    }

    pub(super) fn forget_if_done(&mut self, id: AttemptId) {
        if self.held.get(&id).is_some_and(HeldAttempt::is_acknowledged) && !self.uploads.is_pending(id) {
            self.held.remove(&id);
            self.tell_keeper(ToKeeper::Forget(id));
        }
    }
}
