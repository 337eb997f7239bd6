//! Writing runs and their tasks.

use crate::outputs::Apart;
use crate::sql::{Connection, Result, params};
use crate::{Packed, to_json, words};
use finback_core::{BlobId, RunId, RunState};
use finback_engine::{ReplacedItems, RunChange, RunRecord, RunSpec, SpecChange, TaskChange, TaskId};

/// The items of the task named ?2. Their names start with it and `[`, which lets the key find them.
const ITEMS: &str = "run = ?1 AND name > ?2 || '[' AND name < ?2 || ']' AND owner = ?2";
const PUT_TASK: &str =
    "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (run, name) DO UPDATE SET
    position = excluded.position, owner = excluded.owner, item = excluded.item,
    plain_success = excluded.plain_success, record = excluded.record";

pub fn insert(db: &Connection, record: &RunRecord, spec: &RunSpec, packed: &Packed) -> Result<()> {
    let RunRecord { id, workflow, version, trigger, state, key, .. } = record;
    let date = spec.due.date.to_string();
    let words = words::of_run(record, spec);
    db.execute(
        "INSERT INTO runs (id, workflow, stored, cause, state, date, key, record, words, project)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
        params![
            *id,
            workflow,
            version.is_some(),
            trigger.as_str(),
            state.as_str(),
            date,
            key.as_ref(),
            to_json(record),
            words,
            &workflow.project
        ],
    )?;
    write_spec(db, *id, spec, packed)
}

pub fn write(db: &Connection, change: &RunChange) -> Result<()> {
    let RunChange { record, plan, .. } = change;
    match change.spec {
        SpecChange::Unchanged => {}
        SpecChange::New => insert(db, record, &plan.spec, &Packed::new(&plan.spec))?,
        SpecChange::Replaced => write_spec(db, record.id, &plan.spec, &Packed::new(&plan.spec))?,
    }
    let id = record.id;
    let state = record.state.as_str();
    let closed_at = record.finished_at.filter(|_| !record.is_open()).map(|time| time.as_second());
    match db {
        // Setting an indexed column rewrites a page of its index even when the value is the same.
        Connection::Sqlite(_) => {
            db.execute("UPDATE runs SET record = ?2 WHERE id = ?1", params![id, to_json(record)])?;
            let sql = "UPDATE runs SET state = ?2, closed_at = ?3 WHERE id = ?1 AND (state, closed_at) IS NOT (?2, ?3)";
            db.execute(sql, params![id, state, closed_at])?;
        }
        Connection::Postgres(_) => {
            let sql = "UPDATE runs SET state = ?2, closed_at = ?3, record = ?4 WHERE id = ?1";
            db.execute(sql, params![id, state, closed_at, to_json(record)])?;
        }
    }
    write_words(db, change)?;

    for ReplacedItems { task, kept } in &change.replaced_items {
        let owner = &*plan.task(*task).name;
        let delete = format!("DELETE FROM tasks WHERE {ITEMS} RETURNING item, plain_success, record");
        let earlier: Vec<(_, bool, String)> =
            db.rows(&delete, params![id, owner], |row| Ok((row.optional(0)?, row.get(1)?, row.get(2)?)))?;
        let rows = earlier.into_iter().filter_map(|(item, is_plain, record)| {
            let (now, name) = kept.get(&TaskId { task: *task, item })?;
            Some(params![id, &**name, task.0, owner, now.item, is_plain, record])
        });
        db.insert_all(PUT_TASK, rows)?;
    }
    let mut apart = Apart::default();
    let tasks = change.tasks.iter().map(|TaskChange { id: task, name, record, .. }| {
        let owner = task.item.map(|_| &*plan.task(task.task).name);
        params![id, &**name, task.task.0, owner, task.item, record.is_plain_success(), apart.row_of(record)]
    });
    db.insert_all(PUT_TASK, tasks)?;
    apart.write(db, id)?;
    crate::cache::write(db, id, &change.cache_entries)?;
    let times = change.log_times.iter().map(|(ticket, times)| params![id, *ticket, to_json(times)]);
    db.insert_all("INSERT INTO log_times VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING", times)?;
    let blobs = change.tasks.iter().flat_map(|task| task.record.blobs());
    use_blobs(db, id, blobs.map(|blob| blob.id).chain(change.archives.iter().map(|&(blob, _)| blob)))?;
    let archives = change.archives.iter().map(|(blob, bytes)| params![blob.0, Packed::of_bytes(bytes).0]);
    db.insert_all("INSERT INTO small_archives VALUES (?1, ?2) ON CONFLICT DO NOTHING", archives)?;
    let folders = change.folders.iter().map(|folder| params![id, &*folder.worker, &folder.path]);
    db.insert_all("INSERT INTO folders VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING", folders)?;
    let logs = change.logs.iter().map(|(ticket, bytes)| params![id, *ticket, &bytes[..]]);
    db.insert_all("INSERT INTO small_logs VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING", logs)
}

/// A run's words change only with its failure, its parameters and its items.
fn write_words(db: &Connection, change: &RunChange) -> Result<()> {
    let RunChange { record, plan, .. } = change;
    let has_failed_or_gone_on = record.state == RunState::Failed || !record.breaks.is_empty();
    if change.spec == SpecChange::Replaced || (record.state.is_final() && has_failed_or_gone_on) {
        let words = words::of_run(record, &plan.spec);
        db.execute("UPDATE runs SET words = ?2 WHERE id = ?1", params![record.id, words])?;
    }
    for task in &change.tasks {
        if let Some(items) = &task.record.items {
            words::put_items(db, record.id, &task.name, &words::of_items(items))?;
        }
    }
    Ok(())
}

/// A spec that replaces another changes no task's row, since those are then found by their names.
pub fn write_spec(db: &Connection, id: RunId, spec: &RunSpec, packed: &Packed) -> Result<()> {
    db.execute(
        "INSERT INTO specs VALUES (?1, ?2) ON CONFLICT (run) DO UPDATE SET spec = excluded.spec",
        params![id, &packed.0[..]],
    )?;
    use_blobs(db, id, spec.inputs.iter().map(|input| &input.blob).chain(&spec.files).map(|blob| blob.id))
}

fn use_blobs(db: &Connection, run: RunId, blobs: impl Iterator<Item = BlobId>) -> Result<()> {
    db.insert_all(
        "INSERT INTO blob_uses VALUES (?1, ?2) ON CONFLICT DO NOTHING",
        blobs.map(|blob| params![run, blob.0]),
    )
}
