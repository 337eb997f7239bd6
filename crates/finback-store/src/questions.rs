//! The store as the engine's questions see it.

use crate::{Reader, StoreError};
use finback_core::RunId;
use finback_engine::day::{Day, StoredDay};
use finback_engine::store::{RunKey, RunStore, StoreFault};
use finback_engine::{Definition, Run, RunRecord, RunSpec, StoredTasks, TaskId};
use finback_workflow::Workflow;

impl From<StoreError> for StoreFault {
    fn from(error: StoreError) -> Self {
        Self { message: error.to_string(), may_have_written: matches!(error, StoreError::Deposed) }
    }
}

impl RunStore for Reader {
    fn record(&self, id: RunId) -> Result<Option<RunRecord>, StoreFault> {
        Ok(self.run_record(id)?)
    }

    fn spec(&self, id: RunId) -> Result<Option<RunSpec>, StoreFault> {
        Ok(Reader::spec(self, id)?)
    }

    fn tasks(&self, id: RunId, workflow: Option<&Workflow>) -> Result<StoredTasks, StoreFault> {
        let mut tasks = self.brief_tasks(id, workflow)?;
        self.add_outputs(id, &mut tasks.others)?;
        Ok(tasks)
    }

    fn recall(&self, run: &mut Run, tasks: &[TaskId]) -> Result<(), StoreFault> {
        Ok(Reader::recall(self, run, tasks)?)
    }

    fn run_with_key(&self, key: &RunKey) -> Result<Option<RunRecord>, StoreFault> {
        Ok(Reader::run_with_key(self, &key.workflow, &key.key)?)
    }

    fn definition(&self, name: &str) -> Result<Option<Definition>, StoreFault> {
        Ok(Reader::definition(self, name)?)
    }

    fn day(&self, day: &Day) -> Result<StoredDay, StoreFault> {
        Ok(Reader::day(self, day)?)
    }
}
