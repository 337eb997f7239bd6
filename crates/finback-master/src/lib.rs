//! Drives the engine: workers' sessions, timers, commits and logs. [`Handle`] is all that others see of it.

mod access;
mod alerts;
mod backup;
mod blobs;
mod commands;
mod error;
mod event_loop;
mod folder;
mod gate;
mod handle;
mod inspection;
mod library;
mod log_files;
mod log_stream;
mod queries;
mod reopening;
mod retention;
mod secrets;
mod sessions;
mod storage;
mod submission;
mod vitals;
mod watchers;

pub use backup::back_up;
pub use error::Error;
pub use finback_engine::{Config, Filter, HeldTask, LogRef, Period, Run, TaskId};
pub use finback_store::Retention;
pub use folder::{DataFolder, InUse};
pub use handle::Handle;
pub use inspection::Inspection;
pub use log_stream::Log;
pub use watchers::Changes;

use anyhow::Context;
use event_loop::{EventLoop, now};
use finback_engine::{Engine, Plan, Recovered};
use finback_protocol::random_u64;
use finback_store::{Reader, Store};
use gate::Gate;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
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
        let store = Store::open(&folder.database())
            .with_context(|| format!("cannot open {}", folder.database().display()))?;
        Ok(Self { folder, lock, store })
    }

    /// Carries on the stored runs. Must be called within a Tokio runtime.
    pub fn start(self, config: Config) -> anyhow::Result<Master> {
        let Self { folder, lock, store } = self;
        let engine =
            load(&folder, config).with_context(|| format!("cannot read {}", folder.database().display()))?;
        let (sender, events) = event_loop::channel();
        let handle = Handle::new(folder, Some((store, lock)), sender);
        let mut tasks = JoinSet::new();
        tasks.spawn(EventLoop::new(engine, handle.clone()).run(events));
        Ok(Master { handle, tasks })
    }
}

fn load(folder: &DataFolder, config: Config) -> anyhow::Result<Engine> {
    let reader = Reader::open(&folder.database())?;
    let recovered = Recovered { secrets: secrets::unseal_all(folder, &reader)?, ..reader.recover()? };
    let mut engine = Engine::new(config, random_u64(), recovered, now());
    for id in reader.open_runs()? {
        let (stored, spec) =
            reader.run(id)?.zip(reader.spec(id)?).with_context(|| format!("run {id} is incomplete"))?;
        let run = Run::restore(Arc::new(Plan::new(spec)), stored.record, stored.tasks, now());
        if run.record().held {
            tracing::warn!(
                "run {id} comes from a backup and may have gone on since; it is held until `finback release {id}`"
            );
        }
        engine.adopt(run);
    }
    Ok(engine)
}

impl Master {
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Accepts workers, and writes the join token, which names `advertised` as the address to dial.
    pub fn listen(&mut self, listener: TcpListener, advertised: String) -> anyhow::Result<()> {
        let folder = &self.handle.shared.folder;
        let identity = folder.tls_identity()?;
        let gate = Gate::open(folder.clone(), advertised, identity.pin())?;
        self.handle.shared.gate.get_or_init(|| gate);
        self.tasks.spawn(sessions::accept(listener, identity.acceptor(), self.handle()));
        Ok(())
    }

    pub fn enforce(&mut self, retention: Retention) {
        self.handle.shared.retention.get_or_init(|| retention);
        self.tasks.spawn(retention::enforce(retention, self.handle()));
    }

    /// With the console's address, alerts link to it.
    pub fn deliver_alerts(&mut self, console: Option<String>) {
        console.into_iter().for_each(|url| _ = self.handle.shared.console.set(url));
        self.tasks.spawn(alerts::deliver(self.handle()));
    }

    /// Stores what was decided, if it can, and stops.
    pub async fn stop(mut self) {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.handle.decide(|_, _| ())).await;
        self.tasks.shutdown().await;
    }
}
