//! A workflow's days: the runs that are kept, and what the ledger has of those that retention has deleted.

use crate::sql::{Connection, Result, params};
use crate::{Packed, StoreError, to_json};
use finback_engine::history::{Day, StoredDay};
use finback_engine::{LedgerEntry, RunOfDay, RunRecord, RunSpec, VersionRecord};
use finback_workflow::Name;
use jiff::civil::Date;

/// Notes a run that is about to be deleted.
pub(crate) fn enter(db: &Connection, record: &RunRecord, date: &str) -> Result<()> {
    let Some(LedgerEntry { run, slot, clears }) = LedgerEntry::of(record, overrides_defaults(db, record)?)
    else {
        return Ok(());
    };
    let workflow = &record.workflow;
    if let Some(failure) = clears {
        db.execute(
            "DELETE FROM ledger WHERE workflow = ?1 AND date = ?2 AND slot = ?3",
            params![workflow, date, failure],
        )?;
    }
    let sql = "INSERT INTO ledger VALUES (?1, ?2, ?3, ?4) ON CONFLICT (workflow, date, slot) DO UPDATE SET record = ?4";
    db.execute(sql, params![workflow, date, slot, to_json(&run)])
}

pub(crate) fn day(db: &Connection, day: &Day) -> Result<StoredDay> {
    let key = || params![&day.workflow, day.date.to_string()];
    let mut runs: Vec<RunOfDay> =
        db.records("SELECT record FROM ledger WHERE workflow = ?1 AND date = ?2 ORDER BY slot", key())?;
    let sql = "SELECT record FROM runs INDEXED BY runs_by_date WHERE workflow = ?1 AND date = ?2 AND stored = 1 ORDER BY sequence";
    for record in db.records::<RunRecord>(sql, key())? {
        let damaged = || {
            StoreError::Damaged(format!("run {} has the scheduled time {}", record.id, record.scheduled_at))
        };
        runs.push(RunOfDay::of(&record, overrides_defaults(db, &record)?).ok_or_else(damaged)?);
    }
    let sql = "SELECT record FROM versions WHERE name = ?1 ORDER BY number DESC LIMIT 1";
    let latest = db.record::<VersionRecord>(sql, params![&day.workflow])?;
    Ok(StoredDay { runs, applied_at: latest.map(|version| version.applied_at) })
}

pub(crate) fn first_date(db: &Connection, workflow: &Name) -> Result<Option<Date>> {
    let mut dates: Vec<String> =
        db.column("SELECT date FROM ledger WHERE workflow = ?1 ORDER BY date LIMIT 1", params![workflow])?;
    let sql = "SELECT date FROM runs INDEXED BY runs_by_date WHERE workflow = ?1 AND stored = 1 ORDER BY date LIMIT 1";
    dates.extend(db.column(sql, params![workflow])?);
    Ok(dates.iter().filter_map(|date| date.parse().ok()).min())
}

/// Version 1 of the schema does not say, but a parameter that differs would stand in the subject.
fn overrides_defaults(db: &Connection, record: &RunRecord) -> Result<bool> {
    if record.overrides_defaults.is_some() || record.subject.is_none() {
        return Ok(record.overrides_defaults == Some(true));
    }
    let spec: Option<RunSpec> =
        db.row("SELECT spec FROM specs WHERE run = ?1", params![record.id], |row| Packed::unpack(row, 0))?;
    Ok(spec.is_some_and(|spec| spec.overrides_defaults()))
}
