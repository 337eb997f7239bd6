//! Sends reports to masters, and handles their acknowledgements.

use super::{Action, Core, Now};
use crate::messages::*;
use crate::worker::record::Record;
use crate::worker::resends::ReportKind;
use std::time::Duration;

const REDIAL_AFTER: Duration = Duration::from_secs(2);
/// A Java master takes in reports once a second, and acts on them within 100 ms of its acknowledgement. If a task has
/// ended by then, the master stalls that workflow for a second. So a result follows the acknowledgement of "running"
/// by this much.
const RESULT_DELAY: Duration = Duration::from_millis(200);
/// A result waits no longer than this for the acknowledgement of "running".
const RUNNING_ACK_TIMEOUT: Duration = Duration::from_secs(3);

impl Core {
    /// Hands the task to another master, which is told at once how the task stands.
    pub fn redirect(&mut self, id: TaskId, master: String, now: &Now) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.is_abandoned) else { return };
        task.record.master = master;
        if self.resends.awaits(id, ReportKind::Reject) {
            return self.report(id, ReportKind::Reject, now);
        }
        self.actions.push_back(Action::Save(task.record.clone()));
        match (&task.record.result, task.record.start_time) {
            (Some(_), _) => self.report(id, ReportKind::Result, now),
            (None, Some(_)) => self.report(id, ReportKind::Running, now),
            (None, None) => {}
        }
    }

    pub fn acknowledged(&mut self, id: TaskId, kind: ReportKind, now: &Now) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        match kind {
            ReportKind::Result if task.unanswered_notices > 0 => task.unanswered_notices -= 1,
            ReportKind::Running if self.resends.is_held_back(id) => {
                self.resends.send_by(id, now.tick + RESULT_DELAY);
            }
            _ if !self.resends.awaits(id, kind) => {}
            ReportKind::Running => {
                task.result_not_before = now.tick + RESULT_DELAY;
                self.resends.cancel(id);
            }
            ReportKind::Reject => {
                self.release(id);
            }
            ReportKind::Result => self.retire(id),
        }
    }

    pub fn disconnected_from(&mut self, master: &str, now: &Now) {
        for (&id, task) in &self.tasks {
            if task.record.master == master {
                self.resends.send_by(id, now.tick + REDIAL_AFTER);
            }
        }
    }

    /// Answers a kill, and sends the result only once. A master has given a task up before it kills it, and once it
    /// has stopped the workflow it acknowledges nothing more.
    pub(super) fn report_killed(&mut self, id: TaskId, now: &Now) {
        let record = self.tasks[&id].record.without_payload();
        let process_id = record.result.as_ref().map_or(0, |(verdict, _)| verdict.process_id);
        self.send(&record, ReportKind::Result, now);
        self.actions.push_back(Action::AnswerKill(self.killed(id, Status::Success, process_id)));
        self.retire(id);
    }

    pub(super) fn killed(&self, id: TaskId, status: Status, process_id: u32) -> Killed {
        let app_ids = (status == Status::Success).then(|| vec![String::new()]);
        Killed { task_instance_id: id, host: Some(self.address.clone()), status, process_id, app_ids }
    }

    /// Sends a report now, and again until it is acknowledged or another report takes its place.
    pub(super) fn report(&mut self, id: TaskId, kind: ReportKind, now: &Now) {
        self.resends.sent(id, kind, now.tick);
        let task = self.tasks.get_mut(&id).expect("it is held");
        if kind == ReportKind::Running {
            task.result_not_before = now.tick + RUNNING_ACK_TIMEOUT;
        }
        let record = task.record.without_payload();
        self.send(&record, kind, now);
    }

    pub(super) fn send(&mut self, record: &Record, kind: ReportKind, now: &Now) {
        let envelope = Envelope::new(&self.address, Some(&record.master), now.wall.timestamp());
        let message = match kind {
            ReportKind::Running => record.running(envelope).encode(),
            ReportKind::Result => record.result(envelope).encode(),
            ReportKind::Reject => record.reject(envelope).encode(),
        };
        self.actions.push_back(Action::ToMaster(record.master.clone(), message));
    }
}
