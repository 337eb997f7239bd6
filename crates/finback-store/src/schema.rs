//! The schema's versions, and the migrations between them.

use crate::StoreError;
use crate::sql::Postgres;
use rusqlite::{Connection, TransactionBehavior};

/// "FinB", in the file's header.
const APPLICATION_ID: u32 = 0x4669_6E42;

/// The files with the number `n` make version `n` of the schema. A released one never changes, and CHANGELOG.md says
/// which versions each release has.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/sqlite-1.sql"),
    concat!(include_str!("../migrations/sqlite-2.sql"), include_str!("../migrations/both-2.sql")),
];
const POSTGRES_MIGRATIONS: [&str; MIGRATIONS.len()] = [
    include_str!("../migrations/postgres-1.sql"),
    concat!(include_str!("../migrations/postgres-2.sql"), include_str!("../migrations/both-2.sql")),
];

/// The schema's version, 0 for an empty database. Reads only.
pub fn check(connection: &Connection) -> Result<u32, StoreError> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let found = pragma("user_version")?;
    let known = MIGRATIONS.len() as u32;
    let is_empty =
        || connection.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get::<_, bool>(0));
    if pragma("application_id")? != APPLICATION_ID && !is_empty()? {
        return Err(StoreError::Foreign);
    }
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(found) }
}

/// All migrations share one transaction, so that a new database costs one sync.
pub fn migrate(connection: &mut Connection, from: u32) -> Result<(), StoreError> {
    if from as usize == MIGRATIONS.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in &MIGRATIONS[from as usize..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}

/// Masters that start together take turns, so the first migrates and the others find it done.
pub fn migrate_postgres(connection: &mut Postgres) -> Result<(), StoreError> {
    // Rights to make a schema are asked for even with `IF NOT EXISTS`.
    connection.script(&format!(
        "BEGIN; SELECT pg_advisory_xact_lock({APPLICATION_ID});
         DO $$ BEGIN
             IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'finback') THEN CREATE SCHEMA finback; END IF;
         END $$;
         CREATE TABLE IF NOT EXISTS finback.migrations (version BIGINT PRIMARY KEY)"
    ))?;
    let found = postgres_version(connection)?;
    for (version, migration) in (1..).zip(POSTGRES_MIGRATIONS).skip(found as usize) {
        connection.script(&format!("{migration}; INSERT INTO migrations VALUES ({version})"))?;
    }
    connection.script("COMMIT")
}

pub fn postgres_version(connection: &mut Postgres) -> Result<u32, StoreError> {
    let mut found = 0;
    let known = MIGRATIONS.len() as u32;
    connection.query("SELECT count(*) FROM migrations", Vec::new(), &mut |row| {
        row.get(0).map(|count| found = count)
    })?;
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(found) }
}
