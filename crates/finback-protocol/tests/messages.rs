//! The JSON on the wire. Each line of `messages.txt` is a type code and a body. Workers of other releases send and
//! expect such messages, so a line may be added, but one that changes needs a new version of the protocol.

#![allow(clippy::unwrap_used)]

use finback_protocol::{Notification, codes};
use finback_rpc::{Message, TypeCode};
use finback_wire::{ToMaster, ToWorker};
use std::collections::BTreeSet;

#[test]
fn messages_are_written_as_they_were_read() {
    let mut seen = BTreeSet::new();
    for line in include_str!("messages.txt").lines() {
        let (code, body) = line.split_once(' ').unwrap_or((line, ""));
        let message = Message::new(TypeCode(code.parse().unwrap()), body);
        let rewritten = if codes::TO_MASTER.contains(&message.type_code) {
            ToMaster::decode(&message).expect(line).encode()
        } else {
            ToWorker::decode(&message).expect(line).encode()
        };
        assert_eq!((rewritten.type_code, rewritten.body), (message.type_code, message.body));
        seen.insert(message.type_code.0);
    }
    assert_eq!(seen.len(), codes::TO_MASTER.len() + codes::TO_WORKER.len());
}
