//! Putting the stored reasons into words, each with its code.

use crate::{AttemptRecord, ManualDecision, Reason, ResolvedBy, SkipReason, TaskRecord};
use crate::{KeyPart, MissReason};
use finback_core::{AttemptState, Exit, ReasonCode, TaskAction};
use finback_workflow::format_duration;
use std::fmt;

/// A reason as users see it.
#[derive(Clone)]
pub(super) struct Explanation {
    pub code: ReasonCode,
    pub text: String,
}

impl Explanation {
    pub fn new(code: ReasonCode, text: impl ToString) -> Self {
        Self { code, text: text.to_string() }
    }

    /// Adds a remark to a reason, or makes it the reason if there is none.
    pub fn with_note(explanation: Option<Self>, note: &str) -> Self {
        match explanation {
            Some(Self { code, text }) => Self { code, text: format!("{text}; {note}") },
            None => Self::new(ReasonCode::Note, note),
        }
    }
}

pub(super) fn of_attempt(attempt: &AttemptRecord) -> Option<Explanation> {
    let explanation = attempt.reason.as_ref().map(|reason| {
        let code = match (reason, attempt.state, attempt.exit) {
            // Version 1 of the schema kept no code, but the attempt's state mostly tells it.
            (Reason::Text(_), AttemptState::TimedOut, _) => ReasonCode::TimedOut,
            (Reason::Text(_), AttemptState::Lost, _) => ReasonCode::WorkerLost,
            (Reason::Text(_), AttemptState::Failed, Some(exit)) if exit != Exit::Code(0) => {
                Reason::Exited(exit).code()
            }
            _ => reason.code(),
        };
        Explanation::new(code, reason)
    });
    match &attempt.note {
        Some(note) => Some(Explanation::with_note(explanation, note)),
        None => explanation,
    }
}

/// Why a task that has ended has done so.
pub(super) fn of_resolution(record: &TaskRecord) -> Option<Explanation> {
    match record.resolved_by()? {
        ResolvedBy::Scheduler(reason) | ResolvedBy::Run { failure: Some(reason), .. } => {
            Some(Explanation::new(reason.code(), reason))
        }
        ResolvedBy::Run { failure: None, .. } => {
            Some(Explanation::new(ReasonCode::CalledRun, format!("run {}", record.called.as_ref()?.run)))
        }
        ResolvedBy::Cache => Some(Explanation::new(
            ReasonCode::Cached,
            format!("cached from run {}", record.cached_from()?.run),
        )),
        ResolvedBy::Person(decision) => Some(of_decision(decision)),
        ResolvedBy::Attempt => {
            let attempt = record.attempts.last()?;
            let mut explanation = of_attempt(attempt)?;
            if let Some(late) = &attempt.late {
                explanation.text += &format!("; its worker later reported: {}", late.description);
            } else if attempt.unsettled {
                explanation.text += "; it may still be running";
            }
            Some(explanation)
        }
    }
}

pub(super) fn of_decision(ManualDecision { action, user, note, fault, .. }: &ManualDecision) -> Explanation {
    let mut explanation = match action {
        TaskAction::Approve => Explanation::new(ReasonCode::Approved, "approved"),
        TaskAction::Reject => Explanation::new(ReasonCode::Rejected, "rejected"),
        TaskAction::MarkSucceeded => Explanation::new(ReasonCode::Marked, "marked as succeeded"),
    };
    for (link, part) in [(" by ", user), (": ", note), ("; ", fault)] {
        if let Some(part) = part {
            explanation.text += link;
            explanation.text += part;
        }
    }
    explanation
}

