//! The projects, and the rules for changing their settings.

use crate::{Binding, CommandError, ProjectRecord};
use finback_api::{ProjectLimits, RunAs};
use finback_core::Role;
use finback_wire::CONTAINER_USERS;
use finback_workflow::{Name, Project, Variables, check_value, is_variable_name, limits, quoted};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// All projects as of one moment. Clones are cheap, and do not change.
#[derive(Clone, Debug)]
pub struct Projects {
    records: Arc<BTreeMap<Project, Arc<ProjectRecord>>>,
    /// How many of the records are not deleted.
    count: usize,
}

/// `None` removes what is named.
#[derive(Clone, Debug)]
pub enum ProjectEdit {
    Add { force: bool },
    Delete,
    Limits(ProjectLimits),
    Triggers { are_on: bool },
    Variable(String, Option<String>),
    Share { workflow: String, with: Project, is_shared: bool },
    Group(String, Option<Role>),
}

impl Default for Projects {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Projects {
    /// `default` needs no record.
    pub fn new(records: Vec<ProjectRecord>) -> Self {
        let mut projects = Self { records: Arc::default(), count: 0 };
        for record in [ProjectRecord::default()].into_iter().chain(records) {
            projects.put(record);
        }
        projects
    }

    pub fn get(&self, name: &Project) -> Option<&ProjectRecord> {
        self.records.get(name).map(|record| &**record).filter(|record| !record.is_deleted)
    }

    pub fn find(&self, name: &Project) -> Result<&ProjectRecord, CommandError> {
        self.get(name).ok_or_else(|| CommandError::NoProject(name.clone()))
    }

    pub fn all(&self) -> impl Iterator<Item = &ProjectRecord> {
        self.records.values().map(|record| &**record).filter(|record| !record.is_deleted)
    }

    pub fn are_several(&self) -> bool {
        self.count > 1
    }

    /// Whether there has never been another project than `default`, so that all that is stored belongs to that.
    pub fn has_only_had_default(&self) -> bool {
        self.records.len() == 1
    }

    /// Whether the project may call the workflow, wait for it and run after it.
    pub fn may_use(&self, project: &Project, workflow: &Name) -> bool {
        workflow.project == *project || self.sharers(workflow).is_some_and(|others| others.contains(project))
    }

    /// The other projects that may use the workflow.
    pub fn sharers(&self, workflow: &Name) -> Option<&BTreeSet<Project>> {
        self.get(&workflow.project)?.shares.get(&*workflow.local)
    }

    /// The workflows that other projects share with this one. They need not be stored.
    pub fn shared_with<'a>(&'a self, project: &'a Project) -> impl Iterator<Item = Name> {
        self.all().flat_map(move |owner| {
            let shares = owner.shares.iter().filter(move |(_, others)| others.contains(project));
            shares.map(|(workflow, _)| owner.name.name(workflow))
        })
    }

    pub fn variables(&self, name: &Project) -> &Variables {
        static NONE: Variables = Variables::new();
        self.get(name).map_or(&NONE, |record| &record.variables)
    }

    pub fn has_triggers_off(&self, name: &Project) -> bool {
        self.get(name).is_some_and(|record| record.triggers_off)
    }

    pub fn put(&mut self, record: ProjectRecord) {
        self.count += usize::from(!record.is_deleted);
        let before = Arc::make_mut(&mut self.records).insert(record.name.clone(), Arc::new(record));
        self.count -= usize::from(before.is_some_and(|before| !before.is_deleted));
    }

    /// The project's record after the edit.
    pub fn edited(
        &self,
        name: &Project,
        edit: ProjectEdit,
        now: Timestamp,
    ) -> Result<ProjectRecord, CommandError> {
        let mut record = match edit {
            ProjectEdit::Add { .. } => self.new_record(name, now)?,
            _ => self.find(name)?.clone(),
        };
        match edit {
            ProjectEdit::Add { .. } => {}
            ProjectEdit::Delete if name.is_default() => {
                return Err(CommandError::Conflict("the project `default` cannot be deleted".into()));
            }
            ProjectEdit::Delete => {
                let ProjectRecord { name, number, created_at, .. } = record;
                record = ProjectRecord { name, number, created_at, is_deleted: true, ..Default::default() };
            }
            ProjectEdit::Limits(ProjectLimits { run_as, max_tasks }) => {
                if let Some(run_as) = run_as {
                    record.binding = self.binding(name, run_as)?;
                }
                if let Some(max_tasks) = max_tasks {
                    record.max_tasks = (max_tasks > 0).then_some(max_tasks);
                }
            }
            ProjectEdit::Triggers { are_on } => record.triggers_off = !are_on,
            ProjectEdit::Variable(name, value) => {
                check_variable(&name, value.as_deref())?;
                set(&mut record.variables, "variable", name, value)?;
                if record.variables.values().map(String::len).sum::<usize>() > limits::ENV_BYTES {
                    let limit = limits::ENV_BYTES >> 20;
                    return Err(CommandError::Invalid(format!(
                        "a project's variables have at most {limit} MiB"
                    )));
                }
            }
            ProjectEdit::Share { workflow, with, is_shared } => {
                share(&mut record, workflow, with, is_shared)?;
            }
            ProjectEdit::Group(group, role) => set(&mut record.groups, "group", group, role)?,
        }
        Ok(record)
    }

