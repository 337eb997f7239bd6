//! The parts of a master that the API talks to, put together.

use crate::DataFolder;
use crate::alerts::Alerts;
use crate::auth::{Audit, Auth, Credentials, SignIns, SignOn, Users};
use crate::data::folder::KEY_FILE;
use crate::driver::{Changes, EngineClient, Statistics, Watchers};
use crate::events::Events;
use crate::health::Health;
use crate::objects::{Blobs, ObjectStore};
use crate::pools::Pools;
use crate::projects::ProjectService;
use crate::runs::{Logs, RunReader, Runs};
use crate::scope::Scope;
use crate::secrets::Secrets;
use crate::storage::Storage;
use crate::workers::{JoinTokens, Sessions, Workers};
use crate::workflows::Workflows;
use finback_engine::Projects;
use finback_store::Database;
use finback_workflow::kind::Kind;
use finback_workflow::limits;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// The way to ask things of a master, as in `master.runs.cancel(…)`. Clones are cheap. The one that a master gives out
/// is for its owner and the project `default`, and [`within`](Self::within) makes one for a request.
#[derive(Clone)]
pub struct Handle(Arc<Parts>);

pub struct Parts {
    pub scope: Arc<Scope>,
    pub projects: ProjectService,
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
    pub sign_on: SignOn,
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
    pub projects: Projects,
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
            projects: Projects::default(),
            kinds: &[],
            join_tokens: None,
            retention: None,
        })
    }

    pub(crate) fn new(wiring: Wiring) -> Self {
        let Wiring { folder, storage, objects, engine, statistics, projects, kinds, join_tokens, retention } =
            wiring;
        let watchers = Watchers::default();
        let scope = Arc::new(Scope::unchecked());
        let projects = watch::Sender::new(projects);
        let editing = Arc::default();
        let blobs = Blobs::new(objects.clone(), storage.clone(), scope.clone());
        let reader = RunReader { engine: engine.clone(), storage: storage.clone(), scope: scope.clone() };
        let Auth { users, credentials, sign_ins, sign_on, audit, changes } =
            Auth::new(storage.clone(), folder.clone(), projects.subscribe());
        let sessions = Sessions {
            engine: engine.clone(),
            storage: storage.clone(),
            objects: objects.clone(),
            blobs: blobs.clone(),
            watchers: watchers.clone(),
            key_path: folder.identity().join(KEY_FILE),
            join_tokens,
            retention: retention.unwrap_or(limits::DURATION),
        };
        Self(Arc::new(Parts {
            runs: Runs::new(reader.clone(), blobs.clone(), watchers.clone(), kinds),
            logs: Logs::new(reader, objects, watchers.clone(), sessions.join_tokens.is_some()),
            workflows: Workflows {
                engine: engine.clone(),
                storage: storage.clone(),
                blobs: blobs.clone(),
                kinds,
                editing: Arc::clone(&editing),
                scope: scope.clone(),
            },
            projects: ProjectService {
                engine: engine.clone(),
                storage: storage.clone(),
                current: projects,
                editing,
                access_changes: changes,
                scope: scope.clone(),
            },
            events: Events::new(engine.clone(), storage.clone(), scope.clone()),
            workers: Workers::new(sessions, scope.clone()),
            pools: Pools { engine: engine.clone(), scope: scope.clone() },
            secrets: Secrets {
                engine: engine.clone(),
                storage: storage.clone(),
                folder: Arc::new(folder),
                scope: scope.clone(),
            },
            alerts: Alerts::new(engine.clone(), storage.clone(), scope.clone()),
            blobs,
            users,
            credentials,
            sign_ins,
            sign_on,
            audit,
            health: Health { engine, storage, statistics },
            watchers,
            scope,
        }))
    }

    /// A handle that shows and changes only what is in the scope.
    pub fn within(&self, scope: Scope) -> Self {
        let scope = Arc::new(scope);
        Self(Arc::new(Parts {
            runs: self.runs.within(&scope),
            logs: self.logs.within(&scope),
            workflows: self.workflows.within(&scope),
            projects: ProjectService { scope: scope.clone(), ..self.projects.clone() },
            events: self.events.within(&scope),
            workers: self.workers.within(&scope),
            pools: Pools { scope: scope.clone(), ..self.pools.clone() },
            secrets: Secrets { scope: scope.clone(), ..self.secrets.clone() },
            alerts: self.alerts.within(&scope),
            blobs: self.blobs.within(&scope),
            users: self.users.clone(),
            credentials: self.credentials.clone(),
            sign_ins: self.sign_ins.clone(),
            sign_on: self.sign_on.clone(),
            audit: self.audit.clone(),
            health: self.health.clone(),
            watchers: self.watchers.clone(),
            scope,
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
