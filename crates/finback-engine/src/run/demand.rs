//! Which workers may get a task.

use super::Run;
use super::items::item_text;
use crate::TaskId;
use crate::placement::Demand;
use finback_workflow::Fan;

impl Run {
    /// Whether its demand differs from that of other tasks with its settings.
    pub(crate) fn has_own_demand(&self, id: TaskId) -> bool {
        self.is_for_one_worker(id)
            || self.task_record(id).is_some_and(|record| !record.passed_over.is_empty())
    }

    pub(crate) fn demand(&self, id: TaskId) -> Demand {
        let settings = self.plan.settings(id.task);
        let mut filter = self.plan.common_filter.clone().unwrap_or_else(|| self.plan.filter(id.task));
        filter.only = self.record.pinned.as_ref().map(|&(worker, _)| worker);
        filter.except = self.task_record(id).map(|record| record.passed_over.clone()).unwrap_or_default();
        filter.except.sort_unstable();
        let is_for_one_worker = self.is_for_one_worker(id);
        filter.labels.extend(
            self.item(id).filter(|_| is_for_one_worker).map(|name| ("worker".into(), item_text(name))),
        );
        Demand {
            gives_up: is_for_one_worker || !filter.except.is_empty(),
            filter,
            resources: settings.resources,
            pool: settings.pool.as_ref().map(|name| self.project().name(name)),
            priority: settings.priority,
        }
    }

    pub(crate) fn is_for_one_worker(&self, id: TaskId) -> bool {
        id.item.is_some() && self.plan.task(id.task).flow().fan == Some(Fan::EveryWorker)
    }
}
