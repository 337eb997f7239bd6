//! Passing on when the parts of running attempts' logs were written. Nothing depends on it, since reports bring all.

use crate::core::ToAgent;
use finback_core::{AttemptId, LogTimes};
use finback_protocol::{codes, to_json};
use finback_rpc::Message;
use finback_wire::LiveLogTimes;
use std::collections::HashMap;

#[derive(Default)]
pub struct RunningLogTimes(HashMap<AttemptId, LogTimes>);

impl RunningLogTimes {
    /// Returns what to tell the master, ahead of the bytes that the keeper's message announces.
    pub fn on_keeper(&mut self, message: &ToAgent) -> Option<Message> {
        match message {
            ToAgent::Attached(_) => {
                self.0.clear();
                None
            }
            ToAgent::Spooled { id, times, .. } if !times.is_empty() => {
                self.0.entry(*id).or_default().extend(times.clone());
                Some(notification(*id, times))
            }
            ToAgent::Ended(ended) => {
                let report = &ended.report;
                self.0.remove(&report.id).map(|_| notification(report.id, &report.log_times))
            }
            _ => None,
        }
    }

    /// What a master that has just registered the worker lacks.
    pub fn all(&self) -> impl Iterator<Item = Message> {
        self.0.iter().map(|(&id, times)| notification(id, times))
    }
}

fn notification(id: AttemptId, times: &LogTimes) -> Message {
    Message::new(codes::LOG_TIMES, to_json(&LiveLogTimes { id, times: times.clone() }))
}
