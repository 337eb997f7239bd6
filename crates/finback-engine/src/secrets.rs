//! The secrets that tasks can be given.

use finback_core::{Digest, SecretString};
use finback_workflow::{Name, Project};
use std::collections::BTreeMap;

/// One project's secrets.
#[derive(Default)]
pub(crate) struct Secrets {
    pub values: BTreeMap<String, SecretString>,
    /// What stands for each value when a task's cache key is worked out, so that no key depends on a value.
    pub versions: BTreeMap<String, SecretString>,
}

#[derive(Default)]
pub(crate) struct SecretsByProject(BTreeMap<Project, Secrets>);

impl SecretsByProject {
    pub fn new(values: BTreeMap<Name, SecretString>, versions: &BTreeMap<Name, Digest>) -> Self {
        let mut secrets = Self::default();
        for (name, value) in values {
            let version = versions.get(&name).copied().unwrap_or(Digest([0; 32]));
            secrets.insert(&name, value, version);
        }
        secrets
    }

    pub fn of(&self, project: &Project) -> &Secrets {
        static NONE: Secrets = Secrets { values: BTreeMap::new(), versions: BTreeMap::new() };
        self.0.get(project).unwrap_or(&NONE)
    }

    pub fn contains(&self, name: &Name) -> bool {
        self.of(&name.project).values.contains_key(&*name.local)
    }

    pub fn insert(&mut self, name: &Name, value: SecretString, version: Digest) {
        let secrets = self.0.entry(name.project.clone()).or_default();
        let stand_in = SecretString(serde_json::json!([name, version]).to_string());
        secrets.versions.insert(name.to_string(), stand_in);
        secrets.values.insert(name.to_string(), value);
    }

    pub fn remove(&mut self, name: &Name) {
        if let Some(secrets) = self.0.get_mut(&name.project) {
            secrets.values.remove(&*name.local);
            secrets.versions.remove(&*name.local);
        }
    }
}
