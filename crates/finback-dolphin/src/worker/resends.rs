//! For each task, the one report that a master has yet to acknowledge, and when that is sent next.

use crate::messages::TaskId;
use finback_core::time::Tick;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
/// A Java master dispatches again for every reject that it gets, so one is repeated sooner only on a new connection.
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// By then its master is gone for good.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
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
    kind: Kind,
    since: Tick,
    due: Tick,
    /// The pause after it was last sent; `None` while it is held back.
    pause: Option<Duration>,
}

pub struct Due {
    pub id: TaskId,
    pub kind: Kind,
    pub has_expired: bool,
}

impl Resends {
    /// The report was sent now, and takes the place of any other.
    pub fn sent(&mut self, id: TaskId, kind: Kind, now: Tick) {
        let earlier = self.remove(id).filter(|earlier| earlier.kind == kind);
        let since = earlier.as_ref().map_or(now, |earlier| earlier.since);
        let pause = match earlier.and_then(|earlier| earlier.pause) {
            _ if kind == Kind::Reject => MAX_PAUSE,
            Some(pause) => MAX_PAUSE.min(2 * pause),
            None => FIRST_PAUSE,
        };
        self.insert(id, Report { kind, since, due: now + pause, pause: Some(pause) });
    }

    /// The report is sent for the first time when it is due.
    pub fn hold_back(&mut self, id: TaskId, kind: Kind, due: Tick) {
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

    pub fn awaits(&self, id: TaskId, kind: Kind) -> bool {
        self.reports.get(&id).is_some_and(|report| report.kind == kind)
    }

    pub fn is_held_back(&self, id: TaskId) -> bool {
        self.reports.get(&id).is_some_and(|report| report.pause.is_none())
    }

    /// It stays due until it is sent or cancelled.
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
