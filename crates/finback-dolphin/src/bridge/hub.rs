//! The port to which workers report, and the queue in which tasks wait for a worker.

use super::placement::{Choice, Placement};
use super::{
    Allocation, CLAIM, Claim, RELEASE, REPORT, VIEW, WorkerReport, local_options, presence_lock, socket,
};
use crate::messages::*;
use crate::zookeeper::Role;
use crate::{Port, ZooKeeper, network};
use anyhow::Context as _;
use finback_core::random_u64;
use finback_protocol::{from_json, to_json};
use finback_rpc::{Connection, Message, Peer, Processors, Request};
use finback_worker::clock;
use finback_worker::folder::Folder;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// The bridge's task ids start here, far above those of a Java master that shares the workers.
const FIRST_ID: i32 = 1 << 30;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// A task that could not reach some workers holds up the queue only this long, since those workers may be back.
const EXCLUSION_TIMEOUT: Duration = Duration::from_secs(5);
/// A stand-in makes one claim at a time, but its previous claim may not have been cleared away yet.
const MAX_CLAIMS: usize = 2;

/// The settings of a bridge's hub, which places tasks on workers and routes the workers' reports.
pub struct Hub {
    pub port: Port,
    pub workers: Vec<String>,
    /// The registry in which further workers are found. The bridge does not register itself, or Java masters would
    /// leave work to it.
    pub zookeeper: Option<ZooKeeper>,
    pub tenant: String,
    pub lost_after: Duration,
    /// The file that a task without an `environment` reads first, in place of the one that its worker would choose.
    pub env_file: Option<String>,
}

struct Shared {
    address: String,
    configured: Vec<String>,
    found: watch::Receiver<Vec<String>>,
    tenant: String,
    lost_after: Duration,
    env_file: Option<String>,
    placement: Mutex<Placement>,
    stand_ins: Mutex<HashMap<TaskId, Peer>>,
    /// Tasks take this lock in the order in which they came, and hold it until they have a worker.
    queue: tokio::sync::Mutex<()>,
    may_have_room: Notify,
}

/// One stand-in's connection.
#[derive(Clone)]
struct StandInSession {
    shared: Arc<Shared>,
    task: Arc<Mutex<Option<TaskId>>>,
}

impl Hub {
    /// Opens the hub, and returns a future that serves until it is dropped. `folder` is the data folder of the
    /// bridge's worker.
    pub fn open(self, folder: &Path) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let Self { port, workers: configured, zookeeper, tenant, lost_after, env_file } = self;
        let home = Folder::open(folder)
            .with_context(|| format!("cannot use the data folder {}", folder.display()))?;
        let lock = home.try_lock("bridge.lock")?.with_context(|| {
            format!("another bridge is using {}; give each its own --data", folder.display())
        })?;
        let (_spool, path) = socket(folder)?;
        // An earlier bridge may have left its socket. If that cannot be removed, binding reports the error.
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(path).context("cannot listen for tasks")?;
        let (registry, found) = watch::channel(Vec::new());
        tracing::info!("DolphinScheduler's workers report to {}", port.address);
        let shared = Arc::new(Shared {
            address: port.address.clone(),
            configured,
            found: found.clone(),
            tenant,
            lost_after,
            env_file,
            placement: Mutex::default(),
            stand_ins: Mutex::default(),
            queue: tokio::sync::Mutex::default(),
            may_have_room: Notify::new(),
        });
        let mut reports = Processors::new();
        for code in [Running::CODE, TaskResult::CODE, Reject::CODE] {
            reports = reports.ordered(code, forward_report);
        }
        Ok(async move {
            let _lock = lock;
            let mut tasks = JoinSet::new();
            tasks.spawn(port.serve(found, reports, shared.clone()));
            if let Some(zookeeper) = zookeeper {
                tasks.spawn(zookeeper.keep_following(Role::Worker, registry));
            }
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        tasks.spawn(serve_stand_in(stream, shared.clone()));
                    }
                    Err(_) => sleep(POLL_INTERVAL).await,
                }
                while tasks.try_join_next().is_some() {}
            }
        })
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    /// Waits for a worker that has room, and counts the task as that worker's.
    async fn place(&self, except: &[String]) -> Option<Allocation> {
        let _turn = self.queue.lock().await;
        let began = Instant::now();
        loop {
            let found = self.found.borrow().clone();
            let mut workers: Vec<_> = self.configured.iter().chain(&found).map(String::as_str).collect();
            locked(&self.placement).retain_workers(&workers);
            workers.retain(|worker| !except.iter().any(|other| other == worker));
            let choice = locked(&self.placement).choose(&workers, clock::now());
            match choice {
                Choice::Worker(worker) => return Some(self.allocate(worker)),
                Choice::NoWorker => return None,
                Choice::AllFull if !except.is_empty() && began.elapsed() > EXCLUSION_TIMEOUT => return None,
                Choice::AllFull => {
                    let _ = timeout(POLL_INTERVAL, self.may_have_room.notified()).await;
                }
            }
        }
    }

    fn allocate(&self, worker: &str) -> Allocation {
        let id = loop {
            let id = TaskId(FIRST_ID + (random_u64() % FIRST_ID as u64) as i32);
            if !locked(&self.stand_ins).contains_key(&id) {
                break id;
            }
        };
        locked(&self.placement).place(id, worker);
        Allocation {
            id,
            worker: worker.to_owned(),
            master: self.address.clone(),
            tenant: self.tenant.clone(),
            lost_after: self.lost_after,
            env_file: self.env_file.clone(),
        }
    }

    fn note(&self, report: &WorkerReport) {
        let (id, sender) = report.task_and_sender();
        let mut placement = locked(&self.placement);
        placement.heard(id, sender, clock::now());
        match report {
            WorkerReport::Reject(_) => placement.rejected(id, clock::now()),
            WorkerReport::Running(_) | WorkerReport::Result(_) => placement.started(id),
        }
        self.may_have_room.notify_one();
    }
}

