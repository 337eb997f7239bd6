use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub type Labels = BTreeMap<String, String>;
pub type Variables = BTreeMap<String, String>;

/// A checked workflow: names are unique, and `needs` are in range and form no cycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    pub name: String,
    /// The declared parameters with their defaults, or after [`bind`](Self::bind) their values.
    pub params: BTreeMap<String, Option<String>>,
    /// The variables of `defaults`, beneath each task's own.
    pub env: Variables,
    /// Shared by the tasks that agree on them, which in large workflows is nearly all.
    pub settings: Vec<Settings>,
    pub tasks: Vec<Task>,
}

/// A task's place in its workflow.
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
    pub run: Command,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub needs: Box<[TaskIndex]>,
    /// An index into [`Workflow::settings`].
    pub settings: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Text for a shell or another interpreter.
    Script(Box<str>),
    /// A program and its arguments.
    Argv(Box<[Box<str>]>),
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

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    /// The interpreter of a script; without one, its `#!` line or Bash.
    pub shell: Option<Vec<String>>,
    pub env: Variables,
    pub dir: Option<String>,
    pub on: Labels,
    pub retries: u32,
    pub retry_delay: Duration,
    pub max_retry_delay: Option<Duration>,
    pub timeout: Option<Duration>,
    pub kill_grace: Duration,
    pub delay: Duration,
    pub lease: Option<Duration>,
    pub on_lost: OnLost,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shell: None,
            env: Variables::new(),
            dir: None,
            on: Labels::new(),
            retries: 0,
            retry_delay: Duration::from_secs(1),
            max_retry_delay: None,
            timeout: None,
            kill_grace: Duration::from_secs(5),
            delay: Duration::ZERO,
            lease: None,
            on_lost: OnLost::Retry,
        }
    }
}

impl Settings {
    /// The pause after this many failed attempts: `retry_delay`, doubled for each but the first.
    pub fn pause_after(&self, failures: u32) -> Duration {
        let cap = self.max_retry_delay.unwrap_or(self.retry_delay.max(Duration::from_secs(300)));
        self.retry_delay.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(cap)
    }

    /// A task without retries never starts twice, whatever `defaults` says.
    pub fn retries_when_lost(&self) -> bool {
        self.retries > 0 && self.on_lost == OnLost::Retry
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

    /// The variables of a task with these settings. Of two with one name, the later wins.
    pub fn variables<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = (&'a String, &'a String)> {
        let params = self.params.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        params.chain(&self.env).chain(&settings.env)
    }
}

impl Command {
    /// The first line, for showing beside a task's name.
    pub fn headline(&self) -> String {
        const CHARS: usize = 200;
        let text = match self {
            Self::Script(script) => script.trim().to_owned(),
            Self::Argv(words) => shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default(),
        };
        let headline: String = text.chars().take_while(|&c| c != '\n').take(CHARS).collect();
        if headline.len() < text.len() { headline + " …" } else { headline }
    }
}
