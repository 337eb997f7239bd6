//! What a PostgreSQL server is like, found out without changing it.

use crate::sql::{Connection, Postgres, Result, Row, Server, params};
use crate::{StoreError, schema};
use jiff::Timestamp;
use std::sync::Arc;

pub struct ServerFacts {
    pub version: String,
    pub now: Timestamp,
    pub is_encrypted: bool,
    pub syncs: bool,
    pub has_only_asynchronous_replicas: bool,
    /// The identity of the masters that have used the database.
    pub identity: Option<String>,
    pub has_been_written_to: bool,
}

impl Server {
    pub fn examine(&self) -> Result<ServerFacts> {
        let db = Connection::postgres(Postgres::new(self.clone(), Arc::new(|| true)));
        let sql = "SELECT split_part(current_setting('server_version'), ' ', 1), extract(epoch FROM now())::bigint,
                          EXISTS (SELECT FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl), current_setting('fsync') = 'on',
                          EXISTS (SELECT FROM pg_stat_replication) AND current_setting('synchronous_standby_names') = ''";
        let read = |row: &Row| {
            Ok(ServerFacts {
                version: row.get(0)?,
                now: Timestamp::from_second(row.get(1)?).unwrap_or_default(),
                is_encrypted: row.get(2)?,
                syncs: row.get(3)?,
                has_only_asynchronous_replicas: row.get(4)?,
                identity: None,
                has_been_written_to: false,
            })
        };
        let mut facts = db.rows(sql, params![], read)?.remove(0);
        if !db.is_true("SELECT current_setting('server_encoding') = 'UTF8'", params![])? {
            return Err(StoreError::Mismatch(
                "the database must have the encoding UTF8; make it with `createdb -E UTF8 -T template0`"
                    .into(),
            ));
        }
        let may_create = "SELECT CASE WHEN to_regnamespace('finback') IS NULL THEN has_database_privilege(current_database(), 'CREATE')
                                      ELSE has_schema_privilege('finback', 'CREATE') END";
        if !db.is_true(may_create, params![])? {
            return Err(StoreError::Refused(
                "this user may not make tables; make it the database's owner".into(),
            ));
        }
        if let (true, Connection::Postgres(postgres)) =
            (db.is_true("SELECT to_regclass('cluster') IS NOT NULL", params![])?, &db)
        {
            schema::postgres_version(&mut postgres.borrow_mut())?;
            facts.has_been_written_to = db.is_true("SELECT writes > 0 FROM progress", params![])?;
            facts.identity =
                db.row("SELECT identity FROM cluster", params![], |row| row.optional(0))?.flatten();
        }
        Ok(facts)
    }
}
