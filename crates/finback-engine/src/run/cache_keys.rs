//! Working out the key that stands for all that a task is given.

use super::Run;
use crate::secrets::Secrets;
use crate::{CacheKey, KeyPart, MissReason, TaskId};
use finback_core::{Digest, Input, TaskKey, TaskState};
use finback_wire::{Assignment, DiskCheck, Runtime, Work, Workspace};
use finback_workflow::triggers::TriggerKind;
use finback_workflow::{Action, Caching, TaskIndex, limits};
use serde::Serialize;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Hashes that all items of a task would otherwise work out anew.
#[derive(Debug, Default)]
pub(super) struct KnownHashes {
    results: RefCell<HashMap<TaskIndex, Digest>>,
    needs: RefCell<HashMap<TaskIndex, Digest>>,
    latest_inputs: RefCell<Option<(Arc<[Input]>, Digest)>>,
}

impl Run {
    /// The task's key, and what its worker must check if the key alone does not settle it.
    pub(super) fn cache_key(
        &self,
        id: TaskId,
        secrets: &Secrets,
    ) -> Result<(CacheKey, Option<DiskCheck>), MissReason> {
        let settings = self.plan.settings(id.task);
        let caching = settings.cache.as_deref().ok_or(MissReason::NoCache)?;
        let mut given = self.assignment(id, &secrets.versions).map_err(MissReason::Doubt)?;
        let disk_check = self.disk_check(id, caching, &given)?;
        let spec = &self.plan.spec;
        let [time, day] = ["FINBACK_SCHEDULED_AT", "FINBACK_DATE"].map(|name| given.env.remove(name));
        let time = (time.filter(|_| !spec.cache.is_for_today), day);
        let args = match &mut given.run {
            Work::Function { args, .. } => std::mem::take(&mut args.0),
            _ => String::new(),
        };
        let shipped = caching.shipped.as_ref().ok_or(spec.files);
        let shipped = Some(shipped).filter(|_| given.workspace == Workspace::Own);
        let artifacts = self.artifact_patterns(id).map_err(MissReason::Doubt)?;

        let mut parts = BTreeMap::from([
            (KeyPart::Command, self.hash(&(&given.run, &given.shell, artifacts))),
            (KeyPart::Values, self.hash(&(&given.env, args))),
            (KeyPart::Secrets, self.hash(&given.secrets)),
            (KeyPart::Place, self.hash(&(&given.user, &given.dir, &settings.on, given.resources.gpus))),
            (KeyPart::Files, self.hash(&(shipped, &caching.inputs))),
            (KeyPart::Inputs, self.hash_of_inputs(&given.inputs)),
            (KeyPart::Needs, self.hash_of_needs(id.task)),
        ]);
        match given.runtime.as_deref() {
            Some(Runtime::Image(digest)) => parts.insert(KeyPart::Image, self.hash(digest)),
            Some(Runtime::Python { python, lock }) => parts
                .insert(KeyPart::Packages, self.hash(&(lock, &python.preload, &python.environment.project))),
            None => None,
        };
        if let Some(installed) = self.installed_packages(id) {
            parts.insert(KeyPart::Packages, self.hash(&(installed, &settings.python)));
        }
        if !caching.ignores_time {
            parts.insert(KeyPart::Time, self.hash(&time));
        }
        let slot = (&spec.workflow.name, self.name_of(id));
        let key = CacheKey {
            digest: self.hash(&(&slot, &parts)),
            slot: self.hash(&slot).into(),
            parts: parts.into_iter().map(|(part, digest)| (part, TaskKey::from(digest))).collect(),
        };
        Ok((key, disk_check))
    }

    /// Stands for what the tasks directly above this one have left, or for a first task what has led to its run.
    pub(crate) fn hash_of_needs(&self, task: TaskIndex) -> Digest {
        if let Some(&known) = self.derived.hashes.needs.borrow().get(&task) {
            return known;
        }
        let spec = &self.plan.spec;
        let needs = &self.plan.task(task).needs;
        let digest = if needs.is_empty() {
            self.hash(&(spec.cache.above, self.follows_events().then_some(self.record.id)))
        } else {
            let results = needs.iter().map(|&need| (&self.plan.task(need).name, self.hash_of_results(need)));
            self.hash(&results.collect::<BTreeMap<_, _>>())
        };
        self.derived.hashes.needs.borrow_mut().insert(task, digest);
        digest
    }

    /// Whether nothing that `cache` would count lies above the task, in this run or in those that have led to it.
    pub(crate) fn is_first_without_cause(&self, task: TaskIndex) -> bool {
        self.plan.task(task).needs.is_empty()
            && self.plan.spec.cache.above.is_none()
            && !self.follows_events()
    }

