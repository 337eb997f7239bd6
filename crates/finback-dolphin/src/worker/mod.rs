//! A worker for DolphinScheduler's masters. Its tasks belong to the same keeper as those of Finback's own worker.

mod core;
mod heartbeat;
mod logs;
mod masters;
mod record;
mod resends;
mod task;
mod workspace;

pub(crate) use self::core::ABANDONED;
pub use heartbeat::LoadLimits;
pub use task::{KIND, run as run_task};
pub use workspace::Rules;

use self::core::{Action, Core, Now, Registration};
use crate::messages::TaskId;
use crate::{Port, ZooKeeper};
use anyhow::Context;
use finback_core::time::Tick;
use finback_rpc::Peer;
use finback_worker::core::{Mode, ToKeeper};
use finback_worker::folder::Folder;
use finback_worker::keeper::Setup;
use finback_worker::keeper_link::{self, KeeperEvent};
use heartbeat::{Load, Membership};
use masters::{MasterEvent, Masters};
use record::{Record, Records};
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use workspace::Workspace;

/// A variable of the shell that wraps a task. It names the worker's `--env-file`, so that a bridge's tasks can read that.
pub(crate) const ENV_FILE_VARIABLE: &str = "FINBACK_ENV_FILE";

const EVENT_QUEUE: usize = 64;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// A worker that leaves waits this long for acknowledgements. Reports that lack one are sent again after its next
/// start.
const LAST_REPORTS_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Config {
    pub folder: PathBuf,
    pub port: Port,
    pub zookeeper: Option<ZooKeeper>,
    pub weight: u32,
    pub limits: LoadLimits,
    pub rules: Rules,
    pub setup: Setup,
}

enum Event {
    Keeper(KeeperEvent),
    Master(MasterEvent),
    /// ZooKeeper has answered a request that was sent at this time, in a session that lasts this long.
    Confirmed(Tick, Duration),
    Expired,
    /// The worker cannot serve this cluster, and must exit.
    Fatal(anyhow::Error),
}

impl From<KeeperEvent> for Event {
    fn from(event: KeeperEvent) -> Self {
        Self::Keeper(event)
    }
}

/// Feeds events to the [`Core`], and carries out its actions.
struct Driver {
    core: Core,
    workspace: Workspace,
    records: Records,
    keeper: Option<Peer>,
    masters: Masters,
    /// The connections on which kills are to be answered.
    kill_requesters: HashMap<TaskId, Peer>,
    membership: Option<Membership>,
    session: JoinSet<()>,
    lease: Option<Duration>,
}

/// Runs until it has shut down as `orders` told it to. Dropping the future leaves tasks running.
pub async fn run(config: Config, mut shutdown_requests: mpsc::Receiver<Mode>) -> anyhow::Result<()> {
    let Config { folder: path, port, zookeeper, weight, limits, rules, setup } = config;
    let unusable = || format!("cannot use the data folder {}", path.display());
    let folder = Folder::open(&path).with_context(unusable)?;
    let _lock = folder
        .try_lock("agent.lock")?
        .with_context(|| format!("another worker is using {}; give each its own --data", path.display()))?;
    let workspace = Workspace::open(folder.clone(), rules, setup.users.clone()).with_context(unusable)?;
    let records = workspace.records();
    let address = port.address.clone();
    let slots = setup.slots;
    let registration = if zookeeper.is_some() { Registration::Expired } else { Registration::Independent };
    let core = Core::new(
        address.clone(),
        slots as usize,
        registration,
        records.sweep().with_context(unusable)?,
        &workspace.now(),
    );

    let (sender, events) = mpsc::channel(EVENT_QUEUE);
    let (found, known) = watch::channel(Vec::new());
    let mut links = JoinSet::new();
    let load = watch::Sender::new(Load::default());
    let inbox = masters::Inbox::new(sender.clone(), workspace.logs());
    links.spawn(keeper_link::maintain(folder.clone(), setup, sender.clone()));
    links.spawn(port.serve(known, masters::processors(), inbox.clone()));
    links.spawn(sweep(records.clone()));
    tracing::info!(
        "DolphinScheduler worker is up at {address}, with {slots} slots and its data in {}",
        folder.root().display()
    );
    let membership = zookeeper.map(|zookeeper| Membership {
        zookeeper,
        address,
        slots,
        weight,
        limits,
        folder: folder.root().into(),
        load: load.subscribe(),
        masters: found,
        events: sender,
    });
    let masters = Masters::new(inbox);
    let session = JoinSet::new();
    let mut driver = Driver {
        core,
        workspace,
        records,
        keeper: None,
        masters,
        kill_requesters: HashMap::new(),
        membership,
        session,
        lease: None,
    };

    driver.run(events, &mut shutdown_requests, load).await
}

async fn sweep(records: Records) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let records = records.clone();
        let _ = tokio::task::spawn_blocking(move || records.sweep()).await;
    }
}

