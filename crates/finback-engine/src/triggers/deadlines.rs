//! When each workflow's deadline with `at` must next be checked.

use super::MAX_QUESTIONS;
use crate::clock::Agenda;
use crate::{Now, WorkflowRecord};
use finback_workflow::{Name, Workflow};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;
use std::ops::Range;

/// After a longer outage, what was due before this is not looked at.
const LONGEST_CHECK: SignedDuration = SignedDuration::from_hours(400 * 24);

#[derive(Default)]
pub struct Deadlines {
    agenda: Agenda<Name>,
    asked: BTreeSet<Name>,
}

impl Deadlines {
    /// Follows any change to the workflow or its record. A paused workflow has no deadline.
    pub fn plan(&mut self, workflow: &Workflow, record: &WorkflowRecord) {
        let next = next_after(workflow, record.checked_until).filter(|_| !record.paused);
        self.agenda.set(&workflow.name, next.filter(|_| !self.asked.contains(&workflow.name)));
    }

    pub fn remove(&mut self, workflow: &Name) {
        self.agenda.set(workflow, None);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.next().filter(|_| self.asked.len() < MAX_QUESTIONS)
    }

    /// Takes a workflow to ask of. It must be [`answered`](Self::answered), and then planned again.
    pub fn take_due(&mut self, now: Now) -> Option<Name> {
        self.next_due()?;
        let name = self.agenda.take_due(now)?;
        self.asked.insert(name.clone());
        Some(name)
    }

    pub fn answered(&mut self, workflow: &Name) {
        self.asked.remove(workflow);
    }

    /// From the last check to the deadline that has come. Several that have passed in an outage are checked as one.
    pub fn times_to_check(
        workflow: &Workflow,
        record: &WorkflowRecord,
        now: Now,
    ) -> Option<Range<Timestamp>> {
        let deadline = next_after(workflow, record.checked_until)?;
        let is_outdated = next_after(workflow, Some(deadline)).is_some_and(|next| next <= now.wall);
        let end = if is_outdated { now.whole_second() } else { deadline };
        Some(record.checked_until?.max(end.checked_sub(LONGEST_CHECK).ok()?)..end)
    }
}

fn next_after(workflow: &Workflow, time: Option<Timestamp>) -> Option<Timestamp> {
    workflow.due_by.as_ref()?.calendar().ok()?.next_after(time?)
}
