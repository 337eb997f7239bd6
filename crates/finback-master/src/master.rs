//! Starting and stopping one master on one database.

use crate::clock::now;
use crate::driver::{EngineClient, EventLoop};
use crate::handle::{Handle, Wiring};
use crate::objects::{ObjectStore, Pieces};
use crate::runs::retention::Sweeper;
use crate::runs::submission::redefined;
use crate::storage::{Storage, Writer};
use crate::workers::{JoinTokens, join_tokens};
use crate::{Config, DataFolder, Error, LeaderConfig, alerts, secrets};
use anyhow::Context;
use finback_api::Submission;
use finback_core::{RunId, random_u64};
use finback_engine::store::load_open_run;
use finback_engine::{Engine, Recovered};
use finback_store::{Database, Reader, Store};
use finback_workflow::kind::Kind;
use finback_workflow::schedule::calendars;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinSet;

const FLUSH_LOGS_EVERY: Duration = Duration::from_secs(2);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// A running master. Dropping it stops it as a crash would, which loses nothing.
pub struct Master {
    handle: Handle,
    engine: EngineClient,
    objects: ObjectStore,
    tasks: JoinSet<()>,
}

/// What a master has that serves a network, and not just one `finback run`.
pub(crate) struct Serving<'a> {
    pub leader_config: &'a LeaderConfig,
    pub join_tokens: Arc<JoinTokens>,
}

/// A master's data folder, locked and with its database open, before anything runs.
pub struct Opened {
    pub(crate) folder: DataFolder,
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

    /// Gives a stored run a new definition, such as one with a mended task. Tasks keep their history by name.
    /// Returns whether the workflow differs.
    pub fn redefine(&mut self, id: RunId, submission: Submission, kinds: &[Kind]) -> Result<bool, Error> {
        let before = Reader::open(&self.folder.database())?.spec(id)?.ok_or_else(|| Error::no_run(id))?;
        let spec = redefined(id, &before, submission, kinds)?;
        self.store.replace_spec(id, &spec)?;
        Ok(spec.workflow != before.workflow)
    }

    /// Takes over the recent entries in the cache of an earlier `finback run`.
    pub fn adopt_cache(&mut self, earlier: &DataFolder, since: jiff::Timestamp) -> Result<(), Error> {
        Ok(self.store.adopt_cache(&Reader::open(&earlier.database())?, since)?)
    }

    /// Carries on the stored runs, for a worker in this process. It must be called within a Tokio runtime.
    pub fn start(self, config: Config) -> anyhow::Result<Master> {
        self.start_with(config, None)
    }

    pub(crate) fn serve(
        self,
        leader_config: &LeaderConfig,
        join_tokens: Arc<JoinTokens>,
    ) -> anyhow::Result<Master> {
        join_tokens.adopt(Reader::open(&self.folder.database())?.setting(join_tokens::SETTING)?)?;
        self.start_with(leader_config.config, Some(Serving { leader_config, join_tokens }))
    }

    fn start_with(self, config: Config, serving: Option<Serving>) -> anyhow::Result<Master> {
        let Self { folder, lock, store } = self;
        let database = Database::Sqlite(folder.database());
        let engine = load_engine(&folder, &database, config)
            .with_context(|| format!("cannot read {}", folder.database().display()))?;
        let storage = Storage::new(database, Some(Writer { store, _lock: Arc::new(lock) }), None);
        Ok(Master::new(folder, config, engine, Arc::new(storage), None, serving))
    }
}

/// Builds the engine from the store, as after a restart or a takeover. This blocks.
pub(crate) fn load_engine(
    folder: &DataFolder,
    database: &Database,
    config: Config,
) -> anyhow::Result<Engine> {
    let reader = database.reader()?;
    let recovered = Recovered { secrets: secrets::unseal_all(folder, &reader)?, ..reader.recover()? };
    for (record, definition) in &recovered.workflows {
        if let Err(fault) = calendars(&definition.workflow.schedules) {
            tracing::error!("the schedule of `{}` cannot fire, since {fault}; apply it anew", record.name);
        }
    }
    let mut engine = Engine::new(config.for_engine(), random_u64(), recovered, now());
    for id in reader.open_runs()? {
        let run = load_open_run(&reader, id, now())
            .map_err(Error::from)
            .with_context(|| format!("cannot load run {id}"))?;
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
    /// `pieces` holds the logs and archives of a master on PostgreSQL.
    pub(crate) fn new(
        folder: DataFolder,
        config: Config,
        engine: Engine,
        storage: Arc<Storage>,
        pieces: Option<Pieces>,
        serving: Option<Serving>,
    ) -> Self {
        // No upload outlasts the master that was taking it.
        for draft in folder.shelf().drafts() {
            let _ = std::fs::remove_file(draft);
        }
        let mut tasks = JoinSet::new();
        let buffers_logs = pieces.is_some();
        let objects = ObjectStore::new(folder.clone(), storage.clone(), pieces);
        if buffers_logs {
            tasks.spawn(flush_logs_regularly(objects.clone()));
        }
        let (client, inbox) = EngineClient::new();
        let (statistics_sender, statistics) = watch::channel(Default::default());
        let handle = Handle::new(Wiring {
            folder,
            storage: storage.clone(),
            objects: objects.clone(),
            engine: client.clone(),
            statistics,
            projects: engine.projects().clone(),
            kinds: config.kinds,
            join_tokens: serving.as_ref().map(|serving| serving.join_tokens.clone()),
            retention: serving.as_ref().map(|serving| serving.leader_config.retention.keep_for),
        });
        let alert_raised = Arc::default();
        let event_loop = EventLoop::new(
            engine,
            storage.clone(),
            objects.clone(),
            handle.watchers.clone(),
            Arc::clone(&alert_raised),
            statistics_sender,
        );
        tasks.spawn(event_loop.run(inbox));
        if let Some(Serving { leader_config, .. }) = serving {
            let retention = leader_config.retention;
            tasks.spawn(
                Sweeper {
                    retention,
                    engine: client.clone(),
                    storage: storage.clone(),
                    objects: objects.clone(),
                }
                .run(),
            );
            let console = leader_config.console.clone();
            tasks.spawn(
                alerts::Courier::new(client.clone(), storage, handle.logs.clone(), console, alert_raised)
                    .run(),
            );
        }
        Self { handle, engine: client, objects, tasks }
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Returns when the event loop has ended by itself, as it does when the leader's lease lapses.
    pub(crate) async fn stopped(&self) {
        self.engine.stopped().await;
    }

    /// Stores what was decided, if it can, and stops.
    pub async fn stop(mut self) {
        let store = async { self.objects.flush_logs().await.and(self.engine.sync().await) };
        let _ = tokio::time::timeout(STOP_TIMEOUT, store).await;
        self.tasks.shutdown().await;
    }
}

async fn flush_logs_regularly(objects: ObjectStore) {
    loop {
        tokio::time::sleep(FLUSH_LOGS_EVERY).await;
        let _ = objects.flush_logs().await;
    }
}
