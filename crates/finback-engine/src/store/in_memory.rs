//! A store that keeps its rows in memory, for the transcripts and the simulator.

use super::{Expiry, RunKey, RunStore, StoreFault, StoreReply, StoreRequest};
use crate::history::{Day, StoredDay};
use crate::{
    Alert, Changes, Definition, Edit, Now, OpenFailure, Plan, ProjectRecord, Recovered, Retention, Run,
    RunChange, RunRecord, RunSpec, SpecChange, StoredTasks, TaskId, TaskRecord, WorkerRecord, WorkflowRecord,
};
use crate::{CacheEntry, CacheKey};
use crate::{EventOutcome, EventRecord, LedgerEntry, Maintenance, PeriodRecord, RunOfDay};
use finback_core::TaskKey;
use finback_core::{Digest, EventId, RunState, Trigger};
use finback_core::{RunId, WorkerId};
use finback_workflow::alerts::ClusterAlerts;
use finback_workflow::expression::Json;
use finback_workflow::{Name, Project, Variables, Workflow};
use jiff::Timestamp;
use jiff::civil::Date;
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Default)]
pub struct MemoryStore {
    pub runs: BTreeMap<RunId, MemoryRun>,
    /// Every run that was ever stored, oldest first.
    pub order: Vec<RunId>,
    pub workers: BTreeMap<WorkerId, WorkerRecord>,
    pub workflows: BTreeMap<Name, WorkflowRecord>,
    /// Each with the time when it was applied.
    pub definitions: BTreeMap<Name, (Definition, Timestamp)>,
    pub projects: BTreeMap<Project, ProjectRecord>,
    pub pools: BTreeMap<Name, u32>,
    pub alerts: Vec<Alert>,
    pub failures: BTreeMap<RunId, OpenFailure>,
    /// Oldest first, each with its payload.
    pub events: Vec<(EventRecord, Arc<Json>)>,
    /// The time of the latest success in each period that waits.
    pub periods: BTreeMap<(Name, Timestamp), Timestamp>,
    pub maintenance: Option<Maintenance>,
    seen_files: BTreeSet<Digest>,
    /// Each with the run that has stored it, oldest first.
    cache: Vec<(RunId, CacheEntry)>,
    ledger: BTreeMap<Day, BTreeMap<String, RunOfDay>>,
    alert_settings: BTreeMap<Project, ClusterAlerts>,
}

pub struct MemoryRun {
    pub plan: Arc<Plan>,
    pub record: RunRecord,
    pub tasks: BTreeMap<TaskId, TaskRecord>,
}

impl MemoryRun {
    /// The run as it is stored, with the records of all its tasks.
    pub fn load(&self, now: Now) -> Run {
        let others = self.tasks.iter().map(|(&id, record)| (id, record.clone())).collect();
        let tasks = StoredTasks { plain_successes: Vec::new(), others };
        Run::restore(self.plan.clone(), self.record.clone(), tasks, now)
    }

    fn tasks_in(&self, workflow: &Workflow) -> impl Iterator<Item = (TaskId, &TaskRecord)> {
        self.tasks.iter().filter_map(|(&id, record)| Some((id_in(workflow, &self.plan, id)?, record)))
    }
}

impl MemoryStore {
    /// What a new engine starts with. It has no secrets, since only a master can open those.
    pub fn recover(&self) -> Recovered {
        let with_definition =
            |record: &WorkflowRecord| (record.clone(), self.definitions[&record.name].0.clone());
        let mut waiting_events = BTreeMap::new();
        for event in self.waiting() {
            *waiting_events.entry(event.workflow.clone()).or_default() += 1;
        }
        let period = |((workflow, start), &since): (&(Name, _), _)| PeriodRecord {
            workflow: workflow.clone(),
            start: *start,
            since,
        };
        Recovered {
            waiting_events,
            periods: self.periods.iter().map(period).collect(),
            maintenance: self.maintenance.clone(),
            workers: self.workers.values().cloned().collect(),
            workflows: self.workflows.values().map(with_definition).collect(),
            pools: self.pools.clone(),
            secrets: BTreeMap::new(),
            secret_versions: BTreeMap::new(),
            alerts: self.alert_settings.clone(),
            projects: self.projects.values().cloned().collect(),
            failures: self.failures.values().cloned().collect(),
        }
    }

