//! Running statements on SQLite.

use super::{Result, Row, Value};
use rusqlite::types::{Assign, ToSql};
use rusqlite::{Connection, params_from_iter};

impl ToSql for Value {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(place),
            Self::Text(text) => text.to_sql(place),
            Self::Bytes(bytes) => bytes.to_sql(place),
        }
    }
}

pub fn query(
    connection: &Connection,
    sql: &str,
    params: &[Value],
    take: &mut dyn FnMut(&Row) -> Result<()>,
) -> Result<u64> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params_from_iter(params))?;
    while let Some(row) = rows.next()? {
        take(&Row::Sqlite(row))?;
    }
    Ok(connection.changes())
}

pub fn insert_all(connection: &Connection, sql: &str, rows: impl Iterator<Item = Vec<Value>>) -> Result<()> {
    let mut statement = None;
    for row in rows {
        let statement = match &mut statement {
            Some(statement) => statement,
            none => none.insert(connection.prepare_cached(sql)?),
        };
        statement.execute(params_from_iter(row))?;
    }
    Ok(())
}
