//! Copying every table from SQLite to PostgreSQL.

use crate::sql::{Connection, Result, Row, Value, params};
use crate::{Reader, Store, StoreError};
use std::hash::{DefaultHasher, Hash, Hasher};

const BYTES_PER_WRITE: usize = 8 << 20;

struct Table {
    name: String,
    /// Each with SQLite's name of its type.
    columns: Vec<(String, String)>,
}

impl Table {
    fn all(source: &Connection) -> Result<Vec<Self>> {
        let names = source.column(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
            params![],
        )?;
        let table = |name: String| {
            let sql = "SELECT name, type FROM pragma_table_info(?1) ORDER BY cid";
            Ok(Self {
                columns: source.rows(sql, params![&name], |row| Ok((row.get(0)?, row.get(1)?)))?,
                name,
            })
        };
        names.into_iter().map(table).collect()
    }

    fn column_names(&self) -> String {
        self.columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Gives the number of rows, and a sum of their hashes that does not depend on their order.
    fn read(&self, db: &Connection, mut take: impl FnMut(Vec<Value>) -> Result<()>) -> Result<(u64, u64)> {
        let mut count = 0;
        let mut sum = 0u64;
        let value = |row: &Row, (index, (_, kind)): (usize, &(String, String))| match kind.as_str() {
            "INTEGER" => row.optional(index).map(Value::Integer),
            "TEXT" => row.optional(index).map(Value::Text),
            _ => row.optional(index).map(Value::Bytes),
        };
        db.query(&format!("SELECT {} FROM {}", self.column_names(), self.name), params![], |row| {
            let values = self
                .columns
                .iter()
                .enumerate()
                .map(|column| value(row, column))
                .collect::<Result<Vec<_>>>()?;
            let mut hasher = DefaultHasher::new();
            values.hash(&mut hasher);
            count += 1;
            sum = sum.wrapping_add(hasher.finish());
            take(values)
        })?;
        Ok((count, sum))
    }
}

impl Store {
    /// Copies all rows, reads them back, and returns their number for each table. No master starts on this database
    /// until [`finish_move`](Self::finish_move). What an earlier try has left is deleted.
    pub fn copy_from(&mut self, source: &Reader) -> Result<Vec<(String, u64)>> {
        let tables = Table::all(&source.connection)?;
        self.write(|db| {
            let filled: Vec<_> = tables.iter().map(|table| format!("EXISTS (SELECT FROM {})", table.name)).collect();
            if db.is_true(&format!("SELECT is_moving = 0 AND ({}) FROM cluster", filled.join(" OR ")), params![])? {
                return Err(StoreError::Mismatch("this database holds an installation already; name an empty one".into()));
            }
            let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
            db.execute("INSERT INTO litter SELECT location FROM pieces WHERE location IS NOT NULL ON CONFLICT DO NOTHING", params![])?;
            db.execute(&format!("TRUNCATE {}, pieces, archives", names.join(", ")), params![])?;
            db.execute("UPDATE cluster SET is_moving = 1", params![])
        })?;
        tables
            .into_iter()
            .map(|table| Ok((table.name.clone(), self.copy_table(&source.connection, &table)?)))
            .collect()
    }

    pub fn finish_move(&mut self) -> Result<()> {
        self.write(|db| db.execute("UPDATE cluster SET is_moving = 0", params![]))
    }

    fn copy_table(&mut self, source: &Connection, table: &Table) -> Result<u64> {
        let name = &table.name;
        let places = (1..=table.columns.len()).map(|place| format!("?{place}")).collect::<Vec<_>>();
        let insert = format!("INSERT INTO {name} ({}) VALUES ({})", table.column_names(), places.join(", "));
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut flush =
            |batch: Vec<Vec<Value>>| self.write(|db| db.insert_all(&insert, batch.iter().cloned()));
        let original = table.read(source, |row| {
            bytes += row.iter().map(Value::size).sum::<usize>();
            batch.push(row);
            if bytes > BYTES_PER_WRITE {
                bytes = 0;
                flush(std::mem::take(&mut batch))?;
            }
            Ok(())
        })?;
        flush(batch)?;
        if table.columns.iter().any(|(column, _)| column == "sequence") {
            let sql = format!(
                "SELECT setval(pg_get_serial_sequence('{name}', 'sequence'), max(sequence)) FROM {name}"
            );
            self.write(|db| db.execute(&sql, params![]))?;
        }
        match table.read(&self.connection, |_| Ok(()))? {
            copy if copy == original => Ok(copy.0),
            _ => Err(StoreError::Mismatch(format!(
                "the copy of the table {name} differs from it; the original is untouched"
            ))),
        }
    }
}
