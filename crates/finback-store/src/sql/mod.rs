//! One way to talk to both databases. Statements are written once, in what the two have in common, with `?1` for a
//! parameter. Values are integers, text and bytes.

mod filter;
mod postgres;
mod sqlite;
mod values;

pub(crate) use filter::Filter;
pub use postgres::{Postgres, Server};
pub(crate) use values::{Row, Value, params};

use crate::StoreError;
use serde::de::DeserializeOwned;
use std::cell::RefCell;

pub type Result<T> = std::result::Result<T, StoreError>;

pub(crate) enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(Box<RefCell<Postgres>>),
}

impl Connection {
    pub fn postgres(postgres: Postgres) -> Self {
        Self::Postgres(Box::new(RefCell::new(postgres)))
    }

    /// On PostgreSQL the statement is only queued. It is sent with the next query or the commit, which gives its error.
    pub fn execute(&self, sql: &str, params: Vec<Value>) -> Result<()> {
        match self {
            Self::Sqlite(connection) => sqlite::query(connection, sql, &params, &mut |_| Ok(())).map(drop),
            Self::Postgres(connection) => {
                connection.borrow_mut().queue(sql, params);
                Ok(())
            }
        }
    }

    /// Runs an `INSERT … VALUES (?1, ?2, …)` for each row. The rows must differ in their keys.
    pub fn insert_all(&self, sql: &str, rows: impl Iterator<Item = Vec<Value>>) -> Result<()> {
        match self {
            Self::Sqlite(connection) => sqlite::insert_all(connection, sql, rows),
            Self::Postgres(connection) => {
                connection.borrow_mut().queue_rows(sql, rows);
                Ok(())
            }
        }
    }

    /// Hands each row to `take`. For a statement that gives no rows, it returns how many have changed.
    pub fn query(
        &self,
        sql: &str,
        params: Vec<Value>,
        mut take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<u64> {
        match self {
            Self::Sqlite(connection) => sqlite::query(connection, sql, &params, &mut take),
            Self::Postgres(connection) => connection.borrow_mut().query(sql, params, &mut take),
        }
    }

    /// Runs a statement at once, and returns how many rows it has changed.
    pub fn change(&self, sql: &str, params: Vec<Value>) -> Result<u64> {
        self.query(sql, params, |_| Ok(()))
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: Vec<Value>,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.query(sql, params, |row| {
            all.push(read(row)?);
            Ok(())
        })?;
        Ok(all)
    }

    /// The result of a query that gives at most one row.
    pub fn row<T>(
        &self,
        sql: &str,
        params: Vec<Value>,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.pop())
    }

    /// The first column of at most one row.
    pub fn value<T: values::Column>(&self, sql: &str, params: Vec<Value>) -> Result<Option<T>> {
        self.row(sql, params, |row| row.get(0))
    }

    /// The JSON in the first column of at most one row.
    pub fn record<T: DeserializeOwned>(&self, sql: &str, params: Vec<Value>) -> Result<Option<T>> {
        self.row(sql, params, |row| row.json(0))
    }

    /// The first column of each row.
    pub fn column<T: values::Column>(&self, sql: &str, params: Vec<Value>) -> Result<Vec<T>> {
        self.rows(sql, params, |row| row.get(0))
    }

    /// Runs a query that gives one boolean.
    pub fn is_true(&self, sql: &str, params: Vec<Value>) -> Result<bool> {
        Ok(self.column(sql, params)?.contains(&true))
    }

    /// The JSON in the first column of each row.
    pub fn records<T: DeserializeOwned>(&self, sql: &str, params: Vec<Value>) -> Result<Vec<T>> {
        self.rows(sql, params, |row| row.json(0))
    }

    /// All that `work` reads is as of one commit.
    pub fn snapshot<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        match self {
            Self::Sqlite(connection) => {
                let _transaction = connection.unchecked_transaction().map_err(StoreError::from)?;
                work()
            }
            Self::Postgres(connection) => {
                connection.borrow_mut().begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
                let outcome = work();
                // What was read stands, whatever becomes of the connection.
                let _ = connection.borrow_mut().commit();
                outcome
            }
        }
    }
}
