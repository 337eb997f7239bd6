//! One attempt from its spawn until its last process has gone: its timeout, its lease, and the signals that stop it.

use super::{KeeperAction, Remains, Signal};
use crate::core::fence::Fence;
use crate::core::{Ended, ToAgent};
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit, LogTimes};
use finback_wire::{Assignment, Outcome, Report, StopCause};
use std::collections::VecDeque;
use std::time::Duration;

/// An attempt that ends sooner is never announced as running, since its report says all that the master needs.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(25);
/// Processes that outlive a task's main one get this long to end by themselves, as `> >(gzip > out)` needs.
const LINGER: Duration = Duration::from_secs(2);
/// A kill is repeated, since a process may fork between being listed and being signalled.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub struct ActiveAttempt {
    id: AttemptId,
    pub started_at: Tick,
    /// The agent has been told that the attempt runs.
    pub is_announced: bool,
    pub lease: Option<Duration>,
    pub gpus: Vec<String>,
    timeout_at: Option<Tick>,
    kill_grace: Duration,
    artifacts: Vec<String>,
    artifacts_on_failure: Vec<String>,
    /// How and when the main process ended.
    exit: Option<(Exit, Tick)>,
    /// Set once the processes have been sent `Terminate`.
    stopping: Option<Stopping>,
}

struct Stopping {
    /// Why the main process was stopped. It is `None` if that had ended by itself, and so keeps its own result.
    cause: Option<StopCause>,
    kill_at: Tick,
    /// The lease has run out, and `kill_at` already takes that into account.
    has_lease_expired: bool,
}

impl ActiveAttempt {
    pub fn new(assignment: &Assignment, gpus: Vec<String>, now: Tick) -> Self {
        Self {
            id: assignment.id,
            started_at: now,
            is_announced: false,
            lease: assignment.lease,
            gpus,
            timeout_at: assignment.timeout.map(|timeout| now + timeout),
            kill_grace: assignment.kill_grace,
            artifacts: assignment.artifacts.clone(),
            artifacts_on_failure: assignment.artifacts_on_failure.clone(),
            exit: None,
            stopping: None,
        }
    }

    pub fn main_process_exited(&mut self, exit: Exit, now: Tick) {
        self.exit = Some((exit, now));
    }

    /// Does what is due: announces the attempt, enforces its timeout and its lease, and kills it after its grace.
    pub fn supervise(&mut self, renewed_at: Tick, now: Tick, actions: &mut VecDeque<KeeperAction>) {
        if !self.is_announced && now >= self.started_at + ANNOUNCE_AFTER {
            self.is_announced = true;
            actions.push_back(KeeperAction::Tell(ToAgent::Started { id: self.id, at: self.started_at }));
        }
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.stop(StopCause::Timeout, now, actions);
        }
        if let Some(fence) = self.fence(renewed_at)
            && fence.terminate_at <= now
        {
            self.stop(StopCause::Lease, now, actions);
            if let Some(stopping) = &mut self.stopping {
                stopping.kill_at = stopping.kill_at.min(fence.kill_at);
                stopping.has_lease_expired = true;
            }
        }
        if let Some(stopping) = &mut self.stopping
            && stopping.kill_at <= now
        {
            stopping.kill_at = now + KILL_AGAIN_AFTER;
            actions.push_back(KeeperAction::Signal(self.id, Signal::Kill));
        }
    }

    /// Asks the processes to end, and starts their grace. A second stop changes nothing.
    pub fn stop(&mut self, cause: StopCause, now: Tick, actions: &mut VecDeque<KeeperAction>) {
        if self.stopping.is_some() {
            return;
        }
        let cause = if self.exit.is_none() { Some(cause) } else { None };
        self.stopping = Some(Stopping { cause, kill_at: now + self.kill_grace, has_lease_expired: false });
        actions.push_back(KeeperAction::Signal(self.id, Signal::Terminate));
    }

    pub fn end_grace(&mut self, now: Tick) {
        if let Some(stopping) = &mut self.stopping {
            stopping.kill_at = now;
        }
    }

    /// Makes the result once the last process has gone. Returns `None` if the main process was never seen to exit.
    pub fn finish(self, remains: Remains, now: Tick) -> Option<Ended> {
        let Remains { log_bytes, log, folder, note, outputs, masked_outputs, fault, usage, log_times } =
            remains;
        let (exit, _) = self.exit?;
        let (outcome, stop_note) = match self.stopping {
            None => (Outcome::Finished(exit), None),
            Some(Stopping { cause: Some(cause), .. }) => (Outcome::Stopped(cause, exit), None),
            Some(Stopping { cause: None, .. }) => {
                (Outcome::Finished(exit), Some("it left processes running, which were stopped".to_owned()))
            }
        };
        let artifacts = match outcome {
            Outcome::Finished(Exit::Code(0)) if fault.is_none() => self.artifacts,
            Outcome::Finished(_) | Outcome::Stopped(StopCause::Timeout, _) => self.artifacts_on_failure,
            _ => Vec::new(),
        };
        let ran_for = now.since(self.started_at);
        let mut report = Report {
            log_bytes,
            log,
            folder,
            note: stop_note,
            outputs,
            masked_outputs,
            fault,
            usage,
            log_times: if ran_for < LogTimes::BRIEF { LogTimes::default() } else { log_times },
            ..Report::new(self.id, outcome, ran_for)
        };
        report.add_note(note.as_deref());
        Some(Ended { report, at: now, artifacts })
    }

    pub fn next_wake(&self, renewed_at: Tick) -> Option<Tick> {
        let announce_at = (!self.is_announced).then(|| self.started_at + ANNOUNCE_AFTER);
        let terminate_at = self.fence(renewed_at).map(|fence| fence.terminate_at);
        let kill_at = self.stopping.as_ref().map(|stopping| stopping.kill_at);
        [announce_at, self.deadline(), terminate_at, kill_at].into_iter().flatten().min()
    }

    /// When to stop the attempt: at its timeout, or when the processes that outlive its main one have had their time.
    fn deadline(&self) -> Option<Tick> {
        if self.stopping.is_some() {
            return None;
        }
        let linger_until = self.exit.map(|(_, at)| at + LINGER);
        [self.timeout_at, linger_until].into_iter().flatten().min()
    }

    /// The deadlines of the lease, unless the attempt has none or it has run out already.
    fn fence(&self, renewed_at: Tick) -> Option<Fence> {
        if self.stopping.as_ref().is_some_and(|stopping| stopping.has_lease_expired) {
            return None;
        }
        Some(Fence::new(renewed_at, self.lease?))
    }
}
