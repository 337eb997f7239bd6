//! The port to which workers report, and the choice of a worker for each task.

use super::{CLAIM, Claim, NEWS, News, RELEASE, Seat, badge, local, socket};
use crate::messages::*;
use crate::zookeeper::Role;
use crate::{Port, ZooKeeper, network};
use anyhow::Context as _;
use finback_protocol::random_u64;
use finback_protocol::wire::{from_json, to_json};
use finback_rpc::{Connection, Message, Peer, Processors, Request};
use finback_worker::folder::Folder;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Far above those of a Java master that shares the workers.
const FIRST_ID: i32 = 1 << 30;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);
const NEWS_PATIENCE: Duration = Duration::from_secs(10);

pub struct Hub {
    pub port: Port,
    pub workers: Vec<String>,
    /// Further workers are found there. The bridge does not register, or Java masters would leave work to it.
    pub zookeeper: Option<ZooKeeper>,
    pub tenant: String,
    pub lost_after: Duration,
}

struct Shared {
    address: String,
    given: Vec<String>,
    found: watch::Receiver<Vec<String>>,
    tenant: String,
    lost_after: Duration,
    /// Each task's worker and stand-in.
    tasks: Mutex<HashMap<TaskId, (String, Peer)>>,
}

/// One stand-in's connection.
#[derive(Clone)]
struct Visit {
    shared: Arc<Shared>,
    task: Arc<Mutex<Option<TaskId>>>,
}

impl Hub {
    /// The future serves until it is dropped. `folder` is the data folder of the bridge's worker.
    pub fn open(self, folder: &Path) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let Self { port, workers: given, zookeeper, tenant, lost_after } = self;
        let home = Folder::open(folder)
            .with_context(|| format!("cannot use the data folder {}", folder.display()))?;
        let lock = home.try_lock("bridge.lock")?.with_context(|| {
            format!("another bridge is using {}; give each its own --data", folder.display())
        })?;
        let (_spool, path) = socket(folder)?;
        // What an earlier bridge left; if it cannot be removed, binding says so.
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(path).context("cannot listen for tasks")?;
        let (registry, found) = watch::channel(Vec::new());
        let (address, tasks) = (port.address.clone(), Mutex::default());
        tracing::info!("DolphinScheduler's workers report to {address}");
        let shared = Arc::new(Shared { address, given, found: found.clone(), tenant, lost_after, tasks });
        let reports = [Running::CODE, TaskResult::CODE, Reject::CODE]
            .into_iter()
            .fold(Processors::new(), |all, code| all.ordered(code, pass_on));
        Ok(async move {
            let (_lock, mut tasks) = (lock, JoinSet::new());
            tasks.spawn(port.serve(found, reports, shared.clone()));
            zookeeper.into_iter().for_each(|zookeeper| {
                drop(tasks.spawn(zookeeper.keep_following(Role::Worker, registry.clone())))
            });
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tasks.spawn(host(stream, shared.clone()))),
                    Err(_) => sleep(LOOK_AGAIN_AFTER).await,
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
    fn seat(&self, except: &[String]) -> Option<Seat> {
        let (tasks, found) = (locked(&self.tasks), self.found.borrow());
        let workers = self.given.iter().chain(found.iter()).filter(|worker| !except.contains(worker));
        let worker = workers.min_by_key(|&worker| {
            (tasks.values().filter(|(other, _)| other == worker).count(), random_u64())
        })?;
        let id = std::iter::repeat_with(|| TaskId(FIRST_ID + (random_u64() % FIRST_ID as u64) as i32))
            .find(|id| !tasks.contains_key(id))?;
        Some(Seat {
            id,
            worker: worker.clone(),
            master: self.address.clone(),
            tenant: self.tenant.clone(),
            lost_after: self.lost_after,
        })
    }
}

impl Visit {
    fn release(&self) -> Option<(TaskId, String)> {
        let id = locked(&self.task).take()?;
        locked(&self.shared.tasks).remove(&id).map(|(worker, _)| (id, worker))
    }

    async fn claim(self, Request { message, responder }: Request) {
        self.release();
        let seat = match from_json(&message.body) {
            Ok(Claim::New { except }) => self.shared.seat(&except),
            Ok(Claim::Again(seat)) => Some(seat),
            Err(error) => return responder.refuse(error),
        };
        *locked(&self.task) = seat.as_ref().map(|seat| seat.id);
        locked(&self.shared.tasks)
            .extend(seat.iter().map(|seat| (seat.id, (seat.worker.clone(), responder.peer().clone()))));
        responder.reply(to_json(&seat));
    }
}

async fn host(stream: UnixStream, shared: Arc<Shared>) {
    let visit = Visit { shared, task: Arc::default() };
    let processors = Processors::new().ordered(CLAIM, Visit::claim).ordered(
        RELEASE,
        |visit: Visit, Request { responder, .. }| async move {
            visit.release();
            responder.reply("");
        },
    );
    Connection::new(stream, local()).serve(processors, visit.clone()).await;
    if let Some((id, worker)) = visit.release() {
        kill(id, worker).await;
    }
}

/// For a task that nobody waits for.
async fn kill(id: TaskId, worker: String) {
    let Ok(connection) = network::dial(&worker).await else {
        return tracing::warn!("cannot reach {worker} to kill the task {id}, which may still run there");
    };
    let _ = connection.peer().try_notify(Kill { task_instance_id: id }.encode());
    let _ = timeout(NEWS_PATIENCE, connection.serve(Processors::new(), ())).await;
}

async fn pass_on(shared: Arc<Shared>, Request { message, responder }: Request) {
    let news = match message.type_code {
        Running::CODE => Running::decode(&message.body).map(News::Running),
        Reject::CODE => Reject::decode(&message.body).map(News::Reject),
        _ => TaskResult::decode(&message.body).map(News::Result),
    };
    let Some(news) = news else { return };
    let (id, sender) = news.about();
    let stand_in = || locked(&shared.tasks).get(&id).map(|(_, peer)| peer.clone());
    let returned = async {
        while stand_in().is_none() && badge(id).is_err() {
            sleep(LOOK_AGAIN_AFTER).await;
        }
    };
    if timeout(NEWS_PATIENCE, returned).await.is_err() {
        return;
    }
    match stand_in() {
        Some(peer) if peer.call(Message::new(NEWS, to_json(&news)), NEWS_PATIENCE).await.is_err() => return,
        None if id.0 >= FIRST_ID && matches!(news, News::Running(_)) => {
            drop(tokio::spawn(kill(id, sender.into())))
        }
        _ => {}
    }
    let (envelope, task_instance_id) =
        (Envelope::new(&shared.address, Some(sender), jiff::Timestamp::now()), id);
    let _ = responder.peer().try_notify(match news {
        News::Running(_) => RunningAck { success: true, task_instance_id }.encode(),
        News::Result(_) => ResultAck { envelope, task_instance_id, success: true }.encode(),
        News::Reject(_) => RejectAck { envelope, task_instance_id, success: true }.encode(),
    });
}
