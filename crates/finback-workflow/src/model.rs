//! A checked workflow. It is stored as JSON with each run, so a new field needs a default.

use crate::alerts::Route;
use crate::expression::{Data, Expression, Template};
use crate::kind::Job;
use crate::schedule::Schedule;
use crate::triggers::Trigger;
use crate::{Caching, Concurrency, Function, ParamRule, Python};
use crate::{Name, Project, is_default};
use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

pub type Labels = BTreeMap<String, String>;
pub type Variables = BTreeMap<String, String>;

/// A valid workflow: its tasks' names are unique, and their `needs` are in range and form no cycle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workflow {
    pub name: Name,
    pub description: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(rename = "schedule", with = "crate::schedule::stored")]
    pub schedules: Vec<Schedule>,
    #[serde(skip_serializing_if = "is_default")]
    pub triggers: Vec<Trigger>,
    #[serde(skip_serializing_if = "is_default")]
    pub timezone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<Concurrency>,
    /// The declared parameters with their defaults.
    pub params: BTreeMap<String, Option<String>>,
    /// The file's own defaults, for the parameters whose defaults its project's variables have replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced_defaults: BTreeMap<String, Option<String>>,
    /// The types, choices and descriptions of the parameters that have any.
    #[serde(skip_serializing_if = "is_default")]
    pub param_rules: BTreeMap<String, ParamRule>,
    /// The variables of `defaults`, which each task's own variables override.
    pub env: BTreeMap<String, Template>,
    /// The patterns of the files to ship, relative to the workflow file.
    pub files: Vec<String>,
    pub keep_files: Option<Duration>,
    pub same_worker: bool,
    /// How long a run may take.
    pub deadline: Option<Duration>,
    /// The times by which all that was due must have succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub due_by: Option<Schedule>,
    pub alerts: Vec<Route>,
    /// What a workflow that calls this one gets.
    pub outputs: BTreeMap<String, Template>,
    /// The secrets that tasks name.
    pub secrets: BTreeSet<String>,
    /// The tasks that expressions name.
    pub mentioned: BTreeMap<String, TaskIndex>,
    /// The distinct settings. Tasks that agree on them share an entry, which in large workflows is nearly all tasks.
    pub settings: Vec<Settings>,
    pub tasks: Vec<Task>,
}

/// A task's index in its workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskIndex(pub u32);

impl TaskIndex {
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub name: Arc<str>,
    pub action: Action,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub needs: Box<[TaskIndex]>,
    /// An index into [`Workflow::settings`].
    pub settings: u32,
    /// `None` stands for the default, which most tasks have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow: Option<Box<Flow>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Text for a shell or another interpreter.
    Script(Box<str>),
    /// A program and its arguments.
    Argv(Box<[Box<str>]>),
    Kind(Box<Job>),
    Function(Box<Function>),
    /// Runs a stored workflow.
    Call(Box<Call>),
    /// Waits for successful runs of a stored workflow.
    WaitForRun(Box<RunWait>),
    /// Waits for a person, with this question.
    Approval(Box<Template>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub workflow: Name,
    pub params: BTreeMap<String, Template>,
    /// The scheduled time of the called run; by default the caller's.
    pub at: Option<Template>,
    /// Set in the one task of a backfill. No file can ask for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backfill: Option<BackfillCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackfillCall {
    /// Each item names a finished run, which is run again from this task.
    pub from_task: Option<String>,
    pub no_downstream: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_cache: bool,
}

/// Version 1 of the store's schema holds this as a list of its first two fields, so their order must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunWait {
    pub workflow: Name,
    /// The day to wait for, which by default is the waiting run's own.
    pub date: Option<Template>,
    #[serde(default)]
    pub awaited: Awaited,
}

/// Which of a day's firings must have succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    /// The firings up to the waiting run's scheduled time, and at least the day's first.
    #[default]
    SoFar,
    WholeDay,
    /// The one firing at this time.
    Firing(Template),
    /// Any one run for the day, whatever its time and its parameters.
    AnyRun,
}

/// How a task takes part in the graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flow {
    pub when: When,
    pub condition: Option<Expression>,
    pub fan: Option<Fan>,
    /// How many of its items run at once.
    pub parallel: Option<u32>,
    pub artifacts: Vec<Template>,
    /// What is kept of an attempt that has failed. No other task gets it.
    #[serde(skip_serializing_if = "is_default")]
    pub artifacts_on_failure: Vec<Template>,
    /// The tasks whose artifacts this task gets, in place of those of all tasks above it.
    pub artifacts_from: Option<Vec<TaskIndex>>,
    #[serde(skip_serializing_if = "is_default")]
    pub approvers: Approvers,
}

