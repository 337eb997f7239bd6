//! The agent: the worker's process that talks to the master. It can die at any moment without harm to tasks.

mod dialling;
mod files;
mod host;
mod master_link;

pub use crate::core::Mode;
pub use crate::folder::let_users_pass;
pub use dialling::{JoinError, MasterAddress, TokenSource, probe};
pub use host::{Reserves, allowed_users, host_name, machine_size, user_name};

use crate::clock;
use crate::core::{Agent, AgentAction, Collected, Staged, ToKeeper, Upload};
use crate::folder::Folder;
use crate::keeper::Setup;
use crate::keeper_link::{self, KeeperEvent};
use crate::processes::{Killer, Tag};
use anyhow::Context;
use files::Files;
use finback_core::AttemptId;
use finback_core::time::Tick;
use finback_protocol::{LogChunk, Notification, from_json};
use finback_rpc::{CallError, Message, Peer};
use finback_wire::{NotStarted, Profile, Refusal, ToWorker};
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::task::{self, AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

const EVENT_QUEUE: usize = 256;
/// Long, since the last chunk of a large log waits for the master's sync. A dead link is noticed by heartbeats.
const CHUNK_DEADLINE: Duration = Duration::from_secs(120);
const HEALTH_KEEPS_FOR: Duration = Duration::from_millis(100);
/// Time for the last messages to leave.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Config {
    pub folder: PathBuf,
    pub profile: Profile,
    pub master: MasterAddress,
    pub max_log_bytes: u64,
    /// The soft limit that tasks get.
    pub open_files_limit: u64,
    pub reserves: Reserves,
    /// The ids of the GPUs that the profile counts.
    pub gpus: Vec<String>,
    /// A [prepared](crate::cgroups::prepare) cgroup, in which tasks are held to what they ask for.
    pub cgroup: Option<PathBuf>,
    /// Variables that tasks must not inherit, beside the join token.
    pub withheld: Vec<String>,
}

enum Event {
    Keeper(KeeperEvent),
    MasterConnected(Peer),
    Master(ToWorker),
    MasterClosed,
    Fatal(anyhow::Error),
}

impl From<KeeperEvent> for Event {
    fn from(event: KeeperEvent) -> Self {
        Self::Keeper(event)
    }
}

enum Uploaded {
    Stored(u64),
    Failed(CallError),
    Unreadable(io::Error),
}

enum Transferred {
    Staged(Result<Staged, NotStarted>),
    Collected(Collected),
}

struct Driver {
    core: Agent,
    folder: Folder,
    reserves: Reserves,
    measured_at: Option<Tick>,
    keeper: Option<Peer>,
    master: watch::Sender<Option<Peer>>,
    files: Arc<Files>,
    transfers: JoinSet<(AttemptId, Transferred)>,
    transfers_by_attempt: HashMap<AttemptId, AbortHandle>,
    releases: JoinSet<()>,
    uploads: JoinSet<(Upload, Uploaded)>,
    last_upload_fault: String,
}

/// Runs the worker until it has shut down as `orders` told it to. Dropping the future leaves tasks running.
pub async fn run(config: Config, mut orders: mpsc::Receiver<Mode>) -> anyhow::Result<()> {
    let Config {
        folder: path,
        profile,
        master,
        max_log_bytes,
        open_files_limit,
        reserves,
        gpus,
        cgroup,
        withheld,
    } = config;
    profile.check().map_err(anyhow::Error::msg)?;
    let folder =
        Folder::open(&path).with_context(|| format!("cannot use the data folder {}", path.display()))?;
    let _lock = folder.try_lock("agent.lock")?.with_context(|| {
        format!("another worker is using {}; give each worker its own --data", path.display())
    })?;
    if profile.users.len() > 1 {
        folder.let_users_pass().with_context(|| format!("cannot open {} to other users", path.display()))?;
    }
    let key = finback_files::read_or_create_secret(&folder.key())
        .with_context(|| format!("cannot use {}", folder.key().display()))?;
    tracing::info!(
        "worker {} ({}) has {} slots and keeps its data in {}",
        profile.name,
        key.digest().worker_id(),
        profile.slots,
        path.display()
    );

    let withheld = || withheld.iter().map(String::as_str).chain(["FINBACK_JOIN_TOKEN", "FINBACK_JOIN_FILE"]);
    let environment = std::env::vars_os().filter(|(name, _)| withheld().all(|withheld| name != withheld));
    let setup = Setup {
        slots: profile.slots,
        max_log_bytes,
        open_files_limit,
        environment: environment.collect(),
        gpus,
        users: profile.users.clone(),
        cgroup,
    };
    let (sender, mut events) = mpsc::channel(EVENT_QUEUE);
    let mut links = JoinSet::new();
    links.spawn(keeper_link::maintain(folder.clone(), setup, sender.clone()));
    links.spawn(master_link::maintain(master, key, folder.known_masters(), sender));
    let (master, master_for_files) = watch::channel(None);
    let files = Files::new(folder.clone(), &profile, master_for_files);
    links.spawn(files.clone().tidy(profile.name.clone()));
    let mut driver = Driver {
        core: Agent::new(profile),
        folder,
        reserves,
        measured_at: None,
        keeper: None,
        master,
        files,
        transfers: JoinSet::new(),
        transfers_by_attempt: HashMap::new(),
        releases: JoinSet::new(),
        uploads: JoinSet::new(),
        last_upload_fault: String::new(),
    };

    let mut alarm = pin!(sleep(Duration::MAX));
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            _ = events.recv_many(&mut batch, EVENT_QUEUE) => {}
            Some(Ok((upload, outcome))) = driver.uploads.join_next() => driver.uploaded(upload, outcome),
            Some(joined) = driver.transfers.join_next_with_id() => {
                if let Ok((task, (id, transferred))) = joined {
                    driver.transferred(task, id, transferred);
                }
            }
            Some(_) = driver.releases.join_next() => {}
            Some(mode) = orders.recv() => driver.shut_down(mode),
            () = &mut alarm => alarm.set(sleep(Duration::MAX)),
        }
        let now = clock::now();
        driver.measure(now);
        for event in batch.drain(..) {
            driver.handle(event, now)?;
        }
        if !driver.act(now) {
            driver.part(events).await;
            return Ok(());
        }
        // An early alarm is harmless, so it is only ever moved forward in the queue.
        let wake = driver.core.next_wake().map(|wake| Instant::now() + wake.since(now));
        if let Some(wake) = wake.filter(|&wake| wake + Duration::from_millis(1) < alarm.deadline()) {
            alarm.as_mut().reset(wake);
        }
    }
}

