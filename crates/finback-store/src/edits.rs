//! Writing and reading what is stored apart from runs and workers.

use crate::alerts::queue_of;
use crate::sql::{Connection, Filter, Result, params};
use crate::{Packed, Reader, StoreError, events, to_json};
use finback_engine::{Definition, Edit, OpenFailure, PeriodRecord, Recovered, SealedSecret, VersionRecord};
use finback_workflow::{Name, Project, Workflow};
use jiff::Timestamp;

const VERSIONS_KEPT: u32 = 100;
const ALERTS: &str = "alerts";

pub(crate) fn put_setting(db: &Connection, name: &str, value: &impl serde::Serialize) -> Result<()> {
    db.execute(
        "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2",
        params![name, to_json(value)],
    )
}

pub(crate) fn write(db: &Connection, edit: &Edit) -> Result<()> {
    match edit {
        Edit::Version(version, workflow) => add_version(db, version, workflow),
        Edit::Workflow(name, Some(record)) => {
            let sql = "INSERT INTO workflows VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2";
            db.execute(sql, params![name, to_json(record)])
        }
        Edit::Workflow(name, None) => {
            events::drop_waiting(db, name)?;
            db.execute("DELETE FROM versions WHERE name = ?1", params![name])?;
            db.execute("DELETE FROM workflows WHERE name = ?1", params![name])
        }
        Edit::Pool(name, Some(size)) => {
            let sql = "INSERT INTO pools VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET size = ?2";
            db.execute(sql, params![name, *size])
        }
        Edit::Pool(name, None) => db.execute("DELETE FROM pools WHERE name = ?1", params![name]),
        Edit::Secret(name, Some(SealedSecret { set_at, bytes })) => db.execute(
            "INSERT INTO secrets VALUES (?1, ?2, ?3)
             ON CONFLICT (name) DO UPDATE SET set_at = ?2, sealed = ?3",
            params![name, set_at.as_second(), &bytes[..]],
        ),
        Edit::Secret(name, None) => db.execute("DELETE FROM secrets WHERE name = ?1", params![name]),
        Edit::Project(record) => {
            let sql = "INSERT INTO projects VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2";
            db.execute(sql, params![&record.name, to_json(record)])
        }
        Edit::Alerts(project, alerts) => put_setting(db, &project.name(ALERTS).stored(), alerts),
        Edit::Failure(run, Some(failure)) => {
            let sql = "INSERT INTO failures VALUES (?1, ?2) ON CONFLICT (run) DO UPDATE SET record = ?2";
            db.execute(sql, params![*run, to_json(&failure.scope)])
        }
        Edit::Failure(run, None) => db.execute("DELETE FROM failures WHERE run = ?1", params![*run]),
        Edit::NewEvent(event, payload) => events::insert(db, event, payload),
        Edit::Event(event) => events::update(db, event),
        Edit::SeenFiles(digests) => db.insert_all(
            "INSERT INTO seen_files VALUES (?1) ON CONFLICT DO NOTHING",
            digests.iter().map(|digest| params![digest.0]),
        ),
        &Edit::Period(ref workflow, start, Some(since)) => {
            let sql = "INSERT INTO periods VALUES (?1, ?2, ?3) ON CONFLICT (workflow, start) DO UPDATE SET record = ?3";
            db.execute(
                sql,
                params![
                    workflow,
                    start.as_second(),
                    to_json(&PeriodRecord { workflow: workflow.clone(), start, since })
                ],
            )
        }
        Edit::Period(workflow, start, None) => db.execute(
            "DELETE FROM periods WHERE workflow = ?1 AND start = ?2",
            params![workflow, start.as_second()],
        ),
        Edit::Maintenance(maintenance) => put_setting(db, "maintenance", maintenance),
        Edit::Alert(alert) => db.execute(
            "INSERT INTO alerts (id, destination, raised_at, record, project) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT DO NOTHING",
            params![alert.id, queue_of(alert), alert.at.as_second(), to_json(alert), &alert.project],
        ),
    }
}

