//! Opening the store, committing the engine's changes, and deleting what has expired.

use crate::sql::{Connection, Postgres, Result, Row, Server, params};
use crate::{Packed, Term, edits, runs, schema, to_json};
use finback_core::RunId;
use finback_engine::store::Expiry;
use finback_engine::{Changes, Retention, RunRecord, RunSpec, WorkflowRecord};
use jiff::Timestamp;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// How long a write waits for another program's lock before it fails.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// Rows per step of a clean-up, so that live work never waits long behind one.
const ROWS_PER_STEP: u64 = 1000;
const RUNS_PER_STEP: u64 = 100;
const STATEMENTS_KEPT: usize = 64;

pub struct Store {
    pub(crate) connection: Connection,
    /// On PostgreSQL, this master's term as the leader. `None` once the term is over.
    pub(crate) term: Option<Term>,
    /// How far the current pass of [`expire_some`](Self::expire_some) has come, as `(closed_at, sequence)`.
    expiry_cursor: (i64, i64),
}

/// A finished run that is older than the retention.
struct OldRun {
    closed_at: i64,
    sequence: i64,
    id: RunId,
    /// How many later runs its workflow has, counted up to the number that is always kept.
    newer_runs: u32,
}

impl OldRun {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self { closed_at: row.get(0)?, sequence: row.get(1)?, id: row.get(2)?, newer_runs: row.get(3)? })
    }
}

impl Store {
    /// Opens or creates a SQLite database. One from a newer release, or of another program, is refused unchanged.
    pub fn open(path: &Path) -> Result<Self> {
        let mut connection = rusqlite::Connection::open(path)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(STATEMENTS_KEPT);
        let version = schema::check(&connection)?;
        if version == 0 {
            // Turning to WAL is a write, whose journal would cost three syncs to protect an empty file.
            connection.execute_batch("PRAGMA journal_mode = MEMORY")?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;",
        )?;
        schema::migrate(&mut connection, version)?;
        Ok(Self { connection: Connection::Sqlite(connection), term: None, expiry_cursor: (i64::MIN, 0) })
    }

    /// Opens PostgreSQL for a leader. The store gives up waiting for the database once `still_leads` is false.
    pub fn for_term(
        server: &Server,
        term: Term,
        still_leads: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let connection = Connection::postgres(Postgres::new(server.clone(), Arc::new(still_leads)));
        Self { connection, term: Some(term), expiry_cursor: (i64::MIN, 0) }
    }

    pub fn insert_run(&mut self, record: &RunRecord, spec: &RunSpec, packed: &Packed) -> Result<()> {
        self.write(|db| runs::insert(db, record, spec, packed))
    }

    /// Gives a run that is in no engine another definition. Tasks keep their records by name. The run is opened,
    /// so that an engine works out its state afresh.
    pub fn replace_spec(&mut self, id: RunId, spec: &RunSpec) -> Result<()> {
        self.write(|db| {
            for record in db.records::<RunRecord>("SELECT record FROM runs WHERE id = ?1", params![id])? {
                let record = RunRecord { version: spec.version, revision: spec.revision, ..record };
                db.execute(
                    "UPDATE runs SET closed_at = NULL, record = ?2 WHERE id = ?1",
                    params![id, to_json(&record)],
                )?;
            }
            runs::replace_spec(db, id, spec)
        })
    }

    /// Notes that the worker has removed these runs' folders.
    pub fn forget_folders(&mut self, runs: &[RunId], worker: &str) -> Result<()> {
        self.write(|db| {
            for &run in runs {
                db.execute("DELETE FROM folders WHERE run = ?1 AND worker = ?2", params![run, worker])?;
            }
            Ok(())
        })
    }

    /// Stores all of the changes or none. After an error it is safe to commit the same ones again.
    pub fn commit(&mut self, changes: &Changes) -> Result<()> {
        self.write(|db| {
            let present = changes
                .workers
                .iter()
                .filter_map(|(id, record)| Some(params![*id, to_json(record.as_ref()?)]));
            db.insert_all(
                "INSERT INTO workers VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
                present,
            )?;
            for (id, _) in changes.workers.iter().filter(|(_, record)| record.is_none()) {
                db.execute("DELETE FROM workers WHERE id = ?1", params![*id])?;
            }
            for (id, bytes) in &changes.late_logs {
                let sql =
                    "INSERT INTO small_logs SELECT id, ?2, ?3 FROM runs WHERE id = ?1 ON CONFLICT DO NOTHING";
                db.execute(sql, params![id.run, id.ticket, &bytes[..]])?;
            }
            for edit in &changes.edits {
                edits::write(db, edit)?;
            }
            for change in &changes.runs {
                runs::write(db, change)?;
            }
            Ok(())
        })
    }

