//! For each task, the one report that a master has yet to acknowledge, and when that is sent next.

use crate::messages::TaskId;
use finback_core::time::Tick;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
/// The longest pause between resends. A Java master dispatches again for every reject that it gets, so a reject is
/// repeated sooner than this only on a new connection.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// A report is given up after this long, since its master is then gone for good.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReportKind {
    Running,
    Result,
    Reject,
}

#[derive(Default)]
pub struct Resends {
    reports: BTreeMap<TaskId, Report>,
    by_time: BTreeSet<(Tick, TaskId)>,
}

struct Report {
    kind: ReportKind,
    since: Tick,
    due: Tick,
    /// The pause after the report was last sent, or `None` while it is held back.
    pause: Option<Duration>,
}

pub struct Due {
    pub id: TaskId,
    pub kind: ReportKind,
    pub has_expired: bool,
}

impl Resends {
    /// Notes that a report was sent now. It takes the place of any other report for the task.
    pub fn sent(&mut self, id: TaskId, kind: ReportKind, now: Tick) {
        let earlier = self.remove(id).filter(|earlier| earlier.kind == kind);
        let since = earlier.as_ref().map_or(now, |earlier| earlier.since);
        let pause = match earlier.and_then(|earlier| earlier.pause) {
            _ if kind == ReportKind::Reject => MAX_PAUSE,
            Some(pause) => MAX_PAUSE.min(2 * pause),
            None => FIRST_PAUSE,
        };
        self.insert(id, Report { kind, since, due: now + pause, pause: Some(pause) });
    }

    /// Schedules a report that is sent for the first time when it is due.
    pub fn hold_back(&mut self, id: TaskId, kind: ReportKind, due: Tick) {
        self.remove(id);
        self.insert(id, Report { kind, since: due, due, pause: None });
    }

    pub fn send_by(&mut self, id: TaskId, latest: Tick) {
        if let Some(report) = self.remove(id) {
            self.insert(id, Report { due: report.due.min(latest), ..report });
        }
    }

    pub fn cancel(&mut self, id: TaskId) {
        self.remove(id);
    }

    pub fn awaits(&self, id: TaskId, kind: ReportKind) -> bool {
        self.reports.get(&id).is_some_and(|report| report.kind == kind)
    }

    pub fn is_held_back(&self, id: TaskId) -> bool {
        self.reports.get(&id).is_some_and(|report| report.pause.is_none())
    }

    /// Returns the first report that is due. It stays due until it is sent or cancelled.
    pub fn first_due(&self, now: Tick) -> Option<Due> {
        let &(_, id) = self.by_time.first().filter(|(due, _)| *due <= now)?;
        let report = self.reports.get(&id)?;
        Some(Due { id, kind: report.kind, has_expired: now.since(report.since) > GIVE_UP_AFTER })
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.by_time.first().map(|&(due, _)| due)
    }

    fn insert(&mut self, id: TaskId, report: Report) {
        self.by_time.insert((report.due, id));
        self.reports.insert(id, report);
    }

    fn remove(&mut self, id: TaskId) -> Option<Report> {
        let report = self.reports.remove(&id)?;
        self.by_time.remove(&(report.due, id));
        Some(report)
    }
}