impl Reason {
    fn code(&self) -> ReasonCode {
        match self {
            Self::Exited(Exit::Code(_)) => ReasonCode::ExitCode,
            Self::Raised(_) => ReasonCode::Exception,
            Self::Exited(Exit::Signal(_)) => ReasonCode::Signal,
            Self::TimedOut(_) | Self::WaitTimedOut(_) => ReasonCode::TimedOut,
            Self::QueueTimedOut(_) => ReasonCode::QueueTimedOut,
            Self::RunCancelled => ReasonCode::RunCancelled,
            Self::WorkerShutDown => ReasonCode::WorkerShutDown,
            Self::MasterUnreachable
            | Self::Vanished
            | Self::WorkerSilent { .. }
            | Self::WorkerDismissed(_) => ReasonCode::WorkerLost,
            Self::WorkerAbsent { .. } => ReasonCode::NoWorker,
            Self::CouldNotStart(_) | Self::NeverStarted => ReasonCode::CouldNotStart,
            Self::BadResults(_) => ReasonCode::BadResults,
            Self::EvaluationFailed(_) => ReasonCode::EvaluationFailed,
            Self::ConditionFalse(_) => ReasonCode::ConditionFalse,
            Self::CallFailed(_) => ReasonCode::CallFailed,
            Self::CalledRunFailed { .. } => ReasonCode::CalledRunFailed,
            Self::CalledRunCancelled(_) => ReasonCode::CalledRunCancelled,
            Self::FiringMissing(_) => ReasonCode::FiringMissing,
            Self::Text(_) => ReasonCode::Other,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(exit) => exit.fmt(f),
            Self::TimedOut(limit) => write!(f, "timed out after {}", format_duration(*limit)),
            Self::WaitTimedOut(limit) => write!(f, "timed out after waiting {}", format_duration(*limit)),
            Self::QueueTimedOut(limit) => {
                write!(f, "no worker took it within its queue_timeout of {}", format_duration(*limit))
            }
            Self::RunCancelled => f.write_str("the run was cancelled"),
            Self::WorkerShutDown => f.write_str("its worker was shut down"),
            Self::MasterUnreachable => f.write_str("stopped because its worker could not reach the master"),
            Self::Vanished => {
                f.write_str("outcome unknown: its worker came back without it, and it is not running")
            }
            Self::WorkerSilent { worker, lease, was_fenced } => {
                let doubt = if *was_fenced { "" } else { "outcome unknown: " };
                write!(
                    f,
                    "{doubt}worker {worker} was silent for the whole lease of {}",
                    format_duration(*lease)
                )
            }
            Self::WorkerDismissed(worker) => {
                write!(f, "outcome unknown: an operator declared worker {worker} gone")
            }
            Self::WorkerAbsent { worker, has_other_demands } => {
                let lack =
                    if *has_other_demands { ", or lacks its user, its resources or an upgrade" } else { "" };
                write!(
                    f,
                    "worker {worker} is absent or drained{lack}; if it is gone for good, use `finback forget`"
                )
            }
            Self::CouldNotStart(fault) => write!(f, "could not start: {fault}"),
            Self::NeverStarted => f.write_str("never started"),
            Self::ConditionFalse(condition) => write!(f, "its `if` is false: {condition}"),
            Self::CalledRunFailed { run, failure } => write!(f, "run {run} failed: {failure}"),
            Self::CalledRunCancelled(run) => write!(f, "run {run} was cancelled"),
            Self::Raised(text)
            | Self::BadResults(text)
            | Self::EvaluationFailed(text)
            | Self::CallFailed(text)
            | Self::FiringMissing(text)
            | Self::Text(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for MissReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoEntry => f.write_str("no earlier success is kept"),
            Self::Changed(parts) => {
                let names: Vec<_> = parts.iter().map(|&part| name_of_part(part)).collect();
                write!(f, "{} changed", names.join(" and "))
            }
            Self::TooOld => f.write_str("its last success is older than its `for`"),
            Self::ArtifactsGone => f.write_str("its artifacts were changed or deleted"),
            Self::DiskDiffers => f.write_str("its files on disk may have changed"),
            Self::NoCache => f.write_str("the run was started with --no-cache"),
            Self::Rerun => f.write_str("it was rerun on request"),
            Self::NoInputs => {
                f.write_str("it shares its folder, so name the files that it reads in `cache: {inputs: […]}`")
            }
            Self::Doubt(text) => f.write_str(text),
        }
    }
}

fn name_of_part(part: KeyPart) -> &'static str {
    match part {
        KeyPart::Command => "its command",
        KeyPart::Values => "its values",
        KeyPart::Secrets => "a secret",
        KeyPart::Place => "its `user`, `dir`, `on` or `gpus`",
        KeyPart::Packages => "its packages",
        KeyPart::Image => "its image",
        KeyPart::Files => "its files",
        KeyPart::Inputs => "the artifacts above it",
        KeyPart::Needs => "the results or effects of what it needs",
        KeyPart::Time => "its scheduled time",
    }
}

impl SkipReason {
    pub(super) fn code(&self) -> ReasonCode {
        match self {
            Self::MasterAway | Self::Restored => ReasonCode::FiringMissed,
            Self::Overlap(_) | Self::TooManyWaiting(_) => ReasonCode::FiringOverlaps,
            Self::NoWorker(_) => ReasonCode::NoWorker,
            Self::Maintenance => ReasonCode::Maintenance,
            Self::AtLimit(_) => ReasonCode::ConcurrencyLimit,
            Self::ScheduleRemoved => ReasonCode::ScheduleRemoved,
            Self::CouldNotStart(_) => ReasonCode::CouldNotStart,
            Self::Text(_) => ReasonCode::Other,
        }
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::MasterAway => f.write_str("the master was away"),
            Self::Restored => {
                f.write_str("the master was restored from a backup, and they may have run since")
            }
            Self::Overlap(run) => write!(f, "run {run} was unfinished"),
            Self::NoWorker(run) => write!(f, "run {run} was still waiting for a worker"),
            Self::TooManyWaiting(count) => write!(f, "{count} firings were waiting already"),
            Self::Maintenance => f.write_str("the cluster was under maintenance"),
            Self::AtLimit(run) => write!(f, "run {run} was unfinished, and `concurrency` skips further runs"),
            Self::ScheduleRemoved => f.write_str("the schedule was removed"),
            Self::CouldNotStart(text) | Self::Text(text) => f.write_str(text),
        }
    }
}
