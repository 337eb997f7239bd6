//! The store as the engine's questions see it.

use crate::sql::params;
use crate::{Reader, StoreError};
use crate::{cache, events, ledger};
use finback_core::RunId;
use finback_core::{Digest, EventId, TaskKey};
use finback_engine::history::{Day, StoredDay};
use finback_engine::store::{RunKey, RunStore, StoreFault};
use finback_engine::{CacheEntry, CacheKey, EventRecord};
use finback_engine::{Definition, Run, RunRecord, RunSpec, StoredTasks, TaskId};
use finback_workflow::expression::Json;
use finback_workflow::{Name, Project, Variables, Workflow};
use jiff::civil::Date;
use std::collections::BTreeSet;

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

    fn definition(&self, name: &Name) -> Result<Option<Definition>, StoreFault> {
        Ok(Reader::definition(self, name)?)
    }

    fn day(&self, day: &Day) -> Result<StoredDay, StoreFault> {
        Ok(ledger::day(&self.connection, day)?)
    }

    fn variables(&self, project: &Project) -> Result<Variables, StoreFault> {
        Ok(self.project(project)?.map(|record| record.variables).unwrap_or_default())
    }

    fn first_date(&self, workflow: &Name) -> Result<Option<Date>, StoreFault> {
        Ok(ledger::first_date(&self.connection, workflow)?)
    }

    fn latest_success(&self, workflow: &Name) -> Result<Option<RunRecord>, StoreFault> {
        Ok(Reader::latest_success(self, workflow)?)
    }

    fn event_with_key(&self, key: &RunKey) -> Result<Option<EventRecord>, StoreFault> {
        let sql = "SELECT record FROM events INDEXED BY events_by_key WHERE workflow = ?1 AND key = ?2";
        Ok(self.connection.record(sql, params![&key.workflow, &key.key])?)
    }

    fn waiting_events(&self, workflow: &Name, limit: u32) -> Result<Vec<EventRecord>, StoreFault> {
        Ok(events::waiting(&self.connection, workflow, limit)?)
    }

    fn payload(&self, event: EventId) -> Result<Option<Json>, StoreFault> {
        Ok(self.event(event)?.map(|(_, payload)| payload))
    }

    fn cache_entries(&self, digests: &[Digest]) -> Result<Vec<CacheEntry>, StoreFault> {
        Ok(cache::entries(&self.connection, digests)?)
    }

    fn latest_cache_keys(&self, slots: &[TaskKey]) -> Result<Vec<CacheKey>, StoreFault> {
        Ok(cache::latest_keys(&self.connection, slots)?)
    }

    fn seen_files(&self, digests: &[Digest]) -> Result<BTreeSet<Digest>, StoreFault> {
        Ok(events::seen_files(&self.connection, digests)?)
    }
}
