//! All that users can ask of the engine.

use crate::{NewEvent, Plan, ProjectEdit, Provenance, SealedSecret, VersionRecord};
use finback_api::{EventStatus, Retried, RetryQuery, RunSummary, Start, TaskOverride, WorkerStatus};
use finback_core::{Digest, RunId, SecretString, Trigger, WorkerAction};
use finback_workflow::alerts::ClusterAlerts;
use finback_workflow::{Name, Project, Workflow};
use jiff::tz::TimeZone;
use std::sync::Arc;
use std::time::Duration;

/// The driver's number for a command, which comes back with the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug)]
pub enum Command {
    /// Changes nothing. Its reply shows that all earlier changes are stored.
    Sync,
    /// Makes a run of a workflow that comes with the command.
    Submit(Box<NewRun>),
    /// Makes a run of a stored workflow. `zone` serves if that has none of its own.
    Start {
        workflow: Name,
        request: Start,
        zone: TimeZone,
    },
    /// Stores a delivery or a replay, and starts its run if that may be. A delivery with a known key has no effect.
    Offer(Box<NewEvent>),
    SetMaintenance {
        is_on: bool,
        note: Option<String>,
        by: Option<String>,
    },
    Steer {
        run: RunId,
        action: RunAction,
    },
    /// Takes a failed run off the list of those that are failing.
    Dismiss(RunId),
    /// Deletes some finished runs that are past their retention.
    Expire(Retention),
    /// Stores the next version of each workflow. Runs that have begun keep theirs.
    Define {
        versions: Vec<NewVersion>,
        /// The workflows to delete in the same commit.
        pruned: Vec<Name>,
    },
    Project(Project, ProjectEdit),
    /// The workflow's runs stay, and unfinished ones go on.
    DeleteWorkflow(Name),
    SetPaused {
        workflow: Name,
        paused: bool,
    },
    /// Tasks that are in the pool stay, even beyond a new size.
    SetPool {
        name: Name,
        size: u32,
        may_replace: bool,
    },
    /// Tasks that name the pool wait until it is made again.
    DeletePool(Name),
    /// Without `sealed`, the secret lasts only as long as this engine.
    SetSecret {
        name: Name,
        value: SecretString,
        /// Stands for the value in the keys of cached tasks.
        version: Digest,
        sealed: Option<SealedSecret>,
        may_replace: bool,
    },
    DeleteSecret(Name),
    SetAlerts(Project, ClusterAlerts),
    /// Sends a message over each of the project's routes, and over those of a stored workflow.
    TestAlerts {
        project: Project,
        workflow: Option<String>,
        /// The index of the only route to try, where the workflow's come first.
        route: Option<usize>,
    },
    /// `worker` is a name or an id.
    Worker {
        worker: String,
        action: WorkerAction,
    },
}

#[derive(Clone, Debug)]
pub struct NewVersion {
    pub workflow: Arc<Workflow>,
    /// `None` if the stored version stays, and only its file has moved.
    pub record: Option<VersionRecord>,
    /// `None` keeps the one that the workflow has.
    pub provenance: Option<Provenance>,
}

/// A submission or a backfill. Its plan is made beforehand, since that takes long for a large workflow.
#[derive(Clone, Debug)]
pub struct NewRun {
    /// Set by a caller that must know the id beforehand. It must be random.
    pub id: Option<RunId>,
    pub plan: Arc<Plan>,
    /// The workflow whose secrets, pools and called workflows must exist.
    pub needs_of: Arc<Workflow>,
    pub trigger: Trigger,
    pub key: Option<String>,
    pub by: Option<String>,
}

/// What a person does to a run.
#[derive(Clone, Debug)]
pub enum RunAction {
    /// Tasks with `when: always` still run, unless `force` is set.
    Cancel { force: bool, by: Option<String> },
    /// Lets a run go on that was restored from a backup.
    Release,
    /// Reruns what has not succeeded, even while other branches run.
    Retry(RetryQuery),
    /// Approves or rejects a task, or marks it as succeeded.
    Override(TaskOverride),
}

/// Which finished runs to keep: those that are recent, and each workflow's latest.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub keep_for: Duration,
    pub keep_latest: u32,
}

#[derive(Debug)]
pub enum Reply {
    Done,
    Run(Box<RunSummary>),
    Retried(Box<Retried>),
    Event(Box<EventStatus>),
    Worker(Box<WorkerStatus>),
    AlertsRaised(usize),
    Expired {
        has_more: bool,
    },
    /// The command has changed nothing, since all was as it asks already.
    NoEffect(Box<Reply>),
}

impl Reply {
    pub(crate) fn with_effect(self, had_effect: bool) -> Self {
        if had_effect { self } else { Self::NoEffect(Box::new(self)) }
    }

    /// The reply itself, and whether its command had an effect.
    pub fn split(self) -> (Self, bool) {
        match self {
            Self::NoEffect(reply) => (*reply, false),
            reply => (reply, true),
        }
    }
}

impl Command {
    /// Stores one version, of a file that is kept nowhere in particular.
    pub fn define(record: VersionRecord, workflow: Arc<Workflow>) -> Self {
        let versions = vec![NewVersion { workflow, record: Some(record), provenance: None }];
        Self::Define { versions, pruned: Vec::new() }
    }

    /// The project in which the command makes something, and which may have been deleted since it was sent.
    pub(crate) fn target(&self) -> Option<&Project> {
        match self {
            Self::Submit(run) => Some(run.plan.spec.workflow.project()),
            Self::Define { versions, .. } => Some(versions.first()?.workflow.project()),
            Self::SetPool { name, .. } | Self::SetSecret { name, .. } => Some(&name.project),
            Self::SetAlerts(project, _) => Some(project),
            _ => None,
        }
    }

    /// Whether its reply waits for no batch, so that a commit which fails does not concern it.
    pub fn bypasses_batches(&self) -> bool {
        matches!(self, Self::Submit(run) if run.key.is_none())
    }
}
