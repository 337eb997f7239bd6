//! The worker's decisions, without I/O: what starts when, and what is reported until it is acknowledged.

use super::record::{Record, Verdict};
use super::resends::{Due, Kind, Resends};
use crate::messages::*;
use finback_core::time::Tick;
use finback_core::{AttemptId, Exit};
use finback_rpc::Message;
use finback_wire::{NotStarted, Outcome, Report, StopCause};
use finback_worker::core::{Attached, ToAgent, ToKeeper};
use jiff::ZonedDateTime;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

const REDIAL_AFTER: Duration = Duration::from_secs(2);
/// A Java master takes in reports once a second, and acts on them within 100 ms of its acknowledgement. If a task has
/// ended by then, it stalls that workflow for a second. So a result follows the acknowledgement of "running" by this much.
const RESULT_DELAY: Duration = Duration::from_millis(200);
/// A result waits no longer than this for that acknowledgement.
const RUNNING_ACK_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_TASKS: usize = 10_000;

/// The last line in the log of a task that is stopped and not reported.
pub const ABANDONED: &str =
    "the worker has left ZooKeeper, so it has given up this task, and a master runs it again";

pub struct Now {
    pub tick: Tick,
    pub wall: ZonedDateTime,
}

#[derive(Debug)]
pub enum Action {
    Save(Record),
    Delete(TaskId),
    /// Answered by the keeper, or by [`Core::refuse`].
    Start(Record),
    /// Complete the log, with the keeper's report and a reason, and remove the task's folder.
    Finish(Record, Option<Box<Report>>, Option<String>),
    /// The keeper's file of the log exists.
    Publish(Record),
    ToKeeper(ToKeeper),
    ToMaster(String, Message),
    AnswerKill(Killed),
    /// Register in ZooKeeper, in a new session.
    Register,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// There is no ZooKeeper.
    Independent,
    /// A master takes its tasks for lost, so they must stop before it registers again.
    Lapsed,
    Registering,
    Registered,
}

struct Task {
    record: Record,
    is_killed: bool,
    is_abandoned: bool,
    /// Notices of a delay are acknowledged like results.
    unanswered_notices: u32,
    result_not_before: Tick,
}

pub struct Core {
    address: String,
    slots: usize,
    standing: Standing,
    is_draining: bool,
    has_keeper: bool,
    tasks: BTreeMap<TaskId, Task>,
    /// By when each may start.
    waiting: BTreeSet<(Tick, TaskId)>,
    running: BTreeMap<AttemptId, TaskId>,
    resends: Resends,
    actions: VecDeque<Action>,
}

impl Core {
    /// `records` are what an earlier process left unfinished or unacknowledged.
    pub fn new(address: String, slots: usize, standing: Standing, records: Vec<Record>, now: &Now) -> Self {
        let (tasks, waiting, running, resends, actions) = Default::default();
        let mut core = Self {
            address,
            slots,
            standing,
            is_draining: false,
            has_keeper: false,
            tasks,
            waiting,
            running,
            resends,
            actions,
        };
        for record in records {
            let id = record.id();
            let attempt = record.attempt;
            let wait = record.delay_left(&now.wall);
            let has_started = record.start_time.is_some();
            let has_ended = record.result.is_some();
            core.hold(record);
            match (has_started, has_ended) {
                (_, true) => core.report(id, Kind::Result, now),
                (true, false) => drop(core.running.insert(attempt, id)),
                (false, false) => drop(core.waiting.insert((now.tick + wait, id))),
            }
        }
        if standing == Standing::Lapsed {
            core.lapse();
        }
        core
    }

    /// `earlier` is the stored record with the same id.
    pub fn dispatch(&mut self, record: Record, earlier: Option<Record>, now: &Now) {
        let id = record.id();
        // A master that sends a task again has heard of its reject.
        if self.resends.awaits(id, Kind::Reject) {
            self.release(id);
        }
        let is_same = |other: &Record| other.log_path == record.log_path;
        if let Some(done) =
            earlier.filter(|it| it.result.is_some() && is_same(it) && !self.tasks.contains_key(&id))
        {
            self.hold(done);
        }
        match self.tasks.get(&id) {
            Some(task) if is_same(&task.record) && !task.is_abandoned => {
                return self.redirect(id, record.master, now);
            }
            Some(_) => return self.send(&record, Kind::Reject, now),
            None if self.tasks.len() >= MAX_TASKS => return self.send(&record, Kind::Reject, now),
            None => {}
        }
        let wait = record.delay_left(&now.wall);
        let is_full = wait.is_zero() && self.running.len() + self.ready(now.tick) >= 2 * self.slots;
        if is_full || self.is_draining || matches!(self.standing, Standing::Lapsed | Standing::Registering) {
            self.hold(record);
            return self.report(id, Kind::Reject, now);
        }
        self.actions.push_back(Action::Save(record.clone()));
        if !wait.is_zero() {
            self.send(&record, Kind::Result, now);
        }
        self.hold(record).unanswered_notices = u32::from(!wait.is_zero());
        self.waiting.insert((now.tick + wait, id));
    }

