//! The secrets that tasks can be given.

use finback_core::{Digest, SecretString};
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Secrets {
    pub values: BTreeMap<String, SecretString>,
    /// What stands for each value when a task's cache key is worked out, so that no key depends on a value.
    pub versions: BTreeMap<String, SecretString>,
}

impl Secrets {
    pub fn new(values: BTreeMap<String, SecretString>, versions: &BTreeMap<String, Digest>) -> Self {
        let mut secrets = Self::default();
        for (name, value) in values {
            let version = versions.get(&name).copied().unwrap_or(Digest([0; 32]));
            secrets.insert(name, value, version);
        }
        secrets
    }

    pub fn insert(&mut self, name: String, value: SecretString, version: Digest) {
        self.versions.insert(name.clone(), SecretString(serde_json::json!([name, version]).to_string()));
        self.values.insert(name, value);
    }

    pub fn remove(&mut self, name: &str) {
        self.values.remove(name);
        self.versions.remove(name);
    }
}
