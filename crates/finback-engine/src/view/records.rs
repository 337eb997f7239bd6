//! Stored records as the API gives them.

use crate::{Cancellation, FailureRecord, RunRecord, SkippedFirings, VersionRecord};
use finback_api::{Caller, Cancelled, RunFailure, RunSummary, Skipped, Version};
use finback_core::RunState;
use jiff::Timestamp;

impl RunRecord {
    pub fn summary(&self) -> RunSummary {
        let is_cancelled = matches!(self.state, RunState::Cancelling | RunState::Cancelled);
        RunSummary {
            id: self.id,
            workflow: self.workflow.clone(),
            state: self.state,
            trigger: self.trigger,
            by: self.by.clone(),
            subject: self.subject.clone(),
            version: self.version,
            parent: self.parent,
            scheduled_at: self.scheduled_at.clone(),
            created_at: self.created_at,
            finished_at: self.finished_at,
            idle_seconds: self.idle_before(Timestamp::MAX),
            counts: self.counts,
            left_files: self.left_files,
            failure: self.failure.as_deref().filter(|_| self.state == RunState::Failed).map(Into::into),
            cancelled: self.cancellation.as_deref().filter(|_| is_cancelled).map(Into::into),
        }
    }
}

impl From<&Cancellation> for Cancelled {
    fn from(cancellation: &Cancellation) -> Self {
        match *cancellation {
            Cancellation::Person { ref user, run } => {
                Self { by: Some(user.as_deref().unwrap_or(Caller::OWNER).into()), run }
            }
            Cancellation::Timeout(run) => Self { by: None, run },
        }
    }
}

impl From<&FailureRecord> for RunFailure {
    fn from(FailureRecord { task, item, reason, code }: &FailureRecord) -> Self {
        Self { task: task.clone(), item: item.clone(), reason: reason.clone(), code: *code }
    }
}

impl From<&SkippedFirings> for Skipped {
    fn from(&SkippedFirings { first, last, count, ref reason }: &SkippedFirings) -> Self {
        Self { first, last, count, reason: reason.to_string(), code: reason.code() }
    }
}

impl From<VersionRecord> for Version {
    fn from(VersionRecord { number, applied_at, by, source, timezone, files }: VersionRecord) -> Self {
        Self { number, applied_at, by, source, timezone, files }
    }
}
