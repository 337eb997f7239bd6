//! The worker's decisions, without I/O: what starts when, and what is reported until it is acknowledged.

mod keeper;
mod reports;
mod verdict;

use super::record::{Record, Verdict};
use super::resends::{Due, ReportKind, Resends};
use crate::messages::*;
use finback_core::AttemptId;
use finback_core::time::Tick;
use finback_rpc::Message;
use finback_wire::Report;
use finback_worker::core::ToKeeper;
use jiff::ZonedDateTime;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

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
    /// Start the task. The keeper answers this, or else the driver does with [`Core::refuse`].
    Start(Record),
    /// Complete the log, with the keeper's report and a reason, and remove the task's folder.
    Finish(Record, Option<Box<Report>>, Option<String>),
    /// Give the log its public path, now that the keeper's file of it exists.
    Publish(Record),
    ToKeeper(ToKeeper),
    ToMaster(String, Message),
    AnswerKill(Killed),
    /// Register in ZooKeeper, in a new session.
    Register,
}

/// The state of the worker's registration in ZooKeeper.
#[derive(Clone, Copy, PartialEq)]
pub enum Registration {
    /// There is no ZooKeeper.
    Independent,
    /// The worker has no session. A master takes its tasks for lost, so they must stop before the worker registers
    /// again.
    Expired,
    Registering,
    Registered,
}

struct Task {
    record: Record,
    is_killed: bool,
    is_abandoned: bool,
    /// How many notices of a delay are unacknowledged. A master acknowledges them just as it does results.
    unanswered_notices: u32,
    result_not_before: Tick,
}

pub struct Core {
    address: String,
    slots: usize,
    registration: Registration,
    is_draining: bool,
    has_keeper: bool,
    tasks: BTreeMap<TaskId, Task>,
    /// The tasks that have not started, ordered by when each may start.
    waiting: BTreeSet<(Tick, TaskId)>,
    running: BTreeMap<AttemptId, TaskId>,
    resends: Resends,
    actions: VecDeque<Action>,
}

impl Core {
    /// `records` are what an earlier process left unfinished or unacknowledged.
    pub fn new(
        address: String,
        slots: usize,
        registration: Registration,
        records: Vec<Record>,
        now: &Now,
    ) -> Self {
        let mut core = Self {
            address,
            slots,
            registration,
            is_draining: false,
            has_keeper: false,
            tasks: BTreeMap::new(),
            waiting: BTreeSet::new(),
            running: BTreeMap::new(),
            resends: Resends::default(),
            actions: VecDeque::new(),
        };
        for record in records {
            let id = record.id();
            let attempt = record.attempt;
            let wait = record.delay_left(&now.wall);
            let has_started = record.start_time.is_some();
            let has_ended = record.result.is_some();
            core.hold(record);
            if has_ended {
                core.report(id, ReportKind::Result, now);
            } else if has_started {
                core.running.insert(attempt, id);
            } else {
                core.waiting.insert((now.tick + wait, id));
            }
        }
        if registration == Registration::Expired {
            core.session_expired();
        }
        core
    }

    /// Takes a task that a master has sent. `earlier` is the stored record with the same id.
    pub fn dispatch(&mut self, record: Record, earlier: Option<Record>, now: &Now) {
        let id = record.id();
        // A master that sends a task again has heard of its reject.
        if self.resends.awaits(id, ReportKind::Reject) {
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
            Some(_) => return self.send(&record, ReportKind::Reject, now),
            None if self.tasks.len() >= MAX_TASKS => return self.send(&record, ReportKind::Reject, now),
            None => {}
        }
        let wait = record.delay_left(&now.wall);
        let is_full = wait.is_zero() && self.running.len() + self.ready(now.tick) >= 2 * self.slots;
        if is_full
            || self.is_draining
            || matches!(self.registration, Registration::Expired | Registration::Registering)
        {
            self.hold(record);
            return self.report(id, ReportKind::Reject, now);
        }
        self.actions.push_back(Action::Save(record.clone()));
        if !wait.is_zero() {
            self.send(&record, ReportKind::Result, now);
        }
        self.hold(record).unanswered_notices = u32::from(!wait.is_zero());
        self.waiting.insert((now.tick + wait, id));
    }

