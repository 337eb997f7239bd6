//! The alerts' way from being raised to being delivered.

use crate::sql::{Result, Row, params};
use crate::{Reader, Store};
use finback_engine::Alert;
use finback_protocol::AlertId;
use finback_protocol::api::Delivery;
use jiff::Timestamp;

pub struct StoredAlert {
    pub alert: Alert,
    pub state: Delivery,
    pub tries: u32,
    /// Why the last try failed.
    pub error: Option<String>,
}

fn stored(row: &Row) -> Result<StoredAlert> {
    let state = row.get::<String>(1)?.parse().unwrap_or(Delivery::Abandoned);
    Ok(StoredAlert { alert: row.json(0)?, state, tries: row.get(2)?, error: row.optional(3)? })
}

impl Reader {
    /// Each destination's oldest alert that is not delivered.
    pub fn next_alerts(&self) -> Result<Vec<StoredAlert>> {
        let sql = "SELECT record, state, tries, error FROM alerts
                   WHERE sequence IN (SELECT min(sequence) FROM alerts WHERE state = 'pending' GROUP BY destination)";
        self.connection.rows(sql, params![], stored)
    }

    pub fn pending_alerts(&self) -> Result<u32> {
        Ok(self
            .connection
            .column("SELECT count(*) FROM alerts WHERE state = 'pending'", params![])?
            .pop()
            .unwrap_or(0))
    }

    pub fn latest_alerts(&self, count: u32) -> Result<Vec<StoredAlert>> {
        self.connection.rows(
            "SELECT record, state, tries, error FROM alerts ORDER BY sequence DESC LIMIT ?1",
            params![count],
            stored,
        )
    }
}

impl Store {
    pub fn record_try(&mut self, id: AlertId, state: Delivery, error: Option<&str>) -> Result<()> {
        let sql = "UPDATE alerts SET state = ?2, tries = tries + 1, error = ?3 WHERE id = ?1";
        self.write(|db| db.execute(sql, params![id, state.as_str(), error]))
    }

    pub fn purge_alerts(&mut self, raised_before: Timestamp) -> Result<()> {
        self.write(|db| {
            db.execute(
                "DELETE FROM alerts WHERE raised_at < ?1 AND state != 'pending'",
                params![raised_before.as_second()],
            )
        })
    }
}