    /// A source workflow or a file may have changed, although all that a first task is given is the same.
    fn follows_events(&self) -> bool {
        self.plan
            .spec
            .workflow
            .triggers
            .iter()
            .any(|trigger| !matches!(trigger.on, TriggerKind::Webhook { .. }))
    }

    fn hash_of_results(&self, task: TaskIndex) -> Digest {
        if let Some(&known) = self.derived.hashes.results.borrow().get(&task) {
            return known;
        }
        let mut parts: Vec<TaskId> =
            if self.has_items(task) { self.items_of(task).collect() } else { vec![task.into()] };
        parts.retain(|&part| self.state_of(part) != TaskState::Skipped);
        let results: Option<Vec<_>> = parts.iter().map(|&part| self.hash_of_result(part)).collect();
        let digest = match results {
            Some(results) if !results.is_empty() => self.hash(&results),
            _ => self.hash(&self.record.id),
        };
        self.derived.hashes.results.borrow_mut().insert(task, digest);
        digest
    }

    /// `None` if nothing shows whether the task has done the same as in another run.
    fn hash_of_result(&self, id: TaskId) -> Option<Digest> {
        let task = self.plan.task(id.task);
        let is_in_place = self.plan.spec.dir.is_some();
        let has_artifacts_in_place = is_in_place && !task.flow().artifacts.is_empty();
        if self.state_of(id) != TaskState::Succeeded
            || (is_in_place && matches!(task.action, Action::Call(_)))
        {
            return None;
        }
        let unrecorded = crate::TaskRecord::default();
        let record = self.task_record(id).unwrap_or(&unrecorded);
        let called = record.called.iter().flat_map(|called| &called.artifacts).map(|input| input.blob);
        let blobs: Vec<_> = called.chain(record.artifacts.as_deref().copied()).collect();
        if !record.masked_outputs.is_empty() || (record.is_manual_success() && task.action.needs_worker()) {
            return None;
        }
        // What a built-in kind gives unasked, such as a `count` or a `path`, says nothing of the data behind it.
        let has_outputs = match &task.action {
            Action::Kind(job) => job.has_field("outputs") && !job.has_field("save"),
            _ => !record.outputs.is_empty(),
        };
        if has_outputs || !blobs.is_empty() || has_artifacts_in_place {
            return Some(self.hash(&(self.name_of(id), &record.outputs, &record.output_types, blobs)));
        }
        // A task that leaves nothing is there for its effect, so it is the same only if it has not run again.
        record.cache.as_ref().and(record.source(self.record.id)).map(|source| self.hash(&source))
    }

    fn hash_of_inputs(&self, inputs: &Arc<[Input]>) -> Digest {
        let mut latest = self.derived.hashes.latest_inputs.borrow_mut();
        if let Some((_, digest)) = latest.as_ref().filter(|(known, _)| Arc::ptr_eq(known, inputs)) {
            return *digest;
        }
        let artifacts = inputs.iter().filter(|input| input.maker.is_some());
        let digest = self.hash(&artifacts.map(|input| (input.blob.id, &input.above)).collect::<Vec<_>>());
        *latest = Some((inputs.clone(), digest));
        digest
    }

    fn disk_check(
        &self,
        id: TaskId,
        caching: &Caching,
        given: &Assignment,
    ) -> Result<Option<DiskCheck>, MissReason> {
        if given.workspace == Workspace::Own {
            return Ok(None);
        }
        let mut inputs = caching.inputs.clone().ok_or(MissReason::NoInputs)?;
        let mut artifacts = Vec::new();
        if self.plan.spec.dir.is_some() {
            artifacts = self.artifact_patterns(id).map_err(MissReason::Doubt)?;
            let mut bytes = 0;
            for maker in self.makers_above(id.task).map_err(MissReason::Doubt)? {
                let patterns = self.artifact_patterns(maker).map_err(MissReason::Doubt)?;
                bytes += patterns.iter().map(String::len).sum::<usize>();
                if bytes > limits::COMMAND_BYTES {
                    return Err(MissReason::Doubt(
                        "it has too many artifacts above it to check on disk".into(),
                    ));
                }
                inputs.optional.extend(patterns);
            }
            self.effort.update(|effort| effort + bytes);
        }
        let is_needed = !inputs.is_empty() || !artifacts.is_empty();
        Ok(is_needed.then_some(DiskCheck { inputs, artifacts, unchanged: None }))
    }

    fn hash(&self, value: &impl Serialize) -> Digest {
        let json = serde_json::to_vec(value).expect("keys are made of plain data");
        self.effort.update(|effort| effort + json.len());
        Digest::of(&json)
    }
}
