//! The store, for async callers. All of its work happens off the event loop's thread.

use crate::Error;
use crate::shared_lease::SharedLease;
use finback_store::{Database, Reader, Store, StoreError, Write};
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::{OwnedMutexGuard, Semaphore, SemaphorePermit, oneshot};

const MAX_READERS: usize = 8;
/// The other readers are left to short reads.
const MAX_LONG_READS: usize = 6;

type WaitingWrites = Mutex<Vec<(Write, oneshot::Sender<Result<(), StoreError>>)>>;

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
    long_reads: Semaphore,
    /// Each has a caller that waits for the writer, so there are no more than requests under way.
    waiting: Arc<WaitingWrites>,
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
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            long_reads: Semaphore::new(cores.min(MAX_LONG_READS)),
            waiting: Arc::default(),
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
        let writer = self.writer.clone().ok_or_else(Error::stopped)?.lock_owned().await;
        self.write_with(writer, work).await
    }

    /// Stores the write in one transaction with all others that wait for the writer. Whoever gets that does it for all.
    pub async fn write_along(&self, write: Write) -> Result<(), Error> {
        let writer = self.writer.clone().ok_or_else(Error::stopped)?;
        let (sender, mut outcome) = oneshot::channel();
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).push((write, sender));
        let outcome = tokio::select! {
            biased;
            outcome = &mut outcome => outcome,
            writer = writer.lock_owned() => {
                let waiting = self.waiting.clone();
                self.write_with(writer, move |store| write_waiting(store, &waiting)).await?;
                outcome.await
            }
        };
        let outcome = outcome.map_err(|_| Error::stopped())?;
        self.is_in_doubt.fetch_or(outcome.is_err(), Relaxed);
        Ok(outcome?)
    }

    /// To be held during reads that take long, so that those cannot keep the short ones from readers and cores.
    pub async fn long_read(&self) -> Option<SemaphorePermit<'_>> {
        self.long_reads.acquire().await.ok()
    }

    async fn write_with<T, E>(
        &self,
        mut writer: OwnedMutexGuard<Writer>,
        work: impl FnOnce(&mut Store) -> Result<T, E> + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        Error: From<E>,
    {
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

fn write_waiting(store: &mut Store, waiting: &WaitingWrites) -> Result<(), Error> {
    let waiting = std::mem::take(&mut *waiting.lock().unwrap_or_else(PoisonError::into_inner));
    // A write whose caller has given up before its turn is not made.
    let (writes, callers): (Vec<_>, Vec<_>) =
        waiting.into_iter().filter(|(_, caller)| !caller.is_closed()).unzip();
    if !writes.is_empty() {
        for (caller, outcome) in callers.into_iter().zip(store.write_all(&writes)) {
            let _ = caller.send(outcome);
        }
    }
    Ok(())
}
