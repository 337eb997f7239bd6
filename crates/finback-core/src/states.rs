//! The states of runs, tasks, attempts and workers, and other closed sets of words.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

states!(
    /// What started a run.
    Trigger {
        Submit = "submit",
        Start = "start",
        Schedule = "schedule",
        /// A backfill, or one of its runs.
        Backfill = "backfill",
        /// A task of another run.
        Workflow = "workflow",
        Webhook = "webhook",
        /// The success of a workflow that it follows.
        After = "after",
        File = "file",
    }
);

states!(RunState {
    /// It waits for its turn under `concurrency`, or for the end of maintenance.
    Queued = "queued",
    Running = "running",
    /// Restored from a backup, and waiting for an operator.
    Held = "held",
    Cancelling = "cancelling",
    Succeeded = "succeeded",
    Failed = "failed",
    Cancelled = "cancelled",
});

states!(TaskState {
    /// For a task that it needs, a pause, or what it is there to wait for.
    Waiting = "waiting",
    /// For a worker.
    Queued = "queued",
    /// Sent to a worker, which has not yet said that it started.
    Assigned = "assigned",
    Running = "running",
    Cancelling = "cancelling",
    Succeeded = "succeeded",
    Failed = "failed",
    Cancelled = "cancelled",
    Skipped = "skipped",
});

states!(AttemptState {
    Assigned = "assigned",
    Running = "running",
    Succeeded = "succeeded",
    Failed = "failed",
    TimedOut = "timed_out",
    Cancelled = "cancelled",
    Lost = "lost",
});

states!(WorkerState {
    Live = "live",
    Draining = "draining",
    Unreachable = "unreachable",
    Lost = "lost",
});

states!(
    /// What has become of an event.
    EventState {
        /// Its workflow is paused or has too many runs, or the cluster is under maintenance.
        Waiting = "waiting",
        Started = "started",
        /// No trigger wanted it.
        Ignored = "ignored",
        /// `concurrency` has turned it away.
        Skipped = "skipped",
        /// No run could be made of it.
        Failed = "failed",
    }
);

states!(
    /// What has become of a scheduled time, from the most pressing to the least.
    FiringState {
        Failed = "failed",
        /// It is due, and has no run.
        Missing = "missing",
        /// It has succeeded, and a workflow that it follows has been run again for that time since.
        Stale = "stale",
        Running = "running",
        /// It is not due yet, or waits for its turn.
        Coming = "coming",
        Done = "done",
    }
);

impl Trigger {
    pub fn is_event(self) -> bool {
        matches!(self, Self::Webhook | Self::After | Self::File)
    }
}

impl FiringState {
    /// Whether only a person can make it done.
    pub fn is_hole(self) -> bool {
        matches!(self, Self::Failed | Self::Missing | Self::Stale)
    }
}

impl RunState {
    pub fn can_be_cancelled(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Held)
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl TaskState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled | Self::Skipped)
    }

    pub fn is_on_a_worker(self) -> bool {
        matches!(self, Self::Assigned | Self::Running | Self::Cancelling)
    }
}

impl WorkerState {
    pub fn is_away(self) -> bool {
        matches!(self, Self::Unreachable | Self::Lost)
    }
}

impl AttemptState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Assigned | Self::Running)
    }
}

/// How many of a run's tasks are in each state. A task with items counts as those. `running` includes assigned and
/// cancelling ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub waiting: u32,
    pub queued: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub cancelled: u32,
    pub skipped: u32,
}

impl Counts {
    pub fn of(&mut self, state: TaskState) -> &mut u32 {
        match state {
            TaskState::Waiting => &mut self.waiting,
            TaskState::Queued => &mut self.queued,
            TaskState::Assigned | TaskState::Running | TaskState::Cancelling => &mut self.running,
            TaskState::Succeeded => &mut self.succeeded,
            TaskState::Failed => &mut self.failed,
            TaskState::Cancelled => &mut self.cancelled,
            TaskState::Skipped => &mut self.skipped,
        }
    }

    pub fn finished(&self) -> u32 {
        self.succeeded + self.failed + self.cancelled + self.skipped
    }

    pub fn total(&self) -> u32 {
        self.finished() + self.waiting + self.queued + self.running
    }
}

states!(TaskAction {
    Approve = "approve",
    Reject = "reject",
    MarkSucceeded = "mark_succeeded",
});

states!(WorkerAction {
    Drain = "drain",
    Undrain = "undrain",
    Forget = "forget",
    Revoke = "revoke",
});

states!(
    /// Each may do all that those before it may.
    Role {
        Viewer = "viewer",
        Operator = "operator",
        Admin = "admin",
    }
);

states!(
    /// A change to which a token can be limited.
    TokenAction {
        Start = "start",
        Submit = "submit",
        Backfill = "backfill",
        Cancel = "cancel",
        Retry = "retry",
        /// This allows rejecting too.
        Approve = "approve",
        Apply = "apply",
        /// This allows resuming too.
        Pause = "pause",
    }
);

states!(CredentialKind {
    /// For a program.
    Token = "token",
    /// A person's terminal.
    Login = "login",
    /// A person's browser.
    Session = "session",
    /// It is traded for a session, once.
    Link = "link",
});

states!(#[schemars(rename = "Outcome")] AuditOutcome {
    Done = "done",
    /// It was allowed, but all was as it asks already.
    NoEffect = "no_effect",
    Refused = "refused",
    /// It is under way, or the master failed meanwhile.
    Unknown = "unknown",
});

states!(MasterState {
    Leader = "leader",
    Standby = "standby",
    Away = "away",
});

states!(Delivery {
    Pending = "pending",
    Delivered = "delivered",
    Abandoned = "abandoned",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(9) => write!(
                f,
                "killed by signal 9, which is also how the kernel ends a task that is out of memory"
            ),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
        }
    }
}
