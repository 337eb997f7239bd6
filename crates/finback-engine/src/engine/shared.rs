//! What all runs share: pools and secrets.

use super::Engine;
use crate::{Edit, Inventory, SealedSecret};
use finback_api::PoolStatus;
use finback_core::SecretString;
use finback_workflow::Workflow;
use std::collections::BTreeMap;

impl Engine {
    pub fn pools(&self) -> Vec<PoolStatus> {
        self.placement.pools()
    }

    /// Tasks that are in the pool stay, even beyond a new size. `None` removes it.
    pub fn set_pool(&mut self, name: String, size: Option<u32>) {
        self.placement.set_pool(&name, size);
        self.edits.push(Edit::Pool(name, size));
    }

    pub fn secrets(&self) -> &BTreeMap<String, SecretString> {
        &self.secrets
    }

    /// Without `sealed`, it lasts only as long as this engine.
    pub fn set_secret(&mut self, name: String, value: SecretString, sealed: Option<SealedSecret>) {
        self.edits.extend(sealed.map(|sealed| Edit::Secret(name.clone(), Some(sealed))));
        self.secrets.insert(name, value);
    }

    pub fn delete_secret(&mut self, name: &str) {
        self.edits.push(Edit::Secret(name.to_owned(), None));
        self.secrets.remove(name);
    }

    pub fn inventory(&self) -> Inventory {
        Inventory {
            workflows: self
                .library
                .definitions()
                .map(|it| (it.workflow.name.clone(), it.workflow.clone()))
                .collect(),
            secrets: self.secrets.keys().cloned().collect(),
            pools: self.pools().into_iter().map(|pool| pool.name).collect(),
            workers: self.workers.values().map(|worker| worker.record.profile.clone()).collect(),
            has_mail_server: self.alerts.smtp.is_some(),
            ..Inventory::default()
        }
    }

    /// Refuses a run that would stop halfway for want of something.
    pub fn check_needs(&self, workflow: &Workflow) -> Result<(), String> {
        let has_all = workflow.secrets.iter().all(|name| self.secrets.contains_key(name))
            && workflow.pools().into_iter().all(|name| self.placement.has_pool(name))
            && workflow.called().into_iter().all(|name| self.library.has(name));
        if has_all { Ok(()) } else { Err(self.inventory().unmet_needs(workflow).join("\n")) }
    }
}