/// Who may let an approval succeed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approvers {
    /// If there are none, any operator may.
    pub users: BTreeSet<String>,
    pub excludes_starter: bool,
}

/// What must have become of a task's needs, once all are over, for it to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    #[default]
    Success,
    NoFailure,
    Failure,
    Always,
}

/// What a task is repeated for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fan {
    List(Data),
    Expression(Expression),
    EveryWorker,
    /// Each combination of these lists' values.
    Matrix(Vec<(String, Fan)>),
}

/// What happens to an attempt whose worker stays silent for its whole lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnLost {
    /// The worker keeps it running, and the master fails the task with an unknown outcome.
    Fail,
    /// The worker kills it, and the master starts the next attempt.
    Retry,
}

/// What a task asks for, or a worker has. Zero asks for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub millicpus: u64,
    pub memory_bytes: u64,
    pub gpus: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The interpreter of a script; without one, its `#!` line or Bash.
    pub shell: Option<Vec<String>>,
    /// Every task may have its own, and a `BTreeMap` takes 500 bytes for one entry.
    #[serde(serialize_with = "as_map")]
    pub env: LiteMap<String, Template>,
    pub dir: Option<Template>,
    pub on: Labels,
    pub user: Option<String>,
    pub resources: Resources,
    pub pool: Option<String>,
    pub priority: i32,
    pub allow_failure: bool,
    pub retries: u32,
    /// The exit codes or HTTP statuses that are worth a retry. If there are none, all are.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_on: Vec<RangeInclusive<i32>>,
    pub retry_delay: Duration,
    pub max_retry_delay: Option<Duration>,
    pub timeout: Option<Duration>,
    pub queue_timeout: Option<Duration>,
    pub kill_grace: Duration,
    pub delay: Duration,
    pub lease: Option<Duration>,
    pub on_lost: OnLost,
    #[serde(skip_serializing_if = "is_default")]
    pub python: Option<Arc<Python>>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Template>,
    #[serde(skip_serializing_if = "is_default")]
    pub cache: Option<Box<Caching>>,
}

/// An empty `LiteMap` would be written as a list.
fn as_map<S: serde::Serializer>(env: &LiteMap<String, Template>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(env)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shell: None,
            env: LiteMap::new(),
            dir: None,
            on: Labels::new(),
            user: None,
            resources: Resources::default(),
            pool: None,
            priority: 0,
            allow_failure: false,
            retries: 0,
            retry_on: Vec::new(),
            retry_delay: Duration::from_secs(1),
            max_retry_delay: None,
            timeout: None,
            queue_timeout: None,
            kill_grace: Duration::from_secs(5),
            delay: Duration::ZERO,
            lease: None,
            on_lost: OnLost::Retry,
            python: None,
            image: None,
            cache: None,
        }
    }
}

impl Settings {
    /// What decides where and when a task runs.
    pub fn demand(&self) -> impl Eq + std::hash::Hash {
        (&self.on, &self.user, self.resources, &self.pool, self.priority, self.image.is_some())
    }

    /// The pause after this many failed attempts: `retry_delay`, doubled for each but the first.
    pub fn pause_after(&self, failures: u32) -> Duration {
        let cap = self.max_retry_delay.unwrap_or(self.retry_delay.max(Duration::from_secs(300)));
        self.retry_delay.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(cap)
    }

    pub fn retries_on(&self, code: i32) -> bool {
        self.retry_on.is_empty() || self.retry_on.iter().any(|codes| codes.contains(&code))
    }

    /// A task without retries never starts twice, whatever `defaults` says.
    pub fn retries_when_lost(&self) -> bool {
        self.retries > 0 && self.on_lost == OnLost::Retry
    }
}

impl When {
    pub fn cleans_up(self) -> bool {
        matches!(self, Self::Failure | Self::Always)
    }
}

impl Resources {
    pub fn covers(self, wanted: Self) -> bool {
        self.max(wanted) == self
    }

    /// Returns the larger amount of each resource.
    pub fn max(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.max(other.millicpus),
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
            gpus: self.gpus.max(other.gpus),
        }
    }
}

impl std::fmt::Display for Resources {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let counted = |number: f64, noun| format!("{number} {noun}{}", if number == 1.0 { "" } else { "s" });
        let parts = [
            (self.millicpus > 0).then(|| counted(self.millicpus as f64 / 1000.0, "CPU")),
            (self.memory_bytes > 0).then(|| format!("{} of memory", bytesize::ByteSize(self.memory_bytes))),
            (self.gpus > 0).then(|| counted(self.gpus.into(), "GPU")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(" and "))
    }
}

