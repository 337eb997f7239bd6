use crate::access::Access;
use crate::event_loop::{self, Event, Request, Senders};
use crate::gate::JoinTokens;
use crate::objects::ObjectStore;
use crate::storage::Storage;
use crate::vitals::Commits;
use crate::watchers::Watchers;
use crate::{DataFolder, Error};
use finback_engine::{Engine, Now};
use finback_store::{Database, Retention};
use std::sync::{Arc, OnceLock};
use tokio::sync::{Mutex, Notify, Semaphore, mpsc, oneshot};

/// Checking a workflow takes several times its size in memory.
const MAX_SUBMISSIONS_AT_ONCE: usize = 4;

/// The way to ask things of a master. Clones are cheap.
#[derive(Clone)]
pub struct Handle {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub folder: DataFolder,
    pub storage: Arc<Storage>,
    pub objects: ObjectStore,
    pub events: mpsc::Sender<Event>,
    requests: mpsc::Sender<Request>,
    pub watchers: Watchers,
    pub gate: OnceLock<Arc<JoinTokens>>,
    pub submissions: Semaphore,
    /// Held while a finished run goes from the store back to the engine, or is taken off the list.
    pub finished_runs: Mutex<()>,
    /// Held by a change that depends on what it has read from the store.
    pub exclusive: Mutex<()>,
    pub retention: OnceLock<Retention>,
    pub alert_raised: Notify,
    pub console: OnceLock<String>,
    pub access: Access,
    pub commits: std::sync::Mutex<Commits>,
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Handle {
    /// For a folder whose master is not running. Whatever would change something fails.
    pub fn read_only(folder: DataFolder) -> Self {
        let storage = Storage::new(Database::Sqlite(folder.database()), None, None);
        Self::new(folder.clone(), Arc::new(storage), ObjectStore::new(folder, None), event_loop::channels().0)
    }

    pub(crate) fn new(
        folder: DataFolder,
        storage: Arc<Storage>,
        objects: ObjectStore,
        Senders { events, requests }: Senders,
    ) -> Self {
        let shared = Shared {
            storage,
            objects,
            folder,
            events,
            requests,
            watchers: Watchers::default(),
            gate: OnceLock::new(),
            submissions: Semaphore::new(MAX_SUBMISSIONS_AT_ONCE),
            finished_runs: Mutex::new(()),
            exclusive: Mutex::new(()),
            retention: OnceLock::new(),
            alert_raised: Notify::new(),
            console: OnceLock::new(),
            access: Access::default(),
            commits: Default::default(),
        };
        Self { shared: Arc::new(shared) }
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.shared.events.is_closed()
    }

    /// Runs `work` as a task of its own, so that a client that hangs up cannot leave it half done.
    pub(crate) async fn to_the_end<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Handle) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        tokio::spawn(work(self.clone())).await.map_err(|_| Error::stopped())?
    }

    /// Runs `work` to its end, after all that was decided is on disk, and beside no other such work.
    pub(crate) async fn exclusively<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Handle) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.to_the_end(async move |handle| {
            let _exclusive = handle.shared.exclusive.lock().await;
            handle.decide(|_, _| ()).await?;
            work(handle.clone()).await
        })
        .await
    }

    /// Runs `work` on the event loop and returns at once, so it may see what is not yet stored.
    pub(crate) async fn with_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine, Now) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, outcome) = oneshot::channel();
        let work = Box::new(move |engine: &mut Engine, now| drop(sender.send(work(engine, now))));
        self.shared.requests.send(Request { work, waiter: None }).await.map_err(|_| Error::stopped())?;
        outcome.await.map_err(|_| Error::stopped())
    }

    /// Runs `work` on the event loop, and returns when that and all before it is on disk.
    pub(crate) async fn decide<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Engine, Now) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, outcome) = oneshot::channel();
        let (waiter, stored) = oneshot::channel();
        let work = Box::new(move |engine: &mut Engine, now| drop(sender.send(work(engine, now))));
        self.shared
            .requests
            .send(Request { work, waiter: Some(waiter) })
            .await
            .map_err(|_| Error::stopped())?;
        stored.await.map_err(|_| {
            Error::Unavailable("the master has stopped, so a change may or may not have taken effect".into())
        })??;
        outcome.await.map_err(|_| Error::stopped())
    }
}
