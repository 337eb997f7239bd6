//! Turns the YAML tree into a [`Workflow`], going on past each problem to find the rest.

mod actions;
mod alerts;
mod caching;
mod expressions;
mod flow;
mod foreign_syntax;
mod params;
mod python;
mod run_limits;
mod schedule;
mod settings;
mod shapes;
mod tasks;
mod triggers;

use crate::kind::Kind;
use crate::problem::{Position, Problem, nearest, quoted};
use crate::yaml::Node;
use crate::{Name, Project, Settings, Workflow, is_variable_name, keys, limits};
use expressions::{Mention, Place, Secrets};
use shapes::Entry;
use std::collections::{BTreeMap, BTreeSet};

/// A task may set these for the commands that it runs.
const CLIENT_VARIABLES: [&str; 4] = ["FINBACK_CONFIG", "FINBACK_PROJECT", "FINBACK_TOKEN", "FINBACK_URL"];

/// Keys that people bring from other tools, and ours for each.
const SYNONYMS: &[(&[&str], &str)] = &[
    (&["steps", "jobs"], "tasks"),
    (&["parameters", "inputs", "vars"], "params"),
    (&["command", "cmd", "script", "bash_command"], "run"),
    (&["depends", "depends_on", "dependencies", "deps", "after", "requires"], "needs"),
    (&["environment"], "env"),
    (&["cwd", "workdir", "working_dir", "working-directory"], "dir"),
    (&["labels", "runs-on"], "on"),
    (&["retry", "max_retries"], "retries"),
    (&["cron", "every", "schedules", "schedule_interval", "catchup"], "schedule"),
    (&["max_active_runs", "maxActiveRuns"], "concurrency"),
    (&["workflow"], "workflows"),
    (&["tz", "zone"], "timezone"),
    (&["catchup"], "missed"),
    (&["exclude", "holidays"], "except"),
    (&["condition"], "if"),
    (&["trigger_rule"], "when"),
    (&["continue-on-error", "continue_on_error", "ignore_errors"], "allow_failure"),
    (&["with_items", "loop"], "foreach"),
    (&["strategy"], "matrix"),
    (&["container"], "image"),
    (&["python_callable", "callable"], "function"),
    (&["kwargs", "op_kwargs", "arguments"], "args"),
    (&["dependencies", "pip"], "packages"),
    (&["enum", "options"], "choices"),
    (&["ttl", "expires"], "for"),
    (&["timeout-minutes", "execution_timeout"], "timeout"),
    (&["concurrency", "max_parallel", "max-parallel"], "parallel"),
    (&["call", "uses", "sub_workflow"], "workflow"),
    (&["notify", "notifications"], "alerts"),
    (&["labels"], "tags"),
    (&["approvers", "users"], "by"),
];

#[derive(Default)]
pub struct Reader<'k> {
    kinds: &'k [Kind],
    project: Project,
    problems: Vec<Problem>,
    params: BTreeMap<String, Option<String>>,
    secrets: BTreeSet<String>,
    /// The uses of `item` and of tasks that are not checked yet. Only the part of the file around them can tell
    /// whether they are valid.
    mentions: Vec<Mention>,
    /// What `verbatim` says for the task that is being read, or else in `defaults`.
    is_verbatim: bool,
    place: Place,
    /// The first `cache` that has no `inputs`.
    cache_without_inputs: Option<Position>,
    /// The first `artifacts_on_failure` that all items of a task would have in common.
    failure_artifacts_of_items: Option<Position>,
}

pub fn read<T>(kinds: &[Kind], read: impl FnOnce(&mut Reader) -> T) -> Result<T, Vec<Problem>> {
    let mut reader = Reader { kinds, ..Reader::default() };
    let outcome = read(&mut reader);
    if reader.problems.is_empty() {
        return Ok(outcome);
    }
    reader.problems.sort_by_key(|problem| problem.at);
    reader.problems.dedup();
    Err(reader.problems)
}

