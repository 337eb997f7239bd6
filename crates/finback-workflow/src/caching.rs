//! What counts when a task's earlier success is reused.

use crate::{Workflow, is_default};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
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
    /// These count if they are there, as a function's module does.
    pub optional: Vec<String>,
}

impl CacheInputs {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.optional.is_empty()
    }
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
