//! The agent's state machine. Each submodule owns one part of the state, and [`Agent`] passes events between them.

mod attempts;
mod held;
mod inboxes;
mod keeper_status;
mod leases;
mod scan;
mod session;
mod shutdown;
mod staging;
mod turns;
mod uploads;
mod watches;

pub use held::{Collected, Collecting};
pub use scan::{Disk, Scan, Scanned};
pub use staging::{Staged, Staging};
pub use uploads::Upload;
pub use watches::AwaitedFile;

use super::{Attached, ToAgent, ToKeeper};
use finback_core::time::Tick;
use finback_core::{AttemptId, Incarnation};
use finback_wire::{Heartbeat, Load, Profile, Register, ToMaster, ToWorker};
use held::HeldAttempt;
use inboxes::Inboxes;
use keeper_status::KeeperStatus;
use leases::Leases;
use session::Session;
use staging::StagingQueue;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use uploads::Uploads;
use watches::Watches;

/// How far along the worker is in shutting down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Working,
    /// Take no more work, and leave when the running tasks have ended.
    Draining,
    /// Stop the tasks, giving each its `kill_grace`.
    Stopping,
    /// Kill the tasks now.
    Killing,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub load: Load,
    /// Why the worker can take no work now.
    pub unfit: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum AgentAction {
    ToMaster(ToMaster),
    ToKeeper(ToKeeper),
    /// Send a chunk of a log, and answer with [`Agent::uploaded`].
    Upload(Upload),
    /// Prepare an attempt's folder, and answer with [`Agent::staged`].
    Stage(Staging),
    /// Take the artifacts from an attempt's folder, and answer with [`Agent::collected`].
    Collect(Collecting),
    /// Give up the attempt's `Stage` or `Collect`.
    Abandon(AttemptId),
    /// The attempt has no more use for its folder. Only its leftovers are to be kept.
    Release(AttemptId),
    /// Release every attempt but these, which are sorted. The others were lost with an earlier agent or keeper.
    ReleaseAllBut(Vec<AttemptId>),
    /// See which of these files have arrived, and answer with [`Agent::checked`].
    Check(Vec<Arc<AwaitedFile>>),
    /// Run the scan, and answer with [`Agent::scanned`].
    Scan(Scan),
    /// Close the connection to the master, and dial again.
    Disconnect,
    /// Disconnect from the keeper, which is idle and so exits, and start another.
    ReplaceKeeper,
    /// Kill the attempt's processes, since its lease is ending and the keeper has not reported its end.
    Kill(Incarnation, AttemptId),
    Exit,
}

/// The worker's side of the conversation with the master. All that it knows of attempts, it can learn again
/// from the keeper.
pub struct Agent {
    profile: Profile,
    health: Health,
    mode: Mode,
    session: Session,
    keeper: KeeperStatus,
    leases: Leases,
    held: BTreeMap<AttemptId, HeldAttempt>,
    /// Holds back those of `held` that the keeper has not been given yet.
    staging: StagingQueue,
    uploads: Uploads,
    watches: Watches,
    inboxes: Inboxes,
    /// The reports that wait for their log, each with the time at which it is sent anyway.
    awaiting_log: BTreeMap<AttemptId, Tick>,
    /// When a worker that is stopping exits, even if the master has not taken its last reports.
    give_up_at: Option<Tick>,
    actions: VecDeque<AgentAction>,
}

