//! What counts when a task's earlier success is reused.

use crate::{Action, Python, Settings, Workflow, is_default, limits};
use glob::Pattern;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::{Component, Path};
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Caching {
    pub ignores_time: bool,
    /// The files that count, in place of all that are shipped.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Option<CacheInputs>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_age: Option<Duration>,
    /// A hash of the shipped files that `inputs` names, which the master adds. Without it, all of them count.
    #[serde(skip_serializing_if = "is_default")]
    pub shipped: Option<String>,
}

/// Patterns within the run's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheInputs {
    /// Each of these must match something.
    pub named: Vec<String>,
    /// These count if they are there, as a task's own code does.
    pub optional: Vec<String>,
}

impl CacheInputs {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.optional.is_empty()
    }
}

/// Patterns for where the function's module, or the scripts that the command names, may be.
pub(crate) fn code_files(action: &Action, settings: &Settings) -> Vec<String> {
    let mut folders = vec![".".to_owned()];
    let files = match action {
        Action::Function(function) => {
            folders = Python::import_folders(settings.python.as_deref());
            let module = function.target.split(':').next().unwrap_or_default().replace('.', "/");
            vec![format!("{module}.py"), format!("{module}/__init__.py")]
        }
        Action::Script(text) => {
            script_names(text.split(|c: char| c.is_whitespace() || ";|&<>()'\"`=".contains(c)))
        }
        Action::Argv(words) => script_names(words.iter().map(|word| &**word)),
        _ => Vec::new(),
    };
    let dir = settings.dir.as_ref();
    folders.extend(
        dir.filter(|dir| !dir.has_expressions() && is_inside(dir.source())).map(|dir| dir.source().into()),
    );
    let mut folders: Vec<_> = folders.iter().map(|folder| Pattern::escape(folder)).collect();
    if dir.is_some_and(|dir| dir.has_expressions()) || settings.env.contains_key("PYTHONPATH") {
        folders = vec!["**".into()];
    }
    folders.iter().flat_map(|folder| files.iter().map(move |file| format!("{folder}/{file}"))).collect()
}

/// Other files that a command names may be its results, which must not count.
fn script_names<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    const EXTENSIONS: [&str; 12] = ["R", "awk", "bash", "jl", "js", "pl", "py", "r", "rb", "sh", "sql", "ts"];
    let is_script =
        |word: &&str| word.rsplit_once('.').is_some_and(|(_, ending)| EXTENSIONS.contains(&ending));
    let scripts = words.filter(is_script).filter(|word| is_inside(word) && word.len() <= limits::PATH_BYTES);
    scripts.map(Pattern::escape).take(limits::PATTERNS).collect()
}

pub(crate) fn is_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl Workflow {
    pub fn has_cached_tasks(&self) -> bool {
        self.settings.iter().any(|settings| settings.cache.is_some())
    }

    /// Whether earlier runs may have left results, or versions of packages, for it.
    pub fn uses_cache(&self) -> bool {
        let mut pythons = self.settings.iter().filter_map(|settings| settings.python.as_ref());
        self.has_cached_tasks() || pythons.any(|python| python.environment.is_built())
    }

    /// Notes the hash of the shipped files for each task whose `cache` has `inputs`.
    pub fn hash_cache_inputs<E>(
        &mut self,
        mut hash: impl FnMut(&CacheInputs) -> Result<Option<String>, E>,
    ) -> Result<(), E> {
        let mut known: HashMap<CacheInputs, Option<String>> = HashMap::new();
        for caching in self.settings.iter_mut().filter_map(|settings| settings.cache.as_mut()) {
            let Some(inputs) = &caching.inputs else { continue };
            if !known.contains_key(inputs) {
                known.insert(inputs.clone(), hash(inputs)?);
            }
            caching.shipped = known[inputs].clone();
        }
        Ok(())
    }
}