impl Driver {
    fn measure(&mut self, now: Tick) {
        if self.measured_at.is_none_or(|at| now.since(at) > HEALTH_KEEPS_FOR) {
            self.measured_at = Some(now);
            self.core.set_health(host::health(self.folder.root(), self.reserves));
        }
    }

    fn shut_down(&mut self, mode: Mode) {
        match (mode, self.core.outstanding()) {
            (Mode::Draining, (0, 0)) | (Mode::Working, _) => {}
            (Mode::Draining, (running, ended)) => tracing::info!(
                "leaving once {running} running tasks have ended and {ended} results are delivered; signal again to stop them"
            ),
            (Mode::Stopping | Mode::Killing, (running, _)) => tracing::info!("stopping {running} tasks"),
        }
        self.core.shut_down(mode, clock::now());
    }

    fn handle(&mut self, event: Event, now: Tick) -> anyhow::Result<()> {
        match event {
            Event::Keeper(KeeperEvent::Connected(peer)) => self.keeper = Some(peer),
            Event::Keeper(KeeperEvent::Message(message)) => self.core.on_keeper(message, now),
            Event::Keeper(KeeperEvent::Closed) => {
                self.core.keeper_detached();
                self.keeper = None;
            }
            Event::MasterConnected(peer) => {
                // What the core meant for the connection before must not reach this one.
                self.act(now);
                self.master.send_replace(Some(peer));
                self.core.connected(now);
            }
            Event::Master(ToWorker::Refused(Refusal::Duplicate)) => tracing::warn!("{}", Refusal::Duplicate),
            Event::Master(ToWorker::Refused(refusal)) => {
                return self.handle(Event::Fatal(JoinError::Refused(refusal).into()), now);
            }
            Event::Master(message) => {
                if let ToWorker::Registered(_) = message {
                    tracing::info!("registered with the master");
                }
                self.core.on_master(message, now);
            }
            Event::MasterClosed => {
                self.core.disconnected();
                self.master.send_replace(None);
            }
            Event::Fatal(error) | Event::Keeper(KeeperEvent::Fatal(error)) => return Err(error),
        }
        Ok(())
    }