impl Workflow {
    pub fn task(&self, index: TaskIndex) -> &Task {
        &self.tasks[index.get()]
    }

    pub fn settings_of(&self, index: TaskIndex) -> &Settings {
        &self.settings[self.task(index).settings as usize]
    }

    pub fn indices(&self) -> impl DoubleEndedIterator<Item = TaskIndex> + use<> {
        (0..self.tasks.len() as u32).map(TaskIndex)
    }

    pub fn project(&self) -> &Project {
        &self.name.project
    }

    /// Drops all that ties tasks to certain workers, and approvals to certain users.
    pub fn accept_anyone(&mut self) {
        for flow in self.tasks.iter_mut().filter_map(|task| task.flow.as_mut()) {
            flow.approvers = Approvers::default();
        }
        for settings in &mut self.settings {
            settings.on.clear();
            settings.user = None;
            settings.resources = Resources::default();
        }
    }

    pub fn pools(&self) -> BTreeSet<&str> {
        self.settings.iter().filter_map(|settings| settings.pool.as_deref()).collect()
    }

    /// The workflows that its tasks run.
    pub fn called(&self) -> BTreeSet<&Name> {
        let calls = self.tasks.iter().filter_map(|task| match &task.action {
            Action::Call(call) => Some(&call.workflow),
            _ => None,
        });
        calls.collect()
    }

    /// The workflows whose runs its tasks wait for.
    pub fn awaited(&self) -> BTreeSet<&Name> {
        let waits = self.tasks.iter().filter_map(|task| match &task.action {
            Action::WaitForRun(wait) => Some(&wait.workflow),
            _ => None,
        });
        waits.collect()
    }
}

impl Task {
    pub fn flow(&self) -> &Flow {
        static PLAIN: Flow = Flow {
            when: When::Success,
            condition: None,
            fan: None,
            parallel: None,
            artifacts: Vec::new(),
            artifacts_on_failure: Vec::new(),
            artifacts_from: None,
            approvers: Approvers { users: BTreeSet::new(), excludes_starter: false },
        };
        self.flow.as_deref().unwrap_or(&PLAIN)
    }

    /// Whether it makes or chooses artifacts, for which its workflow's attempts get folders of their own.
    pub fn names_artifacts(&self) -> bool {
        let flow = self.flow();
        !flow.artifacts.is_empty() || flow.artifacts_from.as_ref().is_some_and(|tasks| !tasks.is_empty())
    }

    /// Whether the task can leave artifacts. A call passes on those of its run, unless it has items, whose paths
    /// would clash.
    pub fn may_have_artifacts(&self) -> bool {
        !self.flow().artifacts.is_empty()
            || (matches!(self.action, Action::Call(_)) && self.flow().fan.is_none())
    }
}

impl Action {
    /// Whether a worker runs this action. The master carries out the others itself.
    pub fn needs_worker(&self) -> bool {
        self.is_program() || matches!(self, Self::Kind(_))
    }

    /// Whether it runs the user's own code.
    pub fn is_program(&self) -> bool {
        matches!(self, Self::Script(_) | Self::Argv(_) | Self::Function(_))
    }

    /// Whether it only looks for something, again and again until that is there.
    pub fn polls(&self) -> bool {
        matches!(self, Self::Kind(job) if job.polls)
    }

    /// Whether the output `status` stands for its exit code.
    pub fn has_status(&self) -> bool {
        matches!(self, Self::Kind(job) if job.kind == "http")
    }

    pub fn only_waits(&self) -> bool {
        !self.needs_worker() || self.polls()
    }

    /// The first line, for showing beside a task's name.
    pub fn headline(&self) -> String {
        const CHARS: usize = 200;
        let text = match self {
            Self::Script(script) => script.trim().to_owned(),
            Self::Argv(words) => shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default(),
            Self::Kind(job) => format!("{}: {}", job.kind, job.subject.trim()),
            Self::Function(function) => format!("function: {}", function.target),
            Self::Call(call) => format!("workflow: {}", call.workflow),
            Self::WaitForRun(wait) => format!("wait_for_run: {}", wait.workflow),
            Self::Approval(question) => format!("approval: {}", question.source().trim()),
        };
        let headline: String = text.chars().take_while(|&c| c != '\n').take(CHARS).collect();
        if headline.len() < text.len() { headline + " …" } else { headline }
    }
}