    fn new_record(&self, name: &Project, now: Timestamp) -> Result<ProjectRecord, CommandError> {
        let fault = match self.records.get(name) {
            Some(record) if record.is_deleted => {
                format!(
                    "a project `{name}` has been deleted, and its name is not given out again; choose another"
                )
            }
            Some(_) => return Err(CommandError::ProjectExists(name.clone())),
            None if self.records.len() >= limits::PROJECTS => {
                format!("the cluster has had the limit of {} projects", limits::PROJECTS)
            }
            None => {
                let number = self.records.len() as u32;
                return Ok(ProjectRecord {
                    name: name.clone(),
                    number,
                    created_at: Some(now),
                    ..Default::default()
                });
            }
        };
        Err(CommandError::Conflict(fault))
    }

    fn binding(&self, name: &Project, run_as: RunAs) -> Result<Binding, CommandError> {
        let users = match run_as {
            RunAs::Unbound {} => return Ok(Binding::None),
            RunAs::Containers {} => return Ok(Binding::Containers),
            RunAs::Users { users } => users,
        };
        if !(1..=limits::LABELS).contains(&users.len()) {
            return Err(CommandError::Invalid(format!("name 1 to {} system users", limits::LABELS)));
        }
        for user in &users {
            let is_plain = (1..=limits::NAME_CHARS).contains(&user.len())
                && !user.contains(|c: char| c.is_whitespace() || c.is_control())
                && user.parse::<u64>().is_err();
            if !is_plain || user == "root" || user == CONTAINER_USERS {
                let fault = format!("{} is not the name of a system user without privileges", quoted(user));
                return Err(CommandError::Invalid(fault));
            }
            let has_user =
                |it: &&ProjectRecord| matches!(&it.binding, Binding::Users(own) if own.contains(user));
            if let Some(other) = self.all().filter(|other| other.name != *name).find(has_user) {
                return Err(CommandError::Conflict(format!(
                    "the tasks of `{}` run as {user}, and could read those of `{name}`; give each project its own users",
                    other.name
                )));
            }
        }
        Ok(Binding::Users(users))
    }
}

fn check_variable(name: &str, value: Option<&str>) -> Result<(), CommandError> {
    if !is_variable_name(name) {
        let fault = "a variable's name is that of a parameter: A to Z in either case, `_` and digits, with no digit first";
        return Err(CommandError::Invalid(fault.into()));
    }
    check_value(value.unwrap_or_default())
        .map_err(|fault| CommandError::Invalid(format!("the value {fault}")))
}

/// The other project need not exist, so that sharing tells nobody which projects there are.
fn share(
    record: &mut ProjectRecord,
    workflow: String,
    with: Project,
    is_shared: bool,
) -> Result<(), CommandError> {
    if with == record.name {
        return Err(CommandError::Invalid(format!("`{workflow}` is in `{with}`; name another project")));
    }
    let mut others = record.shares.get(&workflow).cloned().unwrap_or_default();
    if is_shared {
        others.insert(with);
    } else if !others.remove(&with) {
        return Err(CommandError::NotFound(format!("`{workflow}` is not shared with `{with}`")));
    }
    if others.len() > limits::PROJECT_ENTRIES {
        let limit = limits::PROJECT_ENTRIES;
        return Err(CommandError::Conflict(format!("a workflow is shared with at most {limit} projects")));
    }
    set(&mut record.shares, "shared workflow", workflow, (!others.is_empty()).then_some(others))
}

fn set<T>(
    entries: &mut BTreeMap<String, T>,
    noun: &str,
    name: String,
    value: Option<T>,
) -> Result<(), CommandError> {
    let Some(value) = value else {
        let missing = || CommandError::NotFound(format!("the project has no {noun} {}", quoted(&name)));
        return entries.remove(&name).map(drop).ok_or_else(missing);
    };
    if !(1..=limits::NAME_CHARS).contains(&name.chars().count()) {
        return Err(CommandError::Invalid(format!(
            "a {noun}'s name has 1 to {} characters",
            limits::NAME_CHARS
        )));
    }
    entries.insert(name, value);
    if entries.len() > limits::PROJECT_ENTRIES {
        return Err(CommandError::Conflict(format!(
            "a project has at most {} {noun}s",
            limits::PROJECT_ENTRIES
        )));
    }
    Ok(())
}
