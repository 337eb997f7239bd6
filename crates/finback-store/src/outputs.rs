//! Large outputs are kept apart from their tasks' rows, so that a run can be read without them.

use crate::sql::{Connection, Result, Row, params};
use crate::{Reader, StoreError, to_json};
use finback_core::{Digest, RunId};
use finback_engine::TaskRecord;
use std::collections::{HashMap, HashSet};

/// With more than this, a row would spill out of its page.
const MAX_INLINE_BYTES: usize = 512;
/// On PostgreSQL, more are read in one pass over all of the run's.
const MAX_READ_SINGLY: usize = 100;

/// The sets of outputs that a commit stores apart, as JSON.
#[derive(Default)]
pub(crate) struct Apart(HashMap<Digest, String>);

impl Apart {
    /// The JSON for the task's row.
    pub fn row_of(&mut self, record: &TaskRecord) -> String {
        if record.output_bytes() <= MAX_INLINE_BYTES {
            return to_json(record);
        }
        let mut record = record.clone();
        let keys = record.all_outputs().map(|outputs| {
            let json = to_json(&std::mem::take(outputs));
            let key = Digest::of(json.as_bytes());
            self.0.insert(key, json);
            key
        });
        record.outputs_apart = Some(keys.collect());
        to_json(&record)
    }

    pub fn write(self, db: &Connection, run: RunId) -> Result<()> {
        let rows = self.0.into_iter().map(|(key, json)| params![run, key.0, json]);
        db.insert_all("INSERT INTO outputs VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING", rows)
    }
}

impl Reader {
    /// Gives the records their outputs, if those are kept apart.
    pub(crate) fn add_outputs<T>(&self, run: RunId, records: &mut [(T, TaskRecord)]) -> Result<()> {
        let wanted = records.iter().flat_map(|(_, record)| record.outputs_apart.iter().flatten());
        let found = self.outputs(run, &wanted.map(|key| key.0.to_vec()).collect())?;
        for (_, record) in records {
            let keys = record.outputs_apart.take().unwrap_or_default();
            for (outputs, key) in record.all_outputs().zip(keys) {
                let stored = found.get(&key.0[..]).cloned();
                *outputs =
                    stored.ok_or_else(|| StoreError::Damaged(format!("outputs of run {run} are missing")))?;
            }
        }
        Ok(())
    }

    fn outputs(
        &self,
        run: RunId,
        keys: &HashSet<Vec<u8>>,
    ) -> Result<HashMap<Vec<u8>, finback_workflow::Variables>> {
        const ALL: &str = "SELECT key, record FROM outputs WHERE run = ?1";
        let mut found = HashMap::new();
        let mut take = |row: &Row| {
            let key = row.get(0)?;
            if keys.contains(&key) {
                found.insert(key, row.json(1)?);
            }
            Ok(())
        };
        if keys.len() > MAX_READ_SINGLY && matches!(self.connection, Connection::Postgres(_)) {
            self.connection.query(ALL, params![run], take)?;
        } else {
            for key in keys {
                self.connection.query(&format!("{ALL} AND key = ?2"), params![run, &key[..]], &mut take)?;
            }
        }
        Ok(found)
    }
}