    /// Takes some runs that are past their retention off the list.
    pub fn expire_some(&mut self, retention: Retention, now: Timestamp) -> Result<Expiry> {
        let cutoff = now.as_second().saturating_sub_unsigned(retention.keep_for.as_secs());
        let (after_time, after_sequence) = self.expiry_cursor;
        let sql = "SELECT closed_at, sequence, id, (
                       SELECT count(*) FROM (
                           SELECT 1 FROM runs AS newer INDEXED BY runs_by_workflow
                           WHERE newer.workflow = runs.workflow AND newer.stored = runs.stored AND newer.sequence > runs.sequence LIMIT ?5
                       ) AS some_newer
                   ) FROM runs WHERE closed_at < ?1 AND (closed_at, sequence) > (?2, ?3) ORDER BY closed_at, sequence LIMIT ?4";
        let (last, runs) = self.write(|db| {
            let params = params![cutoff, after_time, after_sequence, RUNS_PER_STEP, retention.keep_latest];
            let old_runs = db.rows(sql, params, OldRun::read)?;
            let mut expired = Vec::new();
            for run in old_runs.iter().filter(|run| run.newer_runs >= retention.keep_latest) {
                db.execute("DELETE FROM runs WHERE sequence = ?1", params![run.sequence])?;
                db.execute("DELETE FROM failures WHERE run = ?1", params![run.id])?;
                db.execute("INSERT INTO expired VALUES (?1)", params![run.id])?;
                expired.push(run.id);
            }
            Ok((old_runs.last().map(|run| (run.closed_at, run.sequence)), expired))
        })?;
        self.expiry_cursor = last.unwrap_or((i64::MIN, 0));
        Ok(Expiry { runs, has_more: last.is_some() })
    }

    /// Deletes some rows of these expired runs, whose files must be gone. Returns how many are now wholly deleted.
    pub fn purge_some(&mut self, runs: &[RunId]) -> Result<usize> {
        self.write(|db| {
            let mut budget = ROWS_PER_STEP;
            for (done, &id) in runs.iter().enumerate() {
                for (table, key) in [("tasks", "name"), ("small_logs", "ticket"), ("blob_uses", "blob")] {
                    let some_keys = format!("SELECT {key} FROM {table} WHERE run = ?1 LIMIT ?2");
                    let sql = format!("DELETE FROM {table} WHERE run = ?1 AND {key} IN ({some_keys})");
                    budget -= db.change(&sql, params![id, budget])?;
                }
                if budget == 0 {
                    return Ok(done);
                }
                for table in ["specs", "folders", "item_words", "expired"] {
                    db.execute(&format!("DELETE FROM {table} WHERE run = ?1"), params![id])?;
                }
            }
            Ok(runs.len())
        })
    }

    /// Marks every unfinished run as held, and every schedule as restored. A copy from the past needs this,
    /// since they have all gone on in the original.
    pub fn hold_unfinished_runs(&mut self) -> Result<usize> {
        self.write(hold_unfinished_runs)
    }

    pub fn put_setting(&mut self, name: &str, value: &impl serde::Serialize) -> Result<()> {
        self.write(|db| edits::put_setting(db, name, value))
    }
}

pub(crate) fn hold_unfinished_runs(db: &Connection) -> Result<usize> {
    for record in db.records::<WorkflowRecord>("SELECT record FROM workflows", params![])? {
        let record = WorkflowRecord { restored: true, ..record };
        db.execute(
            "UPDATE workflows SET record = ?2 WHERE name = ?1",
            params![&record.name, to_json(&record)],
        )?;
    }
    let open: Vec<RunRecord> = db.records("SELECT record FROM runs WHERE closed_at IS NULL", params![])?;
    for record in &open {
        let held = RunRecord { held: true, ..record.clone() };
        db.execute("UPDATE runs SET record = ?2 WHERE id = ?1", params![held.id, to_json(&held)])?;
    }
    Ok(open.len())
}