    /// Oldest first, so that each caller comes before the runs that it has called.
    pub fn open_runs(&self) -> Vec<RunId> {
        self.oldest_first().filter(|run| run.record.is_open()).map(|run| run.record.id).collect()
    }

    pub fn serve(&mut self, request: StoreRequest, now: Now) -> StoreReply {
        match request {
            StoreRequest::Read(question) => StoreReply::Answer(question.answer(self, now)),
            StoreRequest::Insert { plan, record } => {
                let id = record.id;
                self.insert(plan, *record);
                StoreReply::Inserted(id, Ok(()))
            }
            StoreRequest::Expire(Retention { keep_for, .. }) => {
                let is_old =
                    |record: &RunRecord| record.finished_at.is_some_and(|end| now.since(end) > keep_for);
                let expired = self.runs.extract_if(.., |_, run| !run.record.is_open() && is_old(&run.record));
                let mut expired: Vec<_> = expired.map(|(_, run)| run).collect();
                expired.sort_by_key(|run| {
                    (
                        run.record.finished_at.map(Timestamp::as_second),
                        self.order.iter().position(|&id| id == run.record.id),
                    )
                });
                for run in &expired {
                    self.enter_in_ledger(run);
                }
                let runs: Vec<_> = expired.iter().map(|run| run.record.id).collect();
                self.failures.retain(|run, _| !runs.contains(run));
                self.cache.retain(|(run, _)| !runs.contains(run));
                StoreReply::Expired(Ok(Expiry { runs, has_more: false }))
            }
        }
    }

    pub fn commit(&mut self, changes: &Changes) {
        for (id, record) in &changes.workers {
            put(&mut self.workers, id, record);
        }
        for edit in &changes.edits {
            self.edit(edit);
        }
        for change in &changes.runs {
            self.write_run(change);
        }
    }

    fn edit(&mut self, edit: &Edit) {
        match edit {
            Edit::Version(version, workflow) => {
                let definition =
                    Definition { version: version.number, workflow: workflow.clone(), files: version.files };
                self.definitions.insert(workflow.name.clone(), (definition, version.applied_at));
            }
            Edit::Workflow(name, record) => {
                put(&mut self.workflows, name, &record.as_deref().cloned());
                if record.is_none() {
                    self.definitions.remove(name);
                    for (event, _) in self
                        .events
                        .iter_mut()
                        .filter(|(it, _)| it.workflow == *name && it.outcome == EventOutcome::Waiting)
                    {
                        event.outcome = EventRecord::dropped_with_workflow();
                    }
                }
            }
            Edit::Pool(name, size) => put(&mut self.pools, name, size),
            Edit::Secret(..) => {}
            Edit::Project(record) => {
                self.projects.insert(record.name.clone(), ProjectRecord::clone(record));
            }
            Edit::Alerts(project, alerts) => {
                self.alert_settings.insert(project.clone(), alerts.clone());
            }
            Edit::Failure(run, failure) => put(&mut self.failures, run, &failure.as_deref().cloned()),
            Edit::Alert(alert) => self.alerts.push(Alert::clone(alert)),
            Edit::NewEvent(event, payload) => self.events.push((EventRecord::clone(event), payload.clone())),
            Edit::Event(event) => {
                let (stored, _) = self
                    .events
                    .iter_mut()
                    .find(|(it, _)| it.id == event.id)
                    .expect("an event is stored before it changes");
                stored.clone_from(event);
            }
            Edit::SeenFiles(digests) => self.seen_files.extend(digests),
            Edit::Period(workflow, start, since) => {
                put(&mut self.periods, &(workflow.clone(), *start), since);
            }
            Edit::Maintenance(maintenance) => self.maintenance.clone_from(maintenance),
        }
    }

