//! The parts of a master that the API talks to, put together.

use crate::DataFolder;
use crate::alerts::Alerts;
use crate::auth::{Audit, Auth, Credentials, SignIns, Users};
use crate::driver::{Changes, EngineClient, Statistics, Watchers};
use crate::events::Events;
use crate::health::Health;
use crate::objects::{Blobs, ObjectStore};
use crate::pools::Pools;
use crate::runs::{Logs, RunReader, Runs};
use crate::secrets::Secrets;
use crate::storage::Storage;
use crate::workers::{JoinTokens, Sessions, Workers};
use crate::workflows::Workflows;
use finback_store::Database;
use finback_workflow::kind::Kind;
use finback_workflow::limits;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// The way to ask things of a master, as in `master.runs.cancel(…)`. Clones are cheap.
#[derive(Clone)]
pub struct Handle(Arc<Parts>);

pub struct Parts {
    pub runs: Runs,
    pub logs: Logs,
    pub workflows: Workflows,
    pub events: Events,
    pub workers: Workers,
    pub pools: Pools,
    pub secrets: Secrets,
    pub alerts: Alerts,
    pub blobs: Blobs,
    pub users: Users,
    pub credentials: Credentials,
    pub sign_ins: SignIns,
    pub audit: Audit,
    pub health: Health,
    pub(crate) watchers: Watchers,
}

/// What the parts are built on.
pub(crate) struct Wiring {
    pub folder: DataFolder,
    pub storage: Arc<Storage>,
    pub objects: ObjectStore,
    pub engine: EngineClient,
    pub statistics: watch::Receiver<Statistics>,
    pub kinds: &'static [Kind],
    /// This and `retention` are set if the master serves a network.
    pub join_tokens: Option<Arc<JoinTokens>>,
    pub retention: Option<Duration>,
}

impl Handle {
    /// A handle on a folder whose master is not running. Whatever would change something fails.
    pub fn read_only(folder: DataFolder) -> Self {
        let storage = Arc::new(Storage::new(Database::Sqlite(folder.database()), None, None));
        Self::new(Wiring {
            objects: ObjectStore::new(folder.clone(), storage.clone(), None),
            storage,
            folder,
            engine: EngineClient::new().0,
            statistics: watch::channel(Statistics::default()).1,
            kinds: &[],
            join_tokens: None,
            retention: None,
        })
    }

    pub(crate) fn new(wiring: Wiring) -> Self {
        let Wiring { folder, storage, objects, engine, statistics, kinds, join_tokens, retention } = wiring;
        let watchers = Watchers::default();
        let blobs = Blobs::new(objects.clone());
        let reader = RunReader { engine: engine.clone(), storage: storage.clone() };
        let Auth { users, credentials, sign_ins, audit } = Auth::new(storage.clone());
        Self(Arc::new(Parts {
            runs: Runs::new(reader.clone(), blobs.clone(), watchers.clone(), kinds),
            logs: Logs::new(reader, objects.clone(), watchers.clone(), join_tokens.is_some()),
            workflows: Workflows::new(engine.clone(), storage.clone(), blobs.clone(), kinds),
            events: Events::new(engine.clone(), storage.clone()),
            workers: Workers::new(Sessions {
                engine: engine.clone(),
                storage: storage.clone(),
                objects,
                blobs: blobs.clone(),
                watchers: watchers.clone(),
                join_tokens,
                retention: retention.unwrap_or(limits::DURATION),
            }),
            pools: Pools { engine: engine.clone() },
            secrets: Secrets { engine: engine.clone(), storage: storage.clone(), folder },
            alerts: Alerts::new(engine.clone(), storage.clone()),
            blobs,
            users,
            credentials,
            sign_ins,
            audit,
            health: Health { engine, storage, statistics },
            watchers,
        }))
    }

    /// Tells of each commit from now on.
    pub fn changes(&self) -> Changes {
        self.watchers.changes()
    }
}

impl std::ops::Deref for Handle {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
