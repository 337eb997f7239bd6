//! The latest version of each stored workflow, and which of them run after which.

use crate::history::Timetable;
use crate::runs::run_bytes;
use crate::{CommandError, Definition};
use finback_workflow::nearest;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

#[derive(Default)]
pub struct WorkflowRegistry {
    by_name: BTreeMap<String, Registered>,
    /// The workflows that run after each name, which need not be stored.
    followers: HashMap<String, BTreeSet<String>>,
    /// Those that have been needed since the last change to any workflow.
    timetables: RefCell<HashMap<String, Arc<Timetable>>>,
}

struct Registered {
    definition: Definition,
    /// Roughly the memory that a run of the workflow takes.
    run_bytes: usize,
}

impl WorkflowRegistry {
    pub fn insert(&mut self, definition: Definition) {
        self.remove(&definition.workflow.name);
        for source in definition.workflow.sources() {
            self.followers.entry(source.to_owned()).or_default().insert(definition.workflow.name.clone());
        }
        let run_bytes = run_bytes(&definition.workflow);
        self.by_name.insert(definition.workflow.name.clone(), Registered { definition, run_bytes });
    }

    pub fn remove(&mut self, name: &str) {
        *self.timetables.get_mut() = HashMap::new();
        let Some(Registered { definition, .. }) = self.by_name.remove(name) else { return };
        for source in definition.workflow.sources() {
            let followers = self.followers.entry(source.to_owned()).or_default();
            followers.remove(name);
            if followers.is_empty() {
                self.followers.remove(source);
            }
        }
    }

    /// The workflows that run after this one.
    pub fn followers(&self, name: &str) -> Vec<Definition> {
        self.followers
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(|follower| self.get(follower).cloned())
            .collect()
    }

    /// The name itself, and all workflows downstream of it, near and far.
    pub fn with_all_followers(&self, name: &str) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        let mut left = vec![name];
        while let Some(name) = left.pop() {
            if names.insert(name.to_owned()) {
                left.extend(self.followers.get(name).into_iter().flatten().map(String::as_str));
            }
        }
        names
    }

    /// It recurses through the workflows upstream, of which `apply` allows neither a loop nor a long chain.
    pub fn timetable(&self, name: &str) -> Option<Arc<Timetable>> {
        if let Some(timetable) = self.timetables.borrow().get(name) {
            return Some(timetable.clone());
        }
        let workflow = &self.get(name)?.workflow;
        let sources =
            workflow.sources().into_iter().filter_map(|name| Some((name.to_owned(), self.timetable(name)?)));
        let timetable = Arc::new(Timetable::new(workflow.clone(), sources.collect()));
        self.timetables.borrow_mut().insert(name.to_owned(), timetable.clone());
        Some(timetable)
    }

    pub fn all(&self) -> impl Iterator<Item = &Definition> {
        self.by_name.values().map(|registered| &registered.definition)
    }

    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.by_name.get(name).map(|registered| &registered.definition)
    }

    /// Finds a name that a user has typed. The hint in its error takes too long to make for every task.
    pub fn find(&self, name: &str) -> Result<&Definition, CommandError> {
        self.get(name).ok_or_else(|| {
            let near = nearest(name, self.by_name.keys().map(String::as_str)).map(str::to_owned);
            CommandError::NoWorkflow { name: name.to_owned(), near }
        })
    }

    pub fn run_bytes(&self, name: &str) -> usize {
        self.by_name.get(name).map_or(0, |registered| registered.run_bytes)
    }
}
