//! Decides which chunk of which log goes to the master next.

use finback_core::AttemptId;
use finback_core::time::Tick;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The bounds of the window, which is how many bytes may be unacknowledged. The window follows the connection's speed,
/// so that a heartbeat or a result never waits long behind logs.
const MIN_WINDOW: u64 = 16 << 10;
const MAX_WINDOW: u64 = 2 << 20;
const QUICK_ROUND_TRIP: Duration = Duration::from_millis(150);
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(400);
/// This is fewer than the calls that the master works on at once.
const MAX_IN_FLIGHT: u64 = 4;
/// The pause after a chunk has failed, as when the master's disk is full.
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// A range of a log file to send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upload {
    pub id: AttemptId,
    pub offset: u64,
    pub length: u64,
    /// The chunk ends the log, so the master syncs the file before it answers.
    pub last: bool,
}

#[derive(Default)]
struct Log {
    /// The length of the log file on the worker.
    spooled: u64,
    /// The file will not grow.
    is_complete: bool,
    /// Where the next chunk starts.
    sent: u64,
    /// The log is in the queue of those that have something to send.
    is_due: bool,
}

pub struct Uploads {
    logs: BTreeMap<AttemptId, Log>,
    /// The logs that have something to send, in the order in which they take turns.
    due: VecDeque<AttemptId>,
    in_flight: Vec<InFlight>,
    window: u64,
    paused_until: Option<Tick>,
}

struct InFlight {
    upload: Upload,
    sent_at: Tick,
}

impl Default for Uploads {
    fn default() -> Self {
        Self {
            logs: BTreeMap::new(),
            due: VecDeque::new(),
            in_flight: Vec::new(),
            window: MIN_WINDOW,
            paused_until: None,
        }
    }
}

impl Uploads {
    /// Notes the new length of a log file, and whether that is its final length.
    pub fn spooled(&mut self, id: AttemptId, bytes: u64, is_complete: bool) {
        if bytes > 0 {
            let log = self.logs.entry(id).or_default();
            log.spooled = bytes;
            log.is_complete = is_complete;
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

    /// Starts over with the smallest window, since a new connection may be slower. Every log is due again, since the
    /// master may have lost what it had not synced.
    pub fn reconnected(&mut self) {
        self.window = MIN_WINDOW;
        self.paused_until = None;
        for id in self.logs.keys().copied().collect::<Vec<_>>() {
            self.schedule(id);
        }
    }

    pub fn next(&mut self, now: Tick) -> Option<Upload> {
        if self.paused_until.is_some_and(|until| now < until) {
            return None;
        }
        self.paused_until = None;
        let bytes_in_flight: u64 = self.in_flight.iter().map(|chunk| chunk.upload.length).sum();
        let max_chunk = self.window / MAX_IN_FLIGHT;
        if self.in_flight.len() as u64 >= MAX_IN_FLIGHT || bytes_in_flight + max_chunk > self.window {
            return None;
        }
        let id = std::iter::from_fn(|| self.due.pop_front()).find(|id| self.logs.contains_key(id))?;
        let log = self.logs.get_mut(&id)?;
        let offset = log.sent.min(log.spooled);
        log.sent = log.spooled.min(offset + max_chunk);
        log.is_due = log.sent < log.spooled;
        if log.is_due {
            self.due.push_back(id);
        }
        let upload = Upload { id, offset, length: log.sent - offset, last: log.is_complete && !log.is_due };
        self.in_flight.push(InFlight { upload, sent_at: now });
        Some(upload)
    }

    /// `stored` is the length that the master now has, or `None` if the chunk failed.
    pub fn finished(&mut self, upload: Upload, stored: Option<u64>, now: Tick) {
        let Some(index) = self.in_flight.iter().position(|chunk| chunk.upload == upload) else { return };
        let took = now.since(self.in_flight.remove(index).sent_at);
        // The last chunk waits for a sync, so its time says nothing of the connection's speed.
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
                // The master may already have more, which an earlier agent has sent.
                log.sent = log.sent.max(stored);
                return;
            }
            None => {
                log.sent = log.sent.min(upload.offset);
                self.paused_until = Some(now + RETRY_AFTER);
            }
        }
        self.schedule(upload.id);
    }

    pub fn next_wake(&self) -> Option<Tick> {
        self.paused_until
    }

    fn schedule(&mut self, id: AttemptId) {
        if let Some(log) = self.logs.get_mut(&id)
            && !log.is_due
        {
            log.is_due = true;
            self.due.push_back(id);
        }
    }
}
