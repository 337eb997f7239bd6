use super::Table;
use anyhow::Context;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::{Value as Cell, ValueRef};
use rusqlite::{Batch, Connection, Statement};
use serde_json::Value;
use std::time::Duration;

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub fn run(
    path: &str,
    script: &str,
    params: &[Value],
    is_atomic: bool,
    table: &mut Table,
) -> anyhow::Result<()> {
    // As a URI, so that SQLite undoes the percent-encoding of values, and takes options such as `?mode=ro`.
    let uri = format!("file:{}", path.strip_prefix("//").unwrap_or(path));
    let connection = Connection::open(uri).context("cannot open the database")?;
    connection.busy_timeout(LOCK_PATIENCE)?;
    // As SQLite documents, and its shell has it; the bundled library differs.
    connection.pragma_update(None, "foreign_keys", false)?;
    let (mut statements, mut bare_marks) = (Batch::new(&connection, script), 0);
    let (mut has_begun, mut is_pragma_lost) = (false, false);
    while let Some(mut statement) = statements.next()? {
        // Only from the first write on, so that pragmas before it take effect and a query takes no lock.
        if is_atomic && !statement.readonly() && connection.is_autocommit() {
            connection.execute_batch("BEGIN IMMEDIATE")?;
            has_begun = true;
        }
        anyhow::ensure!(
            !is_pragma_lost || statement.readonly(),
            "`PRAGMA foreign_keys` has no effect after a change; put it first, or set `transaction: false`"
        );
        is_pragma_lost |= has_begun
            && statement.readonly()
            && statement.expanded_sql().is_some_and(|sql| sql.to_lowercase().contains("pragma foreign_keys"));
        for place in 1..=statement.parameter_count() {
            let number = match statement.parameter_name(place) {
                Some(name) => name[1..]
                    .parse()
                    .ok()
                    .with_context(|| format!("write $1, $2 and so on in place of {name}"))?,
                None => {
                    bare_marks += 1;
                    bare_marks
                }
            };
            let value = usize::checked_sub(number, 1).and_then(|index| params.get(index));
            statement.raw_bind_parameter(
                place,
                cell(value.with_context(|| format!("`params` has no value for ${number}"))?),
            )?;
        }
        execute(&mut statement, &connection, table).map_err(|error| match error.to_string() {
            message if is_atomic && message.contains("within a transaction") => {
                anyhow::anyhow!("{message}; set `transaction: false`")
            }
            message => anyhow::anyhow!(message),
        })?;
    }
    if has_begun && !connection.is_autocommit() {
        connection.execute_batch("COMMIT")?;
    }
    anyhow::ensure!(
        connection.is_autocommit(),
        "the script ends without COMMIT, so its transaction is undone"
    );
    Ok(())
}

fn execute(statement: &mut Statement, connection: &Connection, table: &mut Table) -> rusqlite::Result<()> {
    let (width, changes_before) = (statement.column_count(), connection.total_changes());
    if width > 0 {
        table.begin(statement.column_names().map(str::to_owned).collect());
    }
    let (mut rows, mut count) = (statement.raw_query(), 0);
    while let Some(row) = rows.next()? {
        count += 1;
        if table.wants_row() {
            table.push((0..width).map(|column| row.get_ref(column).map(json)).collect::<Result<_, _>>()?);
        }
    }
    table.count = if width > 0 { count } else { connection.total_changes() - changes_before };
    Ok(())
}

fn cell(value: &Value) -> Cell {
    match value {
        Value::Null => Cell::Null,
        Value::Bool(truth) => Cell::Integer((*truth).into()),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Cell::Integer),
        other => Cell::Text(crate::output(other)),
    }
}

fn json(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes).into(),
        ValueRef::Blob(bytes) => format!("\\x{}", hex::encode(bytes)).into(),
    }
}
