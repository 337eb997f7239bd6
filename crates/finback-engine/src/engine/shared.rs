//! What all runs share: pools and secrets.

use super::Engine;
use crate::{Edit, SealedSecret};
use finback_protocol::Hidden;
use finback_protocol::api::PoolStatus;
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

    pub fn secrets(&self) -> &BTreeMap<String, Hidden> {
        &self.secrets
    }

    /// Without `sealed`, it lasts only as long as this engine.
    pub fn set_secret(&mut self, name: String, value: Hidden, sealed: Option<SealedSecret>) {
        self.edits.extend(sealed.map(|sealed| Edit::Secret(name.clone(), Some(sealed))));
        self.secrets.insert(name, value);
    }

    /// Returns whether there was one.
    pub fn delete_secret(&mut self, name: &str) -> bool {
        self.edits.push(Edit::Secret(name.to_owned(), None));
        self.secrets.remove(name).is_some()
    }

    /// What the workflow names that the cluster does not have, each with the way out.
    pub fn unmet_needs(&self, workflow: &Workflow, also_stored: impl Fn(&str) -> bool) -> Vec<String> {
        let pools = self.pools();
        let secrets = workflow.secrets.iter().filter(|name| !self.secrets.contains_key(*name));
        let missing_pools =
            workflow.pools().into_iter().filter(|name| pools.iter().all(|pool| pool.name != *name));
        let called = workflow.called().into_iter().filter(|name| !also_stored(name));
        secrets
            .map(|name| format!("there is no secret `{name}`; set it with `finback secret set {name}`"))
            .chain(
                missing_pools.map(|name| {
                    format!("there is no pool `{name}`; make it with `finback pool set NAME SIZE`")
                }),
            )
            .chain(called.filter_map(|name| self.definition(name).err().map(|error| error.to_string())))
            .collect()
    }

    /// Refuses a run that would stop halfway for want of something.
    pub fn check_needs(&self, workflow: &Workflow) -> Result<(), String> {
        let unmet = self.unmet_needs(workflow, |_| false);
        if unmet.is_empty() { Ok(()) } else { Err(unmet.join("\n")) }
    }
}
