//! Which piece of which log goes to the master next.

use finback_core::AttemptId;
use finback_core::time::Tick;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The bounds of the bytes that may be unacknowledged. The window follows the link's speed, so that a
/// heartbeat or a result never waits long behind logs.
const MIN_WINDOW: u64 = 16 << 10;
const MAX_WINDOW: u64 = 2 << 20;
const QUICK_ROUND_TRIP: Duration = Duration::from_millis(150);
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(400);
/// Fewer than the master works on at once.
const MAX_IN_FLIGHT: u64 = 4;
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
    /// Where the next chunk starts.
    sent: u64,
    is_due: bool,
}

pub struct Uploads {
    logs: BTreeMap<AttemptId, Log>,
    /// Logs take turns.
    due: VecDeque<AttemptId>,
    in_flight: Vec<(Upload, Tick)>,
    window: u64,
    resting_until: Option<Tick>,
}

impl Default for Uploads {
    fn default() -> Self {
        Self {
            logs: BTreeMap::new(),
            due: VecDeque::new(),
            in_flight: Vec::new(),
            window: MIN_WINDOW,
            resting_until: None,
        }
    }
}

impl Uploads {
    pub fn spooled(&mut self, id: AttemptId, bytes: u64, whole: bool) {
        if bytes > 0 {
            let log = self.logs.entry(id).or_default();
            log.spooled = bytes;
            log.whole = whole;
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
        self.window = MIN_WINDOW;
        self.resting_until = None;
        for id in self.logs.keys().copied().collect::<Vec<_>>() {
            self.schedule(id);
        }
    }

    pub fn next(&mut self, now: Tick) -> Option<Upload> {
        self.resting_until.take_if(|until| *until <= now);
        let in_flight: u64 = self.in_flight.iter().map(|(upload, _)| upload.length).sum();
        let most = self.window / MAX_IN_FLIGHT;
        if self.resting_until.is_some()
            || self.in_flight.len() as u64 >= MAX_IN_FLIGHT
            || in_flight + most > self.window
        {
            return None;
        }
        let id = std::iter::from_fn(|| self.due.pop_front()).find(|id| self.logs.contains_key(id))?;
        let log = self.logs.get_mut(&id)?;
        let offset = log.sent.min(log.spooled);
        log.sent = log.spooled.min(offset + most);
        log.is_due = log.sent < log.spooled;
        if log.is_due {
            self.due.push_back(id);
        }
        let upload = Upload { id, offset, length: log.sent - offset, last: log.whole && !log.is_due };
        self.in_flight.push((upload, now));
        Some(upload)
    }

    /// `stored` is the length that the master now has, or `None` if the chunk failed.
    pub fn finished(&mut self, upload: Upload, stored: Option<u64>, now: Tick) {
        let Some(place) = self.in_flight.iter().position(|(sent, _)| *sent == upload) else { return };
        let took = now.since(self.in_flight.remove(place).1);
        // The last chunk waits for a sync, which says nothing of the link.
        if took > SLOW_ROUND_TRIP && !upload.last {
            self.window = (self.window * 3 / 4).max(MIN_WINDOW);
        } else if took < QUICK_ROUND_TRIP && stored.is_some() && upload.length >= self.window / 8 {
            self.window = (self.window + upload.length).min(MAX_WINDOW);
        }

        let Some(log) = self.logs.get_mut(&upload.id) else { return };
        match stored {
            Some(stored) if stored < upload.offset + upload.length => log.sent = log.sent.min(stored),
            Some(_) if upload.last => {
                self.logs.remove(&upload.id);
                return;
            }
            Some(stored) => {
                // The master may have more, from an agent before this one.
                log.sent = log.sent.max(stored);
                return;
            }
            None => {
                log.sent = log.sent.min(upload.offset);
                self.resting_until = Some(now + RETRY_AFTER);
            }
        }
        self.schedule(upload.id);
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.resting_until
    }

    fn schedule(&mut self, id: AttemptId) {
        if self.logs.get_mut(&id).is_some_and(|log| !std::mem::replace(&mut log.is_due, true)) {
            self.due.push_back(id);
        }
    }
}
