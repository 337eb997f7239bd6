//! Projects, and their settings.

use crate::Time;
use finback_core::Role;
use finback_workflow::{Project, Variables};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProjectSummary {
    pub name: Project,
    /// The caller's role in it.
    pub role: Role,
    /// Null for `default`.
    #[schemars(with = "Option<Time>")]
    pub created_at: Option<Timestamp>,
    pub run_as: RunAs,
    /// How many of its tasks may be on workers at once.
    pub max_tasks: Option<u32>,
    /// How many are.
    pub tasks: u32,
    /// If false, none of its schedules fires, and its events start no runs.
    pub triggers: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProjectStatus {
    #[serde(flatten)]
    pub summary: ProjectSummary,
    /// Each replaces the default of any parameter of its name.
    pub variables: Variables,
    /// For each of its workflows that is shared, the projects that may call it, wait for it and run after it.
    pub shares: BTreeMap<String, BTreeSet<Project>>,
    /// The workflows that each other project shares with it.
    pub shared_with_it: BTreeMap<Project, BTreeSet<String>>,
    /// The role of each group of the sign-on provider.
    pub groups: BTreeMap<String, Role>,
}

/// How a project's tasks run on a worker that it shares with another project, or with the master.
// Serde refuses unknown fields only in a variant that has braces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "kind", deny_unknown_fields)]
pub enum RunAs {
    /// They do not run there.
    Unbound {},
    /// A task runs as the first of these system users, unless its `user` names another of them.
    Users { users: Vec<String> },
    /// Only tasks with an `image` run there.
    Containers {},
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProject {
    pub name: Project,
    /// Add it even if a worker that can read the master's folder must then stop taking the tasks of `default`.
    #[serde(default)]
    pub force: bool,
}

/// What only a cluster admin may change of a project. What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProjectLimits {
    pub run_as: Option<RunAs>,
    /// 0 lifts the cap.
    pub max_tasks: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerSwitch {
    pub on: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VariableValue {
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupRole {
    pub role: Role,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JoinTokenQuery {
    /// The projects that its workers serve. Default: the one in the address.
    pub project: Vec<Project>,
}

impl std::fmt::Display for RunAs {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Unbound {} => f.write_str("on its own workers only"),
            Self::Users { users } => write!(f, "as {}", users.join(" or ")),
            Self::Containers {} => f.write_str("in containers"),
        }
    }
}
