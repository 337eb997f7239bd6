//! The folder in which an attempt works.

use finback_core::TaskKey;
use serde::{Deserialize, Serialize};

/// The folder that `$FINBACK_RUN_DIR` names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workspace {
    /// The run's tasks on this worker share one folder.
    #[default]
    Shared,
    /// They share one folder, in which this task declares artifacts.
    Declared(Box<Declaration>),
    /// The attempt has a folder to itself.
    Own,
}

/// What a worker needs to tell whether two unordered tasks declare the same file in a folder that they share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    /// The items of a task all have its key.
    pub task: TaskKey,
    pub patterns: Vec<String>,
    /// The tasks whose files this one may declare again: those above it, and those whose results were discarded.
    pub superseded: Vec<TaskKey>,
    /// The folder, if it is the user's own and not the worker's.
    pub dir: Option<String>,
}
