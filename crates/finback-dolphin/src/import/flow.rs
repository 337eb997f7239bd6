//! A workflow's graph, and the names that its parameters get.

use super::definition::{Definition, Kind, Task};
use super::loose::Loose;
use anyhow::ensure;
use finback_workflow::is_variable_name;
use std::collections::{BTreeMap, BTreeSet};

/// A parameter becomes a variable, and must not replace one of these.
const SYSTEM_VARIABLES: [&str; 11] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "LANG", "TZ", "IFS", "ENV", "TMPDIR"];

pub struct Flow<'a> {
    pub definition: &'a Definition,
    pub all: &'a [Definition],
    /// The definition's, and each also needs the tasks that it asks about.
    pub tasks: Vec<Task>,
    /// Each task comes after those that it needs, and otherwise where it stood.
    pub order: Vec<usize>,
    variables: BTreeMap<&'a str, String>,
}

impl<'a> Flow<'a> {
    pub fn new(definition: &'a Definition, all: &'a [Definition]) -> anyhow::Result<Self> {
        let mut flow = Self {
            definition,
            all,
            tasks: definition.tasks.clone(),
            order: Vec::new(),
            variables: BTreeMap::new(),
        };
        for (place, task) in definition.tasks.iter().enumerate() {
            let is_own = |item: &&serde_json::Value| {
                task.kind == Kind::Conditions || (flow.is_itself(item) && super::waits::includes_today(item))
            };
            let asked: Vec<_> = task
                .items()
                .filter(is_own)
                .filter_map(|item| flow.place_of(&item["depTaskCode"].text()))
                .collect();
            for asked in asked {
                if asked != place && !flow.is_above(asked, place) && !flow.is_above(place, asked) {
                    flow.tasks[place].needs.push(asked);
                }
            }
        }
        let mut placed = vec![false; flow.tasks.len()];
        while let Some(next) =
            (0..placed.len()).find(|&it| !placed[it] && flow.tasks[it].needs.iter().all(|&need| placed[need]))
        {
            placed[next] = true;
            flow.order.push(next);
        }
        ensure!(flow.order.len() == placed.len(), "its tasks depend on each other in a circle");

        let names: BTreeSet<_> = definition
            .globals
            .iter()
            .chain(definition.tasks.iter().flat_map(|task| &task.locals))
            .map(|it| &it.prop[..])
            .collect();
        for &name in &names {
            let is_taken = |other: &String| {
                names.contains(&other[..]) || flow.variables.values().any(|taken| taken == other)
            };
            let variable = if is_fit(name) {
                Some(name.into())
            } else {
                substitutes(name).find(|other| !is_taken(other))
            };
            flow.variables.insert(name, variable.unwrap_or_default());
        }
        Ok(flow)
    }

    pub fn place_of(&self, code: &str) -> Option<usize> {
        self.tasks.iter().position(|task| task.code == code)
    }

    /// Whether an item of a dependency names this same workflow.
    pub fn is_itself(&self, item: &serde_json::Value) -> bool {
        item["definitionCode"].text() == self.definition.code
    }

    pub fn is_above(&self, upper: usize, lower: usize) -> bool {
        let mut open = vec![lower];
        let mut seen = BTreeSet::new();
        while let Some(next) = open.pop().filter(|_| !seen.contains(&upper)) {
            open.extend(self.tasks[next].needs.iter().filter(|&&need| seen.insert(need)));
        }
        seen.contains(&upper)
    }

    /// The name of the parameter or the variable that holds this one.
    pub fn variable(&self, name: &str) -> String {
        self.variables.get(name).cloned().or_else(|| substitutes(name).next()).unwrap_or_default()
    }

    /// As an expression.
    pub fn task(&self, place: usize) -> String {
        format!("tasks{}", member(&self.tasks[place].name))
    }
}

fn is_fit(name: &str) -> bool {
    is_variable_name(name)
        && !SYSTEM_VARIABLES.contains(&name)
        && !["FINBACK_", "LD_", "BASH", "PYTHON"].iter().any(|start| name.starts_with(start))
}

fn substitutes(name: &str) -> impl Iterator<Item = String> {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let stem = match words.join("_") {
        stem if stem.is_empty() => "param".into(),
        stem if is_fit(&stem) => stem,
        stem => format!("param_{stem}"),
    };
    [stem.clone()].into_iter().chain((2..).map(move |number| format!("{stem}_{number}")))
}

/// `.name`, or `['a name']`.
pub fn member(name: &str) -> String {
    if is_variable_name(name) { format!(".{name}") } else { format!("[{}]", literal(name)) }
}

/// Text in an expression.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n"))
}
