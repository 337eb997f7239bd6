//! The agent's session with the master: registration, heartbeats, and noticing that the master has gone silent.

use finback_core::time::Tick;
use finback_wire::Timing;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Disconnected,
    /// The agent has not registered yet, since no keeper has said what the worker holds.
    Connected,
    Registering {
        sent_at: Tick,
    },
    Registered {
        last_answer: Tick,
        next_heartbeat: Tick,
    },
}

#[derive(Default)]
pub struct Session {
    state: State,
    /// The intervals that the master named last. They stay in force between connections.
    timing: Timing,
    heartbeats_sent: u64,
    /// When each heartbeat that has no reply yet was sent, by its number.
    unanswered: BTreeMap<u64, Tick>,
}

impl Session {
    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub fn needs_registration(&self) -> bool {
        matches!(self.state, State::Connected)
    }

    pub fn has_sent_registration(&self) -> bool {
        matches!(self.state, State::Registering { .. } | State::Registered { .. })
    }

    pub fn is_registered(&self) -> bool {
        matches!(self.state, State::Registered { .. })
    }

    pub fn connected(&mut self) {
        self.state = State::Connected;
    }

    pub fn disconnected(&mut self) {
        self.state = State::Disconnected;
        self.unanswered.clear();
    }

    /// Returns the number of the heartbeat that goes with the registration.
    pub fn begin_registration(&mut self, now: Tick) -> u64 {
        self.state = State::Registering { sent_at: now };
        self.heartbeats_sent += 1;
        self.heartbeats_sent
    }

    /// Returns when the registration was sent, or `None` if none was waiting for an answer.
    pub fn registration_answered(&mut self, timing: Timing, now: Tick) -> Option<Tick> {
        let State::Registering { sent_at } = self.state else { return None };
        self.timing = timing;
        self.state = State::Registered { last_answer: now, next_heartbeat: sent_at + timing.heartbeat };
        Some(sent_at)
    }

    /// If a heartbeat is due, counts it as sent and returns its number.
    pub fn take_due_heartbeat(&mut self, now: Tick) -> Option<u64> {
        let State::Registered { next_heartbeat, .. } = &mut self.state else { return None };
        if now < *next_heartbeat {
            return None;
        }
        *next_heartbeat = now + self.timing.heartbeat;
        self.heartbeats_sent += 1;
        self.unanswered.insert(self.heartbeats_sent, now);
        Some(self.heartbeats_sent)
    }

    /// Returns when the heartbeat was sent, or `None` if it was not sent on this connection.
    pub fn heartbeat_answered(&mut self, number: u64, now: Tick) -> Option<Tick> {
        let State::Registered { last_answer, .. } = &mut self.state else { return None };
        let sent_at = self.unanswered.remove(&number)?;
        *last_answer = now;
        Some(sent_at)
    }

    pub fn make_heartbeat_due(&mut self, now: Tick) {
        if let State::Registered { next_heartbeat, .. } = &mut self.state {
            *next_heartbeat = now;
        }
    }

    /// Whether the master has been silent for so long that the connection is to be given up.
    pub fn has_timed_out(&self, now: Tick) -> bool {
        self.timeout_at().is_some_and(|at| at <= now)
    }

    pub fn next_wake(&self) -> Option<Tick> {
        let timeout_at = self.timeout_at()?;
        match self.state {
            State::Registered { next_heartbeat, .. } => Some(timeout_at.min(next_heartbeat)),
            _ => Some(timeout_at),
        }
    }

    fn timeout_at(&self) -> Option<Tick> {
        match self.state {
            State::Registering { sent_at: since } | State::Registered { last_answer: since, .. } => {
                Some(since + self.timing.unreachable_after)
            }
            State::Disconnected | State::Connected => None,
        }
    }
}
