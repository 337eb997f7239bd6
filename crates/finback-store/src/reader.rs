//! Opening the store to read, and the queries about runs.

use crate::sql::{Connection, Postgres, Result, Row, Server, params};
use crate::{Packed, StoreError, schema};
use finback_core::{AttemptId, BlobId, Folder, RunId, WorkerId};
use finback_engine::{Definition, RunRecord, RunSpec, TaskRecord, VersionRecord};
use finback_workflow::Name;
use rusqlite::OpenFlags;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    /// Readers give up waiting for the server once the function returns false.
    Postgres(Server, Arc<dyn Fn() -> bool + Send + Sync>),
}

pub struct Reader {
    pub(crate) connection: Connection,
    pub(crate) is_at_version_1: bool,
}

impl Database {
    pub fn reader(&self) -> Result<Reader> {
        match self {
            Self::Sqlite(path) => Reader::open(path),
            Self::Postgres(server, guard) => {
                let connection = Connection::postgres(Postgres::new(server.clone(), guard.clone()));
                Ok(Reader { connection, is_at_version_1: false })
            }
        }
    }
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = rusqlite::Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        let is_at_version_1 = schema::check(&connection)? == 1;
        Ok(Self { connection: Connection::Sqlite(connection), is_at_version_1 })
    }

    /// The runs that an engine needs, oldest first.
    pub fn open_runs(&self) -> Result<Vec<RunId>> {
        self.connection.column("SELECT id FROM runs WHERE closed_at IS NULL ORDER BY sequence", params![])
    }

    /// Some of the runs that retention has yet to finish deleting.
    pub fn expired_runs(&self) -> Result<Vec<RunId>> {
        self.connection.column("SELECT run FROM expired LIMIT 100", params![])
    }

    /// Whether nothing that users made is stored.
    pub fn is_empty(&self) -> Result<bool> {
        let tables = ["runs", "workflows", "users", "secrets", "projects"]
            .map(|table| format!("EXISTS (SELECT 1 FROM {table})"));
        Ok(!self.connection.is_true(&format!("SELECT {}", tables.join(" OR ")), params![])?)
    }

    pub fn run_record(&self, id: RunId) -> Result<Option<RunRecord>> {
        self.connection.record("SELECT record FROM runs WHERE id = ?1", params![id])
    }

    pub fn run_with_key(&self, workflow: &Name, key: &str) -> Result<Option<RunRecord>> {
        self.connection
            .record("SELECT record FROM runs WHERE workflow = ?1 AND key = ?2", params![workflow, key])
    }

    /// The worker that was given the attempt. It reads all of the run's tasks.
    pub fn worker_of(&self, id: AttemptId) -> Result<Option<WorkerId>> {
        let sql = "SELECT record FROM tasks WHERE run = ?1 AND record LIKE ?2";
        let records: Vec<TaskRecord> =
            self.connection.records(sql, params![id.run, format!("%{}%", id.ticket)])?;
        let mut attempts = records.into_iter().flat_map(|record| record.attempts);
        Ok(attempts.find(|attempt| attempt.ticket == id.ticket).map(|attempt| attempt.worker))
    }

    pub fn is_blob_used(&self, blob: BlobId) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM blob_uses WHERE blob = ?1) OR EXISTS (SELECT 1 FROM versions WHERE files = ?1)";
        self.connection.is_true(sql, params![blob.0])
    }

    /// The latest version of a stored workflow.
    pub fn definition(&self, name: &Name) -> Result<Option<Definition>> {
        let sql = "SELECT record, workflow FROM versions WHERE name = ?1 ORDER BY number DESC LIMIT 1";
        let read = |row: &Row| {
            let VersionRecord { number: version, files, .. } = row.json(0)?;
            Ok(Definition { version, files, workflow: Packed::unpack(row, 1)? })
        };
        self.connection.row(sql, params![name], read)
    }

    pub fn spec(&self, id: RunId) -> Result<Option<RunSpec>> {
        self.connection
            .row("SELECT spec FROM specs WHERE run = ?1", params![id], |row| Packed::unpack(row, 0))
    }

    /// All that `work` reads is as of one commit.
    pub fn snapshot<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.connection.snapshot(work)
    }

    pub fn folders(&self, id: RunId) -> Result<Vec<Folder>> {
        self.connection.rows(
            "SELECT DISTINCT worker, path FROM folders WHERE run = ?1 ORDER BY worker, path",
            params![id],
            |row| Ok(Folder { worker: row.get::<String>(0)?.into(), path: row.get(1)? }),
        )
    }

    pub fn small_archive(&self, id: BlobId) -> Result<Option<Vec<u8>>> {
        if self.is_at_version_1 {
            return Ok(None);
        }
        let sql = "SELECT bytes FROM small_archives WHERE blob = ?1";
        self.connection.row(sql, params![id.0], |row| Packed::unpack_bytes(row, 0))
    }

    pub fn small_log(&self, id: AttemptId) -> Result<Option<Vec<u8>>> {
        self.connection
            .value("SELECT bytes FROM small_logs WHERE run = ?1 AND ticket = ?2", params![id.run, id.ticket])
    }

    /// Writes a SQLite database, as of one commit, to a new file.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        self.connection
            .change("VACUUM INTO CAST(?1 AS TEXT)", params![path.as_os_str().as_encoded_bytes()])
            .map(drop)
    }
}
