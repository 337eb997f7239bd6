use crate::{Packed, StoreError, json_column, key, schema};
use finback_engine::{RunRecord, RunSpec, StoredTasks, TaskId, TaskRecord};
use finback_protocol::api::{Folder, RunState, RunsQuery, Trigger};
use finback_protocol::{AttemptId, BlobId, RunId};
use finback_workflow::TaskIndex;
use jiff::civil::Date;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, params};
use serde::de::DeserializeOwned;
use std::path::Path;

pub struct Reader {
    pub(crate) connection: Connection,
}

/// What changes of a run.
pub struct StoredRun {
    pub record: RunRecord,
    pub tasks: StoredTasks,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let connection = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        schema::check(&connection)?;
        Ok(Self { connection })
    }

    /// The runs that an engine needs, oldest first.
    pub fn open_runs(&self) -> Result<Vec<RunId>, StoreError> {
        self.ids("SELECT id FROM runs WHERE closed_at IS NULL ORDER BY sequence")
    }

    /// Some of the runs that retention has yet to finish deleting.
    pub fn expired_runs(&self) -> Result<Vec<RunId>, StoreError> {
        self.ids("SELECT run FROM expired LIMIT 100")
    }

    /// Newest first.
    pub fn runs(&self, query: &RunsQuery) -> Result<Vec<RunRecord>, StoreError> {
        // Spelt out per case, since SQLite picks no index for `?1 IS NULL OR workflow = ?1`.
        let workflow = if query.workflow.is_some() { "workflow = ?1" } else { "?1 IS NULL" };
        let state = if query.state.is_some() { "state = ?2" } else { "?2 IS NULL" };
        let before = if query.before.is_some() {
            "sequence < (SELECT sequence FROM runs WHERE id = ?3)"
        } else {
            "?3 IS NULL"
        };
        let limit = query.limit.unwrap_or(RunsQuery::DEFAULT_PAGE).min(RunsQuery::LARGEST_PAGE);
        // The unary plus keeps SQLite from an index that would need a sort.
        let others =
            "(?5 IS NULL OR +stored = ?5) AND (?6 IS NULL OR cause = ?6) AND (?7 IS NULL OR date = ?7)";
        let (state_name, trigger) = (query.state.map(RunState::as_str), query.trigger.map(Trigger::as_str));
        self.all(
            &format!("SELECT record FROM runs WHERE {workflow} AND {state} AND {before} AND {others} ORDER BY sequence DESC LIMIT ?4"),
            params![query.workflow, state_name, query.before.map(key), limit, query.stored, trigger, query.date.map(|it| it.to_string())],
        )
    }

    /// With its place in the order of submission.
    pub fn latest_run(
        &self,
        workflow: &str,
        is_stored: bool,
        state: RunState,
    ) -> Result<Option<(i64, RunRecord)>, StoreError> {
        let sql = "SELECT sequence, record FROM runs INDEXED BY runs_by_outcome WHERE stored = ? AND workflow = ? AND state = ? ORDER BY sequence DESC LIMIT 1";
        let mut select = self.connection.prepare_cached(sql)?;
        Ok(select
            .query_row(params![is_stored, workflow, state.as_str()], |row| {
                Ok((row.get(0)?, json_column(row, 1)?))
            })
            .optional()?)
    }

    pub fn stored_names(&self) -> Result<Vec<String>, StoreError> {
        self.rows("SELECT name FROM workflows ORDER BY name", [], |row| row.get(0))
    }

    /// Of the runs that are of no stored workflow. It steps from name to name, whatever the number of runs.
    pub fn submitted_names(&self, most: u32) -> Result<Vec<String>, StoreError> {
        let sql = "WITH RECURSIVE names (name) AS (
                       SELECT '' UNION ALL
                       SELECT (SELECT min(workflow) FROM runs INDEXED BY runs_by_outcome WHERE stored = 0 AND workflow > name)
                       FROM names WHERE name IS NOT NULL
                   ) SELECT name FROM names WHERE name > '' LIMIT ?";
        self.rows(sql, [most], |row| row.get(0))
    }

    pub fn run_record(&self, id: RunId) -> Result<Option<RunRecord>, StoreError> {
        Ok(self.all("SELECT record FROM runs WHERE id = ?", [key(id)])?.pop())
    }

    pub fn run_with_key(&self, workflow: &str, key: &str) -> Result<Option<RunRecord>, StoreError> {
        Ok(self.all("SELECT record FROM runs WHERE workflow = ? AND key = ?", [workflow, key])?.pop())
    }

    /// The latest run of the stored workflow that succeeded for this day.
    pub fn succeeded_on(&self, workflow: &str, date: Date) -> Result<Option<RunId>, StoreError> {
        let sql = "SELECT record FROM runs INDEXED BY runs_by_date WHERE workflow = ? AND date = ? AND stored AND state = 'succeeded' ORDER BY sequence DESC LIMIT 1";
        Ok(self.all::<RunRecord>(sql, [workflow, &date.to_string()])?.pop().map(|record| record.id))
    }

    pub fn is_blob_used(&self, blob: BlobId) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM blob_uses WHERE blob = ?1) OR EXISTS (SELECT 1 FROM versions WHERE files = ?1)";
        Ok(self.connection.prepare_cached(sql)?.query_row([blob.0], |row| row.get(0))?)
    }

    pub fn spec(&self, id: RunId) -> Result<Option<RunSpec>, StoreError> {
        let mut select = self.connection.prepare_cached("SELECT spec FROM specs WHERE run = ?")?;
        Ok(select.query_row([key(id)], |row| Ok(Packed::unpack(row.get_ref(0)?.as_blob()?)?)).optional()?)
    }

    /// All that `work` reads is as of one commit.
    pub fn snapshot<T, E: From<StoreError>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let _transaction = self.connection.unchecked_transaction().map_err(StoreError::from)?;
        work()
    }

    /// Needs a [`snapshot`](Self::snapshot) while a master runs.
    pub fn run(&self, id: RunId) -> Result<Option<StoredRun>, StoreError> {
        let Some(record) = self.run_record(id)? else { return Ok(None) };
        let mut select = self.connection.prepare_cached(
            "SELECT position, iif(plain_success, NULL, record), item FROM tasks WHERE run = ? AND position IS NOT NULL",
        )?;
        let (mut rows, mut tasks) = (select.query([key(id)])?, StoredTasks::default());
        while let Some(row) = rows.next()? {
            let task = TaskId { task: TaskIndex(row.get(0)?), item: row.get(2)? };
            match row.get_ref(1)? {
                ValueRef::Null => tasks.plain_successes.push(task),
                _ => tasks.others.push((task, json_column(row, 1)?)),
            }
        }
        Ok(Some(StoredRun { record, tasks }))
    }

    pub fn each_task(&self, id: RunId, mut take: impl FnMut(TaskId, TaskRecord)) -> Result<(), StoreError> {
        self.rows(
            "SELECT position, item, record FROM tasks WHERE run = ? AND position IS NOT NULL",
            [key(id)],
            |row| {
                take(TaskId { task: TaskIndex(row.get(0)?), item: row.get(1)? }, json_column(row, 2)?);
                Ok(())
            },
        )
    }

    pub fn folders(&self, id: RunId) -> Result<Vec<Folder>, StoreError> {
        self.rows("SELECT worker, path FROM folders WHERE run = ?", [key(id)], |row| {
            Ok(Folder { worker: row.get(0)?, path: row.get(1)? })
        })
    }

    pub fn task(&self, run: RunId, name: &str) -> Result<Option<TaskRecord>, StoreError> {
        Ok(self.all("SELECT record FROM tasks WHERE run = ? AND name = ?", params![key(run), name])?.pop())
    }

    pub fn small_log(&self, id: AttemptId) -> Result<Option<Vec<u8>>, StoreError> {
        let mut select =
            self.connection.prepare_cached("SELECT bytes FROM small_logs WHERE run = ? AND ticket = ?")?;
        Ok(select.query_row([key(id.run), id.ticket.bits() as i64], |row| row.get(0)).optional()?)
    }

    /// Writes the database, as of one commit, to a new file.
    pub fn copy_to(&self, path: &Path) -> Result<(), StoreError> {
        self.connection.execute("VACUUM INTO CAST(? AS TEXT)", [path.as_os_str().as_encoded_bytes()])?;
        Ok(())
    }

    pub(crate) fn all<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Vec<T>, StoreError> {
        self.rows(sql, params, |row| json_column(row, 0))
    }

    pub(crate) fn rows<T, All: FromIterator<T>>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<All, StoreError> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    fn ids(&self, sql: &str) -> Result<Vec<RunId>, StoreError> {
        self.rows(sql, [], |row| row.get(0).map(|id: i64| RunId::from_bits(id as u64)))
    }
}
