//! The alerts' way from being raised to being delivered.

use crate::sql::{Result, Row, params};
use crate::{Reader, Store, to_json};
use finback_core::Delivery;
use finback_engine::Alert;
use finback_workflow::Project;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct StoredAlert {
    pub alert: Alert,
    pub state: Delivery,
    pub tries: u32,
    /// Why the last try failed, or what a delivered alert lacked.
    pub error: Option<String>,
    pub progress: AlertProgress,
}

/// What earlier tries mean for the next one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AlertProgress {
    /// The tries that the destination has refused outright.
    pub refusals: u32,
    /// How often the pause between tries has grown.
    pub backoff_steps: u32,
    pub form: AlertForm,
    /// What the destination said against the whole message.
    pub objection: Option<String>,
    /// The destination has asked to be left alone until then.
    pub not_before: Option<Timestamp>,
}

/// An alert takes the next of these each time that a destination objects to its content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertForm {
    #[default]
    Whole,
    Headline,
    /// It is not merged with others, since one of those may be the cause.
    HeadlineAlone,
}

/// The engine stores a bare alert, and progress is added with the first try.
#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    alert: Alert,
    #[serde(default)]
    progress: AlertProgress,
}

/// Names the alerts that wait for one destination.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AlertQueue(String);

/// The same template leads elsewhere with another project's secrets, so each project has its own queues.
pub(crate) fn queue_of(alert: &Alert) -> String {
    alert.project.name(&to_json(&alert.to)).stored().into()
}

fn stored(row: &Row) -> Result<StoredAlert> {
    let Record { alert, progress } = row.json(0)?;
    let state = row.get::<String>(1)?.parse().unwrap_or(Delivery::Abandoned);
    Ok(StoredAlert { alert, state, tries: row.get(2)?, error: row.optional(3)?, progress })
}

impl Reader {
    /// The queues that are not empty.
    pub fn alert_queues(&self) -> Result<Vec<AlertQueue>> {
        let sql = "SELECT DISTINCT destination FROM alerts WHERE state = 'pending'";
        self.connection.rows(sql, params![], |row| row.get(0).map(AlertQueue))
    }

    /// The oldest alerts of a queue.
    pub fn queued_alerts(&self, queue: &AlertQueue, count: u32) -> Result<Vec<StoredAlert>> {
        let sql =
            "SELECT record, state, tries, error FROM alerts WHERE state = 'pending' AND destination = ?1
                   ORDER BY sequence LIMIT ?2";
        self.connection.rows(sql, params![&queue.0, count], stored)
    }

    pub fn pending_alerts(&self, project: Option<&Project>) -> Result<u32> {
        let sql = "SELECT count(*) FROM alerts WHERE state = 'pending' AND (?1 IS NULL OR project = ?1)";
        Ok(self.connection.value(sql, params![project])?.unwrap_or(0))
    }

    /// The latest alerts and the latest that are not delivered, so that a busy destination cannot hide a broken one.
    pub fn latest_alerts(&self, project: &Project, count: u32) -> Result<Vec<StoredAlert>> {
        let sql = "SELECT record, state, tries, error FROM alerts WHERE sequence IN (
                       SELECT sequence FROM (SELECT sequence FROM alerts WHERE project = ?2 ORDER BY sequence DESC LIMIT ?1) AS latest
                       UNION
                       SELECT sequence FROM (
                           SELECT sequence FROM alerts WHERE project = ?2 AND state != 'delivered' ORDER BY sequence DESC LIMIT ?1
                       ) AS undelivered
                   ) ORDER BY raised_at DESC, sequence DESC";
        self.connection.rows(sql, params![count, project], stored)
    }
}

impl Store {
    /// Stores what a try has made of these alerts. One with a new id joins the end of its destination's queue.
    pub fn record_try(&mut self, alerts: &[StoredAlert]) -> Result<()> {
        let sql = "INSERT INTO alerts (id, destination, raised_at, state, tries, error, record, project)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                   ON CONFLICT (id) DO UPDATE SET destination = ?2, state = ?4, tries = ?5, error = ?6, record = ?7";
        self.write(|db| {
            for StoredAlert { alert, state, tries, error, progress } in alerts {
                let record = to_json(&Record { alert: alert.clone(), progress: progress.clone() });
                let destination = queue_of(alert);
                let raised_at = alert.at.as_second();
                db.execute(
                    sql,
                    params![
                        alert.id,
                        destination,
                        raised_at,
                        state.as_str(),
                        *tries,
                        error.as_deref(),
                        record,
                        &alert.project
                    ],
                )?;
            }
            Ok(())
        })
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
