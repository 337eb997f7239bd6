//! The calls that wait for their reply on one connection.

use crate::{CallError, TypeCode};
use bytes::Bytes;
use slab::Slab;
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::time::Instant;

/// An opaque is a count above a place in the table. The count keeps a late reply from the place's next call.
const PLACE_BITS: u32 = 24;

#[derive(Default)]
pub struct Calls {
    table: Slab<Call>,
    made: u64,
    /// No deadline is before this. One timer serves all, which costs far less than one for each call.
    pub next_deadline: Option<Instant>,
}

struct Call {
    opaque: i64,
    deadline: Instant,
    allowed: Duration,
    waker: Option<Waker>,
    outcome: Option<Result<Bytes, CallError>>,
}

fn place(opaque: i64) -> usize {
    opaque as usize % (1 << PLACE_BITS)
}

impl Calls {
    /// Returns the call's opaque, and whether it has moved `next_deadline`.
    pub fn add(&mut self, deadline: Instant, allowed: Duration) -> Option<(i64, bool)> {
        let entry = Some(self.table.vacant_entry()).filter(|entry| entry.key() < 1 << PLACE_BITS)?;
        self.made = self.made % (1 << (62 - PLACE_BITS)) + 1;
        let opaque = (self.made << PLACE_BITS | entry.key() as u64) as i64;
        entry.insert(Call { opaque, deadline, allowed, waker: None, outcome: None });
        let is_earliest = self.next_deadline.is_none_or(|next| deadline < next);
        if is_earliest {
            self.next_deadline = Some(deadline);
        }
        Some((opaque, is_earliest))
    }

    /// The call is removed when this is ready.
    pub fn poll(&mut self, opaque: i64, waker: &Waker) -> Poll<Result<Bytes, CallError>> {
        let call = &mut self.table[place(opaque)];
        let Some(outcome) = call.outcome.take() else {
            call.waker = Some(waker.clone());
            return Poll::Pending;
        };
        self.remove(opaque);
        Poll::Ready(outcome)
    }

    pub fn remove(&mut self, opaque: i64) {
        self.table.remove(place(opaque));
    }

    /// A reply that comes after its deadline finds no call, and is dropped.
    pub fn complete(&mut self, opaque: i64, type_code: TypeCode, body: Bytes) {
        if let Some(call) = self.table.get_mut(place(opaque)).filter(|call| call.opaque == opaque) {
            call.end(match type_code {
                TypeCode::ERROR => Err(CallError::Refused(String::from_utf8_lossy(&body).into_owned())),
                _ => Ok(body),
            });
        }
    }

    pub fn expire(&mut self, now: Instant) {
        for (_, call) in self.table.iter_mut().filter(|(_, call)| call.deadline <= now) {
            call.end(Err(CallError::Deadline(call.allowed)));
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