fn add_version(db: &Connection, version: &VersionRecord, workflow: &Workflow) -> Result<()> {
    let name = &workflow.name;
    let number = version.number;
    let sql = "DELETE FROM versions WHERE name = ?1 AND (number <= ?2 OR number = ?3)";
    db.execute(sql, params![name, number.saturating_sub(VERSIONS_KEPT), number])?;
    let sql = "INSERT INTO last_versions VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET number = ?2";
    db.execute(sql, params![name, number])?;
    // The source has a column of its own, so that a list of versions need not read it.
    let record = to_json(&VersionRecord { source: String::new(), ..version.clone() });
    let files = version.files.map(|blob| blob.id.0);
    let row = params![name, number, files, &version.source, record, Packed::new(workflow).0];
    db.execute("INSERT INTO versions VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row)
}

impl Reader {
    /// What a new engine starts with. It lacks the secrets, which the store cannot open.
    pub fn recover(&self) -> Result<Recovered> {
        let db = &self.connection;
        let sql =
            "SELECT workflows.record, versions.record, workflow FROM workflows JOIN versions USING (name)
                   WHERE number = (SELECT max(number) FROM versions WHERE name = workflows.name)";
        let workflows = db.rows(sql, params![], |row| {
            let VersionRecord { number: version, files, .. } = row.json(1)?;
            Ok((row.json(0)?, Definition { version, files, workflow: Packed::unpack(row, 2)? }))
        })?;
        let sql =
            "SELECT runs.record, date, failures.record FROM failures JOIN runs ON id = run ORDER BY run";
        let failures = db.rows(sql, params![], |row| {
            let date =
                row.get::<String>(1)?.parse().map_err(|_| StoreError::Damaged("a run has no day".into()))?;
            Ok(OpenFailure::new(&row.json(0)?, date, row.json(2)?))
        })?;
        let sql = "SELECT name, record FROM settings WHERE name LIKE ?1";
        let alerts = db.rows(sql, params![format!("%{ALERTS}")], |row| {
            Ok((row.get::<Name>(0)?.project, row.json(1)?))
        })?;
        Ok(Recovered {
            projects: db.records("SELECT record FROM projects ORDER BY name", params![])?,
            workers: db.records("SELECT record FROM workers", params![])?,
            workflows,
            pools: db
                .rows("SELECT name, size FROM pools", params![], |row| Ok((row.get(0)?, row.get(1)?)))?
                .into_iter()
                .collect(),
            secrets: Default::default(),
            secret_versions: self
                .secrets(None)?
                .into_iter()
                .map(|(name, sealed)| (name, sealed.version()))
                .collect(),
            alerts: alerts.into_iter().collect(),
            failures,
            waiting_events: events::waiting_counts(db)?,
            periods: db.records("SELECT record FROM periods ORDER BY workflow, start", params![])?,
            maintenance: self.setting("maintenance")?.flatten(),
        })
    }

    pub fn setting<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.connection.record("SELECT record FROM settings WHERE name = ?1", params![name])
    }

    /// The secrets of one project, or of all.
    pub fn secrets(&self, project: Option<&Project>) -> Result<Vec<(Name, SealedSecret)>> {
        let mut filter = Filter::default();
        if let Some(project) = project {
            filter.require_name_in("name", project);
        }
        let (sql, params) = filter.select("SELECT name, set_at, sealed FROM secrets", "name", u32::MAX);
        self.connection.rows(&sql, params, |row| {
            let set_at = Timestamp::from_second(row.get(1)?).unwrap_or_default();
            Ok((row.get(0)?, SealedSecret { set_at, bytes: row.get(2)? }))
        })
    }

    /// The version with this number, or else the latest.
    pub fn version(&self, name: &Name, number: Option<u32>) -> Result<Option<VersionRecord>> {
        let sql = "SELECT record, source FROM versions WHERE name = ?1 AND (?2 IS NULL OR number = ?2) ORDER BY number DESC LIMIT 1";
        self.connection
            .row(sql, params![name, number], |row| Ok(VersionRecord { source: row.get(1)?, ..row.json(0)? }))
    }

    /// The highest number that a workflow of this name has had, or 0.
    pub fn last_version(&self, name: &Name) -> Result<u32> {
        Ok(self
            .connection
            .value("SELECT number FROM last_versions WHERE name = ?1", params![name])?
            .unwrap_or(0))
    }

    /// A workflow's versions, newest first, without their sources.
    pub fn versions(&self, name: &Name) -> Result<Vec<VersionRecord>> {
        self.connection
            .records("SELECT record FROM versions WHERE name = ?1 ORDER BY number DESC", params![name])
    }
}
