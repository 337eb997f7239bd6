//! The latest version of each stored workflow.

use crate::runs::run_bytes;
use crate::{CommandError, Definition};
use finback_workflow::nearest;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct WorkflowRegistry(BTreeMap<String, Registered>);

struct Registered {
    definition: Definition,
    /// Roughly the memory that a run of the workflow takes.
    run_bytes: usize,
}

impl WorkflowRegistry {
    pub fn insert(&mut self, definition: Definition) {
        let run_bytes = run_bytes(&definition.workflow);
        self.0.insert(definition.workflow.name.clone(), Registered { definition, run_bytes });
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn all(&self) -> impl Iterator<Item = &Definition> {
        self.0.values().map(|registered| &registered.definition)
    }

    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.0.get(name).map(|registered| &registered.definition)
    }

    /// Finds a name that a user has typed. The hint in its error takes too long to make for every task.
    pub fn find(&self, name: &str) -> Result<&Definition, CommandError> {
        self.get(name).ok_or_else(|| {
            let near = nearest(name, self.0.keys().map(String::as_str)).map(str::to_owned);
            CommandError::NoWorkflow { name: name.to_owned(), near }
        })
    }

    pub fn run_bytes(&self, name: &str) -> usize {
        self.0.get(name).map_or(0, |registered| registered.run_bytes)
    }
}
