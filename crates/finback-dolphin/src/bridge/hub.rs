//! The port to which workers report, and the queue in which tasks wait for a worker.

use super::placement::{Choice, Placement};
use super::{CLAIM, Claim, NEWS, News, RELEASE, Seat, VIEW, badge, local, socket};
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

/// Far above those of a Java master that shares the workers.
const FIRST_ID: i32 = 1 << 30;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);
const NEWS_TIMEOUT: Duration = Duration::from_secs(10);
/// A task that could not reach some workers holds up the queue only this long, since they may be back.
const EXCEPTION_TIMEOUT: Duration = Duration::from_secs(5);
/// A stand-in makes one claim at a time, but the last may not have been cleared away yet.
const MAX_CLAIMS: usize = 2;

pub struct Hub {
    pub port: Port,
    pub workers: Vec<String>,
    /// Further workers are found there. The bridge does not register, or Java masters would leave work to it.
    pub zookeeper: Option<ZooKeeper>,
    pub tenant: String,
    pub lost_after: Duration,
    /// What a task without an `environment` reads first, if not the file that its worker would choose.
    pub env_file: Option<String>,
}

struct Shared {
    address: String,
    given: Vec<String>,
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
struct Visit {
    shared: Arc<Shared>,
    task: Arc<Mutex<Option<TaskId>>>,
}

impl Hub {
    /// The future serves until it is dropped. `folder` is the data folder of the bridge's worker.
    pub fn open(self, folder: &Path) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let Self { port, workers: given, zookeeper, tenant, lost_after, env_file } = self;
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
        tracing::info!("DolphinScheduler's workers report to {}", port.address);
        let shared = Arc::new(Shared {
            address: port.address.clone(),
            given,
            found: found.clone(),
            tenant,
            lost_after,
            env_file,
            placement: Mutex::default(),
            stand_ins: Mutex::default(),
            queue: tokio::sync::Mutex::default(),
            may_have_room: Notify::new(),
        });
        let reports = [Running::CODE, TaskResult::CODE, Reject::CODE]
            .into_iter()
            .fold(Processors::new(), |all, code| all.ordered(code, pass_on));
        Ok(async move {
            let _lock = lock;
            let mut tasks = JoinSet::new();
            tasks.spawn(port.serve(found, reports, shared.clone()));
            if let Some(zookeeper) = zookeeper {
                tasks.spawn(zookeeper.keep_following(Role::Worker, registry));
            }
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
    /// Waits for a worker that has room, and counts the task as that worker's.
    async fn place(&self, except: &[String]) -> Option<Seat> {
        let _turn = self.queue.lock().await;
        let began = Instant::now();
        loop {
            let found = self.found.borrow().clone();
            let mut workers: Vec<_> = self.given.iter().chain(&found).map(String::as_str).collect();
            locked(&self.placement).retain_workers(&workers);
            workers.retain(|worker| !except.iter().any(|other| other == worker));
            let choice = locked(&self.placement).choose(&workers, clock::now());
            match choice {
                Choice::Worker(worker) => return Some(self.new_seat(worker)),
                Choice::NoWorker => return None,
                Choice::AllFull if !except.is_empty() && began.elapsed() > EXCEPTION_TIMEOUT => return None,
                Choice::AllFull => drop(timeout(LOOK_AGAIN_AFTER, self.may_have_room.notified()).await),
            }
        }
    }

    fn new_seat(&self, worker: &str) -> Seat {
        let id = loop {
            let id = TaskId(FIRST_ID + (random_u64() % FIRST_ID as u64) as i32);
            if !locked(&self.stand_ins).contains_key(&id) {
                break id;
            }
        };
        locked(&self.placement).place(id, worker);
        Seat {
            id,
            worker: worker.to_owned(),
            master: self.address.clone(),
            tenant: self.tenant.clone(),
            lost_after: self.lost_after,
            env_file: self.env_file.clone(),
        }
    }

    fn note(&self, news: &News) {
        let (id, sender) = news.about();
        let mut placement = locked(&self.placement);
        placement.heard(id, sender, clock::now());
        match news {
            News::Reject(_) => placement.rejected(id, clock::now()),
            News::Running(_) | News::Result(_) => placement.started(id),
        }
        self.may_have_room.notify_one();
    }
}

impl Visit {
    fn release(&self) -> Option<(TaskId, String)> {
        let id = locked(&self.task).take()?;
        locked(&self.shared.stand_ins).remove(&id);
        let worker = locked(&self.shared.placement).release(id)?;
        self.shared.may_have_room.notify_one();
        Some((id, worker))
    }

    async fn claim(self, Request { message, responder }: Request) {
        self.release();
        let seat = match from_json(&message.body) {
            Ok(Claim::New { except }) => self.shared.place(&except).await,
            Ok(Claim::Again(seat)) => {
                locked(&self.shared.placement).adopt(seat.id, &seat.worker);
                Some(seat)
            }
            Err(error) => return responder.refuse(error),
        };
        if let Some(seat) = &seat {
            *locked(&self.task) = Some(seat.id);
            locked(&self.shared.stand_ins).insert(seat.id, responder.peer().clone());
        }
        responder.reply(to_json(&seat));
    }

    async fn view(self, Request { responder, .. }: Request) {
        let id = *locked(&self.task);
        let view = id.and_then(|id| locked(&self.shared.placement).view(id));
        responder.reply(to_json(&view));
    }
}

async fn host(stream: UnixStream, shared: Arc<Shared>) {
    let visit = Visit { shared, task: Arc::default() };
    // A claim runs beside the connection, so that it leaves the queue when its stand-in goes.
    let processors = Processors::new()
        .concurrent(CLAIM, MAX_CLAIMS, Visit::claim)
        .ordered(VIEW, Visit::view)
        .ordered(RELEASE, |visit: Visit, Request { responder, .. }| async move {
            visit.release();
            responder.reply("");
        });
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
    let _ = timeout(NEWS_TIMEOUT, connection.serve(Processors::new(), ())).await;
}

async fn pass_on(shared: Arc<Shared>, Request { message, responder }: Request) {
    let news = match message.type_code {
        Running::CODE => Running::decode(&message.body).map(News::Running),
        Reject::CODE => Reject::decode(&message.body).map(News::Reject),
        _ => TaskResult::decode(&message.body).map(News::Result),
    };
    let Some(news) = news else { return };
    shared.note(&news);
    let (id, sender) = news.about();
    let stand_in = || locked(&shared.stand_ins).get(&id).cloned();
    let returned = async {
        while stand_in().is_none() && badge(id).is_err() {
            sleep(LOOK_AGAIN_AFTER).await;
        }
    };
    if timeout(NEWS_TIMEOUT, returned).await.is_err() {
        return;
    }
    match stand_in() {
        Some(peer) if peer.call(Message::new(NEWS, to_json(&news)), NEWS_TIMEOUT).await.is_err() => return,
        None if id.0 >= FIRST_ID && matches!(news, News::Running(_)) => {
            drop(tokio::spawn(kill(id, sender.into())));
        }
        _ => {}
    }
    let envelope = Envelope::new(&shared.address, Some(sender), jiff::Timestamp::now());
    let task_instance_id = id;
    let _ = responder.peer().try_notify(match news {
        News::Running(_) => RunningAck { success: true, task_instance_id }.encode(),
        News::Result(_) => ResultAck { envelope, task_instance_id, success: true }.encode(),
        News::Reject(_) => RejectAck { envelope, task_instance_id, success: true }.encode(),
    });
}
