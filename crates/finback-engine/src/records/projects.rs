//! What is stored of a project.

use finback_core::Role;
use finback_workflow::{Project, Variables};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProjectRecord {
    pub name: Project,
    /// Counts the projects in the order of their making. It gives each a user id for its containers.
    pub number: u32,
    pub created_at: Option<Timestamp>,
    /// The record stays, so that no later project gets this one's history, members or workers.
    pub is_deleted: bool,
    pub binding: Binding,
    pub max_tasks: Option<u32>,
    pub triggers_off: bool,
    pub variables: Variables,
    /// For each workflow that is shared, the projects that it is shared with.
    pub shares: BTreeMap<String, BTreeSet<Project>>,
    pub groups: BTreeMap<String, Role>,
}

/// What keeps a project's tasks apart from those of others on the same worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    #[default]
    None,
    Users(Vec<String>),
    Containers,
}

/// The projects that a worker has joined for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Served {
    /// Only the worker in the master's own process serves all.
    All,
    Only(BTreeSet<Project>),
}

impl Default for Served {
    fn default() -> Self {
        Self::Only(BTreeSet::from([Project::DEFAULT]))
    }
}

impl Served {
    pub fn includes(&self, project: &Project) -> bool {
        match self {
            Self::All => true,
            Self::Only(projects) => projects.contains(project),
        }
    }

    /// Whether the worker has joined for one project, whose tasks may therefore have had its own rights.
    pub fn is_for_one(&self) -> bool {
        matches!(self, Self::Only(projects) if projects.len() == 1)
    }
}
