//! Every key of a workflow file. The reader's errors and the JSON Schema both come from these tables.

use crate::alerts::{Encryption, Event};
use crate::schedule::{Missed, Overlap, Period};
use crate::{AtLimit, ParamType, When};
use Type::{Choice, Duration, Flag, List, Map, Text};

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub takes: Type,
    pub doc: &'static str,
}

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    Flag,
    Duration,
    Choice(fn() -> Vec<&'static str>),
    /// A list of texts. A lone value counts as a list of one.
    List,
    /// A mapping whose values are text.
    Map,
    /// A mapping with these keys, or text that stands for the first of them.
    Keys(&'static [Key]),
    /// The same, or a list of such.
    Several(&'static [Key]),
    Params,
    Settings,
    Tasks,
    Routes,
    Events,
    Any,
}

const fn key(name: &'static str, takes: Type, doc: &'static str) -> Key {
    Key { name, takes, doc }
}

fn words<T>(table: &[(&'static str, T)]) -> Vec<&'static str> {
    table.iter().map(|(word, _)| *word).collect()
}

pub fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}

pub fn events() -> Vec<&'static str> {
    words(&Event::NAMED)
}

pub const WHEN: [(&str, When); 4] = [
    ("success", When::Success),
    ("no_failure", When::NoFailure),
    ("failure", When::Failure),
    ("always", When::Always),
];
pub const OVERLAP: [(&str, Overlap); 3] =
    [("skip", Overlap::Skip), ("queue", Overlap::Queue), ("allow", Overlap::Allow)];
pub const MISSED: [(&str, Missed); 3] =
    [("latest", Missed::Latest), ("skip", Missed::Skip), ("all", Missed::All)];
pub const AT_LIMIT: [(&str, AtLimit); 3] =
    [("queue", AtLimit::Queue), ("skip", AtLimit::Skip), ("replace", AtLimit::Replace)];
pub const ENCRYPTION: [(&str, Encryption); 3] =
    [("starttls", Encryption::Starttls), ("tls", Encryption::Tls), ("none", Encryption::None)];

pub const WORKFLOW: &[Key] = &[
    key("name", Text, "The workflow's name; by default the file's."),
    key("description", Text, "What it is for."),
    key("tags", List, "Words to find it by."),
    key("owner", Text, "The person or team that answers for it."),
    key("schedule", Type::Several(SCHEDULE), "When it runs, once applied."),
    key("triggers", Type::Several(TRIGGER), "What else starts it, once applied."),
    key(
        "timezone",
        Text,
        "The zone of its schedules, its deadline and its events; by default the applying machine's.",
    ),
    key("concurrency", Type::Keys(CONCURRENCY), "How many of its runs are under way at once."),
    key(
        "params",
        Type::Params,
        "Parameters with their defaults, or their types; one without a default is required.",
    ),
    key("files", List, "Files, folders and patterns beside this file, shipped into the run's folder."),
    key("keep_files", Duration, "How long a run's folder is kept after success; by default, for good."),
    key("same_worker", Flag, "Keep all of a run's tasks on one worker."),
    key(
        "deadline",
        Type::Keys(DEADLINE),
        "Send an alert if a run takes longer, or if what is due is not done by a time.",
    ),
    key("alerts", Type::Routes, "Who is told of what, beside the cluster's alerts."),
    key("outputs", Map, "What a workflow that calls this one gets."),
    key("defaults", Type::Settings, "Settings for every task that does not say otherwise."),
    key("tasks", Type::Tasks, "The tasks, by name."),
];

pub const PARAM: &[Key] = &[
    key("default", Text, "Its value unless one is given."),
    key("type", Choice(|| words(&ParamType::NAMED)), "What a value must be; by default any string."),
    key("choices", List, "The only values that it may have."),
    key("description", Text, "What it is for."),
];

pub const PYTHON: &[Key] = &[
    key("version", Text, "A version such as 3.12; by default that of the worker which first needs it."),
    key("packages", List, "Packages to install, such as pandas>=2."),
    key("requirements", Text, "A requirements file among the workflow's files."),
    key("project", Text, "A folder among the workflow's files, with a pyproject.toml and perhaps a uv.lock."),
    key("preload", List, "Installed modules that are imported once, before functions are forked."),
];

pub const CACHE: &[Key] = &[
    key("ignore", List, "What does not count: time."),
    key("inputs", List, "The files that count; by default all that are shipped."),
    key("for", Duration, "How old a success may be."),
];

pub const SCHEDULE: &[Key] = &[
    key("cron", Text, "Five cron fields, Quartz's six or seven, or a name such as @daily."),
    key("every", Duration, "A fixed interval, in place of cron."),
    key(
        "timezone",
        Text,
        "A zone such as Europe/Berlin, or an offset such as +08:00; by default the applying machine's.",
    ),
    key(
        "overlap",
        Choice(|| words(&OVERLAP)),
        "What a firing does while an earlier run is unfinished; by default skip.",
    ),
    key(
        "missed",
        Choice(|| words(&MISSED)),
        "Which firings run after the master was away; by default the latest.",
    ),
    key("except", List, "Days without firings: 2026-04-03, 12-25 or 2026-08-01..2026-08-14."),
    key("params", Map, "The parameters of its runs."),
];

pub const TRIGGER: &[Key] = &[
    key("webhook", Type::Keys(WEBHOOK), "Start for each POST to /hooks/NAME."),
    key("after", Type::Several(AFTER), "Start when other workflows have succeeded."),
    key("file", Type::Keys(FILE), "Start for each file that arrives on a worker."),
];

pub const TRIGGER_KEYS: [(&str, &[Key]); 3] = [("webhook", WEBHOOK), ("after", AFTER), ("file", FILE)];

const OTHER_PROJECT: Key =
    key("project", Text, "The project that shares it; by default this workflow's own.");
const CONDITION: Key = key("if", Text, "An expression; an event starts nothing unless it is true.");
const FILLED: Key = key("params", Map, "The run's parameters, whose expressions can name the event.");

pub const WEBHOOK: &[Key] =
    &[key("secret", Text, "The name of the secret that senders sign with, or show."), CONDITION, FILLED];

pub const AFTER: &[Key] = &[
    key("workflows", List, "The workflows that it follows."),
    OTHER_PROJECT,
    key(
        "per",
        Choice(|| words(&Period::NAMED)),
        "Start once, when all their firings of such a period have succeeded.",
    ),
    key("reruns", Flag, "Run a scheduled time again when its source does; by default true."),
    CONDITION,
    FILLED,
];

pub const FILE: &[Key] = &[
    key("path", Text, "An absolute path, which may hold *, ?, […] and **."),
    key("on", Map, "Labels of the workers that watch; by default those under `defaults`."),
    key("stable_for", Duration, "How long a file must stay unchanged; by default 10s."),
    CONDITION,
    FILLED,
];

pub const CONCURRENCY: &[Key] = &[
    key("limit", Text, "How many runs at once; by default 1."),
    key("key", Text, "The limit holds for the runs that agree on this, such as \"{{ params.target }}\"."),
    key("then", Choice(|| words(&AT_LIMIT)), "What a further run does; by default queue."),
];

pub const DEADLINE: &[Key] = &[
    key("after", Duration, "How long a run may take."),
    key("at", Text, "A time of day such as 06:00, or a cron expression."),
    key("timezone", Text, "The zone of `at`; by default the workflow's."),
];

/// The keys that say what a task does, apart from those of the kinds.
pub const ACTIONS: &[Key] = &[
    key("run", List, "A script as text, or a program and its arguments as a list."),
    key("function", Text, "A Python function, as module:function."),
    key("workflow", Type::Keys(CALL), "Run a stored workflow."),
    key("wait_for_run", Type::Keys(WAIT_FOR_RUN), "Wait until a workflow has succeeded for the same day."),
    key("approval", Type::Keys(APPROVAL), "Wait for `finback approve`."),
];

pub const APPROVAL: &[Key] = &[
    key("question", Text, "What is asked."),
    key("by", List, "The users who may approve; by default, any operator."),
    key("exclude_starter", Flag, "Whoever has started the run may not approve."),
];

pub const CALL: &[Key] = &[
    key("name", Text, "The stored workflow."),
    OTHER_PROJECT,
    key("params", Map, "Its parameters."),
    key("at", Text, "Its scheduled time; by default this run's."),
];

pub const WAIT_FOR_RUN: &[Key] = &[
    key("workflow", Text, "The workflow's name."),
    OTHER_PROJECT,
    key("date", Text, "The day; by default this run's."),
    key("whole", Flag, "Wait for every firing of the day, and not only those up to this run's time."),
    key("at", Text, "Wait for the one firing at this time, such as 05:00."),
    key("any", Flag, "Take any successful run for the day, whatever its time and its parameters."),
];

pub const FLOW: &[Key] = &[
    key("description", Text, "What it is for."),
    key("args", Type::Any, "The arguments of its function: a mapping by name, or a list."),
    key("needs", List, "Tasks that come first."),
    key("when", Choice(|| words(&WHEN)), "What must have become of its needs; by default success."),
    key("if", Text, "An expression; the task is skipped unless it is true."),
    key("foreach", Type::Any, "A list, or an expression for one; the task runs for each item."),
    key("matrix", Type::Any, "Named lists; the task runs for each combination of their values."),
    key("every_worker", Flag, "Run once on each worker with its labels."),
    key("parallel", Text, "How many of its items run at once."),
    key("artifacts", List, "Files, folders and patterns that it leaves for later tasks and for download."),
    key(
        "artifacts_on_failure",
        List,
        "Files, folders and patterns that are kept for download if an attempt fails.",
    ),
    key(
        "artifacts_from",
        List,
        "Get only these tasks' artifacts; by default those of all tasks above it, and for a call none.",
    ),
];

/// The keys that a task shares with `defaults`.
pub const SETTINGS: &[Key] = &[
    key("shell", List, "The script's interpreter; by default bash -e -o pipefail."),
    key("python", Type::Keys(PYTHON), "The Python environment that it runs in."),
    key("image", Text, "The container image that it runs in."),
    key("cache", Type::Keys(CACHE), "Reuse an earlier success if nothing that it is given has changed."),
    key("verbatim", Flag, "What looks like an expression in its run is meant as text."),
    key("env", Map, "Environment variables."),
    key("secrets", List, "Secrets that it gets as variables of their names."),
    key("dir", Text, "Where it works; by default the run's folder."),
    key("on", Map, "Labels that its worker must have."),
    key("user", Text, "The user that it runs as."),
    key("cpus", Text, "How many CPUs it needs."),
    key("memory", Text, "How much memory it needs, such as 2GiB."),
    key("gpus", Text, "How many GPUs it needs."),
    key("pool", Text, "A pool in which it takes a place."),
    key("priority", Text, "Higher goes first; by default 0."),
    key("allow_failure", Flag, "Its failure fails neither the run nor its dependants."),
    key("retries", Text, "Further attempts after a failure or a timeout."),
    key(
        "retry_on",
        List,
        "The only exit codes, or statuses of an http task, that are retried: 75, 429, 5xx.",
    ),
    key("retry_delay", Duration, "The pause before the first retry; it doubles for each one after."),
    key("max_retry_delay", Duration, "The longest pause before a retry."),
    key("timeout", Duration, "The time allowed to each attempt, or to a wait."),
    key("queue_timeout", Duration, "How long it may wait for a worker."),
    key("kill_grace", Duration, "The time between SIGTERM and SIGKILL."),
    key("delay", Duration, "A pause before the first attempt."),
    key("lease", Duration, "How long an attempt is kept while its worker is silent."),
    key("on_lost", Choice(|| vec!["fail", "retry"]), "What happens after the lease."),
];

/// The settings that mean something to a task that needs no worker.
pub const SETTINGS_WITHOUT_WORKER: [&str; 6] =
    ["allow_failure", "retries", "retry_delay", "max_retry_delay", "timeout", "delay"];

pub const ROUTE: &[Key] = &[
    key("webhook", Text, "A URL that gets the alert as JSON."),
    key("slack", Text, "A Slack incoming webhook's URL."),
    key("dingtalk", Text, "A DingTalk robot's URL."),
    key("feishu", Text, "A Feishu bot's URL."),
    key("email", List, "Addresses."),
    key("sign", Text, "The signing key of a DingTalk robot or a Feishu bot."),
    key("on", Type::Events, "The events; by default all but output and success."),
];

pub const CLUSTER_ALERTS: [&str; 2] = ["smtp", "alerts"];
pub const MAIL_SERVER: [&str; 7] = ["host", "port", "encryption", "certificate", "user", "password", "from"];
