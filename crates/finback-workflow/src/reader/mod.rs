//! From the YAML tree to a [`Workflow`], going on past each problem to find the rest.

mod settings;
mod shapes;
mod tasks;

use crate::problem::{Position, Problem, nearest, quoted};
use crate::yaml::Node;
use crate::{Settings, Workflow, limits};
use shapes::Entry;
use std::collections::BTreeMap;

const WORKFLOW_KEYS: &[&str] = &["name", "description", "params", "defaults", "tasks"];

/// Keys that people bring from other tools, and ours for each.
const SYNONYMS: &[(&[&str], &str)] = &[
    (&["steps", "jobs"], "tasks"),
    (&["parameters", "inputs", "vars"], "params"),
    (&["command", "cmd", "script"], "run"),
    (&["depends", "depends_on", "dependencies", "deps", "after", "requires"], "needs"),
    (&["environment"], "env"),
    (&["cwd", "workdir", "working_dir", "working-directory"], "dir"),
    (&["labels", "runs-on"], "on"),
    (&["retry", "max_retries"], "retries"),
];

#[derive(Default)]
struct Reader {
    problems: Vec<Problem>,
    params: BTreeMap<String, Option<String>>,
}

pub fn read(root: &Node, default_name: &str) -> Result<Workflow, Vec<Problem>> {
    let mut reader = Reader::default();
    let workflow = reader.workflow(root, default_name);
    if reader.problems.is_empty() {
        return Ok(workflow);
    }
    reader.problems.sort_by_key(|problem| problem.at);
    reader.problems.dedup();
    Err(reader.problems)
}

impl Reader {
    fn workflow(&mut self, root: &Node, default_name: &str) -> Workflow {
        let entries = self.entries(root, "a workflow", "key");
        let find = |key| entries.iter().find(|entry| entry.key == key);
        // Keys that start with `x-` are a place for anchors.
        for entry in
            entries.iter().filter(|entry| !WORKFLOW_KEYS.contains(&entry.key) && !entry.key.starts_with("x-"))
        {
            if settings::KEYS.contains(&entry.key) {
                let problem = Problem::new(entry.at, format!("unknown key `{}`", entry.key));
                self.report(problem.help("put it under `defaults`, or under a task"));
            } else {
                self.unknown_key(entry, WORKFLOW_KEYS);
            }
        }

        let named = find("name").and_then(|entry| Some((self.text(entry.value, "`name`")?, entry.value.at)));
        let (name, at) = named.unwrap_or((default_name, Position::START));
        self.check_name(name, at, "a workflow's name");
        if let Some(entry) = find("params") {
            self.read_params(entry.value);
        }

        let mut defaults = Settings::default();
        for entry in
            find("defaults").map(|entry| self.entries(entry.value, "`defaults`", "key")).unwrap_or_default()
        {
            if !self.setting(&entry, &mut defaults) {
                self.unknown_key(&entry, settings::KEYS);
            }
        }
        let env = std::mem::take(&mut defaults.env);

        let (tasks, settings) =
            find("tasks").map(|entry| self.tasks(entry.value, &defaults)).unwrap_or_default();
        if tasks.is_empty() && self.problems.is_empty() {
            let problem =
                Problem::new(find("tasks").map_or(root.at, |entry| entry.at), "the workflow has no tasks");
            self.report(problem.help("add `tasks:` and, indented under it, `hello: {run: echo hello}`"));
        }
        Workflow { name: name.to_owned(), params: std::mem::take(&mut self.params), env, settings, tasks }
    }

    fn read_params(&mut self, node: &Node) {
        for entry in self.entries(node, "`params`", "parameter") {
            self.check_variable_name(&entry);
            let default =
                if entry.value.is_null() { None } else { self.value(entry.value, &quoted(entry.key)) };
            self.params.insert(entry.key.to_owned(), default.map(str::to_owned));
        }
    }

    fn report(&mut self, problem: Problem) {
        if !self.has_enough_problems() {
            self.problems.push(problem);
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
        self.report(Problem::new(entry.at, format!("unknown key {}", quoted(entry.key))).help(help));
    }

    fn check_name(&mut self, name: &str, at: Position, what: &str) {
        if name.is_empty() {
            self.report(Problem::new(at, format!("{what} cannot be empty")));
        } else if name.contains('\0') {
            self.report(Problem::new(at, format!("{what} cannot hold a NUL character")));
        } else if name.chars().nth(limits::NAME_CHARS).is_some() {
            self.report(Problem::new(
                at,
                format!("{what} is over the limit of {} characters", limits::NAME_CHARS),
            ));
        }
    }

    fn check_variable_name(&mut self, &Entry { key, at, .. }: &Entry) {
        let is_word = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || key.starts_with(|c: char| c.is_ascii_digit()) {
            let problem =
                Problem::new(at, format!("{} cannot be the name of an environment variable", quoted(key)));
            self.report(problem.help("use A to Z in either case, `_` and digits, and start with no digit"));
        } else if key.starts_with("FINBACK_") && key != "FINBACK_CONFIG" {
            self.report(
                Problem::new(at, "names that start with `FINBACK_` are Finback's own").help("choose another"),
            );
        } else {
            self.check_name(key, at, "a variable's name");
        }
    }
}
