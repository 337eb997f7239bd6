//! When the parts of a log were written, for attempts whose reports have yet to bring that to the store.

use finback_core::{AttemptId, LogTimes};
use finback_engine::SessionId;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A report is stored long before this has passed.
const KEPT_AFTER_REPORT: Duration = Duration::from_secs(60);

/// A worker sends all of its marks anew on each connection.
#[derive(Clone, Default)]
pub struct LiveTimes(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    times: HashMap<AttemptId, (SessionId, LogTimes)>,
    reported: VecDeque<(Instant, AttemptId)>,
}

impl LiveTimes {
    pub fn add(&self, session: SessionId, id: AttemptId, later: LogTimes) {
        let mut known = self.lock();
        let (sender, times) = known.times.entry(id).or_insert((session, LogTimes::default()));
        *sender = session;
        times.extend(later);
    }

    pub fn since(&self, id: AttemptId, offset: u64) -> Option<LogTimes> {
        self.lock().times.get(&id).map(|(_, times)| times.since(offset))
    }

    pub fn reported(&self, id: AttemptId) {
        let mut known = self.lock();
        if !known.times.contains_key(&id) {
            return;
        }
        known.reported.push_back((Instant::now(), id));
        while let Some((_, id)) = known.reported.pop_front_if(|(at, _)| at.elapsed() > KEPT_AFTER_REPORT) {
            known.times.remove(&id);
        }
    }

    pub fn closed(&self, session: SessionId) {
        self.lock().times.retain(|_, (sender, _)| *sender != session);
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
