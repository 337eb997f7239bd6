//! The alerts' way from being raised to being delivered.

use crate::{Reader, Store, StoreError, json_column};
use finback_engine::Alert;
use finback_protocol::AlertId;
use finback_protocol::api::Delivery;
use jiff::Timestamp;
use rusqlite::{Row, params};

pub struct StoredAlert {
    pub alert: Alert,
    pub state: Delivery,
    pub tries: u32,
    /// Why the last try failed.
    pub error: Option<String>,
}

fn stored(row: &Row) -> rusqlite::Result<StoredAlert> {
    let state = row.get_ref(1)?.as_str()?.parse().unwrap_or(Delivery::Abandoned);
    Ok(StoredAlert { alert: json_column(row, 0)?, state, tries: row.get(2)?, error: row.get(3)? })
}

impl Reader {
    /// Each destination's oldest alert that is not delivered.
    pub fn next_alerts(&self) -> Result<Vec<StoredAlert>, StoreError> {
        self.rows("SELECT record, state, tries, error, min(sequence) FROM alerts WHERE state = 'pending' GROUP BY destination", [], stored)
    }

    pub fn pending_alerts(&self) -> Result<u32, StoreError> {
        Ok(self
            .connection
            .query_row("SELECT count(*) FROM alerts WHERE state = 'pending'", [], |row| row.get(0))?)
    }

    pub fn latest_alerts(&self, count: u32) -> Result<Vec<StoredAlert>, StoreError> {
        self.rows(
            "SELECT record, state, tries, error FROM alerts ORDER BY sequence DESC LIMIT ?",
            [count],
            stored,
        )
    }
}

impl Store {
    pub fn record_try(
        &mut self,
        id: AlertId,
        state: Delivery,
        error: Option<&str>,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE alerts SET state = ?, tries = tries + 1, error = ? WHERE id = ?";
        self.write(|transaction| {
            transaction.execute(sql, params![state.as_str(), error, id.bits() as i64]).map(drop)
        })
    }

    pub fn purge_alerts(&mut self, raised_before: Timestamp) -> Result<(), StoreError> {
        let sql = "DELETE FROM alerts WHERE raised_at < ? AND state != 'pending'";
        self.write(|transaction| transaction.execute(sql, [raised_before.as_second()]).map(drop))
    }
}
