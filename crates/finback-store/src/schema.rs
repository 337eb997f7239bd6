use crate::StoreError;
use rusqlite::{Connection, TransactionBehavior};

/// "FinB", in the file's header.
const APPLICATION_ID: u32 = 0x4669_6E42;

/// Migration `n` takes the schema from version `n` to `n + 1`. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/1.sql")];

/// The schema's version, 0 for an empty database. Reads only.
pub fn check(connection: &Connection) -> Result<u32, StoreError> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let (found, known) = (pragma("user_version")?, MIGRATIONS.len() as u32);
    let is_empty =
        || connection.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get::<_, bool>(0));
    if pragma("application_id")? != APPLICATION_ID && !is_empty()? {
        return Err(StoreError::Foreign);
    }
    if found > known { Err(StoreError::Newer { found, known }) } else { Ok(found) }
}

pub fn migrate(connection: &mut Connection, from: u32) -> Result<(), StoreError> {
    for (version, migration) in (1..).zip(MIGRATIONS).skip(from as usize) {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}
