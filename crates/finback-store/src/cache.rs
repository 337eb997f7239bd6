//! The entries that tasks with `cache` leave for later runs.

use crate::sql::{Connection, Result, Value, params};
use crate::{Reader, Store, to_json};
use finback_core::{Digest, RunId, TaskKey};
use finback_engine::{CacheEntry, CacheKey};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use std::collections::HashMap;

/// One statement looks for so many values, which on PostgreSQL saves their round trips.
const VALUES_PER_QUERY: usize = 16;

pub(crate) fn write(db: &Connection, run: RunId, entries: &[CacheEntry]) -> Result<()> {
    let distinct: HashMap<_, _> = entries.iter().map(|entry| (entry.key.digest, entry)).collect();
    let rows = distinct.into_values().map(|entry| {
        let CacheKey { digest, slot, .. } = entry.key;
        params![run, digest.0, slot.bits(), entry.at.as_microsecond(), to_json(&entry.key), to_json(entry)]
    });
    db.insert_all(
        "INSERT INTO cache VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT (run, key) DO UPDATE SET at = excluded.at, record = excluded.record",
        rows,
    )
}

pub(crate) fn entries(db: &Connection, digests: &[Digest]) -> Result<Vec<CacheEntry>> {
    latest(db, "record", "key", digests.iter().map(|digest| digest.0.into()).collect())
}

pub(crate) fn latest_keys(db: &Connection, slots: &[TaskKey]) -> Result<Vec<CacheKey>> {
    latest(db, "parts", "slot", slots.iter().map(|slot| slot.bits().into()).collect())
}

/// The JSON in the latest row for each of the values in the column `by`.
fn latest<T: DeserializeOwned>(
    db: &Connection,
    column: &str,
    by: &str,
    values: Vec<Value>,
) -> Result<Vec<T>> {
    let mut found = Vec::new();
    for some in values.chunks(VALUES_PER_QUERY) {
        let select = |number| {
            format!(
                "SELECT * FROM (SELECT {column} FROM cache WHERE {by} = ?{number}
                 AND NOT EXISTS (SELECT 1 FROM expired WHERE expired.run = cache.run) ORDER BY at DESC LIMIT 1) AS latest"
            )
        };
        let selects: Vec<_> = (1..=some.len()).map(select).collect();
        found.extend(db.records(&selects.join(" UNION ALL "), some.to_vec())?);
    }
    Ok(found)
}

impl Store {
    /// Takes over another database's entries from this time on, for a `finback run` that has a database of its own.
    pub fn adopt_cache(&mut self, source: &Reader, since: Timestamp) -> Result<()> {
        let sql = "SELECT record FROM cache WHERE at >= ?1 ORDER BY at";
        let entries: Vec<CacheEntry> = source.connection.records(sql, params![since.as_microsecond()])?;
        self.write(|db| write(db, RunId::from_bits(0), &entries))
    }
}
