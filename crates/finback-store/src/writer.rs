use crate::{Packed, StoreError, edits, key, runs, schema, to_json};
use finback_engine::{Changes, RunRecord, RunSpec};
use finback_protocol::RunId;
use jiff::Timestamp;
use rusqlite::{Connection, Transaction, TransactionBehavior, params};
use std::path::Path;
use std::time::Duration;

/// How long a write waits for another program's lock before it fails.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// Rows per step of a clean-up, so that live work never waits long behind one.
const ROWS_PER_STEP: usize = 1000;
const RUNS_PER_STEP: usize = 100;

/// Which finished runs to keep: those that are recent, and each workflow's latest.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub keep_for: Duration,
    pub keep_latest: u32,
}

pub struct Store {
    connection: Connection,
    /// How far the current pass of [`expire_some`](Self::expire_some) has come, as `(closed_at, sequence)`.
    expiry_cursor: (i64, i64),
}

impl Store {
    /// Opens or creates the database. One from a newer release, or of another program, is refused unchanged.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        let version = schema::check(&connection)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;",
        )?;
        schema::migrate(&mut connection, version)?;
        Ok(Self { connection, expiry_cursor: (i64::MIN, 0) })
    }

    pub fn insert_run(
        &mut self,
        record: &RunRecord,
        spec: &RunSpec,
        packed: &Packed,
    ) -> Result<(), StoreError> {
        self.write(|transaction| runs::insert(transaction, record, spec, packed))
    }

    /// Gives a run that is in no engine another definition. Tasks keep their records by name. The run is opened,
    /// so that an engine works out its state afresh.
    pub fn replace_spec(&mut self, id: RunId, spec: &RunSpec) -> Result<(), StoreError> {
        self.write(|transaction| runs::replace_spec(transaction, id, spec))
    }

    /// The worker has removed these runs' folders.
    pub fn forget_folders(&mut self, runs: &[RunId], worker: &str) -> Result<(), StoreError> {
        self.write(|transaction| {
            let mut delete =
                transaction.prepare_cached("DELETE FROM folders WHERE run = ? AND worker = ?")?;
            runs.iter().try_for_each(|&run| delete.execute(params![key(run), worker]).map(drop))
        })
    }

    /// Stores all of the changes or none. After an error it is safe to commit the same ones again.
    pub fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        self.write(|transaction| {
            for (id, record) in &changes.workers {
                let id = id.bits() as i64;
                match record {
                    Some(record) => transaction
                        .prepare_cached("REPLACE INTO workers VALUES (?, ?)")?
                        .execute(params![id, to_json(record)]),
                    None => transaction.prepare_cached("DELETE FROM workers WHERE id = ?")?.execute([id]),
                }?;
            }
            for (id, bytes) in &changes.late_logs {
                transaction
                    .prepare_cached("REPLACE INTO small_logs SELECT id, ?, ? FROM runs WHERE id = ?")?
                    .execute(params![id.ticket.bits() as i64, &bytes[..], key(id.run)])?;
            }
            changes.edits.iter().try_for_each(|edit| edits::write(transaction, edit))?;
            changes.runs.iter().try_for_each(|change| runs::write(transaction, change))
        })
    }

    /// Takes some runs that are past their retention off the list. False when a whole pass is done.
    pub fn expire_some(&mut self, retention: Retention, now: Timestamp) -> Result<bool, StoreError> {
        let cutoff = now.as_second().saturating_sub_unsigned(retention.keep_for.as_secs());
        let (after_time, after_sequence) = self.expiry_cursor;
        let last = self.write(|transaction| {
            let candidates: Vec<(i64, i64, i64, String, bool)> = transaction
                .prepare_cached(
                    "SELECT closed_at, sequence, id, workflow, stored FROM runs
                     WHERE closed_at < ? AND (closed_at, sequence) > (?, ?) ORDER BY closed_at, sequence LIMIT ?",
                )?
                .query_map(params![cutoff, after_time, after_sequence, RUNS_PER_STEP as i64], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            for (_, sequence, id, workflow, stored) in &candidates {
                let newer: u32 = transaction
                    .prepare_cached("SELECT count(*) FROM (SELECT 1 FROM runs INDEXED BY runs_by_workflow WHERE workflow = ? AND stored = ? AND sequence > ? LIMIT ?)")?
                    .query_row(params![workflow, stored, sequence, retention.keep_latest], |row| row.get(0))?;
                if newer >= retention.keep_latest {
                    transaction.prepare_cached("DELETE FROM runs WHERE sequence = ?")?.execute([sequence])?;
                    transaction.prepare_cached("INSERT INTO expired VALUES (?)")?.execute([id])?;
                }
            }
            Ok(candidates.last().map(|&(closed_at, sequence, ..)| (closed_at, sequence)))
        })?;
        self.expiry_cursor = last.unwrap_or((i64::MIN, 0));
        Ok(last.is_some())
    }

    /// Deletes some rows of these expired runs, whose files must be gone. Returns how many are now wholly deleted.
    pub fn purge_some(&mut self, runs: &[RunId]) -> Result<usize, StoreError> {
        self.write(|transaction| {
            let mut budget = ROWS_PER_STEP;
            for (done, id) in runs.iter().map(|&id| key(id)).enumerate() {
                for delete in [
                    "DELETE FROM tasks WHERE run = ?1 AND name IN (SELECT name FROM tasks WHERE run = ?1 LIMIT ?2)",
                    "DELETE FROM small_logs WHERE run = ?1 AND ticket IN (SELECT ticket FROM small_logs WHERE run = ?1 LIMIT ?2)",
                    "DELETE FROM blob_uses WHERE run = ?1 AND blob IN (SELECT blob FROM blob_uses WHERE run = ?1 LIMIT ?2)",
                ] {
                    budget -= transaction.prepare_cached(delete)?.execute([id, budget as i64])?;
                }
                if budget == 0 {
                    return Ok(done);
                }
                for table in ["specs", "folders", "expired"] {
                    transaction.prepare_cached(&format!("DELETE FROM {table} WHERE run = ?"))?.execute([id])?;
                }
            }
            Ok(runs.len())
        })
    }

    /// Marks every unfinished run as held, and every schedule as restored. Done to a backup's copy, since they all
    /// go on in the original.
    pub fn hold_unfinished_runs(&mut self) -> Result<usize, StoreError> {
        self.write(|transaction| {
            transaction
                .execute("UPDATE workflows SET record = json_set(record, '$.restored', json('true'))", [])?;
            transaction.execute(
                "UPDATE runs SET record = json_set(record, '$.held', json('true')) WHERE closed_at IS NULL",
                [],
            )
        })
    }

    /// Writes something that nobody reads.
    pub fn probe(&mut self, now: Timestamp) -> Result<(), StoreError> {
        self.write(|transaction| {
            transaction.execute("REPLACE INTO settings VALUES ('probe', ?)", [to_json(&now)]).map(drop)
        })
    }

    /// The log is written in order, so the next sync covers this too.
    pub(crate) fn write_unsynced<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.connection.pragma_update(None, "synchronous", "NORMAL")?;
        let outcome = self.write(work);
        self.connection.pragma_update(None, "synchronous", "FULL").expect("no transaction is open");
        outcome
    }

    pub(crate) fn write<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = work(&transaction)?;
        transaction.commit()?;
        Ok(outcome)
    }
}
