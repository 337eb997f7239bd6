//! Reading a run's tasks. Read them in one [`snapshot`](Reader::snapshot) with the run's record.
//!
//! A task's `position` is that in the run's first spec. Once another has replaced that, the task is known by its name, so
//! the functions here take the [later workflow](finback_engine::RunSpec::later_workflow), if there is one.

use crate::Reader;
use crate::sql::{Connection, Result, Row, params};
use finback_core::{AttemptId, LogTimes, RunId};
use finback_engine::{Run, StoredTasks, TaskId, TaskRecord};
use finback_workflow::{TaskIndex, Workflow};
use std::collections::HashMap;

impl Reader {
    /// The tasks as a run is restored from them, but without large outputs.
    pub fn brief_tasks(&self, id: RunId, later: Option<&Workflow>) -> Result<StoredTasks> {
        let mut tasks = StoredTasks::default();
        self.each_row(id, later, "CASE WHEN plain_success = 0 THEN record END", |task, row| {
            match row.text(0)? {
                None => tasks.plain_successes.push(task),
                Some(_) => tasks.others.push((task, row.json(0)?)),
            }
            Ok(())
        })?;
        Ok(tasks)
    }

    /// Goes through the records, which lack large outputs.
    pub fn each_task(&self, run: &Run, mut take: impl FnMut(TaskId, TaskRecord)) -> Result<()> {
        self.each_row(run.record().id, run.plan().spec.later_workflow(), "record", |task, row| {
            take(task, row.json(0)?);
            Ok(())
        })
    }

    /// The record lacks large outputs.
    pub fn task(&self, run: RunId, name: &str) -> Result<Option<TaskRecord>> {
        self.connection.record("SELECT record FROM tasks WHERE run = ?1 AND name = ?2", params![run, name])
    }

    pub fn log_times(&self, id: AttemptId) -> Result<Option<LogTimes>> {
        self.connection
            .record("SELECT record FROM log_times WHERE run = ?1 AND ticket = ?2", params![id.run, id.ticket])
    }

    /// The task's records in this run and in the runs of its workflow before it, newest first.
    pub fn task_history(&self, run: RunId, name: &str, runs: u32) -> Result<Vec<(RunId, TaskRecord)>> {
        let sql = "SELECT id, tasks.record FROM (
            SELECT id, sequence FROM runs
            WHERE workflow = (SELECT workflow FROM runs WHERE id = ?1) AND sequence <= (SELECT sequence FROM runs WHERE id = ?1)
            ORDER BY sequence DESC LIMIT ?3
        ) AS recent JOIN tasks ON run = id AND name = ?2 ORDER BY sequence DESC";
        self.connection.rows(sql, params![run, name, runs], |row| Ok((row.get(0)?, row.json(1)?)))
    }

    /// Gives the run the whole records of those of these tasks that it has left to the store.
    pub fn recall(&self, run: &mut Run, tasks: &[TaskId]) -> Result<()> {
        /// On PostgreSQL, one pass over a run's rows costs about as much as asking for one in this many singly.
        const SHARE: usize = 200;
        let id = run.record().id;
        let mut records = Vec::new();
        let mut wanted = HashMap::new();
        for &task in tasks.iter().filter(|&&task| run.must_recall(task)) {
            match run.task_record(task) {
                Some(brief) => records.push((task, brief.clone())),
                None => drop(wanted.insert(run.name_of(task), task)),
            }
        }
        let total = run.record().counts.total() as usize;
        // SQLite needs no round trip, so it is worth a pass only for most of the rows.
        let share = if matches!(self.connection, Connection::Sqlite(_)) { 4 } else { SHARE };
        if wanted.len() <= (total / share).max(3) {
            for (name, task) in wanted {
                records.extend(self.task(id, &name)?.map(|record| (task, record)));
            }
        } else {
            self.connection.query("SELECT name, record FROM tasks WHERE run = ?1", params![id], |row| {
                if let Some(&task) = wanted.get(row.get::<String>(0)?.as_str()) {
                    run.recall(task, row.json(1)?);
                }
                Ok(())
            })?;
        }
        self.add_outputs(id, &mut records)?;
        for (task, record) in records {
            run.recall(task, record);
        }
        Ok(())
    }

    /// `take` gets a row whose first column is `column`, for each task that the run's workflow has.
    fn each_row(
        &self,
        id: RunId,
        later: Option<&Workflow>,
        column: &str,
        mut take: impl FnMut(TaskId, &Row) -> Result<()>,
    ) -> Result<()> {
        let Some(workflow) = later else {
            let sql = format!("SELECT {column}, position, item FROM tasks WHERE run = ?1");
            let read = |row: &Row| take(TaskId { task: TaskIndex(row.get(1)?), item: row.optional(2)? }, row);
            return self.connection.query(&sql, params![id], read).map(drop);
        };
        let indices: HashMap<_, _> =
            workflow.indices().map(|task| (&*workflow.task(task).name, task)).collect();
        let sql = format!("SELECT {column}, name, owner, item FROM tasks WHERE run = ?1");
        let read = |row: &Row| {
            let name: String = row.get(1)?;
            let owner: Option<String> = row.optional(2)?;
            let item = row.optional(3)?;
            let has_items = |&&task: &&TaskIndex| workflow.task(task).flow().fan.is_some();
            let of_item = owner
                .and_then(|owner| indices.get(&*owner))
                .filter(has_items)
                .map(|&task| TaskId { task, item });
            match of_item.or(indices.get(&*name).map(|&task| task.into())) {
                Some(task) => take(task, row),
                None => Ok(()),
            }
        };
        self.connection.query(&sql, params![id], read).map(drop)
    }
}
