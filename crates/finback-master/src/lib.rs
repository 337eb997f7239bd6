//! Drives the engine: workers' sessions, timers, commits and logs. [`Handle`] is all that others see of it.

mod access;
mod admission;
mod alerts;
mod apply;
mod backup;
mod blobs;
mod candidate;
mod commands;
mod error;
mod event_loop;
mod folder;
mod gate;
mod grants;
mod handle;
mod inspection;
mod keys;
mod library;
mod log_stream;
mod lookups;
mod migration;
mod objects;
mod queries;
mod reopening;
mod retention;
mod secrets;
mod service;
mod sessions;
mod storage;
mod submission;
mod vitals;
mod watchers;

pub use backup::back_up;
pub use candidate::Remote;
pub use error::Error;
pub use finback_engine::{Config, HeldTask, LogRef, Period, Run, TaskId, WorkerFilter};
pub use finback_store::Retention;
pub use folder::{DataFolder, InUse};
pub use handle::Handle;
pub use inspection::Inspection;
pub use log_stream::Log;
pub use migration::{Moved, migrate};
pub use service::{Backend, LeaderConfig, LeaderState, Reception, Relayed, Service};
pub use sessions::RELAY_NAME;
pub use watchers::Changes;

use anyhow::Context;
use event_loop::{EventLoop, now};
use finback_core::random_u64;
use finback_engine::{Engine, Plan, Recovered};
use finback_store::{Database, Store};
use finback_workflow::schedule::Schedule;
use objects::{ObjectStore, Pieces};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;
use storage::{Storage, Writer};
use tokio::task::JoinSet;

/// A running master. Dropping it stops it as a crash would, which loses nothing.
pub struct Master {
    handle: Handle,
    tasks: JoinSet<()>,
}

/// A master's data folder, locked and with its database open, before anything runs.
pub struct Opened {
    folder: DataFolder,
    lock: File,
    store: Store,
}

impl Opened {
    pub fn new(folder: DataFolder) -> anyhow::Result<Self> {
        let lock = folder.lock()?;
        anyhow::ensure!(
            folder.writes_seen()?.is_none(),
            "the master of {} keeps its data in PostgreSQL; name that with --db",
            folder.path().display()
        );
        folder
            .prepare_for_sqlite()
            .with_context(|| format!("cannot use the data folder {}", folder.path().display()))?;
        let store = Store::open(&folder.database())
            .with_context(|| format!("cannot open {}", folder.database().display()))?;
        Ok(Self { folder, lock, store })
    }

    /// Carries on the stored runs. Must be called within a Tokio runtime.
    pub fn start(self, config: Config) -> anyhow::Result<Master> {
        let Self { folder, lock, store } = self;
        let database = Database::Sqlite(folder.database());
        let engine = load(&folder, &database, config)
            .with_context(|| format!("cannot read {}", folder.database().display()))?;
        let storage = Storage::new(database, Some(Writer { store, _lock: Arc::new(lock) }), None);
        Ok(Master::new(folder, engine, Arc::new(storage), None))
    }
}

fn load(folder: &DataFolder, database: &Database, config: Config) -> anyhow::Result<Engine> {
    let reader = database.reader()?;
    let recovered = Recovered { secrets: secrets::unseal_all(folder, &reader)?, ..reader.recover()? };
    for (record, definition) in &recovered.workflows {
        if let Some(Err(fault)) = definition.workflow.schedule.as_ref().map(Schedule::calendar) {
            tracing::error!("the schedule of `{}` cannot fire, since {fault}; apply it anew", record.name);
        }
    }
    let mut engine = Engine::new(config, random_u64(), recovered, now());
    for id in reader.open_runs()? {
        let (stored, spec) =
            reader.run(id)?.zip(reader.spec(id)?).with_context(|| format!("run {id} is incomplete"))?;
        let mut run = Run::restore(Arc::new(Plan::new(spec)), stored.record, stored.tasks, now());
        reader.recall_cleanup(&mut run)?;
        if run.record().held {
            tracing::warn!(
                "run {id} comes from an earlier state of the database and may have gone on since; it is held until `finback release {id}`"
            );
        }
        engine.adopt(run);
    }
    Ok(engine)
}

impl Master {
    fn new(folder: DataFolder, engine: Engine, storage: Arc<Storage>, pieces: Option<Pieces>) -> Self {
        // No upload outlasts the master that was taking it.
        for draft in folder.shelf().drafts() {
            let _ = std::fs::remove_file(draft);
        }
        let (senders, inbox) = event_loop::channels();
        let handle = Handle::new(folder.clone(), storage, ObjectStore::new(folder, pieces), senders);
        let mut tasks = JoinSet::new();
        tasks.spawn(EventLoop::new(engine, handle.clone()).run(inbox));
        Self { handle, tasks }
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Stores what was decided, if it can, and stops.
    pub async fn stop(mut self) {
        let store =
            async { self.handle.shared.objects.flush_logs().await.and(self.handle.decide(|_, _| ()).await) };
        let _ = tokio::time::timeout(Duration::from_secs(2), store).await;
        self.tasks.shutdown().await;
    }
}
