//! Opening the store, and committing the engine's changes.

use crate::retention::Sweep;
use crate::sql::{Connection, Postgres, Result, Server, params};
use crate::{Packed, Term, access, edits, runs, schema, to_json};
use finback_api::AuditEntry;
use finback_core::RunId;
use finback_engine::{Changes, Plan, RunRecord, RunSpec, WorkflowRecord};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// How long a write waits for another program's lock before it fails.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const STATEMENTS_KEPT: usize = 64;
const CACHE_KIBIBYTES: i64 = 16 << 10;

pub struct Store {
    pub(crate) connection: Connection,
    /// On PostgreSQL, this master's term as the leader. `None` once the term is over.
    pub(crate) term: Option<Term>,
    pub(crate) sweep: Sweep,
}

/// One of the writes that come often, and that share a transaction when several are waiting.
pub enum Write {
    Changes(Arc<Changes>),
    NewRun {
        record: Box<RunRecord>,
        plan: Arc<Plan>,
        packed: Packed,
    },
    /// Adds or replaces the entry with its number.
    Audit(Box<AuditEntry>),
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
        // Runs have random ids, so many small ones touch pages all over each index.
        connection.pragma_update(None, "cache_size", -CACHE_KIBIBYTES)?;
        schema::migrate(&mut connection, version)?;
        Ok(Self { connection: Connection::Sqlite(connection), term: None, sweep: Sweep::default() })
    }

    /// Opens PostgreSQL for a leader. The store gives up waiting for the database once `still_leads` is false.
    pub fn for_term(
        server: &Server,
        term: Term,
        still_leads: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let connection = Connection::postgres(Postgres::new(server.clone(), Arc::new(still_leads)));
        Self { connection, term: Some(term), sweep: Sweep::default() }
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
            runs::write_spec(db, id, spec, &Packed::new(spec))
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
        self.write(|db| write_changes(db, changes))
    }

    /// Stores the writes in one transaction, and so with one sync. If that fails, each is tried alone, so that none fails
    /// for another's sake.
    pub fn write_all(&mut self, writes: &[Write]) -> Vec<Result<()>> {
        match self.write_together(writes) {
            Ok(()) => writes.iter().map(|_| Ok(())).collect(),
            Err(error) if writes.len() == 1 => vec![Err(error)],
            Err(_) => writes.chunks(1).map(|write| self.write_together(write)).collect(),
        }
    }

    fn write_together(&mut self, writes: &[Write]) -> Result<()> {
        let work = |db: &Connection| {
            writes.iter().try_for_each(|write| match write {
                Write::Changes(changes) => write_changes(db, changes),
                Write::NewRun { record, plan, packed } => runs::insert(db, record, &plan.spec, packed),
                Write::Audit(entry) => access::put_audit(db, entry),
            })
        };
        // An entry need only be on disk before the change that it tells of.
        if writes.iter().all(|write| matches!(write, Write::Audit(_))) {
            self.write_unsynced(work)
        } else {
            self.write(work)
        }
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

fn write_changes(db: &Connection, changes: &Changes) -> Result<()> {
    let present =
        changes.workers.iter().filter_map(|(id, record)| Some(params![*id, to_json(record.as_ref()?)]));
    db.insert_all(
        "INSERT INTO workers VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
        present,
    )?;
    for (id, _) in changes.workers.iter().filter(|(_, record)| record.is_none()) {
        db.execute("DELETE FROM workers WHERE id = ?1", params![*id])?;
    }
    for (id, bytes) in &changes.late_logs {
        let sql = "INSERT INTO small_logs SELECT id, ?2, ?3 FROM runs WHERE id = ?1 ON CONFLICT DO NOTHING";
        db.execute(sql, params![id.run, id.ticket, &bytes[..]])?;
    }
    for edit in &changes.edits {
        edits::write(db, edit)?;
    }
    for change in &changes.runs {
        runs::write(db, change)?;
    }
    Ok(())
}

pub(crate) fn hold_unfinished_runs(db: &Connection) -> Result<usize> {
    for record in db.records::<WorkflowRecord>("SELECT record FROM workflows", params![])? {
        let record = WorkflowRecord { restored: true, restored_at: None, ..record };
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
