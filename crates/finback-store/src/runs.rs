//! Writing runs and their tasks.

use crate::{Packed, key, to_json};
use finback_engine::{ReplacedItems, RunChange, RunRecord, RunSpec, TaskChange, TaskId};
use finback_protocol::{Blob, RunId};
use rusqlite::{OptionalExtension, Transaction, params};

/// The items of the task named ?2. Their names start with it and `[`, which lets the key find them.
const ITEMS: &str = r"run = ?1 AND name > ?2 || '[' AND name < ?2 || '\' AND owner = ?2";

pub fn insert(
    transaction: &Transaction,
    record: &RunRecord,
    spec: &RunSpec,
    packed: &Packed,
) -> rusqlite::Result<()> {
    transaction
        .prepare_cached(
            "INSERT INTO runs (id, workflow, stored, cause, state, date, key, record) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute(params![
            key(record.id),
            record.workflow,
            record.version.is_some(),
            record.trigger.as_str(),
            record.state.as_str(),
            spec.due.date.to_string(),
            record.key,
            to_json(record)
        ])?;
    write_spec(transaction, record.id, spec, packed)
}

pub fn replace_spec(transaction: &Transaction, id: RunId, spec: &RunSpec) -> rusqlite::Result<()> {
    transaction.execute(
        "UPDATE runs SET closed_at = NULL, record = json_set(record, '$.version', ?, '$.revision', ?) WHERE id = ?",
        params![spec.version, spec.revision, key(id)],
    )?;
    transaction.execute("UPDATE tasks SET position = NULL WHERE run = ?", [key(id)])?;
    let mut place = transaction
        .prepare("UPDATE tasks SET position = ?3, owner = NULL, item = NULL WHERE run = ?1 AND name = ?2")?;
    let mut place_items = transaction.prepare(&format!("UPDATE tasks SET position = ?3 WHERE {ITEMS}"))?;
    for (position, task) in (0u32..).zip(&spec.workflow.tasks) {
        place.execute(params![key(id), &*task.name, position])?;
        if task.flow().fan.is_some() {
            place_items.execute(params![key(id), &*task.name, position])?;
        }
    }
    write_spec(transaction, id, spec, &Packed::new(spec))
}

pub fn write(transaction: &Transaction, change: &RunChange) -> rusqlite::Result<()> {
    let RunChange { record, plan, .. } = change;
    if change.is_new {
        insert(transaction, record, &plan.spec, &Packed::new(&plan.spec))?;
    }
    let (id, state) = (key(record.id), record.state.as_str());
    let closed_at = record.finished_at.filter(|_| !record.is_open()).map(|time| time.as_second());
    let before: Option<(String, Option<i64>)> = transaction
        .prepare_cached("UPDATE runs SET record = ? WHERE id = ? RETURNING state, closed_at")?
        .query_row(params![to_json(record), id], |row| row.try_into())
        .optional()?;
    // Setting an indexed column rewrites a page of its index even when the value is the same.
    if before.is_some_and(|before| (before.0.as_str(), before.1) != (state, closed_at)) {
        transaction
            .prepare_cached("UPDATE runs SET state = ?, closed_at = ? WHERE id = ?")?
            .execute(params![state, closed_at, id])?;
    }

    let mut write_task = transaction.prepare_cached(
        "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT DO UPDATE SET position = ?3, owner = ?4, item = ?5, plain_success = ?6, record = ?7",
    )?;
    for ReplacedItems { task, kept } in &change.replaced_items {
        let owner = &*plan.task(*task).name;
        let earlier: Vec<(_, bool, String)> = transaction
            .prepare(&format!("DELETE FROM tasks WHERE {ITEMS} RETURNING item, plain_success, record"))?
            .query_map(params![id, owner], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        for (item, is_plain, record) in earlier {
            if let Some((now, name)) = kept.get(&TaskId { task: *task, item }) {
                write_task.execute(params![id, &**name, task.0, owner, now.item, is_plain, record])?;
            }
        }
    }
    for TaskChange { id: task, name, record: task_record, .. } in &change.tasks {
        let owner = task.item.map(|_| &*plan.task(task.task).name);
        write_task.execute(params![
            id,
            &**name,
            task.task.0,
            owner,
            task.item,
            task_record.is_plain_success(),
            to_json(task_record)
        ])?;
        let called = task_record.called.iter().flat_map(|called| &called.artifacts).map(|input| &input.blob);
        use_blobs(transaction, record.id, called.chain(task_record.artifacts.as_deref()))?;
    }
    for folder in &change.folders {
        transaction.prepare_cached("REPLACE INTO folders VALUES (?, ?, ?)")?.execute(params![
            id,
            &*folder.worker,
            folder.path
        ])?;
    }
    for (ticket, bytes) in &change.logs {
        transaction.prepare_cached("REPLACE INTO small_logs VALUES (?, ?, ?)")?.execute(params![
            id,
            ticket.bits() as i64,
            &bytes[..]
        ])?;
    }
    Ok(())
}

fn write_spec(transaction: &Transaction, id: RunId, spec: &RunSpec, packed: &Packed) -> rusqlite::Result<()> {
    transaction.prepare_cached("REPLACE INTO specs VALUES (?, ?)")?.execute(params![key(id), packed.0])?;
    use_blobs(transaction, id, spec.inputs.iter().map(|input| &input.blob).chain(&spec.files))
}

fn use_blobs<'a>(
    transaction: &Transaction,
    run: RunId,
    blobs: impl Iterator<Item = &'a Blob>,
) -> rusqlite::Result<()> {
    for blob in blobs {
        transaction
            .prepare_cached("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)")?
            .execute(params![key(run), blob.id.0])?;
    }
    Ok(())
}
