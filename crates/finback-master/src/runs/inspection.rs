//! Reading one run closely.

use crate::Error;
use finback_api::{RunFailure, TaskStatus};
use finback_core::Folder;
use finback_engine::{Period, Run, TaskId, view};
use finback_store::Reader;
use finback_workflow::Variables;

/// A run as of one commit.
pub struct Inspection<'a> {
    run: Run,
    reader: &'a Reader,
    cluster: view::Cluster,
}

impl<'a> Inspection<'a> {
    pub(super) fn new(run: Run, reader: &'a Reader, cluster: view::Cluster) -> Self {
        Self { run, reader, cluster }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn statuses(&mut self, tasks: impl IntoIterator<Item = TaskId>) -> Result<Vec<TaskStatus>, Error> {
        let tasks: Vec<_> = tasks.into_iter().collect();
        self.reader.recall(&mut self.run, &tasks)?;
        Ok(view::statuses(&self.run, tasks, &self.cluster))
    }

    /// Whether the task is on a worker that is not being heard.
    pub fn is_cut_off(&self, task: TaskId) -> bool {
        self.cluster.silent_holder(&self.run, task).is_some()
    }

    /// The task that keeps the run from going on. See [`view::holdup`].
    pub fn holdup(&mut self, is_idle: bool) -> Result<Option<TaskStatus>, Error> {
        let task = view::holdup(&self.run, &self.cluster, is_idle);
        Ok(self.statuses(task)?.pop())
    }

    pub fn first_failure(&self) -> Option<RunFailure> {
        view::first_failure(&self.run)
    }

    /// The outputs of a run that has succeeded, or why they cannot be worked out.
    pub fn outputs(&mut self) -> Result<(Variables, Option<String>), Error> {
        let tasks = self.run.tasks_in_outputs();
        self.reader.recall(&mut self.run, &tasks)?;
        Ok(view::outputs(&self.run))
    }

    pub fn folders(&self) -> Result<Vec<Folder>, Error> {
        Ok(self.reader.folders(self.run.record().id)?)
    }

    /// Goes through every task's record, and keeps none in memory. `take` is told whether a period is its task's latest.
    pub fn each_period(&self, mut take: impl FnMut(TaskId, Period, bool)) -> Result<(), Error> {
        Ok(self.reader.each_task(&self.run, |task, record| {
            if self.run.has(task) {
                let mut periods =
                    record.periods(self.run.plan().task(task.task).action.only_waits()).peekable();
                while let Some(period) = periods.next() {
                    take(task, period, periods.peek().is_none());
                }
            }
        })?)
    }
}
