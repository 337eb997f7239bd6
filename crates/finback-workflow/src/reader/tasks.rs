//! Tasks, their commands and the edges between them.

use super::shapes::Entry;
use super::{Reader, settings};
use crate::problem::{Problem, nearest, quoted};
use crate::yaml::{Node, Style, Value};
use crate::{Command, Graph, OnLost, Settings, Task, TaskIndex, limits};
use std::collections::HashMap;

const OWN_KEYS: &[&str] = &["run", "needs", "description"];

struct Names<'n, 's> {
    entries: &'n [Entry<'n, 's>],
    indices: HashMap<&'n str, TaskIndex>,
}

impl Reader {
    pub(super) fn tasks(&mut self, node: &Node, defaults: &Settings) -> (Vec<Task>, Vec<Settings>) {
        let entries = self.entries(node, "`tasks`", "task");
        if let Some(entry) = entries.get(limits::TASKS) {
            let problem =
                Problem::new(entry.at, format!("the workflow is over the limit of {} tasks", limits::TASKS));
            self.report(problem.help("split it into several workflows"));
            return Default::default();
        }
        let names = Names {
            entries: &entries,
            indices: entries.iter().map(|e| e.key).zip((0..).map(TaskIndex)).collect(),
        };

        let mut distinct: HashMap<Settings, u32> = HashMap::new();
        let mut tasks = Vec::with_capacity(entries.len());
        for entry in &entries {
            let (run, needs, settings) = self.task(entry, defaults, &names);
            let next = distinct.len() as u32;
            tasks.push(Task {
                name: entry.key.into(),
                run,
                needs,
                settings: *distinct.entry(settings).or_insert(next),
            });
        }
        for cycle in Graph::new(&tasks).cycles(&tasks) {
            self.report_cycle(&cycle, &entries);
        }

        let mut settings: Vec<_> = distinct.into_iter().collect();
        settings.sort_by_key(|&(_, index)| index);
        (tasks, settings.into_iter().map(|(settings, _)| settings).collect())
    }

    fn task(
        &mut self,
        task: &Entry,
        defaults: &Settings,
        names: &Names,
    ) -> (Command, Box<[TaskIndex]>, Settings) {
        self.check_name(task.key, task.at, "a task's name");
        let problems_before = self.problems.len();
        let entries = match task.value.value {
            Value::Map(_) => self.entries(task.value, "a task", "key"),
            _ => Vec::new(),
        };
        let (mut run, mut needs, mut settings) = (None, Box::default(), defaults.clone());
        for entry in &entries {
            match entry.key {
                "run" => run = self.command(entry),
                "needs" => needs = self.needs(entry.value, names),
                "description" => {}
                _ if self.setting(entry, &mut settings) => {}
                _ => self.unknown_key(entry, &[OWN_KEYS, settings::KEYS].concat()),
            }
        }

        let own = |key| entries.iter().find(|entry| entry.key == key);
        match (&run, own("shell")) {
            (Some(Command::Argv(_)), Some(shell)) => {
                let problem =
                    Problem::new(shell.at, "`shell` has no effect, since a `run` list starts directly");
                self.report(problem.help("remove `shell`, or write `run` as text"));
            }
            (Some(Command::Script(script)), None) if script.starts_with("#!") => settings.shell = None,
            // A misspelt `run` has been reported already.
            (None, _) if self.problems.len() == problems_before => {
                let problem = Problem::new(task.at, format!("task {} has no `run`", quoted(task.key)));
                self.report(problem.help("put `run: COMMAND` under its name, indented"));
            }
            _ => {}
        }
        if let Some(on_lost) =
            own("on_lost").filter(|_| settings.on_lost == OnLost::Retry && settings.retries == 0)
        {
            let problem =
                Problem::new(on_lost.at, "a task without retries never starts twice, even when lost");
            self.report(problem.help("add `retries: 1` or more"));
        }
        (run.unwrap_or(Command::Script("".into())), needs, settings)
    }

    fn command(&mut self, entry: &Entry) -> Option<Command> {
        let node = entry.value;
        let (command, size) = match &node.value {
            Value::List(items) => {
                let words: Vec<_> =
                    items.iter().map(|item| self.value(item, "an argument").map(Box::from)).collect();
                let words: Box<[Box<str>]> = words.into_iter().collect::<Option<_>>()?;
                let size = words.iter().map(|word| word.len() + 1).sum();
                (Command::Argv(words), size)
            }
            _ => {
                let script = self.text(node, "`run`")?;
                (Command::Script(script.into()), script.len())
            }
        };
        let problem = match &command {
            _ if size > limits::COMMAND_BYTES => Problem::new(
                node.at,
                format!("`run` is over the limit of {} MiB", limits::COMMAND_BYTES >> 20),
            )
            .help("move it into a file that the task runs"),
            Command::Script(_) if matches!(node.value, Value::Text(_, Style::PlainJoined)) => {
                Problem::new(node.at, "YAML would join these lines into one command")
                    .help("start with `run: |` to keep the lines, or with `run: >` to join them")
            }
            Command::Script(script) if script.contains('\0') => {
                Problem::new(node.at, "`run` holds a NUL character")
            }
            Command::Script(script) if script.trim().is_empty() => Problem::new(entry.at, "`run` is empty"),
            Command::Argv(words) if words.first().is_none_or(|program| program.is_empty()) => {
                Problem::new(node.at, "`run` names no program")
            }
            Command::Argv(words) if reads_as_shell_text(&words[0]) => Problem::new(
                node.at,
                format!("{} is not a program's name", quoted(&words[0])),
            )
            .help(
                "a list is one program and its arguments; put shell commands under `run: |`, one to a line",
            ),
            _ => return Some(command),
        };
        self.report(problem);
        None
    }

    fn needs(&mut self, node: &Node, names: &Names) -> Box<[TaskIndex]> {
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

/// Catches `[ -f x ]`, which YAML reads as a list, and a list of command lines. A path with spaces passes.
fn reads_as_shell_text(program: &str) -> bool {
    let mut words = program.split_whitespace();
    match (words.next(), words.next()) {
        (Some(first), Some(second)) => !first.contains('/') || second.starts_with('-'),
        _ => program.starts_with('-'),
    }
}
