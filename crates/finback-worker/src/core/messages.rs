//! The messages between the agent and the keeper.

use finback_core::time::Tick;
use finback_core::{AttemptId, Incarnation, LogTimes};
use finback_wire::{Assignment, NotStarted, Report};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// An upgraded agent meets the keeper that the old one started, so a change that either could misread
/// needs a new version.
pub const KEEPER_PROTOCOL: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToKeeper {
    /// Run the attempt. From `start_by` on, the master may have given up on it, so it must be given back.
    Start {
        assignment: Box<Assignment>,
        start_by: Tick,
    },
    Kill(AttemptId),
    /// The agent could not stage the attempt. The keeper is to hold that as the attempt's result.
    Refuse(AttemptId, NotStarted),
    /// The master answered a heartbeat that was sent at this time.
    Renew(Tick),
    /// The master has stored the attempt's report and log.
    Forget(AttemptId),
    /// Give back the attempts that have not started.
    Drain,
    /// Stop every task. With `force`, the tasks get no grace.
    StopAll {
        force: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    /// This is always the first message. The state of each attempt follows, as if it had just changed.
    Attached(Attached),
    Started {
        id: AttemptId,
        at: Tick,
    },
    /// The attempt's log file now has this length.
    Spooled {
        id: AttemptId,
        bytes: u64,
        /// When its new parts were written.
        #[serde(default)]
        times: LogTimes,
    },
    Ended(Box<Ended>),
    /// Answers `Renew`, which shows that the keeper is not stuck.
    Renewed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attached {
    pub incarnation: Incarnation,
    /// Earlier incarnations of which no process is left.
    pub buried: Vec<Incarnation>,
    pub renewed_at: Tick,
    /// Every attempt that the keeper has, with its lease if it must be killed by then.
    pub held: Vec<(AttemptId, Option<Duration>)>,
    /// The newest wire protocol whose tasks this keeper runs correctly.
    #[serde(default = "finback_wire::first_protocol")]
    pub protocol: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub report: Report,
    pub at: Tick,
    /// The patterns of the artifacts that the agent must bring to the master ahead of the report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<String>,
}