    /// Another master looks after the task now, and hears at once how it stands.
    pub fn redirect(&mut self, id: TaskId, master: String, now: &Now) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.is_abandoned) else { return };
        task.record.master = master;
        if self.resends.awaits(id, Kind::Reject) {
            return self.report(id, Kind::Reject, now);
        }
        self.actions.push_back(Action::Save(task.record.clone()));
        match (&task.record.result, task.record.start_time) {
            (Some(_), _) => self.report(id, Kind::Result, now),
            (None, Some(_)) => self.report(id, Kind::Running, now),
            (None, None) => {}
        }
    }

    pub fn acknowledged(&mut self, id: TaskId, kind: Kind, now: &Now) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        match kind {
            Kind::Result if task.unanswered_notices > 0 => task.unanswered_notices -= 1,
            Kind::Running if self.resends.is_held_back(id) => {
                self.resends.send_by(id, now.tick + RESULT_DELAY);
            }
            _ if !self.resends.awaits(id, kind) => {}
            Kind::Running => {
                task.result_not_before = now.tick + RESULT_DELAY;
                self.resends.cancel(id);
            }
            Kind::Reject => drop(self.release(id)),
            Kind::Result => self.retire(id),
        }
    }

    /// False if there is nothing to kill, and so no answer.
    pub fn kill(&mut self, id: TaskId, now: &Now) -> bool {
        let Some(task) = self.tasks.get_mut(&id).filter(|_| !self.resends.awaits(id, Kind::Reject)) else {
            return false;
        };
        if task.record.result.is_some() {
            self.report_killed(id, now);
            return true;
        }
        if self.running.contains_key(&task.record.attempt) {
            task.is_killed = true;
            self.actions.push_back(Action::ToKeeper(ToKeeper::Kill(task.record.attempt)));
            return true;
        }
        // It is kept as ended, so that a repeated dispatch does not start it.
        task.record.end(Verdict::of(Status::Kill), &now.wall);
        self.actions.push_back(Action::Finish(
            task.record.clone(),
            None,
            Some("it was killed before it started".into()),
        ));
        self.actions.push_back(Action::AnswerKill(self.killed(id, Status::Kill, 0)));
        self.waiting.retain(|&(_, other)| other != id);
        self.retire(id);
        true
    }

    /// The task cannot be given to the keeper.
    pub fn refuse(&mut self, attempt: AttemptId, why: String, now: &Now) {
        let Some(id) = self.running.remove(&attempt) else { return };
        if let Some(task) = self.tasks.get_mut(&id) {
            task.record.execute_path = None;
        }
        self.end(id, Verdict::of(Status::Failure), None, Some(why), now);
    }

    pub fn disconnected_from(&mut self, master: &str, now: &Now) {
        for (&id, task) in &self.tasks {
            if task.record.master == master {
                self.resends.send_by(id, now.tick + REDIAL_AFTER);
            }
        }
    }

    pub fn keeper_detached(&mut self) {
        self.has_keeper = false;
    }

    pub fn on_keeper(&mut self, message: ToAgent, now: &Now) {
        match message {
            ToAgent::Attached(attached) => self.attach(attached, now),
            ToAgent::Ended(ended) => self.ended(ended.report, now),
            ToAgent::Spooled { id, .. } => {
                let task = self.running.get(&id).and_then(|id| self.tasks.get(id));
                self.actions.extend(task.map(|task| Action::Publish(task.record.outline())));
            }
            ToAgent::Started { .. } | ToAgent::Renewed => {}
        }
    }

    /// ZooKeeper has answered a request that was sent then.
    pub fn confirmed(&mut self, sent_at: Tick) {
        if matches!(self.standing, Standing::Registering | Standing::Registered) {
            self.standing = Standing::Registered;
            self.actions.push_back(Action::ToKeeper(ToKeeper::Renew(sent_at)));
        }
    }

    pub fn lapse(&mut self) {
        self.standing = Standing::Lapsed;
        for (_, id) in std::mem::take(&mut self.waiting) {
            self.abandon(id, None);
        }
        for (attempt, id) in self.running.clone() {
            self.resends.cancel(id);
            if let Some(task) = self.tasks.get_mut(&id) {
                task.is_abandoned = true;
            }
            self.actions.push_back(Action::ToKeeper(ToKeeper::Kill(attempt)));
        }
    }

    /// Delayed tasks go back to their master. A Java master may run a task twice that it had to place anew, so those that
    /// wait only for a slot stay.
    pub fn drain(&mut self, now: &Now) {
        self.is_draining = true;
        let delayed = self.waiting.split_off(&(now.tick, TaskId(i32::MAX)));
        self.give_back(delayed, now);
    }

    pub fn stop(&mut self, force: bool, now: &Now) {
        match self.standing {
            Standing::Independent => {
                let waiting = std::mem::take(&mut self.waiting);
                self.give_back(waiting, now);
            }
            _ => self.lapse(),
        }
        self.actions.push_back(Action::ToKeeper(ToKeeper::StopAll { force }));
    }

    fn give_back(&mut self, tasks: BTreeSet<(Tick, TaskId)>, now: &Now) {
        for (_, id) in tasks {
            self.actions.push_back(Action::Delete(id));
            self.report(id, Kind::Reject, now);
        }
    }

    /// Follows every batch of events.
    pub fn tick(&mut self, now: &Now) {
        while let Some(Due { id, kind, has_expired }) = self.resends.first_due(now.tick) {
            if has_expired {
                self.acknowledged(id, kind, now);
            } else {
                self.report(id, kind, now);
            }
        }
        while let Some(&(_, id)) = self.waiting.first().filter(|(at, _)| *at <= now.tick && self.has_room()) {
            self.waiting.pop_first();
            self.start(id, now);
        }
        if self.standing == Standing::Lapsed
            && self.has_keeper
            && self.running.is_empty()
            && !self.is_draining
        {
            self.standing = Standing::Registering;
            self.actions.push_back(Action::Register);
        }
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let start = self.waiting.first().filter(|_| self.has_room()).map(|&(at, _)| at);
        start.into_iter().chain(self.resends.next_wake()).min()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// How many wait only for a slot.
    pub fn ready(&self, now: Tick) -> usize {
        self.waiting.range(..=(now, TaskId(i32::MAX))).count()
    }

    /// How many tasks have yet to end, and how many others it has to tell of.
    pub fn outstanding(&self) -> (usize, usize) {
        let unfinished = self.running.len() + self.waiting.len();
        (unfinished, self.tasks.len() - unfinished)
    }

    fn has_room(&self) -> bool {
        self.has_keeper && self.running.len() < self.slots
    }

    fn start(&mut self, id: TaskId, now: &Now) {
        let record = &mut self.tasks.get_mut(&id).expect("it waits").record;
        record.start_time = Some(Date(now.wall.datetime()));
        if record.context.dry_run != 0 {
            record.execute_path = None;
            return self.end(
                id,
                Verdict::of(Status::Success),
                None,
                Some("this is a dry run, so nothing was done".into()),
                now,
            );
        }
        let record = record.clone();
        self.running.insert(record.attempt, id);
        self.actions.push_back(Action::Save(record.clone()));
        self.report(id, Kind::Running, now);
        self.actions.push_back(Action::Start(record));
    }

    fn attach(&mut self, Attached { held, .. }: Attached, now: &Now) {
        self.has_keeper = true;
        let held: BTreeSet<_> = held.into_iter().map(|(attempt, _)| attempt).collect();
        let strays = held.iter().filter(|attempt| !self.running.contains_key(attempt));
        self.actions.extend(strays.map(|&attempt| Action::ToKeeper(ToKeeper::Kill(attempt))));
        for (attempt, id) in self.running.clone() {
            match &self.tasks[&id] {
                _ if !held.contains(&attempt) => {
                    self.ended(Report::new(attempt, Outcome::Vanished, Duration::ZERO), now);
                }
                task if task.is_killed || task.is_abandoned => {
                    self.actions.push_back(Action::ToKeeper(ToKeeper::Kill(attempt)));
                }
                _ => self.report(id, Kind::Running, now),
            }
        }
    }

    fn ended(&mut self, report: Report, now: &Now) {
        let attempt = report.id;
        if matches!(report.outcome, Outcome::Stopped(StopCause::Lease, _))
            && self.standing == Standing::Registered
        {
            self.lapse();
        }
        if let Some(id) = self.running.remove(&attempt) {
            let has_finished = matches!(report.outcome, Outcome::Finished(_));
            let task = self.tasks.get_mut(&id).expect("it runs");
            if task.is_abandoned && !has_finished {
                self.abandon(id, Some(report));
            } else {
                // The kill may have come before this process started.
                task.is_killed |= matches!(report.outcome, Outcome::Stopped(StopCause::Killed, _));
                let (verdict, reason) = judge(&report, &task.record);
                self.end(id, verdict, Some(report), reason, now);
            }
        }
        self.actions.push_back(Action::ToKeeper(ToKeeper::Forget(attempt)));
    }

    fn end(
        &mut self,
        id: TaskId,
        verdict: Verdict,
        report: Option<Report>,
        reason: Option<String>,
        now: &Now,
    ) {
        let task = self.tasks.get_mut(&id).expect("it has not ended");
        task.record.end(verdict, &now.wall);
        task.is_abandoned = false;
        self.actions.push_back(Action::Finish(task.record.clone(), report.map(Box::new), reason));
        self.actions.push_back(Action::Save(task.record.clone()));
        if task.is_killed {
            self.report_killed(id, now);
        } else if now.tick < task.result_not_before {
            self.resends.hold_back(id, Kind::Result, task.result_not_before);
        } else {
            self.report(id, Kind::Result, now);
        }
    }

    /// The result is sent only once. A master has given a task up before it kills it, and once it has stopped the
    /// workflow it acknowledges nothing more.
    fn report_killed(&mut self, id: TaskId, now: &Now) {
        let record = self.tasks[&id].record.outline();
        let process_id = record.result.as_ref().map_or(0, |(verdict, _)| verdict.process_id);
        self.send(&record, Kind::Result, now);
        self.actions.push_back(Action::AnswerKill(self.killed(id, Status::Success, process_id)));
        self.retire(id);
    }

    /// A report of failure would keep the master from running it again.
    fn abandon(&mut self, id: TaskId, report: Option<Report>) {
        let finish = self
            .release(id)
            .map(|record| Action::Finish(record, report.map(Box::new), Some(ABANDONED.into())));
        self.actions.extend(finish.into_iter().chain([Action::Delete(id)]));
    }

    fn killed(&self, id: TaskId, status: Status, process_id: u32) -> Killed {
        let app_ids = (status == Status::Success).then(|| vec![String::new()]);
        Killed { task_instance_id: id, host: Some(self.address.clone()), status, process_id, app_ids }
    }

    /// Sends it now, and again until it is acknowledged or another takes its place.
    fn report(&mut self, id: TaskId, kind: Kind, now: &Now) {
        self.resends.sent(id, kind, now.tick);
        let task = self.tasks.get_mut(&id).expect("it is held");
        if kind == Kind::Running {
            task.result_not_before = now.tick + RUNNING_ACK_TIMEOUT;
        }
        let record = task.record.outline();
        self.send(&record, kind, now);
    }

    fn send(&mut self, record: &Record, kind: Kind, now: &Now) {
        let envelope = Envelope::new(&self.address, Some(&record.master), now.wall.timestamp());
        let message = match kind {
            Kind::Running => record.running(envelope).encode(),
            Kind::Result => record.result(envelope).encode(),
            Kind::Reject => record.reject(envelope).encode(),
        };
        self.actions.push_back(Action::ToMaster(record.master.clone(), message));
    }

    fn hold(&mut self, record: Record) -> &mut Task {
        let task = Task {
            record,
            is_killed: false,
            is_abandoned: false,
            unanswered_notices: 0,
            result_not_before: Tick::default(),
        };
        self.tasks.entry(task.record.id()).insert_entry(task).into_mut()
    }

    fn release(&mut self, id: TaskId) -> Option<Record> {
        self.resends.cancel(id);
        self.tasks.remove(&id).map(|task| task.record)
    }

    fn retire(&mut self, id: TaskId) {
        let record = self.release(id).map(|record| Record { is_acknowledged: true, ..record });
        self.actions.extend(record.map(Action::Save));
    }
}

