use super::fence::Fence;
use super::staging::{Collected, Collecting, Staged, Staging, StagingQueue, attempts_of, needs_staging};
use super::turns::Turns;
use super::uploads::{Upload, Uploads};
use super::{Attached, Ended, ToAgent, ToKeeper};
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit, Incarnation, RunId};
use finback_wire::{
    Assignment, Heartbeat, Load, NotStarted, Outcome, Profile, Register, Report, Running, Timing, ToMaster,
    ToWorker, Workspace,
};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// A report waits this long for its log, so that a finished task's log is normally whole. A long backlog on a
/// slow link follows the report.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);
/// A worker that was told to stop its tasks waits this long for the master to take their reports.
const LAST_REPORTS_TIMEOUT: Duration = Duration::from_secs(5);

/// How far along the worker is in shutting down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Working,
    /// Take no more work, and leave when the rest is done.
    Draining,
    /// Stop the tasks, with their grace.
    Stopping,
    /// Stop the tasks now.
    Killing,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub load: Load,
    pub unfit: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum AgentAction {
    ToMaster(ToMaster),
    ToKeeper(ToKeeper),
    /// Answered by [`Agent::uploaded`].
    Upload(Upload),
    /// Answered by [`Agent::staged`].
    Stage(Staging),
    /// Answered by [`Agent::collected`].
    Collect(Collecting),
    /// Give up the attempt's `Stage` or `Collect`.
    Abandon(AttemptId),
    /// The attempt has no more use for its folder. Only what it left there is to be kept.
    Release(AttemptId),
    /// Release every attempt but these, which are sorted. An earlier agent or keeper died with the others.
    ReleaseAllBut(Vec<AttemptId>),
    /// Close the connection to the master, and dial again.
    Disconnect,
    /// Let go of the keeper, which is idle and so exits, and start another.
    ReplaceKeeper,
    /// Kill the attempt's processes, since its lease is ending and the keeper has not.
    Kill(Incarnation, AttemptId),
    Exit,
}

#[derive(Default)]
enum Collection {
    #[default]
    NotBegun,
    UnderWay,
    Done(Box<Collected>),
}

#[derive(Clone, Copy)]
enum LinkState {
    Down,
    /// Connected, but with no keeper to say what the worker holds.
    Waiting,
    Registering {
        sent_at: Tick,
    },
    Up {
        last_answer: Tick,
        next_beat: Tick,
    },
}

#[derive(Default)]
struct Held {
    /// Set until the master has stored the start.
    started_at: Option<Tick>,
    ended: Option<Box<Ended>>,
    /// The master has stored the report.
    acknowledged: bool,
    /// Its folder must be looked at before it is reported, and released afterwards.
    needs_collecting: bool,
    collection: Collection,
    /// It was told to stop before its artifacts were stored.
    is_cancelled: bool,
    /// Says why it waited before it started.
    note: Option<String>,
}

impl Held {
    /// Whether it has no more use for a shared folder. Until its report is stored, it may have to be packed again.
    fn is_done(&self) -> bool {
        self.acknowledged || self.ended.as_ref().is_some_and(|ended| ended.artifacts.is_empty())
    }
}

/// The worker's side of the conversation with the master. All that it knows of attempts, it can learn again
/// from the keeper.
pub struct Agent {
    profile: Profile,
    health: Health,
    mode: Mode,
    link: LinkState,
    timing: Timing,
    /// The latest keeper, even while it is not attached.
    incarnation: Option<Incarnation>,
    buried: Vec<Incarnation>,
    keeper_attached: bool,
    keeper_silent_since: Option<Tick>,
    renewed_at: Tick,
    beats_sent: u64,
    unanswered_beats: BTreeMap<u64, Tick>,
    held: BTreeMap<AttemptId, Held>,
    /// Of `held`, those that the keeper has not been given yet.
    staging: StagingQueue,
    turns: Turns,
    leases: BTreeMap<AttemptId, Duration>,
    /// Reports that wait for their log, and until when.
    awaiting_log: BTreeMap<AttemptId, Tick>,
    uploads: Uploads,
    give_up_at: Option<Tick>,
    actions: VecDeque<AgentAction>,
}