impl Reader<'_> {
    pub fn workflow(&mut self, root: &Node, project: &Project, default_name: &str) -> Workflow {
        self.project = project.clone();
        let entries = self.entries(root, "a workflow", "key");
        let find = |key| entries.iter().find(|entry| entry.key == key);
        let named = find("name").and_then(|entry| Some((self.text(entry.value, "`name`")?, entry.value.at)));
        let (name, at) = named.unwrap_or((default_name, Position::START));
        if named.is_none() && name.is_empty() {
            self.refuse(at, "the workflow has no name", "begin it with a line such as `name: nightly`");
        } else {
            self.check_name(name, at, "a workflow's name");
        }
        if matches!(name, "." | "..") {
            self.refuse(at, "a workflow's name must be able to stand in a URL", "choose another");
        }
        let mut workflow = Workflow { name: project.name(name), ..Workflow::default() };
        if let Some(entry) = find("params") {
            workflow.param_rules = self.read_params(entry.value);
        }
        let mut defaults = Settings::default();
        for entry in &entries {
            match entry.key {
                "description" => {
                    workflow.description = self.value(entry.value, "`description`").map(str::to_owned);
                }
                "tags" => workflow.tags = self.names(entry),
"owner" => workflow.owner = self.name(entry),
"schedule" => workflow.schedules = self.schedules(entry),
                "timezone" => workflow.timezone = self.zone_name(entry.value),
                "concurrency" => workflow.concurrency = self.concurrency(entry),
                "files" => workflow.files = self.fixed_patterns(entry),
                "keep_files" => workflow.keep_files = self.duration(entry),
                "same_worker" => workflow.same_worker = self.flag(entry),
                "deadline" => self.deadline(entry, &mut workflow),
                "alerts" => workflow.alerts = self.routes(entry.value),
                "defaults" => self.defaults(entry.value, &mut defaults),
                "name" | "params" | "triggers" | "tasks" | "outputs" => {}
                // A key that starts with `x-` is a place for YAML anchors.
                key if key.starts_with("x-") => {}
                "on" => self.refuse(
                    entry.at,
                    "unknown key `on`",
                    "times go under `schedule`, events under `triggers`, and workers' labels under `defaults` or a task",
                ),
                key if keys::SETTINGS.iter().any(|setting| setting.name == key) => {
                    self.refuse(
                        entry.at,
                        format!("unknown key `{key}`"),
                        "put it under `defaults`, or under a task",
                    );
                }
                _ => self.unknown_key(entry, &keys::names(keys::WORKFLOW)),
            }
        }
        self.refuse_mentions();
        if let Some(entry) = find("triggers") {
            workflow.triggers = self.triggers(entry, name, &defaults.on);
        }
        if let Some(zone) = workflow.timezone.clone() {
            workflow.fill_zone(&zone);
        }
        workflow.fill_deadlines_zone();
        workflow.env = std::mem::take(&mut defaults.env).into_iter().collect();

        if let Some(entry) = find("tasks") {
            self.tasks(entry.value, &defaults, &mut workflow);
        }
        if workflow.tasks.is_empty() && self.problems.is_empty() {
            let at = find("tasks").map_or(root.at, |entry| entry.at);
            self.refuse(
                at,
                "the workflow has no tasks",
                "add `tasks:` and, indented under it, `hello: {run: echo hello}`",
            );
        }
        if let Some(entry) = find("outputs") {
            self.workflow_outputs(entry.value, &mut workflow);
        }
        self.check_shared_folder(&workflow);

        if let Some(entry) = find("same_worker").filter(|_| workflow.same_worker) {
            self.check_same_worker(entry.at, &workflow);
        }
        Workflow {
            params: std::mem::take(&mut self.params),
            secrets: std::mem::take(&mut self.secrets),
            ..workflow
        }
    }

    fn defaults(&mut self, node: &Node, defaults: &mut Settings) {
        for entry in self.entries(node, "`defaults`", "key") {
            if !self.setting(&entry, defaults) {
                self.unknown_key(&entry, &keys::names(keys::SETTINGS));
            }
        }
    }

    fn fixed_patterns(&mut self, entry: &Entry) -> Vec<String> {
        let node = entry.value;
        let what = quoted(entry.key);
        let patterns = self.patterns(node, &what);
        if patterns.iter().any(|pattern| pattern.has_expressions()) {
            self.refuse(
                node.at,
                format!("{what} takes no expressions"),
                "its files are found before any run starts",
            );
        }
        patterns.iter().map(|pattern| pattern.source().to_owned()).collect()
    }

    fn workflow_outputs(&mut self, node: &Node, workflow: &mut Workflow) {
        workflow.outputs = self.templates(node, "`outputs`", Secrets::Refused);
        let names = workflow.tasks.iter().map(|task| &*task.name).zip((0..).map(crate::TaskIndex)).collect();
        for mention in std::mem::take(&mut self.mentions) {
            if let Some((name, index)) = self.mentioned_task(&mention, false, &names) {
                workflow.mentioned.insert(name, index);
            }
        }
    }

    fn check_same_worker(&mut self, at: Position, workflow: &Workflow) {
        let mut labels = BTreeMap::new();
        let mut wanted = workflow.settings.iter().flat_map(|settings| &settings.on);
        if let Some((label, _)) =
            wanted.find(|&(label, value)| *labels.entry(label).or_insert(value) != value)
        {
            let message = format!(
                "no one worker can have the values that the tasks want for the label {}",
                quoted(label)
            );
            self.refuse(at, message, "remove `same_worker`, or make their `on` agree");
        }
        if workflow.tasks.iter().any(|task| task.flow().fan == Some(crate::Fan::EveryWorker)) {
            self.refuse(at, "`same_worker` and `every_worker` contradict each other", "remove one");
        }
    }

    fn report(&mut self, problem: Problem) {
        if !self.has_enough_problems() {
            self.problems.push(problem);
        }
    }

    fn refuse(&mut self, at: Position, message: impl Into<String>, help: impl Into<String>) {
        self.report(Problem::new(at, message).help(help));
    }

    /// Returns the value, or reports the error as a problem at this position.
    fn accept<T>(&mut self, at: Position, outcome: Result<T, String>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(fault) => {
                self.report(Problem::new(at, fault));
                None
            }
        }
    }

    fn has_enough_problems(&self) -> bool {
        self.problems.len() >= limits::PROBLEMS
    }

    fn unknown_key(&mut self, entry: &Entry, known: &[&str]) {
        if self.has_enough_problems() {
            return;
        }
        let synonym =
            SYNONYMS.iter().find(|(theirs, ours)| theirs.contains(&entry.key) && known.contains(ours));
        let help = match synonym.map(|(_, ours)| *ours).or_else(|| nearest(entry.key, known.iter().copied()))
        {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        self.refuse(entry.at, format!("unknown key {}", quoted(entry.key)), help);
    }

    fn check_name(&mut self, name: &str, at: Position, what: &str) {
        if name.is_empty() {
            self.report(Problem::new(at, format!("{what} cannot be empty")));
        } else if name.contains('\0') {
            self.report(Problem::new(at, format!("{what} cannot hold a NUL character")));
        } else if name.starts_with(Name::MARK) {
            self.report(Problem::new(at, format!("{what} cannot start with a control character")));
        } else if name.chars().nth(limits::NAME_CHARS).is_some() {
            self.report(Problem::new(
                at,
                format!("{what} is over the limit of {} characters", limits::NAME_CHARS),
            ));
        }
    }

    fn check_variable_name(&mut self, name: &str, at: Position) {
        if !name.is_empty() && !is_variable_name(name) {
            let message = format!("{} cannot be the name of an environment variable", quoted(name));
            self.refuse(at, message, "use A to Z in either case, `_` and digits, and start with no digit");
        } else if name.starts_with("FINBACK_") && !CLIENT_VARIABLES.contains(&name) {
            self.refuse(at, "names that start with `FINBACK_` are Finback's own", "choose another");
        } else {
            self.check_name(name, at, "a variable's name");
        }
    }
}