    fn insert(&mut self, plan: Arc<Plan>, record: RunRecord) {
        self.order.push(record.id);
        let earlier = self.runs.insert(record.id, MemoryRun { plan, record, tasks: BTreeMap::new() });
        assert!(earlier.is_none(), "a run is stored once");
    }

    fn write_run(&mut self, change: &RunChange) {
        if change.spec == SpecChange::New {
            self.insert(change.plan.clone(), change.record.clone());
        }
        self.cache.extend(change.cache_entries.iter().map(|entry| (change.record.id, entry.clone())));
        let run = self.runs.get_mut(&change.record.id).expect("a run is stored before it changes");
        if change.spec == SpecChange::Replaced {
            run.tasks =
                run.tasks_in(&change.plan.spec.workflow).map(|(id, record)| (id, record.clone())).collect();
            run.plan = change.plan.clone();
        }
        run.record = change.record.clone();
        for replaced in &change.replaced_items {
            let earlier: Vec<_> =
                run.tasks.extract_if(.., |id, _| id.task == replaced.task && id.item.is_some()).collect();
            for (id, record) in earlier {
                if let Some(&(new_id, _)) = replaced.kept.get(&id) {
                    run.tasks.insert(new_id, record);
                }
            }
        }
        run.tasks.extend(change.tasks.iter().map(|task| (task.id, task.record.clone())));
    }

    fn enter_in_ledger(&mut self, MemoryRun { plan, record, .. }: &MemoryRun) {
        let Some(LedgerEntry { run, slot, clears }) =
            LedgerEntry::of(record, record.overrides_defaults == Some(true))
        else {
            return;
        };
        let day = self
            .ledger
            .entry(Day { workflow: record.workflow.clone(), date: plan.spec.due.date })
            .or_default();
        day.retain(|other, _| Some(other) != clears.as_ref());
        day.insert(slot, run);
    }

    fn latest_entry(&self, is_wanted: impl Fn(&CacheKey) -> bool) -> Option<&CacheEntry> {
        self.cache
            .iter()
            .map(|(_, entry)| entry)
            .filter(|entry| is_wanted(&entry.key))
            .max_by_key(|entry| entry.at)
    }

    fn waiting(&self) -> impl Iterator<Item = &EventRecord> {
        self.events.iter().map(|(event, _)| event).filter(|event| event.outcome == EventOutcome::Waiting)
    }

    fn runs_of<'a>(&'a self, workflow: &'a Name) -> impl Iterator<Item = &'a MemoryRun> {
        self.oldest_first()
            .filter(move |run| run.record.workflow == *workflow && run.record.version.is_some())
    }

    fn oldest_first(&self) -> impl Iterator<Item = &MemoryRun> {
        self.order.iter().filter_map(|id| self.runs.get(id))
    }
}

impl RunStore for MemoryStore {
    fn record(&self, id: RunId) -> Result<Option<RunRecord>, StoreFault> {
        Ok(self.runs.get(&id).map(|run| run.record.clone()))
    }

    fn spec(&self, id: RunId) -> Result<Option<RunSpec>, StoreFault> {
        Ok(self.runs.get(&id).map(|run| run.plan.spec.clone()))
    }

    fn tasks(&self, id: RunId, workflow: Option<&Workflow>) -> Result<StoredTasks, StoreFault> {
        let run = &self.runs[&id];
        let mut tasks = StoredTasks::default();
        for (id, record) in run.tasks_in(workflow.unwrap_or(&run.plan.spec.workflow)) {
            if record.is_plain_success() {
                tasks.plain_successes.push(id);
            } else {
                tasks.others.push((id, record.clone()));
            }
        }
        Ok(tasks)
    }

    fn recall(&self, run: &mut Run, tasks: &[TaskId]) -> Result<(), StoreFault> {
        let stored = &self.runs[&run.record.id];
        for &task in tasks {
            if run.must_recall(task)
                && let Some(id) = id_in(&stored.plan.spec.workflow, run.plan(), task)
            {
                run.recall(task, stored.tasks[&id].clone());
            }
        }
        Ok(())
    }

