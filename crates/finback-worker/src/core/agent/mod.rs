//! The agent's state machine. Each submodule owns one part of the state, and [`Agent`] passes events between them.

mod held;
mod inboxes;
mod keeper_status;
mod leases;
mod scan;
mod session;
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
use finback_core::{AttemptId, Incarnation, RunId};
use finback_wire::{Assignment, Heartbeat, Load, NotStarted, Profile, Register, Running, ToMaster, ToWorker};
use held::{HeldAttempt, NextStep};
use inboxes::Inboxes;
use keeper_status::KeeperStatus;
use leases::Leases;
use session::Session;
use staging::{StagingQueue, attempts_of, needs_staging};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use uploads::Uploads;
use watches::Watches;

/// A report waits this long for its log, so that a finished task's log is normally whole. On a slow connection,
/// the rest of a long log follows the report.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);
/// A worker that was told to stop its tasks waits this long for the master to take their reports.
const LAST_REPORTS_TIMEOUT: Duration = Duration::from_secs(5);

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

    pub fn shut_down(&mut self, mode: Mode, now: Tick) {
        self.mode = self.mode.max(mode);
        self.tell_keeper_the_mode();
        for id in self.staging.ids() {
            self.stop_transfer(id, now);
        }
        self.session.make_heartbeat_due(now);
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
            ToAgent::Spooled { id, bytes } => self.uploads.spooled(id, bytes, false),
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

    pub fn staged(&mut self, id: AttemptId, outcome: Result<Staged, NotStarted>) {
        match outcome {
            Ok(Staged::MustBeAlone) => self.staging.defer(id),
            Ok(Staged::Ready(folder)) => {
                if let Some((assignment, wait_note)) = self.staging.finish(id, folder) {
                    self.held.entry(id).or_default().wait_note = wait_note;
                    self.hand_to_keeper(assignment);
                }
            }
            Err(why) => {
                if self.staging.remove(id) {
                    self.tell_keeper(ToKeeper::Refuse(id, why));
                }
            }
        }
        self.stage_next(id.run);
    }

    pub fn collected(&mut self, id: AttemptId, collected: Collected, now: Tick) {
        if let Some(held) = self.held.get_mut(&id)
            && held.finish_collection(collected)
        {
            self.update_master(id, now);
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

    fn accept(&mut self, assignment: Box<Assignment>) {
        let id = assignment.id;
        if self.held.contains_key(&id) {
            return;
        }
        self.held.insert(id, HeldAttempt::new(&assignment));
        let must_queue = needs_staging(&assignment) || self.staging.has_any_of(id.run);
        // During a shutdown nothing is staged, since the keeper gives every new attempt back.
        if !must_queue || self.mode != Mode::Working {
            return self.hand_to_keeper(assignment);
        }
        match self.staging.push(assignment) {
            Some(staging) => self.actions.push_back(AgentAction::Stage(staging)),
            None => self.stage_next(id.run),
        }
    }

    /// Lets as many queued attempts into the run's shared folder as may enter it now.
    fn stage_next(&mut self, run: RunId) {
        if self.mode != Mode::Working || !self.staging.has_any_of(run) {
            return;
        }
        while let Some(assignment) = self.staging.pop_without_files(run) {
            self.hand_to_keeper(assignment);
        }
        let mut others = self.held.range(attempts_of(run));
        let is_alone = others.all(|(&id, held)| held.is_done_with_folder() || self.staging.contains(id));
        if let Some(staging) = self.staging.begin_next(run, is_alone) {
            self.actions.push_back(AgentAction::Stage(staging));
        }
    }

    /// Stops bringing the attempt's inputs, or taking its artifacts to the master.
    fn stop_transfer(&mut self, id: AttemptId, now: Tick) {
        if self.staging.contains(id) {
            self.actions.push_back(AgentAction::Abandon(id));
            self.staged(id, Err(NotStarted::GivenBack));
        } else if let Some(held) = self.held.get_mut(&id)
            && held.cancel_artifact_upload()
        {
            self.actions.push_back(AgentAction::Abandon(id));
            self.update_master(id, now);
        }
    }

    fn hand_to_keeper(&mut self, assignment: Box<Assignment>) {
        if let Some(lease) = assignment.lease {
            self.leases.begin(assignment.id, lease);
        }
        let start_by = self.leases.start_deadline(assignment.lease, self.session.timing().unreachable_after);
        self.tell_keeper(ToKeeper::Start { assignment, start_by });
    }

    /// Takes the next step towards telling the master what it has not acknowledged of the attempt.
    fn update_master(&mut self, id: AttemptId, now: Tick) {
        if !self.session.is_registered() {
            return;
        }
        let Some(held) = self.held.get_mut(&id) else { return };
        match held.take_next_step() {
            NextStep::Nothing => {}
            NextStep::SendRunning { started_at } => {
                self.tell_master(ToMaster::Running(Running { id, started_ago: now.since(started_at) }));
            }
            NextStep::Collect(collecting) => self.actions.push_back(AgentAction::Collect(collecting)),
            NextStep::SendReport if self.uploads.is_pending(id) => {
                self.awaiting_log.insert(id, now + LOG_TIMEOUT);
            }
            NextStep::SendReport => self.send_report(id, now),
        }
    }

    fn send_report(&mut self, id: AttemptId, now: Tick) {
        if let Some(held) = self.held.get(&id)
            && let Some(mut report) = held.report(now)
        {
            report.is_watching = held.awaited_file(&report).is_some_and(|file| self.watches.add(file, now));
            self.tell_master(ToMaster::Report(Box::new(report)));
        }
    }

    fn acknowledge_report(&mut self, id: AttemptId) {
        if let Some(held) = self.held.get_mut(&id)
            && held.acknowledge_report()
        {
            if held.has_files() {
                self.actions.push_back(AgentAction::Release(id));
            }
            self.staging.end_turn(id);
            self.stage_next(id.run);
        }
        self.forget_if_done(id);
    }

    fn forget_if_done(&mut self, id: AttemptId) {
        if self.held.get(&id).is_some_and(HeldAttempt::is_acknowledged) && !self.uploads.is_pending(id) {
            self.held.remove(&id);
            self.tell_keeper(ToKeeper::Forget(id));
        }
    }

    fn tell_keeper_the_mode(&mut self) {
        match self.mode {
            Mode::Working => {}
            Mode::Draining => self.tell_keeper(ToKeeper::Drain),
            Mode::Stopping => self.tell_keeper(ToKeeper::StopAll { force: false }),
            Mode::Killing => self.tell_keeper(ToKeeper::StopAll { force: true }),
        }
    }

    fn leave_if_done(&mut self, now: Tick) {
        if self.mode == Mode::Working {
            return;
        }
        // After a keeper has detached, the next one may hold attempts that the agent does not know of.
        let holds_nothing = self.held.is_empty() && !matches!(self.keeper, KeeperStatus::Detached(_));
        if holds_nothing {
            if self.session.has_sent_registration() {
                self.tell_master(ToMaster::Leave);
            }
            return self.exit();
        }
        let waits_without_limit = match self.mode {
            Mode::Working | Mode::Draining => true,
            Mode::Stopping => !self.held.values().all(HeldAttempt::has_ended),
            Mode::Killing => false,
        };
        if waits_without_limit {
            self.give_up_at = None;
            return;
        }
        let give_up_at = *self.give_up_at.get_or_insert(now + LAST_REPORTS_TIMEOUT);
        if give_up_at <= now {
            self.exit();
        }
    }

    fn exit(&mut self) {
        self.disconnected();
        self.actions.push_back(AgentAction::Exit);
    }

    fn tell_master(&mut self, message: ToMaster) {
        self.actions.push_back(AgentAction::ToMaster(message));
    }

    fn tell_keeper(&mut self, message: ToKeeper) {
        self.actions.push_back(AgentAction::ToKeeper(message));
    }
}
