//! Which of the masters on one PostgreSQL database leads. The lead is a row that expires.

use crate::rows::MasterRow;
use crate::sql::{Connection, Postgres, Result, Server, params};
use crate::{StoreError, schema, to_json};
use finback_api::MasterStatus;
use finback_core::MasterState;
use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;

/// Short, so that a renewal on a dead connection leaves time for another.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// A clock that was set back must not make a dead leader's row last.
const IS_VACANT: &str =
    "(expires_at <= clock_timestamp() OR expires_at > clock_timestamp() + interval '1 minute')";

pub struct Election {
    connection: Connection,
    holder: i64,
    seat: String,
}

/// One master's time as the leader.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub epoch: u64,
    pub(crate) holder: i64,
    /// How many writes the database has had, under all leaders.
    pub writes: u64,
}

/// What a master that does not lead can see of the election.
pub struct Outlook {
    /// The epoch and the address of another master that leads.
    pub leader: Option<(u64, String)>,
    pub writes: u64,
}

impl Election {
    /// Makes or migrates the schema. `seat` names a lock that this process holds, so a leader with the same one is dead.
    pub fn open(server: &Server, seat: String) -> Result<Self> {
        let mut postgres = Postgres::new(server.clone(), Arc::new(|| true));
        schema::migrate_postgres(&mut postgres)?;
        postgres.timeout = TIMEOUT;
        Ok(Self { connection: Connection::postgres(postgres), holder: server.holder, seat })
    }

    /// The identity of the masters that have used this database.
    pub fn identity(&self) -> Result<Option<String>> {
        Ok(self.connection.row("SELECT identity FROM cluster", params![], |row| row.optional(0))?.flatten())
    }

    /// The first master's identity and the first bucket stay. Returns whether the identity is that one, and the bucket.
    pub fn agree(&self, identity: &str, storage: Option<&str>) -> Result<(bool, Option<String>)> {
        let sql = "UPDATE cluster SET identity = coalesce(identity, ?1), storage = coalesce(storage, ?2)
                   WHERE coalesce(identity, ?1) = ?1 RETURNING storage";
        let mut found = self.connection.rows(sql, params![identity, storage], |row| row.optional(0))?;
        Ok((!found.is_empty(), found.pop().flatten()))
    }

    /// The URL of the cluster's bucket.
    pub fn storage(&self) -> Result<Option<String>> {
        Ok(self.connection.row("SELECT storage FROM cluster", params![], |row| row.optional(0))?.flatten())
    }

    pub fn is_moving(&self) -> Result<bool> {
        self.connection.is_true("SELECT is_moving FROM cluster", params![])
    }

    pub fn look(&self) -> Result<Outlook> {
        let sql =
            format!("SELECT leader.epoch, address, {IS_VACANT} OR seat = ?1, writes FROM leader, progress");
        let read = |row: &crate::sql::Row| {
            let leader = (row.get(0)?, row.get(1)?);
            let is_vacant = row.get::<bool>(2)?;
            Ok(Outlook { leader: Some(leader).filter(|_| !is_vacant), writes: row.get(3)? })
        };
        self.connection
            .row(&sql, params![&self.seat], read)?
            .ok_or_else(|| StoreError::Damaged("there is no leader's row".into()))
    }

