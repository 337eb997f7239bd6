//! Deleting what has expired, in steps so small that live work never waits long behind one.

use crate::sql::{Connection, Result, Row, Value, params};
use crate::{Store, ledger};
use finback_core::RunId;
use finback_engine::store::Expiry;
use finback_engine::{Retention, RunRecord};
use jiff::Timestamp;

const ROWS_PER_STEP: u64 = 1000;
const RUNS_PER_STEP: u64 = 100;

/// The tables in which a run may have any number of rows.
const LARGE_TABLES: [Table; 6] = [
    Table { name: "cache", key: "key", before_first: Value::Bytes(Some(Vec::new())), weight: 3 },
    Table { name: "log_times", key: "ticket", before_first: Value::Integer(Some(i64::MIN)), weight: 2 },
    Table { name: "tasks", key: "name", before_first: Value::Text(Some(String::new())), weight: 1 },
    Table { name: "small_logs", key: "ticket", before_first: Value::Integer(Some(i64::MIN)), weight: 1 },
    Table { name: "outputs", key: "key", before_first: Value::Bytes(Some(Vec::new())), weight: 10 },
    Table { name: "blob_uses", key: "blob", before_first: Value::Bytes(Some(Vec::new())), weight: 2 },
];

struct Table {
    name: &'static str,
    /// With the run, this is its primary key.
    key: &'static str,
    before_first: Value,
    /// As how many rows one of its own counts.
    weight: u64,
}

/// How far the deleting has come. Without it, each step on PostgreSQL would pass over all rows that earlier ones have deleted.
#[derive(Default)]
pub(crate) struct Sweep {
    /// The last run that the current pass has looked at, as `(closed_at, sequence)`.
    expired_up_to: Option<(i64, i64)>,
    purged_up_to: Option<Place>,
}

#[derive(Clone)]
struct Place {
    run: RunId,
    table: usize,
    key: Value,
}

/// A finished run that is older than the retention.
struct OldRun {
    closed_at: i64,
    sequence: i64,
    id: RunId,
    /// How many later runs its workflow has, counted up to the number that is always kept.
    newer_runs: u32,
    record: RunRecord,
    date: String,
}

impl OldRun {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            closed_at: row.get(0)?,
            sequence: row.get(1)?,
            id: row.get(2)?,
            newer_runs: row.get(3)?,
            record: row.json(4)?,
            date: row.get(5)?,
        })
    }
}

impl Store {
    /// Takes some runs that are past their retention off the list.
    pub fn expire_some(&mut self, retention: Retention, now: Timestamp) -> Result<Expiry> {
        let cutoff = now.as_second().saturating_sub_unsigned(retention.keep_for.as_secs());
        let (after_time, after_sequence) = self.sweep.expired_up_to.unwrap_or((i64::MIN, 0));
        let sql = "SELECT closed_at, sequence, id, (
                       SELECT count(*) FROM (
                           SELECT 1 FROM runs AS newer INDEXED BY runs_by_workflow
                           WHERE newer.workflow = runs.workflow AND newer.stored = runs.stored AND newer.sequence > runs.sequence LIMIT ?5
                       ) AS some_newer
                   ), record, date FROM runs WHERE closed_at < ?1 AND (closed_at, sequence) > (?2, ?3) ORDER BY closed_at, sequence LIMIT ?4";
        let (last, runs) = self.write(|db| {
            let params = params![cutoff, after_time, after_sequence, RUNS_PER_STEP, retention.keep_latest];
            let old_runs = db.rows(sql, params, OldRun::read)?;
            let mut expired = Vec::new();
            for run in old_runs.iter().filter(|run| run.newer_runs >= retention.keep_latest) {
                ledger::enter(db, &run.record, &run.date)?;
                db.execute("DELETE FROM runs WHERE sequence = ?1", params![run.sequence])?;
                db.execute("DELETE FROM failures WHERE run = ?1", params![run.id])?;
                db.execute("INSERT INTO expired VALUES (?1)", params![run.id])?;
                expired.push(run.id);
            }
            Ok((old_runs.last().map(|run| (run.closed_at, run.sequence)), expired))
        })?;
        self.sweep.expired_up_to = last;
        Ok(Expiry { runs, has_more: last.is_some() })
    }

    /// Deletes some rows of these expired runs, whose files must be gone. Returns how many are now wholly deleted.
    pub fn purge_some(&mut self, runs: &[RunId]) -> Result<usize> {
        let earlier = self.sweep.purged_up_to.take();
        let (done, place) = self.write(|db| {
            let mut budget = ROWS_PER_STEP;
            for (done, &run) in runs.iter().enumerate() {
                let start = earlier.clone().filter(|place| place.run == run);
                if let Some(place) = purge_run(db, run, start, &mut budget)? {
                    return Ok((done, Some(place)));
                }
            }
            Ok((runs.len(), None))
        })?;
        self.sweep.purged_up_to = place;
        Ok(done)
    }
}

/// Returns where to go on, if the budget has run out.
fn purge_run(db: &Connection, run: RunId, start: Option<Place>, budget: &mut u64) -> Result<Option<Place>> {
    let (first, mut resumed) = start.map_or((0, None), |place| (place.table, Some(place.key)));
    for (index, table) in LARGE_TABLES.iter().enumerate().skip(first) {
        let after = resumed.take().unwrap_or_else(|| table.before_first.clone());
        let limit = budget.div_ceil(table.weight).max(1);
        let mut keys = table.delete_some(db, run, after, limit)?;
        *budget = budget.saturating_sub(keys.len() as u64 * table.weight);
        if keys.len() as u64 == limit {
            return Ok(keys.pop().map(|key| Place { run, table: index, key }));
        }
    }
    for table in ["specs", "folders", "item_words", "expired"] {
        db.execute(&format!("DELETE FROM {table} WHERE run = ?1"), params![run])?;
    }
    Ok(None)
}

impl Table {
    /// Deletes the run's first rows after this key, and returns their keys in order.
    fn delete_some(&self, db: &Connection, run: RunId, after: Value, limit: u64) -> Result<Vec<Value>> {
        let Self { name, key, .. } = self;
        let read = |row: &Row| match after {
            Value::Text(_) => row.optional(0).map(Value::Text),
            Value::Integer(_) => row.optional(0).map(Value::Integer),
            Value::Bytes(_) => row.optional(0).map(Value::Bytes),
        };
        let sql = format!("SELECT {key} FROM {name} WHERE run = ?1 AND {key} > ?2 ORDER BY {key} LIMIT ?3");
        let keys = db.rows(&sql, params![run, after.clone(), limit], read)?;
        if let Some(last) = keys.last() {
            let sql = format!("DELETE FROM {name} WHERE run = ?1 AND {key} > ?2 AND {key} <= ?3");
            db.execute(&sql, params![run, after, last.clone()])?;
        }
        if *name == "blob_uses" {
            let sql = "DELETE FROM small_archives WHERE blob = ?1 AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE blob = ?1)";
            for blob in &keys {
                db.execute(sql, vec![blob.clone()])?;
            }
        }
        Ok(keys)
    }
}
