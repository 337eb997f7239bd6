//! Which piece of which log goes to the master next.

use finback_protocol::AttemptId;
use finback_protocol::time::Tick;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The bounds of the bytes that may be unacknowledged. The window follows the link's speed, so that a
/// heartbeat or a result never waits long behind logs.
const SMALLEST_WINDOW: u64 = 8 << 10;
const LARGEST_WINDOW: u64 = 1 << 20;
const QUICK_ROUND_TRIP: Duration = Duration::from_millis(150);
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(400);
/// Fewer than the master works on at once.
const MOST_IN_FLIGHT: usize = 4;
/// The rest after a chunk failed, as when the master's disk is full.
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// A range of a log file to send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upload {
    pub id: AttemptId,
    pub offset: u64,
    pub length: u64,
    pub last: bool,
}

#[derive(Default)]
struct Log {
    spooled: u64,
    /// The file will not grow.
    whole: bool,
    stored: u64,
    /// It is in `due` or in flight.
    scheduled: bool,
}

pub struct Uploads {
    logs: BTreeMap<AttemptId, Log>,
    due: VecDeque<AttemptId>,
    in_flight: BTreeMap<AttemptId, (Upload, Tick)>,
    window: u64,
    resting_until: Option<Tick>,
}

impl Default for Uploads {
    fn default() -> Self {
        Self {
            logs: BTreeMap::new(),
            due: VecDeque::new(),
            in_flight: BTreeMap::new(),
            window: SMALLEST_WINDOW,
            resting_until: None,
        }
    }
}

impl Uploads {
    pub fn spooled(&mut self, id: AttemptId, bytes: u64, whole: bool) {
        if bytes > 0 {
            let log = self.logs.entry(id).or_default();
            (log.spooled, log.whole) = (bytes, whole);
            self.schedule(id);
        }
    }

    /// Whether the master lacks part of the attempt's log file, or has not synced it.
    pub fn is_pending(&self, id: AttemptId) -> bool {
        self.logs.contains_key(&id)
    }

    pub fn retain(&mut self, keep: impl Fn(AttemptId) -> bool) {
        self.logs.retain(|&id, _| keep(id));
    }

    /// A new connection may be slower, and its master may have lost what it had not synced.
    pub fn reconnected(&mut self) {
        (self.window, self.resting_until) = (SMALLEST_WINDOW, None);
        for id in self.logs.keys().copied().collect::<Vec<_>>() {
            self.schedule(id);
        }
    }

    pub fn next(&mut self, now: Tick) -> Option<Upload> {
        self.resting_until.take_if(|until| *until <= now);
        let room = self.window.saturating_sub(self.in_flight.values().map(|(upload, _)| upload.length).sum());
        if self.resting_until.is_some() || self.in_flight.len() >= MOST_IN_FLIGHT || room < self.window / 2 {
            return None;
        }
        let (id, log) =
            std::iter::from_fn(|| self.due.pop_front()).find_map(|id| Some((id, self.logs.get(&id)?)))?;
        let offset = log.stored.min(log.spooled);
        let length = room.min(log.spooled - offset);
        let upload = Upload { id, offset, length, last: log.whole && offset + length == log.spooled };
        self.in_flight.insert(id, (upload, now));
        Some(upload)
    }

    /// `stored` is the length that the master now has, or `None` if the chunk failed.
    pub fn finished(&mut self, id: AttemptId, stored: Option<u64>, now: Tick) {
        let Some((upload, sent_at)) = self.in_flight.remove(&id) else { return };
        let took = now.since(sent_at);
        // The last chunk waits for a sync, which says nothing of the link.
        if took > SLOW_ROUND_TRIP && !upload.last {
            self.window = (self.window / 2).max(SMALLEST_WINDOW);
        } else if took < QUICK_ROUND_TRIP && stored.is_some() && upload.length >= self.window / 2 {
            self.window = (self.window * 2).min(LARGEST_WINDOW);
        }

        let Some(log) = self.logs.get_mut(&id) else { return };
        (log.scheduled, log.stored) = (false, stored.unwrap_or(log.stored));
        if stored.is_none() {
            self.resting_until = Some(now + RETRY_AFTER);
            self.schedule(id);
        } else if upload.last && log.stored >= log.spooled {
            self.logs.remove(&id);
        } else if log.whole || log.stored < log.spooled {
            self.schedule(id);
        }
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.resting_until
    }

    fn schedule(&mut self, id: AttemptId) {
        if self.logs.get_mut(&id).is_some_and(|log| !std::mem::replace(&mut log.scheduled, true)) {
            self.due.push_back(id);
        }
    }
}
