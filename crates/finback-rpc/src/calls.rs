//! The calls that wait for their reply on one connection.

use crate::{CallError, TypeCode};
use bytes::Bytes;
use slab::Slab;
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::time::Instant;

/// An opaque holds a serial number in its high bits, and the call's slot in the table in this many low bits. The
/// serial number keeps a late reply from completing the next call in the same slot.
const SLOT_BITS: u32 = 24;

#[derive(Default)]
pub struct Calls {
    table: Slab<Call>,
    serial: u64,
    /// No call's deadline is before this. One timer serves all calls, which costs far less than one for each.
    pub next_deadline: Option<Instant>,
}

struct Call {
    opaque: i64,
    deadline: Instant,
    timeout: Duration,
    waker: Option<Waker>,
    outcome: Option<Result<Bytes, CallError>>,
}

fn slot(opaque: i64) -> usize {
    opaque as usize % (1 << SLOT_BITS)
}

impl Calls {
    /// Adds a call, and returns its opaque and whether it has moved `next_deadline`. Returns `None` if the table is
    /// full.
    pub fn add(&mut self, deadline: Instant, timeout: Duration) -> Option<(i64, bool)> {
        let entry = self.table.vacant_entry();
        if entry.key() >= 1 << SLOT_BITS {
            return None;
        }
        self.serial = self.serial % (1 << (62 - SLOT_BITS)) + 1;
        let opaque = (self.serial << SLOT_BITS | entry.key() as u64) as i64;
        entry.insert(Call { opaque, deadline, timeout, waker: None, outcome: None });
        let is_earliest = self.next_deadline.is_none_or(|next| deadline < next);
        if is_earliest {
            self.next_deadline = Some(deadline);
        }
        Some((opaque, is_earliest))
    }

    /// Polls for a call's outcome, and removes the call once that is ready.
    pub fn poll(&mut self, opaque: i64, waker: &Waker) -> Poll<Result<Bytes, CallError>> {
        let call = &mut self.table[slot(opaque)];
        let Some(outcome) = call.outcome.take() else {
            call.waker = Some(waker.clone());
            return Poll::Pending;
        };
        self.remove(opaque);
        Poll::Ready(outcome)
    }

    pub fn remove(&mut self, opaque: i64) {
        self.table.remove(slot(opaque));
    }

    /// Completes a call with its reply. A reply that comes after its deadline finds no call, and is dropped.
    pub fn complete(&mut self, opaque: i64, type_code: TypeCode, body: Bytes) {
        if let Some(call) = self.table.get_mut(slot(opaque)).filter(|call| call.opaque == opaque) {
            call.end(match type_code {
                TypeCode::ERROR => Err(CallError::Refused(String::from_utf8_lossy(&body).into_owned())),
                _ => Ok(body),
            });
        }
    }

    pub fn expire(&mut self, now: Instant) {
        for (_, call) in self.table.iter_mut().filter(|(_, call)| call.deadline <= now) {
            call.end(Err(CallError::Deadline(call.timeout)));
        }
        self.next_deadline =
            self.table.iter().map(|(_, call)| call.deadline).filter(|&deadline| deadline > now).min();
    }

    pub fn close(&mut self) {
        for (_, call) in &mut self.table {
            call.end(Err(CallError::Closed));
        }
    }
}

impl Call {
    fn end(&mut self, outcome: Result<Bytes, CallError>) {
        self.outcome.get_or_insert(outcome);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
