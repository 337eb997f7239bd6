//! A workflow's graph, and the names that its parameters get.

use super::definition::{Definition, Task, TaskType};
use super::lenient::LenientJson;
use anyhow::ensure;
use finback_workflow::is_variable_name;
use std::collections::{BTreeMap, BTreeSet};

/// A parameter becomes a variable, and must not replace one of these.
const SYSTEM_VARIABLES: [&str; 11] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "LANG", "TZ", "IFS", "ENV", "TMPDIR"];

pub struct TaskGraph<'a> {
    pub definition: &'a Definition,
    pub all: &'a [Definition],
    /// The definition's tasks, each of which also needs the tasks whose state it asks about.
    pub tasks: Vec<Task>,
    /// The tasks' indices, with each task after those that it needs, and otherwise in the export's order.
    pub order: Vec<usize>,
    variables: BTreeMap<&'a str, String>,
}

impl<'a> TaskGraph<'a> {
    pub fn new(definition: &'a Definition, all: &'a [Definition]) -> anyhow::Result<Self> {
        let mut graph = Self {
            definition,
            all,
            tasks: definition.tasks.clone(),
            order: Vec::new(),
            variables: BTreeMap::new(),
        };
        for (index, task) in definition.tasks.iter().enumerate() {
            let is_own = |item: &&serde_json::Value| {
                task.kind == TaskType::Conditions
                    || (graph.is_itself(item) && super::waits::includes_today(item))
            };
            let asked: Vec<_> = task
                .items()
                .filter(is_own)
                .filter_map(|item| graph.index_of(&item["depTaskCode"].text()))
                .collect();
            for asked in asked {
                if asked != index && !graph.is_above(asked, index) && !graph.is_above(index, asked) {
                    graph.tasks[index].needs.push(asked);
                }
            }
        }
        let mut placed = vec![false; graph.tasks.len()];
        while let Some(next) = (0..placed.len())
            .find(|&it| !placed[it] && graph.tasks[it].needs.iter().all(|&need| placed[need]))
        {
            placed[next] = true;
            graph.order.push(next);
        }
        ensure!(graph.order.len() == placed.len(), "its tasks depend on each other in a circle");

        let names: BTreeSet<_> = definition
            .globals
            .iter()
            .chain(definition.tasks.iter().flat_map(|task| &task.locals))
            .map(|it| &it.prop[..])
            .collect();
        for &name in &names {
            let is_taken = |other: &String| {
                names.contains(&other[..]) || graph.variables.values().any(|taken| taken == other)
            };
            let variable = if is_safe_variable(name) {
                Some(name.into())
            } else {
                substitutes(name).find(|other| !is_taken(other))
            };
            graph.variables.insert(name, variable.unwrap_or_default());
        }
        Ok(graph)
    }

    pub fn index_of(&self, code: &str) -> Option<usize> {
        self.tasks.iter().position(|task| task.code == code)
    }

    /// Whether an item of a dependency names this same workflow.
    pub fn is_itself(&self, item: &serde_json::Value) -> bool {
        item["definitionCode"].text() == self.definition.code
    }

    pub fn is_above(&self, upper: usize, lower: usize) -> bool {
        let mut open = vec![lower];
        let mut seen = BTreeSet::new();
        while !seen.contains(&upper)
            && let Some(next) = open.pop()
        {
            for &need in &self.tasks[next].needs {
                if seen.insert(need) {
                    open.push(need);
                }
            }
        }
        seen.contains(&upper)
    }

    /// Returns the name that a DolphinScheduler parameter gets in the file, as a parameter or a variable.
    pub fn variable(&self, name: &str) -> String {
        self.variables.get(name).cloned().or_else(|| substitutes(name).next()).unwrap_or_default()
    }

    /// Returns the expression that names this task, such as `tasks.load`.
    pub fn task(&self, index: usize) -> String {
        format!("tasks{}", member(&self.tasks[index].name))
    }
}

fn is_safe_variable(name: &str) -> bool {
    is_variable_name(name)
        && !SYSTEM_VARIABLES.contains(&name)
        && !["FINBACK_", "LD_", "BASH", "PYTHON"].iter().any(|start| name.starts_with(start))
}

fn substitutes(name: &str) -> impl Iterator<Item = String> {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem = match words.join("_") {
        stem if stem.is_empty() => "param".into(),
        stem if is_safe_variable(&stem) => stem,
        stem => format!("param_{stem}"),
    };
    [stem.clone()].into_iter().chain((2..).map(move |number| format!("{stem}_{number}")))
}

/// Writes an access to a member in an expression: `.name`, or `['a name']`.
pub fn member(name: &str) -> String {
    if is_variable_name(name) { format!(".{name}") } else { format!("[{}]", literal(name)) }
}

/// Writes text as a string literal of an expression.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n"))
}
