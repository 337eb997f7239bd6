//! What can go wrong with either database, in words that name the way out.

use finback_postgres::ConnectError;
use rusqlite::ErrorCode;
use std::error::Error;
use tokio_postgres::error::SqlState;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database's disk is full; free some space, and the master carries on by itself")]
    Full,
    #[error("the master's database is locked by another program; end that, and it carries on by itself")]
    Locked,
    #[error(
        "the database has schema version {found}, from a newer Finback, and this one knows versions up to \
         {known}; it is left untouched, so run the newer release"
    )]
    Newer { found: u32, known: u32 },
    #[error("the database is not Finback's; it is left untouched, so choose another data folder")]
    Foreign,
    #[error("the master cannot use its database ({0}); check the free space and health of its disk")]
    Sqlite(rusqlite::Error),
    #[error("the master's database holds something that it cannot read: {0}")]
    Damaged(String),
    /// The same request may work on another connection.
    #[error("PostgreSQL cannot be reached: {0}")]
    Unreachable(String),
    #[error("PostgreSQL refuses: {0}")]
    Refused(String),
    /// The database and this master do not belong together.
    #[error("{0}")]
    Mismatch(String),
    #[error("this master no longer leads, so a change may or may not have taken effect")]
    Deposed,
    /// An earlier try of this write has succeeded unseen. It does not leave this crate.
    #[error("this write was applied before")]
    Repeated,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            _ => Self::Sqlite(error),
        }
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::Unreachable(
                error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}")),
            );
        };
        let code = refusal.code();
        let message = refusal.message().to_owned();
        match code.code() {
            "FB001" => Self::Repeated,
            "FB002" => Self::Deposed,
            _ if *code == SqlState::DISK_FULL => Self::Full,
            // The connection has failed, the server is going, or the session was ended.
            text if text.starts_with("08") || text.starts_with("57") => Self::Unreachable(message),
            _ if [
                SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                SqlState::READ_ONLY_SQL_TRANSACTION,
                SqlState::TOO_MANY_CONNECTIONS,
            ]
            .contains(code) =>
            {
                Self::Unreachable(message)
            }
            _ => Self::Refused(message),
        }
    }
}

impl StoreError {
    /// Whether the same request may work later.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Full | Self::Locked | Self::Unreachable(_) | Self::Deposed)
    }
}

impl From<ConnectError> for StoreError {
    fn from(error: ConnectError) -> Self {
        if error.may_pass { Self::Unreachable(error.to_string()) } else { Self::Refused(error.to_string()) }
    }
}
