//! Why the engine refuses a command.

use crate::store::StoreFault;
use finback_api::ErrorCode;
use finback_core::{RunId, RunState, TaskState, WorkerId};
use finback_workflow::{Name, Project};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CommandError {
    #[error("there is no run {0}; `finback runs` lists them")]
    NoRun(RunId),
    #[error("run {run} has no task `{name}`; {}", hint(near, format!("`finback status {run}` lists them")))]
    NoTask { run: RunId, name: String, near: Option<String> },
    #[error("the latest version has no task `{0}`")]
    NoTaskInLatest(String),
    #[error("there is no stored workflow `{name}`; {}", hint(near, "`finback apply FILE` stores one"))]
    NoWorkflow { name: String, near: Option<String> },
    #[error("the project `{}` shares no workflow `{}` with this one; its admin can do so with `finback project share`", .0.project, .0)]
    NotShared(Name),
    #[error("there is no project `{0}` that you may see; `finback project list` names them")]
    NoProject(Project),
    #[error("there is a project `{0}` already")]
    ProjectExists(Project),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("task `{task}` can be approved only by {}", finback_workflow::some_of(users, 10, users.len()))]
    NoApprover { task: String, users: Vec<String> },
    #[error("task `{0}` must be approved by someone other than whoever has started the run")]
    OwnRun(String),
    #[error("no worker has the name or id `{0}`; `finback workers` lists them")]
    NoWorker(String),
    #[error("there is no pool `{0}`; `finback pool list` names them")]
    NoPool(String),
    #[error("there is a pool `{0}` already")]
    PoolExists(String),
    #[error("there is a secret `{0}` already")]
    SecretExists(String),
    #[error(
        "run {0} does not count as failing; `finback runs --failing` lists the latest failure for each set of parameters"
    )]
    NotFailing(RunId),
    #[error("there is no such route; `finback alerts list` shows them")]
    NoRoute,
    #[error("no alerts are set; see `finback alerts set --help`")]
    NoAlerts,
    #[error("several workers are named `{0}`; use one of the ids {1:?}")]
    AmbiguousWorker(String, Vec<WorkerId>),
    #[error("worker `{0}` is connected; drain and stop it first, or revoke it")]
    WorkerConnected(String),
    /// A parameter, a time or a key is not allowed.
    #[error("{0}")]
    Invalid(String),
    #[error("{}", .0.join("\n"))]
    UnmetNeeds(Vec<String>),
    #[error("the run is still {0}, and has nothing to retry yet")]
    Unfinished(RunState),
    #[error(
        "--from and --latest need a run that has ended, with no task that may still run; see `finback status {0}`"
    )]
    NotClosed(RunId),
    #[error("run {0} is of no stored workflow, so there is no later version; leave out --latest")]
    NoLaterVersion(RunId),
    #[error("in the latest version, {0}")]
    LatestVersion(String),
    #[error(
        "task `{task}` may still be running on {worker}, which has not reported; wait for that worker, or if \
         you know that the task has stopped, retry with --force"
    )]
    MayBeRunning { task: Arc<str>, worker: Arc<str> },
    #[error("the clean-up task `{0}` may be running; try again when it has ended")]
    CleanupRunning(Arc<str>),
    #[error("run {0}, which called it, is still at work with its result; try again when that run has ended")]
    CallerBusy(RunId),
    #[error("in run {0}, which called it, {1}")]
    InCaller(RunId, Box<CommandError>),
    #[error("task `{0}` {1}")]
    Task(String, TaskRefusal),
    #[error(
        "the master's unfinished runs take all the memory that they may; wait for some to end, or cancel them"
    )]
    Full,
    #[error(
        "run {0} is unfinished, and the workflow's `concurrency` skips further runs; wait for it, or cancel it"
    )]
    AtLimit(RunId),
    #[error("{0} events wait for this workflow already; try again when some have started their runs")]
    TooManyEvents(u64),
    #[error("the master has too many such requests under way; try again")]
    Busy,
    #[error(transparent)]
    Store(#[from] StoreFault),
}

/// Why a task cannot be approved, rejected or marked.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum TaskRefusal {
    #[error("has succeeded, so its outputs stand; `finback retry --from` runs it again")]
    OutputsStand,
    #[error("is running; wait for it, or cancel the run")]
    Running,
    #[error("is no approval; `finback mark` declares any task a success")]
    NoApproval,
    #[error("does not ask for approval yet")]
    NotAskingYet,
    #[error("asks for no approval, since it is over: {0}")]
    Over(TaskState),
}

impl CommandError {
    /// For a workflow that this project cannot use. Whether another project has it is not told.
    pub fn no_workflow(name: &Name, asker: &Project) -> Self {
        if name.project == *asker {
            Self::NoWorkflow { name: name.to_string(), near: None }
        } else {
            Self::NotShared(name.clone())
        }
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NoRun(_) => ErrorCode::NoSuchRun,
            Self::NoTask { .. } | Self::NoTaskInLatest(_) => ErrorCode::NoSuchTask,
            Self::NoProject(_) => ErrorCode::NoSuchProject,
            Self::NoApprover { .. } | Self::OwnRun(_) => ErrorCode::Forbidden,
            Self::NoWorkflow { .. } | Self::NotShared(_) => ErrorCode::NoSuchWorkflow,
            Self::NoWorker(_) => ErrorCode::NoSuchWorker,
            Self::NoPool(_) | Self::NoRoute | Self::NotFound(_) => ErrorCode::NotFound,
            Self::ProjectExists(_) | Self::PoolExists(_) | Self::SecretExists(_) => ErrorCode::AlreadyExists,
            Self::NoAlerts
            | Self::Conflict(_)
            | Self::NotFailing(_)
            | Self::AmbiguousWorker(..)
            | Self::WorkerConnected(_)
            | Self::LatestVersion(_) => ErrorCode::Conflict,
            Self::Invalid(_) | Self::NoLaterVersion(_) => ErrorCode::InvalidRequest,
            Self::UnmetNeeds(_) => ErrorCode::UnmetNeeds,
            Self::Unfinished(_) | Self::NotClosed(_) => ErrorCode::RunUnfinished,
            Self::MayBeRunning { .. } => ErrorCode::MayBeRunning,
            Self::CleanupRunning(_) => ErrorCode::CleanupRunning,
            Self::CallerBusy(_) => ErrorCode::CallerBusy,
            Self::InCaller(_, error) => error.code(),
            Self::Task(..) => ErrorCode::WrongTaskState,
            Self::AtLimit(_) => ErrorCode::ConcurrencyLimit,
            Self::TooManyEvents(_) => ErrorCode::Throttled,
            Self::Full => ErrorCode::MasterFull,
            Self::Store(fault) if fault.may_have_written => ErrorCode::OutcomeUnknown,
            Self::Busy | Self::Store(_) => ErrorCode::Unavailable,
        }
    }
}

fn hint(near: &Option<String>, otherwise: impl Into<String>) -> String {
    match near {
        Some(near) => format!("did you mean `{near}`?"),
        None => otherwise.into(),
    }
}