impl StandInSession {
    /// Frees the place of this stand-in's task, and returns the task with the worker that had it.
    fn release(&self) -> Option<(TaskId, String)> {
        let id = locked(&self.task).take()?;
        locked(&self.shared.stand_ins).remove(&id);
        let worker = locked(&self.shared.placement).release(id)?;
        self.shared.may_have_room.notify_one();
        Some((id, worker))
    }

    async fn claim(self, Request { message, responder }: Request) {
        self.release();
        let allocation = match from_json(&message.body) {
            Ok(Claim::New { except }) => self.shared.place(&except).await,
            Ok(Claim::Again(allocation)) => {
                locked(&self.shared.placement).adopt(allocation.id, &allocation.worker);
                Some(allocation)
            }
            Err(error) => return responder.refuse(error),
        };
        if let Some(allocation) = &allocation {
            *locked(&self.task) = Some(allocation.id);
            locked(&self.shared.stand_ins).insert(allocation.id, responder.peer().clone());
        }
        responder.reply(to_json(&allocation));
    }

    async fn view(self, Request { responder, .. }: Request) {
        let id = *locked(&self.task);
        let view = id.and_then(|id| locked(&self.shared.placement).view(id));
        responder.reply(to_json(&view));
    }
}

async fn serve_stand_in(stream: UnixStream, shared: Arc<Shared>) {
    let session = StandInSession { shared, task: Arc::default() };
    // A claim runs beside the connection, so that it leaves the queue when its stand-in goes.
    let processors = Processors::new()
        .concurrent(CLAIM, MAX_CLAIMS, StandInSession::claim)
        .ordered(VIEW, StandInSession::view)
        .ordered(RELEASE, |session: StandInSession, Request { responder, .. }| async move {
            session.release();
            responder.reply("");
        });
    Connection::new(stream, local_options()).serve(processors, session.clone()).await;
    if let Some((id, worker)) = session.release() {
        kill(id, worker).await;
    }
}

/// Kills a task whose stand-in is gone, so that nobody waits for its result.
async fn kill(id: TaskId, worker: String) {
    let Ok(connection) = network::dial(&worker).await else {
        return tracing::warn!("cannot reach {worker} to kill the task {id}, which may still run there");
    };
    let _ = connection.peer().try_notify(Kill { task_instance_id: id }.encode());
    let _ = timeout(REPORT_TIMEOUT, connection.serve(Processors::new(), ())).await;
}

/// Hands a worker's report to the task's stand-in, and then acknowledges it to the worker.
async fn forward_report(shared: Arc<Shared>, Request { message, responder }: Request) {
    let report = match message.type_code {
        Running::CODE => Running::decode(&message.body).map(WorkerReport::Running),
        Reject::CODE => Reject::decode(&message.body).map(WorkerReport::Reject),
        _ => TaskResult::decode(&message.body).map(WorkerReport::Result),
    };
    let Some(report) = report else { return };
    shared.note(&report);
    let (id, sender) = report.task_and_sender();
    let stand_in = || locked(&shared.stand_ins).get(&id).cloned();
    let returned = async {
        while stand_in().is_none() && presence_lock(id).is_err() {
            sleep(POLL_INTERVAL).await;
        }
    };
    if timeout(REPORT_TIMEOUT, returned).await.is_err() {
        return;
    }
    match stand_in() {
        Some(peer) if peer.call(Message::new(REPORT, to_json(&report)), REPORT_TIMEOUT).await.is_err() => {
            return;
        }
        None if id.0 >= FIRST_ID && matches!(report, WorkerReport::Running(_)) => {
            tokio::spawn(kill(id, sender.into()));
        }
        _ => {}
    }
    let envelope = Envelope::new(&shared.address, Some(sender), jiff::Timestamp::now());
    let task_instance_id = id;
    let _ = responder.peer().try_notify(match report {
        WorkerReport::Running(_) => RunningAck { success: true, task_instance_id }.encode(),
        WorkerReport::Result(_) => ResultAck { envelope, task_instance_id, success: true }.encode(),
        WorkerReport::Reject(_) => RejectAck { envelope, task_instance_id, success: true }.encode(),
    });
}