impl Agent {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            health: Health::default(),
            mode: Mode::Working,
            session: Session::default(),
            keeper: KeeperStatus::NeverAttached,
            leases: Leases::default(),
            held: BTreeMap::new(),
            staging: StagingQueue::default(),
            uploads: Uploads::default(),
            watches: Watches::default(),
            inboxes: Inboxes::default(),
            awaiting_log: BTreeMap::new(),
            give_up_at: None,
            actions: VecDeque::new(),
        }
    }

    pub fn set_health(&mut self, health: Health) {
        self.health = health;
    }

    /// A connection is open, and the master has let the worker in.
    pub fn connected(&mut self, now: Tick) {
        self.session.connected();
        self.register(now);
    }

    pub fn disconnected(&mut self) {
        self.session.disconnected();
        self.awaiting_log.clear();
        self.watches.clear();
        self.inboxes.clear();
        // The keeper never got these, so the master may give them up or give them to another worker.
        for id in self.staging.take_all() {
            self.held.remove(&id);
            self.actions.push_back(AgentAction::Abandon(id));
            self.actions.push_back(AgentAction::Release(id));
        }
        // By the next connection, the master may have deleted artifacts that no report had claimed.
        for (&id, held) in &mut self.held {
            let was_under_way = held.reset_collection();
            if was_under_way {
                self.actions.push_back(AgentAction::Abandon(id));
            }
        }
    }

    /// Also drops the master, since the next keeper may hold other attempts and only a new registration can say so.
    pub fn keeper_detached(&mut self) {
        self.keeper.detach();
        if self.session.has_sent_registration() {
            self.disconnect();
        }
    }

    pub fn on_keeper(&mut self, message: ToAgent, now: Tick) {
        match message {
            ToAgent::Attached(attached) => self.attach(attached, now),
            ToAgent::Renewed => self.keeper.renewal_answered(),
            ToAgent::Spooled { id, bytes, .. } => self.uploads.spooled(id, bytes, false),
            ToAgent::Started { id, at } => {
                self.held.entry(id).or_default().started(at);
                self.update_master(id, now);
            }
            ToAgent::Ended(ended) => {
                let id = ended.report.id;
                self.leases.end(id);
                self.uploads.spooled(id, ended.report.spooled_bytes(), true);
                self.held.entry(id).or_default().ended(ended);
                self.update_master(id, now);
                self.stage_next(id.run);
            }
        }
    }

    pub fn on_master(&mut self, message: ToWorker, now: Tick) {
        match message {
            ToWorker::Registered(timing) => {
                let Some(sent_at) = self.session.registration_answered(timing, now) else { return };
                self.renew_leases(sent_at, now);
                self.uploads.reconnected();
                for id in self.held.keys().copied().collect::<Vec<_>>() {
                    self.update_master(id, now);
                }
            }
            // The message is left over from a connection that was given up. The next registration makes up for it.
            _ if !self.session.is_registered() => {}
            ToWorker::HeartbeatReply(number) => {
                if let Some(sent_at) = self.session.heartbeat_answered(number, now) {
                    self.renew_leases(sent_at, now);
                }
            }
            ToWorker::Dispatch(assignment) => self.accept(assignment),
            ToWorker::Kill(id) => {
                self.stop_transfer(id, now);
                self.tell_keeper(ToKeeper::Kill(id));
            }
            ToWorker::RunningAck(id) => {
                if let Some(held) = self.held.get_mut(&id) {
                    held.acknowledge_start();
                }
            }
            ToWorker::ReportAck(id) => self.acknowledge_report(id),
            ToWorker::Watch(orders) => self.inboxes.watch(orders, now),
            ToWorker::Unwatch(ids) => self.inboxes.unwatch(&ids),
            ToWorker::ArrivalsAck(id) => self.inboxes.acknowledge(id),
            // The driver deals with a refusal.
            ToWorker::Refused(_) => {}
        }
    }

    pub fn checked(&mut self, found: Vec<AttemptId>, now: Tick) {
        for id in self.watches.end_check(found, now) {
            self.tell_master(ToMaster::LookAgain(id));
        }
    }

    pub fn scanned(&mut self, scanned: Scanned, now: Tick) {
        self.inboxes.end_scan(scanned, now);
    }

    /// `stored` is how much of the log the master now has, or `None` if the chunk failed.
    pub fn uploaded(&mut self, upload: Upload, stored: Option<u64>, now: Tick) {
        self.uploads.finished(upload, stored, now);
        if !self.uploads.is_pending(upload.id) && self.awaiting_log.remove(&upload.id).is_some() {
            self.send_report(upload.id, now);
        }
        self.forget_if_done(upload.id);
    }

    /// The log file cannot be read, so the attempt must end without the rest of it.
    pub fn abandon_log(&mut self, upload: Upload, now: Tick) {
        self.uploads.retain(|other| other != upload.id);
        self.uploaded(upload, None, now);
    }

    /// Does what is due. The driver must call this after every batch of events.
    pub fn tick(&mut self, now: Tick) {
        self.kill_overdue(now);
        if self.session.has_timed_out(now) {
            self.disconnect();
        }
        if self.session.is_registered() {
            self.send_what_is_due(now);
        }
        for id in self.watches.give_up_if_hanging(now) {
            self.tell_master(ToMaster::LookAgain(id));
        }
        self.actions.extend(self.watches.begin_check(now).map(AgentAction::Check));
        self.actions.extend(self.inboxes.begin_scans(now).into_iter().map(AgentAction::Scan));
        while let Some(arrivals) = self.inboxes.next_arrivals() {
            self.tell_master(ToMaster::Arrivals(arrivals));
        }
        let has_idle_old_keeper =
            self.keeper.is_attached() && self.profile.needs_upgrade() && self.held.is_empty();
        if has_idle_old_keeper && self.mode == Mode::Working {
            self.actions.push_back(AgentAction::ReplaceKeeper);
            self.keeper_detached();
        }
        self.leave_if_done(now);
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let mut next_upload = None;
        let mut next_report = None;
        if self.session.is_registered() {
            next_upload = self.uploads.next_wake();
            next_report = self.awaiting_log.values().min().copied();
        }
        let wakes = [
            self.session.next_wake(),
            self.leases.next_wake(),
            next_upload,
            next_report,
            self.watches.next_wake(),
            self.inboxes.next_wake(),
            self.give_up_at,
        ];
        wakes.into_iter().flatten().min()
    }

    pub fn next_action(&mut self) -> Option<AgentAction> {
        self.actions.pop_front()
    }

    /// How many attempts have not ended, and how many have but are not yet stored by the master.
    pub fn outstanding(&self) -> (usize, usize) {
        let unfinished = self.held.values().filter(|held| !held.has_ended()).count();
        (unfinished, self.held.len() - unfinished)
    }

    /// Replaces all that the agent knew of attempts with what the keeper says.
    fn attach(&mut self, Attached { incarnation, buried, renewed_at, held, protocol }: Attached, now: Tick) {
        self.profile.protocol = protocol.min(finback_wire::PROTOCOL);
        self.keeper = KeeperStatus::Attached { incarnation, buried, silent_since: None };
        self.leases = Leases::recovered(renewed_at, &held);
        self.held = held.into_iter().map(|(id, _)| (id, HeldAttempt::recovered())).collect();
        self.staging.recover_turns(self.held.keys().copied());
        self.uploads.retain(|id| self.held.contains_key(&id));
        self.actions.push_back(AgentAction::ReleaseAllBut(self.held.keys().copied().collect()));
        self.tell_keeper_the_mode();
        self.register(now);
    }

    /// Registers with the master, once the agent has both a connection and a keeper.
    fn register(&mut self, now: Tick) {
        let KeeperStatus::Attached { incarnation, buried, .. } = &self.keeper else { return };
        if !self.session.needs_registration() {
            return;
        }
        let number = self.session.begin_registration(now);
        let register = Register {
            profile: self.profile.clone(),
            incarnation: *incarnation,
            buried: buried.clone(),
            held: self.held.iter().filter(|(_, held)| !held.is_acknowledged()).map(|(&id, _)| id).collect(),
            heartbeat: self.heartbeat(number, now),
        };
        self.tell_master(ToMaster::Register(Box::new(register)));
    }

    fn disconnect(&mut self) {
        self.disconnected();
        self.actions.push_back(AgentAction::Disconnect);
    }

    fn send_what_is_due(&mut self, now: Tick) {
        if let Some(number) = self.session.take_due_heartbeat(now) {
            self.tell_master(ToMaster::Heartbeat(self.heartbeat(number, now)));
        }
        let overdue: Vec<_> = self.awaiting_log.extract_if(.., |_, until| *until <= now).collect();
        for (id, _) in overdue {
            self.send_report(id, now);
        }
        while let Some(upload) = self.uploads.next(now) {
            self.actions.push_back(AgentAction::Upload(upload));
        }
    }

    fn heartbeat(&self, number: u64, now: Tick) -> Heartbeat {
        let unfit = if self.keeper.is_stuck(self.session.timing().unreachable_after, now) {
            Some("its keeper process does not answer".into())
        } else {
            self.health.unfit.clone()
        };
        Heartbeat { number, load: self.health.load, draining: self.mode != Mode::Working, unfit }
    }

    fn renew_leases(&mut self, sent_at: Tick, now: Tick) {
        // A lease that has run out is not renewed, since the master may have started the retry already.
        self.kill_overdue(now);
        self.leases.renew(sent_at);
        self.keeper.renewal_sent(now);
        self.tell_keeper(ToKeeper::Renew(sent_at));
    }

    fn kill_overdue(&mut self, now: Tick) {
        let Some(incarnation) = self.keeper.incarnation() else { return };
        for id in self.leases.take_overdue(now) {
            self.actions.push_back(AgentAction::Kill(incarnation, id));
        }
    }

    fn tell_master(&mut self, message: ToMaster) {
        self.actions.push_back(AgentAction::ToMaster(message));
    }

    fn tell_keeper(&mut self, message: ToKeeper) {
        self.actions.push_back(AgentAction::ToKeeper(message));
    }
}
