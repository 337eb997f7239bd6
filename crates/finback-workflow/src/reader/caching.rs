//! Reads `cache`.

use super::Reader;
use super::shapes::Entry;
use crate::caching::code_files;
use crate::problem::quoted;
use crate::yaml::Value;
use crate::{Action, CacheInputs, Caching, Fan, Flow, Settings, Task, Workflow, keys};

impl Reader<'_> {
    pub(super) fn caching(&mut self, whole: &Entry) -> Option<Box<Caching>> {
        let mut caching = Caching::default();
        if whole.is_none() || (matches!(whole.value.value, Value::Text(..)) && !self.flag(whole)) {
            return None;
        }
        let entries = match whole.value.value {
            Value::Text(..) => Vec::new(),
            _ => self.fields(whole, &keys::names(keys::CACHE), &[]),
        };
        for entry in entries {
            match entry.key {
                "for" => caching.max_age = self.optional_duration(&entry),
                "inputs" => {
                    caching.inputs =
                        Some(CacheInputs { named: self.fixed_patterns(&entry), optional: Vec::new() });
                }
                _ => {
                    for item in Self::items(entry.value) {
                        let check = |text: &str| match text {
                            "time" => Ok(()),
                            _ => Err(format!("only `time` can be ignored, not {}", quoted(text))),
                        };
                        caching.ignores_time |= self.parsed(item, "`ignore`", check).is_some();
                    }
                }
            }
        }
        if caching.inputs.is_none() {
            self.cache_without_inputs.get_or_insert(whole.at);
        }
        Some(Box::new(caching))
    }

    /// `defaults` caches only programs, since a request or a query is mostly sent for its effect.
    pub(super) fn fit_caching(
        &mut self,
        own: Option<&Entry>,
        action: &Action,
        flow: &Flow,
        settings: &mut Settings,
    ) {
        let is_about_the_present = action.only_waits() || flow.fan == Some(Fan::EveryWorker);
        match own {
            Some(entry) if is_about_the_present && action.needs_worker() && settings.cache.is_some() => {
                self.refuse(
                    entry.at,
                    "a wait, or a task for every worker, cannot be cached",
                    "remove `cache`",
                );
            }
            None if is_about_the_present || !action.is_program() => settings.cache = None,
            _ => {}
        }
        let code = if settings.cache.is_some() { code_files(action, settings) } else { Vec::new() };
        let Some(caching) = &mut settings.cache else { return };
        if let Some(inputs) = &mut caching.inputs {
            inputs.optional = code;
        }
        if let (Some(entry), Action::Kind(job)) = (own, action)
            && job.has_field("save")
            && flow.artifacts.is_empty()
        {
            self.refuse(entry.at, "a reused task would `save` nothing", "name that file in its `artifacts`");
        }
    }

    /// Refuses what goes wrong only where tasks share a folder.
    pub(super) fn check_shared_folder(&mut self, workflow: &Workflow) {
        if !workflow.same_worker && workflow.tasks.iter().any(Task::names_artifacts) {
            return;
        }
        if let Some(at) = self.failure_artifacts_of_items {
            self.refuse(
                at,
                "items share a folder here, so each needs `artifacts_on_failure` of its own",
                "put the item into each path, as in \"logs/{{ item }}\"",
            );
        }
        // A task can read whatever another has left, so only its author knows what counts.
        let lacks_inputs = |it: &Settings| it.cache.as_ref().is_some_and(|caching| caching.inputs.is_none());
        if let Some(at) = self.cache_without_inputs
            && workflow.settings.iter().any(lacks_inputs)
        {
            self.refuse(
                at,
                "`cache` needs `inputs` here, since tasks share a folder without `artifacts` or with `same_worker`",
                "name the files that the task reads, as in `cache: {inputs: [data.csv]}`, or none with `inputs: []`",
            );
        }
    }
}
