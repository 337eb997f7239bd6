//! The store, for async callers. All of its work happens off the event loop's thread.

use crate::Error;
use crate::shared_lease::SharedLease;
use finback_store::{Database, Reader, Store};
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::Semaphore;

const MAX_READERS: usize = 8;

/// Runs work that blocks or takes long on another thread.
pub async fn off_loop<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::stopped())?
}

/// Runs `work` as a task of its own, so that a client that hangs up cannot leave it half done.
pub async fn run_to_completion<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|_| Error::stopped())?
}

pub struct Storage {
    database: Database,
    /// The leader's lease, if the database is PostgreSQL.
    pub lease: Option<SharedLease>,
    idle_readers: Arc<Mutex<Vec<Reader>>>,
    reader_permits: Arc<Semaphore>,
    is_in_doubt: AtomicBool,
    /// The mutex is fair, so neither submissions nor clean-up can starve commits.
    writer: Option<Arc<tokio::sync::Mutex<Writer>>>,
}

pub struct Writer {
    pub store: Store,
    /// The data folder's lock, which must outlast every write.
    pub _lock: Arc<File>,
}

impl Storage {
    pub fn new(database: Database, writer: Option<Writer>, lease: Option<SharedLease>) -> Self {
        let writer = writer.map(|writer| Arc::new(writer.into()));
        Self {
            database,
            lease,
            writer,
            idle_readers: Arc::default(),
            is_in_doubt: false.into(),
            reader_permits: Arc::new(Semaphore::new(MAX_READERS)),
        }
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    pub async fn write<T, E>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        Error: From<E>,
    {
        let mut writer = self.writer.clone().ok_or_else(Error::stopped)?.lock_owned().await;
        let lease = self.lease.clone();
        let outcome = off_loop(move || {
            let outcome = work(&mut writer.store);
            if let Some(lease) = &lease {
                lease.follow(&writer.store);
            }
            Ok(outcome?)
        })
        .await;
        self.is_in_doubt.fetch_or(outcome.is_err(), Relaxed);
        outcome
    }

    /// Tries a write, if one has failed since the last check.
    pub async fn check(&self) -> Result<(), Error> {
        if self.is_in_doubt.load(Relaxed) {
            self.write(|store| store.put_setting("probe", &jiff::Timestamp::now())).await?;
            self.is_in_doubt.store(false, Relaxed);
        }
        Ok(())
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.reader_permits.clone().acquire_owned().await.map_err(|_| Error::stopped())?;
        let idle = self.idle_readers.clone();
        let database = self.database.clone();
        off_loop(move || {
            let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
            let reused = idle().pop();
            let reader = reused.map_or_else(|| database.reader(), Ok)?;
            let outcome = work(&reader);
            idle().push(reader);
            drop(permit);
            outcome
        })
        .await
    }
}
