//! A run that is a backfill.

use super::Run;
use crate::TaskId;
use crate::records::BackfillItem;
use finback_core::Trigger;
use finback_workflow::{Name, TaskIndex};
use jiff::Timestamp;
use std::ops::Range;

const ONLY_TASK: TaskIndex = TaskIndex(0);

impl Run {
    /// The stored workflow that it is a run or a backfill of.
    pub(crate) fn stored_workflow(&self) -> Option<&Name> {
        match self.plan.spec.backfill() {
            Some((workflow, _)) => Some(workflow),
            None => self.record.version.map(|_| &self.record.workflow),
        }
    }

    /// An item can name any run to go on from, so those of a submitted file that looks like a backfill do not count.
    pub(crate) fn backfill_item(&self, task: TaskId) -> Option<BackfillItem> {
        self.plan.spec.backfill().filter(|_| self.record.trigger == Trigger::Backfill)?;
        BackfillItem::from_json(self.item(task)?)
    }

    /// Whether the backfill has yet to finish a run for one of these times.
    pub(crate) fn has_yet_to_fill(&self, times: &Range<Timestamp>) -> bool {
        if !self.has_items(ONLY_TASK) {
            return self.record.time() < Some(times.end);
        }
        let items = self.item_values(ONLY_TASK);
        let place_of = |time| {
            items.partition_point(|item| BackfillItem::from_json(item).and_then(|it| it.time()) < Some(time))
        };
        (place_of(times.start)..place_of(times.end))
            .rev()
            .any(|place| !self.state_of(TaskId::of_item(ONLY_TASK, place)).is_final())
    }
}
