//! Writing and reading what is stored apart from runs and workers.

use crate::{Packed, Reader, StoreError, json_column, to_json};
use finback_engine::{Definition, Edit, Recovered, SealedSecret};
use finback_protocol::api::Version;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Transaction, params};

const VERSIONS_KEPT: u32 = 100;

pub(crate) fn write(transaction: &Transaction, edit: &Edit) -> rusqlite::Result<()> {
    let run =
        |sql, params: &[&dyn rusqlite::ToSql]| transaction.prepare_cached(sql)?.execute(params).map(drop);
    match edit {
        Edit::Version(version, workflow) => {
            let (name, files) = (&workflow.name, version.files.map(|blob| blob.id.0));
            run(
                "DELETE FROM versions WHERE name = ? AND number <= ?",
                params![name, version.number.saturating_sub(VERSIONS_KEPT)],
            )?;
            run("REPLACE INTO last_versions VALUES (?, ?)", params![name, version.number])?;
            run(
                "REPLACE INTO versions VALUES (?, ?, ?, ?, ?)",
                params![name, version.number, files, to_json(version), Packed::new(workflow).0],
            )
        }
        Edit::Workflow(name, Some(record)) => {
            run("REPLACE INTO workflows VALUES (?, ?)", params![name, to_json(record)])
        }
        Edit::Workflow(name, None) => {
            run("DELETE FROM versions WHERE name = ?", params![name])?;
            run("DELETE FROM workflows WHERE name = ?", params![name])
        }
        Edit::Pool(name, Some(size)) => run("REPLACE INTO pools VALUES (?, ?)", params![name, size]),
        Edit::Pool(name, None) => run("DELETE FROM pools WHERE name = ?", params![name]),
        Edit::Secret(name, Some(SealedSecret { set_at, bytes })) => {
            run("REPLACE INTO secrets VALUES (?, ?, ?)", params![name, set_at.as_second(), bytes])
        }
        Edit::Secret(name, None) => run("DELETE FROM secrets WHERE name = ?", params![name]),
        Edit::ClusterAlerts(alerts) => {
            run("REPLACE INTO settings VALUES ('alerts', ?)", params![to_json(alerts)])
        }
        Edit::Failing(name, true) => run("REPLACE INTO failing VALUES (?)", params![name]),
        Edit::Failing(name, false) => run("DELETE FROM failing WHERE workflow = ?", params![name]),
        Edit::Alert(alert) => run(
            "INSERT OR IGNORE INTO alerts (id, destination, raised_at, record) VALUES (?, ?, ?, ?)",
            params![alert.id.bits() as i64, to_json(&alert.to), alert.at.as_second(), to_json(alert)],
        ),
    }
}

impl Reader {
    /// Without the secrets, which the store cannot open.
    pub fn recover(&self) -> Result<Recovered, StoreError> {
        let workflows = self.rows(
            "SELECT workflows.record, versions.record, workflow FROM workflows JOIN versions USING (name)
             WHERE number = (SELECT max(number) FROM versions WHERE name = workflows.name)",
            [],
            |row| {
                let Version { number: version, files, .. } = json_column(row, 1)?;
                Ok((
                    json_column(row, 0)?,
                    Definition { version, files, workflow: Packed::unpack(row.get_ref(2)?.as_blob()?)? },
                ))
            },
        )?;
        Ok(Recovered {
            workers: self.all("SELECT record FROM workers", [])?,
            workflows,
            pools: self.rows("SELECT name, size FROM pools", [], |row| row.try_into())?,
            secrets: Default::default(),
            alerts: self
                .all("SELECT record FROM settings WHERE name = 'alerts'", [])?
                .pop()
                .unwrap_or_default(),
            failing: self.rows("SELECT workflow FROM failing", [], |row| row.get(0))?,
        })
    }

    pub fn secrets(&self) -> Result<Vec<(String, SealedSecret)>, StoreError> {
        self.rows("SELECT name, set_at, sealed FROM secrets ORDER BY name", [], |row| {
            Ok((
                row.get(0)?,
                SealedSecret {
                    set_at: Timestamp::from_second(row.get(1)?).unwrap_or_default(),
                    bytes: row.get(2)?,
                },
            ))
        })
    }

    /// The latest, if no number is given.
    pub fn version(&self, name: &str, number: Option<u32>) -> Result<Option<Version>, StoreError> {
        let sql = "SELECT record FROM versions WHERE name = ?1 AND (?2 IS NULL OR number = ?2) ORDER BY number DESC LIMIT 1";
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_row(params![name, number], |row| json_column(row, 0))
            .optional()?)
    }

    /// The highest number that a workflow of this name has had, or 0.
    pub fn last_version(&self, name: &str) -> Result<u32, StoreError> {
        Ok(self.connection.query_row(
            "SELECT coalesce(max(number), 0) FROM last_versions WHERE name = ?",
            [name],
            |row| row.get(0),
        )?)
    }

    /// Newest first, and without their sources.
    pub fn versions(&self, name: &str) -> Result<Vec<Version>, StoreError> {
        self.all(
            "SELECT json_set(record, '$.source', '') FROM versions WHERE name = ? ORDER BY number DESC",
            [name],
        )
    }
}
