//! Making all tasks of a run agree on their packages' versions, and finding out what software a cached task would use.
//!
//! A task that needs a pin which the run lacks is dispatched as a *probe*. That finds the pin, and the task is queued
//! again. Several may be under way, and the first to answer decides, so no task ever waits for another's probe.

use super::Run;
use crate::{CacheEntry, CacheKey, CacheSource, Now, Pin, PinKey, TaskId};
use finback_core::{Digest, TaskKey, Ticket};
use finback_wire::{Assignment, Runtime, Work, Workspace, own_outputs};
use finback_workflow::expression::Escape;
use finback_workflow::{Action, Variables, check_image};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Debug, Default)]
pub(super) struct Pins {
    known: BTreeMap<PinKey, Arc<str>>,
    /// No earlier run has left these.
    unknown: BTreeSet<PinKey>,
}

impl Pins {
    pub fn restore(&mut self, pins: &[Pin]) {
        self.known.extend(pins.iter().map(|pin| (pin.key, pin.value.clone())));
    }
}

impl PinKey {
    /// The key under which later runs find the pin.
    pub(super) fn in_cache(self) -> CacheKey {
        CacheKey { digest: self.digest, slot: TaskKey::of("pin"), parts: BTreeMap::new() }
    }
}

impl Run {
    /// The pin that the task needs and the run lacks.
    pub(super) fn missing_pin(&self, id: TaskId) -> Option<PinKey> {
        self.pin_key(id).filter(|key| !self.pins.known.contains_key(key))
    }

    /// The same, if an earlier run may have left it.
    pub(super) fn pin_to_look_up(&self, id: TaskId) -> Option<PinKey> {
        let is_wanted = |key: &PinKey| key.is_lasting && !self.pins.unknown.contains(key);
        self.missing_pin(id).filter(|key| is_wanted(key) && !self.plan.spec.cache.is_off)
    }

    pub(super) fn runtime(&self, id: TaskId) -> Result<Option<Box<Runtime>>, String> {
        let pinned = self.pin_key(id).and_then(|key| self.pins.known.get(&key)).cloned();
        let runtime = match (self.image(id)?, &self.plan.settings(id.task).python) {
            (Some(image), _) => Runtime::Image(pinned.map_or(image, |digest| digest.to_string())),
            (None, Some(python)) => Runtime::Python {
                python: python.clone(),
                lock: pinned.filter(|_| python.environment.is_built()),
            },
            (None, None) => return Ok(None),
        };
        Ok(Some(Box::new(runtime)))
    }

    /// Takes what a probe has found.
    pub(super) fn pin_resolved(&mut self, id: TaskId, value: String, ticket: Ticket, now: Now) {
        let Some(key) = self.missing_pin(id) else { return };
        let entry = CacheEntry {
            key: key.in_cache(),
            source: CacheSource { run: self.record.id, ticket },
            at: now.wall,
            outputs: Variables::from([(own_outputs::PIN.into(), value)]),
            masked_outputs: BTreeSet::new(),
            output_types: None,
            artifacts: None,
            disk: None,
        };
        self.pin_looked_up(id, key, Some(&entry));
    }

    pub(super) fn pin_looked_up(&mut self, id: TaskId, key: PinKey, entry: Option<&CacheEntry>) {
        let Some((entry, value)) = entry.and_then(|it| Some((it, it.outputs.get(own_outputs::PIN)?))) else {
            self.pins.unknown.insert(key);
            return;
        };
        let value: Arc<str> = value.as_str().into();
        self.pins.known.insert(key, value.clone());
        self.edit(id.task.into()).pins.push(Pin { key, value });
        // Each run stores the entry anew, so that retention does not change the versions of a workflow in use.
        if key.is_lasting {
            self.unstored.cache_entries.push(entry.clone());
        }
    }

    /// A person who retries may have rebuilt an image, or mended a file in the run's folder.
    pub(super) fn drop_passing_pins(&mut self) {
        if self.pins.known.extract_if(.., |key, _| !key.is_lasting).count() == 0 {
            return;
        }
        for task in self.plan.spec.workflow.indices().map(TaskId::from) {
            if self.task_record(task).is_some_and(|record| !record.pins.is_empty()) {
                self.edit(task).pins.retain(|pin| pin.key.is_lasting);
            }
        }
    }

    /// What the workers' own Python has installed, for a cached function that runs in it.
    pub(super) fn installed_packages(&self, id: TaskId) -> Option<&str> {
        self.pins.known.get(&self.pin_key(id).filter(|_| self.uses_own_python(id))?).map(|list| &**list)
    }

    fn uses_own_python(&self, id: TaskId) -> bool {
        matches!(self.plan.task(id.task).action, Action::Function(_))
            && self.plan.settings(id.task).image.is_none()
            && self.plan.python_key(id.task).is_none()
    }

    fn pin_key(&self, id: TaskId) -> Option<PinKey> {
        let settings = self.plan.settings(id.task);
        if settings.cache.is_none() || (settings.image.is_none() && !self.uses_own_python(id)) {
            return self.plan.python_key(id.task);
        }
        // A task above may build the image or install a package, so only tasks with the same needs share an answer.
        let place = (&settings.on, &settings.user, settings.env.get("PATH"), &self.plan.task(id.task).needs);
        let asked = serde_json::json!([self.image(id).ok()?, place]);
        Some(PinKey { digest: Digest::of(asked.to_string().as_bytes()), is_lasting: false })
    }

    fn image(&self, id: TaskId) -> Result<Option<String>, String> {
        let Some(template) = &self.plan.settings(id.task).image else { return Ok(None) };
        let image = self.scope(id).render("image", template, Escape::None)?;
        check_image(&image).map_err(|fault| format!("in `image`: {fault}"))?;
        Ok(Some(image))
    }
}

/// What is dispatched in place of a task that lacks its pin. It gets only what it needs.
pub(super) fn probe_for(task: Assignment) -> Assignment {
    let Assignment { id, timeout, kill_grace, .. } = task;
    let mut probe = Assignment { timeout, kill_grace, ..Assignment::new(id, Work::Resolve) };
    let runtime =
        task.runtime.unwrap_or_else(|| Box::new(Runtime::Python { python: Arc::default(), lock: None }));
    if let Runtime::Python { python, .. } = &*runtime {
        probe = Assignment { env: task.env, user: task.user, secrets: task.secrets, ..probe };
        let reads_files = python.environment.reads_files();
        if reads_files && task.workspace == Workspace::Own {
            probe.workspace = Workspace::Own;
            probe.inputs = task.inputs.iter().filter(|input| input.maker.is_none()).cloned().collect();
        } else if reads_files {
            probe.inputs = task.inputs;
            probe.discarded = task.discarded;
        }
    }
    Assignment { runtime: Some(runtime), keep_files: task.keep_files, ..probe }
}
