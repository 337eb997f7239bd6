//! The latest version of each stored workflow, and which of them run after which.

use crate::history::Timetable;
use crate::runs::run_bytes;
use crate::{CommandError, Definition, Projects};
use finback_workflow::{Name, Project, nearest};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

#[derive(Default)]
pub struct WorkflowRegistry {
    projects: Projects,
    by_name: BTreeMap<Name, Registered>,
    /// The workflows that run after each name, which need not be stored.
    followers: HashMap<Name, BTreeSet<Name>>,
    /// Those that have been needed since the last change to any workflow.
    timetables: RefCell<HashMap<Name, Arc<Timetable>>>,
}

struct Registered {
    definition: Definition,
    /// Roughly the memory that a run of the workflow takes.
    run_bytes: usize,
}

impl WorkflowRegistry {
    pub fn set_projects(&mut self, projects: Projects) {
        *self.timetables.get_mut() = HashMap::new();
        self.projects = projects;
    }

    pub fn insert(&mut self, definition: Definition) {
        self.remove(&definition.workflow.name);
        for source in definition.workflow.sources() {
            self.followers.entry(source.clone()).or_default().insert(definition.workflow.name.clone());
        }
        let run_bytes = run_bytes(&definition.workflow);
        self.by_name.insert(definition.workflow.name.clone(), Registered { definition, run_bytes });
    }

    pub fn remove(&mut self, name: &Name) {
        *self.timetables.get_mut() = HashMap::new();
        let Some(Registered { definition, .. }) = self.by_name.remove(name) else { return };
        for source in definition.workflow.sources() {
            let followers = self.followers.entry(source.clone()).or_default();
            followers.remove(name);
            if followers.is_empty() {
                self.followers.remove(source);
            }
        }
    }

    /// The workflows that run after this one.
    pub fn followers(&self, name: &Name) -> Vec<Definition> {
        self.followers
            .get(name)
            .into_iter()
            .flatten()
            .filter(|follower| self.projects.may_use(&follower.project, name))
            .filter_map(|follower| self.get(follower).cloned())
            .collect()
    }

    /// The name itself, and all workflows downstream of it, near and far.
    pub fn with_all_followers(&self, name: &Name) -> BTreeSet<Name> {
        let mut names = BTreeSet::new();
        let mut left = vec![name];
        while let Some(name) = left.pop() {
            if names.insert(name.clone()) {
                left.extend(self.followers.get(name).into_iter().flatten());
            }
        }
        names
    }

    /// It recurses through the workflows upstream, of which `apply` allows neither a loop nor a long chain.
    pub fn timetable(&self, name: &Name) -> Option<Arc<Timetable>> {
        if let Some(timetable) = self.timetables.borrow().get(name) {
            return Some(timetable.clone());
        }
        let workflow = &self.get(name)?.workflow;
        let usable =
            workflow.sources().into_iter().filter(|source| self.projects.may_use(&name.project, source));
        let sources = usable.filter_map(|name| Some((name.clone(), self.timetable(name)?)));
        let timetable = Arc::new(Timetable::new(workflow.clone(), sources.collect()));
        self.timetables.borrow_mut().insert(name.clone(), timetable.clone());
        Some(timetable)
    }

    pub fn all(&self) -> impl Iterator<Item = &Definition> {
        self.by_name.values().map(|registered| &registered.definition)
    }

    pub fn get(&self, name: &Name) -> Option<&Definition> {
        self.by_name.get(name).map(|registered| &registered.definition)
    }

    pub fn of_project(&self, project: &Project) -> impl Iterator<Item = &Definition> {
        let from_first = self.by_name.range(project.name("")..);
        from_first.take_while(move |(name, _)| name.project == *project).map(|(_, it)| &it.definition)
    }

    /// The workflow, if it is the project's own or is shared with it.
    pub fn get_for(&self, project: &Project, name: &Name) -> Option<&Definition> {
        self.get(name).filter(|_| self.projects.may_use(project, name))
    }

    /// Finds a name that a user has typed. The hint in its error takes too long to make for every task.
    pub fn find(&self, name: &Name) -> Result<&Definition, CommandError> {
        self.get(name).ok_or_else(|| {
            let near =
                nearest(&name.local, self.of_project(&name.project).map(|it| &*it.workflow.name.local))
                    .map(str::to_owned);
            CommandError::NoWorkflow { name: name.to_string(), near }
        })
    }

    pub fn run_bytes(&self, name: &Name) -> usize {
        self.by_name.get(name).map_or(0, |registered| registered.run_bytes)
    }
}
