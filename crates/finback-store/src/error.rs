use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the master's disk is full; free some space, and it carries on by itself")]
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
