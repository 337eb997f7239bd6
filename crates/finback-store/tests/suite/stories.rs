//! Plays each of the engine's transcripts against a database. After every commit, the database must answer as the
//! store in memory does, which the transcripts and the simulator rely on.

use crate::databases::{Db, on_both_databases};
use crate::master::Mirror;
use crate::story;
use finback_api::RunsQuery;
use finback_engine::history::Day;
use finback_engine::store::{MemoryRun, MemoryStore, RunKey, RunStore, StoreRequest};
use finback_engine::{Changes, Now, Recovered, Run, StoredTasks, TaskId, TaskRecord};
use finback_store::{Packed, Write};
use std::collections::{BTreeMap, BTreeSet};

on_both_databases!(the_database_agrees_with_the_store_in_memory);

fn the_database_agrees_with_the_store_in_memory(open: fn() -> Db) {
    for path in story::all() {
        story::replay(&path, Box::new(open()));
    }
}

impl Mirror for Db {
    fn commit(&mut self, changes: &Changes) {
        self.store.commit(changes).unwrap();
    }

    fn serve(&mut self, request: &StoreRequest, now: Now) {
        match request {
            StoreRequest::Read(_) => {}
            StoreRequest::Insert { plan, record } => {
                let run = Write::NewRun {
                    record: record.clone(),
                    plan: plan.clone(),
                    packed: Packed::new(&plan.spec),
                };
                self.store.write_all(&[run]).remove(0).unwrap();
            }
            StoreRequest::Expire(retention) => {
                while self.store.expire_some(*retention, now.wall).unwrap().has_more {}
            }
        }
    }

    fn restore_from_backup(&mut self) {
        self.store.hold_unfinished_runs().unwrap();
    }

    fn compare(&self, model: &MemoryStore, now: Now) {
        assert_eq!(self.reader.open_runs().unwrap(), model.open_runs());
        assert_eq!(sorted(self.reader.recover().unwrap()), sorted(model.recover()));
        let project_of = |id| model.runs.get(id).map(|run| &run.record.workflow.project);
        for project in BTreeSet::from_iter(model.order.iter().filter_map(project_of)) {
            let listed = self.reader.runs(project, &RunsQuery::default()).unwrap();
            let newest_first = model.order.iter().rev().filter(|id| project_of(id) == Some(project));
            assert!(listed.iter().map(|run| &run.id).eq(newest_first));
        }
        for run in model.runs.values() {
            compare_run(&self.reader, model, run, now);
        }
        compare_events(&self.reader, model);
    }
}

fn compare_run(database: &impl RunStore, model: &MemoryStore, run: &MemoryRun, now: Now) {
    let id = run.record.id;
    let name = &run.record.workflow;
    assert_eq!(database.record(id), model.record(id));
    assert_eq!(database.spec(id), model.spec(id));
    let later = run.plan.spec.later_workflow();
    assert_eq!(by_id(database.tasks(id, later).unwrap()), by_id(model.tasks(id, later).unwrap()));

    let mut restored =
        Run::restore(run.plan.clone(), run.record.clone(), database.tasks(id, later).unwrap(), now);
    let tasks: Vec<_> = restored.tasks().collect();
    database.recall(&mut restored, &tasks).unwrap();
    for task in tasks {
        assert_eq!(restored.task_record(task), run.tasks.get(&task));
    }

    if let Some(key) = run.record.key.clone() {
        let key = RunKey { workflow: name.clone(), key };
        assert_eq!(database.run_with_key(&key), model.run_with_key(&key));
    }
    let day = Day { workflow: name.clone(), date: run.plan.spec.due.date };
    assert_eq!(database.day(&day), model.day(&day));
    assert_eq!(database.definition(name), model.definition(name));
    assert_eq!(database.first_date(name), model.first_date(name));
    assert_eq!(database.latest_success(name), model.latest_success(name));
}

fn compare_events(database: &impl RunStore, model: &MemoryStore) {
    for (event, _) in &model.events {
        assert_eq!(database.payload(event.id), model.payload(event.id));
        assert_eq!(database.waiting_events(&event.workflow, 2), model.waiting_events(&event.workflow, 2));
        if let Some(key) = event.key() {
            let key = RunKey { workflow: event.workflow.clone(), key: key.into() };
            assert_eq!(database.event_with_key(&key), model.event_with_key(&key));
        }
    }
}

/// A plain success comes without its record.
fn by_id(tasks: StoredTasks) -> BTreeMap<TaskId, Option<TaskRecord>> {
    let plain = tasks.plain_successes.into_iter().map(|id| (id, None));
    plain.chain(tasks.others.into_iter().map(|(id, record)| (id, Some(record)))).collect()
}

fn sorted(mut recovered: Recovered) -> Recovered {
    recovered.projects.sort_by_key(|project| project.number);
    recovered.workers.sort_by_key(|worker| worker.id());
    recovered.workflows.sort_by_key(|(record, _)| record.name.clone());
    recovered
}
