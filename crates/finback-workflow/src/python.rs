//! The Python that a task runs with, and the function that it may call.

use crate::expression::Data;
use crate::is_default;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Python {
    pub environment: PythonEnvironment,
    /// The modules that a warm interpreter imports before it forks.
    #[serde(skip_serializing_if = "is_default")]
    pub preload: Vec<String>,
}

/// What `uv` is to install. The default stands for the worker's own Python, which needs no `uv`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonEnvironment {
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub packages: Vec<String>,
    /// A requirements file in the run's folder.
    #[serde(skip_serializing_if = "is_default")]
    pub requirements: Option<String>,
    /// A folder with a `pyproject.toml`, in the run's folder.
    #[serde(skip_serializing_if = "is_default")]
    pub project: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// `module:function`, where both may have dots.
    pub target: String,
    /// A mapping of keyword arguments, or a list of positional ones.
    pub args: Data,
}

impl Python {
    /// The folders in which modules are looked for first, relative to the run's folder.
    pub fn import_folders(python: Option<&Self>) -> Vec<String> {
        let mut folders = vec![".".to_owned()];
        if let Some(project) = python.and_then(|python| python.environment.project.as_ref()) {
            folders.extend([project.clone(), format!("{project}/src")]);
        }
        folders
    }
}

impl PythonEnvironment {
    pub fn is_built(&self) -> bool {
        !is_default(self)
    }

    pub fn reads_files(&self) -> bool {
        self.requirements.is_some() || self.project.is_some()
    }
}

impl Function {
    pub(crate) fn is_target(text: &str) -> bool {
        text.split_once(':').is_some_and(|(module, name)| is_dotted_name(module) && is_dotted_name(name))
    }
}

/// A `-` is allowed, since `importlib` can load a file that has one in its name.
pub(crate) fn is_dotted_name(text: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    text.split('.').all(is_name)
}
