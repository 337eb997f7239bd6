//! What a run's tasks were before a retry brought another version of its workflow.

use super::RunSpec;
use finback_workflow::{Task, Workflow};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// A spec that has been replaced. It keeps only how it differed from the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierRevision {
    pub revision: u32,
    pub version: Option<u32>,
    /// The commands of the tasks that the next spec has changed or dropped, by name.
    pub commands: BTreeMap<Arc<str>, String>,
}

impl RunSpec {
    /// Makes this the spec that follows `before` in one run.
    pub fn replacing(self, before: &RunSpec) -> Self {
        let tasks: HashMap<_, _> = self.workflow.tasks.iter().map(|task| (&task.name, task)).collect();
        let mut commands = BTreeMap::new();
        for task in &before.workflow.tasks {
            let successor = tasks.get(&task.name);
            if !successor.is_some_and(|next| does_the_same(&before.workflow, task, &self.workflow, next)) {
                commands.insert(task.name.clone(), task.action.headline());
            }
        }
        let mut earlier = before.earlier.clone();
        earlier.push(EarlierRevision { revision: before.revision, version: before.version, commands });
        Self { revision: before.revision + 1, earlier, ..self }
    }

    /// The parameters whose values were the defaults of `before`, and are not those of this spec.
    pub fn outdated_defaults(&self, before: &RunSpec) -> Vec<String> {
        let is_default_in = |spec: &RunSpec, name, value| {
            spec.workflow.params.get(name).and_then(Option::as_ref) == Some(value)
        };
        let outdated = self
            .params
            .iter()
            .filter(|&(name, value)| is_default_in(before, name, value) && !is_default_in(self, name, value));
        outdated.map(|(name, _)| name.clone()).collect()
    }

    /// The command that the task had in this revision, if the task has changed since.
    pub fn earlier_command(&self, task: &str, revision: u32) -> Option<&str> {
        self.since(revision).find_map(|earlier| earlier.commands.get(task)).map(String::as_str)
    }

    /// False for a revision that was replaced under version 1 of the schema, which kept nothing of it.
    pub fn remembers(&self, revision: u32) -> bool {
        self.earlier.first().map_or(self.revision, |first| first.revision) <= revision
    }

    /// The stored workflow's version in this revision, if that is known.
    pub fn version_in(&self, revision: u32) -> Option<u32> {
        let version = self.since(revision).next().map_or(self.version, |earlier| earlier.version);
        version.filter(|_| self.remembers(revision))
    }

    fn since(&self, revision: u32) -> impl Iterator<Item = &EarlierRevision> {
        self.earlier[self.earlier.partition_point(|earlier| earlier.revision < revision)..].iter()
    }
}

/// Leaves out what cannot change a result, such as retries, timeouts and placement.
fn does_the_same(workflow: &Workflow, task: &Task, next_workflow: &Workflow, next: &Task) -> bool {
    fn needs<'a>(workflow: &'a Workflow, task: &Task) -> BTreeSet<&'a str> {
        task.needs.iter().map(|&need| &*workflow.task(need).name).collect()
    }
    let settings = &workflow.settings[task.settings as usize];
    let next_settings = &next_workflow.settings[next.settings as usize];
    task.action == next.action
        && task.flow().when == next.flow().when
        && task.flow().condition == next.flow().condition
        && task.flow().fan == next.flow().fan
        && task.flow().artifacts == next.flow().artifacts
        && needs(workflow, task) == needs(next_workflow, next)
        && (workflow.env == next_workflow.env || !task.action.needs_worker())
        && settings.env == next_settings.env
        && settings.shell == next_settings.shell
        && settings.dir == next_settings.dir
        && settings.user == next_settings.user
        && settings.python == next_settings.python
        && settings.image == next_settings.image
}