impl Driver {
    async fn run(
        &mut self,
        mut events: mpsc::Receiver<Event>,
        shutdown_requests: &mut mpsc::Receiver<Mode>,
        load: watch::Sender<Load>,
    ) -> anyhow::Result<()> {
        let mut is_leaving = false;
        let mut leave_at = None::<Tick>;
        loop {
            let now = self.workspace.now();
            self.act(&now);
            load.send_if_modified(|load| {
                let has_begun_to_leave = load.is_leaving != is_leaving;
                *load = Load { waiting: self.core.ready(now.tick), is_leaving };
                has_begun_to_leave
            });
            let (unfinished, unacknowledged) = self.core.outstanding();
            if is_leaving && unfinished == 0 {
                let deadline = *leave_at.get_or_insert(now.tick + LAST_REPORTS_TIMEOUT);
                if deadline <= now.tick || unacknowledged == 0 {
                    break;
                }
            }
            let wake_at = self.core.next_wake().into_iter().chain(leave_at).min();
            let pause = wake_at.map_or(Duration::MAX, |wake| wake.since(now.tick));
            tokio::select! {
                Some(event) = events.recv() => self.handle(event)?,
                Some(mode) = shutdown_requests.recv() => {
                    is_leaving = true;
                    self.shut_down(mode);
                }
                () = sleep(pause) => {}
            }
        }
        // The session in ZooKeeper ends when it finds the channel of the load closed.
        drop((load, events));
        let _ = tokio::time::timeout(LAST_REPORTS_TIMEOUT, self.session.join_next()).await;
        Ok(())
    }

    fn shut_down(&mut self, mode: Mode) {
        self.core.drain(&self.workspace.now());
        match (mode, self.core.outstanding().0) {
            (Mode::Working | Mode::Draining, running) => {
                tracing::info!("leaving once {running} tasks have ended; signal again to stop them");
            }
            (Mode::Stopping | Mode::Killing, _) => {
                self.core.stop(mode == Mode::Killing, &self.workspace.now());
            }
        }
    }

    fn handle(&mut self, event: Event) -> anyhow::Result<()> {
        let now = &self.workspace.now();
        match event {
            Event::Keeper(KeeperEvent::Connected(peer)) => self.keeper = Some(peer),
            Event::Keeper(KeeperEvent::Message(message)) => self.core.on_keeper(message, now),
            Event::Keeper(KeeperEvent::Closed) => self.core.keeper_detached(),
            Event::Keeper(KeeperEvent::Fatal(error)) => return Err(error),
            Event::Master(MasterEvent::Dispatch(dispatch)) => {
                let record = Record::new(dispatch, self.workspace.root());
                let earlier = self.records.get(record.id());
                self.core.dispatch(record, earlier, now);
            }
            Event::Master(MasterEvent::Kill(id, peer)) => {
                if self.core.kill(id, now) {
                    self.kill_requesters.insert(id, peer);
                }
            }
            Event::Master(MasterEvent::Redirect(id, master)) => self.core.redirect(id, master, now),
            Event::Master(MasterEvent::Ack(id, kind)) => self.core.acknowledged(id, kind, now),
            Event::Master(MasterEvent::Disconnected(master)) => self.core.disconnected_from(&master, now),
            Event::Confirmed(sent_at, lease) => {
                self.lease = Some(lease);
                self.core.confirmed(sent_at);
            }
            Event::Expired => self.core.session_expired(),
            Event::Fatal(error) => return Err(error),
        }
        Ok(())
    }

    fn act(&mut self, now: &Now) {
        self.core.tick(now);
        while let Some(action) = self.core.next_action() {
            if let Err(error) = self.perform(action, now) {
                tracing::warn!("cannot write to {}: {error}", self.workspace.root().display());
            }
        }
    }

    fn perform(&mut self, action: Action, now: &Now) -> std::io::Result<()> {
        match action {
            Action::Save(record) => self.records.save(&record)?,
            Action::Delete(id) => self.records.delete(id)?,
            Action::Publish(record) => self.workspace.publish_log(&record)?,
            Action::Finish(record, report, reason) => {
                self.workspace.finish(&record, report.as_deref(), reason)?;
            }
            Action::Start(record) => match self.workspace.prepare(&record, self.lease) {
                Ok(assignment) => self.tell_keeper(&ToKeeper::Start {
                    assignment,
                    start_by: now.tick + Duration::from_secs(3600),
                }),
                Err(error) => self.core.refuse(record.attempt, format!("{error:#}"), now),
            },
            Action::ToKeeper(message) => self.tell_keeper(&message),
            Action::ToMaster(master, message) => self.masters.send(master, message),
            Action::AnswerKill(killed) => {
                if let Some(peer) = &self.kill_requesters.remove(&killed.task_instance_id) {
                    masters::answer(peer, &killed);
                }
            }
            Action::Register => {
                self.session.abort_all();
                self.session.detach_all();
                if let Some(membership) = &self.membership {
                    self.session.spawn(membership.clone().hold());
                }
            }
        }
        Ok(())
    }

    fn tell_keeper(&self, message: &ToKeeper) {
        if let Some(keeper) = &self.keeper {
            keeper_link::send(keeper, message);
        }
    }
}