/// Also gives what the log should say of it.
fn judge(report: &Report, record: &Record) -> (Verdict, Option<String>) {
    let unheard = |status| Verdict {
        var_pool: Some(record.context.var_pool.clone().unwrap_or("[]".into())),
        ..Verdict::of(status)
    };
    let own = Verdict::from_outputs(&report.outputs);
    let reason = match &report.outcome {
        Outcome::Finished(Exit::Code(0)) if own.is_some() => None,
        Outcome::Finished(exit) => {
            Some(report.fault.clone().unwrap_or(format!("the process that watches it has ended: {exit}")))
        }
        Outcome::Stopped(StopCause::Timeout, _) => {
            Some(format!("it ran past its timeout of {} s", record.context.task_timeout))
        }
        Outcome::Stopped(StopCause::Killed, _) => Some("it was killed".into()),
        Outcome::Stopped(StopCause::Shutdown | StopCause::Lease, _) => Some("its worker was stopped".into()),
        Outcome::Vanished => Some("its worker's keeper process died, so its outcome is unknown".into()),
        Outcome::NotStarted(NotStarted::TaskFault(why) | NotStarted::WorkerFault(why)) => Some(why.clone()),
        Outcome::NotStarted(NotStarted::GivenBack) => Some("it was stopped before it started".into()),
    };
    let verdict = own.unwrap_or_else(|| unheard(Status::Failure));
    let status = if reason.is_some() { Status::Failure } else { verdict.status };
    let reason =
        reason.into_iter().chain(report.note.clone()).reduce(|first, second| format!("{first}; {second}"));
    (Verdict { status, ..verdict }, reason)
}

#[cfg(test)]
mod tests;
