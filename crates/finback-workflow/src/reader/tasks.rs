//! Reads the tasks, and checks the edges between them.

use super::Reader;
use super::expressions::Mention;
use super::shapes::Entry;
use crate::ancestry::{Pair, are_above};
use crate::problem::{Position, Problem, nearest, quoted};
use crate::yaml::{Node, Value};
use crate::{
    Action, DEDICATED, Flow, Graph, OnLost, Resources, Settings, Task, TaskIndex, Workflow, keys, limits,
};
use std::collections::{HashMap, HashSet};

/// A bridged task gets at least this long to stop, so that the remote worker can say that it has.
const BRIDGED_KILL_GRACE: std::time::Duration = std::time::Duration::from_secs(60);

pub struct TaskNames<'n, 's> {
    entries: &'n [Entry<'n, 's>],
    indices: HashMap<&'n str, TaskIndex>,
}

impl Reader<'_> {
    pub(super) fn tasks(&mut self, node: &Node, defaults: &Settings, workflow: &mut Workflow) {
        let entries = self.entries(node, "`tasks`", "task");
        if let Some(entry) = entries.get(limits::TASKS) {
            let message = format!("the workflow is over the limit of {} tasks", limits::TASKS);
            return self.refuse(entry.at, message, "split it into several workflows");
        }
        let names = TaskNames {
            entries: &entries,
            indices: entries.iter().map(|e| e.key).zip((0..).map(TaskIndex)).collect(),
        };

        let mut distinct: HashMap<Settings, u32> = HashMap::new();
        let mut tasks = Vec::with_capacity(entries.len());
        let mut indirect_mentions = Vec::new();
        for (index, entry) in (0..).map(TaskIndex).zip(&entries) {
            let (mut task, settings) = self.task(entry, defaults, &names);
            let next = distinct.len() as u32;
            task.settings = *distinct.entry(settings).or_insert(next);
            for mention in std::mem::take(&mut self.mentions) {
                let Some((name, named)) =
                    self.mentioned_task(&mention, task.flow().fan.is_some(), &names.indices)
                else {
                    continue;
                };
                if task.needs.binary_search(&named).is_err() {
                    indirect_mentions.push((Pair { upper: named, lower: index }, mention.at));
                }
                workflow.mentioned.insert(name, named);
            }
            tasks.push(task);
        }
        let graph = Graph::new(&tasks);
        let cycles = graph.cycles(&tasks);
        for cycle in &cycles {
            self.report_cycle(cycle, &entries);
        }
        if cycles.is_empty() {
            self.check_are_above(indirect_mentions, &tasks, &graph);
        }
        self.check_item_names(&names, &tasks);
        self.check_artifact_sources(&entries, &tasks);

        let demands = distinct.keys().map(Settings::demand).collect::<HashSet<_>>().len();
        if demands > limits::DEMANDS {
            self.refuse(
                node.at,
                format!("the tasks are over the limit of {} different demands on workers", limits::DEMANDS),
                "round their `memory`, `cpus` and `priority`, so that more of them agree",
            );
        }

        let mut settings: Vec<_> = distinct.into_iter().collect();
        settings.sort_by_key(|&(_, index)| index);
        workflow.tasks = tasks;
        workflow.settings = settings.into_iter().map(|(settings, _)| settings).collect();
    }

    fn task(&mut self, task: &Entry, defaults: &Settings, names: &TaskNames) -> (Task, Settings) {
        self.check_name(task.key, task.at, "a task's name");
        let problems_before = self.problems.len();
        let entries = match task.value.value {
            Value::Map(_) => self.entries(task.value, "a task", "key"),
            _ => Vec::new(),
        };
        let mut action = None;
        let mut needs = Box::default();
        let mut flow = Flow::default();
        let mut settings = defaults.clone();
        let own = |key| entries.iter().find(|entry| entry.key == key);
        let is_function = own("function").is_some();
        let is_verbatim_by_default = self.is_verbatim;
        if let Some(entry) = own("verbatim") {
            self.is_verbatim = self.flag(entry);
        }
        for entry in &entries {
            match entry.key {
                "needs" => needs = self.needs(entry.value, names),
                "description" | "args" => {}
                key if self.action_keys().any(|action| action == key) => match action {
                    None => action = self.action(entry, &mut flow),
                    Some(_) => self.refuse(
                        entry.at,
                        "a task does one thing",
                        format!("move `{key}` to a task of its own"),
                    ),
                },
                _ if self.setting(entry, &mut settings)
                    || self.flow_key(entry, &mut flow, names, is_function) => {}
                _ => {
                    let known =
                        [self.action_keys().collect(), keys::names(keys::FLOW), keys::names(keys::SETTINGS)];
                    self.unknown_key(entry, &known.concat());
                }
            }
        }

        self.is_verbatim = is_verbatim_by_default;

        match &mut action {
            Some(action) => {
                if let Some(entry) = own("args") {
                    self.args(entry, action);
                }

                self.check_flow(&entries, action, &flow, own("needs").is_some());
                self.fit_settings(&entries, action, &mut settings);
                self.fit_runtime(&entries, action, &mut settings);
                self.fit_caching(own("cache"), action, &flow, &mut settings);
            }
            // A misspelt `run` has been reported already.
            None if self.problems.len() == problems_before => {
                self.refuse(
                    task.at,
                    format!("task {} has no `run`", quoted(task.key)),
                    "put `run: COMMAND` under its name, indented; `run: \"true\"` only joins branches",
                );
            }
            None => {}
        }
        let action = action.unwrap_or(Action::Script("".into()));
        let flow = (flow != Flow::default()).then(|| Box::new(flow));
        (Task { name: task.key.into(), action, needs, settings: 0, flow }, settings)
    }

    /// Removes the defaults that are not meant for this kind of task, and refuses its own keys that have no effect.
    fn fit_settings(&mut self, entries: &[Entry], action: &Action, settings: &mut Settings) {
        let own = |key| entries.iter().find(|entry| entry.key == key);
        if matches!(action, Action::Script(script) if script.starts_with("#!")) && own("shell").is_none() {
            settings.shell = None;
        }
        if let Action::Kind(job) = action
            && self.kinds.iter().any(|kind| kind.is_bridged && kind.name == job.kind)
        {
            settings.on.insert(DEDICATED.into(), job.kind.clone());
            settings.user = None;
            settings.resources = Resources::default();
            for entry in [
                "env",
                "secrets",
                "user",
                "dir",
                "cpus",
                "memory",
                "gpus",
                "artifacts",
                "artifacts_on_failure",
            ]
            .into_iter()
            .filter_map(own)
            {
                let help = "remove it; `values`, `environment` and `tenant` reach the other side";
                self.refuse(
                    entry.at,
                    format!("`{}` has no effect on a `{}` task", entry.key, job.kind),
                    help,
                );
            }
            if own("kill_grace").is_none() {
                settings.kill_grace = settings.kill_grace.max(BRIDGED_KILL_GRACE);
            }
        }
        // A limit that suits a command would cut short a wait or a whole workflow.
        if !action.needs_worker() || action.polls() {
            if own("timeout").is_none() {
                settings.timeout = None;
            }
            if own("retries").is_none() {
                settings.retries = 0;
            }
            if own("pool").is_none() {
                settings.pool = None;
            }
            if ["cpus", "memory", "gpus"].into_iter().all(|key| own(key).is_none()) {
                settings.resources = Resources::default();
            }
        }
        self.fit_retry_on(own("retry_on"), action, settings);
        if let Some(on_lost) =
            own("on_lost").filter(|_| settings.on_lost == OnLost::Retry && settings.retries == 0)
        {
            self.refuse(
                on_lost.at,
                "a task without retries never starts twice, even when lost",
                "add `retries: 1` or more",
            );
        }
    }

    /// Of the codes under `defaults`, a command keeps the exit codes and an `http` task the statuses.
    fn fit_retry_on(&mut self, own: Option<&Entry>, action: &Action, settings: &mut Settings) {
        const MAX_EXIT_CODE: i32 = 255;
        let is_command = action.is_program();
        let count = settings.retry_on.len();
        settings.retry_on.retain(|codes| {
            let is_status = *codes.end() > MAX_EXIT_CODE || (own.is_some() && *codes.start() >= 100);
            if is_command { *codes.end() <= MAX_EXIT_CODE } else { action.has_status() && is_status }
        });
        let Some(entry) = own.filter(|_| count > 0 && action.needs_worker()) else { return };
        if settings.retry_on.len() < count {
            let help = "a command has exit codes from 1 to 255, an `http` task has statuses, and other tasks have neither";
            self.refuse(entry.at, "`retry_on` names a code that this task cannot end with", help);
        } else if settings.retries == 0 {
            self.refuse(entry.at, "`retry_on` has no effect without retries", "add `retries: 1` or more");
        }
    }

    pub(super) fn mention_tasks(&mut self, tasks: &[TaskIndex], at: Position, names: &TaskNames) {
        self.mentions.extend(
            tasks.iter().map(|task| Mention { at, task: Some(names.entries[task.get()].key.to_owned()) }),
        );
    }

    /// Checks that each named task is above the one that names it, since any other may not have run yet.
    fn check_are_above(&mut self, mentions: Vec<(Pair, Position)>, tasks: &[Task], graph: &Graph) {
        let (pairs, positions): (Vec<_>, Vec<_>) = mentions.into_iter().unzip();
        let Some(answers) = are_above(tasks, graph, &pairs, limits::ANCESTRY_STEPS) else {
            return self.refuse(
                positions[0],
                "the workflow is over the limit for checking that tasks name only tasks above them",
                "add the tasks that an expression names to its own task's `needs`, which needs no check",
            );
        };
        for ((pair, at), is_above) in pairs.iter().zip(positions).zip(answers) {
            if !is_above {
                let name = quoted(&tasks[pair.upper.get()].name);
                self.refuse(
                    at,
                    format!("{name} may not have ended when this task starts"),
                    format!("add {name} to its `needs`"),
                );
            }
        }
    }

    fn check_artifact_sources(&mut self, entries: &[Entry], tasks: &[Task]) {
        for (entry, task) in entries.iter().zip(tasks) {
            let mut sources = task.flow().artifacts_from.iter().flatten().map(|source| &tasks[source.get()]);
            if let Some(source) = sources.find(|source| !source.may_have_artifacts()) {
                self.refuse(
                    entry.at,
                    format!("`artifacts_from` names {}, which has no artifacts", quoted(&source.name)),
                    "name a task with `artifacts`, or a call without `foreach`",
                );
            }
        }
    }

    /// Refuses a task whose name could clash with an item, since the items of a task `x` are named `x[…]`.
    fn check_item_names(&mut self, names: &TaskNames, tasks: &[Task]) {
        for entry in names.entries.iter().filter(|entry| entry.key.ends_with(']')) {
            let mut stems =
                entry.key.match_indices('[').filter_map(|(end, _)| names.indices.get(&entry.key[..end]));
            if stems.any(|stem| tasks[stem.get()].flow().fan.is_some()) {
                self.refuse(
                    entry.at,
                    format!("{} could be the name of another task's item", quoted(entry.key)),
                    "rename it",
                );
            }
        }
    }

    pub(super) fn needs(&mut self, node: &Node, names: &TaskNames) -> Box<[TaskIndex]> {
        let mut needs = Vec::new();
        for item in Self::items(node) {
            let Some(name) = self.text(item, "a task's name") else { continue };
            if let Some(&index) = names.indices.get(name) {
                needs.push(index);
            } else if !self.has_enough_problems() {
                let help = match nearest(name, names.entries.iter().map(|entry| entry.key)) {
                    _ if name
                        .split([',', ' '])
                        .next()
                        .is_some_and(|first| names.indices.contains_key(first)) =>
                    {
                        "write several as a list: `[first, second]`".into()
                    }
                    Some(near) => format!("did you mean {}?", quoted(near)),
                    None => "add that task, or remove it from `needs`".into(),
                };
                self.report(
                    Problem::new(item.at, format!("missing dependency: no task is named {}", quoted(name)))
                        .help(help),
                );
            }
        }
        needs.sort_unstable();
        needs.dedup();
        needs.into()
    }

    fn report_cycle(&mut self, cycle: &[TaskIndex], entries: &[Entry]) {
        const SHOWN: usize = 10;
        let name = |task: &TaskIndex| quoted(entries[task.get()].key);
        let mut names: Vec<String> = cycle.iter().take(SHOWN).map(name).collect();
        if cycle.len() > SHOWN {
            names.push(format!("{} more", cycle.len() - SHOWN));
        }
        names.push(name(&cycle[0]));
        let problem =
            Problem::new(entries[cycle[0].get()].at, format!("dependency cycle: {}", names.join(" needs ")));
        self.report(problem.help("remove one of these `needs`"));
    }
}
