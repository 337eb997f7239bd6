//! A write that is applied whole and at most once, and on PostgreSQL only for the leader.

use crate::sql::{Connection, Postgres, Result, params};
use crate::{Store, StoreError, Term};
use rusqlite::{Transaction, TransactionBehavior};
use std::cell::RefCell;
use std::time::Duration;

const LOCKOUT_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_AFTER: Duration = Duration::from_millis(50);

impl Store {
    /// Runs `work` in one transaction. It may be called more than once.
    pub(crate) fn write<T>(&mut self, mut work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        match (&self.connection, &mut self.term) {
            (Connection::Sqlite(sqlite), _) => {
                let transaction = Transaction::new_unchecked(sqlite, TransactionBehavior::Immediate)?;
                let outcome = work(&self.connection)?;
                transaction.commit()?;
                Ok(outcome)
            }
            (Connection::Postgres(postgres), term) => {
                let outcome =
                    fenced(postgres, term.as_mut().ok_or(StoreError::Deposed)?, || work(&self.connection));
                if matches!(outcome, Err(StoreError::Deposed)) {
                    *term = None;
                }
                outcome
            }
        }
    }

    /// A write that costs no sync on SQLite. The log is written in order, so the next sync covers it too.
    pub(crate) fn write_unsynced<T>(&mut self, work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        self.set_synchronous("NORMAL")?;
        let outcome = self.write(work);
        self.set_synchronous("FULL").expect("no transaction is open");
        outcome
    }

    fn set_synchronous(&self, level: &str) -> Result<()> {
        match &self.connection {
            Connection::Sqlite(sqlite) => Ok(sqlite.pragma_update(None, "synchronous", level)?),
            Connection::Postgres(_) => Ok(()),
        }
    }

    /// Whether the store can write no more, and its master must give up all that it has in memory.
    pub fn is_deposed(&self) -> bool {
        matches!(self.connection, Connection::Postgres(_)) && self.term.is_none()
    }
}

/// If the connection breaks, nobody knows whether the commit went through. So the write is sent again under the same
/// number, and the fence lets at most one of them pass. This goes on until it is known, or the lead is lost.
fn fenced<T>(
    postgres: &RefCell<Postgres>,
    term: &mut Term,
    mut work: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (value, mut is_acknowledged) = apply_once(postgres, term, &mut work)?;
    // A commit that was not answered may not have reached a synchronous replica. One that follows it does, with it.
    while !is_acknowledged {
        match apply_once(postgres, term, &mut || Ok(())) {
            Ok(((), is_answered)) => is_acknowledged = is_answered,
            Err(_) => return Err(StoreError::Deposed),
        }
    }
    Ok(value)
}

/// Returns the work's value, and whether the server has answered the commit itself.
fn apply_once<T>(
    postgres: &RefCell<Postgres>,
    term: &mut Term,
    work: &mut dyn FnMut() -> Result<T>,
) -> Result<(T, bool)> {
    let mut in_doubt = None;
    loop {
        postgres.borrow_mut().begin("BEGIN");
        postgres
            .borrow_mut()
            .queue("SELECT fence(?1, ?2, ?3)", params![term.epoch, term.holder, term.writes + 1]);
        // Only once the fence has let this try pass is the one before known to have failed.
        let fence = if in_doubt.is_some() {
            postgres.borrow_mut().query("SELECT 1", params![], &mut |_| Ok(())).map(drop)
        } else {
            Ok(())
        };
        if fence.is_ok() {
            in_doubt = None;
        }
        let outcome = fence.and_then(|()| work()).and_then(|value| {
            in_doubt = Some(value);
            postgres.borrow_mut().commit().inspect_err(|error| {
                if !matches!(error, StoreError::Unreachable(_)) {
                    in_doubt = None;
                }
            })
        });
        postgres.borrow_mut().abandon();
        let locked_out_for = postgres.borrow().locked_out_for();
        match (outcome, in_doubt.take()) {
            (outcome @ (Ok(()) | Err(StoreError::Repeated)), Some(value)) => {
                term.writes += 1;
                return Ok((value, outcome.is_ok()));
            }
            (Ok(()) | Err(StoreError::Repeated | StoreError::Deposed), _) => return Err(StoreError::Deposed),
            // This master could go on renewing its lease over an old connection, but another may be able to write.
            (Err(error), _)
                if locked_out_for.is_some_and(|time| time > LOCKOUT_TIMEOUT || !error.may_pass()) =>
            {
                tracing::warn!("{error}; this master cannot write, and gives up the lead");
                return Err(StoreError::Deposed);
            }
            (Err(StoreError::Unreachable(_)), value) | (Err(_), value @ Some(_)) => in_doubt = value,
            (Err(error), None) => return Err(error),
        }
        std::thread::sleep(RECONNECT_AFTER);
    }
}
