//! Stored records as the API gives them.

use crate::{
    Binding, Cancellation, Cause, EventOutcome, EventRecord, FailureRecord, ProjectRecord, Provenance,
    RunRecord, SkippedFirings, VersionRecord,
};
use finback_api::{
    Caller, Cancelled, EventStatus, FileOrigin, ProjectSummary, RunAs, RunFailure, RunSummary, Skipped,
    Version,
};
use finback_core::{Role, RunState, Trigger};
use finback_workflow::schedule::Period;
use jiff::Timestamp;

impl RunRecord {
    /// The person who has started the run, if one has.
    pub fn starter(&self) -> Option<&str> {
        let is_by_hand = self.parent.is_none()
            && matches!(self.trigger, Trigger::Submit | Trigger::Start | Trigger::Backfill);
        self.by.as_deref().or(is_by_hand.then_some(Caller::OWNER))
    }

    pub fn summary(&self) -> RunSummary {
        let is_cancelled = matches!(self.state, RunState::Cancelling | RunState::Cancelled);
        RunSummary {
            id: self.id,
            project: self.workflow.project.clone(),
            workflow: self.workflow.to_string(),
            state: self.state,
            trigger: self.trigger,
            by: self.by.clone(),
            subject: self.subject.clone(),
            version: self.version,
            parent: self.parent,
            event: self.event,
            source: self.source,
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

impl EventRecord {
    pub fn status(&self) -> EventStatus {
        let subject = match &self.cause {
            Cause::Delivery { key: Some(key), .. } => format!("delivery {key}"),
            Cause::Delivery { key: None, .. } => "a delivery without an id".into(),
            Cause::Success { workflow, run, .. } => {
                format!("run {run} of {}", workflow.seen_from(&self.workflow.project))
            }
            Cause::Period(Period::Hour, _) => format!("the hour from {}", self.due.at),
            Cause::Period(Period::Day, _) => format!("the day {}", self.due.date),
            Cause::Period(per, _) => format!("the {} from {}", per.name(), self.due.date),
            Cause::File { path, .. } => path.clone(),
        };
        let (run, reason) = match &self.outcome {
            EventOutcome::Waiting => (None, None),
            EventOutcome::Started(run) => (Some(*run), None),
            EventOutcome::Ignored(reason) | EventOutcome::Skipped(reason) | EventOutcome::Failed(reason) => {
                (None, Some(reason.clone()))
            }
        };
        EventStatus {
            id: self.id,
            workflow: self.workflow.to_string(),
            trigger: self.trigger(),
            subject,
            received_at: self.received_at,
            scheduled_at: self.due.at.clone(),
            state: self.state(),
            run,
            reason,
            replay_of: self.replay_of,
        }
    }
}

impl From<&Cancellation> for Cancelled {
    fn from(cancellation: &Cancellation) -> Self {
        match *cancellation {
            Cancellation::Person { ref user, run } => {
                Self { by: Some(user.as_deref().unwrap_or(Caller::OWNER).into()), run, replaced: false }
            }
            Cancellation::Timeout(run) => Self { by: None, run, replaced: false },
            Cancellation::Replaced(run) => Self { by: None, run, replaced: true },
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
    fn from(
        VersionRecord { number, applied_at, by, commit, source, timezone, files }: VersionRecord,
    ) -> Self {
        Self { number, applied_at, by, commit, source, timezone, files }
    }
}

impl From<Provenance> for FileOrigin {
    fn from(Provenance { source, path }: Provenance) -> Self {
        Self { source, path }
    }
}

impl From<FileOrigin> for Provenance {
    fn from(FileOrigin { source, path }: FileOrigin) -> Self {
        Self { source, path }
    }
}

impl ProjectRecord {
    /// `role` is the viewer's, and `tasks` is how many of the project's are on workers.
    pub fn summary(&self, role: Role, tasks: u32) -> ProjectSummary {
        ProjectSummary {
            name: self.name.clone(),
            role,
            created_at: self.created_at,
            run_as: match self.binding.clone() {
                Binding::None => RunAs::Unbound {},
                Binding::Users(users) => RunAs::Users { users },
                Binding::Containers => RunAs::Containers {},
            },
            max_tasks: self.max_tasks,
            tasks,
            triggers: !self.triggers_off,
        }
    }
}
