//! What a workflow needs that its project lacks. The checks work on a copy, so that they take no time of the engine's.

use crate::placement::Clearances;
use crate::triggers::can_watch;
use crate::{CommandError, WorkerFilter};
use finback_api::{Dependency, DependencyKind};
use finback_wire::Profile;
use finback_workflow::alerts::Destination;
use finback_workflow::{Action, Name, Project, Workflow, nearest};
use jiff::Timestamp;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Each hint compares a name with thousands of others.
const MAX_HINTS: usize = 10;
const SETTINGS_TRIED: usize = 100;

#[derive(Default)]
pub struct Inventory {
    pub(crate) project: Project,
    /// The project's own, and those that are shared with it.
    pub(crate) workflows: BTreeMap<Name, Arc<Workflow>>,
    pub(crate) secrets: BTreeSet<String>,
    pub(crate) pools: BTreeSet<String>,
    pub(crate) workers: Vec<(Profile, Clearances)>,
    pub(crate) has_mail_server: bool,
    pub(crate) hints_given: Cell<usize>,
}

impl Inventory {
    /// Adds a workflow that is about to be stored.
    pub fn add(&mut self, workflow: Arc<Workflow>) {
        self.workflows.insert(workflow.name.clone(), workflow);
    }

    pub fn remove(&mut self, name: &Name) {
        self.workflows.remove(name);
    }

    /// What would stop a run halfway, each with the way out.
    pub fn unmet_needs(&self, workflow: &Workflow) -> Vec<String> {
        let mut unmet = Vec::new();
        for name in workflow.secrets.difference(&self.secrets) {
            unmet.push(format!("there is no secret `{name}`; set it with `finback secret set {name}`"));
        }
        for name in workflow.pools().into_iter().filter(|&name| !self.pools.contains(name)) {
            unmet.push(format!("there is no pool `{name}`; make it with `finback pool set NAME SIZE`"));
        }
        unmet.extend(workflow.called().into_iter().filter_map(|name| self.lack_of(name)));
        unmet
    }

    /// The unmet needs, and what may be a slip although it keeps no run from starting.
    pub fn warnings(&self, workflow: &Workflow, now: Timestamp) -> Vec<String> {
        let mut warnings = self.unmet_needs(workflow);
        warnings.extend(workflow.awaited().into_iter().filter_map(|name| self.lack_of(name)));
        warnings.extend(self.call_warnings(workflow));
        warnings.extend(self.trigger_warnings(workflow));
        warnings.extend(self.placement_warnings(workflow));
        warnings.extend(workflow.schedules.iter().flat_map(|schedule| schedule.warnings(now)));
        let sends_mail = workflow.alerts.iter().any(|route| matches!(route.to, Destination::Email(_)));
        if sends_mail && !self.has_mail_server {
            warnings.push("no mail server is set; name one with `finback alerts set FILE`".into());
        }
        warnings
    }

    fn lack_of(&self, name: &Name) -> Option<String> {
        if self.workflows.contains_key(name) {
            return None;
        }
        let mut error = CommandError::no_workflow(name, &self.project);
        self.hints_given.update(|count| count + 1);
        if let CommandError::NoWorkflow { near, .. } = &mut error
            && self.hints_given.get() <= MAX_HINTS
        {
            *near = nearest(&name.local, self.own().map(|it| &*it.name.local)).map(str::to_owned);
        }
        Some(error.to_string())
    }

    fn own(&self) -> impl Iterator<Item = &Arc<Workflow>> {
        self.workflows.values().filter(|workflow| *workflow.project() == self.project)
    }

    fn trigger_warnings(&self, workflow: &Workflow) -> Vec<String> {
        let mut warnings =
            Vec::from_iter(workflow.sources().into_iter().filter_map(|name| self.lack_of(name)));
        for name in workflow.webhook_secrets().into_iter().filter(|&name| !self.secrets.contains(name)) {
            warnings.push(format!("its webhook takes no delivery without the secret `{name}`; set it with `finback secret set {name}`"));
        }
        for watch in workflow.triggers.iter().filter_map(|trigger| trigger.file()) {
            if !self
                .workers
                .iter()
                .any(|(profile, clearances)| can_watch(profile, clearances, &self.project, watch))
            {
                warnings.push(format!(
                    "no worker can watch for {}; that takes one of this release, with the labels under `on`",
                    watch.path
                ));
            }
        }
        warnings
    }

    pub fn dependencies(&self) -> Vec<Dependency> {
        let mut all = Vec::new();
        for workflow in self.own() {
            let afters = workflow.triggers.iter().filter_map(|trigger| trigger.after());
            let sources: BTreeSet<_> =
                afters.flat_map(|after| after.workflows.iter().map(|name| (name, after.per))).collect();
            let uses = (sources.into_iter().map(|(name, per)| (name, DependencyKind::After, per)))
                .chain(workflow.awaited().into_iter().map(|name| (name, DependencyKind::WaitsFor, None)))
                .chain(workflow.called().into_iter().map(|name| (name, DependencyKind::Calls, None)));
            all.extend(uses.map(|(on, kind, per)| Dependency {
                workflow: workflow.name.to_string(),
                on: on.to_string(),
                project: (on.project != self.project).then(|| on.project.clone()),
                kind,
                per,
            }));
        }
        all
    }

    fn call_warnings(&self, workflow: &Workflow) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for task in &workflow.tasks {
            let Action::Call(call) = &task.action else { continue };
            let Some(called) = self.workflows.get(&call.workflow) else { continue };
            let given = call.params.keys().map(|name| (name.clone(), String::new())).collect();
            if let Err(fault) = called.bind(&given) {
                warnings.insert(format!("in the call of `{}`: {fault}", call.workflow));
            }
        }
        warnings
    }

    fn placement_warnings(&self, workflow: &Workflow) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        if self.workers.is_empty() {
            return warnings;
        }
        let on_workers = workflow.tasks.iter().filter(|task| task.action.needs_worker());
        let settings: BTreeSet<_> = on_workers.map(|task| task.settings as usize).collect();
        for index in settings.into_iter().take(SETTINGS_TRIED) {
            let filter = WorkerFilter::of(&self.project, &workflow.settings[index]);
            let labelled =
                || self.workers.iter().filter(|(profile, clearances)| filter.has_labels(profile, clearances));
            if labelled().any(|(profile, clearances)| filter.lack(profile, clearances).is_none()) {
                continue;
            }
            let labels: Vec<_> = filter.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
            warnings.insert(
                match labelled().find_map(|(profile, clearances)| filter.lack(profile, clearances)) {
                    Some(lack) => format!("no worker with its labels {lack}"),
                    None => format!("no worker has {}", labels.join(" and ")),
                },
            );
        }
        warnings
    }
}
