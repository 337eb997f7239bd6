//! On what terms a worker takes each project's tasks.

use crate::{Binding, ProjectRecord, Projects, Served, WorkerRecord};
use finback_wire::{CONTAINER_UIDS, CONTAINER_USERS, Profile};
use finback_workflow::Project;
use std::collections::BTreeMap;
use std::sync::Arc;

/// It has an entry for each project that the worker serves.
pub type Clearances = Arc<BTreeMap<Project, Clearance>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Clearance {
    /// The worker is the project's own, and no task there can reach what is another's.
    Full,
    /// A task runs as the first of these, unless it names another of them.
    AsUsers(Vec<String>),
    /// A task runs in a container, as the user with this number.
    InContainers(u32),
    /// The worker takes none of the project's tasks. The text follows "no worker".
    Barred(String),
}

impl Clearance {
    pub fn all(worker: &WorkerRecord, projects: &Projects) -> Clearances {
        let served: Vec<_> = match &worker.projects {
            Served::All => projects.all().collect(),
            Served::Only(names) => names.iter().filter_map(|name| projects.get(name)).collect(),
        };
        let is_private = (worker.projects.is_for_one() && !worker.sees_master) || !projects.are_several();
        let clearance =
            |project| if is_private { Self::Full } else { Self::confined(project, &worker.profile) };
        Arc::new(served.into_iter().map(|project| (project.name.clone(), clearance(project))).collect())
    }

    fn confined(project: &ProjectRecord, profile: &Profile) -> Self {
        let name = &project.name;
        // The first is the worker's own user, who can read its key and every task's files.
        let others = profile.users.get(1..).unwrap_or_default();
        match &project.binding {
            Binding::None => Self::Barred(format!(
                "keeps `{name}` apart from other projects and the master's folder; bind it with `finback project set {name} --run-as USER`, or give it a worker that reaches neither"
            )),
            Binding::Users(users) if others.contains(&users[0]) => Self::AsUsers(
                users.iter().filter(|&user| profile.users.first() != Some(user)).cloned().collect(),
            ),
            Binding::Users(users) => {
                Self::Barred(format!("allows the project's user {} (see --allow-user)", users[0]))
            }
            Binding::Containers if others.iter().any(|user| user == CONTAINER_USERS) => {
                Self::InContainers(CONTAINER_UIDS.start + project.number)
            }
            Binding::Containers => {
                Self::Barred("allows the project's containers (see --allow-containers)".into())
            }
        }
    }

    /// The user of a task or a watch that names none, if that is not the worker's own.
    pub fn default_user(&self) -> Option<String> {
        match self {
            Self::AsUsers(users) => users.first().cloned(),
            Self::InContainers(uid) => Some(uid.to_string()),
            Self::Full | Self::Barred(_) => None,
        }
    }
}