    /// Takes the lead if it is vacant. From then on no write of an earlier leader can succeed.
    pub fn claim(&self, address: &str, lease: Duration) -> Result<Option<Term>> {
        let Connection::Postgres(postgres) = &self.connection else {
            unreachable!("it is opened on PostgreSQL")
        };
        // A newer release may have migrated it since.
        schema::postgres_version(&mut postgres.borrow_mut())?;
        // A frozen leader's open transaction would hold the lock.
        let evict = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity, leader
             WHERE ({IS_VACANT} OR seat = ?1) AND application_name = 'finback ' || holder AND usename = current_user AND pid <> pg_backend_pid()"
        );
        self.connection.change(&evict, params![&self.seat])?;
        let claim = format!(
            "WITH won AS (
                 UPDATE leader SET epoch = epoch + 1, holder = ?1, address = ?2, seat = ?4,
                                   expires_at = clock_timestamp() + ?3 * interval '1 ms'
                 WHERE {IS_VACANT} OR seat = ?4 RETURNING epoch
             ) UPDATE progress SET epoch = won.epoch, holder = ?1 FROM won RETURNING won.epoch, writes"
        );
        let term =
            |row: &crate::sql::Row| Ok(Term { epoch: row.get(0)?, holder: self.holder, writes: row.get(1)? });
        self.connection.row(&claim, params![self.holder, address, lease.as_millis() as u64, &self.seat], term)
    }

    /// Lets the lead last this long from now, and gives the count of writes; `None` if another has the lead. It
    /// waits for no sync: a renewal that is lost only ends the term early.
    pub fn renew(&self, term: Term, lease: Duration) -> Result<Option<u64>> {
        let sql = "UPDATE leader SET expires_at = clock_timestamp() + ?3 * interval '1 ms' WHERE epoch = ?1 AND holder = ?2
                   RETURNING (SELECT writes FROM progress), set_config('synchronous_commit', 'off', true)";
        self.connection.value(sql, params![term.epoch, term.holder, lease.as_millis() as u64])
    }

    /// Whether the tables were made from a dump since a master last led.
    pub fn is_restored(&self) -> Result<bool> {
        self.connection.is_true("SELECT place <> place() FROM cluster", params![])
    }

    /// Notes that this master is there, or that it has stopped.
    pub fn announce(&self, me: &MasterStatus) -> Result<()> {
        let sql = "INSERT INTO masters VALUES (?1, ?2, clock_timestamp())
                   ON CONFLICT (address) DO UPDATE SET record = excluded.record, seen_at = excluded.seen_at
                   RETURNING set_config('synchronous_commit', 'off', true)";
        self.connection.change(sql, params![&me.address, to_json(&MasterRow(me.clone()))]).map(drop)
    }

    /// The masters that were seen in the last week.
    pub fn masters(&self) -> Result<Vec<MasterStatus>> {
        let sql = format!(
            "SELECT record, extract(epoch FROM seen_at)::bigint, masters.address = leader.address AND NOT {IS_VACANT},
                    seen_at < clock_timestamp() - interval '10 s'
             FROM masters, leader WHERE seen_at > clock_timestamp() - interval '7 days' ORDER BY masters.address"
        );
        self.connection.rows(&sql, params![], |row| {
            let MasterRow(stored) = row.json(0)?;
            let state = match (row.get(2)?, row.get(3)?) {
                (true, _) => MasterState::Leader,
                (false, true) => MasterState::Away,
                (false, false) => stored.state,
            };
            Ok(MasterStatus {
                state,
                last_seen: Timestamp::from_second(row.get(1)?).unwrap_or_default(),
                ..stored
            })
        })
    }

    pub fn setting(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.connection.record("SELECT record FROM settings WHERE name = ?1", params![name])
    }
}

impl crate::Store {
    /// Holds the unfinished runs of a database that has gone back in time, and returns their number. It then counts as
    /// the original, and as having more writes than any master has seen.
    pub fn accept_restore(&mut self, highest_seen: u64) -> Result<usize> {
        const LEAP: u64 = 1_000_000_000;
        let writes = self.writes().max(highest_seen) + LEAP;
        let held = self.write(|db| {
            db.execute("UPDATE cluster SET place = place()", params![])?;
            db.execute("UPDATE progress SET writes = ?1", params![writes])?;
            crate::writer::hold_unfinished_runs(db)
        })?;
        if let Some(term) = &mut self.term {
            term.writes = writes;
        }
        Ok(held)
    }

    /// How many writes the database has had, or 0 if that is not known.
    pub fn writes(&self) -> u64 {
        self.term.map_or(0, |term| term.writes)
    }
}
