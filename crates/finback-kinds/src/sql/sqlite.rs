//! Runs a script on SQLite.

use super::Job;
use super::params::{self, Param};
use super::table::{Table, hex_cell, text_cell};
use anyhow::{Context, ensure};
use finback_workflow::Variables;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::{Value as Cell, ValueRef};
use rusqlite::{Batch, Connection, Statement};
use serde_json::Value;
use std::time::Duration;

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

pub fn run(path: &str, job: &Job, mut table: Table) -> anyhow::Result<Variables> {
    // The path is opened as a URI, so that SQLite undoes the percent-encoding of values, and takes options such as
    // `?mode=ro`.
    let uri = format!("file:{}", path.strip_prefix("//").unwrap_or(path));
    let connection = Connection::open(uri).context("cannot open the database")?;
    connection.busy_timeout(LOCK_TIMEOUT)?;
    // Foreign keys start switched off, as SQLite documents and as in its shell. The bundled library has them on.
    connection.pragma_update(None, "foreign_keys", false)?;
    let mut statements = Batch::new(&connection, job.script);
    let mut bare_marks = 0;
    let mut owns_transaction = false;
    let mut is_pragma_lost = false;
    while let Some(mut statement) = statements.next()? {
        // The transaction starts only at the first write, so that pragmas before it take effect and a query takes no
        // lock.
        if job.is_atomic && !statement.readonly() && connection.is_autocommit() {
            connection.execute_batch("BEGIN IMMEDIATE")?;
            owns_transaction = true;
        }
        ensure!(
            !is_pragma_lost || statement.readonly(),
            "`PRAGMA foreign_keys` has no effect after a change; put it first, or set `transaction: false`"
        );
        is_pragma_lost |= owns_transaction
            && statement.readonly()
            && statement.expanded_sql().is_some_and(|sql| sql.to_lowercase().contains("pragma foreign_keys"));
        bind(&mut statement, job.params, &mut bare_marks)?;
        execute(&mut statement, &connection, &mut table).map_err(|error| match error.to_string() {
            message if job.is_atomic && message.contains("within a transaction") => {
                anyhow::anyhow!("{message}; set `transaction: false`")
            }
            message => anyhow::anyhow!(message),
        })?;
        // After the script's own COMMIT, a later BEGIN is the script's too.
        owns_transaction &= !connection.is_autocommit();
    }
    ensure!(
        owns_transaction || connection.is_autocommit(),
        "the script ends without COMMIT, so its transaction is undone"
    );
    let outputs = table.report(!owns_transaction)?;
    if owns_transaction {
        connection.execute_batch("COMMIT")?;
    }
    Ok(outputs)
}

/// Binds the statement's parameters. `bare_marks` counts the `?` in the script so far, since each takes the next
/// value.
fn bind(statement: &mut Statement, params: &[Param], bare_marks: &mut usize) -> anyhow::Result<()> {
    let mut lists = Vec::new();
    for index in 1..=statement.parameter_count() {
        let number = match statement.parameter_name(index) {
            Some(name) => name[1..]
                .parse()
                .ok()
                .with_context(|| format!("write $1, $2 and so on in place of {name}"))?,
            None => {
                *bare_marks += 1;
                *bare_marks
            }
        };
        let param = usize::checked_sub(number, 1).and_then(|position| params.get(position));
        let param = param.with_context(|| format!("`params` has no value for ${number}"))?;
        statement.raw_bind_parameter(index, to_cell(param))?;
        if let Param::Text(text) = param
            && param.as_list().is_some()
        {
            lists.push((number, text));
        }
    }
    for (number, text) in lists {
        let literal = format!("'{}'", text.replace('\'', "''"));
        ensure!(
            !statement.expanded_sql().is_some_and(|sql| params::is_alone_after_in(&sql, &literal)),
            "${number} is a list, which `IN (${number})` would take as one value; write \
             `IN (SELECT value FROM json_each(${number}))`"
        );
    }
    Ok(())
}

fn execute(statement: &mut Statement, connection: &Connection, table: &mut Table) -> rusqlite::Result<()> {
    let width = statement.column_count();
    let changes_before = connection.total_changes();
    if width > 0 {
        table.begin(statement.column_names().map(str::to_owned).collect());
    }
    let mut rows = statement.raw_query();
    let mut returned = 0;
    while let Some(row) = rows.next()? {
        returned += 1;
        if table.wants_row() {
            table
                .push((0..width).map(|column| row.get_ref(column).map(from_cell)).collect::<Result<_, _>>()?);
        }
    }
    // The total includes what triggers did, and `changes` is stale after a statement that cannot change rows.
    let has_changed = connection.total_changes() > changes_before;
    table.count = if width == 0 && has_changed { connection.changes() } else { returned };
    Ok(())
}

fn to_cell(param: &Param) -> Cell {
    match param {
        Param::Null => Cell::Null,
        Param::Bool(truth) => Cell::Integer((*truth).into()),
        Param::Text(text) => Cell::Text(text.clone()),
        // A number that SQLite would not give back as it was written, such as a long one or `1.10`, stays text.
        Param::Number(text) => match (text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(whole), _) => Cell::Integer(whole),
            (_, Ok(real)) if Value::from(real).to_string().eq(text) => Cell::Real(real),
            _ => Cell::Text(text.clone()),
        },
    }
}

fn from_cell(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        // JSON has no infinity, so it is written as SQLite's shell does.
        ValueRef::Real(f64::INFINITY) => "Inf".into(),
        ValueRef::Real(f64::NEG_INFINITY) => "-Inf".into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) => text_cell(bytes),
        ValueRef::Blob(bytes) => hex_cell(bytes),
    }
}
