//! A stored workflow as users see it.

use crate::{Definition, Due, RunSpec, WorkflowRecord};
use finback_api::{ScheduleStatus, WorkflowStatus};
use finback_workflow::Variables;
use finback_workflow::schedule::Schedule;
use jiff::Timestamp;

const FIRINGS_SHOWN: usize = 5;

/// A copy of what the engine knows of a workflow, from which its status can be worked out on another thread.
pub struct WorkflowState {
    pub(crate) record: WorkflowRecord,
    pub(crate) definition: Definition,
}

impl Definition {
    pub fn spec(&self, params: &Variables, due: Due) -> Result<RunSpec, String> {
        let params = self.workflow.bind(params).map_err(|error| error.to_string())?;
        Ok(RunSpec {
            version: Some(self.version),
            files: self.files,
            ..RunSpec::new(self.workflow.clone(), params, due)
        })
    }

    /// The schedule, with its next firings after `now`.
    pub fn schedule_status(&self, now: Timestamp) -> Option<ScheduleStatus> {
        let schedule @ Schedule { overlap, missed, .. } = self.workflow.schedule.as_ref()?;
        let calendar = schedule.calendar().ok();
        let next = calendar
            .iter()
            .flat_map(|it| it.firings_after(now).take(FIRINGS_SHOWN).map(|time| it.show(time)));
        let rule = schedule.rule.to_string();
        let timezone = schedule.timezone.clone().unwrap_or_default();
        Some(ScheduleStatus { rule, timezone, overlap: *overlap, missed: *missed, next: next.collect() })
    }
}

impl WorkflowState {
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn owed_firings(&self) -> usize {
        self.record.owed.len()
    }

    /// The status lacks the last run, which only the store knows.
    pub fn status(self, now: Timestamp) -> WorkflowStatus {
        let Self { record, definition } = self;
        let mut schedule = definition.schedule_status(now.max(record.handled_until));
        if let (Some(schedule), true) = (&mut schedule, record.paused) {
            schedule.next.clear();
        }
        WorkflowStatus {
            name: record.name,
            description: definition.workflow.description.clone(),
            version: definition.version,
            paused: record.paused,
            params: definition.workflow.params.clone(),
            tasks: definition.workflow.tasks.len() as u32,
            schedule,
            owed: record.owed.len() as u32,
            skipped: record.skipped.iter().map(Into::into).collect(),
            last_run: None,
        }
    }
}