    /// False when the worker is to exit.
    fn act(&mut self, now: Tick) -> bool {
        self.core.tick(now);
        let mut overdue = Vec::new();
        let mut goes_on = true;
        while goes_on && let Some(action) = self.core.next_action() {
            match action {
                AgentAction::ToMaster(message) => send(&self.master.borrow(), message.encode()),
                AgentAction::ToKeeper(mut message) => {
                    // The list may be long, and the keeper only asks whether it is empty.
                    if let ToKeeper::Start { assignment, .. } = &mut message {
                        assignment.inputs.truncate(1);
                    }
                    if let Some(keeper) = &self.keeper {
                        keeper_link::send(keeper, &message);
                    }
                }
                AgentAction::Upload(upload) => self.upload(upload),
                AgentAction::Stage(staging) => {
                    self.transfer(staging.id, self.files.clone().stage(staging), Transferred::Staged);
                }
                AgentAction::Collect(collecting) => self.transfer(
                    collecting.id,
                    self.files.clone().collect(collecting),
                    Transferred::Collected,
                ),
                AgentAction::Release(id) => {
                    self.releases.spawn(self.files.clone().release(id));
                }
                AgentAction::ReleaseAllBut(held) => {
                    for id in self.files.unreleased() {
                        if held.binary_search(&id).is_err() {
                            self.releases.spawn(self.files.clone().release(id));
                        }
                    }
                }
                AgentAction::Abandon(id) => {
                    if let Some(transfer) = self.transfers_by_attempt.remove(&id) {
                        transfer.abort();
                    }
                }
                AgentAction::Disconnect => {
                    if let Some(master) = &*self.master.borrow() {
                        master.close();
                    }
                }
                AgentAction::ReplaceKeeper => {
                    if let Some(keeper) = self.keeper.take() {
                        tracing::info!("the keeper of the earlier release has no task left, and is replaced");
                        keeper.close();
                    }
                }
                AgentAction::Kill(incarnation, id) => overdue.push(Tag::new(incarnation, id)),
                AgentAction::Exit => goes_on = false,
            }
        }
        self.kill(&overdue);
        goes_on
    }

    /// One search serves all attempts, since one for each would let the last outlive its lease.
    fn kill(&self, tags: &[Tag]) {
        /// A process may fork between being listed and being killed.
        const MAX_PASSES: usize = 10;
        if tags.is_empty() {
            return;
        }
        let mut killer = Killer::new(&self.folder, |tag| tags.contains(&tag));
        for _ in 0..MAX_PASSES {
            if killer.pass().is_ok_and(|found| found == 0) {
                break;
            }
        }
    }

    fn transfer<T: 'static>(
        &mut self,
        id: AttemptId,
        work: impl Future<Output = T> + Send + 'static,
        wrap: fn(T) -> Transferred,
    ) {
        self.transfers_by_attempt.insert(id, self.transfers.spawn(async move { (id, wrap(work.await)) }));
    }

    fn transferred(&mut self, task: task::Id, id: AttemptId, transferred: Transferred) {
        // A transfer may have ended just before it was abandoned.
        if self.transfers_by_attempt.get(&id).is_none_or(|current| current.id() != task) {
            return;
        }
        self.transfers_by_attempt.remove(&id);
        match transferred {
            Transferred::Staged(outcome) => self.core.staged(id, outcome),
            Transferred::Collected(outcome) => self.core.collected(id, outcome, clock::now()),
        }
    }

    fn upload(&mut self, upload @ Upload { id, offset, length, last }: Upload) {
        let read = || {
            let bytes = finback_files::read_range(&self.folder.log(id), offset, length)?;
            if bytes.len() as u64 == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
        };
        let bytes = read();
        let master = self.master.borrow().clone();
        self.uploads.spawn(async move {
            let reply = match (bytes, master) {
                (Err(error), _) => return (upload, Uploaded::Unreadable(error)),
                (_, None) => Err(CallError::Closed),
                (Ok(bytes), Some(master)) => {
                    master
                        .call(LogChunk { id, offset, last, bytes: bytes.into() }.encode(), CHUNK_DEADLINE)
                        .await
                }
            };
            let stored = reply
                .and_then(|reply| from_json(&reply).map_err(|error| CallError::Refused(error.to_string())));
            (upload, stored.map_or_else(Uploaded::Failed, Uploaded::Stored))
        });
    }

    fn uploaded(&mut self, upload: Upload, uploaded: Uploaded) {
        let now = clock::now();
        match uploaded {
            Uploaded::Stored(bytes) => self.core.uploaded(upload, Some(bytes), now),
            Uploaded::Failed(error) => {
                if let CallError::Refused(fault) = error
                    && fault != self.last_upload_fault
                {
                    tracing::warn!("logs wait on this worker, since the master takes none: {fault}");
                    self.last_upload_fault = fault;
                }
                self.core.uploaded(upload, None, now);
            }
            Uploaded::Unreadable(error) => {
                tracing::warn!("cannot read {}: {error}", self.folder.log(upload.id).display());
                self.core.abandon_log(upload, now);
            }
        }
    }

    /// Closes both links, and waits until what is queued on them has left.
    async fn part(self, mut events: mpsc::Receiver<Event>) {
        let mut open = [self.master.send_replace(None), self.keeper]
            .iter()
            .flatten()
            .inspect(|peer| peer.close())
            .count();
        let closing = async {
            self.releases.join_all().await;
            while open > 0
                && let Some(event) = events.recv().await
            {
                open -=
                    usize::from(matches!(event, Event::MasterClosed | Event::Keeper(KeeperEvent::Closed)));
            }
        };
        let _ = timeout(FAREWELL, closing).await;
    }
}

/// A link whose queue is full is dropped. Nothing is lost: every new link starts by telling all.
fn send(peer: &Option<Peer>, message: Message) {
    if let Some(peer) = peer
        && peer.try_notify(message).is_err()
    {
        peer.close();
    }
}