    /// Kills a task. Returns false if there is nothing to kill, in which case the master gets no answer.
    pub fn kill(&mut self, id: TaskId, now: &Now) -> bool {
        let Some(task) = self.tasks.get_mut(&id).filter(|_| !self.resends.awaits(id, ReportKind::Reject))
        else {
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
        // The task is kept as ended, so that a repeated dispatch does not start it.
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

    /// Fails a task that cannot be given to the keeper.
    pub fn refuse(&mut self, attempt: AttemptId, why: String, now: &Now) {
        let Some(id) = self.running.remove(&attempt) else { return };
        if let Some(task) = self.tasks.get_mut(&id) {
            task.record.execute_path = None;
        }
        self.end(id, Verdict::of(Status::Failure), None, Some(why), now);
    }

    /// Notes that ZooKeeper has answered a request that was sent at `sent_at`, which renews the tasks' lease.
    pub fn confirmed(&mut self, sent_at: Tick) {
        if matches!(self.registration, Registration::Registering | Registration::Registered) {
            self.registration = Registration::Registered;
            self.actions.push_back(Action::ToKeeper(ToKeeper::Renew(sent_at)));
        }
    }

    /// Gives up all tasks, since the session in ZooKeeper has ended and masters will run them again.
    pub fn session_expired(&mut self) {
        self.registration = Registration::Expired;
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

    /// Stops taking tasks, and gives delayed ones back to their master. Those that wait only for a slot stay, since a
    /// Java master may run a task twice that it had to place anew.
    pub fn drain(&mut self, now: &Now) {
        self.is_draining = true;
        let delayed = self.waiting.split_off(&(now.tick, TaskId(i32::MAX)));
        self.give_back(delayed, now);
    }

    pub fn stop(&mut self, force: bool, now: &Now) {
        match self.registration {
            Registration::Independent => {
                let waiting = std::mem::take(&mut self.waiting);
                self.give_back(waiting, now);
            }
            _ => self.session_expired(),
        }
        self.actions.push_back(Action::ToKeeper(ToKeeper::StopAll { force }));
    }

    fn give_back(&mut self, tasks: BTreeSet<(Tick, TaskId)>, now: &Now) {
        for (_, id) in tasks {
            self.actions.push_back(Action::Delete(id));
            self.report(id, ReportKind::Reject, now);
        }
    }

    /// Resends what is due and starts what can start. The driver calls this after every batch of events.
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
        if self.registration == Registration::Expired
            && self.has_keeper
            && self.running.is_empty()
            && !self.is_draining
        {
            self.registration = Registration::Registering;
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

    /// Counts the tasks that wait only for a slot.
    pub fn ready(&self, now: Tick) -> usize {
        self.waiting.range(..=(now, TaskId(i32::MAX))).count()
    }

    /// Counts the tasks that have yet to end, and the other tasks whose reports are unacknowledged.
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
        self.report(id, ReportKind::Running, now);
        self.actions.push_back(Action::Start(record));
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
            self.resends.hold_back(id, ReportKind::Result, task.result_not_before);
        } else {
            self.report(id, ReportKind::Result, now);
        }
    }

    /// Forgets a task without reporting it, since a report of failure would keep the master from running it again.
    fn abandon(&mut self, id: TaskId, report: Option<Report>) {
        if let Some(record) = self.release(id) {
            self.actions.push_back(Action::Finish(record, report.map(Box::new), Some(ABANDONED.into())));
        }
        self.actions.push_back(Action::Delete(id));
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

    /// Forgets a task whose end the master knows, and marks its stored record as acknowledged.
    fn retire(&mut self, id: TaskId) {
        if let Some(record) = self.release(id) {
            self.actions.push_back(Action::Save(Record { is_acknowledged: true, ..record }));
        }
    }
}

#[cfg(test)]
mod tests;