impl Agent {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            health: Health::default(),
            mode: Mode::Working,
            link: LinkState::Down,
            timing: Timing::default(),
            incarnation: None,
            buried: Vec::new(),
            keeper_attached: false,
            keeper_silent_since: None,
            renewed_at: Tick::default(),
            beats_sent: 0,
            unanswered_beats: BTreeMap::new(),
            held: BTreeMap::new(),
            staging: StagingQueue::default(),
            turns: Turns::default(),
            leases: BTreeMap::new(),
            awaiting_log: BTreeMap::new(),
            uploads: Uploads::default(),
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
        if let LinkState::Up { next_beat, .. } = &mut self.link {
            *next_beat = now;
        }
    }

    /// A connection is open, and the master has let the worker in.
    pub fn connected(&mut self, now: Tick) {
        self.link = LinkState::Waiting;
        self.register(now);
    }

    pub fn disconnected(&mut self) {
        self.link = LinkState::Down;
        self.unanswered_beats.clear();
        self.awaiting_log.clear();
        // To the master these never arrived, so it may give them up, or to another worker.
        for id in std::mem::take(&mut self.staging).ids() {
            self.held.remove(&id);
            self.actions.push_back(AgentAction::Abandon(id));
            self.actions.push_back(AgentAction::Release(id));
        }
        // By the next connection, the master may have deleted artifacts that no report had claimed.
        for (&id, held) in &mut self.held {
            if let Collection::UnderWay = std::mem::take(&mut held.collection) {
                self.actions.push_back(AgentAction::Abandon(id));
            }
        }
    }

    /// The next keeper may hold other attempts, and only a new registration can say so.
    pub fn keeper_detached(&mut self) {
        self.keeper_attached = false;
        if matches!(self.link, LinkState::Registering { .. } | LinkState::Up { .. }) {
            self.disconnect();
        }
    }

    pub fn on_keeper(&mut self, message: ToAgent, now: Tick) {
        match message {
            ToAgent::Attached(attached) => self.attach(attached, now),
            ToAgent::Renewed => self.keeper_silent_since = None,
            ToAgent::Spooled { id, bytes } => self.uploads.spooled(id, bytes, false),
            ToAgent::Started { id, at } => {
                self.held.entry(id).or_default().started_at = Some(at);
                self.send_news(id, now);
            }
            ToAgent::Ended(ended) => {
                let id = ended.report.id;
                self.leases.remove(&id);
                self.uploads.spooled(id, ended.report.spooled_bytes(), true);
                self.held.entry(id).or_default().ended = Some(ended);
                self.send_news(id, now);
                self.stage_next(id.run);
            }
        }
    }

    pub fn on_master(&mut self, message: ToWorker, now: Tick) {
        match (self.link, message) {
            (LinkState::Registering { sent_at }, ToWorker::Registered(timing)) => {
                self.timing = timing;
                self.link = LinkState::Up { last_answer: now, next_beat: sent_at + timing.heartbeat };
                self.renew(sent_at, now);
                self.uploads.reconnected();
                for id in self.held.keys().copied().collect::<Vec<_>>() {
                    self.send_news(id, now);
                }
            }
            (LinkState::Up { next_beat, .. }, ToWorker::HeartbeatReply(number)) => {
                if let Some(sent_at) = self.unanswered_beats.remove(&number) {
                    self.link = LinkState::Up { last_answer: now, next_beat };
                    self.renew(sent_at, now);
                }
            }
            (LinkState::Up { .. }, ToWorker::Dispatch(assignment)) => self.accept(assignment),
            (LinkState::Up { .. }, ToWorker::Kill(id)) => {
                self.stop_transfer(id, now);
                self.actions.push_back(AgentAction::ToKeeper(ToKeeper::Kill(id)));
            }
            (LinkState::Up { .. }, ToWorker::RunningAck(id)) => {
                if let Some(held) = self.held.get_mut(&id) {
                    held.started_at = None;
                }
            }
            (LinkState::Up { .. }, ToWorker::ReportAck(id)) => self.acknowledge(id),
            // What is left of a connection that was given up. The next registration makes up for it.
            _ => {}
        }
    }

    pub fn staged(&mut self, id: AttemptId, outcome: Result<Staged, NotStarted>) {
        match outcome {
            Ok(Staged::MustBeAlone) => self.staging.defer(id),
            Ok(Staged::Ready(folder)) => {
                if let Some((assignment, note)) = self.staging.finish(id, folder, &mut self.turns) {
                    self.held.entry(id).or_default().note = note;
                    self.hand_to_keeper(assignment);
                }
            }
            Err(why) => {
                if self.staging.remove(id) {
                    self.actions.push_back(AgentAction::ToKeeper(ToKeeper::Refuse(id, why)));
                }
            }
        }
        self.stage_next(id.run);
    }

    pub fn collected(&mut self, id: AttemptId, collected: Collected, now: Tick) {
        if let Some(held) =
            self.held.get_mut(&id).filter(|held| matches!(held.collection, Collection::UnderWay))
        {
            held.collection = Collection::Done(Box::new(collected));
            self.send_news(id, now);
        }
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

    /// Follows every batch of events.
    pub fn tick(&mut self, now: Tick) {
        self.kill_overdue(now);
        if self.answer_due().is_some_and(|due| due <= now) {
            self.disconnect();
        }
        if let LinkState::Up { last_answer, next_beat } = self.link {
            if next_beat <= now {
                self.link = LinkState::Up { last_answer, next_beat: now + self.timing.heartbeat };
                let heartbeat = self.heartbeat(now);
                self.unanswered_beats.insert(heartbeat.number, now);
                self.actions.push_back(AgentAction::ToMaster(ToMaster::Heartbeat(heartbeat)));
            }
            for (id, _) in self.awaiting_log.extract_if(.., |_, until| *until <= now).collect::<Vec<_>>() {
                self.send_report(id, now);
            }
            self.actions.extend(std::iter::from_fn(|| self.uploads.next(now)).map(AgentAction::Upload));
        }
        if self.keeper_attached
            && self.profile.needs_upgrade()
            && self.held.is_empty()
            && self.mode == Mode::Working
        {
            self.actions.push_back(AgentAction::ReplaceKeeper);
            self.keeper_detached();
        }
        self.leave_if_done(now);
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let while_up = match self.link {
            LinkState::Up { next_beat, .. } => {
                [Some(next_beat), self.uploads.next_wake(), self.awaiting_log.values().min().copied()]
            }
            _ => [None; 3],
        };
        let overdue = self.leases.values().min().map(|&lease| Fence::new(self.renewed_at, lease).overdue_at);
        while_up.into_iter().chain([overdue, self.answer_due(), self.give_up_at]).flatten().min()
    }

    pub fn next_action(&mut self) -> Option<AgentAction> {
        self.actions.pop_front()
    }

    /// How many attempts have not ended, and how many have but are not yet stored by the master.
    pub fn outstanding(&self) -> (usize, usize) {
        let unfinished = self.held.values().filter(|held| held.ended.is_none()).count();
        (unfinished, self.held.len() - unfinished)
    }

    fn attach(&mut self, Attached { incarnation, buried, renewed_at, held, protocol }: Attached, now: Tick) {
        self.profile.protocol = protocol.min(finback_wire::PROTOCOL);
        self.incarnation = Some(incarnation);
        self.keeper_attached = true;
        self.keeper_silent_since = None;
        self.buried = buried;
        self.renewed_at = renewed_at;
        self.leases = held.iter().filter_map(|&(id, lease)| Some((id, lease?))).collect();
        // The keeper does not say which of them have files.
        let recovered = || Held { needs_collecting: true, ..Held::default() };
        self.held = held.into_iter().map(|(id, _)| (id, recovered())).collect();
        self.turns = Turns::recovered(self.held.keys().copied());
        self.actions.push_back(AgentAction::ReleaseAllBut(self.held.keys().copied().collect()));
        self.uploads.retain(|id| self.held.contains_key(&id));
        self.tell_keeper_the_mode();
        self.register(now);
    }

    fn register(&mut self, now: Tick) {
        let (LinkState::Waiting, Some(incarnation), true) =
            (self.link, self.incarnation, self.keeper_attached)
        else {
            return;
        };
        let held = self.held.iter().filter(|(_, held)| !held.acknowledged).map(|(&id, _)| id).collect();
        let register = Register {
            profile: self.profile.clone(),
            incarnation,
            buried: self.buried.clone(),
            held,
            heartbeat: self.heartbeat(now),
        };
        self.link = LinkState::Registering { sent_at: now };
        self.actions.push_back(AgentAction::ToMaster(ToMaster::Register(Box::new(register))));
    }

    fn heartbeat(&mut self, now: Tick) -> Heartbeat {
        self.beats_sent += 1;
        let keeper_is_stuck =
            self.keeper_silent_since.is_some_and(|since| now.since(since) > self.timing.unreachable_after);
        let unfit = if keeper_is_stuck {
            Some("its keeper process does not answer".into())
        } else {
            self.health.unfit.clone()
        };
        Heartbeat {
            number: self.beats_sent,
            load: self.health.load,
            draining: self.mode != Mode::Working,
            unfit,
        }
    }

    fn renew(&mut self, sent_at: Tick, now: Tick) {
        self.kill_overdue(now);
        self.renewed_at = self.renewed_at.max(sent_at);
        self.keeper_silent_since.get_or_insert(now);
        self.actions.push_back(AgentAction::ToKeeper(ToKeeper::Renew(sent_at)));
    }

    fn accept(&mut self, assignment: Box<Assignment>) {
        if self.held.contains_key(&assignment.id) {
            return;
        }
        let id = assignment.id;
        let needs_collecting = assignment.workspace != Workspace::Shared || !assignment.artifacts.is_empty();
        self.held.insert(id, Held { needs_collecting, ..Held::default() });
        if self.mode != Mode::Working || !(needs_staging(&assignment) || self.staging.has_any_of(id.run)) {
            return self.hand_to_keeper(assignment);
        }
        match self.staging.push(assignment) {
            Some(staging) => self.actions.push_back(AgentAction::Stage(staging)),
            None => self.stage_next(id.run),
        }
    }

    /// Lets the next attempts into the run's shared folder, as far as they can go now.
    fn stage_next(&mut self, run: RunId) {
        if self.mode != Mode::Working || !self.staging.has_any_of(run) {
            return;
        }
        while let Some(assignment) = self.staging.pop_plain(run, &self.turns) {
            self.hand_to_keeper(assignment);
        }
        let mut others = self.held.range(attempts_of(run));
        let is_alone = others.all(|(&id, held)| held.is_done() || self.staging.contains(id));
        if let Some(staging) = self.staging.begin_next(run, is_alone, &self.turns) {
            self.actions.push_back(AgentAction::Stage(staging));
        }
    }

    fn stop_transfer(&mut self, id: AttemptId, now: Tick) {
        if self.staging.contains(id) {
            self.actions.push_back(AgentAction::Abandon(id));
            return self.staged(id, Err(NotStarted::GivenBack));
        }
        let Some(held @ Held { collection: Collection::UnderWay, is_cancelled: false, .. }) =
            self.held.get_mut(&id)
        else {
            return;
        };
        if held.ended.as_ref().is_some_and(|ended| !ended.artifacts.is_empty()) {
            // It is collected once more, with its artifacts as leftovers.
            held.is_cancelled = true;
            held.collection = Collection::NotBegun;
            self.actions.push_back(AgentAction::Abandon(id));
            self.send_news(id, now);
        }
    }

    fn acknowledge(&mut self, id: AttemptId) {
        if let Some(held) = self.held.get_mut(&id).filter(|held| held.ended.is_some() && !held.acknowledged) {
            held.acknowledged = true;
            if held.needs_collecting {
                self.actions.push_back(AgentAction::Release(id));
            }
            self.turns.end(id);
            self.stage_next(id.run);
        }
        self.forget_if_done(id);
    }

    fn hand_to_keeper(&mut self, assignment: Box<Assignment>) {
        let mut start_by = self.renewed_at + self.timing.unreachable_after;
        if let Some(lease) = assignment.lease {
            self.leases.insert(assignment.id, lease);
            start_by = start_by.min(Fence::new(self.renewed_at, lease).terminate_at);
        }
        self.actions.push_back(AgentAction::ToKeeper(ToKeeper::Start { assignment, start_by }));
    }

    /// Tells the master whatever it has not acknowledged of the attempt.
    fn send_news(&mut self, id: AttemptId, now: Tick) {
        let (LinkState::Up { .. }, Some(held)) = (self.link, self.held.get_mut(&id)) else { return };
        match (&held.ended, held.started_at) {
            _ if held.acknowledged => {}
            (Some(ended), _) if held.needs_collecting && !matches!(held.collection, Collection::Done(_)) => {
                if let Collection::NotBegun = std::mem::replace(&mut held.collection, Collection::UnderWay) {
                    let Report { outcome, fault, .. } = &ended.report;
                    let has_succeeded =
                        *outcome == Outcome::Finished(Exit::Code(0)) && fault.is_none() && !held.is_cancelled;
                    self.actions.push_back(AgentAction::Collect(Collecting {
                        id,
                        has_succeeded,
                        patterns: if has_succeeded { ended.artifacts.clone() } else { Vec::new() },
                    }));
                }
            }
            (Some(_), _) if self.uploads.is_pending(id) => {
                self.awaiting_log.insert(id, now + LOG_TIMEOUT);
            }
            (Some(_), _) => self.send_report(id, now),
            (None, Some(at)) => self.actions.push_back(AgentAction::ToMaster(ToMaster::Running(Running {
                id,
                started_ago: now.since(at),
            }))),
            (None, None) => {}
        }
    }

    fn send_report(&mut self, id: AttemptId, now: Tick) {
        if let Some(Held { ended: Some(ended), collection, is_cancelled, note, .. }) = self.held.get(&id) {
            let mut report = Report { ended_ago: now.since(ended.at), ..ended.report.clone() };
            if let Collection::Done(collected) = collection {
                collected.add_to(&mut report);
            }
            report.add_note(note.as_deref());
            if *is_cancelled {
                report.fault = Some("it was cancelled before its artifacts were stored".into());
            }
            self.actions.push_back(AgentAction::ToMaster(ToMaster::Report(Box::new(report))));
        }
    }

    fn forget_if_done(&mut self, id: AttemptId) {
        if self.held.get(&id).is_some_and(|held| held.acknowledged) && !self.uploads.is_pending(id) {
            self.held.remove(&id);
            self.actions.push_back(AgentAction::ToKeeper(ToKeeper::Forget(id)));
        }
    }

    fn kill_overdue(&mut self, now: Tick) {
        let Some(incarnation) = self.incarnation else { return };
        let overdue =
            self.leases.extract_if(.., |_, lease| Fence::new(self.renewed_at, *lease).overdue_at <= now);
        self.actions.extend(overdue.map(|(id, _)| AgentAction::Kill(incarnation, id)));
    }

    fn answer_due(&self) -> Option<Tick> {
        match self.link {
            LinkState::Registering { sent_at: since } | LinkState::Up { last_answer: since, .. } => {
                Some(since + self.timing.unreachable_after)
            }
            LinkState::Down | LinkState::Waiting => None,
        }
    }

    fn disconnect(&mut self) {
        self.disconnected();
        self.actions.push_back(AgentAction::Disconnect);
    }

    fn tell_keeper_the_mode(&mut self) {
        self.actions.push_back(AgentAction::ToKeeper(match self.mode {
            Mode::Working => return,
            Mode::Draining => ToKeeper::Drain,
            Mode::Stopping => ToKeeper::StopAll { force: false },
            Mode::Killing => ToKeeper::StopAll { force: true },
        }));
    }

    fn leave_if_done(&mut self, now: Tick) {
        if self.mode == Mode::Working {
            return;
        }
        // Without a keeper, an empty list says nothing, unless there never was one.
        let knows_what_it_holds = self.keeper_attached || self.incarnation.is_none();
        if self.held.is_empty() && knows_what_it_holds {
            if let LinkState::Up { .. } | LinkState::Registering { .. } = self.link {
                self.actions.push_back(AgentAction::ToMaster(ToMaster::Leave));
            }
        } else {
            let only_reports_left =
                self.mode >= Mode::Stopping && (self.outstanding().0 == 0 || self.mode == Mode::Killing);
            self.give_up_at =
                only_reports_left.then(|| self.give_up_at.unwrap_or(now + LAST_REPORTS_TIMEOUT));
            if self.give_up_at.is_none_or(|at| now < at) {
                return;
            }
        }
        self.disconnected();
        self.actions.push_back(AgentAction::Exit);
    }
}
