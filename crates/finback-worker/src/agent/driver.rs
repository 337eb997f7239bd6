//! The agent's event loop. It feeds events to the state machine, and carries out the machine's actions.

use super::disk::LocalDisk;
use super::files::Files;
use super::log_times::RunningLogTimes;
use super::{JoinError, Reserves, host};
use crate::core::{Agent, AgentAction, Collected, Mode, Scanned, Staged, ToKeeper, Upload};
use crate::folder::Folder;
use crate::keeper_link::{self, KeeperEvent};
use crate::processes::{Killer, Tag};
use crate::{clock, containers};
use finback_core::AttemptId;
use finback_core::time::Tick;
use finback_protocol::{LogChunk, Notification, from_json};
use finback_rpc::{CallError, Message, Peer};
use finback_wire::{NotStarted, Refusal, ToWorker};
use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::task::{self, AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

pub(super) const EVENT_QUEUE: usize = 256;
/// This is long, since the last chunk of a large log waits for the master's sync. Heartbeats notice a dead connection.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(120);
/// Memory and disk are measured at most this often.
const MEASURE_INTERVAL: Duration = Duration::from_millis(100);
/// How long an exiting agent waits for its last messages to leave.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Event {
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

pub(super) struct Driver {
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
    checks: JoinSet<Vec<AttemptId>>,
    scans: JoinSet<Scanned>,
    uploads: JoinSet<(Upload, Uploaded)>,
    /// The last reason that the master gave for refusing a log. A repeat of it is not logged.
    last_upload_fault: String,
    log_times: RunningLogTimes,
}

impl Driver {
    pub fn new(
        core: Agent,
        folder: Folder,
        reserves: Reserves,
        master: watch::Sender<Option<Peer>>,
        files: Arc<Files>,
    ) -> Self {
        Self {
            core,
            folder,
            reserves,
            measured_at: None,
            keeper: None,
            master,
            files,
            transfers: JoinSet::new(),
            transfers_by_attempt: HashMap::new(),
            releases: JoinSet::new(),
            checks: JoinSet::new(),
            scans: JoinSet::new(),
            uploads: JoinSet::new(),
            last_upload_fault: String::new(),
            log_times: RunningLogTimes::default(),
        }
    }

    pub async fn serve(
        mut self,
        mut events: mpsc::Receiver<Event>,
        mut shutdown_requests: mpsc::Receiver<Mode>,
    ) -> anyhow::Result<()> {
        let mut alarm = pin!(sleep(Duration::MAX));
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = events.recv_many(&mut batch, EVENT_QUEUE) => {}
                Some(Ok((upload, outcome))) = self.uploads.join_next() => self.uploaded(upload, outcome),
                Some(joined) = self.transfers.join_next_with_id() => {
                    if let Ok((task, (id, transferred))) = joined {
                        self.transferred(task, id, transferred);
                    }
                }
                Some(_) = self.releases.join_next() => {}
                Some(Ok(found)) = self.checks.join_next() => self.core.checked(found, clock::now()),
                Some(Ok(scanned)) = self.scans.join_next() => self.core.scanned(scanned, clock::now()),
                Some(mode) = shutdown_requests.recv() => self.shut_down(mode),
                () = &mut alarm => alarm.set(sleep(Duration::MAX)),
            }
            let now = clock::now();
            self.measure(now);
            for event in batch.drain(..) {
                self.handle(event, now)?;
            }
            if !self.act(now) {
                self.close(events).await;
                return Ok(());
            }
            // An alarm that rings too early is harmless, so it is only ever reset to an earlier time.
            let wake = self.core.next_wake().map(|wake| Instant::now() + wake.since(now));
            if let Some(wake) = wake.filter(|&wake| wake + Duration::from_millis(1) < alarm.deadline()) {
                alarm.as_mut().reset(wake);
            }
        }
    }

    fn measure(&mut self, now: Tick) {
        if self.measured_at.is_none_or(|at| now.since(at) > MEASURE_INTERVAL) {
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
            Event::Keeper(KeeperEvent::Message(message)) => {
                if let Some(times) = self.log_times.on_keeper(&message) {
                    send(&self.master.borrow(), times);
                }
                self.core.on_keeper(message, now);
            }
            Event::Keeper(KeeperEvent::Closed) => {
                self.core.keeper_detached();
                self.keeper = None;
            }
            Event::MasterConnected(peer) => {
                // Actions that were meant for the previous connection must not reach this one, so they are carried out
                // first.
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
                    for times in self.log_times.all() {
                        send(&self.master.borrow(), times);
                    }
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

    /// Carries out the state machine's actions. Returns false when the worker is to exit.
    fn act(&mut self, now: Tick) -> bool {
        self.core.tick(now);
        let mut overdue = Vec::new();
        let mut keeps_running = true;
        while keeps_running && let Some(action) = self.core.next_action() {
            match action {
                AgentAction::ToMaster(message) => send(&self.master.borrow(), message.encode()),
                AgentAction::ToKeeper(mut message) => {
                    // The list of inputs may be long, and the keeper only needs to know whether it is empty.
                    if let ToKeeper::Start { assignment, .. } = &mut message {
                        assignment.inputs = assignment.inputs.iter().take(1).cloned().collect();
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
                AgentAction::Check(awaited) => {
                    let files = self.files.clone();
                    self.checks.spawn_blocking(move || files.arrived(&awaited));
                }
                AgentAction::Scan(scan) => {
                    let disk = LocalDisk { users: self.files.users() };
                    self.scans.spawn_blocking(move || scan.run(&disk));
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
                AgentAction::Exit => keeps_running = false,
            }
        }
        self.kill(&overdue);
        keeps_running
    }

    /// Kills the processes of these attempts. One search serves them all, since a search for each would let the last
    /// outlive its lease.
    fn kill(&self, tags: &[Tag]) {
        /// Several passes are needed, since a process may fork between being listed and being killed.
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
        let (folder, tags) = (self.folder.clone(), tags.to_vec());
        task::spawn_blocking(move || containers::remove_recorded(&folder, |tag| tags.contains(&tag)));
    }

    fn transfer<T: 'static>(
        &mut self,
        id: AttemptId,
        work: impl Future<Output = T> + Send + 'static,
        wrap: fn(T) -> Transferred,
    ) {
        let handle = self.transfers.spawn(async move { (id, wrap(work.await)) });
        self.transfers_by_attempt.insert(id, handle);
    }

    fn transferred(&mut self, task: task::Id, id: AttemptId, transferred: Transferred) {
        // A transfer may have ended just before it was abandoned. Its result is then ignored.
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
                        .call(LogChunk { id, offset, last, bytes: bytes.into() }.encode(), CHUNK_TIMEOUT)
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

    /// Closes the connections to the master and the keeper, and waits until what is queued on them has left.
    async fn close(self, mut events: mpsc::Receiver<Event>) {
        let master = self.master.send_replace(None);
        let mut open = 0;
        for peer in [master, self.keeper].into_iter().flatten() {
            peer.close();
            open += 1;
        }
        let closing = async {
            self.releases.join_all().await;
            while open > 0
                && let Some(event) = events.recv().await
            {
                if let Event::MasterClosed | Event::Keeper(KeeperEvent::Closed) = event {
                    open -= 1;
                }
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }
}

/// Closes the connection if its queue is full. Nothing is lost, since every new connection starts with the whole state.
fn send(peer: &Option<Peer>, message: Message) {
    if let Some(peer) = peer
        && peer.try_notify(message).is_err()
    {
        peer.close();
    }
}
