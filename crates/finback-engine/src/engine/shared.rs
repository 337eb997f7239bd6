//! What all runs share: pools and secrets.

use super::Engine;
use crate::{Edit, Filter, SealedSecret};
use finback_protocol::Hidden;
use finback_protocol::api::PoolStatus;
use finback_workflow::{Action, Workflow};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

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

    pub fn delete_secret(&mut self, name: &str) {
        self.edits.push(Edit::Secret(name.to_owned(), None));
        self.secrets.remove(name);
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

    /// What may be a slip, though it keeps no run from starting. `applied` are about to be stored with it.
    pub fn doubts(&self, workflow: &Workflow, applied: &BTreeMap<String, Arc<Workflow>>) -> BTreeSet<String> {
        const SETTINGS_TRIED: usize = 100;
        let find =
            |name: &str| applied.get(name).map_or_else(|| self.definition(name).map(|it| &it.workflow), Ok);
        let (mut doubts, mut settings) = (BTreeSet::new(), BTreeSet::new());
        for task in &workflow.tasks {
            doubts.extend(match &task.action {
                Action::WaitForRun(wait) => find(&wait.0).err().map(|error| error.to_string()),
                Action::Call(call) => find(&call.workflow).ok().and_then(|called| {
                    let given = call.params.keys().map(|name| (name.clone(), String::new())).collect();
                    Some(format!("in the call of `{}`: {}", call.workflow, called.bind(&given).err()?))
                }),
                action => {
                    settings.extend(action.needs_worker().then_some(task.settings as usize));
                    None
                }
            });
        }
        for index in settings.into_iter().take(SETTINGS_TRIED).filter(|_| !self.workers.is_empty()) {
            let filter = Filter::of(&workflow.settings[index]);
            let profiles = self.workers.values().map(|worker| &worker.record.profile);
            let lack =
                profiles.filter(|it| filter.has_labels(it)).map(|it| filter.lack(it)).reduce(Option::and);
            let labels: Vec<_> = filter.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            doubts.extend(match lack {
                None => Some(format!("no worker has {}", labels.join(" and "))),
                Some(lack) => lack.map(|lack| format!("no worker with its labels {lack}")),
            });
        }
        doubts
    }

    /// Refuses a run that would stop halfway for want of something.
    pub fn check_needs(&self, workflow: &Workflow) -> Result<(), String> {
        let unmet = self.unmet_needs(workflow, |_| false);
        if unmet.is_empty() { Ok(()) } else { Err(unmet.join("\n")) }
    }
}
