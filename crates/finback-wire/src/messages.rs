//! The notifications in each direction.

use crate::{Arrivals, Assignment, Heartbeat, Refusal, Register, Report, Running, Timing, WatchOrder};
use finback_core::{AttemptId, WatchId};

/// A worker's notifications, which the master takes in order.
#[derive(Clone, Debug, PartialEq)]
pub enum ToMaster {
    /// The worker can read the master's folder. It says so before it registers.
    SeesMaster,
    Register(Box<Register>),
    Heartbeat(Heartbeat),
    Running(Running),
    Report(Box<Report>),
    /// The worker has stopped watching for the file of this attempt, perhaps because that has arrived.
    LookAgain(AttemptId),
    Arrivals(Arrivals),
    /// The worker holds nothing and is going away.
    Leave,
}

/// The master's notifications, which the worker takes in order.
#[derive(Clone, Debug, PartialEq)]
pub enum ToWorker {
    Registered(Timing),
    Refused(Refusal),
    HeartbeatReply(u64),
    Dispatch(Box<Assignment>),
    RunningAck(AttemptId),
    Kill(AttemptId),
    /// The report is on the master's disk.
    ReportAck(AttemptId),
    Watch(Vec<WatchOrder>),
    Unwatch(Vec<WatchId>),
    /// The watch's last arrivals are on the master's disk.
    ArrivalsAck(WatchId),
}
