//! Turns the keeper's report of an ended process into the result that a master expects.

use crate::messages::Status;
use crate::worker::record::{Record, Verdict};
use finback_core::Exit;
use finback_wire::{NotStarted, Outcome, Report, StopCause};

/// Returns the task's verdict, and the reason that its log should give for it.
pub fn judge(report: &Report, record: &Record) -> (Verdict, Option<String>) {
    let own = Verdict::from_outputs(&report.outputs);
    let reason = match &report.outcome {
        Outcome::Finished(Exit::Code(0)) if own.is_some() => None,
        Outcome::Finished(exit) => {
            Some(report.fault.clone().unwrap_or(format!("the process that watches it has ended: {exit}")))
        }
        Outcome::Stopped(StopCause::Timeout, _) => {
            Some(format!("it ran past its timeout of {} s", record.context.task_timeout))
        }
        Outcome::Stopped(StopCause::Killed, _) => Some("it was killed".into()),
        Outcome::Stopped(StopCause::Shutdown | StopCause::Lease, _) => Some("its worker was stopped".into()),
        Outcome::Vanished => Some("its worker's keeper process died, so its outcome is unknown".into()),
        Outcome::NotStarted(NotStarted::TaskFault(why) | NotStarted::WorkerFault(why)) => Some(why.clone()),
        Outcome::NotStarted(NotStarted::GivenBack | NotStarted::Unchanged) => {
            Some("it was stopped before it started".into())
        }
    };
    let verdict = own.unwrap_or_else(|| Verdict {
        var_pool: Some(record.context.var_pool.clone().unwrap_or("[]".into())),
        ..Verdict::of(Status::Failure)
    });
    let status = if reason.is_some() { Status::Failure } else { verdict.status };
    let reason = match (reason, report.note.clone()) {
        (Some(reason), Some(note)) => Some(format!("{reason}; {note}")),
        (reason, note) => reason.or(note),
    };
    (Verdict { status, ..verdict }, reason)
}