    fn run_with_key(&self, key: &RunKey) -> Result<Option<RunRecord>, StoreFault> {
        let mut records = self.runs.values().map(|run| &run.record);
        Ok(records
            .find(|record| record.workflow == key.workflow && record.key.as_ref() == Some(&key.key))
            .cloned())
    }

    fn definition(&self, name: &Name) -> Result<Option<Definition>, StoreFault> {
        Ok(self.definitions.get(name).map(|(definition, _)| definition.clone()))
    }

    fn day(&self, day: &Day) -> Result<StoredDay, StoreFault> {
        let mut runs = Vec::from_iter(self.ledger.get(day).into_iter().flat_map(BTreeMap::values).copied());
        for MemoryRun { record, .. } in
            self.runs_of(&day.workflow).filter(|run| run.plan.spec.due.date == day.date)
        {
            runs.extend(RunOfDay::of(record, record.overrides_defaults == Some(true)));
        }
        Ok(StoredDay { runs, applied_at: self.definitions.get(&day.workflow).map(|&(_, time)| time) })
    }

    fn variables(&self, project: &Project) -> Result<Variables, StoreFault> {
        Ok(self.projects.get(project).map(|record| record.variables.clone()).unwrap_or_default())
    }

    fn first_date(&self, workflow: &Name) -> Result<Option<Date>, StoreFault> {
        let expired = self.ledger.keys().filter(|day| day.workflow == *workflow).map(|day| day.date);
        Ok(expired.chain(self.runs_of(workflow).map(|run| run.plan.spec.due.date)).min())
    }

    fn latest_success(&self, workflow: &Name) -> Result<Option<RunRecord>, StoreFault> {
        let records = self.runs_of(workflow).map(|run| &run.record);
        Ok(records
            .filter(|it| it.state == RunState::Succeeded && it.trigger != Trigger::Backfill)
            .last()
            .cloned())
    }

    fn event_with_key(&self, key: &RunKey) -> Result<Option<EventRecord>, StoreFault> {
        let mut events = self.events.iter().map(|(event, _)| event);
        Ok(events.find(|event| event.workflow == key.workflow && event.key() == Some(&key.key)).cloned())
    }

    fn waiting_events(&self, workflow: &Name, limit: u32) -> Result<Vec<EventRecord>, StoreFault> {
        Ok(self.waiting().filter(|event| event.workflow == *workflow).take(limit as usize).cloned().collect())
    }

    fn payload(&self, id: EventId) -> Result<Option<Json>, StoreFault> {
        Ok(self.events.iter().find(|(event, _)| event.id == id).map(|(_, payload)| Json::clone(payload)))
    }

    fn cache_entries(&self, digests: &[Digest]) -> Result<Vec<CacheEntry>, StoreFault> {
        Ok(digests
            .iter()
            .filter_map(|&digest| self.latest_entry(|key| key.digest == digest).cloned())
            .collect())
    }

    fn latest_cache_keys(&self, slots: &[TaskKey]) -> Result<Vec<CacheKey>, StoreFault> {
        Ok(slots
            .iter()
            .filter_map(|&slot| Some(self.latest_entry(|key| key.slot == slot)?.key.clone()))
            .collect())
    }

    fn seen_files(&self, digests: &[Digest]) -> Result<BTreeSet<Digest>, StoreFault> {
        Ok(digests.iter().copied().filter(|digest| self.seen_files.contains(digest)).collect())
    }
}

/// The id that a task of `plan` has in another version of the workflow.
fn id_in(workflow: &Workflow, plan: &Plan, id: TaskId) -> Option<TaskId> {
    let task = workflow.indices().find(|&task| workflow.task(task).name == plan.task(id.task).name)?;
    (id.item.is_none() || workflow.task(task).flow().fan.is_some()).then_some(TaskId { task, ..id })
}

fn put<K: Ord + Clone, V: Clone>(map: &mut BTreeMap<K, V>, key: &K, value: &Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    };
}
